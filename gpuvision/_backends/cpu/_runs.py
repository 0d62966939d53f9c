"""Loading a run of pixels into one float32 plane per channel, and storing one from such planes.

The planar and packed-RGB cases have loops of their own, whose constant strides let them vectorise.
"""

from typing import Any

from ..._native._intrinsics import bytes_in, float_bits, pointer
from ..._native._jit import helper
from ..._native._scalars import float32, float64, int32, int64, uint8, uint16, uint32, uint64
from ._codes import Element
from ._elements import float16_bits, load_float
from ._indices import OUTSIDE


@helper
def _load(
    like: Any, source: int, stride: int, channel_stride: int, channels: int, n: int, planes: int, pitch: int
) -> int:
    size = bytes_in(like)
    if stride == 3 * size and channel_stride == size and channels == 3:
        values, red = pointer(source, like), pointer(planes, float32)
        green, blue = pointer(planes + pitch, float32), pointer(planes + 2 * pitch, float32)
        for i in range(n):
            r, g, b = values[3 * i], values[3 * i + 1], values[3 * i + 2]
            red[i], green[i], blue[i] = float32(r), float32(g), float32(b)
        return 0
    for c in range(channels):
        address, plane = source + c * channel_stride, pointer(planes + c * pitch, float32)
        values = pointer(address, like)
        if stride == size:
            for i in range(n):
                plane[i] = float32(values[i])
        elif stride == 4 * size:
            for i in range(n):
                plane[i] = float32(values[4 * i])
        else:
            for i in range(n):
                plane[i] = float32(pointer(address + i * stride, like)[0])
    return 0


def load_bytes(
    at: int, stride: int, c_stride: int, element: int, channels: int, n: int, planes: int, pitch: int
) -> int:
    return _load(uint8(0), at, stride, c_stride, channels, n, planes, pitch)


def load_floats(
    at: int, stride: int, c_stride: int, element: int, channels: int, n: int, planes: int, pitch: int
) -> int:
    return _load(float32(0), at, stride, c_stride, channels, n, planes, pitch)


def load_any(at: int, stride: int, c_stride: int, element: int, channels: int, n: int, planes: int, pitch: int) -> int:
    for c in range(channels):
        plane = pointer(planes + c * pitch, float32)
        for i in range(n):
            plane[i] = load_float(at + c * c_stride + i * stride, element)
    return 0


def gather(
    line: int,
    stride: int,
    c_stride: int,
    element: int,
    channels: int,
    column_map: int,
    first: int,
    end: int,
    width: int,
    planes: int,
    pitch: int,
) -> int:
    """Load all of a line but columns [first, end), one pixel at a time."""
    columns = pointer(column_map, int32)
    for c in range(channels):
        source, plane = line + c * c_stride, pointer(planes + c * pitch, float32)
        for start, stop in ((int64(0), first), (end, width)):
            for x in range(start, stop):
                if columns[x] != OUTSIDE:
                    at = source + columns[x] * stride
                    plane[x] = float32(pointer(at, uint8)[0]) if element == Element.UINT8 else load_float(at, element)
    return 0


@helper
def _store(like: Any, target: int, stride: int, c_stride: int, channels: int, n: int, planes: int, pitch: int) -> int:
    """The values are ones that the target type holds, since the program ends by rounding to it."""
    size = bytes_in(like)
    if stride == 3 * size and c_stride == size and channels == 3:
        values, red = pointer(target, like), pointer(planes, float32)
        green, blue = pointer(planes + pitch, float32), pointer(planes + 2 * pitch, float32)
        for i in range(n):
            r, g, b = red[i], green[i], blue[i]
            if size == 4:
                values[3 * i], values[3 * i + 1], values[3 * i + 2] = r, g, b
            else:
                values[3 * i], values[3 * i + 1], values[3 * i + 2] = int32(r), int32(g), int32(b)
        return 0
    for c in range(channels):
        address, plane = target + c * c_stride, pointer(planes + c * pitch, float32)
        for i in range(n if stride == size else 0):
            if size == 4:
                pointer(address, like)[i] = plane[i]
            else:
                pointer(address, like)[i] = int32(plane[i])
        for i in range(0 if stride == size else n):
            if size == 4:
                pointer(address + i * stride, like)[0] = plane[i]
            else:
                pointer(address + i * stride, like)[0] = int32(plane[i])
    return 0


def store_floats(
    at: int, stride: int, c_stride: int, element: int, channels: int, n: int, planes: int, pitch: int
) -> int:
    return _store(float32(0), at, stride, c_stride, channels, n, planes, pitch)


def store_8(at: int, stride: int, c_stride: int, element: int, channels: int, n: int, planes: int, pitch: int) -> int:
    return _store(uint8(0), at, stride, c_stride, channels, n, planes, pitch)


def store_16(at: int, stride: int, c_stride: int, element: int, channels: int, n: int, planes: int, pitch: int) -> int:
    for c in range(channels):
        plane = pointer(planes + c * pitch, float32)
        if element == Element.FLOAT16:
            for i in range(n):
                plane[i] = float32(int32(float16_bits(plane[i])))
        elif element == Element.BFLOAT16:
            for i in range(n):
                plane[i] = float32(int32(float_bits(plane[i]) >> 16))
    return _store(uint16(0), at, stride, c_stride, channels, n, planes, pitch)


def store_wide(
    at: int, stride: int, c_stride: int, element: int, channels: int, n: int, planes: int, pitch: int
) -> int:
    for c in range(channels):
        for i in range(n):
            value, address = pointer(planes + c * pitch, float32)[i], at + c * c_stride + i * stride
            if element == Element.FLOAT64:
                pointer(address, float64)[0] = value
            elif element == Element.UINT64:
                pointer(address, uint64)[0] = uint64(value)
            elif element == Element.INT64:
                pointer(address, int64)[0] = int64(value)
            else:
                pointer(address, uint32)[0] = int64(value)
    return 0


LOADERS = {Element.UINT8: load_bytes, Element.FLOAT32: load_floats}
STORERS = {
    Element.FLOAT32: store_floats,
    **dict.fromkeys([Element.BOOL, Element.UINT8, Element.INT8], store_8),
    **dict.fromkeys([Element.UINT16, Element.INT16, Element.FLOAT16, Element.BFLOAT16], store_16),
}
