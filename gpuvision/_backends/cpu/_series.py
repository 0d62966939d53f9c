"""Logarithms and powers, as in series.cuh. Unlike the C library's, they vectorise."""

from typing import Any

from ..._native._intrinsics import add32, bits_float, float_bits, fma, left32, rint, signed_right32, sub32
from ..._native._jit import inlined
from ..._native._scalars import float32, int32
from ._pointwise import ONE, clamp


@inlined
def log_2(x: Any) -> Any:
    exponent = signed_right32(sub32(float_bits(x), 0x3F3504F3), 23)
    mantissa = bits_float(sub32(float_bits(x), left32(exponent, 23)))
    s = (mantissa - ONE) / (mantissa + ONE)
    square = s * s
    total = fma(fma(fma(0.41219858, square, 0.57707802), square, 0.96179669), square, 2.8853901)
    return fma(s, total, float32(exponent))


@inlined
def exp_2(x: Any) -> Any:
    bounded = clamp(x, float32(-127), float32(128))
    whole = rint(bounded)
    f = bounded - whole
    high = fma(fma(fma(0.00015403530, f, 0.0013333558), f, 0.0096181291), f, 0.055504109)
    return fma(fma(fma(high, f, 0.24022651), f, 0.69314718), f, ONE) * bits_float(left32(add32(int32(whole), 127), 23))
