"""The epochs of a source that is read from its start to its end."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..._base._random import derive
from .._sources._stream_source import StreamSource
from .._storage._ahead import Background
from ._laps import Lap, splits_by_shard
from ._order import Epochs, EpochStep, Schedule

_STREAM, _STAND_IN = 5, 6
# After this many bad stand-ins, the rows at hand are probably all bad. Mosaics pass hashes, which are past the range.
_LATE_ATTEMPTS = range(64, 1 << 20)
_UPCOMING_ROWS = 256
_MOST_EMPTY_LAPS = 100
_READ_ONCE = (
    "the source is an iterator, which can be read only once, and it has been; "
    "pass the function that makes it, without calling it"
)


class StreamSlice:
    """A step's entries and a few before them, as a source. An index is a row of this rank's epoch."""

    def __init__(self, stream: StreamSource, entries: list[Any], start: int, seed: int, epoch: int) -> None:
        self._stream, self._entries, self._start = stream, entries, start
        self.epoch, self._key = epoch, derive(0, seed, epoch, _STAND_IN)
        self.reader: _EpochReader | None = None  # which makes the bookmark for a checkpoint
        self.upcoming: _CopyableIterator | None = None  # the rest of the stream
        self._candidates = range(len(entries))

    @property
    def source(self) -> "StreamSlice":
        return self

    def __getitem__(self, index: int) -> Any:
        return self._stream.item(self._entries[index - self._start])

    def entries_at(self, indices: Sequence[int]) -> list[Any]:
        return list(map(self._entries.__getitem__, (np.array(indices) - self._start).tolist()))

    def read_batch(self, indices: Sequence[int]) -> Any:
        return self._stream.columns(self.entries_at(indices))

    def stand_ins(self, positions: np.ndarray, attempts: np.ndarray) -> np.ndarray:
        """Rows at random, to replace bad samples or join a mosaic. If all these seem bad, it takes upcoming ones."""
        if self.upcoming is not None and int(attempts.max()) in _LATE_ATTEMPTS:
            self._entries, self.upcoming = self._entries + self.upcoming.take(_UPCOMING_ROWS), None
            self._candidates = range(self._candidates.stop, len(self._entries)) or self._candidates
        chances = derive(self._key, positions.astype(np.uint64), attempts.astype(np.uint64))
        return (chances % len(self._candidates)).astype(np.int64) + self._start + self._candidates.start


class _CopyableIterator:
    """An iterator whose copies go on by themselves from the same place, on any thread."""

    def __init__(self, entries: Iterator[Any], lock: Any) -> None:
        self._entries, self._lock = entries, lock

    def copy(self) -> "_CopyableIterator":
        with self._lock:
            self._entries, copy = itertools.tee(self._entries)
        return _CopyableIterator(copy, self._lock)

    def take(self, count: int) -> list[Any]:
        with self._lock:
            return list(itertools.islice(self._entries, count))


class _EpochReader:
    """Reads one rank's rows of an epoch. If it `repeats`, it starts the stream again each time that it runs out."""

    def __init__(self, epochs: "StreamEpochs", schedule: Schedule, seed: int, epoch: int, repeats: bool) -> None:
        self._epochs, self._schedule, self._repeats = epochs, schedule, repeats
        self._key, self._epoch = derive(0, seed, epoch, _STREAM), epoch
        self._laps: dict[int, tuple[int, Lap]] = {}  # by number: the row that it starts at, and the lap
        self.first_lap_rows: int | None = None

    @property
    def total(self) -> int | None:
        """The stream's entries for all the ranks, once that is known."""
        return self._laps[0][1].total if 0 in self._laps else None

    def bookmark(self, row: int) -> list[int]:
        """What `start_at` needs to reach this row without reading the shards before it. Checkpoints store it."""
        begun = [(number, *each) for number, each in self._laps.copy().items()]
        number, start, lap = max((each for each in begun if each[1] <= row), default=begun[0])
        first_lap_rows = -1 if self.first_lap_rows is None else self.first_lap_rows
        return [first_lap_rows, number, start, *lap.bookmark(max(row - start, 0))]

    def start_at(self, row: int, bookmark: Sequence[int] | None) -> Iterator[Any]:
        epochs, schedule = self._epochs, self._schedule
        known, first, start, *inside = bookmark or (-1, 0, 0)
        self.first_lap_rows = None if known < 0 else known
        may_be_empty, empty_laps = splits_by_shard(epochs.stream, schedule.world), 0
        for number in itertools.count(first) if self._repeats else [0]:
            # A rank whose own shards are empty fills its batches from the others'.
            rank = (schedule.rank + number * (self.first_lap_rows == 0)) % schedule.world
            lap = Lap(epochs.stream, rank, schedule.world, epochs.buffer, derive(self._key, number), self._epoch)
            self._laps[number] = start, lap
            yield from lap.rows(max(row - start, 0), inside if number == first else None)
            start, empty_laps = start + lap.count, 0 if lap.count else empty_laps + 1
            if not number:
                self.first_lap_rows = lap.count
            if self._repeats and (
                empty_laps > may_be_empty * (schedule.world + _MOST_EMPTY_LAPS) or epochs.stream.is_once
            ):
                cause = "is an iterator that has run out" if lap.count else f"has no samples for rank {schedule.rank}"
                raise ValueError(
                    f"the epoch needs more steps, but the source {cause}; give it more data or fewer steps"
                )


