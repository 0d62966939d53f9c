"""Running jobs on the CPU. A thread decodes a sample and runs all its stages while it is in cache."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numba import int64, typeof

from ..._errors import DecodeError
from ..._threads import for_each
from ...interop._dtypes import UINT8
from ...interop._host_memory import address_of, aligned_empty
from ...plan._planner import Job, plan, scratch_pixels, union
from ...plan._sources import Pixels, Source
from ...plan._stage import Stage
from ...plan._steps import Step
from . import _routines
from ._move import move
from ._place import DONE, place
from ._resample import resample

_BYTE, _FLOAT = np.uint8(0), np.float32(0)


def run(jobs: Sequence[Job]) -> dict[int, DecodeError]:
    """Fill every job's target. Returns the errors of those that could not be decoded, by position."""
    errors: dict[int, DecodeError] = {}

    def run_source(positions: Sequence[int]) -> None:
        source = jobs[positions[0]].source
        plans = [plan(source, jobs[position].steps) for position in positions]
        window = plans[0][0].window
        for stages in plans[1:]:
            window = union(window, stages[0].window)
        try:
            pixels = source.read(window)
        except DecodeError as error:
            errors[positions[0]] = error
            return
        for position, stages in zip(positions, plans, strict=True):
            _run_frames(stages, pixels, jobs[position].target, threaded=len(jobs) == 1)

    by_source: dict[int, list[int]] = {}
    for position, job in enumerate(jobs):
        by_source.setdefault(id(job.source), []).append(position)
    for_each(run_source, list(by_source.values()))
    return errors


def run_one(source: Source, steps: Sequence[Step], target: Pixels) -> None:
    stages = plan(source, steps)
    pixels = source.read(stages[0].window)
    if len(stages) == 1 and len(target.frames) == 1:
        _run_stage(stages[0], stages[0].row(pixels, pixels.frames[0], target, 0, 0))
    else:
        _run_frames(stages, pixels, target, threaded=True)


def _run_frames(stages: list[Stage], source: Pixels, target: Pixels, threaded: bool) -> None:
    def run_frame(frame: int) -> None:
        reading, offset = source, source.frames[frame]
        for stage, reader in pairwise(stages):
            scratch, address = aligned_empty((stage.scratch_layout()[2],), UINT8)
            written, read = scratch_pixels(stage, reader, address, 1)
            _run_stage(stage, stage.row(reading, offset, written, 0, 0))
            reading, offset = read._replace(owner=scratch), 0
        _run_stage(stages[-1], stages[-1].row(reading, offset, target, target.frames[frame], 0))

    frames = range(len(target.frames))
    if threaded:
        for_each(run_frame, frames)
    else:
        for frame in frames:
            run_frame(frame)


def _run_stage(stage: Stage, row: bytes) -> None:
    height, width = stage.y.used_high - stage.y.used_low, stage.x.used_high - stage.x.used_low
    if stage.exact:
        done = move(row, stage.program)
    elif stage.blends and height and width:
        like = _BYTE if stage.source_dtype == UINT8 else _FLOAT
        width = width + 15 & -16
        blended = np.empty(height * (stage.source_channels * width + 63 & -64) * like.itemsize + 64, UINT8)
        address = address_of(blended) + 63 & -64
        done = resample(row, like, address, width) and _place(row, stage.program, address, width)
    else:
        done = _place(row, stage.program, 0, 0)
    if not done:
        raise MemoryError(f"out of memory for a {stage.y.length}x{stage.x.length} image")


def _place(row: bytes, program: bytes, blended: int, blended_width: int) -> bool:
    while (status := place(row, program, blended, blended_width, _routines.ADDRESS)) >= 0:
        _routines.provide(status)
    return status == DONE


def compile_all() -> None:
    table = typeof(b"")
    place.compile((table, table, int64, int64, int64))
    move.compile((table, table))
    for like in (_BYTE, _FLOAT):
        resample.compile((table, typeof(like), int64, int64))
    _routines.provide_all()
