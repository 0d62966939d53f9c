"""Running an Albumentations pipeline: the steps that we have are fused, and the others run in Albumentations."""

from ._pipeline import from_albumentations

__all__ = ["from_albumentations"]
