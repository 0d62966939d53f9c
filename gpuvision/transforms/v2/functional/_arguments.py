"""Reading the arguments that several ops share."""

import math
import numbers
from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache
from typing import Any

import numpy as np

from ...._base._finite import check_finite
from ...._record._extents import whole_number, whole_numbers
from ....interop._dtypes import BOOL, FLOATS
from ....raw_kernels._table import Border

Fill = float | Sequence[float] | None


class InterpolationMode(StrEnum):
    """The resampling filters. Their strings, and torchvision's and Pillow's enums, are accepted too."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"

    def __eq__(self, other: object) -> bool:
        return self.value == (getattr(other, "value", None) if type(other).__name__ == "InterpolationMode" else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._name_)  # as torchvision's does


_PILLOW_ORDER = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
_BORDERS = {border.name.lower(): int(border) for border in Border if border}


def parse_interpolation(interpolation: Any) -> InterpolationMode:
    value = getattr(interpolation, "value", interpolation)
    if isinstance(value, int) and 0 <= value < len(_PILLOW_ORDER):
        value = _PILLOW_ORDER[value]
    try:
        return InterpolationMode(value)
    except ValueError:
        choices = ", ".join(repr(mode.value) for mode in InterpolationMode)
        raise ValueError(f"unknown interpolation {interpolation!r}; use one of {choices}") from None


def parse_size(size: Any, name: str = "size") -> tuple[int, int]:
    """(height, width), from both or from one number for a square."""
    sides = [size] if isinstance(size, numbers.Number) or getattr(size, "shape", None) == () else list(size)
    if len(sides) not in (1, 2):
        raise ValueError(f"{name} must be one number or (height, width), got {size!r}")
    height, width = (whole_number(int(side) if isinstance(side, float) else side, name) for side in (sides * 2)[:2])
    if height < 1 or width < 1:
        raise ValueError(f"{name} must be positive, got {size!r}")
    return height, width


def parse_padding(padding: Any) -> tuple[int, int, int, int]:
    """(left, top, right, bottom), from one, two or four numbers."""
    amounts = whole_numbers(padding if isinstance(padding, (tuple, list)) else [padding], "padding")
    if len(amounts) not in (1, 2, 4):
        raise ValueError(f"padding must be one number, (x, y) or (left, top, right, bottom), got {padding!r}")
    left, top, right, bottom = (amounts * 4)[:4]
    return left, top, right, bottom


def parse_border(padding_mode: str) -> int:
    if padding_mode not in _BORDERS:
        raise ValueError(f"unknown padding_mode {padding_mode!r}; use one of {', '.join(map(repr, _BORDERS))}")
    return _BORDERS[padding_mode]


def numbers_in(values: Any, name: str) -> tuple[Any, ...]:
    """Per-channel numbers as a tuple, from a number, a sequence or any framework's array."""
    if hasattr(values, "shape"):
        if math.prod(values.shape[1:]) != 1:
            raise ValueError(f"{name} must have one number per channel, got shape {tuple(values.shape)}")
        check_finite(name, found := tuple(np.ravel(values.tolist() if hasattr(values, "tolist") else values).tolist()))
        return found
    if isinstance(values, int | float):
        return (values,)
    try:
        return tuple([value if type(value) is int else float(value) for value in values])
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a number or one number per channel, got {values!r}") from None


def check_per_channel(values: Sequence[Any], channels: int, name: str) -> None:
    if len(values) != 1 and len(values) != channels:
        raise ValueError(f"{name} has {len(values)} values but the image has {channels} channels; give 1 or {channels}")


def parse_fill(fill: Any, channels: int, dtype: np.dtype) -> tuple[Any, ...]:
    """The fill's values as `dtype` holds them."""
    return _held_fill((0,) if fill is None else numbers_in(fill, "fill"), channels, dtype)


@lru_cache(maxsize=256)
def _held_fill(values: tuple[Any, ...], channels: int, dtype: np.dtype) -> tuple[Any, ...]:
    check_per_channel(values, channels, "fill")
    if dtype in FLOATS or dtype == BOOL:
        with np.errstate(over="ignore"):
            return tuple(np.array(values, float).astype(dtype).astype(float).tolist())
    limits = np.iinfo(dtype)
    if not all(limits.min <= value < limits.max + 1 for value in values):
        raise ValueError(f"fill {values} does not fit {dtype}, which holds {limits.min} to {limits.max}")
    return tuple(int(value) for value in values)
