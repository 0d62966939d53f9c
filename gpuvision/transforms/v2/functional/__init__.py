"""The ops as functions of one image, with nothing random about them."""

import typing as _typing

from . import _moving, _suffixed  # noqa: F401  The first tells the functionals how to move boxes and keypoints.
from ._arguments import InterpolationMode
from ._augment import erase, gaussian_noise, grid_mask, jpeg
from ._blur import adjust_sharpness, gaussian_blur
from ._boxes_and_points import (
    clamp_bounding_boxes,
    clamp_keypoints,
    convert_bounding_box_format,
    denormalize_bounding_boxes,
    normalize_bounding_boxes,
    sanitize_bounding_boxes,
    sanitize_keypoints,
)
from ._colour import (
    adjust_brightness,
    adjust_contrast,
    adjust_gamma,
    adjust_hue,
    adjust_saturation,
    autocontrast,
    equalize,
    grayscale_to_rgb,
    invert,
    permute_channels,
    posterize,
    rgb_to_grayscale,
    solarize,
)
from ._conversion import pil_to_tensor, to_image, to_pil_image, to_tensor
from ._crop_mirror_normalize import crop_mirror_normalize
from ._dali_boxes import bb_flip, random_bbox_crop
from ._dispatch import register_kernel
from ._geometry import center_crop, crop, five_crop, horizontal_flip, pad, ten_crop, vertical_flip
from ._meta import get_dimensions, get_image_size, get_num_channels, get_num_frames, get_size, is_pure_tensor
from ._resize import resize, resized_crop
from ._temporal import uniform_temporal_subsample
from ._values import convert_image_dtype, normalize, to_dtype
from ._warp import affine, elastic, perspective, rotate

elastic_transform = elastic
get_image_num_channels = get_num_channels
hflip = horizontal_flip
to_grayscale = rgb_to_grayscale
vflip = vertical_flip

__all__ = [
    "InterpolationMode",
    "adjust_brightness",
    "adjust_contrast",
    "adjust_gamma",
    "adjust_hue",
    "adjust_saturation",
    "adjust_sharpness",
    "affine",
    "autocontrast",
    "bb_flip",
    "center_crop",
    "clamp_bounding_boxes",
    "clamp_keypoints",
    "convert_bounding_box_format",
    "convert_image_dtype",
    "crop",
    "crop_mirror_normalize",
    "denormalize_bounding_boxes",
    "elastic",
    "elastic_transform",
    "equalize",
    "erase",
    "five_crop",
    "gaussian_blur",
    "gaussian_noise",
    "get_dimensions",
    "get_image_num_channels",
    "get_image_size",
    "get_num_channels",
    "get_num_frames",
    "get_size",
    "grayscale_to_rgb",
    "grid_mask",
    "hflip",
    "horizontal_flip",
    "invert",
    "is_pure_tensor",
    "jpeg",
    "normalize",
    "normalize_bounding_boxes",
    "pad",
    "permute_channels",
    "perspective",
    "pil_to_tensor",
    "posterize",
    "random_bbox_crop",
    "register_kernel",
    "resize",
    "resized_crop",
    "rgb_to_grayscale",
    "rotate",
    "sanitize_bounding_boxes",
    "sanitize_keypoints",
    "solarize",
    "ten_crop",
    "to_dtype",
    "to_grayscale",
    "to_image",
    "to_pil_image",
    "to_tensor",
    "uniform_temporal_subsample",
    "vertical_flip",
    "vflip",
]

_by_type = _suffixed.make(globals())
globals().update(_by_type)
__all__ += _by_type

if _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Any: ...
