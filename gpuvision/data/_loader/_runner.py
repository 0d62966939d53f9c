"""Turning steps into batches: on which device, on which threads, and what was skipped on the way."""

import contextlib
import copy
import os
import warnings
import weakref
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..._backends._started import Started, done
from ..._base._devices import CURRENT_GPU, may_choose_gpu, resolve_device
from ..._base._errors import depth_of_caller, extend_message
from ..._base._threads import get_num_threads
from ..._decode._buffer import Reader
from ..._record._input_batch import InputBatch
from ..._run._call import Call
from ...interop._gpu import HOST, Driver, Gpu
from .._storage._ahead import Background
from ._batches import BatchBuilder, BuiltBatch, ForEachRow
from ._order import EpochStep
from ._prefetch import Prefetcher, Workers
from ._side_stream import SideStream

# Each step and its batch, which is None if no sample was good.
StepsAndBatches = Generator[tuple[EpochStep, Any], None, None]

_STEPS_AHEAD = 4  # that a stream is read, beyond those that are prefetched
_MOST_REFUSALS = 100


class Runner:
    """Owns a loader's threads and its choice of GPU. `asked` is the device that the user named, if any."""

    def __init__(self, asked: Any, sharded: Any, prefetch: int, read_threads: int | None) -> None:
        self.asked, self.sharded, self._prefetch, self._read_threads = asked, sharded, prefetch, read_threads
        self.device = asked
        self.gpu: int | None = None
        self.skipped: dict[Any, Exception] = {}
        self._workers: Workers | None = None
        self._running: weakref.WeakSet[Prefetcher] = weakref.WeakSet()

    def choose_gpu(self, builder: BatchBuilder) -> None:
        """The one that is current now. A wrong `to`, device or decoder raises."""
        call, before = builder.new_call(self.asked), self.gpu
        named, self.gpu = call.requested_device(), None
        if named not in (None, HOST):
            self.device, self.gpu = f"cuda:{named}", named if self.sharded is None else None
        elif named is None and builder.to != "numpy" and self.sharded is None and may_choose_gpu():
            self.gpu = resolve_device(CURRENT_GPU, None, call.to)
        if self.gpu != before:
            self.close()

    def run(self, builder: BatchBuilder, steps: Iterator[EpochStep], is_stream: bool) -> StepsAndBatches:
        """Work starts at once, and stops when the result is closed or dropped."""
        side = None if self.gpu is None or not Driver.usable() else SideStream(Gpu.get(self.gpu), builder.to)
        gpu = side.gpu if side is not None else None if self.sharded is None else self.sharded.first_gpu()
        start_thread = side.start_thread if side is not None else None if gpu is None else gpu.start_thread
        setup = gpu, side and side.torch
        if self._workers is None or (self._workers.process, self._workers.setup) != (os.getpid(), setup):
            self._workers = Workers(self._read_threads or min(get_num_threads(), 8), start_thread, setup)
        if side is not None:
            side.catch_up()
        if is_stream:
            steps = Background(steps, _STEPS_AHEAD, start_thread)
        call = builder.new_call(self.device)
        reader = Reader(lambda: None if side is None else call.gpu_for_buffers(), self._workers.readers)
        read, start = partial(_read, builder, reader), partial(_start, builder, self.sharded, call, side)
        cache = builder.cache
        ahead = Prefetcher(self._workers, steps, read, start, self._prefetch, lambda: bool(cache and cache.is_warm))
        self._running.add(ahead)
        return self._deliver(ahead, side, is_stream)

    def _deliver(self, ahead: Prefetcher, side: SideStream | None, is_stream: bool) -> StepsAndBatches:
        guard = _EmptyEpochGuard()
        with contextlib.closing(ahead):
            for step, ((batch, skipped), ready) in ahead:
                guard.note(step, batch is not None, skipped)
                for error in skipped:
                    path = getattr(error, "path", None)
                    # A stream's sample has another index in each epoch.
                    if (key := (None if is_stream and path else vars(error)["index"], path)) not in self.skipped:
                        self.skipped[key] = copy.copy(error)  # Its traceback would keep a whole batch alive.
                        warnings.warn(f"skipping {error}", stacklevel=depth_of_caller())
                yield step, batch if side is None or batch is None else side.hand_over(batch, ready)

    def close(self) -> None:
        for ahead in list(self._running):
            ahead.close()
        workers, self._workers = self._workers, None
        if workers is not None and workers.process == os.getpid():
            workers.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_workers": None, "_running": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _running=weakref.WeakSet())


class _EmptyEpochGuard:
    """It raises if skipping leaves nothing: the fault is then the transform's, or the whole data set's."""

    def __init__(self) -> None:
        self._errors: list[Exception] | None = None  # of this epoch, while it has had no batch

    def note(self, step: EpochStep, has_batch: bool, skipped: list[Exception]) -> None:
        if not step.number and self._errors:
            raise RuntimeError("every sample of an epoch was bad, so there is nothing to repeat") from self._errors[0]
        self._errors = None if has_batch else self._errors if step.number else []
        if self._errors is not None and skipped:
            self._errors += [error for error in skipped if not isinstance(error, OSError)] or skipped[
                : not self._errors
            ]
            refusals = [error for error in self._errors if not isinstance(error, OSError)]
            if refusals and (step.is_last or len(refusals) >= _MOST_REFUSALS):
                extend_message(refusals[0], "it is not skipped, since no sample at all got through")
                raise refusals[0]


def _read(builder: BatchBuilder, reader: Reader, step: EpochStep, for_each_row: ForEachRow) -> InputBatch:
    with reader:
        return builder.read(step.order, step.positions, step.indices, for_each_row)


def _start(
    builder: BatchBuilder, sharded: Any, call: Call, side: SideStream | None, step: EpochStep, given: InputBatch
) -> Started[tuple[BuiltBatch, Any]]:
    """It gives the batch, and the event of its being ready on a GPU."""
    if sharded is None:
        started = builder.start(step, given, call)

        def finish() -> tuple[BuiltBatch, Any]:
            return started.finish(), None if side is None else side.queue.record()

        return Started(finish, started.is_late)
    rows = np.arange(len(given))
    shards = [
        builder.start(step.part(part.rows), given.take(rows[part.rows]), builder.new_call(part.device))
        for part in sharded.parts
    ]
    parts = [shard.finish() for shard in shards]
    skipped = [error for part in parts for error in part.skipped]
    return done((BuiltBatch(sharded.join([part.batch for part in parts]), skipped), None))
