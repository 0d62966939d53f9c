"""Running jobs on the CPU. A thread decodes a sample and runs all its stages while it is in cache."""

from collections.abc import Callable, Sequence

import numpy as np
from numba import int64, typeof

from ..._decode._files import Files
from ..._errors import DecodeError
from ..._threads import for_each
from ...interop._dtypes import FLOAT32, UINT8
from ...interop._host_memory import address_of
from ...plan._groups import Group, Plan
from ...plan._planner import Job, plan
from ...plan._sources import Pixels, Source, Window, read_on_host
from ...plan._stage import Memory, Stage
from ...plan._steps import Step
from ...raw_kernels._table import Filter
from . import _routines
from ._bytes import as_bit_operations, as_fill, map_runs
from ._move import move
from ._normalizing import as_normalization
from ._place import DONE, place
from ._resample import resample_bytes, resample_floats


def run(jobs: Sequence[Job]) -> dict[int, Exception]:
    """Fill every job's target. Returns the errors of those that could not be decoded, by position."""
    errors: dict[int, Exception] = {}

    def run_source(positions: Sequence[int]) -> None:
        windows: dict[Source, Window] = {}
        plans = [plan(jobs[position].source, jobs[position].steps, windows) for position in positions]
        try:
            memory: Memory = {source: source.read(window) for source, window in windows.items()}
        except DecodeError as error:
            errors.update(dict.fromkeys(positions, error))
            return
        for position, stages in zip(positions, plans, strict=True):
            _run_frames(stages, memory, jobs[position].target, threaded=len(jobs) == 1)

    by_source: dict[int, list[int]] = {}
    for position, job in enumerate(jobs):
        by_source.setdefault(id(job.source), []).append(position)
    for_each(run_source, list(by_source.values()))
    return errors


def run_together(
    plan: Plan, sources: Files | Sequence[Source], channels: int, memory: np.ndarray
) -> dict[int, Exception]:
    """`run` for a batch that was planned at once, with one stage for each image."""
    makers, windows = [_maker(group, memory, channels) for group in plan.groups], plan.windows().T.tolist()
    errors: dict[int, Exception] = {}

    def run_source(row: int) -> None:
        try:
            if isinstance(sources, Files):
                pixels = read_on_host(sources.file_of(row), windows[row])
            else:
                pixels = sources[row].read(windows[row])
        except DecodeError as error:
            errors[row] = error
            return
        for make in makers:
            make(row, pixels)

    for_each(run_source, range(len(sources)))
    return errors


def _maker(group: Group, memory: np.ndarray, source_channels: int) -> Callable[[int, Pixels], None]:
    group.fill_table(memory, 0)
    table, like = group.table, group.like
    table["program_end"] -= table["program_start"]  # Each row is handed its own program.
    table["settings"] = table["program_start"] = 0
    filters, blends = table["filter"].tolist(), (table["filter"] >= Filter.LINEAR).tolist()
    is_plain = like.dtype == FLOAT32 and memory[group.writes[0], 2] == 4

    def make(position: int, source: Pixels) -> None:
        row, program = group.row_reading(position, source), group.programs[position]
        if blends[position]:
            numbers = as_normalization(program, like.channels) if is_plain else b""
            done = _resize(row, program, numbers, like.y.length, like.x.length, source_channels, True)
        else:
            is_bytes = like.dtype == UINT8 and not filters[position]
            done = (is_bytes and _map_bytes(row, program)) or _place(row, program, 0, 0)
        if not done:
            raise _out_of_memory(like)

    return make


def _map_bytes(row: bytes, program: bytes) -> bool:
    """Run a uint8 row that has no filter or border, if it is simple enough."""
    operations = as_bit_operations(program)
    return operations is not None and map_runs(row, *operations)


def _out_of_memory(stage: Stage) -> MemoryError:
    return MemoryError(f"out of memory for a {stage.y.length}x{stage.x.length} image")


