"""Each step's fold: how it joins the job's stage if the pixels stay the same, or starts the next.

A step that is written as `step_packer("name", ...)` is folded by `fold_name`. Each is compiled when a chain first needs
it. `step` is the address of its fields, which are 8 bytes each; after them comes its program, if it has one.
"""

import math
from typing import Any

import numpy as np

from .._native._intrinsics import pointer
from .._native._jit import helper
from ..raw_kernels._table import LINK, Border, Element, Filter
from ._layouts import StageKind
from ._stages import (
    FIRST_WIDE,
    IMAGE_BYTES,
    allocate,
    append,
    copied,
    crop,
    for_program,
    fragment_at,
    image_at,
    indices,
    job_at,
    link,
    on_canvas,
    patch,
    plain,
    plan_at,
    pop,
    push,
    reading,
    resize,
    stage_at,
    start_next,
    visible,
    want,
)

_CONSTANT, _UINT8, _LINEAR, _BLUR, _WARP = map(
    int, (Border.CONSTANT, Element.UINT8, Filter.LINEAR, Filter.BLUR, Filter.WARP)
)
_OPERATOR = int(StageKind.OPERATOR)
_ARGUMENTS = 8  # bytes into an instruction
_AFTER_LINK = _ARGUMENTS + LINK.size


def fold_crop(plan: int, job: int, step: int) -> int:
    stage, field = stage_at(job_at(job).stage), pointer(step, np.int64)
    crop(stage.y, field[0], field[2])
    crop(stage.x, field[1], field[3])
    return 0


def fold_flip(plan: int, job: int, step: int) -> int:
    stage = stage_at(job_at(job).stage)
    axis = stage.y if pointer(step, np.int64)[0] else stage.x
    axis.origin, axis.step = axis.origin + axis.step * (axis.length - 1), -axis.step
    return 0


def fold_pointwise(plan: int, job: int, step: int) -> int:
    stage, field = stage_at(for_program(plan_at(plan), job_at(job))), pointer(step, np.int64)
    stage.element, stage.channels = field[0], field[1] or stage.channels
    if field[2]:
        append(plan_at(plan), stage, step + 24, field[2])
    return 0


def fold_cast(plan: int, job: int, step: int) -> int:
    stage = stage_at(job_at(job).stage)
    computes = not stage.exact and (stage.program != 0 or stage.filter >= _LINEAR)
    stage = stage_at(start_next(plan_at(plan), job_at(job), computes or stage.element != stage.source_element))
    stage.exact, stage.element = 1, pointer(step, np.int64)[0]
    return 0


@helper
def _narrow_to_content(before: Any, axis: Any) -> None:
    scale = axis.size / axis.resized
    low = before.low - before.origin if before.step > 0 else before.origin - before.high + 1
    reach = 3 * max(scale, 1.0) + 2 + axis.size * 2.0**-21
    axis.low = min(max(int((low - reach) / scale), 0), axis.resized)
    axis.high = min(max(int((low + before.high - before.low + reach) / scale) + 1, axis.low), axis.resized)


def fold_resize(plan: int, job: int, step: int) -> int:
    before, field = stage_at(job_at(job).stage), pointer(step, np.int64)
    if field[0] == before.y.length and field[1] == before.x.length:
        return 0
    stage = stage_at(plain(plan_at(plan), job_at(job)))
    y, x, stage.filter = stage.y, stage.x, field[2]
    resize(y, field[0])
    resize(x, field[1])
    has_few_taps = y.size <= 1000 * y.resized and x.size <= 1000 * x.resized  # More might round to another level.
    if stage.element != _UINT8 and stage.filter >= _LINEAR:
        stage.exact = 0
        if field[3]:
            append(plan_at(plan), stage, step + 32, field[3])
    elif before.padding and before.padding == before.program and not stage.exact and has_few_taps:
        # Padding stays its own value under a nearest or a uint8 resize, so most of it need never be made.
        _narrow_to_content(before.y, y)
        _narrow_to_content(before.x, x)
        stage.border, fill = _CONSTANT, fragment_at(before.padding)
        patch(append(plan_at(plan), stage, fill.address, fill.size), fill.patch_at, (y.low, y.high, x.low, x.high))
    return 0


@helper
def _keep_visible(axis: Any) -> None:
    """Make all that is not visible now a border."""
    low, high = visible(axis)
    axis.low = max(low, axis.low)
    axis.high = max(min(high, axis.high), axis.low)


