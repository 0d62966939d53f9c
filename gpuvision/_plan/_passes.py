"""The planner's compiled passes: folding the tape into stages, walking back to windows, and writing rows."""

from typing import Any

import numpy as np

from .._native._intrinsics import call, pointer, record_reader, row_at
from .._native._jit import helper, kernel
from .._native._libc import memcpy
from ..raw_kernels._table import HISTOGRAM_BINS, Border, Element, Filter, Statistic
from . import _step_layouts
from ._layouts import ENTRY, MEMORY_BYTES, PLAN, SHARED, StageKind
from ._stages import (
    IMAGE_BYTES,
    JOB_BYTES,
    crop,
    fragment_at,
    grow_window,
    image_at,
    indices,
    job_at,
    new_stage,
    plan_at,
    stage_at,
    step_at,
    visible,
)

_entry_at, _ENTRY_BYTES, _PLAN_BYTES = record_reader(ENTRY), ENTRY.itemsize, PLAN.itemsize
_cut_at = record_reader(_step_layouts.CUT)
_CONSTANT, _EDGE, _UINT16, _HISTOGRAM = map(int, (Border.CONSTANT, Border.EDGE, Element.UINT16, Statistic.HISTOGRAM))
_LINEAR, _TRIANGLE, _BLUR = map(int, (Filter.LINEAR, Filter.TRIANGLE, Filter.BLUR))
_GATHER, _RESAMPLE, _MOVE, _MEASURE, _BLUR_KERNEL, _, _, _, _OPERATOR = map(int, StageKind)

_RADII = {Filter.BOX: 0.5, Filter.SHARP_CUBIC: 2.0, Filter.CUBIC: 2.0, Filter.LANCZOS: 3.0}
RADII = np.array([_RADII.get(kind, 1.0) for kind in Filter])
_ELEMENT_BYTES = np.array([1, 1, 1, 2, 2, 2, 2, 4, 4, 4, 8, 8, 8])


@helper
def _find_input(axis: Any, kind: int, border: int) -> tuple[int, int]:
    """Along one axis, the range of the input that the output depends on. It also notes the canvas that is used."""
    low, high = visible(axis)
    if border and (low < axis.low or high > axis.high):
        if border == _CONSTANT:
            low = max(low, axis.low)
            high = max(min(high, axis.high), low)
        elif border == _EDGE:
            low, high = min(max(low, axis.low), axis.high - 1), max(min(high, axis.high), axis.low + 1)
        else:
            low, high = axis.low, axis.high
    if low == high:
        return axis.start, axis.start + 1
    axis.used_low, axis.used_high, size = low, high, axis.size
    if size != axis.resized and high - low == axis.resized and kind >= _TRIANGLE:
        low, high = 0, size
    elif size != axis.resized:
        scale = size / axis.resized
        support = RADII[kind] * (scale if kind >= _TRIANGLE and scale > 1.0 else 1.0)  # as the kernels' spans
        if kind < _LINEAR:
            support = scale / 2 + 2 + size * 2.0**-21  # allows for float32 index arithmetic
        low, high = (
            max(int((low + 0.5) * scale - support + 0.5), 0),
            min(int((high - 0.5) * scale + support + 0.5), size),
        )
    return indices(axis.start, axis.direction, low, high)


@helper
def _needed(reach: Any, canvas: Any) -> tuple[int, int]:
    """The other image's indices that the canvas shows, and at least one."""
    low, high = visible(canvas)
    low = min(max(low, reach.low), reach.high - 1)
    return indices(reach.start, reach.direction, low, max(min(high, reach.high), low + 1))


@helper
def _claim(address: int, reader: Any) -> None:
    """Note that the stage `reader` needs the image at `address`, so that it is made or read for the same job."""
    image = image_at(address)
    if image.depth >= 0:
        stage = stage_at(address)
        stage.job, stage.remaining = reader.job, max(stage.remaining, reader.remaining + 1)
    else:
        own = job_at(reader.job).source
        image.job_source = own if image.job_source in (0, own) else SHARED


