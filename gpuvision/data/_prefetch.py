"""Keeping batches under way ahead of the consumer.

The consumer's thread submits all the work, and no worker ever waits for it. So a pass that is abandoned just runs dry.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ._batches import Read
from ._cache import Cache
from ._order import Order, Slot, Step


class Workers:
    """Threads that read, and one that makes the batches in order. They last as long as their loader."""

    def __init__(self, readers: int) -> None:
        self.count, self.process = readers, os.getpid()
        self.readers = ThreadPoolExecutor(readers, "gpuvision-read")
        self.maker = ThreadPoolExecutor(1, "gpuvision-batch")

    def close(self) -> None:
        for pool in (self.readers, self.maker):
            pool.shutdown(cancel_futures=True)


class Prefetcher:
    """Yields each step, and what `make` gives for its reads."""

    def __init__(
        self,
        workers: Workers,
        steps: Iterator[Step],
        read: Callable[[Order, Slot], Read],
        make: Callable[[Step, list[Read]], Any],
        depth: int,
        cache: Cache | None,
    ) -> None:
        self._workers, self._steps, self._read, self._make, self._depth = workers, steps, read, make, depth
        self._cache = cache
        self._under_way: deque[tuple[Step, Future[Any]]] = deque()
        self._stopped: list[bool] = []  # shared with the workers, who must not keep us alive
        self._top_up(depth)

    def _top_up(self, count: int) -> None:
        workers = self._workers
        while len(self._under_way) < count and (step := next(self._steps, None)) is not None:
            # With no file to wait for, more readers would only fight for the GIL.
            size = -(-len(step.slots) // (1 if self._cache and self._cache.is_warm else workers.count))
            shares = [step.slots[start : start + size] for start in range(0, len(step.slots), size)]
            reads = [
                workers.readers.submit(_read_all, self._read, step.order, share, self._stopped) for share in shares
            ]
            self._under_way.append(
                (step, workers.maker.submit(_make_when_read, self._make, step, reads, self._stopped))
            )

    def __iter__(self) -> "Prefetcher":
        return self

    def __next__(self) -> tuple[Step, Any]:
        try:
            if self._stopped:
                raise StopIteration
            self._top_up(1)
            if not self._under_way:
                raise StopIteration
            step, future = self._under_way.popleft()
            self._top_up(self._depth)
            return step, future.result()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._stopped.append(True)
        while self._under_way:
            self._under_way.pop()[1].cancel()

    __del__ = close


def _read_all(
    read: Callable[[Order, Slot], Read], order: Order, slots: Sequence[Slot], stopped: list[bool]
) -> list[Read]:
    try:
        return [read(order, slot) for slot in slots if not stopped]
    except StopIteration as error:  # It would end the epoch without a word.
        raise RuntimeError("the source raised StopIteration") from error


def _make_when_read(
    make: Callable[[Step, list[Read]], Any], step: Step, reads: list[Future[list[Read]]], stopped: list[bool]
) -> Any:
    samples = [sample for future in reads for sample in future.result()]
    reads.clear()
    try:
        return None if stopped else make(step, samples)
    except StopIteration as error:
        raise RuntimeError("a transform raised StopIteration") from error
