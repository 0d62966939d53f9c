"""Running an Albumentations pipeline: the steps that we have are fused, and the others run in Albumentations."""
