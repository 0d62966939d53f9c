"""The tape: the sources, the images to make, and their steps, as the compiled planner reads them."""

from __future__ import annotations

import math
import struct
from array import array
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..interop._host_memory import BYTES_HEADER, address_of, address_of_bytes
from ._layouts import ELEMENTS, EMPTY_WINDOW, ENTRY, IMAGE, JOB
from ._packing import Packed, RowBytes, joined, packer
from ._sources import ArrayColumn, ColumnSubset, Pixels, Source, SourceColumn

END = bytes(8)  # of a run of steps

_pack_images, _pack_jobs = (packer("q" * (record.itemsize // 8)) for record in (IMAGE, JOB))
# For one image, whose call may take only a few microseconds in all. The bytes that are left out are zeros.
_pack_image = struct.Struct(f"=7q{8 * len(EMPTY_WINDOW)}s6q16x").pack
_pack_job, _pack_entry = struct.Struct(f"=8q{JOB.itemsize - 64}x").pack, struct.Struct(f"={ENTRY.itemsize // 8}q").pack
_EMPTY_WINDOW = struct.pack("=4q", *EMPTY_WINDOW)
_COLUMNS = (SourceColumn, ArrayColumn, ColumnSubset)
_routines: dict[str, Any] = {}


class Step(Protocol):
    """What a functional records. In a group, any of its numbers may be a column, and its programs may be `RowBytes`.

    One image's step also has `describe()`, for `explain`, and `inverse_map(height, width)`. Given its input's size,
    that returns the matrix from its output to its input, or None if nothing moves, and then its output's size.
    """

    def write(self, tape: Tape) -> None: ...


class Job(NamedTuple):
    """One image to make, and the memory to make it in.

    With `rows`, it is that many images of a group. `target` then has a frame for each, and its strides may be columns.
    """

    source: Source
    steps: Sequence[Step]
    target: Pixels
    rows: int | None = None


def routine_named(name: str) -> int:
    """The address of that function of `_folds.py`, which is compiled on first use."""
    if name not in _routines:
        from .._native._jit import routine
        from . import _folds

        _routines.setdefault(name, (compiled := routine(getattr(_folds, name)), compiled.address))
    return _routines[name][1]


def compile_folds() -> None:
    from . import _folds

    for name in vars(_folds):
        if name.startswith(("fold_", "footprint_of_")):
            routine_named(name)


def step_packer(name: str, layout: np.dtype) -> Callable[..., Packed]:
    """A function that packs a step for `fold_<name>`. It takes the fields of `layout` in order, and a `program`."""
    pack = packer("".join("d" if layout[field].kind == "f" else "q" for field in layout.names or ()))
    size, fold = layout.itemsize, 0

    def packed(*fields: Any, program: Packed = b"") -> Packed:
        nonlocal fold
        fold = fold or routine_named(f"fold_{name}")
        length = len(program.template if type(program) is RowBytes else program)
        head = pack(fold, size + (length + 7 & -8), size, length, *fields)
        if not length:
            return head
        parts = head, program, END[: -length % 8]
        return b"".join(parts) if type(head) is type(program) is bytes else joined(parts)  # type: ignore[arg-type]

    return packed


class Tape:
    """Collects a batch's sources, jobs and steps as bytes. A run is a list of packed steps, which ends with `END`.

    Attributes:
        sources: each source's number. A column of sources has the number of its first row.
        images, jobs, entries: packed records of `_layouts.py`.
        operators, calls: for CV-CUDA, the number of each operator, and each sample's own parameters.
    """

    source_count = job_count = _first_job = 0
    count = 1  # the number of jobs that steps now go to
    _rows: Any = None  # which jobs those are, if not all of a group's

    def __init__(self) -> None:
        self.sources: dict[Source, int] = {}
        self.images: list[Any] = []
        self.jobs: list[Any] = []
        self.entries: list[Any] = []
        self.operators: dict[Hashable, int] = {}
        self.calls: list[Any] = []
        self._subsets: dict[Hashable, Source] = {}
        self._run: list[Packed] = []
        self.add = self._run.append
        self._alive: list[object] = []  # what the records point to

    def add_job(self, source: Source, steps: Sequence[Step], target: Pixels, rows: int | None = None) -> None:
        """Add an image to make. The arguments are the fields of a `Job`."""
        self._first_job, self.count = self.job_count, rows or 1
        self.job_count += self.count
        if rows is None:
            self.jobs.append(_pack_job(*self.memory(target), self.number_of(source)))
        else:
            origins = target.origin + np.asarray(target.frames)
            job = _pack_jobs(origins, *target[1:4], 0, 0, 1, self._numbers_of(source, rows), *[0] * 6)
            self.jobs.append(job.for_rows(rows))
        for step in steps:
            step.write(self)
        self.flush()

    def memory(self, pixels: Pixels) -> tuple[int, ...]:
        """`pixels` as the first fields of an image's or a job's record."""
        origin, y_stride, x_stride, channel_stride, frames, _ = pixels
        if len(frames) == 1:
            return origin + frames[0], y_stride, x_stride, channel_stride, 0, 0, 1
        if isinstance(frames, range):
            return origin + frames.start, y_stride, x_stride, channel_stride, frames.step, 0, len(frames)
        self._alive.append(offsets := array("q", frames))
        return origin, y_stride, x_stride, channel_stride, 0, offsets.buffer_info()[0], len(frames)

    def number_of(self, source: Source) -> Any:
        """The source's number, or a column of numbers for a group's. A new source is added to the tape."""
        if type(source) in _COLUMNS:
            return self._numbers_of(source, self.count)
        if source not in self.sources:
            self.sources[source], self.source_count = self.source_count, self.source_count + 1
            memory = self.memory(source.pixels) if source.is_in_place else (0,) * 6 + (math.prod(source.lead),)
            element, is_packed = ELEMENTS[source.dtype], source.arrives_packed
            self.images.append(
                _pack_image(
                    *memory, _EMPTY_WINDOW, source.height, source.width, source.channels, element, is_packed, -1
                )
            )
        return self.sources[source]

    def _numbers_of(self, source: Source, count: int) -> np.ndarray:
        """`number_of` for `count` rows. The source is a column, or a `Blank` of which each row gets its own."""
        if type(source) is ColumnSubset:  # Views of the same rows must share their sources, to be decoded once.
            if (key := (source.whole, source.rows.tobytes())) not in self._subsets:
                self._subsets[key] = source.whole.only(source.rows)
            source = self._subsets[key]
        if type(source) is SourceColumn and source.files is None:
            return np.array(list(map(self.number_of, source.each)))
        if source not in self.sources:
            self.sources[source], self.source_count = self.source_count, self.source_count + count
            sizes = source.height, source.width, source.channels, ELEMENTS[source.dtype]
            memory = source.pixels[:4] if type(source) is ArrayColumn else (0, 0, 0, 0)
            image = _pack_images(*memory, 0, 0, 1, *EMPTY_WINDOW, *sizes, 0, -1, 0, 0)
            self.images.append(image * count if type(image) is bytes else image.for_rows(count))
        return np.arange(self.sources[source], self.sources[source] + count)

    def address_of_run(self, run: Packed) -> Any:
        """Where a finished run of steps lies, or a column of where each row's does."""
        if isinstance(run, RowBytes):
            self._alive.append(rows := run.for_rows(self.count))
            return address_of(rows) + np.arange(self.count) * len(run.template)  # type: ignore[arg-type]
        self._alive.append(run)
        return address_of_bytes(run)

    def flush(self) -> None:
        """End the run that is being written, and give it to the current jobs."""
        if not self._run:
            return
        self._run.append(END)
        run, stride = joined(self._run), 0
        self._run.clear()
        if type(run) is RowBytes:
            run, stride = run.for_rows(self.count), len(run.template)  # type: ignore[assignment]
        self._alive.append(run)
        self._add_entry(address_of(run) if stride else id(run) + BYTES_HEADER, stride)  # type: ignore[arg-type]

    def add_runs(self, addresses: np.ndarray, owner: object = None) -> None:
        """Give each row the run at its own address, and if `addresses` has several lines, one from each in turn."""
        self.flush()
        self._alive += addresses, owner
        first = address_of(addresses)
        for line in range(first, first + addresses.nbytes, 8 * self.count):
            self._add_entry(line, -1)

    def _add_entry(self, steps: int, stride: int) -> None:
        rows = 0 if self._rows is None else address_of(self._rows)
        self.entries.append(_pack_entry(self._first_job, self.count, rows, steps, stride))

    def run_of(self, steps: Sequence[Step]) -> Packed:
        """Pack these steps as a run, without giving it to any job. They must all be for the same rows."""
        outer, entries = self._run[:], len(self.entries)
        self._run.clear()
        for step in steps:
            step.write(self)
        assert len(self.entries) == entries
        run, self._run[:] = joined([*self._run, END]), outer
        return run

    def write_for(self, rows: np.ndarray, steps: Sequence[Step]) -> None:
        """Give these steps to only some of the rows."""
        self.flush()
        outer = self.count, self._rows
        self.count, self._rows = len(rows), rows if self._rows is None else self._rows[rows]
        self._alive.append(self._rows)
        for step in steps:
            step.write(self)
        self.flush()
        self.count, self._rows = outer
