"""Between PIL images and arrays."""

from functools import cache

import numpy as np
from PIL import Image, ImageMode

# Our names for the 16-bit PNGs that Pillow holds in 8 bits, by its name for how they are stored.
DEEP_MODES = {"LA;16B": "LA;16", "RGB;16B": "RGB;16", "RGBA;16B": "RGBA;16"}
# And for a file that is read as a mask.
MASK_MODES = {"MASK": np.uint8, "MASK;16": np.uint16, "MASK;I": np.int32, "MASK;F": np.float32}


@cache
def describe_mode(mode: str) -> tuple[int, np.dtype]:
    """The channels and dtype of a Pillow mode."""
    if mode in MASK_MODES:
        return 1, np.dtype(MASK_MODES[mode])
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
