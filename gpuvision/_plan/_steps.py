"""The steps that transforms record. Each writes itself on the tape, for the fold of its name in `_folds.py`.

A new op that is pointwise needs only a `Pointwise` with its instructions. Steps that read a statistic or another image
are in `_linked.py`, and blurs and warps in `_spatial.py`.
"""

from enum import Enum
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..raw_kernels._table import Border, Filter, Op
from ._layouts import ELEMENTS, WIDE
from ._packing import Packed
from ._program import instruction, quantize
from ._step_layouts import CAST, CUT, FLIP, PAD, POINTWISE, RECTANGLE, RESIZE, STEP
from ._tape import Tape, step_packer

# The matrix from a step's output to its input, or None if nothing moves; then the output's height and width.
InverseMap = tuple[Any, int, int]

_ROUND, _FILL_INSIDE, _NO_BOX = Op.ROUND, int(Op.FILL_INSIDE), (0, 0, 0, 0)
_pack_crop, _pack_cast = step_packer("crop", RECTANGLE), step_packer("cast", CAST)
_pack_flip = cache(step_packer("flip", FLIP))
_pack_resize, _pack_pad = step_packer("resize", RESIZE), step_packer("pad", PAD)
_pack_erase, _pack_pattern = step_packer("erase", RECTANGLE), step_packer("pattern", STEP)
_pack_pointwise, _pack_cut = step_packer("pointwise", POINTWISE), step_packer("cut", CUT)


class Effect(Enum):
    """What a step's instructions do, for an engine that has an operator of its own for that."""

    BRIGHTNESS = "brightness"
    CONTRAST = "contrast"
    SATURATION = "saturation"
    HUE = "hue"


def scaling(x_scale: float, x_shift: float, y_scale: float, y_shift: float) -> np.ndarray:
    return np.array([[x_scale, 0, x_shift], [0, y_scale, y_shift], [0, 0, 1]], float)


class Crop(NamedTuple):
    """A rectangle inside the image."""

    top: int
    left: int
    height: int
    width: int

    def write(self, tape: Tape) -> None:
        tape.add(_pack_crop(*self))

    def describe(self) -> str:
        return f"crop {self.height}x{self.width} at ({self.top}, {self.left})"

    def inverse_map(self, height: int, width: int) -> InverseMap:
        return scaling(1, self.left, 1, self.top), self.height, self.width


class Flip(NamedTuple):
    vertical: bool

    def write(self, tape: Tape) -> None:
        tape.add(_pack_flip(self.vertical))

    def describe(self) -> str:
        return "flip vertically" if self.vertical else "flip horizontally"

    def inverse_map(self, height: int, width: int) -> InverseMap:
        return scaling(1, 0, -1, height) if self.vertical else scaling(-1, width, 1, 0), height, width


class Resize(NamedTuple):
    """To `height` x `width`, with a `Filter`. The result is rounded to the image's `dtype`."""

    height: int
    width: int
    filter: int
    dtype: np.dtype

    def write(self, tape: Tape) -> None:
        pack = _remembered_resize if type(self.height) is type(self.width) is int else _packed_resize
        tape.add(pack(*self))

    def describe(self) -> str:
        return f"resize to {self.height}x{self.width} ({Filter(self.filter).name.lower().replace('_', ' ')})"

    def inverse_map(self, height: int, width: int) -> InverseMap:
        return scaling(width / self.width, 0, height / self.height, 0), self.height, self.width


def _packed_resize(height: Any, width: Any, kind: int, dtype: np.dtype) -> Packed:
    return _pack_resize(height, width, kind, program=quantize(dtype, _ROUND))


_remembered_resize = lru_cache(maxsize=256)(_packed_resize)


