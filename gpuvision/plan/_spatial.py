"""Steps that make a pixel from those around a place: blurs and warps. blur.cu and warp.cu explain their settings."""

import math
import struct
from typing import NamedTuple

import numpy as np

from ..interop._dtypes import UINT16
from ..raw_kernels._table import Filter
from ._linked import EMPTY_LINK, Operand
from ._sources import Pixels, Window
from ._stage import WIDE, Link, Reach, Stage

_BLUR, _WARP = int(Filter.BLUR), int(Filter.WARP)


def _start(stage: Stage, kind: int, height: int, width: int, settings: bytes, rounding: bytes) -> Stage:
    stage = stage.plain()
    stage.y.resize(height)
    stage.x.resize(width)
    stage.filter, stage.exact, stage.settings, stage.program = kind, False, len(settings) >> 2, settings + rounding
    return stage


class Blur(NamedTuple):
    """A separable filter with mirrored edges. Each axis has an odd number of weights, and `rounding` leaves `dtype`."""

    name: str
    x_weights: tuple[float, ...]
    y_weights: tuple[float, ...]
    rounding: bytes
    dtype: np.dtype
    sigmas: tuple[float, ...] = ()  # x and y, if it is a Gaussian

    def settings(self) -> bytes:
        across, down = self.x_weights, self.y_weights
        return struct.pack(f"=2i{len(across) + len(down)}f", len(across) // 2, len(down) // 2, *across, *down)

    def fold(self, stage: Stage) -> Stage:
        stage = _start(stage, _BLUR, stage.y.length, stage.x.length, self.settings(), self.rounding)
        stage.footprint, stage.dtype = self, self.dtype
        return stage

    def reads(self, stage: Stage) -> Window:
        y, x, rows, columns = stage.y, stage.x, len(self.y_weights) // 2, len(self.x_weights) // 2
        return y.used_low - rows, x.used_low - columns, y.used_high + rows, x.used_high + columns

    def describe(self) -> str:
        return self.name


class _InWords(Stage):
    """It moves one wide channel as several of 16 bits, which float32 carries exactly. Masks hold such ids."""

    def row(
        self, source: Pixels, source_offset: int, target: Pixels, target_offset: int, start: int, frame: int
    ) -> bytes:
        words = self.copy()
        words.channels = words.source_channels = self.dtype.itemsize // 2
        words.dtype = words.source_dtype = UINT16
        source, target = source._replace(channel_stride=2), target._replace(channel_stride=2)
        return words.row(source, source_offset, target, target_offset, start, frame)


class Warp(NamedTuple):
    """`matrix`, by rows, takes an output's (x, y, 1) to the input. Both count from pixel (width // 2, height // 2).

    `operand` has displacements to add, as torchvision's `elastic` takes them. `fill` has a value for each channel.
    """

    name: str
    height: int
    width: int
    matrix: tuple[float, ...]
    taps: int
    sharpness: float
    rim: int
    fill: tuple[float, ...]
    rounding: bytes
    operand: Operand | None = None

    @property
    def is_projective(self) -> bool:
        return self.matrix[6:] != (0, 0, 1)

    def fold(self, stage: Stage) -> Stage:
        if self.taps > 1 or stage.channels > 1 or stage.dtype not in WIDE:
            return self._start_in(stage)
        fill = np.array(self.fill[:1] if stage.dtype.kind == "f" else [round(self.fill[0])], stage.dtype)
        made = object.__new__(_InWords)
        vars(made).update(vars(self._replace(fill=tuple(fill.view(UINT16).tolist()), rounding=b"")._start_in(stage)))
        return made.next()

    def _start_in(self, stage: Stage) -> Stage:
        integers, floats = (self.taps, self.rim, self.is_projective), (*self.matrix, self.sharpness, *self.fill)
        settings = struct.pack(f"={len(EMPTY_LINK) + 3}i{len(floats)}f", *EMPTY_LINK, *integers, *floats)
        stage = _start(stage, _WARP, self.height, self.width, settings, self.rounding)
        stage.footprint = self
        if self.operand is not None:
            reader = self.operand.reader()
            stage.link(Link(0, reader.input, Reach.between(stage.y, 0, reader.y), Reach.between(stage.x, 0, reader.x)))
        return stage

    def reads(self, stage: Stage) -> Window:
        y, x = stage.y, stage.x
        if self.is_projective or self.operand is not None:
            return 0, 0, y.size, x.size
        us = x.used_low - self.width // 2, x.used_high - 1 - self.width // 2
        vs = y.used_low - self.height // 2, y.used_high - 1 - self.height // 2
        ends = []
        for (a, b, c), size in ((self.matrix[3:6], y.size), (self.matrix[:3], x.size)):
            across, down = sorted((a * us[0], a * us[1])), sorted((b * vs[0], b * vs[1]))
            error = (max(map(abs, across)) + max(map(abs, down)) + abs(c) + size) * 2.0**-21  # float32's
            middle, margin = c + size // 2, self.taps // 2 + 1 + error
            ends += [
                math.floor(across[0] + down[0] + middle - margin),
                math.ceil(across[1] + down[1] + middle + margin),
            ]
        return ends[0], ends[2], ends[1] + 1, ends[3] + 1

    def describe(self) -> str:
        return self.name
