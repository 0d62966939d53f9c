"""Arrays to files' bytes, through Pillow."""

import io
from typing import Any

import numpy as np
from PIL import Image


def encode(pixels: np.ndarray, format: str, **options: Any) -> bytes:
    """(H, W, C) uint8 pixels of any strides, or one channel of uint16."""
    if pixels.shape[2] > 1 and pixels.flags.c_contiguous:
        image = Image.fromarray(pixels)
    else:
        planes = [Image.fromarray(np.ascontiguousarray(pixels[..., c])) for c in range(pixels.shape[2])]
        image = Image.merge(("LA", "RGB", "RGBA")[len(planes) - 2], planes) if len(planes) > 1 else planes[0]
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()
