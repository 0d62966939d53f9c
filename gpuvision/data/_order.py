"""Which samples each step of an epoch takes, as a function of the seed and the epoch alone.

Checkpoints rely on it, so it uses no generator whose numbers another library might change.
"""

import itertools
import operator
import sys
import threading
from array import array
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._random import derive

_SHUFFLE, _STAND_IN = 1, 2
_BLOCK = 1 << 16  # of a permutation. One that is no longer is made by sorting.
_MOST_CANDIDATES = 4096  # of a sampler's indices, for stand-ins


def _mixed(values: np.ndarray, key: int) -> np.ndarray:
    z = (values ^ np.uint64(key)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(29)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(32)


def _shuffled(start: int, count: int, key: int) -> np.ndarray:
    """A block of a permutation of `range(count)`, from `start` on. A long one is a cipher, and takes no memory."""
    if count <= _BLOCK:
        return np.argsort(_mixed(np.arange(count, dtype=np.uint64), key), kind="stable")
    half = np.uint64(((count - 1).bit_length() + 1) // 2)
    values, mask = np.arange(start, min(start + _BLOCK, count), dtype=np.uint64), np.uint64(2 ** int(half) - 1)
    outside = np.arange(len(values))
    while len(outside):  # What lands past the end is enciphered again.
        left, right = values[outside] >> half, values[outside] & mask
        for turn in range(6):
            left, right = right, left ^ _mixed(right, derive(key, turn)) & mask
        values[outside] = left << half | right
        outside = outside[values[outside] >= count]
    return values


class Order:
    """One epoch's indices, before they are shared among ranks. A sampler is drawn from only as far as is needed."""

    def __init__(self, size: int, seed: int, epoch: int, shuffle: bool, sampler: Any) -> None:
        self.epoch, self._size, self._key, self._shuffle = epoch, size, derive(0, seed, epoch), shuffle
        self._block = (-1, np.empty(0, np.int64))
        self._drawn, self._lock = array("q"), threading.Lock()
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)
        self._sampler = None if sampler is None else iter(sampler)

    def count_up_to(self, most: int) -> int:
        """Its length, or `most` if it is longer."""
        if self._sampler is None:
            return min(self._size, most)
        with self._lock:
            for index in itertools.islice(self._sampler, max(most - len(self._drawn), 0)):
                if isinstance(index, list | tuple) or not 0 <= operator.index(index) < self._size:
                    raise IndexError(f"the sampler gave {index!r}; it must give single indices below {self._size}")
                self._drawn.append(operator.index(index))
        return min(len(self._drawn), most)

    def at(self, positions: np.ndarray) -> np.ndarray:
        """The indices at these positions. Past its end it starts again."""
        positions = positions % self.count_up_to(int(positions.max()) + 1)
        if self._sampler is not None:
            return np.array(list(map(self._drawn.__getitem__, positions.tolist())))
        if not self._shuffle:
            return positions
        indices, numbers = np.empty_like(positions), positions // _BLOCK
        for number in dict.fromkeys(numbers.tolist()):
            if self._block[0] != number:
                self._block = number, _shuffled(number * _BLOCK, self._size, derive(self._key, _SHUFFLE))
            inside = numbers == number
            indices[inside] = self._block[1][positions[inside] % _BLOCK]
        return indices

    def stand_ins(self, positions: np.ndarray, attempts: np.ndarray) -> np.ndarray:
        """Indices at random, to take the place of bad samples or to join a mosaic."""
        chances = derive(self._key, _STAND_IN, positions.astype(np.uint64), attempts.astype(np.uint64))
        if self._sampler is None:
            return (chances % self._size).astype(np.int64)
        places = chances % self.count_up_to(_MOST_CANDIDATES)
        return np.array(list(map(self._drawn.__getitem__, places.ravel().tolist()))).reshape(places.shape)


class Step(NamedTuple):
    """A batch's rows. Their draws are keyed by `positions`. A row is not `valid` if it only fills the batch."""

    order: Order
    number: int
    positions: np.ndarray
    indices: np.ndarray
    valid: np.ndarray

    def part(self, rows: slice) -> "Step":
        return self._replace(positions=self.positions[rows], indices=self.indices[rows], valid=self.valid[rows])


class Schedule(NamedTuple):
    """How an order is cut into this rank's batches. `sampler_shard` is how a sampler has already cut it."""

    batch_size: int
    rank: int
    world: int
    sampler_shard: tuple[int, int]
    equal_steps: bool
    drop_last: bool
    pad_last: bool

    def rows(self, count: int) -> int:
        """How many this rank takes of an order of `count`."""
        if self.drop_last:
            return count // self.world // self.batch_size * self.batch_size
        rows = -(-count // self.world) if self.equal_steps else len(range(self.rank, count, self.world))
        return rows + -rows % self.batch_size * self.pad_last

    def steps(self, order: Order, first: int) -> Iterator[Step]:
        size, (outer_rank, outer_world) = self.batch_size, self.sampler_shard
        for number in itertools.count(first):
            count = order.count_up_to((number + 1) * size * self.world)
            rows = range(number * size, min((number + 1) * size, self.rows(count)))
            if not rows:
                return
            places = np.arange(rows.start, rows.stop) * self.world + self.rank
            yield Step(order, number, places * outer_world + outer_rank, order.at(places), places < count)

    def steps_from(self, order_of: Callable[[int], Order], epoch: int, first: int, endless: bool) -> Iterator[Step]:
        """The rest of an epoch, and all later ones if `endless`."""
        for number in itertools.count(epoch) if endless else [epoch]:
            is_empty = not first
            for step in self.steps(order_of(number), first):
                is_empty = False
                yield step
            if is_empty and endless:
                raise ValueError(
                    "an epoch has no batches, so there is nothing to repeat; use a smaller batch_size or no drop_last"
                )
            first = 0


def _detected_shard() -> tuple[int, int]:
    """This process's rank and their number, from torch.distributed or JAX, whichever has been started."""
    distributed, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if jax is not None and getattr(jax.distributed, "is_initialized", lambda: True)():
        return jax.process_index(), jax.process_count()
    return 0, 1


def shards_for(shard: Any, sampler: Any) -> tuple[int, int, tuple[int, int]]:
    """Our rank and world, and those by which the sampler has already been cut."""
    if isinstance(shard, str) and shard == "auto":
        if sampler is None:
            return *_detected_shard(), (0, 1)
        # Only so that the ranks do not repeat each other's draws.
        return 0, 1, (sampler.rank, sampler.num_replicas) if hasattr(sampler, "num_replicas") else _detected_shard()
    if shard is None:
        return 0, 1, (0, 1)
    if (
        not isinstance(shard, tuple | list)
        or len(shard) != 2
        or not 0 <= operator.index(shard[0]) < operator.index(shard[1])
    ):
        raise ValueError(f"shard is (rank, world) with 0 <= rank < world, None or 'auto'; got {shard!r}")
    return int(shard[0]), int(shard[1]), (0, 1)
