"""The last part of every stage: crop, flip and pad, run the pointwise program, and store."""

from typing import Any

from ..._native._intrinsics import call, calloc, free, pointer, row_at
from ..._native._jit import helper
from ..._native._scalars import float32, int32, int64
from ._codes import LINK_WORDS, Border, Element, Filter, Op, Statistic
from ._indices import OUTSIDE, index_range, map_axis, map_bytes, picks_pixels
from ._slots import BLEND, BLUR, DONE, EQUALIZE, GATHER, LOAD, OP, OUT_OF_MEMORY, PICK, STORE, STORE_PIECES

# Pixels worked on at a time. Their float planes stay in the L1 cache through the whole program.
BLOCK = 1024
# Pieces of up to this many pixels are made a whole line of them at a time, so that each is stored in one run.
_LARGEST_PATCH = 64 * 64


@helper
def _mirror(source: int, target: int, n: int) -> None:
    forwards, backwards = pointer(source, float32), pointer(target, float32)
    for i in range(n):
        backwards[i] = forwards[n - 1 - i]


@helper
def _missing_instruction(row: Any, words: Any, routines: Any) -> int:
    """The slot of a routine that the program needs and that is not compiled, or DONE."""
    at = int64(row.program_start)
    while at < row.program_end:
        if not routines[OP + words[at]]:
            return OP + words[at]
        if words[at] >= Op.PASTE and not routines[LOAD + words[at + 1 + LINK_WORDS]]:
            return LOAD + words[at + 1 + LINK_WORDS]
        at += 2 + words[at + 1]
    return DONE


def place(address: int, program: int, routines_address: int, blended: int, blended_width: int) -> Any:
    """Run one row. If its filter resamples, `blended` holds what `resample` made.

    A blur or a warp has a *line filter*: a routine that computes a run of one canvas line in place of loading it.
    Given no state, it returns the bytes of zeroed state that it needs. It may write 63 values past the run.
    """
    row = row_at(address)
    width, height, channels = int64(row.x.length), int64(row.y.length), int64(row.source_channels)
    kind, border, element = int64(row.filter), int64(row.border), int64(row.source_element)
    source, y_stride, x_stride = row.source, row.y.source_stride, row.x.source_stride
    channel_stride = row.source_channel_stride
    if blended:
        element = Element.UINT8 if element == Element.UINT8 else Element.FLOAT32
        x_stride = 1 if element == Element.UINT8 else 4
        channel_stride = blended_width * x_stride
        y_stride = (channels * blended_width + 63 & -64) * x_stride
        source = blended - row.y.used_low * y_stride - row.x.used_low * x_stride

    # Columns [first, end) are evenly spaced in the source and load as one run; the others are gathered one by one.
    first, end = index_range(row.x, int64(row.x.low), int64(row.x.high))
    gathers = border > Border.CONSTANT
    if picks_pixels(row.x, kind):
        first, end, gathers = 0, 0, True

    routines = pointer(routines_address, int64)
    load, store, gather = routines[LOAD + element], routines[STORE + row.target_element], routines[GATHER]
    if not load or not store or (gathers and not gather):
        return LOAD + element if not load else STORE + row.target_element if not store else GATHER
    words, settings, line_filter = pointer(program, int32), program + 4 * row.settings, 0
    if kind >= Filter.BLUR:
        slot = BLUR if kind == Filter.BLUR else PICK if words[row.settings + LINK_WORDS] == 1 else BLEND
        line_filter, x_stride = routines[slot], 1
        if not line_filter:
            return slot
    if row.target_element == Statistic.HISTOGRAM and not routines[EQUALIZE]:
        return EQUALIZE
    if row.cut.copies and not routines[STORE_PIECES]:
        return STORE_PIECES
    missing = _missing_instruction(row, words, routines)
    if missing != DONE:
        return missing

    lines = 1 if width >= BLOCK else BLOCK // width if BLOCK // width < height else height
    if row.cut.copies:
        lines = int64(row.cut.height) if int64(row.cut.height) * row.cut.width <= _LARGEST_PATCH else 1
    pitch = 4 * (lines * width + 15 & -16) + (256 if line_filter or row.cut.copies else 0)
    planes_size = pitch * (4 if row.target_channels < 4 else row.target_channels)
    state_size = 0
    if line_filter:
        state_size = call(line_filter, (address, settings, 0, 0, 0, 0, end - first, 0, pitch)) + 63 & -64
    memory = calloc(64 + state_size + 2 * planes_size + map_bytes(row.x, kind) + map_bytes(row.y, kind), 1)
    if not memory:
        return OUT_OF_MEMORY
    state = memory + 63 & -64
    planes = state + state_size
    spare = planes + planes_size
    columns = map_axis(row.x, border, kind, spare + planes_size)
    source_lines = map_axis(row.y, border, kind, spare + planes_size + map_bytes(row.x, kind))
    backwards = x_stride * row.x.step < 0
    run_stride = -x_stride if x_stride < 0 else x_stride
    packed = row.y.target_stride == width * row.x.target_stride

    top = int64(0)
    while top < height:
        count = lines if top + lines < height else height - top
        for k in range(count):
            if source_lines[top + k] == OUTSIDE:
                continue
            line, loaded = source + source_lines[top + k] * y_stride, planes + 4 * k * width
            if first < end:
                left, into = columns[end - 1 if backwards else first], spare if backwards else loaded + 4 * first
                if line_filter:
                    y = source_lines[top + k]
                    call(line_filter, (address, settings, state, load, y, left, end - first, into, pitch))
                else:
                    start = line + left * x_stride
                    call(load, (start, run_stride, channel_stride, element, channels, end - first, into, pitch))
                for c in range(channels if backwards else 0):
                    _mirror(spare + c * pitch, loaded + c * pitch + 4 * first, end - first)
            if gathers:
                reading = (line, x_stride, channel_stride, element, channels)
                call(gather, (*reading, spare + planes_size, first, end, width, loaded, pitch))

        at, live = int64(row.program_start), channels
        while at < row.program_end:
            routine, arguments = routines[OP + words[at]], program + 4 * at + 8
            if words[at] < Op.PASTE:
                live = call(routine, (address, arguments, planes, pitch, live, top, count))
            else:
                load_other = routines[LOAD + words[at + 1 + LINK_WORDS]]
                call(routine, (address, arguments, planes, pitch, live, top, count, spare, load_other))
            at += 2 + words[at + 1]

        if row.cut.copies:
            call(routines[STORE_PIECES], (address, store, live, top, count, planes, pitch, spare))
        for k in range(0 if row.cut.copies else 1 if packed else count):
            target, n = row.target + (top + k) * row.y.target_stride, count * width if packed else width
            strides = row.x.target_stride, row.target_channel_stride
            call(store, (target, *strides, row.target_element, live, n, planes + 4 * k * width, pitch))
        top += count
    free(memory)
    if row.target_element == Statistic.HISTOGRAM:
        call(routines[EQUALIZE], (row.target, row.target_channel_stride, row.target_channels))
    return DONE
