"""Rules for sizes and crops that decoding and transforms share."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base._limits import LIMITS, past_limit
from .._base._random import Stream, current
from ._rules import always, ever, is_column, rule
from ._streams import Streams

# Keeps every coordinate on a stage's canvas within 32 bits.
MAX_SIDE = 2**24

Pair = tuple[float, float]
Box = tuple[int, int, int, int]


def whole_number(value: Any, name: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        if is_column(value):  # It was drawn within an image, and the result's size is checked.
            return value
        raise TypeError(f"{name} must be an integer, got {value!r}") from None
    if not -MAX_SIDE <= number <= MAX_SIDE:
        raise ValueError(f"{name} must be within {MAX_SIDE} pixels, got {number}")
    return number


def whole_numbers(values: Sequence[Any], name: str) -> list[int]:
    """`whole_number` of each, with no call for the usual ones."""
    numbers, column = list(values), np.ndarray if type(current.stream) is Streams else None
    for k, value in enumerate(numbers):
        if not (type(value) is column or (type(value) is int and -MAX_SIDE <= value <= MAX_SIDE)):
            numbers[k] = whole_number(value, name)
    return numbers


def check_sides(height: int, width: int) -> None:
    if not always((height > 0) & (width > 0) & (height <= MAX_SIDE) & (width <= MAX_SIDE)):
        raise ValueError(f"the result would be {height}x{width} pixels; each side must be between 1 and {MAX_SIDE}")


def check_pixels(height: int, width: int) -> None:
    if ever(height * width > LIMITS["output_pixels"]):
        raise ValueError(f"the result would be {height}x{width} pixels, {past_limit('output_pixels')}")


@rule
def centred(margin: int) -> int:
    """Where a centred crop starts, given the pixels to spare. A negative margin is padding.

    As in torchvision, a crop rounds halves to even, and a pad puts its odd pixel after the image.
    """
    return round(margin / 2) if margin >= 0 else -(-margin // 2)


@rule
def keep_aspect(height: int, width: int, side: int, longest: int) -> tuple[int, int]:
    """The size whose shorter side is `side`, unless the longer would pass `longest`. A limit of 0 is no limit."""
    shorter, longer = (height, width) if height < width else (width, height)
    if side:
        shorter, longer = side, int(side * longer / shorter)
    if longest and (not side or longer > longest):
        shorter, longer = int(longest * shorter / longer), longest
    return (shorter, longer) if height < width else (longer, shorter)


def draw_crop(
    stream: Stream, height: int, width: int, area: Sequence[float], aspect: Sequence[float], attempts: int
) -> tuple[int, int, int, int]:
    """Inception's crop, as (top, left, height, width): a uniform share of the area with a log-uniform aspect ratio.

    If no attempt fits, it is the largest centred crop whose ratio is allowed.
    """
    if ever(height * width == 0):
        raise ValueError(f"cannot crop an image of {height}x{width} pixels")
    return _crop_with(stream, height, width, (area[0], area[1]), (aspect[0], aspect[1]), attempts)


@rule
def _crop_with(stream: Stream, height: int, width: int, area: Pair, aspect: Pair, attempts: int) -> Box:
    least, spread = area[0] * height * width, (area[1] - area[0]) * height * width
    narrowest, span = aspect[0], aspect[1] / aspect[0]
    for _ in range(attempts):
        first, second = stream.halves()
        pixels, ratio = least + spread * first * 2.0**-32, narrowest * span ** (second * 2.0**-32)
        rows, columns = round(math.sqrt(pixels / ratio)), round(math.sqrt(pixels * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            first, second = stream.halves()
            return first * (height - rows + 1) >> 32, second * (width - columns + 1) >> 32, rows, columns
    rows = max(1, round(width / min(aspect))) if width / height < min(aspect) else height
    columns = max(1, round(height * max(aspect))) if width / height > max(aspect) else width
    return (height - rows) // 2, (width - columns) // 2, rows, columns
