"""Gathering the stages of a whole batch into few launches, and writing their rows."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ..interop._host_memory import address_of, address_of_bytes
from ..plan._groups import Group
from ..plan._sources import Pixels
from ..plan._stage import Memory, Stage
from ..raw_kernels._kernel import MAX_BLOCKS, THREADS, TILE_ROWS
from ..raw_kernels._table import ROW
from ._tuned import sort_rows

# These only size the grid: a row's blocks loop until the row is done, however many there are.
_PIXELS_PER_THREAD = {"gather": 16, "crop_rgb": 32, "move": 8, "measure": 32, "warp": 4}
_TILE = 32

_GATHERERS = ("gather", "resample")  # `resample` also runs rows that need no resize
_REMAINING = attrgetter("remaining")


class Launch:
    """Stages that one kernel, or one of CV-CUDA's operators, runs together."""

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel
        self.all_ops = kernel not in (*_GATHERERS, "move")
        self.stages: list[Any] = []  # or groups of them
        self.table = b""
        self.weights, self.weight_words = b"", 0  # for `resize_rgb`: where each axis's weights start, and their total

    @property
    def rows(self) -> int:
        return len(self.table) // ROW.itemsize

    def blocks_per_row(self) -> int:
        table = np.frombuffer(self.table, ROW)
        height, width, channels = table["y"]["length"].astype(np.int64), table["x"]["length"], table["target_channels"]
        if self.kernel in _PIXELS_PER_THREAD:
            blocks = -(-height * width // (_PIXELS_PER_THREAD[self.kernel] * THREADS))
        elif self.kernel == "resize_rgb":
            blocks = -(-height // TILE_ROWS * -(-width // 32) // (THREADS // 32))
        else:
            blocks = -(-height // _TILE) * -(-width // _TILE) * -(-channels // 4)
        # One huge image among small ones must not give every row a huge share of idle blocks.
        return int(min(blocks.max(), 4 * blocks.sum() // len(blocks) + 1, MAX_BLOCKS // self.rows, 2**20))

    def tuned(self, programs: bytes) -> "list[Launch]":
        """The launches that run its finished rows. If nearly all suit a kernel for uint8 RGB, those go to it."""
        if self.kernel not in _GATHERERS:
            return [self]
        table, starts = np.empty((self.rows, ROW.itemsize), np.uint8), np.empty((self.rows, 2), np.int64)
        given = address_of_bytes(self.table), self.rows, address_of_bytes(programs)
        count, all_ops, words = sort_rows(*given, address_of(table), address_of(starts))
        general, tuned = Launch(self.kernel), Launch("resize_rgb" if words else "crop_rgb")
        general.table, general.all_ops = table[:count].tobytes(), all_ops
        tuned.table, tuned.all_ops = table[count:].tobytes(), False
        tuned.weights, tuned.weight_words = starts[: tuned.rows].tobytes() if words else b"", words
        return [launch for launch in (general, tuned) if launch.table]


def kernel_of(stage: Stage) -> object:
    """The kernel, or CV-CUDA's operator, that runs this stage."""
    launch, anywhere = Launch(stage.kernel), Pixels(0, 0, 0, 0)
    if stage.kernel in _GATHERERS:
        launch.table = stage.row(anywhere, 0, anywhere, 0, 0, 0)
    return launch.tuned(stage.program)[0].kernel


def schedule(stages: Sequence[Stage | Group]) -> list[Launch]:
    """Each stage joins the first launch that can run it after its inputs.

    Those with the most still to come choose first, so the longest chain sets the launches and the others fit in. There
    is at most one launch for each kernel and each stage of that chain, whatever the size of the batch.
    """
    launches: list[Launch] = []
    places: dict[object, int] = {}
    for stage in sorted(stages, key=_REMAINING, reverse=True):
        kernel, place = stage.kernel, 0
        for earlier in stage.inputs:
            place = max(place, places.get(earlier, -1) + 1)
        while place < len(launches) and launches[place].kernel != kernel:
            if kernel in _GATHERERS and launches[place].kernel in _GATHERERS:
                launches[place].kernel = "resample"
                break
            place += 1
        if place == len(launches):
            launches.append(Launch(kernel))
        launches[place].stages.append(stage)
        places[stage] = place
    return launches


def write_rows(launches: list[Launch], targets: Memory, memory: Memory) -> bytes:
    """Fill in the launches' rows. Returns the programs that those point into."""
    programs = bytearray()
    for launch in launches:
        starts: dict[bytes, int] = {}
        rows = []
        for stage in launch.stages:
            source, target, program = memory[stage.input], targets[stage], stage.program
            for frame, target_offset in enumerate(target.frames):
                if stage.links:
                    program = stage.linked_program(memory, frame)
                start = starts.get(program)
                if start is None:
                    start = starts[program] = len(programs) >> 2
                    programs += program + bytes(len(program) % 8)  # `move` reads 8-byte fills
                rows.append(stage.row(source, source.frames[frame], target, target_offset, start, frame))
        launch.table = b"".join(rows)
    return bytes(programs)


def write_groups(launches: list[Launch], memory: np.ndarray) -> bytes:
    """`write_rows`, for launches of groups."""
    programs = b""
    for launch in launches:
        for group in launch.stages:
            programs += group.fill_table(memory, len(programs) >> 2)
            launch.table += group.table.tobytes()
    return programs
