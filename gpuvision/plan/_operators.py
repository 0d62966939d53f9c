"""Stages that CV-CUDA's operators run. Each makes a whole image from a view of interleaved pixels."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..interop._dtypes import FLOAT32
from ..interop._gpu import HOST
from ..raw_kernels._table import Border
from ._linked import Measured
from ._sources import ArraySource, Blank, FileSource, Pixels, Source, Window
from ._stage import Link, Stage
from ._steps import Pad


class Operator(NamedTuple):
    """All that the samples of one call must share."""

    name: str
    dtype: np.dtype
    channels: int
    options: tuple[Any, ...] = ()

    def __str__(self) -> str:
        return f"CV-CUDA {self.name}"


class OperatorStage(Stage):
    interleaved = True

    operator: Operator
    parameters: tuple[Any, ...]  # this sample's own
    view: Window  # of its input

    @property
    def kernel(self) -> Operator:
        return self.operator

    def keep(self, window: Window) -> None:
        pass

    def find_window(self) -> Window:
        return self.view


class MeanStage(Stage):
    """One float. Those of a call lie side by side, as its tensor of parameters."""

    def scratch_layout(self) -> tuple[int, int, int, int]:
        return 4, 4, 4, 4


def is_packed(pixels: Pixels, width: int, channels: int, dtype: np.dtype) -> bool:
    """Whether CV-CUDA can see them as an image. It reads 4 channels as one aligned vector."""
    size = dtype.itemsize
    pixel = channels * size
    alignment = pixel if channels == 4 else size
    return (
        pixels.x_stride == pixel
        and (channels == 1 or pixels.channel_stride == size)
        and width * pixel <= pixels.y_stride < 2**31
        and not any(offset % alignment for offset in (pixels.origin, pixels.y_stride, *pixels.frames))
    )


def _arrives_packed(source: Source) -> bool:
    if isinstance(source, FileSource):
        return source.arrives_packed
    if not isinstance(source, ArraySource):
        return not isinstance(source, Blank)
    if source.device == HOST:  # An upload keeps the order of the axes.
        return source.channels == 1 or abs(source.pixels.channel_stride) <= abs(source.pixels.x_stride)
    return is_packed(source.pixels, source.width, source.channels, source.dtype)


class OnOperator(NamedTuple):
    """A step that `operator` runs, leaving `height` x `width` pixels of `dtype`. `mean` is a contrast's."""

    name: str
    operator: Operator
    parameters: tuple[Any, ...]
    height: int
    width: int
    dtype: np.dtype
    mean: Measured | None = None

    def fold(self, stage: Stage) -> Stage:
        reader = stage.plain()
        if (
            reader.y.step < 0
            or reader.x.step < 0
            or not (isinstance(reader.input, Stage) or _arrives_packed(reader.input))
        ):
            reader = reader.next()
        if isinstance(reader.input, Stage):
            reader.input.interleaved = True
        made = OperatorStage(reader.input, self.height, self.width, reader.channels, self.dtype)
        (top, bottom), (left, right) = reader.y.visible(), reader.x.visible()
        made.operator, made.parameters, made.view = self.operator, self.parameters, (top, left, bottom, right)
        made.depth = reader.depth
        if self.mean is not None:
            made.link(Link(0, _mean_of(reader, self.mean)))
        return made.next()

    def describe(self) -> str:
        return self.name


def _mean_of(reader: Stage, contrast: Measured) -> Stage:
    """Our kernels measure it, and a pixel of no contrast at all is it."""
    (link,) = contrast._replace(after=b"").fold(reader.copy()).links
    pixel = Pad(0, 0, 1, 1, Border.CONSTANT).fold(MeanStage(Blank(1, FLOAT32, (reader.frames,)), 0, 0, 1, FLOAT32))
    contrast._replace(floats=(0, 1, contrast.floats[2]), after=b"").apply(pixel, link.input)
    return pixel


class Finish(NamedTuple):
    """Lets a last operator write the result itself, where no copy is needed."""

    target: Pixels | None

    def fold(self, stage: Stage) -> Stage:
        made, target = stage.input, self.target
        if not isinstance(made, OperatorStage) or stage.plain() is not stage:
            return stage
        sides = [(axis.origin, axis.step, axis.length) for axis in (stage.y, stage.x, made.y, made.x)]
        takes_any_layout = made.operator.name == "crop_flip_normalize_reformat"
        fits = takes_any_layout or target is None or is_packed(target, made.x.length, made.channels, made.dtype)
        return made if fits and sides[:2] == sides[2:] else stage

    def describe(self) -> str:
        return ""