@helper
def _pad(plan: Any, job: Any, step: int) -> None:
    stage, field = stage_at(job.stage), pointer(step, np.int64)
    top, left, bottom, right, border = field[0], field[1], field[2], field[3], field[4]
    if stage.exact or stage.element >= FIRST_WIDE:
        fits = stage.exact != 0 and not stage.border and stage.element == stage.source_element
    else:  # A fill is an instruction, so it can lie over any earlier border.
        fits = border == _CONSTANT or not stage.border | stage.positional | stage.footprint
    stage = stage_at(start_next(plan, job, not fits))
    y, x, is_first = stage.y, stage.x, not stage.border
    if stage.border <= _CONSTANT:
        stage.border = border
        _keep_visible(y)
        _keep_visible(x)
    if stage.exact:
        append(plan, stage, step + 48, field[5])
    elif border == _CONSTANT:
        patch(append(plan, stage, step + 48, field[5]), np.int64(_ARGUMENTS), visible(y) + visible(x))
        stage.padding = stage.program if is_first else 0
    crop(y, -top, top + y.length + bottom)
    crop(x, -left, left + x.length + right)


def fold_pad(plan: int, job: int, step: int) -> int:
    field = pointer(step, np.int64)
    if field[0] | field[1] | field[2] | field[3]:
        _pad(plan_at(plan), job_at(job), step)
    return 0


def fold_erase(plan: int, job: int, step: int) -> int:
    stage, field = stage_at(for_program(plan_at(plan), job_at(job))), pointer(step, np.int64)
    box = on_canvas(stage.y, field[0], field[2]) + on_canvas(stage.x, field[1], field[3])
    patch(append(plan_at(plan), stage, step + 40, field[4]), np.int64(_ARGUMENTS), box)
    stage.positional = 1
    return 0


def fold_pattern(plan: int, job: int, step: int) -> int:
    stage = stage_at(for_program(plan_at(plan), job_at(job)))
    corner = stage.y.origin, stage.y.step, stage.x.origin, stage.x.step
    patch(append(plan_at(plan), stage, step + 8, pointer(step, np.int64)[0]), np.int64(_ARGUMENTS), corner)
    stage.positional = 1
    return 0


@helper
def _measure(plan: Any, measured: int, stage: Any, step: int) -> None:
    field, address = pointer(step, np.int64), copied(plan, measured)
    measure, measuring_bytes = stage_at(address), field[2]
    if measuring_bytes:
        append(plan, measure, step + 40, measuring_bytes)
    measure.statistic, measure.channels, measure.exact = field[0], field[1], 0
    link(stage, append(plan, stage, step + 40 + measuring_bytes, field[4] - measuring_bytes), field[3], address)


def fold_measured(plan: int, job: int, step: int) -> int:
    # Measuring repeats the stage's work. That is cheaper than storing it, unless it blends or reads other memory.
    stage = stage_at(job_at(job).stage)
    start_next(plan_at(plan), job_at(job), stage.filter >= _LINEAR or stage.has_links != 0)
    address = for_program(plan_at(plan), job_at(job))
    _measure(plan_at(plan), address, stage_at(address), step)
    return 0


@helper
def _enter_source(plan: Any, job: Any, number: int) -> None:
    source = plan.sources + number * IMAGE_BYTES
    push(plan, job, reading(plan, source, image_at(source).height, image_at(source).width))


def fold_operand(plan: int, job: int, step: int) -> int:
    """The steps that follow are of another image: a source, or if that is -1, the image at the last fork."""
    number = pointer(step, np.int64)[0]
    if number >= 0:
        _enter_source(plan_at(plan), job_at(job), number)
    else:
        push(plan_at(plan), job_at(job), copied(plan_at(plan), pointer(job_at(job).below, np.int64)[0]))
    return 0


def fold_fork(plan: int, job: int, step: int) -> int:
    push(plan_at(plan), job_at(job), copied(plan_at(plan), plain(plan_at(plan), job_at(job))))
    return 0


def fold_join(plan: int, job: int, step: int) -> int:
    top = pop(job_at(job))
    job_at(job).stage = top
    return 0


@helper
def _lay_over(reach: Any, canvas: Any, first: int, other: Any) -> None:
    """For laying all that `other` shows over `canvas`, from output index `first` on."""
    reach.low, reach.high = on_canvas(canvas, first, other.length)
    reach.direction = canvas.step * other.step
    reach.start = other.origin - reach.direction * (canvas.origin + canvas.step * first)


