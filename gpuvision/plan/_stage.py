"""A stage: read a window, resample at most once, place the result, run a pointwise program, store."""

from __future__ import annotations

from functools import cache

import numpy as np

from ..interop._dtypes import SUPPORTED
from ..raw_kernels._table import Border, Element, Filter, pack_row
from ._sources import Pixels, Window

_element = cache(lambda dtype: int(Element[dtype.name.upper()]))
WIDE = frozenset(dtype for dtype in SUPPORTED if _element(dtype) >= Element.INT32)

# Plain integers: reading an enum member costs several times as much, and this file runs for every sample.
_CONSTANT, _EDGE, _LINEAR, _TRIANGLE = map(int, (Border.CONSTANT, Border.EDGE, Filter.LINEAR, Filter.TRIANGLE))
_RADII = {Filter.BOX: 0.5, Filter.SHARP_CUBIC: 2.0, Filter.CUBIC: 2.0, Filter.LANCZOS: 3.0}


class Axis:
    """One direction of a stage. table.cuh explains the fields; index i of the input is `start + direction * i`."""

    __slots__ = (
        *("direction", "high", "length", "low", "origin", "resized"),
        *("size", "start", "step", "used_high", "used_low"),
    )

    def __init__(self, size: int) -> None:
        self.start = self.low = self.origin = self.used_low = 0
        self.direction = self.step = 1
        self.size = self.resized = self.high = self.length = self.used_high = size

    def crop(self, first: int, length: int) -> None:
        self.origin += self.step * first
        self.length = length

    def flip(self) -> None:
        self.origin += self.step * (self.length - 1)
        self.step = -self.step

    def visible(self) -> tuple[int, int]:
        """The part of the canvas that the output shows."""
        low = self.origin if self.step > 0 else self.origin - self.length + 1
        return low, low + self.length

    def resize(self, length: int) -> None:
        """Make what is visible the input. Flips stay on the input's side, since resampling is not quite symmetric."""
        self.start, self.direction, self.size = self.origin, self.step, self.length
        self.resized = self.high = self.length = length
        self.origin, self.step = 0, 1

    def keep_visible(self) -> None:
        """Make all that is not visible now a border."""
        low, high = self.visible()
        self.low = max(low, self.low)
        self.high = max(min(high, self.high), self.low)

    def find_input(self, kind: int, border: int) -> tuple[int, int]:
        """The part of the source that the output depends on."""
        low = self.origin if self.step > 0 else self.origin - self.length + 1
        high = low + self.length
        if border and (low < self.low or high > self.high):
            if border == _CONSTANT:
                low = max(low, self.low)
                high = max(min(high, self.high), low)
            elif border == _EDGE:
                low, high = min(max(low, self.low), self.high - 1), max(min(high, self.high), self.low + 1)
            else:
                low, high = self.low, self.high
        if low == high:
            self.used_low = self.used_high = 0
            return self.start, self.start + 1
        self.used_low, self.used_high = low, high

        size = self.size
        if size != self.resized:
            if high - low == self.resized and kind >= _TRIANGLE:
                low, high = 0, size
            else:
                scale = size / self.resized
                if kind < _LINEAR:
                    support = scale / 2 + 2 + size * 2.0**-21  # allows for float32 index arithmetic
                else:  # the same arithmetic as the kernels' spans
                    support = _RADII.get(kind, 1.0) * (scale if kind >= _TRIANGLE and scale > 1.0 else 1.0)  # type: ignore[call-overload]
                low = max(int((low + 0.5) * scale - support + 0.5), 0)
                high = min(int((high - 0.5) * scale + support + 0.5), size)
        start = self.start
        return (start + low, start + high) if self.direction > 0 else (start - high + 1, start - low + 1)


class Stage:
    """`exact` stages move and cast values that float32 cannot carry; their program is only their fill."""

    __slots__ = (
        *("border", "channels", "dtype", "exact", "filter", "previous", "program"),
        *("source_channels", "source_dtype", "window", "x", "y"),
    )

    window: Window

    def __init__(self, previous: Stage | None, height: int, width: int, channels: int, dtype: np.dtype) -> None:
        self.previous = previous
        self.y, self.x = Axis(height), Axis(width)
        self.source_channels = self.channels = channels
        self.source_dtype = self.dtype = dtype
        self.filter = self.border = 0
        self.program = b""
        self.exact = dtype in WIDE

    def next(self) -> Stage:
        """An empty stage that reads this one's output."""
        return Stage(self, self.y.length, self.x.length, self.channels, self.dtype)

    @property
    def blends(self) -> bool:
        return self.filter >= _LINEAR

    @property
    def kernel(self) -> str:
        return "move" if self.exact else "resample" if self.filter >= _LINEAR else "gather"

    def find_window(self) -> Window:
        top, bottom = self.y.find_input(self.filter, self.border)
        left, right = self.x.find_input(self.filter, self.border)
        self.window = window = (top, left, bottom, right)
        return window

    def scratch_layout(self) -> tuple[int, int, int]:
        """The y and channel strides, and the bytes per frame, of this stage's output when another stage reads it."""
        y_stride = (self.x.length + 3 & -4) * self.dtype.itemsize  # whole quads, for wide stores
        channel_stride = y_stride * self.y.length
        return y_stride, channel_stride, channel_stride * self.channels + 63 & -64

    def row(self, source: Pixels, source_offset: int, target: Pixels, target_offset: int, program_start: int) -> bytes:
        y, x = self.y, self.x
        origin, y_stride, x_stride, channel_stride, _, _ = source
        return pack_row(
            origin + source_offset + y.start * y_stride + x.start * x_stride,
            target[0] + target_offset,
            channel_stride,
            target[3],
            y_stride * y.direction, target[1],
            y.size, y.resized, y.low, y.high, y.origin, y.step, y.length, y.used_low, y.used_high,
            x_stride * x.direction, target[2],
            x.size, x.resized, x.low, x.high, x.origin, x.step, x.length, x.used_low, x.used_high,
            self.filter,
            self.border,
            _element(self.source_dtype),
            _element(self.dtype),
            self.source_channels,
            self.channels,
            program_start,
            program_start + (len(self.program) >> 2),
        )  # fmt: skip
