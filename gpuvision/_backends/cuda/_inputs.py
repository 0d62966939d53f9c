"""Bringing the windows that a plan reads to the GPU."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._decode._on_gpu import Decoding
from ..._decode._options import DecoderOptions
from ..._plan._layouts import IMAGE
from ..._plan._planner import Plan
from ..._plan._sources import ArrayColumn, ArraySource, Blank, FileSource, Source, SourceColumn
from ...interop._gpu import Queue
from .._reading import files_on
from ._upload import upload_windows

_TOP, _HAS_FAILED = (list(IMAGE.names or ()).index(name) for name in ("top", "has_failed"))


class Inputs:
    """Decoding starts at once. If it `is_late`, `on_gpu` waits for the GPU to check the files."""

    _numbers: np.ndarray  # of the sources that are files

    def __init__(self, plan: Plan, queue: Queue, options: DecoderOptions) -> None:
        self._plan, self._queue, self._decoding = plan, queue, None
        sources = plan.tape.sources
        self._arrays: dict[Source, int] = {}  # the numbers of the sources that have pixels already, anywhere
        for source, number in sources.items():
            if not isinstance(source, SourceColumn | FileSource | Blank):
                self._arrays |= source.numbered(number) if isinstance(source, ArrayColumn) else {source: number}
        if found := files_on(plan.tape):
            files, self._numbers = found
            self._decoding = Decoding(files, plan.sources()[self._numbers, _TOP : _TOP + 4].T, queue, options)
        self.is_late = self._decoding is not None and self._decoding.is_late

    @contextlib.contextmanager
    def on_gpu(self) -> Iterator[dict[int, Exception]]:
        """Tells the plan where they lie, and yields the errors by source. Read them on the queue, inside the block."""
        plan, queue, sources = self._plan, self._queue, self._arrays
        decoded: Any = self._decoding.finished() if self._decoding else contextlib.nullcontext((None, {}))
        with decoded as (layouts, errors):
            if layouts is not None:
                plan.sources()[self._numbers, :4] = layouts.T
            if errors:
                errors = {int(self._numbers[row]): error for row, error in errors.items()}
                plan.sources()[list(errors), _HAS_FAILED] = 1
            if not self._arrays:
                yield errors
                return
            resident = [s for s in self._arrays if isinstance(s, ArraySource) and s.queue is not None]
            for producer in {s.queue.handle: s.queue for s in resident if s.queue}.values():
                queue.wait_for(producer)
            uploaded = {}
            if len(resident) < len(self._arrays):
                on_host = [source for source in self._arrays if getattr(source, "queue", None) is None]
                uploaded = upload_windows({source: plan.window(sources[source]) for source in on_host}, queue)
            for source, pixels in uploaded.items():
                plan.place(sources[source], pixels)
            try:
                yield errors
            finally:
                # An allocator that does not know our stream could give an input's memory away before we have read it.
                if borrowed := [source.pixels.owner for source in resident if not source.freed_in_order_on(queue)]:
                    queue.hold(borrowed)
