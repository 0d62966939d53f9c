"""Keeping batches under way ahead of the consumer.

The consumer's thread submits all the work, and no worker ever waits for it. So a pass that is abandoned just runs dry.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

from ..._backends._started import Started
from ..._base._pool import Outcome, Pool
from ..._base._threads import for_each
from .._storage._ahead import Background, pass_closed
from ._batches import ForEachRow
from ._order import EpochStep


class Workers:
    """Threads that read, and one that makes the batches in order. They last as long as their loader.

    Each first calls `start`, which makes the `setup` that they were started for current on that thread.
    """

    def __init__(self, readers: int, start: Callable[[], None] | None, setup: object) -> None:
        self.process, self.setup = os.getpid(), setup
        self.readers, self.builder = Pool(readers, "gpuvision-read", start), Pool(1, "gpuvision-batch", start)

    def close(self) -> None:
        for pool in (self.readers, self.builder):
            pool.shutdown()  # The tasks of a pass that has stopped return at once.


class _Tasks:
    """What the workers run. It does not refer to its `Prefetcher`, so dropping that ends the pass."""

    def __init__(
        self,
        read: Callable[[EpochStep, ForEachRow], Any],
        start: Callable[[EpochStep, Any], Started[Any]],
        readers: Pool,
        is_quick: Callable[[], bool],
    ) -> None:
        self._read, self._start, self._readers, self._is_quick = read, start, readers, is_quick
        self.closed = threading.Event()
        self.results: deque[Outcome] = deque()  # of the batches that are submitted and not yet started
        self._unfinished: tuple[Started[Any], Outcome] | None = None

    def read(self, step: EpochStep) -> Any:
        pass_closed.set(self.closed)
        try:
            return None if self.closed.is_set() else self._read(step, self._spread)
        except StopIteration as error:  # It would end the epoch without a word.
            raise RuntimeError("the source raised StopIteration") from error

    def _spread(self, work: Callable[[int], object], count: int) -> None:
        """Share the rows among the readers. Of several errors it raises the first row's, whichever came first."""
        # With no file to wait for, more readers would only fight for the GIL.
        size, errors = -(-count // (1 if self._is_quick() else self._readers.threads)), {}

        def run_share(first: int) -> None:
            pass_closed.set(self.closed)
            try:
                for row in range(first, min(first + size, count)):
                    if not self.closed.is_set():
                        work(row)
            except Exception as error:
                errors[first] = error

        for_each(run_share, range(0, count, size), self._readers)
        if errors:
            raise errors[min(errors)]

    def make(self, step: EpochStep, inputs: Outcome) -> None:
        """If the GPU has yet to check this batch's files, it is finished only once the next is queued behind it."""
        pass_closed.set(self.closed)
        if not inputs.is_ready():
            self._finish()
        result, started = self.results.popleft(), None
        try:
            given = inputs.take()
            if self.closed.is_set():
                result.fail(CancelledError())  # Raised here, its traceback would keep the threads alive until a GC.
            else:
                started = self._start(step, given)
        except BaseException as error:
            result.fail(error)
        self._finish()
        if started is not None:
            self._unfinished = started, result
            if not (started.is_late and self.results):
                self._finish()

    def _finish(self) -> None:
        unfinished, self._unfinished = self._unfinished, None
        if unfinished is not None:
            started, result = unfinished
            result.fill(started.finish)


class Prefetcher:
    """Yields each step, and what finishing it gives."""

    def __init__(
        self,
        workers: Workers,
        steps: Iterator[EpochStep],
        read: Callable[[EpochStep, ForEachRow], Any],
        start: Callable[[EpochStep, Any], Started[Any]],
        depth: int,
        is_quick: Callable[[], bool],
    ) -> None:
        self._workers, self._steps, self._depth = workers, steps, depth
        self._stream = steps if isinstance(steps, Background) else None
        self._tasks = _Tasks(read, start, workers.readers, is_quick)
        self._under_way: deque[tuple[EpochStep, Outcome]] = deque()
        self._top_up(depth)

    def _has_step(self) -> bool:
        """Whether a step is there without waiting. A slow or failed stream must not hold back finished batches."""
        return self._stream is None or self._stream.is_ready()

    def _top_up(self, count: int, may_wait: bool = False) -> None:
        while len(self._under_way) < count and (may_wait or self._has_step()):
            if (step := next(self._steps, None)) is None:
                return
            inputs, result = Outcome(), Outcome()
            self._workers.readers.submit(partial(inputs.fill, self._tasks.read, step))
            self._tasks.results.append(result)
            self._workers.builder.submit(partial(self._tasks.make, step, inputs))
            self._under_way.append((step, result))

    def __iter__(self) -> "Prefetcher":
        return self

    def __next__(self) -> tuple[EpochStep, Any]:
        try:
            if self._tasks.closed.is_set():
                raise StopIteration
            if self._workers.process != os.getpid():
                raise RuntimeError("this iterator's threads were lost in a fork; call iter(loader) again in the child")
            self._top_up(1, may_wait=True)
            if not self._under_way:
                raise StopIteration
            step, result = self._under_way.popleft()
            self._top_up(self._depth)
            try:
                return step, result.take()
            except StopIteration as error:  # It would end the epoch without a word.
                raise RuntimeError("a transform raised StopIteration") from error
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._tasks.closed.set()
        self._under_way.clear()
        if self._stream is not None:
            self._stream.close()

    __del__ = close
