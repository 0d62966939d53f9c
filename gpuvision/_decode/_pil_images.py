"""Between PIL images and arrays."""

from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageMode

# Our names for the 16-bit PNGs that Pillow holds in 8 bits, by its name for how they are stored.
DEEP_MODES = {"LA;16B": "LA;16", "RGB;16B": "RGB;16", "RGBA;16B": "RGBA;16"}
# And for a file that is read as a mask.
_DTYPES = [np.dtype(code) for code in ["u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]]
MASK_MODES = {f"MASK;{dtype}": dtype for dtype in _DTYPES}
_GRAY_MODES = {"uint16": "I;16", "int32": "I", "float32": "F"}


def mode_for(bands: int, dtype: Any, is_gray: bool = True) -> str:
    """A name for stored samples that are not what the picture looks like in 8 bits, such as "3xuint16"."""
    name = np.dtype(dtype).name
    return _GRAY_MODES[name] if is_gray and bands == 1 and name in _GRAY_MODES else f"{bands}x{name}"


@cache
def describe_mode(mode: str) -> tuple[int, np.dtype]:
    """The channels and dtype of a Pillow mode."""
    if mode in MASK_MODES:
        return 1, np.dtype(MASK_MODES[mode])
    if mode[0].isdigit() and mode != "1":
        bands, _, name = mode.partition("x")
        return int(bands), np.dtype(name)
    if mode in DEEP_MODES.values():
        return mode.index(";"), np.dtype(np.uint16)
    description = ImageMode.getmode(mode)
    return len(description.bands), np.dtype(description.typestr).newbyteorder("=")


def pixels_of(image: Image.Image) -> np.ndarray:
    """A read-only (H, W, C) array."""
    if image.mode == "RGB":  # Pillow stores RGBX, so this copies lines whole instead of repacking each pixel.
        return np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(image.height, image.width, 4)[..., :3]
    channels, dtype = describe_mode(image.mode)
    return np.asarray(image, dtype).reshape(image.height, image.width, channels)


def blended(image: Image.Image, background: tuple[int, int, int]) -> Image.Image:
    """In RGB, with the `background` showing through where the image is transparent."""
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA")).convert("RGB")


def image_from(pixels: np.ndarray, mode: str, like: Image.Image | None = None) -> Image.Image:
    """The image of contiguous (H, W, C) `pixels`, with the palette and metadata of `like`."""
    stored = pixels.astype(ImageMode.getmode(mode).typestr, copy=False)
    image = Image.frombytes(
        mode, (pixels.shape[1], pixels.shape[0]), stored.data, "raw", "1;8" if mode == "1" else mode
    )
    if like is not None:
        image.info = like.info.copy()
        if mode in ("P", "PA") and like.palette is not None:
            image.putpalette(like.getpalette(like.palette.mode) or [], like.palette.mode)
    return image
