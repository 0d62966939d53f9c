"""Reading a batch's files, or parts of files, into one buffer."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import compress
from typing import Any

import numpy as np

from .._base._limits import LIMITS
from .._base._pool import Pool
from .._base._threads import for_each, get_num_threads
from ..interop._gpu import Gpu
from ..interop._host_memory import BYTES_HEADER, address_of, address_of_bytes
from ._request import ALIGNMENT, FAILED, IN_MEMORY, REQUEST, WAITING, WHOLE_FILE

_FILES_PER_THREAD = 8  # Fewer are not worth waking a thread for.


class Reader:
    """Where files are read to, and on which threads. If `find_gpu` gives one, the buffer is pinned for a copy to it.

    Inside `with reader:`, it reads all the files that this thread asks for.
    """

    def __init__(self, find_gpu: Callable[[], Gpu | None] = lambda: None, pool: Pool | None = None) -> None:
        self._find_gpu, self.pool = find_gpu, pool
        self._bytes_per_file = 0  # in the last batch; a good guess spares opening each file twice

    @cached_property
    def gpu(self) -> Gpu | None:
        return self._find_gpu()

    def __enter__(self) -> None:
        _entered.readers.append(self)

    def __exit__(self, *error: object) -> None:
        _entered.readers.pop()

    def read(self, requests: np.ndarray) -> np.ndarray:
        """The buffer. Each request that was waiting ends as DONE or FAILED, and the caller finds out why."""
        if os.name != "posix":  # It has no `pread`, so the caller reads them one by one.
            requests["state"][requests["state"] == WAITING] = FAILED
            return np.empty(0, np.uint8)
        counters, buffer = np.zeros(2, np.int64), self._allocate(self._bytes_per_file * len(requests) * 3 // 2)
        self._fill(requests, counters, buffer)
        if (total := int(counters[1])) > len(buffer):
            buffer, first = self._allocate(total), buffer
            buffer[: len(first)] = first
            self._fill(requests, counters, buffer)
        self._bytes_per_file = total // len(requests)
        return buffer[:total]

    def _allocate(self, size: int) -> np.ndarray:
        size = size + ALIGNMENT - 1 & -ALIGNMENT
        return self.gpu.pinned(size) if self.gpu is not None and size else np.empty(size, np.uint8)

    def _fill(self, requests: np.ndarray, counters: np.ndarray, buffer: np.ndarray) -> None:
        counters[0], threads = 0, get_num_threads() if self.pool is None else self.pool.threads
        arguments = address_of(requests), len(requests), address_of(counters), address_of(buffer), len(buffer)
        shares = range(min(threads, -(-len(requests) // _FILES_PER_THREAD)))
        for_each(lambda _: compiled_reading().read_requests(*arguments), shares, self.pool)


class _Entered(threading.local):
    def __init__(self) -> None:
        self.readers: list[Reader] = []


_entered = _Entered()


@cache
def compiled_reading() -> Any:
    from . import _read  # Importing Numba takes longer than all the rest.

    return _read


def current_reader() -> Reader:
    return _entered.readers[-1] if _entered.readers else Reader()


def requests_for(items: Sequence[str | bytes]) -> tuple[np.ndarray, bytes]:
    """A request for each path or each file's bytes, and the encoded paths, which must outlive the requests."""
    requests, kinds = np.zeros(len(items), REQUEST), set(map(type, items))
    requests["place"] = -1
    is_path: Any = slice(None)
    paths: Any = () if bytes in kinds else items
    if bytes in kinds and len(kinds) > 1:
        is_path = np.array([type(item) is not bytes for item in items])
        paths = list(compress(items, is_path))
    if bytes in kinds:
        requests["origin"] = np.fromiter(map(id, items), np.int64, len(items)) + BYTES_HEADER
        requests["size"], requests["offset"] = np.fromiter(map(len, items), np.int64, len(items)), IN_MEMORY
    if not paths:
        return requests, b""
    requests["offset"][is_path] = WHOLE_FILE
    requests["size"][is_path] = min(LIMITS["file_bytes"], 1 << 62)  # the most, until the file is opened
    try:
        names = os.fsencode("\0" + "\0".join(paths))
    except UnicodeError:
        names = b""
    (starts,) = (np.frombuffer(names, np.uint8) == 0).nonzero()
    if len(starts) == len(paths):
        requests["origin"][is_path] = starts + (address_of_bytes(names) + 1)
    else:  # One of them is no possible path.
        requests["state"][is_path] = FAILED
    return requests, names
