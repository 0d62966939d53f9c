"""Steps whose instructions read a statistic of the image, or another image."""

from typing import NamedTuple

import numpy as np

from ..raw_kernels._table import LINK
from ._program import instruction
from ._sources import Source
from ._stage import Link, Reach, Stage
from ._steps import Step

EMPTY_LINK = (0,) * (LINK.size // 4)
FIRST_ARGUMENT = 8  # bytes into an instruction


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
    floats: tuple[float, ...]
    after: bytes

    def fold(self, stage: Stage) -> Stage:
        # Measuring repeats the stage's work. That is cheaper than storing it, unless it blends or reads other memory.
        stage = (stage.next() if stage.blends or stage.links else stage).for_program()
        measure = stage.copy()
        measure.program += self.measuring
        measure.statistic, measure.channels = self.statistic, self.measured_channels
        return self.apply(stage, measure)

    def apply(self, stage: Stage, measure: Stage | Source) -> Stage:
        stage.link(Link(len(stage.program) + len(self.before) + FIRST_ARGUMENT, measure))
        stage.program += self.program()
        return stage

    def program(self) -> bytes:
        return self.before + instruction(self.op, *self.floats, integers=EMPTY_LINK) + self.after

    def describe(self) -> str:
        return self.name


class Operand(NamedTuple):
    """Another image, of one frame or of as many as the chain's. With no source, it starts as its `Fork` does."""

    source: Source | None
    steps: tuple[Step, ...] = ()

    def reader(self, fork: Stage | None = None) -> Stage:
        """A stage that is never run, but says where the operand lies in its input."""
        source = self.source
        if source is None:
            assert fork is not None
            stage = fork.copy()
        else:
            stage = Stage(source, source.height, source.width, source.channels, source.dtype)
        for step in self.steps:
            stage = step.fold(stage)
        return stage.plain()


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

    def fold(self, stage: Stage, fork: Stage | None = None) -> Stage:
        stage, reader = stage.for_program(), self.operand.reader(fork)
        y, x = Reach.between(stage.y, self.top, reader.y), Reach.between(stage.x, self.left, reader.x)
        stage.link(Link(len(stage.program) + FIRST_ARGUMENT, reader.input, y, x, self.channel_shift))
        box = (y.low, y.high, x.low, x.high, self.first_channel, self.end_channel)
        stage.program += instruction(self.op, *self.floats, integers=EMPTY_LINK + box)
        stage.positional = True
        return stage

    def describe(self) -> str:
        return self.name


class Fork(NamedTuple):
    """`steps`, then `overlays` of other chains on the same image, then `rounding` to `dtype`."""

    name: str
    steps: tuple[Step, ...]
    overlays: tuple[Overlay, ...]
    rounding: bytes
    dtype: np.dtype

    def fold(self, stage: Stage) -> Stage:
        fork = stage.plain()
        stage = fork.copy()
        for step in self.steps:
            stage = step.fold(stage)
        for overlay in self.overlays:
            stage = overlay.fold(stage, fork)
        stage.program += self.rounding
        stage.dtype = self.dtype
        return stage

    def describe(self) -> str:
        return self.name
