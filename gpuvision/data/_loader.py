"""From a data set to batches on the device."""

import contextlib
import copy
import operator
import os
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from .._devices import CURRENT_GPU, may_choose_gpu, merge_devices, parse_device, resolve_device
from .._internal import HOST, Driver, Given, Gpu, Padded, Reader, Started, call_for, device_of, done, parse_layout
from .._threads import get_num_threads
from ..transforms import v2
from ._batches import Made, Maker, Spread
from ._cache import Cache
from ._checkpoint import read_state, write_state
from ._order import Order, Schedule, Step, shards_for
from ._prefetch import Prefetcher, Workers
from ._side_stream import SideStream


class Loader:
    """Batches of a data set, made ahead of their use on threads. Each pass over it is the next epoch.

    A batch depends only on the seed, the epoch and its place in the epoch.

    Args:
        source: `ImageFolder`, `Coco`, `WebDataset`, `TFRecord`, a list of files or of (file, label), or anything with
            `__len__` and `__getitem__`. Several threads read it at once, unless `read_threads` is 1. If it has
            `read_batch(indices)`, that is asked first. It gives a list of items; or one item's structure with a
            column for each leaf, such as `(io.EncodedBatch(paths), labels)`; or None, to be read item by item.
        transform: one of ours or torchvision's, any function of a sample, or None.
        batch_size: for this process.
        shuffle, drop_last: either makes it a training loader, which gives every rank the same number of steps.
            Otherwise each sample comes exactly once.
        to, layout, device, collate: as for `Transform.batch`. The GPU is the one that is current now.
        on_error: "raise", or "skip" to warn of each bad file and record it in `skipped`. The batch is then shorter,
            unless `drop_last`, `pad_last` or `sharding` fix its size, and another sample stands in.
        shard: (rank, world), None, or "auto" for those of torch.distributed or JAX, if there is no sampler.
        sampler: any iterable of indices, in place of `shuffle`.
        batch_transform: runs on each batch, as MixUp must.
        prefetch: how many batches are under way while you use one.
        pad_last: fill every batch, for the same number of steps on all ranks, and add a boolean array that is false for
            the fillers. It comes last in a tuple, or as "valid" in a dict.
        sharding: a JAX sharding of the first axis. Batches are global arrays, each shard made on its own device.
        cache: the bytes that decoded images may take, so that later epochs need not decode them. They are kept where
            they are decoded, or on the host with `cache_device="cpu"`.
        fast_decode: let the CPU decoder shrink large JPEGs on the way, which changes the pixels a little.
        read_threads: by default `gpuvision.get_num_threads()`, up to 8.
    """

    __module__ = "gpuvision.data"

    def __init__(
        self,
        source: Any,
        transform: Callable[..., Any] | None,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        to: str | None = None,
        layout: str | None = None,
        device: Any = None,
        collate: str | Padded = "stack",
        on_error: str = "raise",
        shard: Any = "auto",
        sampler: Any = None,
        batch_transform: Callable[..., Any] | None = None,
        prefetch: int = 2,
        pad_last: bool = False,
        sharding: Any = None,
        cache: float | None = None,
        cache_device: Any = None,
        fast_decode: bool = False,
        read_threads: int | None = None,
    ) -> None:
        is_indexed = hasattr(source, "__len__") and hasattr(source, "__getitem__")
        for is_wrong, problem in [
            (
                isinstance(source, str | bytes) or not is_indexed,
                "source needs __len__ and __getitem__; for a folder, use ImageFolder",
            ),
            (
                operator.index(batch_size) < 1 or operator.index(prefetch) < 0,
                "batch_size must be at least 1, and prefetch at least 0",
            ),
            (read_threads is not None and operator.index(read_threads) < 1, "read_threads must be at least 1"),
            (
                collate not in ("stack", "list") and not isinstance(collate, Padded),
                "collate is 'stack', 'list' or Padded(...)",
            ),
            (on_error not in ("raise", "skip"), "on_error is 'raise' or 'skip'"),
            (shuffle and sampler is not None, "a sampler sets the order, so leave shuffle out"),
            (drop_last and pad_last, "choose one of drop_last and pad_last"),
            (
                cache is not None and (isinstance(cache, bool | str) or not cache >= 0),
                "cache is a number of bytes, such as 8e9",
            ),
            (cache and fast_decode, "a cache holds whole images, so choose one of cache and fast_decode"),
            (
                sharding is not None and (to not in (None, "jax") or collate == "list"),
                "sharding needs to='jax', and no lists",
            ),
            (sharding is not None and device is not None, "sharding names the devices, so leave device out"),
        ]:
            if is_wrong:
                raise ValueError(problem)
        self.source, self.sampler, self.batch_size = source, sampler, operator.index(batch_size)
        self._shuffle, self._prefetch, self._read_threads = bool(shuffle), prefetch, read_threads
        self._schedule = Schedule(
            self.batch_size,
            *shards_for(shard, sampler),
            bool(shuffle or drop_last or pad_last or sampler is not None),
            bool(drop_last),
            bool(pad_last),
        )
        chain = transform if isinstance(transform, v2.Transform) else v2.from_torchvision(transform or v2.Identity())
        to, self._sharded = to if sharding is None else "jax", None
        device = merge_devices(device, None if parse_device(cache_device) == HOST else cache_device)
        self._device = merge_devices(device_of(chain), device)
        call = call_for(chain, to, self._device)  # A wrong `to` or device is found now.
        named, self._gpu = call.requested_device(), None
        if named not in (None, HOST):
            self._device, self._gpu = f"cuda:{named}", named if sharding is None else None
        elif named is None and to != "numpy" and sharding is None and may_choose_gpu():
            self._gpu = resolve_device(CURRENT_GPU, None, call.to)
        if sharding is not None:
            from ._sharded import Sharded

            self._sharded = Sharded(sharding, self.batch_size)
            if not self._is_full():
                raise ValueError("sharding needs full batches; pass drop_last=True or pad_last=True")
        on_host = parse_device(cache_device) == HOST or sharding is not None
        self._maker = Maker(
            source,
            chain,
            batch_transform,
            operator.index(seed),
            to,
            None if layout is None else parse_layout(layout),
            collate,
            skips=on_error == "skip",
            keeps_size=bool(drop_last or pad_last or sharding is not None),
            keeps_steps=self._schedule.equal_steps,
            marks_valid=bool(pad_last),
            cache=Cache(int(cache), on_host) if cache else None,
            fast_decode=fast_decode,
        )
        self._next = self._consumed = (0, 0)  # Each is an epoch and a step.
        self._may_roll_over = False
        self._skipped: dict[Any, Exception] = {}
        self._workers: Workers | None = None
        self._passes: weakref.WeakSet[Prefetcher] = weakref.WeakSet()

    def __len__(self) -> int:
        """The steps of an epoch, for this process."""
        return -(-self._rows() // self.batch_size)

    def _rows(self) -> int:
        return self._schedule.rows(len(self.source if self.sampler is None else self.sampler))

    def _has_length(self) -> bool:
        return self.sampler is None or hasattr(self.sampler, "__len__")

    def _is_full(self) -> bool:
        """Whether the last batch is."""
        return (
            self._schedule.drop_last
            or self._schedule.pad_last
            or (self._has_length() and not self._rows() % self.batch_size)
        )

    @property
    def epoch(self) -> int:
        """The epoch that the next pass gives."""
        return self._start()[0]

    @property
    def skipped(self) -> list[Exception]:
        """The error of each bad sample met so far, once. Its `.index` is in the source."""
        return list(self._skipped.values())

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. If a loaded state is part of the way through that one, it still resumes."""
        epoch, self._may_roll_over = operator.index(epoch), False
        if epoch != self._next[0]:
            self._next = epoch, 0
        self._consumed = self._next
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)

    def _start(self) -> tuple[int, int]:
        epoch, step = self._next
        return (epoch + 1, 0) if self._may_roll_over and self._has_length() and step >= len(self) > 0 else self._next

    def __iter__(self) -> Iterator[Any]:
        return self._pass(self._maker, endless=False)

    def repeat(self) -> Iterator[Any]:
        """One epoch after another, for ever, with no pause between them."""
        return self._pass(self._maker, endless=True)

    def _pass(self, maker: Maker, endless: bool) -> Iterator[Any]:
        epoch, first = self._consumed = self._start()
        self._next, self._may_roll_over = (epoch + 1, 0), False
        side = None if self._gpu is None or not Driver.usable() else SideStream(Gpu.get(self._gpu), maker.to)
        if self._workers is None or self._workers.process != os.getpid():
            gpu = side.gpu if side is not None else None if self._sharded is None else self._sharded.first_gpu()
            self._workers = Workers(
                self._read_threads or min(get_num_threads(), 8), None if gpu is None else gpu.start_thread
            )
        if side is not None:
            side.catch_up()
        order = partial(Order, len(self.source), maker.seed, shuffle=self._shuffle, sampler=self.sampler)
        steps = self._schedule.steps_from(order, epoch, first, endless)
        call = call_for(maker.transform, maker.to, self._device)
        reader = Reader(lambda: None if side is None else call.gpu_for_buffers(), self._workers.readers)
        # Entering a stream costs as much as reading a file, and our own sources hold no GPU arrays.
        is_ours = type(self.source).__module__ == __package__ and not getattr(self.source, "transform", None)
        read = partial(_read, maker, reader, None if is_ours else side)
        start = partial(_on, side, _start, maker, self._sharded, self._device, side)
        cache = maker.cache
        ahead = Prefetcher(self._workers, steps, read, start, self._prefetch, lambda: bool(cache and cache.is_warm))
        self._passes.add(ahead)
        return self._deliver(ahead, side, endless)

    def _deliver(self, ahead: Prefetcher, side: SideStream | None, endless: bool) -> Iterator[Any]:
        with contextlib.closing(ahead):
            for step, ((batch, skipped), ready) in ahead:
                self._consumed = step.order.epoch, step.number + 1
                if endless:
                    self._next = step.order.epoch + 1, 0
                for error in skipped:
                    if (key := (vars(error)["index"], getattr(error, "path", None))) not in self._skipped:
                        self._skipped[key] = copy.copy(error)  # Its traceback would keep a whole batch alive.
                        warnings.warn(f"skipping {error}", stacklevel=2)
                if batch is not None:
                    yield batch if side is None else side.hand_over(batch, ready)

    def _settings(self) -> dict[str, Any]:
        schedule = self._schedule
        world = schedule.world * schedule.sampler_shard[1]
        return {"samples": len(self.source), "batch_size": self.batch_size, "shuffle": self._shuffle, "world": world}

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that you took, as a few numbers. Any rank's serves them all."""
        return write_state(self._maker.seed, *self._consumed, self._settings())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from there, with the saved seed."""
        seed, epoch, step = read_state(state, self._settings())
        self._maker = self._maker._replace(seed=seed)
        self._next = self._consumed = epoch, step
        self._may_roll_over = True

    def as_tf_dataset(self) -> Any:
        """A `tf.data.Dataset` of known length and static shapes.

        Each pass is the next epoch; batches go through the host.
        """
        from ._keras import as_tf_dataset

        return as_tf_dataset(self)

    def as_keras(self) -> Any:
        """A `keras.utils.PyDataset` for `fit`, `evaluate` and `predict` on any back end.

        Batches go through the host.
        """
        from ._keras import as_keras

        return as_keras(self)

    def close(self) -> None:
        """End any pass, and stop the threads now and not when the loader is dropped. A later pass starts them again."""
        for ahead in list(self._passes):
            ahead.close()
        workers, self._workers = self._workers, None
        if workers is not None and workers.process == os.getpid():
            workers.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        cache = self._maker.cache
        maker = self._maker._replace(cache=cache and Cache(cache.budget, cache.on_host))
        return {**vars(self), "_maker": maker, "_workers": None, "_passes": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _passes=weakref.WeakSet())


def _on(side: SideStream | None, work: Callable[..., Any], *arguments: Any) -> Any:
    if side is None:
        return work(*arguments)
    with side.active():
        return work(*arguments)


def _read(maker: Maker, reader: Reader, side: SideStream | None, step: Step, spread: Spread) -> Given:
    def spread_on_stream(work: Callable[[int], object], count: int) -> object:
        return spread(partial(_on, side, work), count)

    with reader.active():
        return _on(side, maker.read, step.order, step.positions, step.indices, spread_on_stream)


def _start(
    maker: Maker, sharded: Any, device: Any, side: SideStream | None, step: Step, given: Given
) -> Started[tuple[Made, Any]]:
    """It gives the batch, and the event of its being ready on a GPU."""
    if sharded is None:
        started = maker.start(step, given, device)

        def finish() -> tuple[Made, Any]:
            return started.finish(), None if side is None else side.queue.record()

        return Started(partial(_on, side, finish), started.is_late)
    rows = np.arange(len(given))
    shards = [maker.start(step.part(part.rows), given.take(rows[part.rows]), part.device) for part in sharded.parts]
    parts = [shard.finish() for shard in shards]
    skipped = [error for part in parts for error in part.skipped]
    return done((Made(sharded.join([part.batch for part in parts]), skipped), None))
