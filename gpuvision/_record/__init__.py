"""Samples and pending images, on which transforms record their steps. Nothing here computes pixels. Internal."""
