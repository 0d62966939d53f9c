"""Gathering a plan's stages into few launches, and writing their table. It is compiled."""

from typing import Any

import numpy as np

from ..._native._intrinsics import pointer, record_reader
from ..._native._jit import helper, kernel
from ..._native._libc import memset
from ..._plan._layouts import StageKind
from ..._plan._passes import RADII, write_row
from ..._plan._stages import JOB_BYTES, fragment_at, image_at, job_at, plan_at, stage_at
from ...raw_kernels._kernel import MAX_BLOCKS, THREADS
from ...raw_kernels._table import RESIZING, ROW, Element, Filter, Op

# The builds of a kernel: with the commonest instructions, with all, and with all for rows that are stored as pieces.
BASIC, ALL_OPS, CUTS = range(3)

# `table` and `resizings` are where its rows, and what `resize_rgb` needs besides, lie in what is uploaded.
LAUNCH = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("kernel", "rows", "variant", "blocks_per_row", "table", "resizings", "weight_words", "first_stage"),
            *("last_stage", "tuned_rows", "resizes"),
        )
    ]
)
_launch_at, _LAUNCH_BYTES, _ROW_BYTES = record_reader(LAUNCH), LAUNCH.itemsize, ROW.itemsize
_resizing_at, _RESIZING_BYTES = record_reader(RESIZING), RESIZING.itemsize

_GATHER, _RESAMPLE, _MOVE, _MEASURE, _BLUR, _WARP, _CROP_RGB, _RESIZE_RGB, _OPERATOR = map(int, StageKind)
_UINT8, _LINEAR, _TRIANGLE, _CLAMP = map(int, (Element.UINT8, Filter.LINEAR, Filter.TRIANGLE, Op.CLAMP))
# Sets, as a bit for each member.
_TUNED_TARGETS = sum(1 << each for each in (Element.UINT8, Element.FLOAT16, Element.BFLOAT16, Element.FLOAT32))
_ON_ONE_VALUE = sum(1 << op for op in Op if op <= Op.TO_BOOL or Op.CLAMP <= op <= Op.POWER)

# These only size the grid: a row's blocks loop until the row is done, however many there are.
_PIXELS_PER_THREAD = {
    StageKind.GATHER: 16,
    StageKind.CROP_RGB: 32,
    StageKind.MOVE: 8,
    StageKind.MEASURE: 32,
    StageKind.WARP: 4,
}
_PIXELS_PER_BLOCK = np.array([THREADS * _PIXELS_PER_THREAD.get(each, 0) for each in StageKind])
_TILE = 32

# A warp of `resize_rgb` makes a tile of 32 columns, in steps of 4 lines. With the most, 224 x 224 pixels are 7 blocks.
_STEP_LINES, _MOST_TILE_LINES = 4, 28
_WARPS_TO_FILL_A_GPU = 4096


@helper
def _ops_in(stage: Any) -> int:
    """Of a stage of `gather` or `resample`."""
    at, ops = stage.program, 0
    while at:
        fragment, word = fragment_at(at), 0
        words = pointer(fragment.address, np.int32)
        while 4 * word < fragment.size:
            ops, word = ops | 1 << words[word], word + 2 + words[word + 1]
        at = fragment.previous
    return ops


@helper
def _can_tabulate(stage: Any) -> bool:
    """Whether a table for each of the three channels can stand for its program."""
    return stage.channels == 3 and not _ops_in(stage) & ~_ON_ONE_VALUE and _TUNED_TARGETS >> stage.element & 1 != 0


@helper
def _suits_tuned(stage: Any) -> bool:
    """Whether a kernel for uint8 RGB can run it. Only `resize_rgb` also runs programs that no table can stand for."""
    if stage.kernel > _RESAMPLE or stage.source_element != _UINT8 or stage.source_channels != 3 or stage.border:
        return False
    if stage.filter >= _LINEAR:
        return stage.channels <= 4
    is_crop = stage.x.size == stage.x.resized and stage.y.size == stage.y.resized
    return is_crop and not stage.cut and _can_tabulate(stage)


@helper
def _weight_words(axis: Any, kind: int) -> int:
    """As weights.cuh lays them out, for the most taps that filters.cuh can give."""
    widening = max(axis.size / axis.resized, 1.0) if kind >= _TRIANGLE else 1.0
    return axis.length * (2 + min(int(2 * RADII[kind] * widening) + 2, axis.size))


