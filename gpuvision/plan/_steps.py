"""The steps that transforms record. Each joins the current stage if the pixels stay the same, or starts the next.

A new op that is pointwise needs only a `Pointwise` with its instructions. Steps that read a statistic or another image
are in `_linked.py`, and blurs and warps in `_spatial.py`.
"""

from typing import NamedTuple, Protocol

import numpy as np

from ..interop._dtypes import UINT8
from ..raw_kernels._table import Border, Filter, Op
from ._program import instruction, quantize
from ._stage import WIDE, Stage


class Step(Protocol):
    def fold(self, stage: Stage) -> Stage:
        """Add this step to `stage` or to a new one, and return the stage that has it."""

    def describe(self) -> str: ...


class Crop(NamedTuple):
    """A rectangle inside the image."""

    top: int
    left: int
    height: int
    width: int

    def fold(self, stage: Stage) -> Stage:
        top, left, height, width = self
        stage.y.crop(top, height)
        stage.x.crop(left, width)
        return stage

    def describe(self) -> str:
        return f"crop {self.height}x{self.width} at ({self.top}, {self.left})"


class Flip(NamedTuple):
    vertical: bool

    def fold(self, stage: Stage) -> Stage:
        (stage.y if self.vertical else stage.x).flip()
        return stage

    def describe(self) -> str:
        return "flip vertically" if self.vertical else "flip horizontally"


class Resize(NamedTuple):
    height: int
    width: int
    filter: int

    def fold(self, stage: Stage) -> Stage:
        padded, stage = stage, stage.plain()
        height, width, stage.filter = self
        stage.y.resize(height)
        stage.x.resize(width)
        if stage.dtype is not UINT8 and stage.dtype != UINT8 and stage.blends:
            stage.exact, stage.program = False, quantize(stage.dtype, Op.ROUND)
        elif padded.padding is not None and padded.padding[0] == len(padded.program) and not stage.exact:
            _resize_only_content(padded, stage, padded.padding[1])
        return stage

    def describe(self) -> str:
        return f"resize to {self.height}x{self.width} ({Filter(self.filter).name.lower().replace('_', ' ')})"


def _resize_only_content(padded: Stage, stage: Stage, fill: tuple[float, ...]) -> None:
    """Padding stays its own value under a nearest or a uint8 resize, so most of it need never be made."""
    scales = [axis.size / axis.resized for axis in (stage.y, stage.x)]
    if max(scales) > 1000:  # So many weights might round to another level.
        return
    for before, axis, scale in zip((padded.y, padded.x), (stage.y, stage.x), scales, strict=True):
        low = before.low - before.origin if before.step > 0 else before.origin - before.high + 1
        reach = 3 * max(scale, 1) + 2 + axis.size * 2.0**-21
        axis.low = min(max(int((low - reach) / scale), 0), axis.resized)
        axis.high = min(max(int((low + before.high - before.low + reach) / scale) + 1, axis.low), axis.resized)
    stage.border, box = Border.CONSTANT, (stage.y.low, stage.y.high, stage.x.low, stage.x.high)
    stage.program = instruction(Op.FILL_OUTSIDE, *fill, integers=box)


class Pad(NamedTuple):
    """Amounts are not negative. `fill` has one value, or one per channel, that the image's dtype holds."""

    top: int
    left: int
    bottom: int
    right: int
    border: int
    fill: tuple[float, ...] = (0,)

    def fold(self, stage: Stage) -> Stage:
        constant = self.border == Border.CONSTANT
        if stage.exact or stage.dtype in WIDE:
            fits = stage.exact and not stage.border and stage.dtype == stage.source_dtype
        else:
            # A fill is an instruction, so it can lie over any earlier border.
            fits = constant or not (stage.border or stage.positional or stage.footprint)
        stage = stage if fits else stage.next()
        y, x = stage.y, stage.x
        is_first = not stage.border
        if stage.border <= Border.CONSTANT:
            stage.border = self.border
            y.keep_visible()
            x.keep_visible()
        if stage.exact:
            fill = np.broadcast_to(np.array(self.fill, stage.dtype), stage.channels)
            stage.program = b"".join(value.tobytes().ljust(8, b"\0") for value in fill)
        elif constant:
            stage.program += instruction(Op.FILL_OUTSIDE, *self.fill, integers=y.visible() + x.visible())
            stage.padding = (len(stage.program), self.fill) if is_first else None
        y.crop(-self.top, self.top + y.length + self.bottom)
        x.crop(-self.left, self.left + x.length + self.right)
        return stage

    def describe(self) -> str:
        return f"pad by {self.left, self.top, self.right, self.bottom} ({Border(self.border).name.lower()})"


class Pointwise(NamedTuple):
    """Instructions that leave `channels` values of `dtype`. With `in_place` they may overwrite their input."""

    name: str
    program: bytes
    dtype: np.dtype
    channels: int
    in_place: bool = False

    def fold(self, stage: Stage) -> Stage:
        if stage.exact:
            stage = stage.for_program()
        _, program, stage.dtype, stage.channels, _ = self
        stage.program += program
        return stage

    def describe(self) -> str:
        return self.name


class Erase(NamedTuple):
    """A rectangle inside the image becomes `fill`, which is as for `Pad`."""

    top: int
    left: int
    height: int
    width: int
    fill: tuple[float, ...]
    in_place: bool = False

    def fold(self, stage: Stage) -> Stage:
        stage = stage.for_program()
        box = stage.y.on_canvas(self.top, self.height) + stage.x.on_canvas(self.left, self.width)
        stage.program += instruction(Op.FILL_INSIDE, *self.fill, integers=box)
        stage.positional = True
        return stage

    def describe(self) -> str:
        return f"erase {self.height}x{self.width} at ({self.top}, {self.left})"


class Pattern(NamedTuple):
    """An instruction that takes a corner, these arguments and, if it has one, `first_frame` as its last integer."""

    name: str
    op: int
    integers: tuple[int, ...]
    floats: tuple[float, ...]
    rounding: bytes = b""
    first_frame: int | None = None

    def fold(self, stage: Stage) -> Stage:
        stage = stage.for_program()
        integers = (stage.y.origin, stage.y.step, stage.x.origin, stage.x.step, *self.integers)
        integers += () if self.first_frame is None else (self.first_frame,)
        stage.program += instruction(self.op, *self.floats, integers=integers) + self.rounding
        stage.positional = True
        return stage

    def describe(self) -> str:
        return self.name


class Cast(NamedTuple):
    """A cast that must not pass through float32."""

    dtype: np.dtype

    def fold(self, stage: Stage) -> Stage:
        if stage.dtype != stage.source_dtype or (not stage.exact and (stage.program or stage.blends)):
            stage = stage.next()
        stage.exact, stage.dtype = True, self.dtype
        return stage

    def describe(self) -> str:
        return f"cast to {self.dtype}"
