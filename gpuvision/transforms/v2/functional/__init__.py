"""The ops as functions of one image, with nothing random about them."""

from ._arguments import InterpolationMode
from ._conversion import pil_to_tensor, to_image, to_pil_image, to_tensor
from ._crop_mirror_normalize import crop_mirror_normalize
from ._geometry import center_crop, crop, horizontal_flip, pad, vertical_flip
from ._meta import get_dimensions, get_image_size, get_num_channels, get_size, is_pure_tensor
from ._resize import resize, resized_crop
from ._values import convert_image_dtype, normalize, to_dtype

hflip = horizontal_flip
vflip = vertical_flip
get_image_num_channels = get_num_channels

__all__ = [
    "InterpolationMode",
    "center_crop",
    "convert_image_dtype",
    "crop",
    "crop_mirror_normalize",
    "get_dimensions",
    "get_image_num_channels",
    "get_image_size",
    "get_num_channels",
    "get_size",
    "hflip",
    "horizontal_flip",
    "is_pure_tensor",
    "normalize",
    "pad",
    "pil_to_tensor",
    "resize",
    "resized_crop",
    "to_dtype",
    "to_image",
    "to_pil_image",
    "to_tensor",
    "vertical_flip",
    "vflip",
]
