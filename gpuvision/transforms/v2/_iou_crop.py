"""The draw of `RandomIoUCrop`, for any number of rows. It loops over trials and boxes, so it is always compiled.

A seed must keep its crops, so the trials take the very numbers of `numpy.random.default_rng(stream.bits())`: PCG64
(O'Neill, 2014), seeded as NumPy's `SeedSequence` does it.
"""

from typing import Any

import numpy as np

from ..._native._intrinsics import high_product, pointer
from ..._native._jit import helper, kernel
from ..._record._compiled_rules import next_bits
from ..._record._streams import Streams

_MOST_ROUNDS = 1000
_HIGH, _LOW = np.uint64(0x2360ED051FC65DA4), np.uint64(0x4385DF649FCCF645)  # of PCG's multiplier
_ONE = np.uint64(1)


@helper
def _hashed(value: int, constant: int, multiplier: int) -> tuple[int, int]:
    """A hash of 32 bits, and the constant for the next."""
    following = constant * multiplier & 0xFFFFFFFF
    value = (value ^ constant) * following & 0xFFFFFFFF
    return value ^ value >> 16, following


@helper
def _advance(state: Any) -> None:
    """`state` is two numbers of 128 bits, high half first: the generator's own, and its increment."""
    low = state[1] * _LOW + state[3]
    carry = np.uint64(low < state[3])
    state[0], state[1] = high_product(state[1], _LOW) + state[0] * _LOW + state[1] * _HIGH + state[2] + carry, low


@helper
def _seed(state: Any, seed: Any) -> None:
    """Set `state` as NumPy seeds PCG64 from this integer. Its last eight words are scratch."""
    pool, words, constant = state[4:8], state[8:], 0x43B0D7E5
    for k in range(4):
        word = np.int64(seed >> np.uint64(32 * k)) & 0xFFFFFFFF if k < 2 else 0
        pool[k], constant = _hashed(word, constant, 0x931E8875)
    for source in range(4):
        for target in range(4):
            if source != target:
                word, constant = _hashed(np.int64(pool[source]), constant, 0x931E8875)
                word = 0xCA01F9DD * np.int64(pool[target]) - 0x4973F715 * word & 0xFFFFFFFF
                pool[target] = word ^ word >> 16
    constant = 0x8B51F9DD
    for k in range(4):
        low, constant = _hashed(np.int64(pool[2 * k % 4]), constant, 0x58F38DED)
        high, constant = _hashed(np.int64(pool[(2 * k + 1) % 4]), constant, 0x58F38DED)
        words[k] = np.uint64(high) << np.uint64(32) | np.uint64(low)
    state[2], state[3] = words[2] << _ONE | words[3] >> np.uint64(63), words[3] << _ONE | _ONE
    state[1] = state[3] + words[1]
    state[0] = state[2] + words[0] + np.uint64(state[1] < words[1])
    _advance(state)


@helper
def _fill(chances: Any, state: Any) -> None:
    """Fill `chances` with the generator's next floats in [0, 1)."""
    for k in range(len(chances)):
        _advance(state)
        bits, turn = state[0] ^ state[1], state[0] >> np.uint64(58)
        bits = bits >> turn | bits << (np.uint64(64) - turn & np.uint64(63))
        chances[k] = np.int64(bits >> np.uint64(11)) * 2.0**-53


@helper
def _overlaps(ends: Any, inside: Any, left: float, top: float, width: float, height: float, threshold: float) -> bool:
    """Whether the crop holds some box's centre and overlaps that box enough. It marks all whose centres it holds."""
    is_enough, right, bottom = False, left + width, top + height
    for k in range(len(ends)):
        x0, y0, x1, y1 = ends[k, 0], ends[k, 1], ends[k, 2], ends[k, 3]
        inside[k] = left < (x0 + x1) / 2 < right and top < (y0 + y1) / 2 < bottom
        shared = max(min(right, x1) - max(left, x0), 0.0) * max(min(bottom, y1) - max(top, y0), 0.0)
        is_enough |= inside[k] and shared >= threshold * (width * height + (x1 - x0) * (y1 - y0) - shared)
    return is_enough


@helper
def _first_fit(crop: Any, chances: Any, limits: Any, ends: Any, inside: Any, threshold: float) -> bool:
    """Try the crops that `chances` give, and write the first that fits to `crop`. Returns whether any did.

    Before that, the last two numbers of `crop` are the image's height and width.
    """
    (least, spread, narrowest, widest), half = limits, len(chances) // 2
    for k in range(0, half, 2):
        width, height = (
            np.floor(crop[3] * (least + spread * chances[k])),
            np.floor(crop[2] * (least + spread * chances[k + 1])),
        )
        left, top = (
            np.trunc((crop[3] - width) * chances[half + k]),
            np.trunc((crop[2] - height) * chances[half + k + 1]),
        )
        is_shapely = narrowest * height <= width <= widest * height
        if is_shapely and _overlaps(ends, inside, left, top, width, height, threshold):
            crop[0], crop[1], crop[2], crop[3] = top, left, height, width
            return True
    return False


@kernel
def _draw(
    streams: Any, crops: Any, starts: Any, ends: Any, inside: Any, options: Any, limits: Any, chances: Any, state: Any
) -> None:
    for row in range(len(streams)):
        stream, crop, first, last = pointer(streams[row], np.uint64), crops[row], starts[row], starts[row + 1]
        for attempt in range(_MOST_ROUNDS):
            threshold = options[stream.integers(len(options))]
            if threshold >= 1 or first == last:
                crop[2] = 0
                break
            if not attempt:
                _seed(state, next_bits(stream))
            _fill(chances, state)
            if _first_fit(crop, chances, limits, ends[first:last], inside[first:last], threshold):
                break
        else:
            crop[2] = -1


def draw_iou_crops(
    transform: Any, stream: Any, height: Any, width: Any, ends: np.ndarray, owners: np.ndarray | None
) -> tuple[Any, np.ndarray]:
    """(top, left, height, width), and whether each box's centre is inside.

    The height is 0 for no crop, and -1 if none could be found.
    """
    bounds = transform.min_scale, transform.max_scale - transform.min_scale
    limits = tuple(map(float, (*bounds, transform.min_aspect_ratio, transform.max_aspect_ratio)))
    is_single = type(stream) is not Streams
    streams = Streams(np.array([stream._keyed()], np.uint64), np.zeros(1, np.int64)) if is_single else stream
    count, inside = len(streams.rows), np.zeros(len(ends), bool)
    crops = np.zeros((count, 4), np.int64)
    crops[:, 2], crops[:, 3] = height, width
    starts = np.array([0, len(ends)]) if owners is None else owners.searchsorted(np.arange(count + 1))
    scratch = np.empty(4 * transform.trials), np.empty(12, np.uint64)
    options = np.array(transform.options, float)
    _draw(streams.addresses(), crops, starts, ends.astype(float, "C"), inside, options, limits, *scratch)
    if is_single:
        stream._counter = streams.counters.item()
    return crops[0].tolist() if is_single else crops.T, inside