class Pad(NamedTuple):
    """Amounts are not negative. `fill` has one value, or one for each of the `channels`, that `dtype` holds."""

    top: int
    left: int
    bottom: int
    right: int
    border: int
    fill: tuple[float, ...]
    channels: int
    dtype: np.dtype

    def packed(self) -> Packed:
        fill = _filling(self.fill, self.channels, self.dtype)
        return _pack_pad(self.top, self.left, self.bottom, self.right, self.border, program=fill)

    def write(self, tape: Tape) -> None:
        tape.add(self.packed())

    def describe(self) -> str:
        return f"pad by {self.left, self.top, self.right, self.bottom} ({Border(self.border).name.lower()})"

    def inverse_map(self, height: int, width: int) -> InverseMap:
        return scaling(1, -self.left, 1, -self.top), self.top + height + self.bottom, self.left + width + self.right


@lru_cache(maxsize=256)
def _filling(fill: tuple[float, ...], channels: int, dtype: np.dtype) -> bytes:
    if dtype in WIDE:  # Those are only moved, and their program is the fill itself.
        return b"".join(value.tobytes().ljust(8, b"\0") for value in np.broadcast_to(np.array(fill, dtype), channels))
    return instruction(Op.FILL_OUTSIDE, *fill, integers=_NO_BOX)


class Pointwise(NamedTuple):
    """Instructions that leave `channels` values of `dtype`. With `in_place` they may overwrite their input."""

    name: str
    program: Any
    dtype: np.dtype
    channels: int
    in_place: bool = False
    effect: Effect | None = None

    def write(self, tape: Tape) -> None:
        pack = _remembered_pointwise if type(self.program) is bytes else _pack_pointwise
        tape.add(pack(ELEMENTS[self.dtype], self.channels, program=self.program))

    def describe(self) -> str:
        return self.name

    def inverse_map(self, height: int, width: int) -> InverseMap:
        return None, height, width


_remembered_pointwise = lru_cache(maxsize=256)(_pack_pointwise)


class Erase(NamedTuple):
    """A rectangle inside the image becomes `fill`, which is as for `Pad`."""

    top: int
    left: int
    height: int
    width: int
    fill: tuple[float, ...]
    in_place: bool = False

    def write(self, tape: Tape) -> None:
        fill = instruction(_FILL_INSIDE, *self.fill, integers=_NO_BOX)
        tape.add(_pack_erase(self.top, self.left, self.height, self.width, program=fill))

    def describe(self) -> str:
        return f"erase {self.height}x{self.width} at ({self.top}, {self.left})"

    def inverse_map(self, height: int, width: int) -> InverseMap:
        return None, height, width


class Pattern(NamedTuple):
    """An instruction whose result depends on the pixel's position, such as noise or a grid.

    Its integers are four that the fold fills in with the image's corner, then `integers`, then `first_frame` if given.
    """

    name: str
    op: int
    integers: tuple[int, ...]
    floats: tuple[float, ...]
    rounding: bytes = b""
    first_frame: int | None = None

    def write(self, tape: Tape) -> None:
        integers = _NO_BOX + self.integers + (() if self.first_frame is None else (self.first_frame,))
        tape.add(_pack_pattern(program=instruction(self.op, *self.floats, integers=integers) + self.rounding))

    def describe(self) -> str:
        return self.name

    def inverse_map(self, height: int, width: int) -> InverseMap:
        return None, height, width


class Cast(NamedTuple):
    """A cast that must not pass through float32."""

    dtype: np.dtype

    def write(self, tape: Tape) -> None:
        tape.add(_pack_cast(ELEMENTS[self.dtype]))

    def describe(self) -> str:
        return f"cast to {self.dtype}"

    def inverse_map(self, height: int, width: int) -> InverseMap:
        return None, height, width


class StorePieces(NamedTuple):
    """The last step of an image that is stored as tiles or patches. `Cut` in table.cuh explains the fields."""

    piece_stride: int
    copy_stride: int
    height: int
    width: int
    group_height: int
    group_width: int
    copies: int

    def write(self, tape: Tape) -> None:
        tape.add(_pack_cut(*self))

    def describe(self) -> str:
        return f"store in pieces of {self.height}x{self.width}"