@helper
def _tile_lines(stage: Any, rows: int) -> int:
    """For `resize_rgb`, in a launch of `rows`.

    Tall tiles share the most source lines. Short ones spread a small batch, or a large photo, over the whole GPU.
    """
    if stage.filter < _TRIANGLE and stage.y.size > 8 * stage.y.resized:
        return 1  # Without antialiasing, most source lines between two output lines are not needed.
    shrink = stage.x.size / stage.x.resized * (stage.y.size / stage.y.resized)
    to_fill = -(-stage.y.length * -(-stage.x.length // _TILE) * rows // _WARPS_TO_FILL_A_GPU)
    if to_fill < _STEP_LINES and shrink > 16:  # Part of a step idles lanes, but only in the cheaper pass.
        return max(to_fill, 1)
    lines = min(to_fill, int(8 * _MOST_TILE_LINES / shrink), _MOST_TILE_LINES)
    return max(-(-lines // _STEP_LINES), 1) * _STEP_LINES


@helper
def _blocks_for(stage: Any, kind: int, rows: int) -> int:
    height, width = stage.y.length, stage.x.length
    if _PIXELS_PER_BLOCK[kind]:
        return -(-height * width // _PIXELS_PER_BLOCK[kind])
    if kind == _RESIZE_RGB:
        return -(-height // _tile_lines(stage, rows) * -(-width // _TILE) // (THREADS // 32))
    return -(-height // _TILE) * -(-width // _TILE) * -(-stage.channels // 4)


@helper
def _after_inputs(stage: Any) -> tuple[int, int]:
    """The first launch after those of all that it reads, and a source among those that has failed, or 0."""
    place, failed, image, at = 0, 0, stage.input, stage.program if stage.has_links else 0
    while True:
        if image and image_at(image).depth >= 0:
            place = max(place, stage_at(image).launch + 1)
        elif image and image_at(image).has_failed:
            failed = image
        if not at:
            return place, failed
        image, at = fragment_at(at).input, fragment_at(at).previous


@helper
def _join_launch(stage: Any, launches: int, count: int) -> int:
    """Put it in the first launch that can run it after its inputs. Returns the new number of launches."""
    place = _after_inputs(stage)[0]
    while place < count:
        other = _launch_at(launches + 2 * place * _LAUNCH_BYTES)
        # `resample` does all that `gather` does.
        is_able = other.kernel == stage.kernel or max(other.kernel, stage.kernel) <= _RESAMPLE
        if is_able and (other.variant == CUTS) == (stage.cut != 0):
            break
        place += 1
    launch = _launch_at(launches + 2 * place * _LAUNCH_BYTES)
    stage.launch, launch.kernel, launch.rows = place, max(launch.kernel, stage.kernel), launch.rows + stage.frames
    launch.variant = CUTS if stage.cut else BASIC
    if _suits_tuned(stage):
        launch.tuned_rows, launch.resizes = launch.tuned_rows + stage.frames, launch.resizes | (stage.filter >= _LINEAR)
    return max(count, place + 1)


@helper
def _enter_launch(address: int, launches: int) -> None:
    """Each launch is a pair: the second has the rows for a tuned kernel."""
    stage = stage_at(address)
    at = launches + 2 * stage.launch * _LAUNCH_BYTES
    general = _launch_at(at)
    if general.tuned_rows and _suits_tuned(stage):  # A row that needs no resize shares the launch of those that do.
        at += _LAUNCH_BYTES
        _launch_at(at).kernel = stage.kernel = _RESIZE_RGB if general.resizes else _CROP_RGB
    launch = _launch_at(at)
    if launch.last_stage:
        stage_at(launch.last_stage).next_in_launch = address
    launch.first_stage, launch.last_stage, launch.rows = (
        launch.first_stage or address,
        address,
        launch.rows + stage.frames,
    )
    if launch.kernel == _RESIZE_RGB:
        needs_all_ops = not _can_tabulate(stage)
    elif launch.kernel <= _RESAMPLE:
        needs_all_ops = _ops_in(stage) >> _CLAMP != 0
    else:
        needs_all_ops = _MEASURE <= launch.kernel <= _WARP
    launch.variant = max(launch.variant, CUTS if stage.cut else ALL_OPS if needs_all_ops else BASIC)


@helper
def _blocks_per_row(launch: Any) -> int:
    at, most, total = launch.first_stage, 0, 0
    while at:
        blocks = _blocks_for(stage_at(at), launch.kernel, launch.rows)
        at, most, total = stage_at(at).next_in_launch, max(most, blocks), total + blocks * stage_at(at).frames
    # One huge image among small ones must not give every row a huge share of idle blocks.
    return min(most, 4 * total // launch.rows + 1, MAX_BLOCKS // launch.rows, 2**20)


@kernel
def schedule(address: int, launches: int, most: int) -> tuple[int, int, int, int, int, int]:
    """Choose launches for the jobs whose sources have not failed, and give their stages their scratch memory.

    Those with the most still to come choose first, so the longest chain sets the launches and the others fit in.
    Returns the number of records used at `launches`, or -1 if `most` are too few; the bytes of plain and of zeroed
    scratch; where the programs start and end in the table; and the number of jobs that failed.
    """
    plan, count, longest, failures = plan_at(address), 0, 0, 0
    end = plan.jobs + plan.job_count * JOB_BYTES
    memset(launches, 0, most * _LAUNCH_BYTES)
    for own in range(plan.jobs, end, JOB_BYTES):
        job, at = job_at(own), job_at(own).first_stage
        while at:
            job.failed_source = job.failed_source or _after_inputs(stage_at(at))[1]
            at, longest = stage_at(at).next, max(longest, stage_at(at).remaining)
        failures += job.failed_source != 0
    for is_placing in (True, False):
        for remaining in range(longest, -1, -1):
            for own in range(plan.jobs, end, JOB_BYTES):
                at = 0 if job_at(own).failed_source else job_at(own).first_stage
                while at:
                    if stage_at(at).remaining == remaining and is_placing:
                        if 2 * count + 2 > most:
                            return -1, 0, 0, 0, 0, 0
                        count = _join_launch(stage_at(at), launches, count)
                    elif stage_at(at).remaining == remaining:
                        _enter_launch(at, launches)
                    at = stage_at(at).next
        for place in range(count if is_placing else 0):
            launch = _launch_at(launches + 2 * place * _LAUNCH_BYTES)
            # Two launches that each leave the GPU half empty would cost more than a tuned kernel saves.
            launch.tuned_rows, launch.rows = 4 * launch.tuned_rows >= 3 * launch.rows, 0

    plain = zeroed = table = programs = 0
    for number in range(2 * count):
        launch = _launch_at(launches + number * _LAUNCH_BYTES)
        if launch.rows and launch.kernel < _OPERATOR:
            launch.blocks_per_row, launch.table = _blocks_per_row(launch), table
            launch.resizings = table + launch.rows * _ROW_BYTES
            table = launch.resizings + _RESIZING_BYTES * launch.rows * (launch.kernel == _RESIZE_RGB)
        at = launch.first_stage
        while at:
            stage = stage_at(at)
            at, programs = stage.next_in_launch, programs + (stage.program_bytes + 7 & -8) * stage.frames
            if launch.kernel >= _OPERATOR and stage.has_links:  # The means of a call are its tensor of parameters.
                mean = stage_at(fragment_at(stage.program).input)
                mean.pool, mean.offset, mean.frame_stride, plain = 0, plain, 4, plain + 4 * mean.frames
        at = launch.first_stage
        while at:
            stage = stage_at(at)
            at = stage.next_in_launch
            if stage.pool >= 0 and stage.statistic:
                stage.pool, stage.offset, stage.frame_stride = 1, zeroed, stage.frame_bytes
                zeroed += stage.frames * stage.frame_bytes
            elif stage.pool >= 0 and not stage.is_mean:
                stage.pool, stage.offset, stage.frame_stride = 0, plain + 63 & -64, stage.frame_bytes
                plain = stage.offset + stage.frames * stage.frame_bytes
    return 2 * count, plain, zeroed, table + 15 & -16, (table + 15 & -16) + programs, failures


@kernel
def write_table(launches: int, count: int, plain: int, zeroed: int, out: int, programs: int) -> None:
    """`programs` is where those start in `out`."""
    used = 0
    for number in range(count):
        launch = _launch_at(launches + number * _LAUNCH_BYTES)
        at, row = launch.first_stage if launch.kernel < _OPERATOR else 0, 0
        while at:
            stage = stage_at(at)
            for frame in range(stage.frames):
                write_row(
                    at, frame, plain, zeroed, out + launch.table + row * _ROW_BYTES, out + programs + used, used // 4
                )
                if launch.kernel == _RESIZE_RGB:
                    resizing = _resizing_at(out + launch.resizings + row * _RESIZING_BYTES)
                    resizing.weights[0] = launch.weight_words
                    resizing.weights[1] = launch.weight_words + _weight_words(stage.x, stage.filter)
                    launch.weight_words = resizing.weights[1] + _weight_words(stage.y, stage.filter)
                    resizing.tile_lines, resizing.is_tabulated = _tile_lines(stage, launch.rows), _can_tabulate(stage)
                row, used = row + 1, used + (stage.program_bytes + 7 & -8)  # `move` reads 8-byte fills.
            at = stage.next_in_launch
