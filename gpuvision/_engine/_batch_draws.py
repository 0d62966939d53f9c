"""The draws of a whole batch at once. They are the numbers that each sample's own stream would give."""

import contextlib
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .._random import INCREMENT, Stream, current, scramble, unscrambled_keys
from ._geometry import draw_crop


class _Prepared(Stream):
    __slots__ = ("bits",)  # an iterator's `__next__`


class Streams:
    """`sample_streams` as arrays: the same numbers, made for the samples `rows` at once."""

    _MOST_DRAWS = 12

    def __init__(self, count: int, seed: int, epoch: int, indices: Iterable[int] | None) -> None:
        self._counters = scramble(np.array(unscrambled_keys(count, seed, epoch, indices), np.uint64))
        self._ahead = np.arange(self._MOST_DRAWS + 1, dtype=np.uint64) * INCREMENT

    def bits(self, rows: np.ndarray) -> np.ndarray:
        self._counters[rows] = counters = self._counters[rows] + INCREMENT
        return scramble(counters)

    def chance(self, rows: np.ndarray) -> np.ndarray:
        return (self.bits(rows) >> 11) * 2.0**-53

    @contextlib.contextmanager
    def single(self, row: int) -> Iterator[Stream]:
        stream = Stream(int(self._counters[row]))
        yield stream
        self._counters[row] = stream._counter

    def for_each(self, rows: np.ndarray, draw: Callable[[Any], Any], arguments: Iterable[Any]) -> list[Any]:
        """`draw` of each row's argument, with `rng()` as that row's stream. It may draw `_MOST_DRAWS` times."""
        outer, stream, results, left = current.stream, _Prepared(), [], []
        current.stream = stream
        try:
            upcoming = scramble(self._counters[rows, None] + self._ahead[1:]).tolist()
            for numbers, argument in zip(map(iter, upcoming), arguments, strict=True):
                stream.bits = numbers.__next__  # type: ignore[method-assign]
                results.append(draw(argument))
                left.append(operator.length_hint(numbers))
        finally:
            current.stream = outer
        self._counters[rows] += self._ahead[::-1][left]
        return results


def draw_crops(
    streams: Streams, rows: np.ndarray, sizes: np.ndarray, area: Sequence[float], aspect: Sequence[float], attempts: int
) -> np.ndarray:
    """`draw_crop` for many images, with the same results, as an array of shape (4, images)."""
    crops, waiting = np.zeros((4, len(rows)), np.int64), np.arange(len(rows))
    least, spread = area[0] * sizes[0] * sizes[1], (area[1] - area[0]) * sizes[0] * sizes[1]
    narrowest, span = aspect[0], aspect[1] / aspect[0]
    while attempts and len(waiting) > 8:
        bits = streams.bits(rows[waiting])
        pixels = least[waiting] + spread[waiting] * (bits >> 32) * 2.0**-32
        # Python's power, since NumPy's may differ in the last bit.
        ratio = narrowest * np.array([span**share for share in ((bits & 0xFFFFFFFF) * 2.0**-32).tolist()])
        sides = np.rint(np.sqrt([pixels / ratio, pixels * ratio]))
        fits = ((sides > 0) & (sides <= sizes[:, waiting])).all(0)
        done, waiting, attempts = waiting[fits], waiting[~fits], attempts - 1
        bits, crops[2:, done] = streams.bits(rows[done]), sides[:, fits]
        halves = np.array([bits >> 32, bits & 0xFFFFFFFF], np.int64)
        crops[:2, done] = halves * (sizes[:, done] - crops[2:, done] + 1) >> 32
    for k in waiting.tolist():  # The last few cost less one by one.
        with streams.single(rows[k]) as stream:
            crops[:, k] = draw_crop(stream, int(sizes[0, k]), int(sizes[1, k]), area, aspect, attempts)
    return crops
