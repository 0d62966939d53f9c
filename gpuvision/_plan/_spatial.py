"""Steps that make a pixel from those around a place: blurs and warps. blur.cu and warp.cu explain their settings."""

from typing import Any, NamedTuple

import numpy as np

from ..interop._dtypes import UINT16
from ._layouts import ELEMENTS, WIDE
from ._linked import EMPTY_LINK, Operand
from ._packing import packer
from ._step_layouts import BLUR, WARP
from ._steps import InverseMap, scaling
from ._tape import Tape, routine_named, step_packer

_pack_blur, _pack_warp = step_packer("blur", BLUR), step_packer("warp", WARP)


class Blur(NamedTuple):
    """A Gaussian with mirrored edges, or a plain sum if sigma is 0. `rounding` leaves `dtype`. Pairs are (x, y)."""

    name: str
    radii: tuple[int, int]
    sigmas: tuple[float, float]
    rounding: bytes
    dtype: np.dtype

    def write(self, tape: Tape) -> None:
        footprint = routine_named("footprint_of_blur")
        tape.add(_pack_blur(footprint, *self.radii, ELEMENTS[self.dtype], *self.sigmas, program=self.rounding))

    def describe(self) -> str:
        return self.name

    def inverse_map(self, height: int, width: int) -> InverseMap:
        return None, height, width


class Warp(NamedTuple):
    """`matrix`, by rows, takes an output's (x, y, 1) to the input. Both count from pixel (width // 2, height // 2).

    `operand` has displacements to add, as torchvision's `elastic` takes them. `fill` has a value for each channel.
    """

    name: str
    height: int
    width: int
    matrix: tuple[Any, ...]
    taps: int
    sharpness: float
    rim: int
    fill: tuple[float, ...]
    rounding: bytes
    dtype: np.dtype
    operand: Operand | None = None

    @property
    def is_projective(self) -> Any:
        g, h, i = self.matrix[6:]
        return (g != 0) | (h != 0) | (i != 1)

    def write(self, tape: Tape) -> None:
        fill, rounding = self.fill, self.rounding
        has_operand, is_projective = self.operand is not None, self.is_projective
        in_words = self.taps == 1 and len(fill) == 1 and self.dtype in WIDE  # as masks of int32 ids need
        if in_words:
            value = np.array([fill[0] if self.dtype.kind == "f" else round(fill[0])], self.dtype)
            fill, rounding = tuple(value.view(UINT16).tolist()), b""
        if self.operand is not None:
            self.operand.write(tape)
        pack = packer("i" * (len(EMPTY_LINK) + 3) + "f" * (10 + len(fill)))
        settings = pack(*EMPTY_LINK, self.taps, self.rim, is_projective, *self.matrix, self.sharpness, *fill)
        affine_taps = 0 if has_operand else self.taps * (1 - is_projective)
        fields = self.height, self.width, has_operand, affine_taps, in_words, len(settings) // 4
        tape.add(_pack_warp(routine_named("footprint_of_warp"), *fields, *self.matrix[:6], program=settings + rounding))

    def describe(self) -> str:
        return self.name

    def inverse_map(self, height: int, width: int) -> InverseMap:
        if self.operand is not None:
            raise ValueError("return_geometry cannot undo an elastic warp; leave out one or the other")
        back = scaling(1, width // 2 + 0.5, 1, height // 2 + 0.5) @ np.reshape(self.matrix, (3, 3))
        return back @ scaling(1, -(self.width // 2) - 0.5, 1, -(self.height // 2) - 0.5), self.height, self.width
