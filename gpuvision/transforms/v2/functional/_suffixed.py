"""The functionals for one type of leaf each, such as `resize_image`."""

from typing import Any

from ._dispatch import Kernel, for_pixels

_GEOMETRIC = """affine center_crop crop elastic get_size horizontal_flip pad perspective resize resized_crop rotate
    vertical_flip"""
_FOR_PIXELS = f"""{_GEOMETRIC} adjust_brightness adjust_contrast adjust_gamma adjust_hue adjust_saturation
    adjust_sharpness autocontrast equalize erase five_crop gaussian_blur gaussian_noise get_dimensions get_num_channels
    invert jpeg normalize permute_channels posterize solarize ten_crop to_dtype"""
_NAMES = {"image": f"{_FOR_PIXELS} grayscale_to_rgb rgb_to_grayscale", "video": f"{_FOR_PIXELS} get_num_frames"}


def make(functionals: dict[str, Any]) -> dict[str, Kernel]:
    made = [for_pixels(functionals[name], suffix) for suffix, names in _NAMES.items() for name in names.split()]
    return {function.__name__: function for function in made}
