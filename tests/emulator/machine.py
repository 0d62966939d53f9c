"""The recording device. Work runs at once, and vector clocks tell whether a real GPU would have been bound to agree.

Nothing counts as finished until the host has waited for it, so a missing wait fails every time and not once in a while.
"""

import contextlib
import ctypes
import itertools
import threading
import weakref

import numpy as np

from .build import SANITIZED

POISON, CANARY = 0xCD, 0xA5
MARGIN = 0 if SANITIZED else 256  # AddressSanitizer has its own red zones, right at the block's edges.

_libc = ctypes.CDLL(None)
_handles = itertools.count(16, 16)
current = None


class Fault(AssertionError):
    pass


def bytes_at(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address)) if size else np.empty(0, np.uint8)


def merge(clock, other):
    for stream, time in list(other.items()):
        clock[stream] = max(clock.get(stream, 0), time)


class Timeline:
    """One stream. `clock` is how much of each stream is known to come before its next operation."""

    def __init__(self, machine, handle=None):
        self.machine = machine
        self.handle = next(_handles) if handle is None else handle
        self.clock = {}
        machine.timelines.append(self)

    def known(self):
        merge(self.clock, self.machine.host)
        return self.clock

    def tick(self):
        self.clock[self] = self.known().get(self, 0) + 1


class History:
    """What has been done to one allocation."""

    def __init__(self, address, size, timeline):
        self.address, self.size, self.timeline = address, size, timeline
        self.reads, self.writes = {}, {}
        self.awaited = []  # other streams that its allocator waits for

    def unordered(self, clock, reads_too):
        earlier = [*self.writes.items(), *(self.reads.items() if reads_too else ())]
        return any(clock.get(stream, 0) < time for stream, time in earlier)


class Block:
    """Device memory. Like a pool's, it may be reused on its own stream as soon as it is dropped."""

    def __init__(self, machine, size, timeline):
        start = ctypes.c_void_p()
        assert _libc.posix_memalign(ctypes.byref(start), ctypes.c_size_t(256), ctypes.c_size_t(size + 2 * MARGIN)) == 0
        self.address = start.value + MARGIN
        bytes_at(start.value, size + 2 * MARGIN)[:] = CANARY
        bytes_at(self.address, size)[:] = POISON
        history = machine.blocks[self.address] = History(self.address, size, timeline)
        weakref.finalize(self, machine.free, history, start).atexit = False


class Machine:
    def __init__(self, reverse, devices):
        self.reverse, self.devices = reverse, devices
        self.host, self.timelines = {}, []
        self.blocks, self.pinned = {}, {}
        self.default_timelines, self.only_device = {}, None
        self.capturing, self.captured, self.graph_pool = None, set(), []
        self.local = threading.local()
        self.lock = threading.RLock()
        self.faults, self.launches, self.uploads, self.decodes, self.decoders = [], [], [], [], []
        self.host_waits, self.waiting_threads, self.copies = 0, set(), []
        self.memory_limit, self.cached_by_frameworks = None, 0
        self.device_syncs = 0
        self.compute_capability, self.nvrtc_version, self.has_cublas = (8, 0), (12, 9), True

    def check(self):
        faults, self.faults = self.faults, []
        if faults:
            raise Fault("; ".join(dict.fromkeys(faults)))

    def default_timeline(self, device):
        with self.lock:
            if device not in self.default_timelines:
                self.default_timelines[device] = Timeline(self, 0)
                self.default_timelines[device].device = device
        return self.default_timelines[device]

    def open_context(self, device):
        if self.only_device not in (None, device):
            self.faults.append(f"a context was opened on GPU {device}")

    @contextlib.contextmanager
    def graph(self, timeline, mode="global"):
        """A capture, by default in CUDA's global mode, as torch makes it. The graph lives as long as the machine."""
        self.capturing, self.capture_mode, self.capturing_thread = timeline, mode, threading.current_thread()
        try:
            yield
        finally:
            self.capturing = None

    def unsafe_call(self, on_new_thread=False):
        if self.capturing is None or (getattr(self.local, "is_relaxed", False) and not on_new_thread):
            return
        if self.capture_mode == "global" or (threading.current_thread() is self.capturing_thread and not on_new_thread):
            self.faults.append("a call that is not safe during a capture ended it")

    def allocate(self, size, timeline):
        if self.memory_limit is not None and size + self.bytes_in_use() > self.memory_limit - self.cached_by_frameworks:
            raise MemoryError(f"Out of memory allocating {size} bytes.")
        return Block(self, size, timeline)

    def bytes_in_use(self):
        return sum(history.size for history in list(self.blocks.values()))

    def free(self, history, start):
        with self.lock:
            clock = dict(history.timeline.known())
            for other in history.awaited:
                merge(clock, other.clock)
            if history.unordered(clock, reads_too=True):
                self.faults.append("memory was freed for reuse while another stream may still use it")
            if history in self.captured:
                self.faults.append("memory was freed while a graph keeps its address")
            del self.blocks[history.address]
            _libc.free(start)

    def free_pinned(self, history):
        if history.unordered(self.host, reads_too=True):
            self.faults.append("pinned memory was freed while a copy may still read it")
        del self.pinned[history.address]

    def history_at(self, address, table=None):
        for history in list((self.blocks if table is None else table).values()):
            if history.address <= address < history.address + history.size:
                return history
        raise Fault(f"{address:#x} is in no live allocation")

    def access(self, timeline, reads=(), writes=(), ignores_stream_order=False):
        """One operation on `timeline`."""
        with self.lock:
            timeline.tick()
            if timeline is self.capturing:
                self.captured.update(reads, writes)
            clock = self.host if ignores_stream_order else timeline.clock
            if any(history.unordered(clock, reads_too=False) for history in reads):
                self.faults.append("a read is not ordered after the write that it needs")
            if any(history.unordered(clock, reads_too=True) for history in writes):
                self.faults.append("a write is not ordered after earlier uses of the same memory")
            for history in reads:
                history.reads[timeline] = timeline.clock[timeline]
            for history in writes:
                history.writes[timeline] = timeline.clock[timeline]

    def copy_later(self, timeline, reads, values, out):
        """A copy into pinned memory, which stays poisoned until the host has waited for it."""
        with self.lock:
            self.access(timeline, reads, [self.history_at(out.ctypes.data, self.pinned)])
            self.copies.append((timeline, timeline.clock[timeline], values, weakref.ref(out)))

    def wait_on_host(self, *clocks):
        self.unsafe_call()
        with self.lock:
            self.host_waits += 1
            self.waiting_threads.add(threading.current_thread())
            for clock in clocks:
                merge(self.host, clock)
            copies, self.copies = self.copies, []
            for copy in copies:
                timeline, time, values, out = copy
                if self.host.get(timeline, 0) < time:
                    self.copies.append(copy)
                elif (target := out()) is not None:
                    target[...] = values

    def check_margins(self, history):
        for address in (history.address - MARGIN, history.address + history.size):
            if (bytes_at(address, MARGIN) != CANARY).any():
                raise Fault("a kernel wrote outside its allocation")
