"""Hugging Face's image processors: a table of their families, and the rules that those name."""
