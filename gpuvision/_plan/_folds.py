"""A fold for each kind of step: it adds the step to the job's stage if that gives the same pixels, or to a new stage.

A step that is packed by `step_packer("name", ...)` is folded by `fold_name`, which is compiled when a chain first needs
it. Each takes the addresses of the plan, of the job, and of the step's record in `_step_layouts.py`.
"""

import math
from typing import Any

import numpy as np

from .._native._intrinsics import pointer, record_reader
from .._native._jit import helper
from ..raw_kernels._table import LINK, Border, Element, Filter
from . import _step_layouts as layouts
from ._layouts import StageKind
from ._stages import (
    FIRST_WIDE,
    IMAGE_BYTES,
    allocate,
    append,
    append_program,
    copy_stage,
    crop,
    fragment_at,
    grow_window,
    image_at,
    indices,
    job_at,
    link,
    new_stage,
    on_canvas,
    patch,
    plain_stage,
    plan_at,
    pop,
    push,
    resize,
    stacked_at,
    stage_at,
    stage_for_program,
    start_next,
    visible,
)

_CONSTANT, _UINT8, _LINEAR, _BLUR, _WARP = map(
    int, (Border.CONSTANT, Element.UINT8, Filter.LINEAR, Filter.BLUR, Filter.WARP)
)
_OPERATOR = int(StageKind.OPERATOR)
_ARGUMENTS = 8  # bytes into an instruction
_AFTER_LINK = _ARGUMENTS + LINK.size

_rectangle_at, _flip_at, _pad_at = map(record_reader, (layouts.RECTANGLE, layouts.FLIP, layouts.PAD))
_pointwise_at, _cast_at, _resize_at = map(record_reader, (layouts.POINTWISE, layouts.CAST, layouts.RESIZE))
_measured_at, _operand_at, _overlay_at = map(record_reader, (layouts.MEASURED, layouts.OPERAND, layouts.OVERLAY))
_blur_at, _warp_at, _operator_at = map(record_reader, (layouts.BLUR, layouts.WARP, layouts.OPERATOR))
_finish_at, _probe_at, _probed_at = map(record_reader, (layouts.FINISH, layouts.PROBE, layouts.PROBED))


def fold_crop(plan: int, job: int, step: int) -> int:
    stage, box = stage_at(job_at(job).stage), _rectangle_at(step)
    crop(stage.y, box.top, box.height)
    crop(stage.x, box.left, box.width)
    return 0


def fold_flip(plan: int, job: int, step: int) -> int:
    stage = stage_at(job_at(job).stage)
    axis = stage.y if _flip_at(step).vertical else stage.x
    axis.origin, axis.step = axis.origin + axis.step * (axis.length - 1), -axis.step
    return 0


def fold_pointwise(plan: int, job: int, step: int) -> int:
    stage, pointwise = stage_at(stage_for_program(plan_at(plan), job_at(job))), _pointwise_at(step)
    stage.element, stage.channels = pointwise.element, pointwise.channels or stage.channels
    if pointwise.program_bytes:
        append_program(plan_at(plan), stage, step)
    return 0


def fold_cast(plan: int, job: int, step: int) -> int:
    stage = stage_at(job_at(job).stage)
    computes = not stage.exact and (stage.program != 0 or stage.filter >= _LINEAR)
    stage = stage_at(start_next(plan_at(plan), job_at(job), computes or stage.element != stage.source_element))
    stage.exact, stage.element = 1, _cast_at(step).element
    return 0


def fold_cut(plan: int, job: int, step: int) -> int:
    """Only the kernels that gather and resample can store pieces."""
    stage = stage_at(job_at(job).stage)
    stage_at(start_next(plan_at(plan), job_at(job), stage.exact != 0 or stage.filter >= _BLUR)).cut = step
    return 0


@helper
def _narrow_to_content(before: Any, axis: Any) -> None:
    """Resize only the part of a padded axis whose filter can reach the image. The rest becomes a border."""
    scale = axis.size / axis.resized
    low = before.low - before.origin if before.step > 0 else before.origin - before.high + 1
    reach = 3 * max(scale, 1.0) + 2 + axis.size * 2.0**-21
    axis.low = min(max(int((low - reach) / scale), 0), axis.resized)
    axis.high = min(max(int((low + before.high - before.low + reach) / scale) + 1, axis.low), axis.resized)


