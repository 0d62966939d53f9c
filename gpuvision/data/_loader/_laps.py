"""One rank's share of one reading of a stream, shuffled."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ..._base._errors import SourceError
from ..._base._random import derive
from .._sources._stream_source import StreamSource
from ._order import permutation
from ._shuffle_buffer import oldest_held, shuffled

_SHARDS, _BUFFER = 1, 2


def splits_by_shard(source: StreamSource, world: int) -> bool:
    """Whether ranks get whole shards of unknown sizes, and so cannot tell how much the others have."""
    return source.shard_sizes is None and 1 < world <= source.shard_count


def is_read_whole(source: StreamSource, world: int, buffer: int) -> bool:
    """Whether the source is iterated over as its user would, and not shard by shard."""
    return source.is_read_whole_if_possible and world == 1 and not buffer


class Lap:
    """One pass of one rank through a stream. An epoch is one lap, or several if it has a fixed number of steps.

    If the shards' sizes are known, the ranks take equal runs of entries. Otherwise they take whole shards in turn.
    With too few shards for that, each reads them all and keeps every so many entries.

    Attributes:
        count: this rank's entries, once that is known, or else -1.
        total: all ranks' entries, once that is known. It never is when they take whole shards.
    """

    def __init__(self, source: StreamSource, rank: int, world: int, buffer: int, key: int, epoch: int) -> None:
        """`buffer` is 0 for no shuffling."""
        self._source, self._buffer, self._epoch, self._key = source, buffer, epoch, derive(key, _BUFFER, rank)
        count = source.shard_count
        shards = permutation(count, derive(key, _SHARDS)).tolist() if buffer else list(range(count))
        self._stride, self._sees_all = (0, 1), not splits_by_shard(source, world)
        self.total: int | None = None
        self._spans: list[tuple[int, int]] | None = None  # the range of each shard's entries that is this rank's
        self._starts = {0: 0}  # the number of the first entry of each shard, as far as is known
        self.count, self._is_one_shard = -1, is_read_whole(source, world, buffer)
        if source.shard_sizes is not None:
            shards = self._take_own_range(shards, source.shard_sizes, rank, world)
        elif self._sees_all:
            self._stride = rank, world
        else:
            shards = shards[rank::world]
        self._shards = shards

    def _take_own_range(self, shards: list[int], sizes: Sequence[int], rank: int, world: int) -> list[int]:
        self.total = sum(sizes)
        low, high = (each * (self.total // world) + min(each, self.total % world) for each in (rank, rank + 1))
        own, self._spans, self.count = list[int](), [], high - low
        for shard, start in zip(shards, itertools.accumulate((sizes[k] for k in shards), initial=0), strict=False):
            if max(low, start) < min(high, start + sizes[shard]):
                self._starts[len(own)] = max(start - low, 0)
                self._spans.append((max(low - start, 0), min(high - start, sizes[shard])))
                own.append(shard)
        return own

    def bookmark(self, row: int) -> tuple[int, int]:
        """The last known shard from which `rows` can give this row, and the number of its first entry."""
        places, starts = zip(*sorted(self._starts.copy().items()), strict=True)
        oldest = row
        if self._buffer:
            taken = row + self._buffer if self.count < 0 else min(row + self._buffer, self.count)
            oldest = oldest_held(taken, self._buffer, self._key)
        found = max(bisect.bisect(starts, oldest) - 1, 0) if self._stride[1] == 1 else 0
        return places[found], starts[found]

    def rows(self, first: int, bookmark: Sequence[int] | None = None) -> Iterator[Any]:
        """The entries from row `first` on. `bookmark` is one for that row or an earlier one."""
        place, start = (0, 0) if self._is_one_shard else bookmark or self.bookmark(first)
        entries = self._entries(place, start)
        if self._stride[1] > 1:
            entries = self._strided(entries)
        if self._buffer:
            entries = shuffled(entries, start, self._buffer, self._key, self._source.detach)
        return itertools.islice(entries, first - max(start - self._buffer, 0), None)

    def _entries(self, first: int, count: int) -> Iterator[Any]:
        source, epoch = self._source, self._epoch
        shards = [source.read_whole(epoch)] if self._is_one_shard else source.read(self._shards[first:], epoch)
        for place, entries in enumerate(shards, first):
            self._starts[place] = start = count
            for entry in entries if self._spans is None else itertools.islice(entries, *self._spans[place]):
                count += 1
                yield entry
            if self._spans is not None and count - start != self._spans[place][1] - self._spans[place][0]:
                raise SourceError("a shard has fewer rows than when the data set was built; build it again")
        self.count = len(range(self._stride[0], count, self._stride[1]))
        if self._sees_all and self._spans is None:
            self.total = count

    def _strided(self, entries: Iterator[Any]) -> Iterator[Any]:
        """Every so many entries. It reads one for each rank first, so that no rank takes a step that others lack."""
        rank, world = self._stride
        while group := list(itertools.islice(entries, world)):
            yield from group[rank : rank + 1]
