"""Compiled helpers with which the folds build stages. Arguments of type `Any` are records, and not addresses.

Along each axis, a stage takes `size` indices of its input and resizes them to `resized`. That is its *canvas*, of which
[low, high) is image and all else is border. Output index i, up to `length`, shows the canvas at `origin + step * i`. So
a crop, a flip or a pad only changes those last three numbers.
"""

from typing import Any

import numpy as np

from .._native._intrinsics import record_reader
from .._native._jit import helper
from .._native._libc import memcpy, memset
from ..raw_kernels._table import Element
from ._layouts import EMPTY_WINDOW, FRAGMENT, IMAGE, JOB, PLAN, STACKED, STAGE
from ._step_layouts import STEP

plan_at, job_at, image_at, stage_at, fragment_at = map(record_reader, (PLAN, JOB, IMAGE, STAGE, FRAGMENT))
JOB_BYTES, IMAGE_BYTES, STAGE_BYTES, FRAGMENT_BYTES = (each.itemsize for each in (JOB, IMAGE, STAGE, FRAGMENT))
step_at, stacked_at, _STACKED_BYTES = record_reader(STEP), record_reader(STACKED), STACKED.itemsize
FIRST_WIDE = int(Element.INT32)  # float32 cannot hold all values of this element, or of those after it.


@helper
def allocate(plan: Any, size: int) -> int:
    """Zeroed memory. If the plan is full, this marks it so and gives spare bytes, since the plan will be made again."""
    if plan.free + size > plan.end:
        plan.is_full = 1
        return plan.end
    plan.free += size
    return memset(plan.free - size, 0, size)


@helper
def new_stage(plan: Any, address: int, height: int, width: int) -> int:
    """A new, empty stage that reads the image at `address`."""
    image, new = image_at(address), allocate(plan, np.int64(STAGE_BYTES))
    stage = stage_at(new)
    stage.top, stage.left, stage.bottom, stage.right = EMPTY_WINDOW
    stage.input, stage.depth, stage.frames = address, image.depth + 1, image.frames
    stage.exact = image.element >= FIRST_WIDE
    stage.channels = stage.source_channels = image.channels
    stage.element = stage.source_element = image.element
    y, x = stage.y, stage.x
    y.direction = y.step = x.direction = x.step = 1
    y.size = y.resized = y.high = y.length = height
    x.size = x.resized = x.high = x.length = width
    stage.older, plan.newest = plan.newest, new
    return new


@helper
def start_next(plan: Any, job: Any, is_needed: bool) -> int:
    """Return the job's open stage. If `is_needed`, first close that and open a new one that reads it."""
    if is_needed:
        job.stage = new_stage(plan, job.stage, stage_at(job.stage).y.length, stage_at(job.stage).x.length)
    return job.stage


@helper
def plain_stage(plan: Any, job: Any) -> int:
    """The job's stage if that only crops and flips, and else a new one."""
    stage = stage_at(job.stage)
    return start_next(
        plan, job, stage.filter | stage.border | stage.program | stage.element ^ stage.source_element != 0
    )


@helper
def stage_for_program(plan: Any, job: Any) -> int:
    """The job's stage, ready for more instructions, or a new one if it cannot take any."""
    stage = stage_at(job.stage)
    start_next(plan, job, stage.exact != 0 and stage.border | stage.element ^ stage.source_element != 0)
    stage_at(job.stage).exact = 0
    return job.stage


@helper
def copy_stage(plan: Any, address: int) -> int:
    new = memcpy(allocate(plan, np.int64(STAGE_BYTES)), address, STAGE_BYTES)
    stage_at(new).older, plan.newest = plan.newest, new
    return new


@helper
def push(plan: Any, job: Any, stage: int) -> None:
    """Put the job's stage aside, and go on with `stage`."""
    entry = allocate(plan, np.int64(_STACKED_BYTES))
    stacked_at(entry).stage, stacked_at(entry).below = job.stage, job.below
    job.stage, job.below = stage, entry


@helper
def pop(job: Any) -> int:
    """Go back to the stage that was put aside last. Returns the one that this ends."""
    top, entry = job.stage, stacked_at(job.below)
    job.stage, job.below = entry.stage, entry.below
    return top


@helper
def append(plan: Any, stage: Any, address: int, size: int) -> int:
    """Add these bytes to the stage's program. Returns their fragment."""
    new = allocate(plan, np.int64(FRAGMENT_BYTES))
    fragment = fragment_at(new)
    fragment.previous, fragment.address, fragment.size = stage.program, address, size
    stage.program, stage.program_bytes = new, stage.program_bytes + size
    return new


@helper
def append_program(plan: Any, stage: Any, step: int) -> int:
    """Add all of a step's program to the stage's. Returns its fragment."""
    return append(plan, stage, step + step_at(step).program_offset, step_at(step).program_bytes)


@helper
def patch(address: int, at: int, values: tuple[int, int, int, int]) -> None:
    """Have four integers written `at` bytes into a fragment, when its program is put together."""
    fragment = fragment_at(address)
    fragment.patch_at = at
    fragment.first, fragment.second, fragment.third, fragment.fourth = values


@helper
def link(stage: Any, address: int, at: int, image: int) -> None:
    """Let the fragment at `address` read `image`. It reads one element, as of a statistic, unless that is changed."""
    fragment = fragment_at(address)
    fragment.input, fragment.link_at = image, at
    fragment.y.high = fragment.y.direction = fragment.x.high = fragment.x.direction = 1
    stage.has_links, stage.depth = 1, max(stage.depth, image_at(image).depth + 1)


@helper
def crop(axis: Any, first: int, length: int) -> None:
    axis.origin, axis.length = axis.origin + axis.step * first, length


@helper
def resize(axis: Any, length: int) -> None:
    """Make what is visible the input. Flips stay on the input's side, since resampling is not quite symmetric."""
    axis.start, axis.direction, axis.size = axis.origin, axis.step, axis.length
    axis.resized = axis.high = axis.length = length
    axis.origin, axis.step = 0, 1


@helper
def on_canvas(axis: Any, first: int, length: int) -> tuple[int, int]:
    """The part of the canvas that these output indices show."""
    low = axis.origin + first if axis.step > 0 else axis.origin - first - length + 1
    return low, low + length


@helper
def visible(axis: Any) -> tuple[int, int]:
    return on_canvas(axis, np.int64(0), axis.length)


@helper
def indices(start: int, direction: int, low: int, high: int) -> tuple[int, int]:
    """The range of `start + direction * i`, for i in [low, high)."""
    return (start + low, start + high) if direction > 0 else (start - high + 1, start - low + 1)


@helper
def grow_window(address: int, rows: tuple[int, int], columns: tuple[int, int]) -> None:
    """Grow the window that is read of an image, to hold these ranges."""
    image = image_at(address)
    image.top, image.bottom = min(image.top, rows[0]), max(image.bottom, rows[1])
    image.left, image.right = min(image.left, columns[0]), max(image.right, columns[1])