def fold_resize(plan: int, job: int, step: int) -> int:
    before, wanted = stage_at(job_at(job).stage), _resize_at(step)
    if wanted.height == before.y.length and wanted.width == before.x.length:
        return 0
    stage = stage_at(plain_stage(plan_at(plan), job_at(job)))
    y, x, stage.filter = stage.y, stage.x, wanted.filter
    resize(y, wanted.height)
    resize(x, wanted.width)
    has_few_taps = y.size <= 1000 * y.resized and x.size <= 1000 * x.resized  # More might round to another level.
    if stage.element != _UINT8 and stage.filter >= _LINEAR:
        stage.exact = 0
        if wanted.program_bytes:
            append_program(plan_at(plan), stage, step)
    elif before.padding and before.padding == before.program and not stage.exact and has_few_taps:
        # Padding stays its own value under a nearest or a uint8 resize, so most of it need never be made.
        _narrow_to_content(before.y, y)
        _narrow_to_content(before.x, x)
        stage.border, fill = _CONSTANT, fragment_at(before.padding)
        patch(append(plan_at(plan), stage, fill.address, fill.size), fill.patch_at, (y.low, y.high, x.low, x.high))
    return 0


@helper
def _keep_visible(axis: Any) -> None:
    """Make all that has been cropped away part of the border, so that padding does not bring it back."""
    low, high = visible(axis)
    axis.low = max(low, axis.low)
    axis.high = max(min(high, axis.high), axis.low)


@helper
def _pad(plan: Any, job: Any, step: int) -> None:
    stage, pad = stage_at(job.stage), _pad_at(step)
    top, left, bottom, right, border = pad.top, pad.left, pad.bottom, pad.right, pad.border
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
        append_program(plan, stage, step)
    elif border == _CONSTANT:
        patch(append_program(plan, stage, step), np.int64(_ARGUMENTS), visible(y) + visible(x))
        stage.padding = stage.program if is_first else 0
    crop(y, -top, top + y.length + bottom)
    crop(x, -left, left + x.length + right)


def fold_pad(plan: int, job: int, step: int) -> int:
    pad = _pad_at(step)
    if pad.top | pad.left | pad.bottom | pad.right:
        _pad(plan_at(plan), job_at(job), step)
    return 0


def fold_erase(plan: int, job: int, step: int) -> int:
    stage, box = stage_at(stage_for_program(plan_at(plan), job_at(job))), _rectangle_at(step)
    ends = on_canvas(stage.y, box.top, box.height) + on_canvas(stage.x, box.left, box.width)
    patch(append_program(plan_at(plan), stage, step), np.int64(_ARGUMENTS), ends)
    stage.positional = 1
    return 0


def fold_pattern(plan: int, job: int, step: int) -> int:
    stage = stage_at(stage_for_program(plan_at(plan), job_at(job)))
    corner = stage.y.origin, stage.y.step, stage.x.origin, stage.x.step
    patch(append_program(plan_at(plan), stage, step), np.int64(_ARGUMENTS), corner)
    stage.positional = 1
    return 0


@helper
def _measure(plan: Any, measured: int, stage: Any, step: int) -> None:
    """Add a stage that takes the step's statistic of the stage at `measured`, and let `stage` apply it."""
    own, address = _measured_at(step), copy_stage(plan, measured)
    measure, program = stage_at(address), step + own.program_offset
    if own.measuring_bytes:
        append(plan, measure, program, own.measuring_bytes)
    measure.statistic, measure.channels, measure.exact = own.statistic, own.channels, 0
    applying = append(plan, stage, program + own.measuring_bytes, own.program_bytes - own.measuring_bytes)
    link(stage, applying, own.link_at, address)


def fold_measured(plan: int, job: int, step: int) -> int:
    # Measuring repeats the stage's work. That is cheaper than storing it, unless it blends or reads other memory.
    stage = stage_at(job_at(job).stage)
    start_next(plan_at(plan), job_at(job), stage.filter >= _LINEAR or stage.has_links != 0)
    address = stage_for_program(plan_at(plan), job_at(job))
    _measure(plan_at(plan), address, stage_at(address), step)
    return 0


@helper
def _enter_source(plan: Any, job: Any, number: int) -> None:
    source = plan.sources + number * IMAGE_BYTES
    push(plan, job, new_stage(plan, source, image_at(source).height, image_at(source).width))


