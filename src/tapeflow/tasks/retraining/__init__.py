"""Transfer learning on a folder of pictures per class."""
