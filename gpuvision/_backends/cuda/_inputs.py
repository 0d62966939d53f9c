"""Bringing the windows that a plan reads to the GPU."""

import numpy as np

from ..._decode._on_gpu import Decoding
from ..._decode._options import DecoderOptions
from ..._plan._layouts import IMAGE
from ..._plan._planner import Plan
from ..._plan._sources import ArrayColumn, ArraySource, Blank, FileSource, Pixels, Source, SourceColumn
from ...interop._gpu import Queue
from .._reading import files_on
from ._upload import upload_windows

_TOP, _HAS_FAILED = (list(IMAGE.names or ()).index(name) for name in ("top", "has_failed"))


class Inputs:
    """Decoding starts at once. If it `is_late`, `finish` waits for the GPU to check the files."""

    _numbers: np.ndarray  # of the sources that are files

    def __init__(self, plan: Plan, queue: Queue, options: DecoderOptions) -> None:
        self._plan, self._queue, self._decoding = plan, queue, None
        self._borrowed: list[object] = []
        self._uploaded: dict[Source, Pixels] = {}
        sources = plan.tape.sources
        self._arrays: dict[Source, int] = {}  # the numbers of the sources that have pixels already, anywhere
        for source, number in sources.items():
            if not isinstance(source, SourceColumn | FileSource | Blank):
                self._arrays |= source.numbered(number) if isinstance(source, ArrayColumn) else {source: number}
        if found := files_on(plan.tape):
            files, self._numbers = found
            self._decoding = Decoding(files, plan.sources()[self._numbers, _TOP : _TOP + 4].T, queue, options)
        self.is_late = self._decoding is not None and self._decoding.is_late

    def finish(self) -> dict[int, Exception]:
        """Tell the plan where the pixels lie, and return the errors by source. Call `release` once they are read."""
        plan, errors = self._plan, {}
        if self._decoding is not None:
            layouts, failed = self._decoding.finish()
            plan.sources()[self._numbers, :4] = layouts.T
            if failed:
                errors = {int(self._numbers[row]): error for row, error in failed.items()}
                plan.sources()[list(errors), _HAS_FAILED] = 1
        if self._arrays:
            self._bring_arrays()
        return errors

    def _bring_arrays(self) -> None:
        plan, queue, numbers = self._plan, self._queue, self._arrays
        resident = [s for s in numbers if isinstance(s, ArraySource) and s.queue is not None]
        for producer in {s.queue.handle: s.queue for s in resident if s.queue}.values():
            queue.wait_for(producer)
        # An allocator that does not know our stream could give an input's memory away before we have read it.
        self._borrowed = [source.pixels.owner for source in resident if not source.freed_in_order_on(queue)]
        if len(resident) < len(numbers):
            on_host = [source for source in numbers if getattr(source, "queue", None) is None]
            self._uploaded = upload_windows({source: plan.window(numbers[source]) for source in on_host}, queue)
            for source, pixels in self._uploaded.items():
                plan.place(numbers[source], pixels)

    def release(self) -> None:
        """Let go of the pixels, once all the kernels that read them are queued."""
        if self._borrowed:
            self._queue.hold(self._borrowed)
        self._borrowed, self._uploaded = [], {}
        if self._decoding is not None:
            self._decoding.release()
