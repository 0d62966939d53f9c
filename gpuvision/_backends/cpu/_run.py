"""Running jobs on the CPU. The work is compiled, and a thread comes back here only for what needs Python."""

import threading
from collections.abc import Sequence

import numpy as np

from ..._base._errors import DecodeError
from ..._base._threads import for_each, get_num_threads
from ..._decode import _cpu_jpeg
from ..._decode._files import Files
from ..._decode._host import decode_with_pillow
from ..._plan._branches import single_row_jobs, tape_of
from ..._plan._layouts import IMAGE, SHARED
from ..._plan._planner import Plan
from ..._plan._sources import Pixels, Source
from ..._plan._tape import Job, Step, Tape
from ...interop._dtypes import UINT8
from ...interop._host_memory import LARGE_BYTES, address_of, aligned_empty
from .._reading import files_on, read_window
from . import _routines
from ._schedule import ACTION, BY_PYTHON, SCHEDULE, write_schedule
from ._slots import DONE, NEEDS_READING, OUT_OF_MEMORY, PAUSED
from ._worker import work

# Only the main thread sees a Ctrl-C. The slowest ops take about a third of a second for this many pixels.
_PIXELS_BETWEEN_PAUSES, _NEVER = 1 << 23, 1 << 62


def run(jobs: Sequence[Job]) -> dict[int, Exception]:
    """Fill every job's target. Returns the errors of the images that could not be decoded, by their numbers."""
    try:
        return _Batch(tape_of(jobs)).run()
    except DecodeError as error:
        if len(jobs) == 1 and jobs[0].rows is None:
            return {0: error}
    # A file that several jobs share is damaged. Running them one by one shows which of them need it.
    return {number: error for number, job in enumerate(single_row_jobs(jobs)) for error in run([job]).values()}


def run_one(source: Source, steps: Sequence[Step], target: Pixels) -> None:
    tape = Tape()
    tape.add_job(source, steps, target)
    _Batch(tape).run()


class _Batch:
    """A tape's plan and schedule, while they are run."""

    files: Files | None = None
    memory_needed = decode_window = 0  # the builtin decoder's routines, if any file is for it

    def __init__(self, tape: Tape) -> None:
        self.plan, readers = Plan(tape), np.zeros(tape.source_count, np.int64)
        self.errors: dict[int, Exception] = {}
        self.unread: dict[int, Source] = {}
        for source, number in tape.sources.items():
            if not source.is_in_place:
                self.unread[number] = source
        if self.unread:
            self._choose_readers(tape, readers)
        size = 512 * tape.job_count
        while True:
            self.schedule = np.empty(size, UINT8)
            size, self.prelude, self.task_count, self.scratch_bytes = write_schedule(
                self.schedule, self.plan.address, readers, self.memory_needed
            )
            if size <= len(self.schedule):
                break

    def _choose_readers(self, tape: Tape, readers: np.ndarray) -> None:
        readers[list(self.unread)] = BY_PYTHON
        if found := files_on(tape):
            self.files, numbers = found
            table, rows = self.files.table, np.arange(len(numbers))
            self.file_rows = np.full(tape.source_count, -1)  # for each source
            self.file_rows[numbers], is_ours = rows, _cpu_jpeg.accepts(table)
            readers[numbers] = np.where(is_ours, address_of(table) + rows * table.strides[0], BY_PYTHON)
            if is_ours.any():
                self.memory_needed, self.decode_window = (each.address for each in _cpu_jpeg.routines())

    def run(self) -> dict[int, Exception]:
        """Run the prelude and then the tasks. A source that fails in the prelude raises its error."""
        held = self._work(self.prelude) if self.prelude else None
        if self.task_count:
            for_each(self._work, [0] * min(self.task_count, get_num_threads()))
        del held
        self.plan.release()
        return self.errors

    def _work(self, action: int) -> object:
        """Run the prelude from its first `action`, or with 0, tasks until none is left. Returns the memory it used."""
        is_prelude, size, decoded = action != 0, self.scratch_bytes, 0
        scratch = np.empty(size, UINT8) if size < LARGE_BYTES else aligned_empty((size,), UINT8)[0]  # from a pool
        held: dict[int, list[Pixels]] = {}
        decoder = _cpu_jpeg.thread_decoder() if self.decode_window else None
        calls = self.memory_needed, self.decode_window, 0 if decoder is None else address_of(decoder)
        patience = _PIXELS_BETWEEN_PAUSES if threading.get_ident() == threading.main_thread().ident else _NEVER
        try:
            while True:
                status, action, decoded = work(
                    self.schedule, scratch, action, decoded, is_prelude, patience, _routines.ADDRESS, calls
                )
                if status == DONE:
                    return scratch, held
                if status == NEEDS_READING:
                    action = self._read(action, held, is_prelude)
                elif status == OUT_OF_MEMORY:
                    stage = self.plan.record(int(self._action_at(action)["subject"]))
                    raise MemoryError(f"out of memory for a {stage['y']['length']}x{stage['x']['length']} image")
                elif status != PAUSED:
                    _routines.provide(status)
        except BaseException:
            np.ndarray(1, SCHEDULE, self.schedule)["is_stopped"] = 1
            raise

    def _action_at(self, address: int) -> np.void:
        return np.ndarray(1, ACTION, self.schedule, address - address_of(self.schedule))[0]

    def _read(self, address: int, held: dict[int, list[Pixels]], is_prelude: bool) -> int:
        """Do an action that the builtin decoder cannot, and keep the pixels in `held`. Returns the next action."""
        following, subject, _, _ = self._action_at(address).item()
        plan, number = self.plan, self.plan.source_number(subject)
        job_source = SHARED if is_prelude else int(plan.record(subject, IMAGE)["job_source"])
        if job_source not in held:  # The thread has gone on to another task.
            held.clear()
        try:
            pixels = self._pixels_of(number)
        except DecodeError as error:
            if is_prelude:
                raise
            self.errors.update(dict.fromkeys((plan.jobs()["source"] == job_source).nonzero()[0].tolist(), error))
            return 0
        plan.place(number, pixels)
        held.setdefault(job_source, []).append(pixels)
        return following

    def _pixels_of(self, number: int) -> Pixels:
        window = self.plan.window(number)
        if self.files is None or self.file_rows[number] < 0:
            return read_window(self.unread[number], window)
        return Pixels(*decode_with_pillow(self.files.file_of(int(self.file_rows[number])), window))


def compile_all() -> None:
    _routines.provide_all()
    _cpu_jpeg.routines()
