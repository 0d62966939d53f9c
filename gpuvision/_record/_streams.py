"""The random streams of a group's rows. Each row draws the very numbers that it would draw alone."""

from __future__ import annotations

import math
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np

from .._base._random import INCREMENT, Stream, scramble, shuffle
from ..interop._host_memory import address_of

_MOST_SHUFFLED = 6  # Up to this many things, all their orders are kept in a table.


@cache
def compiled_rules() -> Any:
    from . import _compiled_rules  # Importing Numba takes longer than all the rest.

    return _compiled_rules


@cache
def _orders(count: int) -> np.ndarray:
    """Every order of `count` things, in an array's columns. A short shuffle depends only on `bits % count!`."""
    return np.array([shuffle(count, bits, int) for bits in range(math.factorial(count))]).T


def streams_of(counters: np.ndarray, rows: np.ndarray) -> Any:
    """The stream of a group of these rows."""
    return Streams(counters, rows) if len(rows) > 1 else RowStream(counters.data, int(rows[0]))


def stream_from(key: Any) -> Any:
    """A new stream, from one key or from a column of them."""
    return Streams(key.copy(), np.arange(len(key))) if type(key) is np.ndarray else Stream(key)


class Streams:
    """The streams of a group: those of the batch's `counters` that are at `rows`.

    It has `Stream`'s methods, which here give a column in place of each number.
    """

    def __init__(self, counters: np.ndarray, rows: np.ndarray) -> None:
        self.counters, self.rows = counters, rows

    def addresses(self) -> np.ndarray:
        """The address of each row's counter, for compiled code to draw from."""
        return address_of(self.counters) + 8 * self.rows

    def bits(self) -> np.ndarray:
        self.counters[self.rows] = counters = self.counters[self.rows] + INCREMENT
        return scramble(counters)

    def halves(self) -> tuple[np.ndarray, np.ndarray]:
        bits = self.bits()
        return (bits >> 32).view(np.int64), (bits & 0xFFFFFFFF).view(np.int64)

    def chance(self) -> np.ndarray:
        chances = np.empty(len(self.rows))
        compiled_rules().draw_chances(self.counters, self.rows, chances)
        return chances

    def uniform(self, low: Any, high: Any) -> np.ndarray:
        if isinstance(low, float | int) and isinstance(high, float | int):
            return low + (high - low) * self.chance()
        return self._row_by_row(Stream.uniform, low, high)

    def integers(self, low: Any, high: Any = None) -> np.ndarray:
        if high is None:
            low, high = 0, low
        count = np.asarray(high - low)
        if not {type(low), type(high)} <= {int, np.ndarray} or b"\0" in ((count > 0) & (count < 2**32)).tobytes():
            return self._row_by_row(Stream.integers, low, high)
        count = count.astype(np.uint64)
        bits = self.bits()  # The high half of their product with the count, which needs 96 bits.
        return low + ((bits >> 32) * count + ((bits & 0xFFFFFFFF) * count >> 32) >> 32).view(np.int64)

    def shuffled(self, count: int) -> np.ndarray:
        """An array of shape (count, rows), with an order for each row."""
        if count > _MOST_SHUFFLED:
            return self._row_by_row(Stream.shuffled, count).T
        return _orders(count).take((self.bits() % math.factorial(count)).view(np.int64), 1)

    def _sometimes(self, p: float, draw: Any, otherwise: Any) -> Any:
        """`draw` for each row with probability `p`. The other rows get `otherwise`. None if no row draws."""
        (places,) = (self.chance() < p).nonzero()
        if not len(places):
            return None
        drawn = draw(Streams(self.counters, self.rows[places]))
        column = np.empty((*drawn.shape[:-1], len(self.rows)), drawn.dtype)
        column[...], column[..., places] = otherwise, drawn
        return column

    def _row_by_row(self, draw: Any, *arguments: Any) -> np.ndarray:
        """Draw for one row at a time. It is for arguments that `Stream` hands to NumPy's generator."""
        streams = map(RowStream, repeat(self.counters.data), self.rows.tolist())
        columns = [each.tolist() if type(each) is np.ndarray else repeat(each) for each in arguments]
        return np.array(list(map(draw, streams, *columns)))


class RowStream(Stream):
    """One row's stream. Its counter stays in the batch's array, so the row may later draw in a group again."""

    __slots__ = ("_counters", "_row")

    def __init__(self, counters: memoryview, row: int) -> None:
        self._counters, self._row = counters, row

    @property
    def _counter(self) -> int:
        return self._counters[self._row]

    @_counter.setter
    def _counter(self, value: int) -> None:
        self._counters[self._row] = value
