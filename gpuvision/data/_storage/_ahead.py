"""Doing slow reads before they are asked for, with a bound on how many are held."""

import contextvars
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from ..._base._errors import SourceError

Item = TypeVar("Item")
Result = TypeVar("Result")

# The event that is set once the pass for which this thread works has been closed.
pass_closed = contextvars.ContextVar("pass_closed", default=threading.Event())  # noqa: B039


def unless_closed(work: Callable[[], Result]) -> Result:
    """Call `work`, which may block for long, and stop waiting for it if the pass is closed or the program ends."""
    future, closed = Future[Result](), pass_closed.get()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    while not (closed.is_set() or getattr(threading, "_SHUTTING_DOWN", False)):
        if not (future.running() or future.done()):
            future.set_running_or_notify_cancel()
            threading.Thread(target=run, name="gpuvision-request", daemon=True).start()
        if wait([future], 0.1).done:
            return future.result()
    raise SourceError("the loader was closed")


def map_ahead(work: Callable[[Item], Result], items: Iterable[Item], depth: int) -> Iterator[Result]:
    """`map`, with up to `depth` calls under way on threads."""
    pool, items = ThreadPoolExecutor(depth, "gpuvision-fetch", pass_closed.set, (pass_closed.get(),)), iter(items)
    try:
        futures = deque(pool.submit(work, item) for item in itertools.islice(items, depth))
        while futures:
            futures[0].exception()
            futures.extend(pool.submit(work, item) for item in itertools.islice(items, 1))
            yield futures.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class _Channel:
    """The queue between a `Background` and its thread. The thread holds only this, so it ends when that is dropped."""

    def __init__(self, depth: int) -> None:
        self.depth, self.changed = depth, threading.Condition()
        self.items: deque[Any] = deque()
        self.end: BaseException | None = None
        self.closed = threading.Event()

    def fill(self, items: Iterator[Any], start: Callable[[], None] | None) -> None:
        pass_closed.set(self.closed)
        try:
            if start is not None:
                start()
            while self.end is None:
                item = next(items)
                with self.changed:
                    self.items.append(item)
                    self.changed.notify_all()
                    self.changed.wait_for(lambda: len(self.items) < self.depth or self.end is not None)
        except BaseException as error:
            self.stop(error)

    def stop(self, reason: BaseException) -> None:
        with self.changed:
            self.end = self.end or reason
            self.changed.notify_all()


class Background:
    """An iterator that a thread of its own runs up to `depth` items ahead. The thread first calls `start`."""

    def __init__(self, items: Iterator[Any], depth: int, start: Callable[[], None] | None = None) -> None:
        self._channel = channel = _Channel(depth)
        self._process = os.getpid()
        # A daemon, since a stream may block for ever.
        threading.Thread(target=channel.fill, args=(items, start), name="gpuvision-stream", daemon=True).start()

    def is_ready(self) -> bool:
        """Whether there is an item to take without waiting."""
        return bool(self._channel.items)

    def __iter__(self) -> "Background":
        return self

    def __next__(self) -> Any:
        channel = self._channel
        with channel.changed:
            channel.changed.wait_for(lambda: channel.items or channel.end is not None)
            channel.changed.notify_all()
            if channel.items:
                return channel.items.popleft()
        raise channel.end or StopIteration

    def close(self, getpid: Callable[[], int] = os.getpid) -> None:  # At exit, `os` may be gone before this runs.
        if self._process == getpid():  # A forked child has no thread to stop, and may have a lock that is held.
            self._channel.closed.set()
            self._channel.stop(StopIteration())
            self._channel.items.clear()

    __del__ = close
