"""Pointwise programs: what casting and normalizing mean, as instructions that both back ends run."""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ..interop._dtypes import BOOL, FLOATS, is_bfloat16
from ..raw_kernels._table import Op
from ._packing import packer


def instruction(op: int, *floats: Any, integers: Sequence[Any] = ()) -> Any:
    """Bytes, or `RowBytes` if any argument is a column."""
    return _packer(len(integers), len(floats))(op, len(integers) + len(floats), *integers, *floats)


@lru_cache(maxsize=256)
def _packer(integers: int, floats: int) -> Callable[..., Any]:
    return packer("i" * (2 + integers) + "f" * floats)


@cache
def brightest(dtype: np.dtype) -> int:
    """The value of white."""
    return 1 if dtype in FLOATS or dtype == BOOL else int(np.iinfo(dtype).max)


@cache
def quantize(dtype: np.dtype, rounding: Op = Op.TRUNCATE) -> bytes:
    """What storing as `dtype` does to a value. It ends each step, so fusing steps changes no bit."""
    if dtype == BOOL:
        return instruction(Op.TO_BOOL)
    if dtype in FLOATS:
        return b"" if dtype.itemsize > 2 else instruction(Op.TO_BFLOAT16 if is_bfloat16(dtype) else Op.TO_FLOAT16)
    return instruction(rounding, np.iinfo(dtype).min, _highest(dtype))


def _highest(dtype: np.dtype) -> float:
    """The largest float32 that an integer type holds."""
    highest = np.float32(np.iinfo(dtype).max)
    return float(np.nextafter(highest, np.float32(0)) if int(highest) > np.iinfo(dtype).max else highest)


@cache
def clip(dtype: np.dtype) -> bytes:
    """Store as `dtype`, between black and white."""
    if dtype in FLOATS or dtype == BOOL:
        return instruction(Op.CLAMP, 0, 1) + quantize(dtype)
    return instruction(Op.TRUNCATE, 0, _highest(dtype))


@cache
def rescale(source: np.dtype, target: np.dtype) -> bytes:
    """Cast so that white stays white."""
    if source == target:
        return b""
    if source in FLOATS:
        # Just under max + 1, so that each level gets an equal share of [0, 1] and 1.0 does not overflow.
        factor = brightest(target) + 0.999 if target not in FLOATS else 1.0
        product = quantize(source) if target.itemsize == 1 else b""  # 65535 would overflow float16.
        return (instruction(Op.MULTIPLY, factor) + product if factor != 1 else b"") + quantize(target)
    if target in FLOATS:
        # torchvision rounds to the target first. For uint16 to float16 that overflows, so we do not follow it there.
        first = quantize(target) if source.itemsize > 1 and is_bfloat16(target) else b""
        return first + instruction(Op.MULTIPLY, 1 / brightest(source)) + quantize(target)
    shift = brightest(target).bit_length() - brightest(source).bit_length()
    return instruction(Op.MULTIPLY, 2.0**shift) + quantize(target, Op.FLOOR)


@lru_cache(maxsize=256)
def normalize(mean: tuple[float, ...], std: tuple[float, ...], dtype: np.dtype) -> bytes:
    rounded = quantize(dtype)
    if rounded:  # A 16-bit image is normalized with 16-bit statistics.
        mean, std = (tuple(np.array(values).astype(dtype).astype(float)) for values in (mean, std))
    return instruction(Op.SUBTRACT, *mean) + rounded + instruction(Op.DIVIDE, *std) + rounded


def instructions_in(program: bytes) -> Iterator[tuple[int, tuple[float, ...]]]:
    """Each instruction's code, and its arguments read as floats."""
    at = 0
    while at < len(program):
        op, count = struct.unpack_from("=2i", program, at)
        yield op, struct.unpack_from(f"={count}f", program, at + 8)
        at += 8 + 4 * count
