"""Doing slow reads before they are asked for, with a bound on how many are held."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(work: Callable[[Item], Result], items: Iterable[Item], depth: int) -> Iterator[Result]:
    """`map`, with up to `depth` calls under way on threads."""
    pool, items = ThreadPoolExecutor(depth, "gpuvision-fetch"), iter(items)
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

    def fill(self, items: Iterator[Any], setting: Callable[[], Any]) -> None:
        try:
            with setting():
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
    """An iterator that a thread of its own runs up to `depth` items ahead, inside the context that `setting` gives."""

    def __init__(self, items: Iterator[Any], depth: int, setting: Callable[[], Any]) -> None:
        self._channel = channel = _Channel(depth)
        # A daemon, since a stream may block for ever.
        threading.Thread(target=channel.fill, args=(items, setting), name="gpuvision-stream", daemon=True).start()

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

    def close(self) -> None:
        self._channel.stop(StopIteration())
        self._channel.items.clear()

    __del__ = close