@helper
def _lay_out(stage: Any, job: Any) -> None:
    """Give a stage scratch memory of its job, for only the part that is read. One frame may serve all the job's."""
    y, x, size = stage.y, stage.x, _ELEMENT_BYTES[stage.element]
    if stage.statistic:
        stage.channel_stride = 4 * HISTOGRAM_BINS if stage.statistic == _HISTOGRAM else 8
        stage.frame_bytes = stage.channel_stride * stage.channels + 64 & -64
    else:
        if stage.kernel < _OPERATOR:
            y.corner, x.corner = stage.top, stage.left
            crop(y, stage.top, stage.bottom - stage.top)
            crop(x, stage.left, stage.right - stage.left)
        line = (x.length + 3 & -4) * size  # a multiple of 4 pixels, for wide stores
        packed = stage.channels if stage.is_packed else 1
        stage.y_stride, stage.x_stride = line * packed, size * packed
        stage.channel_stride = size if stage.is_packed else line * y.length
        stage.frame_bytes = line * y.length * stage.channels + 63 & -64
        stage.origin = -y.corner * stage.y_stride - x.corner * stage.x_stride
    if stage.frames == 1 and job.frames > 1:
        stage.offset, job.shared_bytes = job.shared_bytes, job.shared_bytes + stage.frame_bytes
    else:
        stage.pool, stage.offset, job.frame_bytes = 1, job.frame_bytes, job.frame_bytes + stage.frame_bytes


@helper
def _finish(address: int) -> None:
    """Once all of a stage's readers are finished: give it memory and a kernel, and grow the windows that it reads."""
    stage = stage_at(address)
    job = job_at(stage.job)
    if stage.remaining:
        _lay_out(stage, job)
    else:
        memcpy(address, stage.job, MEMORY_BYTES)
        stage.pool = -1
    stage.next, job.first_stage = job.first_stage, address
    if stage.kernel < _OPERATOR and stage.filter < _LINEAR:
        stage.kernel = _MOVE if stage.exact else _MEASURE if stage.statistic else _GATHER
    elif stage.kernel < _OPERATOR:
        stage.kernel = _RESAMPLE if stage.filter < _BLUR else _BLUR_KERNEL + stage.filter - _BLUR
    rows, columns = _find_input(stage.y, stage.filter, stage.border), _find_input(stage.x, stage.filter, stage.border)
    if stage.footprint:
        call(stage.footprint, (address,))
    else:
        grow_window(stage.input, rows, columns)
    _claim(stage.input, stage)
    at = stage.program if stage.has_links else 0
    while at:
        fragment = fragment_at(at)
        if fragment.input:
            grow_window(fragment.input, _needed(fragment.y, stage.y), _needed(fragment.x, stage.x))
            _claim(fragment.input, stage)
        at = fragment.previous


@kernel
def make_plan(address: int) -> bool:
    """Fold the tape that follows the `PLAN` at `address`, and find the windows. False if that needs more memory."""
    plan = plan_at(address)
    plan.sources = address + _PLAN_BYTES
    plan.jobs = plan.sources + plan.source_count * IMAGE_BYTES
    entries = plan.jobs + plan.job_count * JOB_BYTES
    plan.free = entries + plan.entry_count * _ENTRY_BYTES
    for at in range(plan.jobs, entries, JOB_BYTES):
        job = job_at(at)
        job.source = plan.sources + job.source * IMAGE_BYTES
        job.stage = new_stage(plan, job.source, image_at(job.source).height, image_at(job.source).width)

    for number in range(plan.entry_count):
        entry = _entry_at(entries + number * _ENTRY_BYTES)
        for k in range(entry.count):
            own = plan.jobs + (entry.first_job + (pointer(entry.rows, np.int64)[k] if entry.rows else k)) * JOB_BYTES
            step = pointer(entry.steps, np.int64)[k] if entry.stride < 0 else entry.steps + k * entry.stride
            while step_at(step).fold and not plan.is_full:
                call(step_at(step).fold, (address, own, step))
                step += step_at(step).step_bytes
    if plan.is_full:
        return False

    deepest = 0
    for at in range(plan.jobs, entries, JOB_BYTES):
        last = stage_at(job_at(at).stage)
        last.job, deepest = at, max(deepest, last.depth)
    for depth in range(deepest, -1, -1):  # A stage is deeper than all that it reads.
        at = plan.newest
        while at:
            if stage_at(at).job and stage_at(at).depth == depth:
                _finish(at)
            at = stage_at(at).older
    return True