def run_one(source: Source, steps: Sequence[Step], target: Pixels) -> None:
    windows: dict[Source, Window] = {}
    stages = plan(source, steps, windows)
    if len(stages) == len(windows) == len(target.frames) == 1:
        _run_stage(stages[0], {source: source.read(windows[source])}, target, 0)
    else:
        _run_frames(stages, {source: source.read(window) for source, window in windows.items()}, target, threaded=True)


def _run_frames(stages: list[Stage], sources: Memory, target: Pixels, threaded: bool) -> None:
    *inner, last = stages
    count = len(target.frames)
    if count == 1:
        _run_stage(last, _run_inner(inner, sources, 0) if inner else sources, target, 0)
        return
    shared = _run_inner([stage for stage in inner if stage.frames == 1], sources, 0)
    inner = [stage for stage in inner if stage not in shared]

    def run_frame(frame: int) -> None:
        _run_stage(last, _run_inner(inner, shared, frame), target, frame)

    if threaded:
        for_each(run_frame, range(count))
    else:
        for frame in range(count):
            run_frame(frame)


def _run_inner(stages: list[Stage], inputs: Memory, frame: int) -> Memory:
    """`inputs`, and this frame of each stage's output."""
    memory = inputs.copy()
    for stage in stages:
        scratch = (np.zeros if stage.statistic else np.empty)(stage.scratch_layout()[3] + 64, UINT8)
        written, read = stage.scratch_at(address_of(scratch) + 63 & -64, 1)
        _run_stage(stage, memory, written, frame)
        memory[stage] = Pixels(*read[:5], scratch)
    return memory


def _run_stage(stage: Stage, memory: Memory, target: Pixels, frame: int) -> None:
    source, program = memory[stage.input], stage.linked_program(memory, frame) if stage.links else stage.program
    source_offset = source.frames[frame if len(source.frames) > 1 else 0]
    row = stage.row(source, source_offset, target, target.frames[frame if len(target.frames) > 1 else 0], 0, frame)
    is_bytes = stage.dtype is stage.source_dtype is UINT8 and not (stage.filter or stage.border or stage.statistic)
    if is_bytes and _map_bytes(row, program):
        return
    height, width = stage.y.used_high - stage.y.used_low, stage.x.used_high - stage.x.used_low
    is_byte_plane = (
        stage.channels == stage.source_channels == stage.dtype.itemsize == 1 and stage.dtype is stage.source_dtype
    )
    if stage.exact:
        done = move(row, program)
    elif (
        is_byte_plane and not (stage.blends or stage.statistic) and (fill := as_fill(program, stage.border)) is not None
    ):
        done = move(row, fill)
    elif stage.blends and stage.footprint is None and height and width:
        is_plain = target.x_stride == 4 and stage.dtype == FLOAT32 and not (stage.border or stage.statistic)
        numbers = as_normalization(program, stage.channels) if is_plain and stage.source_dtype == UINT8 else b""
        done = _resize(row, program, numbers, height, width, stage.source_channels, stage.source_dtype == UINT8)
    else:
        done = _place(row, program, 0, 0)
    if not done:
        raise _out_of_memory(stage)


def _resize(row: bytes, program: bytes, numbers: bytes, height: int, width: int, channels: int, is_bytes: bool) -> bool:
    """`numbers` is the program as a normalization, if it is one. The size is that of the part that is used."""
    width = width + 15 & -16
    blended = np.empty(height * (channels * width + 63 & -64) * (1 if is_bytes else 4) + 64, UINT8)
    address = address_of(blended) + 63 & -64
    done = resample_bytes(row, address, width, numbers) if is_bytes else resample_floats(row, address, width)
    return done and (bool(numbers) or _place(row, program, address, width))


def _place(row: bytes, program: bytes, blended: int, blended_width: int) -> bool:
    while (status := place(row, program, blended, blended_width, _routines.ADDRESS)) >= 0:
        _routines.provide(status)
    return status == DONE


def compile_all() -> None:
    table = typeof(b"")
    place.compile((table, table, int64, int64, int64))
    move.compile((table, table))
    map_runs.compile((table, int64, int64))
    resample_bytes.compile((table, int64, int64, table))
    resample_floats.compile((table, int64, int64))
    _routines.provide_all()
