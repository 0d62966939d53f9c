"""A pool of threads that is cheap to hand work to.

`ThreadPoolExecutor` runs about thirty Python calls for each task. A loader's batch has up to ten tasks, so those would
be a third of all its calls.
"""

import os
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

Task = Callable[[], object]


class Outcome:
    """A result or an error, which one thread leaves for another to take, once."""

    __slots__ = ("_box",)

    def __init__(self) -> None:
        self._box: SimpleQueue[tuple[Any, list[BaseException]]] = SimpleQueue()

    def fill(self, work: Callable[..., Any], *arguments: Any) -> None:
        """Call `work`, and leave what it returns or raises."""
        try:
            self._box.put((work(*arguments), []))
        except BaseException as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        self._box.put((None, [error]))

    def is_ready(self) -> bool:
        return not self._box.empty()

    def take(self) -> Any:
        """Wait, and then return the result or raise the error."""
        result, errors = self._box.get()
        if errors:
            raise errors.pop()  # In a variable, it would form a cycle with its traceback and keep a batch alive.
        return result


class Pool:
    """Runs tasks in order on up to `threads` threads, each of which first calls `start`. Tasks must not raise."""

    def __init__(self, threads: int, name: str, start: Callable[[], None] | None = None) -> None:
        self.threads, self._name, self._start = threads, name, start
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._idle: list[None] = []  # an entry for each thread that is free
        self._running: list[threading.Thread] = []
        self._lock, self._is_closed = threading.Lock(), False
        weakref.finalize(self, self._tasks.put, None)  # The threads do not refer to the pool, and end with it.
        _pools.add(self)

    def submit(self, task: Task, copies: int = 1) -> None:
        with self._lock:
            if self._is_closed or _is_exiting:
                raise RuntimeError("cannot start work after its threads were shut down")
            for _ in range(copies):
                if self._idle:
                    self._idle.pop()
                elif len(self._running) < self.threads:
                    self._add_thread()
                self._tasks.put(task)

    def _add_thread(self) -> None:
        started, name = Outcome(), f"{self._name}_{len(self._running)}"
        thread = threading.Thread(target=_serve, name=name, args=(self._start, started, self._tasks, self._idle))
        thread.start()
        started.take()
        self._running.append(thread)

    def shutdown(self, wait: bool = True) -> None:
        """The threads end once they have run the tasks that are queued."""
        with self._lock:
            self._is_closed = True
            self._tasks.put(None)
        for thread in self._running if wait else ():
            if thread is not threading.current_thread():
                thread.join()


def _serve(start: Task | None, started: Outcome, tasks: "SimpleQueue[Task | None]", idle: list[None]) -> None:
    try:
        if start is not None:
            start()
    except BaseException as error:
        started.fail(error)
        return
    started.fill(lambda: None)
    while (task := tasks.get()) is not None:
        task()
        del task  # It may hold a whole batch.
        idle.append(None)
    tasks.put(None)  # for the next thread


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
_is_exiting = False


def _shut_all_down() -> None:
    global _is_exiting
    _is_exiting = True
    for pool in list(_pools):
        pool.shutdown(wait=False)


# Python waits for all threads before it runs `atexit`, so we need the earlier hook that `concurrent.futures` uses.
threading._register_atexit(_shut_all_down)  # type: ignore[attr-defined]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)
