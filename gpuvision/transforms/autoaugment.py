"""The augmentation policies, under torchvision's path for them."""

from .v2 import AugMix, AutoAugment, AutoAugmentPolicy, InterpolationMode, RandAugment, TrivialAugmentWide

__all__ = ["AugMix", "AutoAugment", "AutoAugmentPolicy", "InterpolationMode", "RandAugment", "TrivialAugmentWide"]
