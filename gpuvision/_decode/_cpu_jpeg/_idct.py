"""libjpeg's accurate integer inverse DCT of one block.

Each pass is a product with a matrix of 16-bit integers, rounded once, so any order of its sums gives the same bits.
Here they are sums over pairs, and all moves stay within 16 bytes, which suits SSE2, AVX2 and AVX-512 alike.
"""

import numpy as np

from ..._native._vectors import Vector, vector_code
from ...raw_kernels._jpeg import IDCT_BITS, IDCT_COLUMN_SHIFT, IDCT_EVEN, IDCT_ODD, IDCT_ROW_SHIFT, IDCT_SHARED

# The frequencies in pairs. The first two pairs add the same to outputs k and 7 - k, and the others the opposite.
_ORDER = (0, 4, 2, 6, 1, 3, 5, 7)
# No real picture has a sample further from mid-gray. Within this nothing overflows in any of libjpeg-turbo's versions
# of the transform, so they all agree with ours.
_FURTHEST = 512


def _weights() -> np.ndarray:
    """For outputs 0 to 3, the weight of each frequency."""
    v = np.eye(8, dtype=int)
    total, difference = v[0] + v[4] << IDCT_BITS, v[0] - v[4] << IDCT_BITS
    wide, narrow = np.array(IDCT_EVEN) @ [v[2], v[6]]
    shared = np.array(IDCT_SHARED) @ [v[7] + v[3], v[5] + v[1]]
    even = [total + wide, difference + narrow, difference - narrow, total - wide]
    inputs = [[1, 7], [3, 5], [5, 3], [7, 1]]
    return np.array([even[k] + IDCT_ODD[k] @ v[inputs[k]] + shared[k % 2] for k in range(4)])


_WEIGHTS = _weights()[:, _ORDER].reshape(4, 4, 2)  # by output, pair, and place in the pair


def place_of(index: int) -> int:
    """Where `inverse_dct` wants the coefficient that has this row-major index."""
    row, column = _ORDER.index(index // 8), _ORDER.index(index % 8)
    return column // 4 * 32 + row // 2 * 8 + column % 4 * 2 + row % 2


def _butterfly(terms: list[Vector], shift: int) -> tuple[Vector, Vector]:
    """From each pair's part in outputs 0 to 3, those outputs and outputs 7 to 4."""
    even, odd = terms[0] + terms[1] + (1 << shift - 1), terms[2] + terms[3]
    return even + odd >> shift, even - odd >> shift


def _packed(first: Vector, second: Vector) -> Vector:
    """At half the width, saturating. In each 16 bytes, the first's lanes come before the second's."""
    bits = first.bits // 2
    first, second = (each.clamped(-(1 << bits - 1), (1 << bits - 1) - 1).view(bits) for each in (first, second))
    count = 128 // bits
    starts = [start + which for start in range(0, first.lanes, count) for which in (0, first.lanes)]
    return first.pick([start + k for start in starts for k in range(0, count, 2)], second)


def _transform_columns(half: Vector) -> tuple[Vector, Vector]:
    """Four columns of rows 0 to 3, and of rows 7 to 4."""
    terms = [
        half.view(32)
        .pick([4 * pair + k for k in range(4)] * 4)
        .view(16)
        .dot_pairs(np.tile(weights, 4).ravel().tolist())
        for pair, weights in enumerate(_WEIGHTS.swapaxes(0, 1))
    ]
    return _butterfly(terms, IDCT_COLUMN_SHIFT)


def _transform_rows(rows: Vector) -> Vector:
    """Four rows, each with its samples in the order 0, 1, 2, 3, 7, 6, 5, 4."""
    terms = [
        rows.view(32).pick([k // 4 * 4 + pair for k in range(16)]).view(16).dot_pairs(weights.ravel().tolist() * 4)
        for pair, weights in enumerate(_WEIGHTS.swapaxes(0, 1))
    ]
    return _packed(*_butterfly(terms, IDCT_ROW_SHIFT))


@vector_code
def inverse_dct(block: Vector, quantization: Vector, target: Vector, pitch: Vector) -> Vector:
    """Write 8x8 samples, and zero the block. Returns 0 unless the block is out of range.

    `quantization` has each coefficient's step, and then the largest value whose product with that fits 16 bits.
    """
    halves, overflows = [], []
    for offset in (0, 64):
        values = (block + offset).load(16, 32)
        (values * 0).store(block + offset)
        overflows.append(abs(values).lanes_where(">", (quantization + 128 + offset).load(16, 32)))
        halves.append(_transform_columns(values * (quantization + offset).load(16, 32)))
    upper, lower = (_transform_rows(_packed(*rows)) for rows in zip(*halves, strict=True))
    in_order = [start + k for start in range(0, 64, 8) for k in (0, 1, 2, 3, 7, 6, 5, 4)]
    lines = (_packed(upper, lower) + -128).pick(in_order).view(64)
    for k, y in enumerate((0, 7, 1, 6, 2, 5, 3, 4)):
        lines.lane(k).store(target + pitch * y)
    return overflows[0] | overflows[1] | (upper + _FURTHEST | lower + _FURTHEST).lanes_where(">=", 2 * _FURTHEST)
