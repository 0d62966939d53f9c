"""The compiled loop that reads files into a batch's buffer. Several threads run it at once, without the GIL."""

import os
from typing import Any

import numpy as np

from .._native._intrinsics import fetch_add, pointer, record_reader
from .._native._jit import helper, kernel
from .._native._libc import close_file, lseek, memcpy, open_file, pread
from ._request import ALIGNMENT, DONE, FAILED, IN_MEMORY, REQUEST, WAITING, WHOLE_FILE

_request_at = record_reader(REQUEST)
_REQUEST_BYTES = REQUEST.itemsize
# Without waiting, since the path may name a pipe.
_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_CLOEXEC", 0)
_MOST_BYTES = 1 << 30  # A folder or a disk has such a "size".
_SEEK_END = os.SEEK_END


@helper
def _has_room(request: Any, counters: int, capacity: int) -> bool:
    if request.place < 0:
        request.place = fetch_add(counters + 8, request.size + ALIGNMENT - 1 & -ALIGNMENT)
    return request.place + request.size <= capacity


@helper
def _read(request: Any, descriptor: int, counters: int, buffer: int, capacity: int) -> int:
    if request.offset == WHOLE_FILE and request.place < 0:
        request.size, most = lseek(descriptor, 0, _SEEK_END), min(request.size, _MOST_BYTES)
        if not 0 < request.size <= most:  # Pipes and devices have none.
            return FAILED
    if not _has_room(request, counters, capacity):
        return WAITING
    done = 0
    while done < request.size:
        got = pread(descriptor, buffer + request.place + done, request.size - done, max(request.offset, 0) + done)
        if got <= 0:
            return FAILED
        done += got
    return DONE


@kernel
def read_requests(requests: int, count: int, counters: int, buffer: int, capacity: int) -> None:
    """`counters` are the next request to take and the bytes given out. What does not fit keeps its place and waits."""
    while True:
        row = fetch_add(counters, 1)
        if row >= count:
            return
        request = _request_at(requests + row * _REQUEST_BYTES)
        if request.state != WAITING:
            continue
        if request.offset == IN_MEMORY:
            if _has_room(request, counters, capacity):
                memcpy(buffer + request.place, request.origin, request.size)
                request.state = DONE
            continue
        request.state, descriptor = FAILED, open_file(request.origin, _FLAGS)
        if descriptor >= 0:
            request.state = _read(request, descriptor, counters, buffer, capacity)
            close_file(descriptor)


@kernel
def copy_all(targets: int, sources: int, sizes: int, count: int) -> None:
    """Each is the address of an array of int64."""
    for k in range(count):
        memcpy(pointer(targets, np.int64)[k], pointer(sources, np.int64)[k], pointer(sizes, np.int64)[k])
