"""Steps whose instructions read a statistic of the image, or another image."""

from typing import Any, NamedTuple

import numpy as np

from ..raw_kernels._table import LINK
from ._packing import Packed
from ._program import instruction
from ._sources import Source
from ._step_layouts import MEASURED, OPERAND, OVERLAY, STEP
from ._steps import Effect, InverseMap, Pointwise
from ._tape import Step, Tape, step_packer

EMPTY_LINK = (0,) * (LINK.size // 4)
_FIRST_ARGUMENT = 8  # bytes into an instruction

_pack_measured, _pack_overlay = step_packer("measured", MEASURED), step_packer("overlay", OVERLAY)
_pack_operand = step_packer("operand", OPERAND)
_pack_fork, _pack_join = step_packer("fork", STEP), step_packer("join", STEP)


class Measured(NamedTuple):
    """`before`, then `op` with a statistic of the whole image, then `after`.

    The statistic is of the `measured_channels` that `measuring` leaves of the image.
    """

    name: str
    statistic: int
    measuring: bytes
    measured_channels: int
    before: bytes
    op: int
    floats: tuple[Any, ...]
    after: bytes
    effect: Effect | None = None

    def packed(self) -> Packed:
        programs = self.measuring + self.before + instruction(self.op, *self.floats, integers=EMPTY_LINK) + self.after
        link_at = len(self.before) + _FIRST_ARGUMENT
        return _pack_measured(self.statistic, self.measured_channels, len(self.measuring), link_at, program=programs)

    def write(self, tape: Tape) -> None:
        tape.add(self.packed())

    def describe(self) -> str:
        return self.name

    def inverse_map(self, height: int, width: int) -> InverseMap:
        return None, height, width


class Operand(NamedTuple):
    """Another image, of one frame or of as many as the chain's. With no source, it starts as its `Fork` does."""

    source: Source | None
    steps: tuple[Step, ...] = ()

    def write(self, tape: Tape) -> None:
        tape.add(_pack_operand(-1 if self.source is None else tape.number_of(self.source)))
        for step in self.steps:
            step.write(tape)


class Overlay(NamedTuple):
    """PASTE, ADD_OTHER or SHARPEN with all of `operand`, laid with its corner at (top, left).

    It changes channels [first_channel, end_channel), each by the operand's channel `channel_shift` further on.
    """

    name: str
    op: int
    operand: Operand
    first_channel: int
    end_channel: int
    floats: tuple[float, ...] = ()
    top: int = 0
    left: int = 0
    channel_shift: int = 0
    in_place: bool = False

    def write(self, tape: Tape) -> None:
        self.operand.write(tape)
        integers = (*EMPTY_LINK, 0, 0, 0, 0, self.first_channel, self.end_channel)
        program = instruction(self.op, *self.floats, integers=integers)
        tape.add(_pack_overlay(self.top, self.left, self.channel_shift, program=program))

    def describe(self) -> str:
        return self.name

    def inverse_map(self, height: int, width: int) -> InverseMap:
        return None, height, width


class Fork(NamedTuple):
    """`steps`, then `overlays` of other chains on the same image, then `rounding` to `dtype`."""

    name: str
    steps: tuple[Step, ...]
    overlays: tuple[Overlay, ...]
    rounding: bytes
    dtype: np.dtype

    def write(self, tape: Tape) -> None:
        tape.add(_pack_fork())
        for step in (*self.steps, *self.overlays):
            step.write(tape)
        if self.overlays:
            Pointwise("", self.rounding, self.dtype, 0).write(tape)  # With no channels, it keeps those that it finds.
        tape.add(_pack_join())

    def describe(self) -> str:
        return self.name

    def inverse_map(self, height: int, width: int) -> InverseMap:
        return None, height, width
