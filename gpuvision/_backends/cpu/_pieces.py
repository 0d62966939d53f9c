"""Storing lines of an image as parts of its tiles or patches, as table.cuh's `Cut` lays them out."""

from typing import Any

from ..._native._intrinsics import LANES, call, row_at
from ..._native._jit import helper
from ..._native._scalars import int64
from ..._native._vectors import Vector, vector_code


@vector_code
def _copy_floats(source: Vector, target: Vector) -> None:
    source.load(32, LANES).store(target)


@helper
def _piece_number(cut: Any, down: int, right: int) -> int:
    above, before = down - down % cut.group_height, right - right % cut.group_width
    return above * cut.across + before * cut.group_height + (down - above) * cut.group_width + right - before


def store_pieces(
    address: int, store: int, channels: int, top: int, count: int, planes: int, pitch: int, spare: int
) -> int:
    """Store `count` lines from `top` on, which lie in one line of pieces, by the routine `store`.

    Each plane, and each of those at `spare`, must have room for `LANES` more values than the lines have.
    """
    row = row_at(address)
    cut, line_bytes = row.cut, 4 * int64(row.x.length)
    down, width = top // cut.height, int64(cut.width)
    strides = row.x.target_stride, row.target_channel_stride
    for right in range(cut.across):
        target = row.target + _piece_number(cut, down, right) * cut.piece_stride
        target += (top - down * cut.height) * row.y.target_stride
        for copy in range(cut.copies):
            values = planes + 4 * right * width
            if count > 1 or cut.copies > 1:  # Its lines become one run, which storing may overwrite.
                for c in range(channels):
                    for line in range(count):
                        old, new = values + c * pitch + line * line_bytes, spare + c * pitch + 4 * line * width
                        for x in range(0, 4 * width, 4 * LANES):
                            _copy_floats(old + x, new + x)
                values = spare
            at = target + copy * cut.copy_stride
            call(store, (at, *strides, row.target_element, channels, count * width, values, pitch))
    return 0
