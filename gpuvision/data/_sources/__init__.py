"""Data sets: a file or a few for each format."""
