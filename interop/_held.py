"""Keeping GPU memory from being reused while queued work may still need it."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

# Freed blocks that another framework may still be reading wait for a device-wide sync; this much may pile up first.
QUARANTINE_BYTES = 1 << 30
QUARANTINE_BLOCKS = 1024


class Lease:
    """The owner of a view of `array`. Once nobody uses the view, `give_back` gets the array, on any thread."""

    def __init__(self, array: Any, give_back: Callable[[Any], object]) -> None:
        self.array, self.give_back = array, give_back

    def __del__(self) -> None:
        self.give_back(self.array)


class HeldMemory:
    """One GPU's. Memory waits for an event if its reader's stream is known, and else in quarantine for a sync."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_stream: defaultdict[int, deque[tuple[Any, object]]] = defaultdict(deque)
        self._quarantine: list[Any] = []
        self._quarantined_bytes = 0
        # A lease can end while the lock is held, so it only leaves its array in one of these, to be collected later.
        self.for_event: deque[tuple[int, Any, Any]] = deque()  # a stream's handle, an event on it, and the array
        self.for_quarantine: deque[Any] = deque()

    def until(self, stream: int, event: Any, objects: object) -> None:
        """Keep `objects` alive until `event`, the latest on the stream with that handle, has happened."""
        finished = []  # They are dropped outside the lock, since dropping can run any code.
        with self._lock:
            while self.for_event:
                handle, read, array = self.for_event.popleft()
                self._by_stream[handle].append((read, array))
            for handle, held in list(self._by_stream.items()):
                while held and held[0][0].done:
                    finished.append(held.popleft())
                if not held:
                    del self._by_stream[handle]
            self._by_stream[stream].append((event, objects))

    def is_quarantine_full(self) -> bool:
        with self._lock:
            while self.for_quarantine:
                self._quarantine.append(block := self.for_quarantine.popleft())
                self._quarantined_bytes += block.nbytes
            return len(self._quarantine) >= QUARANTINE_BLOCKS or self._quarantined_bytes >= QUARANTINE_BYTES

    def release_after(self, synchronize: Callable[[], None]) -> None:
        with self._lock:
            waiting = [(each, len(each)) for each in (self.for_event, self.for_quarantine)]
            synchronize()
            self._by_stream.clear()
            self._quarantine, self._quarantined_bytes = [], 0
            for blocks, count in waiting:  # Those that came since the wait began may still be in use.
                for _ in range(count):
                    blocks.popleft()