def fold_operand(plan: int, job: int, step: int) -> int:
    """Start on another image, which the next steps are for: a source, or if that is -1, the image at the last fork."""
    number = _operand_at(step).source
    if number >= 0:
        _enter_source(plan_at(plan), job_at(job), number)
    else:
        push(plan_at(plan), job_at(job), copy_stage(plan_at(plan), stacked_at(job_at(job).below).stage))
    return 0


def fold_fork(plan: int, job: int, step: int) -> int:
    """Put the image aside, so that several chains can start from it until the join."""
    push(plan_at(plan), job_at(job), copy_stage(plan_at(plan), plain_stage(plan_at(plan), job_at(job))))
    return 0


def fold_join(plan: int, job: int, step: int) -> int:
    """End a fork, and go on with the image that it has made."""
    top = pop(job_at(job))
    job_at(job).stage = top
    return 0


@helper
def _lay_over(reach: Any, canvas: Any, first: int, other: Any) -> None:
    """Set `reach` to lay the axis `other` over the axis `canvas`, from output index `first` on."""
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
    """Close the operand's chain, and add the instruction that reads it to the main image's stage."""
    plain_stage(plan_at(plan), job_at(job))
    reader, overlay = stage_at(pop(job_at(job))), _overlay_at(step)
    stage = stage_at(stage_for_program(plan_at(plan), job_at(job)))
    address = append_program(plan_at(plan), stage, step)
    _link_operand(stage, address, np.int64(_ARGUMENTS), reader, overlay.top, overlay.left)
    own = fragment_at(address)
    patch(address, np.int64(_AFTER_LINK), (own.y.low, own.y.high, own.x.low, own.x.high))
    own.channel_shift, stage.positional = overlay.channel_shift, 1
    return 0


@helper
def _start_filter(plan: Any, job: Any, step: int, kind: int, height: int, width: int) -> int:
    """The stage for a blur or a warp whose result has this size."""
    stage = stage_at(plain_stage(plan, job))
    resize(stage.y, height)
    resize(stage.x, width)
    stage.filter, stage.exact, stage.step = kind, 0, step
    return job.stage


@helper
def _read_within(stage: Any, top: int, left: int, bottom: int, right: int) -> None:
    """Have this part of the stage's input read, as far as it exists, and at least a pixel."""
    y, x = stage.y, stage.x
    top, left = min(max(top, 0), y.size - 1), min(max(left, 0), x.size - 1)
    rows = indices(y.start, y.direction, top, max(min(bottom, y.size), top + 1))
    grow_window(stage.input, rows, indices(x.start, x.direction, left, max(min(right, x.size), left + 1)))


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
    stage, blur = stage_at(job_at(job).stage), _blur_at(step)
    # Its settings are words of 4 bytes: the two radii, the weights along x, and those along y.
    x_taps, y_taps = 2 * blur.x_radius + 1, 2 * blur.y_radius + 1
    words = 2 + x_taps + y_taps
    settings = allocate(plan_at(plan), 4 * words)
    if plan_at(plan).is_full or not blur.x_radius | blur.y_radius:
        return 0
    pointer(settings, np.int32)[0], pointer(settings, np.int32)[1] = blur.x_radius, blur.y_radius
    _weigh(settings + 4 * 2, blur.x_radius, blur.x_sigma)
    _weigh(settings + 4 * (2 + x_taps), blur.y_radius, blur.y_sigma)
    stage = stage_at(_start_filter(plan_at(plan), job_at(job), step, np.int64(_BLUR), stage.y.length, stage.x.length))
    stage.footprint, stage.element, stage.settings = blur.footprint, blur.element, words
    append(plan_at(plan), stage, settings, 4 * words)
    append_program(plan_at(plan), stage, step)
    return 0


def footprint_of_blur(address: int) -> int:
    stage = stage_at(address)
    y, x, across, down = stage.y, stage.x, _blur_at(stage.step).x_radius, _blur_at(stage.step).y_radius
    _read_within(stage, y.used_low - down, x.used_low - across, y.used_high + down, x.used_high + across)
    return 0


def fold_warp(plan: int, job: int, step: int) -> int:
    warp, reader = _warp_at(step), 0
    if warp.has_operand:
        plain_stage(plan_at(plan), job_at(job))
        reader = pop(job_at(job))
    stage = stage_at(_start_filter(plan_at(plan), job_at(job), step, np.int64(_WARP), warp.height, warp.width))
    stage.footprint, stage.in_words, stage.settings = warp.footprint, warp.in_words, warp.settings
    address, zero = append_program(plan_at(plan), stage, step), np.int64(0)
    if warp.has_operand:
        _link_operand(stage, address, zero, stage_at(reader), zero, zero)
    start_next(plan_at(plan), job_at(job), stage.in_words != 0)
    return 0


