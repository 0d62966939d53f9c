"""How many CPU threads a call may use, and spreading work over them."""

import contextlib
import math
import operator
import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar

from ._pool import Pool

Item = TypeVar("Item")

_requested: int | None = None
_pool: Pool | None = None
_lock = threading.Lock()


def set_num_threads(n: int | None) -> None:
    """Limit the threads that each call uses for decoding and transforming.

    Args:
        n: the most threads, counting the calling one. None restores the default.
    """
    global _requested
    if n is not None and operator.index(n) < 1:
        raise ValueError(f"the number of threads must be at least 1, got {n}")
    _requested = None if n is None else operator.index(n)


def get_num_threads() -> int:
    """Return the number of threads that a call may use.

    The default is the number of cores that this process may use. It is shared among `LOCAL_WORLD_SIZE` ranks, and
    without that variable it is at most `OMP_NUM_THREADS`. In a DataLoader worker it is 1.
    """
    if _requested is not None:
        return _requested
    if in_dataloader_worker():
        return 1
    cores = _cores_of(0)
    if ranks := _number_in("LOCAL_WORLD_SIZE"):
        # A launcher may have bound this rank to its own share already. torchrun sets OMP_NUM_THREADS to 1 unasked.
        with contextlib.suppress(OSError):
            return max(1, min(cores, max(cores, _cores_of(os.getppid())) // ranks))
        return max(1, cores // ranks)
    return min(cores, _number_in("OMP_NUM_THREADS") or cores)


def _cores_of(process: int) -> int:
    cores = len(os.sched_getaffinity(process)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(min(cores, _cgroup_cores())))


def _number_in(variable: str) -> int:
    first = os.environ.get(variable, "").partition(",")[0].strip()
    return int(first) if first.isdecimal() else 0


def in_dataloader_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


@cache
def _cgroup_cores(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """The tightest CPU quota on this process's control group or any above it."""
    quotas = [math.inf]
    for line in ["::", *_read(membership).splitlines()]:
        group = Path(line.split(":", 2)[-1].lstrip("/"))
        for level in (group, *group.parents):
            version_1 = [_read(root / "cpu" / level / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
            for fields in (_read(root / level / "cpu.max").split(), version_1):
                if len(fields) == 2 and all(field.isdecimal() for field in fields):
                    quotas.append(math.ceil(int(fields[0]) / int(fields[1])))
    return min(quotas)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def for_each(work: Callable[[Item], object], items: Sequence[Item], pool: Pool | None = None) -> None:
    """Call `work` on every item, on this thread and the pool's. Nothing is still running when it returns or raises.

    It never waits for a thread to become free, so one of the pool's own threads may call it.
    """
    if len(items) == 1:
        work(items[0])
        return
    threads = get_num_threads() if pool is None else pool.threads
    remaining = iter(items)

    def drain() -> None:
        try:
            for item in remaining:
                work(item)
        finally:
            for _ in remaining:  # After an error the other threads should find nothing left.
                pass

    # A helper takes a ticket when it starts. Those that are left at the end say how many never did.
    helpers = min(threads, len(items)) - 1
    tickets = iter(range(helpers))
    endings: SimpleQueue[BaseException | None] = SimpleQueue()

    def help_out() -> None:
        if next(tickets, None) is not None:
            try:
                drain()
            except BaseException as error:
                endings.put(error)
            else:
                endings.put(None)

    try:
        try:
            if helpers > 0:
                (pool or _shared_pool(threads - 1)).submit(help_out, helpers)
        except RuntimeError:  # The pool is shutting down, or no thread can start, so this one does all the work.
            pass
        drain()
    finally:
        errors = [endings.get() for _ in range(helpers - len(list(tickets)))]
    for error in errors:
        if error is not None:
            raise error


def _shared_pool(threads: int) -> Pool:
    global _pool
    with _lock:
        if _pool is None or _pool.threads != threads:
            _pool = Pool(threads, "gpuvision")
        return _pool


def _forget_pool() -> None:
    global _pool, _lock
    _pool, _lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pool)