@helper
def _link_operand(stage: Any, address: int, at: int, reader: Any, top: int, left: int) -> None:
    """`reader` is a stage that is never run, but says where the operand lies in its input."""
    link(stage, address, at, reader.input)
    _lay_over(fragment_at(address).y, stage.y, top, reader.y)
    _lay_over(fragment_at(address).x, stage.x, left, reader.x)


def fold_overlay(plan: int, job: int, step: int) -> int:
    plain(plan_at(plan), job_at(job))
    reader, field = stage_at(pop(job_at(job))), pointer(step, np.int64)
    stage = stage_at(for_program(plan_at(plan), job_at(job)))
    address = append(plan_at(plan), stage, step + 32, field[3])
    _link_operand(stage, address, np.int64(_ARGUMENTS), reader, field[0], field[1])
    own = fragment_at(address)
    patch(address, np.int64(_AFTER_LINK), (own.y.low, own.y.high, own.x.low, own.x.high))
    own.channel_shift, stage.positional = field[2], 1
    return 0


@helper
def _start_filter(plan: Any, job: Any, step: int, kind: int, height: int, width: int) -> int:
    """For a step whose first field is its footprint."""
    stage = stage_at(plain(plan, job))
    resize(stage.y, height)
    resize(stage.x, width)
    stage.filter, stage.exact, stage.step, stage.footprint = kind, 0, step, pointer(step, np.int64)[0]
    return job.stage


@helper
def _want_within(stage: Any, top: int, left: int, bottom: int, right: int) -> None:
    """This part of the stage's input, as far as it exists, and at least a pixel."""
    y, x = stage.y, stage.x
    top, left = min(max(top, 0), y.size - 1), min(max(left, 0), x.size - 1)
    rows = indices(y.start, y.direction, top, max(min(bottom, y.size), top + 1))
    want(stage.input, rows, indices(x.start, x.direction, left, max(min(right, x.size), left + 1)))


@helper
def _weigh(address: int, radius: int, sigma: float) -> None:
    """A Gaussian's weights, or ones if sigma is 0."""
    weights, side = pointer(address, np.float32), 0.0
    for k in range(1, radius + 1):
        side += math.exp(-0.5 * (k / sigma) ** 2.0)
    for k in range(radius + 1):
        weight = math.exp(-0.5 * (k / sigma) ** 2.0) / (1 + 2 * side) if sigma else 1.0
        weights[radius - k] = weights[radius + k] = weight


def fold_blur(plan: int, job: int, step: int) -> int:
    stage, field, real = stage_at(job_at(job).stage), pointer(step, np.int64), pointer(step, np.float64)
    across, down = field[1], field[2]
    settings = allocate(plan_at(plan), 16 + 8 * (across + down))
    if plan_at(plan).is_full or not across | down:
        return 0
    pointer(settings, np.int32)[0], pointer(settings, np.int32)[1] = across, down
    _weigh(settings + 8, across, real[3])
    _weigh(settings + 12 + 8 * across, down, real[4])
    stage = stage_at(_start_filter(plan_at(plan), job_at(job), step, np.int64(_BLUR), stage.y.length, stage.x.length))
    stage.element, stage.settings = field[5], 4 + 2 * (across + down)
    append(plan_at(plan), stage, settings, 4 * stage.settings)
    append(plan_at(plan), stage, step + 56, field[6])
    return 0


def footprint_of_blur(address: int) -> int:
    stage = stage_at(address)
    y, x, across, down = stage.y, stage.x, pointer(stage.step, np.int64)[1], pointer(stage.step, np.int64)[2]
    _want_within(stage, y.used_low - down, x.used_low - across, y.used_high + down, x.used_high + across)
    return 0


def fold_warp(plan: int, job: int, step: int) -> int:
    field = pointer(step, np.int64)
    has_operand, reader = field[3], 0
    if has_operand:
        plain(plan_at(plan), job_at(job))
        reader = pop(job_at(job))
    stage = stage_at(_start_filter(plan_at(plan), job_at(job), step, np.int64(_WARP), field[1], field[2]))
    stage.in_words, stage.settings = field[5], field[6]
    address, zero = append(plan_at(plan), stage, step + 112, field[13]), np.int64(0)
    if has_operand:
        _link_operand(stage, address, zero, stage_at(reader), zero, zero)
    start_next(plan_at(plan), job_at(job), stage.in_words != 0)
    return 0


