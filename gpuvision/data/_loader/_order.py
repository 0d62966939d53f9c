"""Which samples each step of an epoch takes, as a function of the seed and the epoch alone.

Checkpoints rely on it, so it uses no generator whose numbers another library might change.
"""

import itertools
import operator
import threading
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..._base._random import derive

_SHUFFLE, _STAND_IN = 1, 2
_BLOCK = 1 << 16  # A permutation up to this long is made by sorting, and a longer one in blocks of this size.


def mixed(values: np.ndarray, key: int) -> np.ndarray:
    """A 64-bit hash of each value."""
    z = (values ^ np.uint64(key)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(29)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(32)


def permutation(count: int, key: int) -> np.ndarray:
    return np.argsort(mixed(np.arange(count, dtype=np.uint64), key), kind="stable")


def _shuffled(start: int, count: int, key: int) -> np.ndarray:
    """A block of a permutation of `range(count)`, from `start` on. A long one is a Feistel cipher, to save memory."""
    if count <= _BLOCK:
        return permutation(count, key)
    half = np.uint64(((count - 1).bit_length() + 1) // 2)
    values, mask = np.arange(start, min(start + _BLOCK, count), dtype=np.uint64), np.uint64(2 ** int(half) - 1)
    outside = np.arange(len(values))
    while len(outside):  # What lands past the end is enciphered again.
        left, right = values[outside] >> half, values[outside] & mask
        for turn in range(6):
            left, right = right, left ^ mixed(right, derive(key, turn)) & mask
        values[outside] = left << half | right
        outside = outside[values[outside] >= count]
    return values


class Order:
    """One epoch's indices, before they are shared among ranks. A sampler is drawn from only as far as is needed."""

    source: Any = None  # what the indices are into, if that is not the loader's source

    def __init__(self, size: int, seed: int, epoch: int, shuffle: bool, sampler: Any, is_batched: bool = False) -> None:
        self.epoch, self.size, self._key, self._shuffle = epoch, size, derive(0, seed, epoch), shuffle
        self._block = (-1, np.empty(0, np.int64))
        self._drawn, self._lock = array("q"), threading.Lock()
        self._sampler = None if sampler is None else iter(sampler)
        self._stand_ins_like = getattr(sampler, "_stand_ins_like", None)  # `AspectBuckets` chooses its own.
        self.batch_starts = array("q", [0]) if is_batched else None
        # Stand-ins come from the whole epoch. The limit is for endless samplers.
        self._most_candidates = max(4 * size, 1 << 22) if hasattr(sampler, "__len__") else max(size, 4096)

    def _keep(self, indices: Iterable[Any]) -> None:
        for index in indices:
            if isinstance(index, list | tuple) or not 0 <= operator.index(index) < self.size:
                advice = "; pass one that gives lists as batch_sampler" * isinstance(index, list | tuple)
                raise IndexError(f"the sampler gave {index!r}; it must give single indices below {self.size}{advice}")
            self._drawn.append(operator.index(index))

    def batches_up_to(self, most: int) -> int:
        """How many batches a batch sampler gives, or `most` if it gives more."""
        assert self._sampler is not None and self.batch_starts is not None
        with self._lock:
            for batch in itertools.islice(self._sampler, max(most + 1 - len(self.batch_starts), 0)):
                if not hasattr(batch, "__len__") or getattr(batch, "ndim", 1) != 1 or not len(batch):
                    raise ValueError(f"the batch_sampler gave {batch!r}; it must give lists of one index or more")
                self._keep(batch)
                self.batch_starts.append(len(self._drawn))
        return min(len(self.batch_starts) - 1, most)

    def first_indices(self, most: int) -> list[int]:
        return self.at(np.arange(count)).tolist() if (count := self.count_up_to(most)) else []

    def count_up_to(self, most: int) -> int:
        """How many indices the epoch has, or `most` if it has more."""
        if self._sampler is None:
            return min(self.size, most)
        if self.batch_starts is None:
            with self._lock:
                self._keep(itertools.islice(self._sampler, max(most - len(self._drawn), 0)))
        else:
            while len(self._drawn) < most and self.batches_up_to(wanted := len(self.batch_starts)) == wanted:
                pass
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
                self._block = number, _shuffled(number * _BLOCK, self.size, derive(self._key, _SHUFFLE))
            inside = numbers == number
            indices[inside] = self._block[1][positions[inside] % _BLOCK]
        return indices

    def stand_ins(self, positions: np.ndarray, attempts: np.ndarray) -> np.ndarray:
        """Indices at random, to take the place of bad samples or to join a mosaic."""
        chances = derive(self._key, _STAND_IN, positions.astype(np.uint64), attempts.astype(np.uint64))
        if self._sampler is None:
            return (chances % self.size).astype(np.int64)
        if self._stand_ins_like is not None:
            return self._stand_ins_like(self.at(positions), chances)
        places = chances % self.count_up_to(self._most_candidates)
        return np.array(list(map(self._drawn.__getitem__, places.ravel().tolist()))).reshape(places.shape)


class EpochStep(NamedTuple):
    """The samples of one batch.

    `indices` are their places in the source. `positions` are those in the epoch, which key their random streams. A row
    is not `valid` if it only fills the batch.
    """

    order: Any  # an `Order`, or a stream's `StreamSlice`
    number: int
    positions: np.ndarray
    indices: np.ndarray
    valid: np.ndarray
    is_last: bool = False  # whether it is known to end its epoch

    def part(self, rows: slice) -> "EpochStep":
        return self._replace(positions=self.positions[rows], indices=self.indices[rows], valid=self.valid[rows])


class Schedule(NamedTuple):
    """How an order is cut into this rank's batches. `sampler_shard` is how a sampler has already cut it."""

    batch_size: int  # 0 if a batch sampler chooses
    rank: int
    world: int
    sampler_shard: tuple[int, int]
    equal_steps: bool  # whether all ranks must take the same number of steps
    drop_last: bool
    pad_last: bool
    steps_per_epoch: int | None = None
    in_blocks: bool = False  # whether the ranks take runs of samples, and not every so many

    @property
    def place_among_all(self) -> tuple[int, int]:
        """This process's rank and their number, whoever does the sharding."""
        outer_rank, outer_world = self.sampler_shard
        return self.rank * outer_world + outer_rank, self.world * outer_world

    def rows(self, count: int) -> int:
        """How many samples this rank takes from an order of `count`, fillers included."""
        if self.steps_per_epoch is not None:
            return self.steps_per_epoch * self.batch_size if count else 0
        if self.drop_last:
            return count // self.world // self.batch_size * self.batch_size
        rows = -(-count // self.world) if self.equal_steps else len(range(self.rank, count, self.world))
        return rows + -rows % self.batch_size * (self.pad_last or self.in_blocks)

    def has_only_full_batches(self, count: int | None) -> bool:
        if not self.batch_size or self.drop_last or self.pad_last or self.steps_per_epoch:
            return bool(self.batch_size)
        return count is not None and not self.rows(count) % self.batch_size

    def length(self, count: int) -> int:
        """The steps for an order of `count` samples, or of so many batches from a batch sampler."""
        if not self.batch_size:
            return self.steps_per_epoch or -(-count // self.world)
        return -(-self.rows(count) // self.batch_size)

    def step(self, order: Order, number: int) -> EpochStep | None:
        """This rank's step of that number, or None past the epoch's end."""
        size, (outer_rank, outer_world) = self.batch_size, self.sampler_shard
        if order.batch_starts is None:
            count = order.count_up_to((number + 1) * size * self.world)
            rows = np.arange(number * size, min((number + 1) * size, self.rows(count)))
            offset = (number * (self.world - 1) + self.rank) * size
            places = rows + offset if self.in_blocks else rows * self.world + self.rank
        else:
            batches = order.batches_up_to((number + 1) * self.world)
            if not batches or number >= self.length(batches):
                return None
            laps, batch = divmod(number * self.world + self.rank, batches)
            count = order.batch_starts[batches]
            places = np.arange(*order.batch_starts[batch : batch + 2]) + laps * count
        if not len(places):
            return None
        return EpochStep(order, number, places * outer_world + outer_rank, order.at(places), places < count)


class Epochs(Protocol):
    """All that the loader asks of its source, whether that has indices or is a stream."""

    is_stream: bool

    def count(self) -> int | None:
        """How many samples an epoch has, or how many batches with a batch sampler. None if that is not known."""

    def own_shard(self) -> tuple[int, int] | None:
        """The (rank, world size) by which a sampler or the source has already cut the data, if it has."""

    def ranks_must_agree(self, schedule: Schedule) -> bool:
        """Whether the steps go on for ever, and an epoch ends only when every rank's step `is_last`."""

    def set_epoch(self, epoch: int) -> None:
        """Tell a sampler which epoch comes next."""

    def steps(
        self, schedule: Schedule, seed: int, epoch: int, first: int, saved: Mapping[str, Any] | None
    ) -> Iterator[EpochStep]:
        """An epoch's steps from number `first` on. `saved` is what `notes` gave, if the pass resumes from there."""

    def settings(self, epoch: int | None = None) -> dict[str, Any]:
        """What must be the same for a checkpoint to fit. With an `epoch`, as it was when that epoch began."""

    def notes(self, epoch: int, last: EpochStep | None) -> dict[str, Any]:
        """What this rank needs, beyond its place, to go on after the `last` step, or else from the epoch's start."""

    def resume_without_notes(self) -> None:
        """Warn if a resume from another rank's checkpoint cannot be exact."""

    def close(self) -> None:
        """Stop any reading ahead."""


def repeated(steps_of: Callable[[int, int], Iterator[EpochStep]], epoch: int, first: int) -> Iterator[EpochStep]:
    """The rest of an epoch, and all later ones."""
    for number in itertools.count(epoch):
        is_empty = not first
        for step in steps_of(number, first):
            is_empty = False
            yield step
        if is_empty:
            raise ValueError(
                "an epoch has no batches, so there is nothing to repeat; use a smaller batch_size or no drop_last"
            )
        first = 0
