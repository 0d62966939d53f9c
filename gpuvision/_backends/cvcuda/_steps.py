"""Steps that CV-CUDA's operators run. Each makes a whole image from a view of interleaved pixels."""

from typing import Any, NamedTuple

import numpy as np

from ..._plan._layouts import ELEMENTS
from ..._plan._linked import Measured
from ..._plan._sources import ArraySource, Blank, Pixels, Source
from ..._plan._step_layouts import FINISH, OPERATOR
from ..._plan._steps import Pad
from ..._plan._tape import Tape, routine_named, step_packer
from ...interop._dtypes import FLOAT32
from ...interop._gpu import HOST
from ...raw_kernels._table import Border

_pack_operator, _pack_finish = step_packer("operator", OPERATOR), step_packer("finish", FINISH)


class Operator(NamedTuple):
    """All that the samples of one call must share."""

    name: str
    dtype: np.dtype
    channels: int
    options: tuple[Any, ...] = ()

    def __str__(self) -> str:
        return f"CV-CUDA {self.name}"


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


def arrives_packed(source: Source) -> bool:
    """On a GPU, for any source but a file, whose decoder knows."""
    if not isinstance(source, ArraySource):
        return not isinstance(source, Blank)
    if source.device == HOST:  # An upload keeps the order of the axes.
        return source.channels == 1 or abs(source.pixels.channel_stride) <= abs(source.pixels.x_stride)
    return is_packed(source.pixels, source.width, source.channels, source.dtype)


class OnOperator(NamedTuple):
    """A step that `operator` runs, leaving `height` x `width` pixels of `dtype`. `mean` is a contrast's."""

    name: str
    operator: Operator
    parameters: tuple[Any, ...]  # this sample's own
    height: int
    width: int
    dtype: np.dtype
    mean: Measured | None = None
    lead: tuple[int, ...] = ()

    def write(self, tape: Tape) -> None:
        number, blank, pad, measure = tape.operators.setdefault(self.operator, len(tape.operators)), -1, b"", b""
        if self.mean is not None:  # Our kernels make it, as one pixel whose contrast is set to 0.
            blank = tape.number_of(Blank(1, FLOAT32, self.lead))
            pad = Pad(0, 0, 1, 1, Border.CONSTANT, (0,), 1, FLOAT32).packed()  # type: ignore[assignment]
            measure = self.mean._replace(floats=(0, 1, self.mean.floats[2]), after=b"").packed()  # type: ignore[assignment]
        fields = number, len(tape.calls), self.height, self.width, ELEMENTS[self.dtype], blank, len(pad)
        tape.calls.append(self.parameters)
        tape.add(_pack_operator(routine_named("footprint_of_operator"), *fields, program=pad + measure))

    def describe(self) -> str:
        return self.name


class Finish(NamedTuple):
    """Lets a last operator write the result itself, if the result's layout `fits` it."""

    fits: bool

    def write(self, tape: Tape) -> None:
        tape.add(_pack_finish(self.fits))

    def describe(self) -> str:
        return ""