@helper
def _span_of_warp(stage: Any, row: int, size: int) -> tuple[int, int]:
    """The input indices that this row of the matrix gives over the used part of the canvas, and their neighbours."""
    y, x, field, real = stage.y, stage.x, pointer(stage.step, np.int64), pointer(row, np.float64)
    left, right = real[0] * (x.used_low - field[2] // 2), real[0] * (x.used_high - 1 - field[2] // 2)
    top, bottom = real[1] * (y.used_low - field[1] // 2), real[1] * (y.used_high - 1 - field[1] // 2)
    error = (max(abs(left), abs(right)) + max(abs(top), abs(bottom)) + abs(real[2]) + size) * 2.0**-21  # float32's
    middle, margin = real[2] + size // 2, field[4] // 2 + 1 + error
    low, high = (
        min(left, right) + min(top, bottom) + middle - margin,
        max(left, right) + max(top, bottom) + middle + margin,
    )
    return math.floor(min(max(low, -1.0), 1e15)), math.ceil(min(max(high, -1.0), 1e15)) + 1


def footprint_of_warp(address: int) -> int:
    stage = stage_at(address)
    top, bottom, left, right = 0, stage.y.size, 0, stage.x.size
    if pointer(stage.step, np.int64)[4]:  # Its taps, if the matrix alone says where it reads.
        top, bottom = _span_of_warp(stage, stage.step + 80, stage.y.size)
        left, right = _span_of_warp(stage, stage.step + 56, stage.x.size)
    _want_within(stage, top, left, bottom, right)
    return 0


def fold_operator(plan: int, job: int, step: int) -> int:
    """It makes a whole image from a view of interleaved pixels. A mean that it needs is a padded and measured blank."""
    memory, own, field = plan_at(plan), job_at(job), pointer(step, np.int64)
    reader = stage_at(plain(memory, own))
    is_unreadable = image_at(reader.input).depth < 0 and not image_at(reader.input).is_packed
    source = start_next(memory, own, reader.y.step < 0 or reader.x.step < 0 or is_unreadable)
    reader = stage_at(source)
    image_at(reader.input).is_packed = 1
    address = reading(memory, reader.input, field[3], field[4])
    made = stage_at(address)
    made.footprint, made.step, made.kernel, made.element, made.is_packed = (
        field[0],
        step,
        _OPERATOR + field[1],
        field[5],
        1,
    )
    made.y.start, made.y.size, made.x.start, made.x.size = (
        visible(reader.y)[0],
        reader.y.length,
        visible(reader.x)[0],
        reader.x.length,
    )
    if field[6] >= 0:
        _enter_source(memory, own, field[6])
        _pad(memory, own, step + 72 + 16)
        mean = pop(own)
        _measure(memory, source, stage_at(mean), step + 72 + field[7] + 16)
        stage_at(mean).is_mean = 1
        link(made, append(memory, made, step, np.int64(0)), np.int64(0), mean)
    own.stage = reading(memory, address, field[3], field[4])
    return 0


def footprint_of_operator(address: int) -> int:
    y, x = stage_at(address).y, stage_at(address).x
    want(stage_at(address).input, (y.start, y.start + y.size), (x.start, x.start + x.size))
    return 0


def fold_finish(plan: int, job: int, step: int) -> int:
    """Lets a last operator write the result itself, where no copy is needed."""
    stage, field = stage_at(job_at(job).stage), pointer(step, np.int64)
    if (
        image_at(stage.input).depth < 0
        or stage.filter | stage.border | stage.program | stage.element ^ stage.source_element
    ):
        return 0
    made, y, x = stage_at(stage.input), stage.y, stage.x
    is_whole = (
        y.length == made.y.length and x.length == made.x.length and not y.origin | x.origin and y.step == x.step == 1
    )
    if is_whole and made.kernel >= _OPERATOR and field[0]:
        job_at(job).stage = stage.input
    return 0


def fold_note(plan: int, job: int, step: int) -> int:
    """Writes down the job's stage and its image's height, width, channels and element, at the address in its field."""
    stage, notes = stage_at(job_at(job).stage), pointer(pointer(step, np.int64)[0], np.int64)
    notes[0], notes[1], notes[2] = job_at(job).stage, stage.y.length, stage.x.length
    notes[3], notes[4] = stage.channels, stage.element
    return 0
