"""A stage: read a window, resample at most once, place the result, run a pointwise program, store."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from ..interop._dtypes import SUPPORTED
from ..raw_kernels._table import HISTOGRAM_BINS, LINK, Border, Element, Filter, Statistic, pack_row
from ._sources import Pixels, Source, Window

element_of = cache(lambda dtype: int(Element[dtype.name.upper()]))
WIDE = frozenset(dtype for dtype in SUPPORTED if element_of(dtype) >= Element.INT32)

# Plain integers: reading an enum member costs several times as much, and this file runs for every sample.
_CONSTANT, _EDGE, _LINEAR, _TRIANGLE = map(int, (Border.CONSTANT, Border.EDGE, Filter.LINEAR, Filter.TRIANGLE))
_BLUR = int(Filter.BLUR)
_STATISTIC_BYTES = {Statistic.SUM: 8, Statistic.RANGE: 8, Statistic.HISTOGRAM: 4 * HISTOGRAM_BINS}
RADII = {Filter.BOX: 0.5, Filter.SHARP_CUBIC: 2.0, Filter.CUBIC: 2.0, Filter.LANCZOS: 3.0}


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

    def copy(self) -> Axis:
        axis = Axis(self.size)
        axis.start, axis.direction, axis.resized = self.start, self.direction, self.resized
        axis.low, axis.high, axis.origin, axis.step, axis.length = (
            self.low,
            self.high,
            self.origin,
            self.step,
            self.length,
        )
        return axis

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

    def on_canvas(self, first: int, length: int) -> tuple[int, int]:
        """The part of the canvas that these output indices show."""
        low = self.origin + first if self.step > 0 else self.origin - first - length + 1
        return low, low + length

    def in_source(self, low: int, high: int) -> tuple[int, int]:
        """The part of the source that holds input indices [low, high), as far as they exist, and at least one."""
        low = min(max(low, 0), self.size - 1)
        start, high = self.start, max(min(high, self.size), low + 1)
        return (start + low, start + high) if self.direction > 0 else (start - high + 1, start - low + 1)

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
                    support = RADII.get(kind, 1.0) * (scale if kind >= _TRIANGLE and scale > 1.0 else 1.0)  # type: ignore[call-overload]
                low = max(int((low + 0.5) * scale - support + 0.5), 0)
                high = min(int((high - 0.5) * scale + support + 0.5), size)
        start = self.start
        return (start + low, start + high) if self.direction > 0 else (start - high + 1, start - low + 1)


class Reach(NamedTuple):
    """Canvas positions [low, high) read another image, each at index `start + direction * position`."""

    low: int
    high: int
    start: int
    direction: int

    @staticmethod
    def between(canvas: Axis, first: int, other: Axis) -> Reach:
        """For laying all that `other` shows over `canvas`, from output index `first` on."""
        direction = canvas.step * other.step
        start = other.origin - direction * (canvas.origin + canvas.step * first)
        return Reach(*canvas.on_canvas(first, other.length), start, direction)

    def needed(self, canvas: Axis) -> tuple[int, int]:
        """The other image's indices that the canvas shows, and at least one."""
        low, high = canvas.visible()
        low = min(max(low, self.low), self.high - 1)
        start, high = self.start, max(min(high, self.high), low + 1)
        return (start + low, start + high) if self.direction > 0 else (start - high + 1, start - low + 1)


class Link(NamedTuple):
    """Memory that a program reads, whose address is written into it at byte `offset`. A statistic has no reaches."""

    offset: int
    input: Stage | Source
    y: Reach = Reach(0, 1, 0, 1)
    x: Reach = Reach(0, 1, 0, 1)
    channel_shift: int = 0


class Footprint(Protocol):
    def reads(self, stage: Stage) -> Window:
        """The part of its input that the used part of the stage's canvas depends on. It may reach past the edges."""


