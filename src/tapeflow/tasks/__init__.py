"""Whole jobs on a model and files of data, which the commands call."""