@helper
def origin_of(address: int, frame: int, first_pool: int, second_pool: int) -> int:
    """The address of element (0, 0, 0) in a frame of an image. An image of one frame serves for every frame."""
    image = image_at(address)
    origin, frame = image.origin, frame if image.frames > 1 else 0
    if image.depth >= 0 and stage_at(address).pool >= 0:
        origin += (second_pool if stage_at(address).pool else first_pool) + stage_at(address).offset
    return origin + (
        pointer(image.frame_offsets, np.int64)[frame] if image.frame_offsets else frame * image.frame_stride
    )


@helper
def _write_axis(row: Any, axis: Any, source_stride: int, target_stride: int) -> None:
    row.source_stride, row.target_stride = source_stride * axis.direction, target_stride
    row.size, row.resized, row.low, row.high = axis.size, axis.resized, axis.low, axis.high
    row.origin, row.step, row.length = axis.origin, axis.step, axis.length
    row.used_low, row.used_high = axis.used_low, axis.used_high


@helper
def _write_cut(cut: Any, stage: Any) -> None:
    if stage.cut:
        step = _cut_at(stage.cut)
        cut.piece_stride, cut.copy_stride, cut.copies = step.piece_stride, step.copy_stride, step.copies
        cut.height, cut.width, cut.across = step.height, step.width, stage.x.length // step.width
        cut.group_height, cut.group_width = step.group_height, step.group_width
    else:
        cut.copies = 0


@helper
def write_row(address: int, frame: int, first_pool: int, second_pool: int, out: int, program: int, start: int) -> None:
    """Write one frame of a stage as the row at `out`, and its program at `program`, its table's word `start`."""
    stage, row = stage_at(address), row_at(out)
    source, y, x = image_at(stage.input), stage.y, stage.x
    row.source = (
        origin_of(stage.input, frame, first_pool, second_pool) + y.start * source.y_stride + x.start * source.x_stride
    )
    row.target = (
        origin_of(address, frame, first_pool, second_pool) + y.corner * stage.y_stride + x.corner * stage.x_stride
    )
    _write_axis(row.y, y, source.y_stride, stage.y_stride)
    _write_axis(row.x, x, source.x_stride, stage.x_stride)
    _write_cut(row.cut, stage)
    row.source_channel_stride, row.target_channel_stride = source.channel_stride, stage.channel_stride
    row.source_element, row.target_element = stage.source_element, stage.statistic or stage.element
    row.source_channels, row.target_channels = stage.source_channels, stage.channels
    if stage.in_words:  # float32 carries 16 bits exactly.
        row.source_channel_stride = row.target_channel_stride = 2
        row.source_element = row.target_element = _UINT16
        row.source_channels = row.target_channels = _ELEMENT_BYTES[stage.element] // 2
    row.filter, row.border, row.frame = stage.filter, stage.border, frame
    row.settings, row.program_start, row.program_end = start, start + stage.settings, start + stage.program_bytes // 4

    at, end = stage.program, program + stage.program_bytes
    while at:
        own = fragment_at(at)
        at, end = own.previous, memcpy(end - own.size, own.address, own.size)
        if own.patch_at:
            words = pointer(end + own.patch_at, np.int32)
            words[0], words[1], words[2], words[3] = own.first, own.second, own.third, own.fourth
        if own.input:
            other, link = image_at(own.input), pointer(end + own.link_at, np.int64)
            link[0] = origin_of(own.input, frame, first_pool, second_pool) + own.channel_shift * other.channel_stride
            link[0] += own.y.start * other.y_stride + own.x.start * other.x_stride
            link[1], link[2] = other.y_stride * own.y.direction, other.x_stride * own.x.direction
            link[3], pointer(end + own.link_at, np.int32)[8] = other.channel_stride, other.element


@kernel
def frame_origin(address: int, frame: int, first_pool: int, second_pool: int) -> int:
    return origin_of(address, frame, first_pool, second_pool)