class Stage:
    """`exact` stages move and cast values that float32 cannot carry; their program is only their fill."""

    # Most stages have none of these, and are the quicker to make for it.
    links: tuple[Link, ...] = ()
    footprint: Footprint | None = None  # of a blur or a warp
    settings = 0  # the words at the start of `program` that are the filter's
    statistic = 0  # what it stores in place of pixels
    positional = False  # whether the program would give a repeated pixel another value
    depth = 0  # the most stages before it
    remaining = 0  # the most stages after it
    padding: tuple[int, tuple[float, ...]] | None = (
        None  # of its one constant pad: the program's end then, and the fill
    )
    interleaved = False  # whether its scratch must be HWC
    corner = (0, 0)  # of the part of its output that is made, if that is not all

    def __init__(self, input: Stage | Source, height: int, width: int, channels: int, dtype: np.dtype) -> None:
        self.input = input
        self.y, self.x = Axis(height), Axis(width)
        self.source_channels = self.channels = channels
        self.source_dtype = self.dtype = dtype
        self.filter = self.border = 0
        self.program = b""
        self.exact = dtype in WIDE

    def next(self) -> Stage:
        """An empty stage that reads this one's output."""
        stage = Stage(self, self.y.length, self.x.length, self.channels, self.dtype)
        stage.depth = self.depth + 1
        return stage

    def copy(self) -> Stage:
        stage = object.__new__(Stage)
        vars(stage).update(vars(self), y=self.y.copy(), x=self.x.copy())
        return stage

    def plain(self) -> Stage:
        """This stage if it only crops and flips, else the next."""
        return (
            self.next() if self.filter or self.border or self.program or self.dtype is not self.source_dtype else self
        )

    def for_program(self) -> Stage:
        """This stage, ready for more instructions, or the next if it cannot take any."""
        stage = self.next() if self.exact and (self.border or self.dtype != self.source_dtype) else self
        stage.exact = False
        return stage

    def link(self, link: Link) -> None:
        self.links += (link,)
        if isinstance(link.input, Stage):
            self.depth = max(self.depth, link.input.depth + 1)

    @property
    def inputs(self) -> Sequence[Stage | Source]:
        """All that it reads, if that includes a stage."""
        return (self.input, *[link.input for link in self.links]) if self.depth else ()

    @property
    def blends(self) -> bool:
        return self.filter >= _LINEAR

    @property
    def kernel(self) -> Hashable:
        """What runs it. Stages for which this is equal can share a launch."""
        if self.filter < _LINEAR:
            return "move" if self.exact else "measure" if self.statistic else "gather"
        return "resample" if self.filter < _BLUR else "blur" if self.filter == _BLUR else "warp"

    @property
    def frames(self) -> int:
        stage = self.input
        while isinstance(stage, Stage):
            stage = stage.input
        return math.prod(stage.lead)

    def keep(self, window: Window) -> None:
        """Make only this part of the output."""
        if not self.statistic:
            top, left, bottom, right = window
            self.corner = top, left
            self.y.crop(top, bottom - top)
            self.x.crop(left, right - left)

    def find_window(self) -> Window:
        top, bottom = self.y.find_input(self.filter, self.border)
        left, right = self.x.find_input(self.filter, self.border)
        if self.footprint is not None:
            top, left, bottom, right = self.footprint.reads(self)
            (top, bottom), (left, right) = self.y.in_source(top, bottom), self.x.in_source(left, right)
        return top, left, bottom, right

    def scratch_layout(self) -> tuple[int, int, int, int]:
        """The y, x and channel strides, and the bytes per frame, of this stage's output when another stage reads it."""
        if self.statistic:
            size = _STATISTIC_BYTES[self.statistic]  # type: ignore[index]
            return 0, 0, size, size * self.channels + 64 & -64
        size = self.dtype.itemsize
        y_stride = (self.x.length + 3 & -4) * size  # whole quads, for wide stores
        channel_stride = y_stride * self.y.length
        if self.interleaved:
            return y_stride * self.channels, size * self.channels, size, channel_stride * self.channels + 63 & -64
        return y_stride, size, channel_stride, channel_stride * self.channels + 63 & -64

    def scratch_at(self, address: int, frames: int) -> tuple[Pixels, Pixels]:
        """The memory at `address`, as this stage writes it and as others read it."""
        y_stride, x_stride, channel_stride, frame_bytes = self.scratch_layout()
        offsets = range(0, frames * frame_bytes, frame_bytes)
        origin = address - self.corner[0] * y_stride - self.corner[1] * x_stride
        return (
            Pixels(address, y_stride, x_stride, channel_stride, offsets),
            Pixels(origin, y_stride, x_stride, channel_stride, offsets),
        )

    def linked_program(self, memory: Memory, frame: int) -> bytes:
        """The program with its links filled in. An input of one frame serves all."""
        program = bytearray(self.program)
        for offset, other, y, x, channel_shift in self.links:
            origin, y_stride, x_stride, channel_stride, frames, _ = memory[other]
            origin += frames[frame if len(frames) > 1 else 0] + channel_shift * channel_stride
            LINK.pack_into(
                program, offset, origin + y.start * y_stride + x.start * x_stride,
                y_stride * y.direction, x_stride * x.direction, channel_stride, element_of(other.dtype),
            )  # fmt: skip
        return bytes(program)

    def row(
        self, source: Pixels, source_offset: int, target: Pixels, target_offset: int, start: int, frame: int
    ) -> bytes:
        """`start` is the program's first word."""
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
            element_of(self.source_dtype),
            self.statistic or element_of(self.dtype),
            self.source_channels,
            self.channels,
            start,
            start + self.settings,
            start + (len(self.program) >> 2),
            frame,
        )  # fmt: skip


# Where each source's pixels are, and each finished stage's.
Memory = dict[Stage | Source, Pixels]
