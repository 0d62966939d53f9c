"""A stream's shuffle buffer. An item's slot depends only on its number, so a resume need not replay all before it."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..._base._random import derive
from ._order import mixed, permutation

_CHUNK = 1 << 12


def _slots(start: int, end: int, size: int, key: int) -> np.ndarray:
    """The slots that the items with these numbers take, once the buffer is full."""
    return (mixed(np.arange(start, end, dtype=np.uint64), key) % np.uint64(size)).astype(np.int64)


def oldest_held(taken: int, size: int, key: int) -> int:
    """The number of the oldest item in the buffer, once it has taken so many."""
    if taken <= size:
        return 0
    newest, end = np.full(size, -1), taken
    while end > size and newest.min() < 0:
        start = max(end - max(size, _CHUNK), size)
        np.maximum.at(newest, _slots(start, end, size, key), np.arange(start, end))
        end = start
    return int(newest.argmin() if newest.min() < 0 else newest.min())


def shuffled(
    items: Iterator[Any], start: int, size: int, key: int, detach: Callable[[Any], Any] | None = None
) -> Iterator[Any]:
    """Shuffle `items`, which are a stream's from number `start` on, as if the whole stream had gone through the buffer.

    None stands for each earlier item. The first result is number `max(start - size, 0)` of the shuffled stream. An item
    that has waited long is given to `detach`, so that it stops keeping its shard's memory alive.
    """
    buffer = [None] * min(start, size) + list(itertools.islice(items, max(size - start, 0)))
    is_new, is_old = np.ones(len(buffer), bool), np.zeros(len(buffer), bool)
    for first in itertools.count(max(start, size), size) if len(buffer) == size else ():
        slots, left = _slots(first, first + size, size, key), size
        for slot, item in zip(slots.tolist(), items, strict=False):
            left -= 1
            buffer[slot], item = item, buffer[slot]
            yield item
        if left:
            break
        is_old, is_new = is_new, np.zeros(size, bool)
        is_new[slots] = True
        for slot in () if detach is None else (is_old & ~is_new).nonzero()[0].tolist():
            buffer[slot] = buffer[slot] and detach(buffer[slot])  # type: ignore[misc]
    for slot in permutation(len(buffer), derive(key, 1)).tolist():
        buffer[slot], item = None, buffer[slot]
        yield item
