"""A loader's arguments, and the checks that need nothing but them."""

import operator
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..._run._collate import Collate, check_collate
from ..._run._item_converter import check_columns
from .._storage._remote import RETRIES


class Arguments(NamedTuple):
    """`Loader` explains each. The defaults serve pickles that were made before an argument existed."""

    source: Any
    transform: Callable[..., Any] | None
    batch_size: int | None
    shuffle: bool
    seed: int | None
    drop_last: bool
    to: str | None
    layout: str | None
    device: Any
    collate: Collate
    on_error: str
    shard: Any
    batch_transform: Callable[..., Any] | None
    prefetch: int
    pad_last: bool
    sharding: Any
    cache: float | None
    cache_device: Any
    fast_decode: bool
    read_threads: int | None
    shuffle_buffer: int
    steps_per_epoch: int | None
    sampler: Any = None
    batch_sampler: Any = None
    columns: Mapping[Any, Callable[[Any], Any]] | None = None
    storage_options: Mapping[str, Any] | None = None
    retries: int = RETRIES
    decoder: str | None = None
    root: str | os.PathLike[str] | None = None
    return_geometry: bool = False

    @property
    def is_sampled(self) -> bool:
        return self.sampler is not None or self.batch_sampler is not None

    @property
    def has_full_batches(self) -> bool:
        return bool(self.drop_last or self.pad_last or self.steps_per_epoch)

    def check(self, is_stream: bool) -> None:
        check_collate(self.collate)
        check_columns(self.columns)
        for name in ("batch_size", "read_threads", "shuffle_buffer", "steps_per_epoch"):
            if (count := getattr(self, name)) is not None and operator.index(count) < 1:
                raise ValueError(f"{name} must be at least 1, got {count}")
        is_batched, is_sharded = self.batch_sampler is not None, self.sharding is not None
        cache = self.cache
        for is_wrong, problem in [
            (is_batched == (self.batch_size is not None), "give one of batch_size and batch_sampler"),
            (
                is_batched and (self.sampler is not None or self.drop_last or self.pad_last or is_sharded),
                "a batch_sampler makes the batches, so leave out sampler, drop_last, pad_last and sharding",
            ),
            (operator.index(self.prefetch) < 0, "prefetch must be at least 0"),
            (self.on_error not in ("raise", "skip"), "on_error must be 'raise' or 'skip'"),
            (self.shuffle and self.is_sampled, "a sampler sets the order, so leave shuffle out"),
            (is_stream and self.is_sampled, "a stream has no indices for a sampler; use shuffle=True"),
            (self.drop_last and self.pad_last, "choose one of drop_last and pad_last"),
            (
                cache is not None and (isinstance(cache, bool | str) or not cache >= 0),
                "cache must be a number of bytes, such as 8e9",
            ),
            (cache and self.fast_decode, "a cache holds whole images, so choose one of cache and fast_decode"),
            (
                is_sharded and (self.to not in (None, "jax") or self.collate == "list"),
                "sharding needs to='jax', and no lists",
            ),
            (is_sharded and self.device is not None, "sharding names the devices, so leave device out"),
            (
                self.root is not None and not is_stream and type(self.source).__module__ == "gpuvision.data",
                "this data set finds its own files, so leave root out",
            ),
        ]:
            if is_wrong:
                raise ValueError(problem)
