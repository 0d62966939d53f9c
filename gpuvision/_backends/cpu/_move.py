"""Stages whose values a float32 cannot carry, as in move.cu."""

from typing import Any

from ..._native._intrinsics import bytes_in, free, malloc, pointer, row_at, wide_at
from ..._native._jit import helper
from ..._native._scalars import float64, int64, uint8, uint16, uint32, uint64
from ._codes import Border, Element
from ._elements import load_integer, size_of
from ._indices import OUTSIDE, map_axis, map_bytes
from ._pointwise import clamp
from ._slots import DONE, OUT_OF_MEMORY


@helper
def _saturated(value: float, element: int) -> Any:
    if element == Element.BOOL:
        return int64(value != 0.0)
    half = float64(uint64(1) << uint64(8 * size_of(element) - 1))
    if element in (Element.INT8, Element.INT16, Element.INT32, Element.INT64):
        return int64(clamp(value, -half, half * (1.0 - 2.0**-53)))
    return int64(uint64(clamp(value, 0.0, 2.0 * half * (1.0 - 2.0**-53))))


@helper
def _convert(source: int, source_element: int, target: int, element: int) -> None:
    value = load_integer(source, source_element)
    if source_element == Element.FLOAT64:
        if element != Element.FLOAT64:
            value = _saturated(pointer(source, float64)[0], element)
    elif element == Element.FLOAT64:
        pointer(target, float64)[0] = float64(uint64(value)) if source_element == Element.UINT64 else float64(value)
        return
    size = size_of(element)
    if size == 8:
        pointer(target, int64)[0] = value
    elif size == 4:
        pointer(target, uint32)[0] = value
    elif size == 2:
        pointer(target, uint16)[0] = value
    else:
        pointer(target, uint8)[0] = int64(value != 0) if element == Element.BOOL else value


@helper
def _copy_plane(like: Any, row: Any, lines: Any, columns: Any, source: int, target: int, fill: Any) -> None:
    """A channel whose type stays, into packed lines. Masks are mostly runs of fill and repeated lines."""
    width, size = row.x.length, bytes_in(like)
    first, end = 0, int64(width)
    while first < end and columns[first] == OUTSIDE:
        first += 1
    while first < end and columns[end - 1] == OUTSIDE:
        end -= 1
    for y in range(row.y.length):
        new, line = pointer(target + y * row.y.target_stride, like), source + lines[y] * row.y.source_stride
        if y and lines[y] == lines[y - 1]:
            above = pointer(target + (y - 1) * row.y.target_stride, like)
            for x in range(width):
                new[x] = above[x]
            continue
        for x in range(width if lines[y] == OUTSIDE or end - first < width else 0):
            new[x] = fill
        if lines[y] != OUTSIDE and row.x.source_stride == size:
            old = pointer(line, like)
            for x in range(first, end):
                new[x] = old[columns[x]]
        elif lines[y] != OUTSIDE:
            for x in range(first, end):
                new[x] = pointer(line + columns[x] * row.x.source_stride, like)[0]


def move(address: int, program: int, routines: int) -> int:
    row = row_at(address)
    kind, border = int64(row.filter), int64(row.border)
    source_element, target_element = int64(row.source_element), int64(row.target_element)
    memory = malloc(map_bytes(row.x, kind) + map_bytes(row.y, kind))
    if not memory:
        return OUT_OF_MEMORY
    columns = map_axis(row.x, border, kind, memory)
    lines = map_axis(row.y, border, kind, memory + map_bytes(row.x, kind))
    x_stride, target_stride, width = row.x.source_stride, row.x.target_stride, row.x.length
    size = size_of(target_element)
    copies = source_element == target_element and target_stride == size and size in (1, 8)
    for c in range(row.target_channels if copies else 0):
        source, target = row.source + c * row.source_channel_stride, row.target + c * row.target_channel_stride
        bits = wide_at(program + 4 * row.program_start + 8 * c) if border == Border.CONSTANT else 0
        if size == 1:
            _copy_plane(uint8(0), row, lines, columns, source, target, uint8(bits))
        else:
            _copy_plane(int64(0), row, lines, columns, source, target, bits)
    for y in range(0 if copies else row.y.length):
        for c in range(row.target_channels):
            fill, line_outside = program + 4 * row.program_start + 8 * c, lines[y] == OUTSIDE
            line = row.source + lines[y] * row.y.source_stride + c * row.source_channel_stride
            target = row.target + y * row.y.target_stride + c * row.target_channel_stride
            for x in range(width):
                source = fill if line_outside or columns[x] == OUTSIDE else line + columns[x] * x_stride
                _convert(source, source_element, target + x * target_stride, target_element)
    free(memory)
    return DONE