@helper
def _span_of_warp(stage: Any, per_x: float, per_y: float, shift: float, size: int) -> tuple[int, int]:
    """The input indices that a line of the matrix gives over the used part of the canvas, and their neighbours."""
    y, x, warp = stage.y, stage.x, _warp_at(stage.step)
    left, right = per_x * (x.used_low - warp.width // 2), per_x * (x.used_high - 1 - warp.width // 2)
    top, bottom = per_y * (y.used_low - warp.height // 2), per_y * (y.used_high - 1 - warp.height // 2)
    error = (max(abs(left), abs(right)) + max(abs(top), abs(bottom)) + abs(shift) + size) * 2.0**-21  # float32's
    middle, margin = shift + size // 2, warp.affine_taps // 2 + 1 + error
    low = min(left, right) + min(top, bottom) + middle - margin
    high = max(left, right) + max(top, bottom) + middle + margin
    return math.floor(min(max(low, -1.0), 1e15)), math.ceil(min(max(high, -1.0), 1e15)) + 1


def footprint_of_warp(address: int) -> int:
    stage, warp = stage_at(address), _warp_at(stage_at(address).step)
    top, bottom, left, right = 0, stage.y.size, 0, stage.x.size
    if warp.affine_taps:
        top, bottom = _span_of_warp(stage, warp.y_per_x, warp.y_per_y, warp.y_shift, stage.y.size)
        left, right = _span_of_warp(stage, warp.x_per_x, warp.x_per_y, warp.x_shift, stage.x.size)
    _read_within(stage, top, left, bottom, right)
    return 0


def fold_operator(plan: int, job: int, step: int) -> int:
    """Another library's operator is a stage by itself, which makes a whole image from interleaved pixels."""
    memory, own, operator = plan_at(plan), job_at(job), _operator_at(step)
    reader = stage_at(plain_stage(memory, own))
    is_unreadable = image_at(reader.input).depth < 0 and not image_at(reader.input).is_packed
    source = start_next(memory, own, reader.y.step < 0 or reader.x.step < 0 or is_unreadable)
    reader = stage_at(source)
    image_at(reader.input).is_packed = 1
    address = new_stage(memory, reader.input, operator.height, operator.width)
    stage = stage_at(address)
    stage.footprint, stage.step, stage.kernel = operator.footprint, step, _OPERATOR + operator.operator
    stage.element, stage.is_packed = operator.element, 1
    stage.y.start, stage.y.size = visible(reader.y)[0], reader.y.length
    stage.x.start, stage.x.size = visible(reader.x)[0], reader.x.length
    if operator.blank >= 0:
        _enter_source(memory, own, operator.blank)
        _pad(memory, own, step + operator.program_offset)
        mean = pop(own)
        _measure(memory, source, stage_at(mean), step + operator.program_offset + operator.pad_bytes)
        stage_at(mean).is_mean = 1
        link(stage, append(memory, stage, step, np.int64(0)), np.int64(0), mean)
    own.stage = new_stage(memory, address, operator.height, operator.width)
    return 0


def footprint_of_operator(address: int) -> int:
    y, x = stage_at(address).y, stage_at(address).x
    grow_window(stage_at(address).input, (y.start, y.start + y.size), (x.start, x.start + x.size))
    return 0


def fold_finish(plan: int, job: int, step: int) -> int:
    """Lets a last operator write the result itself, where no copy is needed."""
    stage = stage_at(job_at(job).stage)
    if (
        image_at(stage.input).depth < 0
        or stage.filter | stage.border | stage.program | stage.cut | stage.element ^ stage.source_element
    ):
        return 0
    made, y, x = stage_at(stage.input), stage.y, stage.x
    is_whole = (
        y.length == made.y.length and x.length == made.x.length and not y.origin | x.origin and y.step == x.step == 1
    )
    if is_whole and made.kernel >= _OPERATOR and _finish_at(step).fits:
        job_at(job).stage = stage.input
    return 0


def fold_probe(plan: int, job: int, step: int) -> int:
    stage, found = stage_at(job_at(job).stage), _probed_at(_probe_at(step).address)
    found.stage, found.height, found.width = job_at(job).stage, stage.y.length, stage.x.length
    found.channels, found.element = stage.channels, stage.element
    return 0
