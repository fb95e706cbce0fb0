"""A local page that shows the answer of real TensorFlow.js beside Python's."""