class StreamEpochs(Epochs):
    """Cuts a stream into steps. Stand-ins and mosaics' tiles come from a step's rows and the `lookback` before them."""

    is_stream = True

    def __init__(self, stream: StreamSource, shuffle: bool, buffer: int, lookback: int) -> None:
        self.stream, self.shuffle, self.buffer, self._lookback = stream, shuffle, buffer * shuffle, lookback
        self.once: _IteratorReader | None = None  # if the source is an iterator, which all epochs must share
        self._next_epoch: dict[Any, Background] = {}  # the next epoch's steps

    def close(self) -> None:
        self._next_epoch = {}

    def own_shard(self) -> tuple[int, int] | None:
        return self.stream.own_shard

    def count(self) -> int | None:
        return self.stream.count()

    def set_epoch(self, epoch: int) -> None:
        """A stream has no sampler, and hears of the epoch when it is read."""

    def resume_without_notes(self) -> None:
        """No warning is needed: with no bookmark, the epoch is read again from its start, which is slow but exact."""

    def ranks_must_agree(self, schedule: Schedule) -> bool:
        return schedule.equal_steps and not schedule.steps_per_epoch and splits_by_shard(self.stream, schedule.world)

    def _earlier_rows_needed(self, schedule: Schedule) -> int:
        fills = schedule.pad_last or (schedule.equal_steps and schedule.world > 1 and not schedule.drop_last)
        return max(self._lookback, int(fills))

    def steps(
        self, schedule: Schedule, seed: int, epoch: int, first: int, saved: Mapping[str, Any] | None
    ) -> Iterator[EpochStep]:
        early = self._next_epoch.pop((schedule, seed, epoch, first, os.getpid()), None)
        self._next_epoch = later = {}
        steps = early or self._steps_with_last_marked(
            schedule, seed, epoch, first, saved.get("bookmark") if saved and first else None
        )
        if not (self.shuffle and self.stream.has_no_side_effects):
            return steps

        def start_next() -> Iterator[EpochStep]:
            """Begin the next epoch, so that its shuffle buffer fills while this one's last batches are used."""
            apart = StreamEpochs(self.stream, True, self.buffer, self._lookback)  # The thread must not keep us alive.
            following = apart._steps_with_last_marked(schedule, seed, epoch + 1, 0, None)
            later[schedule, seed, epoch + 1, 0, os.getpid()] = Background(following, 1)
            yield from ()

        return itertools.chain(steps, start_next())

    def _steps_with_last_marked(
        self, schedule: Schedule, seed: int, epoch: int, first: int, bookmark: Any
    ) -> Iterator[EpochStep]:
        steps = self._steps(schedule, seed, epoch, first, bookmark)
        if schedule.steps_per_epoch:
            return (step._replace(is_last=step.number + 1 == schedule.steps_per_epoch) for step in steps)
        if not self.ranks_must_agree(schedule):
            return (step._replace(is_last=after is None) for step, after in _with_next(steps))
        has_own = np.all if schedule.drop_last else np.any
        return (step._replace(is_last=bool(after) and not has_own(after.valid)) for step, after in _with_next(steps))

    def _steps(self, schedule: Schedule, seed: int, epoch: int, first: int, bookmark: Any) -> Iterator[EpochStep]:
        size, (rank, world) = schedule.batch_size, schedule.place_among_all
        repeats = bool(schedule.steps_per_epoch) or self.ranks_must_agree(schedule)
        reader, reach = _EpochReader(self, schedule, seed, epoch, repeats), self._earlier_rows_needed(schedule)
        start = max(first * size - reach, 0)
        if self.stream.is_once:
            self.once = self.once or _IteratorReader(_EpochReader(self, schedule, seed, 0, repeats))
            reader, entries = self.once.reader, self.once.claim(start + epoch * (schedule.steps_per_epoch or 0) * size)
        else:
            entries = reader.start_at(start, bookmark)
        earlier = deque(itertools.islice(entries, first * size - start), reach)
        end = start + len(earlier)  # of the rows that have been read
        shared = _CopyableIterator(entries, threading.Lock())
        for number in range(first, schedule.steps_per_epoch) if schedule.steps_per_epoch else itertools.count(first):
            own = shared.take(size)
            wanted = size if repeats else self._rows_left(schedule, reader.total, number * size, len(own))
            if wanted <= 0:
                return
            if not own and not earlier:
                raise ValueError(f"the source has no samples for rank {schedule.rank}; give it more data")
            part = StreamSlice(self.stream, [*earlier, *own], end - len(earlier), seed, epoch)
            places, part.reader, end = np.arange(wanted) + number * size, reader, end + len(own)
            valid = places < (end if reader.first_lap_rows is None or self.stream.is_once else reader.first_lap_rows)
            earlier.extend(own)
            part.upcoming = shared.copy() if self._lookback else None
            yield EpochStep(part, number, places * world + rank, np.minimum(places, end - 1), valid)

    @staticmethod
    def _rows_left(schedule: Schedule, total: int | None, row: int, own: int) -> int:
        """The size of the step that starts at `row`, fillers included, if this rank has `own` entries for it."""
        return own if total is None else min(schedule.rows(total) - row, schedule.batch_size)

    def settings(self, epoch: int | None = None) -> dict[str, Any]:
        count, shards = self.count(), self.stream.shard_count
        return {"samples": count, "shuffle": self.shuffle, "shards": shards, "shuffle_buffer": self.buffer}

    def notes(self, epoch: int, last: EpochStep | None) -> dict[str, Any]:
        if last is None or last.is_last or self.stream.is_once:
            return {}
        end = int(last.indices[-1]) + 1
        return {"bookmark": last.order.reader.bookmark(max(end - max(self._lookback, 1), 0))}


class _IteratorReader:
    """The rows of an iterator. Each pass goes on where the one before stopped, so that none is lost."""

    def __init__(self, reader: _EpochReader) -> None:
        self.reader, self._entries, self._taken = reader, reader.start_at(0, None), 0
        self._lock, self._process = threading.Lock(), os.getpid()

    def claim(self, row: int) -> Iterator[Any]:
        """The entries from this row on. It raises at one that another pass has already taken."""
        if self._process != os.getpid():
            raise ValueError(_READ_ONCE)
        while True:
            with self._lock:
                if row < self._taken:
                    raise ValueError(_READ_ONCE)
                found = list(itertools.islice(self._entries, row - self._taken, row - self._taken + 1))
                self._taken = row = row + 1
            if not found:
                return
            yield found[0]


def _with_next(steps: Iterator[EpochStep]) -> Iterator[tuple[EpochStep, Any]]:
    """Each step and the one after it, which is None at the end and False if reading it failed."""
    step = next(steps, None)
    while step is not None:
        try:
            after = next(steps, None)
        except Exception:
            yield step, False
            raise
        yield step, after
        step = after
