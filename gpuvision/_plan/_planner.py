"""A tape's plan: its stages, and the window that they need of each source. `_passes.py` makes it."""

import struct
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .._decode._windows import Window
from ..interop._host_memory import address_of
from ._layouts import IMAGE, JOB, PLAN, SPARE_BYTES, STAGE, dtype_of
from ._sources import Blank, Pixels, Source
from ._step_layouts import PROBE, PROBED
from ._tape import Step, Tape, step_packer

_HEAD = struct.Struct(f"=4q{PLAN.itemsize - 32}x")
_MEMORY, _WINDOW = struct.Struct("=7q"), struct.Struct("=4q")
_WINDOW_AT = _MEMORY.size
_MOST_KEPT_BYTES, _MOST_KEPT = 1 << 25, 8
_idle: list[tuple[memoryview, int]] = []  # Fresh memory would cost a page fault for each few stages.
_pack_probe = step_packer("probe", PROBE)


@cache
def passes() -> Any:
    from . import _passes  # Importing Numba takes longer than all the rest.

    return _passes


def _new_memory(size: int) -> tuple[memoryview, int]:
    block = np.empty(size, np.uint8)
    return block.data, address_of(block)


class Plan:
    """The plan of a tape, which the constructor makes. `memory` holds `_layouts.py`'s records, from `address` on."""

    __slots__ = ("address", "memory", "tape")

    def __init__(self, tape: Tape) -> None:
        self.tape, written = tape, b"".join([*tape.images, *tape.jobs, *tape.entries])
        try:
            self.memory, self.address = _idle.pop()
        except IndexError:
            self.memory, self.address = _new_memory(1 << 16)
        while True:
            room, end = len(self.memory) - SPARE_BYTES, _HEAD.size + len(written)
            if end < room:
                _HEAD.pack_into(
                    self.memory, 0, tape.source_count, tape.job_count, len(tape.entries), self.address + room
                )
                self.memory[_HEAD.size : end] = written
                if passes().make_plan(self.address):
                    return
            self.memory, self.address = _new_memory(4 * max(end, len(self.memory)))

    def release(self) -> None:
        """Let another plan have its memory. Nothing may read this one afterwards."""
        if len(self.memory) <= _MOST_KEPT_BYTES and len(_idle) < _MOST_KEPT:
            _idle.append((self.memory, self.address))
        del self.memory

    def sources(self) -> np.ndarray:
        """The sources' `IMAGE` records, each as a row of integers."""
        return np.ndarray((self.tape.source_count, IMAGE.itemsize // 8), np.int64, self.memory, _HEAD.size)

    def job_offset(self, number: int) -> int:
        return _HEAD.size + self.tape.source_count * IMAGE.itemsize + number * JOB.itemsize

    def jobs(self) -> np.ndarray:
        return np.ndarray(self.tape.job_count, JOB, self.memory, self.job_offset(0))

    def source_number(self, address: Any) -> Any:
        return (address - self.address - _HEAD.size) // IMAGE.itemsize

    def window(self, source: int) -> Window:
        return _WINDOW.unpack_from(self.memory, _HEAD.size + source * IMAGE.itemsize + _WINDOW_AT)

    def place(self, source: int, pixels: Pixels) -> None:
        """Say where a source's pixels have come to lie."""
        _MEMORY.pack_into(self.memory, _HEAD.size + source * IMAGE.itemsize, *self.tape.memory(pixels))

    def record(self, address: int, layout: np.dtype = STAGE) -> Any:
        return np.ndarray(1, layout, self.memory, address - self.address)[0]

    def stages_from(self, address: int, link: str = "next") -> Iterator[tuple[int, Any]]:
        """The address and record of each stage in a list that is joined by the field `link`."""
        while address:
            yield address, (stage := self.record(address))
            address = int(stage[link])


class Shape(NamedTuple):
    height: int
    width: int
    channels: int
    dtype: np.dtype


class _Probe(NamedTuple):
    """A step that changes nothing, and has the planner write a `PROBED` at `address`."""

    address: int

    def write(self, tape: Tape) -> None:
        tape.add(_pack_probe(self.address))


def plan_with_shapes(source: Source, steps: Sequence[Step]) -> tuple[Plan, list[int], list[Shape]]:
    """The plan of one chain, and at its start and after each step, the stage that is open and the image's shape."""
    found, tape = np.zeros(len(steps) + 1, PROBED), Tape()
    probed: list[Any] = [_Probe(address_of(found))]
    for number, step in enumerate(steps, 1):
        probed += step, _Probe(address_of(found) + number * PROBED.itemsize)
    tape.add_job(source, probed, Pixels(0, 0, 0, 0))
    plan = Plan(tape)
    return plan, found["stage"].tolist(), [Shape(h, w, c, dtype_of(element)) for _, h, w, c, element in found.tolist()]


def window_of(source: Source, steps: Sequence[Step]) -> Window:
    """The part of `source` that the chain reads."""
    tape = Tape()
    tape.add_job(source, steps, Pixels(0, 0, 0, 0))
    window = (plan := Plan(tape)).window(0)
    plan.release()
    return (0, 0, 0, 0) if isinstance(source, Blank) else window
