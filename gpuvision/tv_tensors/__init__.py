"""Arrays that say what they hold, over any framework. Over torch data they are torchvision's own classes."""

from ._targets import BoundingBoxes, BoundingBoxFormat, KeyPoints, Mask, is_rotated_bounding_format
from ._wrap import wrap
from ._wrappers import Image, TVTensor, Video, set_return_type

__all__ = [
    "BoundingBoxFormat",
    "BoundingBoxes",
    "Image",
    "KeyPoints",
    "Mask",
    "TVTensor",
    "Video",
    "is_rotated_bounding_format",
    "set_return_type",
    "wrap",
]
