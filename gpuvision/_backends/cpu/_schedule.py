"""A plan as tasks for threads. A task is a list of actions: reading a source, or running a frame of a stage.

A task is usually one sample: all the jobs that start from one source, after the sources that only they read. So a
file's pixels are still in the thread's cache when its stages run. A lone job has a task for each of its frames.
Whatever several tasks need is in the prelude, which is run before them.
"""

from typing import Any

import numpy as np

from ..._native._intrinsics import address_of, call, pointer, record_reader
from ..._native._jit import helper, kernel
from ..._native._libc import memset
from ..._plan._layouts import IMAGE, SHARED
from ..._plan._stages import IMAGE_BYTES, JOB_BYTES, image_at, job_at, plan_at, stage_at
from ...raw_kernels._table import ROW

# How each source is read. A file for the builtin decoder has instead the address of its row of the header table.
IN_PLACE, BY_PYTHON = 0, -1
READ = -1  # in place of an action's frame

_SIZES = ("program_bytes", "shared_bytes", "frame_bytes", "decoded_bytes")  # the most that any task needs
SCHEDULE = np.dtype(
    [(name, np.int64) for name in ("is_stopped", "next_task", "task_count", "tasks", "free", "end", "shared", *_SIZES)]
)
TASK = np.dtype([(name, np.int64) for name in ("first", "last", "decoded_bytes")])
# `subject` is the address of a source or a stage. `file` is how a source is read.
ACTION = np.dtype([(name, np.int64) for name in ("next", "subject", "frame", "file")])

schedule_at, task_at, action_at = map(record_reader, (SCHEDULE, TASK, ACTION))
_SCHEDULE_BYTES, TASK_BYTES, _ACTION_BYTES = SCHEDULE.itemsize, TASK.itemsize, ACTION.itemsize
ROW_BYTES, WINDOW = ROW.itemsize, IMAGE.fields["top"][1]  # type: ignore[index]


@helper
def _append(schedule: Any, task: Any, subject: int, frame: int, file: int) -> None:
    new, schedule.free = schedule.free, schedule.free + _ACTION_BYTES
    if schedule.free > schedule.end:
        return
    action = action_at(new)
    action.next, action.subject, action.frame, action.file = 0, subject, frame, file
    if task.last:
        action_at(task.last).next = new
    else:
        task.first = new
    task.last = new


@helper
def _append_stages(schedule: Any, task: Any, job: Any, frame: int, is_shared: bool) -> None:
    """The job's stages that serve all its frames, or else the others."""
    address = job.first_stage
    while address:
        stage = stage_at(address)
        if (stage.pool == 0) == is_shared:
            _append(schedule, task, address, frame, np.int64(0))
            schedule.program_bytes = max(schedule.program_bytes, stage.program_bytes + 127 & -64)
        address = stage.next


@kernel
def write_schedule(memory: np.ndarray, address: int, readers: np.ndarray, memory_needed: int) -> tuple[int, ...]:
    """Schedule the plan at `address`. `readers` says how each source is read, and `memory_needed` is the decoder's.

    Returns the bytes of `memory` that this takes; if there are fewer, it must be done again. Then the prelude's first
    action or 0, the number of other tasks, and the bytes of scratch memory that a thread needs.
    """
    plan, start = plan_at(address), address_of(memory)
    is_lone = plan.job_count == 1
    frames = job_at(plan.jobs).frames
    count = plan.source_count if not is_lone else frames if frames > 1 else 0
    prelude = start + _SCHEDULE_BYTES
    size = _SCHEDULE_BYTES + (1 + count) * TASK_BYTES
    if size > len(memory):
        return 4 * size, 0, 0, 0
    schedule = schedule_at(memset(start, 0, size))
    schedule.tasks, schedule.task_count = prelude + TASK_BYTES, count
    schedule.free, schedule.end = start + size, start + len(memory)

    for number in range(plan.source_count):
        source, file = plan.sources + number * IMAGE_BYTES, pointer(address_of(readers), np.int64)[number]
        job_source = image_at(source).job_source
        if file != IN_PLACE and job_source:
            place = -1 if is_lone or job_source == SHARED else (job_source - plan.sources) // IMAGE_BYTES
            task = task_at(schedule.tasks + place * TASK_BYTES)
            _append(schedule, task, source, np.int64(READ), file)
            if file != BY_PYTHON:
                task.decoded_bytes += call(memory_needed, (file, source + WINDOW))
                schedule.decoded_bytes = max(schedule.decoded_bytes, task.decoded_bytes)

    used = 0
    for at in range(plan.jobs, plan.jobs + plan.job_count * JOB_BYTES, JOB_BYTES):
        job = job_at(at)
        schedule.shared_bytes = max(schedule.shared_bytes, job.shared_bytes)
        schedule.frame_bytes = max(schedule.frame_bytes, job.frame_bytes)
        place = -1 if is_lone else (job.source - plan.sources) // IMAGE_BYTES
        for frame in range(-1, job.frames):
            place = frame if is_lone and count else place
            _append_stages(schedule, task_at(schedule.tasks + place * TASK_BYTES), job, max(frame, 0), frame < 0)
    for number in range(count):
        used += task_at(schedule.tasks + number * TASK_BYTES).first != 0
    scratch = ROW_BYTES + schedule.program_bytes + schedule.shared_bytes + schedule.frame_bytes + schedule.decoded_bytes
    return schedule.free - start, task_at(prelude).first, used, scratch + 64
