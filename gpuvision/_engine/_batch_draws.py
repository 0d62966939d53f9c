"""The draws of a whole batch at once. They are the numbers that each sample's own stream would give."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .._random import INCREMENT, Stream, current, scramble
from ..interop._host_memory import address_of


class _Prepared(Stream):
    __slots__ = ("bits",)  # an iterator's `__next__`


class Streams:
    """`sample_streams` as arrays: the same numbers, made for the samples `rows` at once."""

    _MOST_DRAWS = 12

    def __init__(self, keys: np.ndarray) -> None:
        self._counters = keys.copy()
        self._ahead = np.arange(self._MOST_DRAWS + 1, dtype=np.uint64) * INCREMENT

    def bits(self, rows: np.ndarray) -> np.ndarray:
        self._counters[rows] = counters = self._counters[rows] + INCREMENT
        return scramble(counters)

    def chance(self, rows: np.ndarray) -> np.ndarray:
        return (self.bits(rows) >> 11) * 2.0**-53

    def crops(self, rows: np.ndarray, sizes: np.ndarray, area: Sequence[float], aspect: Sequence[float]) -> np.ndarray:
        """`draw_crop` with ten attempts for images of these (2, rows) sizes, as an array of shape (4, rows)."""
        from ._batch_geometry import draw_crops

        crops, bounds = np.empty((4, len(rows)), np.int64), [tuple(map(float, pair)) for pair in (area, aspect)]
        draw_crops(address_of(self._counters), rows, np.ascontiguousarray(sizes), *bounds, 10, crops)
        return crops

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
