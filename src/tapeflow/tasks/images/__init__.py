"""Pictures as a model's input and as its output."""
