"""The chains that people train with, ready to use, and short enough to copy and change.

Each takes files, PIL images or uint8 arrays of any framework, and gives float32.
"""

from ._classification import (
    CLIP_MEAN,
    CLIP_STD,
    IMAGENET_MEAN,
    IMAGENET_STD,
    big_vision_vit,
    clip,
    dino,
    imagenet_eval,
    imagenet_modern,
    imagenet_train,
    modern_mixing,
    simclr,
)
from ._detection import detr_multiscale, large_scale_jitter, segmentation, ssd, yolo, yolo_eval
from ._efficientdet import efficientdet, normalize_flip, random_crop_resize

__all__ = [
    "CLIP_MEAN",
    "CLIP_STD",
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "big_vision_vit",
    "clip",
    "detr_multiscale",
    "dino",
    "efficientdet",
    "imagenet_eval",
    "imagenet_modern",
    "imagenet_train",
    "large_scale_jitter",
    "modern_mixing",
    "normalize_flip",
    "random_crop_resize",
    "segmentation",
    "simclr",
    "ssd",
    "yolo",
    "yolo_eval",
]
