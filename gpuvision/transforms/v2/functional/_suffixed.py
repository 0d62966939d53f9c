"""The functionals for one type of leaf each, such as `resize_image`."""

import inspect
from typing import Any

from ...._record._pending import plain_array
from ...._record._tracked import wants_gradient
from ....tv_tensors import BoundingBoxes, BoundingBoxFormat, KeyPoints, Mask
from ._boxes_and_points import from_host_like, to_host_as
from ._dispatch import Function, for_pixels, named_and_documented
from ._gradients import by_torchvision

_GEOMETRIC = """affine center_crop crop elastic get_size horizontal_flip pad perspective resize resized_crop rotate
    vertical_flip"""
_FOR_PIXELS = f"""{_GEOMETRIC} adjust_brightness adjust_contrast adjust_gamma adjust_hue adjust_saturation
    adjust_sharpness autocontrast equalize erase five_crop gaussian_blur gaussian_noise get_dimensions get_num_channels
    invert jpeg normalize permute_channels posterize solarize ten_crop to_dtype"""
_NAMES = {
    "image": f"{_FOR_PIXELS} grayscale_to_rgb rgb_to_grayscale",
    "video": f"{_FOR_PIXELS} get_num_frames uniform_temporal_subsample",
}


# The parameters of the boxes', the keypoints' and the mask's version, after the first.
_FOR_TARGETS = {
    "affine": (
        "format canvas_size angle translate scale shear center clamping_mode",
        "canvas_size angle translate scale shear center",
        "angle translate scale shear fill center",
    ),
    "center_crop": ("format canvas_size output_size clamping_mode", "canvas_size output_size", "output_size"),
    "crop": ("format top left height width clamping_mode", "top left height width", "top left height width"),
    "elastic": ("format canvas_size displacement clamping_mode", "canvas_size displacement", "displacement fill"),
    "horizontal_flip": ("format canvas_size", "canvas_size", ""),
    "pad": (
        "format canvas_size padding padding_mode clamping_mode",
        "canvas_size padding padding_mode",
        "padding fill padding_mode",
    ),
    "perspective": (
        "format canvas_size startpoints endpoints coefficients clamping_mode",
        "canvas_size startpoints endpoints coefficients",
        "startpoints endpoints fill coefficients",
    ),
    "resize": (
        "canvas_size size max_size format clamping_mode",
        "size canvas_size max_size",
        "size interpolation max_size",
    ),
    "resized_crop": (
        "format top left height width size clamping_mode",
        "top left height width size",
        "top left height width size",
    ),
    "rotate": (
        "format canvas_size angle expand center clamping_mode",
        "canvas_size angle expand center",
        "angle expand center fill",
    ),
    "vertical_flip": ("format canvas_size", "canvas_size", ""),
}
_RETURN_THE_CANVAS = ("center_crop", "crop", "pad", "resize", "resized_crop", "rotate")
_TYPES = {"bounding_boxes": BoundingBoxes, "keypoints": KeyPoints, "mask": Mask}


def _for_target(function: Function, suffix: str, names: list[str]) -> Function:
    """It takes a bare array with the metadata as arguments, and gives a bare array."""
    name, P = function.__name__, inspect.Parameter
    defaults = {key: parameter.default for key, parameter in inspect.signature(function).parameters.items()}
    defaults |= {"clamping_mode": "soft", **({"format": BoundingBoxFormat.XYXY} if name == "resize" else {})}
    first = "inpt" if (name, suffix) == ("center_crop", "keypoints") else suffix
    signature = inspect.Signature(
        [P(key, P.POSITIONAL_OR_KEYWORD, default=defaults.get(key, P.empty)) for key in (first, *names)]
    )
    returns_canvas = name in _RETURN_THE_CANVAS or (name, suffix) == ("affine", "keypoints")

    def run(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = dict(bound.arguments)
        array = plain_array(given.pop(first))
        if suffix == "mask":
            return plain_array(function(Mask(array), **given))
        if wants_gradient(array):
            return by_torchvision(run, array, (), given)
        metadata = {key: given.pop(key) for key in ("format", "canvas_size", "clamping_mode") if key in given}
        result = function(to_host_as(array, _TYPES[suffix], **metadata), **given)
        return (from_host_like(result, array), result.canvas_size) if returns_canvas else from_host_like(result, array)

    return named_and_documented(run, function, suffix, signature)


def get_size_mask(mask: Any) -> list[int]:
    """Return a mask's [height, width].

    Args:
        mask: an array of shape (..., H, W).
    """
    return list(mask.shape[-2:])


def get_size_bounding_boxes(bounding_box: Any) -> list[int]:
    """Return the [height, width] of the image that the boxes belong to.

    Args:
        bounding_box: a `BoundingBoxes`.
    """
    return list(bounding_box.canvas_size)


def get_size_keypoints(keypoints: Any) -> list[int]:
    """Return the [height, width] of the image that the keypoints belong to.

    Args:
        keypoints: a `KeyPoints`.
    """
    return list(keypoints.canvas_size)


def make(functionals: dict[str, Any]) -> dict[str, Function]:
    made = [for_pixels(functionals[name], suffix) for suffix, names in _NAMES.items() for name in names.split()]
    for name, signatures in _FOR_TARGETS.items():
        made += [
            _for_target(functionals[name], suffix, names.split())
            for suffix, names in zip(_TYPES, signatures, strict=True)
        ]
    return {
        function.__name__: function for function in (*made, get_size_mask, get_size_bounding_boxes, get_size_keypoints)
    }
