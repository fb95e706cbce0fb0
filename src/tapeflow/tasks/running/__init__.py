"""From input files to a model's results, and from those to output files."""
