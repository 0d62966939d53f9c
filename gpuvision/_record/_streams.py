"""The random streams of a batch's rows. Each row draws the very numbers that it would draw alone."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from .._random import INCREMENT, Stream, scramble, shuffle
from ..interop._host_memory import address_of
from ._rules import Diverged, rule

_MOST_SHUFFLED = 6  # All their orders are listed.


@rule
def _chance(stream: Stream) -> float:
    return stream.chance()


@rule
def _integers(stream: Stream, count: int) -> int:
    return stream.integers(count)


@rule
def _halves(stream: Stream) -> tuple[int, int]:
    return stream.halves()


@cache
def _orders(count: int) -> np.ndarray:
    """A column for each remainder of the bits, which is all of them that a short shuffle uses."""
    return np.array([shuffle(count, bits, int) for bits in range(math.factorial(count))]).T


class Streams:
    """Some rows of `counters`. Its methods are `Stream`'s, and give a column where those give a number."""

    def __init__(self, counters: np.ndarray, rows: np.ndarray) -> None:
        self.counters, self.rows, self.addresses = counters, rows, address_of(counters) + 8 * rows

    def take(self, rows: np.ndarray) -> Streams:
        return Streams(self.counters, self.rows[rows])

    def of_row(self, row: int) -> Stream:
        return _OfRow(self.counters.data, int(self.rows[row]))

    def chance(self) -> np.ndarray:
        return _chance(self)  # type: ignore[arg-type, return-value]

    def uniform(self, low: Any, high: Any) -> np.ndarray:
        if not (isinstance(low, float | int) and isinstance(high, float | int)):
            raise Diverged
        return low + (high - low) * self.chance()

    def integers(self, low: Any, high: Any = None) -> np.ndarray:
        return _integers(self, low) if high is None else low + _integers(self, high - low)  # type: ignore[arg-type, return-value]

    def halves(self) -> tuple[np.ndarray, np.ndarray]:
        return _halves(self)  # type: ignore[arg-type, return-value]

    def shuffled(self, count: int) -> np.ndarray:
        """With a line for each place in the order."""
        if count > _MOST_SHUFFLED:
            raise Diverged
        self.counters[self.rows] = counters = self.counters[self.rows] + INCREMENT
        return _orders(count).take((scramble(counters) % math.factorial(count)).view(np.int64), 1)


@contextlib.contextmanager
def together(stream: Stream | Streams) -> Iterator[Streams]:
    """A batch's streams, or one sample's as a batch of one, for compiled code to draw from."""
    if isinstance(stream, Streams):
        yield stream
    else:
        counters = np.array([stream._keyed()], np.uint64)
        yield Streams(counters, np.zeros(1, np.int64))
        stream._counter = int(counters[0])


class _OfRow(Stream):
    """Its counter stays in the batch's array, so that the row can draw alone and with the others by turns."""

    __slots__ = ("_counters", "_row")

    def __init__(self, counters: memoryview, row: int) -> None:
        self._counters, self._row = counters, row

    @property
    def _counter(self) -> int:
        return self._counters[self._row]

    @_counter.setter
    def _counter(self, value: int) -> None:
        self._counters[self._row] = value
