"""Reading one element of any type, and float16's bits."""

from typing import Any

from ..._native._intrinsics import bits_float, float_bits, pointer
from ..._native._jit import helper
from ..._native._scalars import float32, float64, int8, int16, int32, int64, uint8, uint16, uint32, uint64
from ._codes import Element


@helper
def size_of(element: int) -> int:
    if element <= Element.INT8:
        return 1
    return 2 if element <= Element.BFLOAT16 else 4 if element <= Element.UINT32 else 8


# float16 is converted by hand: LLVM would call a library that Numba does not link on processors without F16C.
@helper
def float16_bits(value: Any) -> Any:
    bits = float_bits(value)
    size = bits & 0x7FFFFFFF
    normal = (size + 0xC8000FFF + (size >> 13 & 1) & 0xFFFFFFFF) >> 13
    subnormal = float_bits(bits_float(size) + float32(0.5)) & 0xFFFF
    finite = subnormal if size < 0x38800000 else normal
    return (finite if size < 0x47800000 else 0x7C00 if size <= 0x7F800000 else 0x7E00) | bits >> 16 & 0x8000


@helper
def float16_value(bits: Any) -> Any:
    size = bits & 0x7FFF
    normal = (size << 13) + (0x38000000 if size < 0x7C00 else 0x70000000)
    subnormal = float_bits(float32(int32(size)) * float32(2.0**-24))
    return bits_float((subnormal if size < 0x400 else normal) | (bits & 0x8000) << 16)


@helper
def load_integer(address: int, element: int) -> Any:
    if element == Element.BOOL:
        return int64(pointer(address, uint8)[0] != 0)
    if element == Element.UINT8:
        return int64(pointer(address, uint8)[0])
    if element == Element.INT8:
        return int64(pointer(address, int8)[0])
    if element == Element.UINT16:
        return int64(pointer(address, uint16)[0])
    if element == Element.INT16:
        return int64(pointer(address, int16)[0])
    if element == Element.INT32:
        return int64(pointer(address, int32)[0])
    if element == Element.UINT32:
        return int64(pointer(address, uint32)[0])
    return pointer(address, int64)[0]


@helper
def load_float(address: int, element: int) -> Any:
    if element == Element.FLOAT32:
        return pointer(address, float32)[0]
    if element == Element.FLOAT16:
        return float16_value(int64(pointer(address, uint16)[0]))
    if element == Element.BFLOAT16:
        return bits_float(int64(pointer(address, uint16)[0]) << 16)
    if element == Element.FLOAT64:
        return float32(pointer(address, float64)[0])
    if element == Element.UINT64:
        return float32(pointer(address, uint64)[0])
    return float32(load_integer(address, element))
