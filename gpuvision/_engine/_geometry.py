"""Rules for sizes and crops that decoding and transforms share."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from .._limits import LIMITS, past_limit
from .._random import Stream

# Keeps every coordinate on a stage's canvas within 32 bits.
MAX_SIDE = 2**24


def whole_number(value: Any, name: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if not -MAX_SIDE <= number <= MAX_SIDE:
        raise ValueError(f"{name} must be within {MAX_SIDE} pixels, got {number}")
    return number


def checked_size(height: int, width: int) -> None:
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
        raise ValueError(f"the result would be {height}x{width} pixels; each side must be between 1 and {MAX_SIDE}")
    if height * width > LIMITS["output_pixels"]:
        raise ValueError(f"the result would be {height}x{width} pixels, {past_limit('output_pixels')}")


def draw_crop(
    stream: Stream, height: int, width: int, area: Sequence[float], aspect: Sequence[float], attempts: int
) -> tuple[int, int, int, int]:
    """Inception's crop, as (top, left, height, width): a uniform share of the area with a log-uniform aspect ratio.

    If no attempt fits, it is the largest centred crop whose ratio is allowed.
    """
    least, spread = area[0] * height * width, (area[1] - area[0]) * height * width
    narrowest, span = aspect[0], aspect[1] / aspect[0]
    for _ in range(attempts):
        bits = stream.bits()  # Half each for two numbers, since a draw is the costly part.
        pixels, ratio = least + spread * (bits >> 32) * 2.0**-32, narrowest * span ** ((bits & 0xFFFFFFFF) * 2.0**-32)
        rows, columns = round(math.sqrt(pixels / ratio)), round(math.sqrt(pixels * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            bits = stream.bits()
            top, left = (bits >> 32) * (height - rows + 1) >> 32, (bits & 0xFFFFFFFF) * (width - columns + 1) >> 32
            return top, left, rows, columns
    if not height or not width:
        raise ValueError(f"cannot crop an image of {height}x{width} pixels")
    rows = max(1, round(width / min(aspect))) if width / height < min(aspect) else height
    columns = max(1, round(height * max(aspect))) if width / height > max(aspect) else width
    return (height - rows) // 2, (width - columns) // 2, rows, columns
