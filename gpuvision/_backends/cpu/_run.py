"""Running jobs on the CPU. A thread decodes a sample and runs all its stages while it is in cache."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import int64, typeof

from ..._errors import DecodeError
from ..._plan._layouts import IMAGE, JOB, SHARED, STAGE, Kernel
from ..._plan._passes import write_one_row
from ..._plan._planner import Plan
from ..._plan._rows import one_by_one, tape_of
from ..._plan._sources import Pixels, Source, Sources, read_on_host
from ..._plan._tape import Job, Step, Tape
from ..._threads import for_each
from ...interop._dtypes import UINT8
from ...interop._host_memory import BYTES_HEADER, address_of
from ...raw_kernels._table import ROW, Element
from . import _routines
from ._bytes import as_bit_operations, as_fill, map_runs
from ._move import move
from ._normalizing import as_normalization
from ._place import DONE, place
from ._resample import resample_bytes, resample_floats


def _reader(layout: Any, *names: str) -> Any:
    """What unpacks these fields of a record, which are in its order. "a.b" is a field of a field."""
    codes, end = "=", 0
    for name in names:
        field, at = layout, 0
        for part in name.split("."):
            field, at = field.fields[part][0], at + field.fields[part][1]
        codes, end = f"{codes}{at - end}x{'q' if field.itemsize == 8 else 'i'}", at + field.itemsize
    return struct.Struct(codes).unpack_from


_read_job = _reader(JOB, "frames", "first_stage", "shared_bytes", "frame_bytes")
_read_stage = _reader(STAGE, "next", "kernel", "program_bytes", "pool", "offset", "frame_bytes")
_read_row = _reader(
    *(ROW, "y.used_low", "y.used_high", "x.target_stride", "x.used_low", "x.used_high", "filter", "border"),
    *("source_element", "target_element", "source_channels", "target_channels"),
)
_GROUP, _ROW_BYTES = list(IMAGE.names or ()).index("group"), ROW.itemsize
_GATHER, _RESAMPLE, _MOVE, _MEASURE = map(int, (Kernel.GATHER, Kernel.RESAMPLE, Kernel.MOVE, Kernel.MEASURE))
_UINT8, _INT8, _FLOAT32 = map(int, (Element.UINT8, Element.INT8, Element.FLOAT32))


def run(jobs: Sequence[Job]) -> dict[int, Exception]:
    """Fill every job's target. Returns the errors of the images that could not be decoded, by their numbers."""
    plan, errors = Plan(tape_of(jobs)), {}
    groups: dict[int, list[int]] = {}
    for number, source in enumerate(plan.jobs()["source"].tolist()):
        groups.setdefault(source, []).append(number)
    unread: dict[int, list[tuple[Source, int, int]]] = {}
    readers = plan.sources()[:, _GROUP].tolist()
    for source, first in plan.tape.sources.items():
        for row in range(0 if source.is_in_place else len(source.files) if type(source) is Sources else 1):  # type: ignore[arg-type]
            unread.setdefault(readers[first + row], []).append((source, first + row, row))

    def run_group(group: int) -> None:
        try:
            held = [_read(plan, *each) for each in unread.get(group, ())]
        except DecodeError as error:
            errors.update(dict.fromkeys(groups[group], error))
            return
        for number in groups[group]:
            _run_job(plan, number, threaded=plan.tape.job_count == 1)
        del held

    try:
        shared = [_read(plan, *each) for each in unread.get(SHARED, ())]
    except DecodeError:  # Only by themselves do the jobs show which of them need it.
        return {number: error for number, job in enumerate(one_by_one(jobs)) for error in run([job]).values()}
    for_each(run_group, list(groups))
    plan.release()
    del shared
    return {**errors}


def run_one(source: Source, steps: Sequence[Step], target: Pixels) -> None:
    tape = Tape()
    tape.add_job(source, steps, target)
    plan = Plan(tape)
    held = None
    if tape.source_count > 1 or not source.is_in_place:
        held = [_read(plan, each, number, 0) for each, number in tape.sources.items() if not each.is_in_place]
    _run_job(plan, 0, threaded=True)
    plan.release()
    del held


def _read(plan: Plan, source: Source, number: int, row: int) -> Pixels:
    window = plan.window(number)
    pixels = read_on_host(source.files.file_of(row), window) if type(source) is Sources else source.read(window)  # type: ignore[union-attr]
    plan.place(number, pixels)
    return pixels


def _run_job(plan: Plan, number: int, threaded: bool) -> None:
    frames, first, shared_bytes, frame_bytes = _read_job(plan.memory, plan.job_offset(number))
    if frames == 1 and not frame_bytes:
        _, kernel, program_bytes, _, _, _ = _read_stage(plan.memory, first - plan.address)
        _run_stage(first, kernel, program_bytes, 0, 0, 0)
        return
    shared = np.empty(shared_bytes + 64, UINT8)

    def run_frame(frame: int, is_shared: bool = False) -> None:
        scratch, address = shared if is_shared else np.empty(frame_bytes + 64, UINT8), first
        pools = address_of(shared) + 63 & -64, address_of(scratch) + 63 & -64
        while address:
            following, kernel, program_bytes, pool, offset, size = _read_stage(plan.memory, address - plan.address)
            if (pool == 0) == is_shared:
                if kernel == _MEASURE:
                    ctypes.memset(pools[pool] + offset, 0, size)
                _run_stage(address, kernel, program_bytes, frame, *pools)
            address = following

    if shared_bytes:
        run_frame(0, True)
    if threaded and frames > 1:
        for_each(run_frame, range(frames))
    else:
        for frame in range(frames):
            run_frame(frame)


def _run_stage(address: int, kernel: int, program_bytes: int, frame: int, first_pool: int, second_pool: int) -> None:
    row, program = bytes(_ROW_BYTES), bytes(program_bytes)  # New ones, so they may be written to.
    write_one_row(address, frame, first_pool, second_pool, id(row) + BYTES_HEADER, id(program) + BYTES_HEADER)
    top, bottom, x_stride, left, right, kind, border, given, made, given_channels, channels = _read_row(row)
    if kernel == _GATHER and given == made == _UINT8 and not (kind or border):
        operations = as_bit_operations(program)
        if operations is not None and map_runs(row, *operations):
            return
    is_byte_plane = kernel == _GATHER and channels == given_channels == 1 and given == made <= _INT8
    if kernel == _MOVE:
        done = move(row, program)
    elif is_byte_plane and (fill := as_fill(program, border)) is not None:
        done = move(row, fill)
    elif kernel == _RESAMPLE and top < bottom and left < right:
        is_plain = x_stride == 4 and made == _FLOAT32 and given == _UINT8 and not border
        numbers = as_normalization(program, channels) if is_plain else b""
        done = _resize(row, program, numbers, bottom - top, right - left, given_channels, given == _UINT8)
    else:
        done = _place(row, program, 0, 0)
    if not done:
        raise MemoryError(f"out of memory for a {bottom - top}x{right - left} image")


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
