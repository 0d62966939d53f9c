"""The compiled loop in which a thread takes a batch's tasks and runs them, without the GIL."""

import numpy as np

from ..._native._intrinsics import address_of, call, fetch_add, pointer, row_at
from ..._native._jit import helper, kernel
from ..._native._libc import memset
from ..._plan._layouts import StageKind
from ..._plan._passes import write_row
from ..._plan._stages import image_at, stage_at
from ._bytes import bit_operations, write_as_fill
from ._codes import Element
from ._schedule import BY_PYTHON, READ, SCHEDULE, TASK_BYTES, WINDOW, action_at, schedule_at, task_at
from ._slots import COPY_BYTES, DONE, MOVE, NEEDS_READING, PAUSED, PLACE, RESAMPLE_BYTES, RESAMPLE_FLOATS

_GATHER, _RESAMPLE, _MOVE, _MEASURE = map(
    int, (StageKind.GATHER, StageKind.RESAMPLE, StageKind.MOVE, StageKind.MEASURE)
)
_NEXT_TASK = SCHEDULE.fields["next_task"][1]  # type: ignore[index]
_STAGE_OVERHEAD = 1024  # in pixels


@helper
def _run_row(kernel: int, address: int, program: int, routines_address: int) -> int:
    """By the quickest routine that can. Returns a status of `_slots.py`."""
    row, routines, slot = row_at(address), pointer(routines_address, np.int64), PLACE
    if kernel == _MOVE:
        slot = MOVE
    elif kernel == _RESAMPLE and row.y.used_low < row.y.used_high and row.x.used_low < row.x.used_high:
        slot = RESAMPLE_BYTES if row.source_element == Element.UINT8 else RESAMPLE_FLOATS
    elif row.cut.copies:
        slot = PLACE
    elif kernel == _GATHER and bit_operations(row, program)[1]:
        slot = COPY_BYTES
    elif kernel == _GATHER and write_as_fill(row, program):
        slot = MOVE
    if not routines[slot]:
        return slot
    if slot == PLACE:
        return call(routines[PLACE], (address, program, routines_address, 0, 0))
    return call(routines[slot], (address, program, routines_address))


@kernel
def work(
    schedule_memory: np.ndarray,
    scratch: np.ndarray,
    address: int,
    decoded: int,
    is_prelude: bool,
    pixels_left: int,
    routines: int,
    decoder: tuple[int, int, int],
) -> tuple[int, int, int]:
    """Run the action at `address`, the rest of its task, and then, unless that was the prelude, further tasks.

    Returns a status of `_slots.py`, and the `address` and `decoded` to go on with. `decoded` counts the bytes of
    `scratch` that hold the task's files. It pauses after about `pixels_left`, so that Python can see a Ctrl-C.
    `decoder` has the addresses of `memory_needed` and `decode_window`, and of this thread's memory for them.
    """
    schedule, program = schedule_at(address_of(schedule_memory)), address_of(scratch) + 63 & -64
    own_shared = program + schedule.program_bytes
    frame_pool = own_shared + schedule.shared_bytes
    files = frame_pool + schedule.frame_bytes
    row = files + schedule.decoded_bytes
    while not fetch_add(address_of(schedule_memory), 0):  # `is_stopped`, read anew each time
        if not address:
            number = schedule.task_count if is_prelude else fetch_add(address_of(schedule_memory) + _NEXT_TASK, 1)
            if number >= schedule.task_count:
                break
            address, decoded = task_at(schedule.tasks + number * TASK_BYTES).first, 0
            continue
        if pixels_left < 0:
            return PAUSED, address, decoded
        action = action_at(address)
        if action.frame == READ:
            image, window = image_at(action.subject), action.subject + WINDOW
            if action.file == BY_PYTHON or call(
                decoder[1], (action.file, window, action.subject, decoder[2], files + decoded)
            ):
                return NEEDS_READING, address, decoded
            decoded += call(decoder[0], (action.file, window))
            pixels_left -= image.height * image.width
        else:
            stage = stage_at(action.subject)
            if is_prelude:  # What it makes for all of a job's frames stays in its own scratch memory.
                schedule.shared = own_shared
            shared = schedule.shared or own_shared
            write_row(action.subject, action.frame, shared, frame_pool, row, program, np.int64(0))
            if stage.kernel == _MEASURE:
                memset((frame_pool if stage.pool else shared) + stage.offset, 0, stage.frame_bytes)
            status = _run_row(stage.kernel, row, program, routines)
            if status != DONE:
                return status, address, decoded
            pixels_left -= max(stage.y.size * stage.x.size, stage.y.length * stage.x.length) + _STAGE_OVERHEAD
        address = action.next
    return DONE, 0, 0
