"""Building a loader's parts from its arguments."""

import operator
from typing import Any, NamedTuple

from ..._base._devices import merge_devices, parse_device
from ..._run._item_converter import ItemConverter
from ..._run._table_rows import TableRows
from ...interop._gpu import HOST
from ...transforms import v2
from ...transforms.v2._container import starts_with_user_code, stated_by
from ...transforms.v2._joining import samples_needed
from ...transforms.v2._user_code import is_albumentations
from ...tv_tensors._wrappers import parse_layout
from .._sources._dataframe import by_position
from .._sources._openers import UrlOpener
from .._sources._stream_source import stream_of
from .._storage._remote import Remote
from ._arguments import Arguments
from ._batches import BatchBuilder
from ._cache import Cache
from ._indexed_epochs import IndexedEpochs
from ._order import Epochs, Schedule
from ._ranks import shards_for
from ._runner import Runner
from ._samplers import Sampling
from ._stream_epochs import StreamEpochs

_STAND_INS = 32  # of a stream's latest samples, that a bad one's stand-in or a mosaic's tiles are chosen among


class Parts(NamedTuple):
    epochs: Epochs
    schedule: Schedule
    builder: BatchBuilder
    runner: Runner


def parts_for(given: Arguments, seed: int) -> Parts:
    """The ranks and the GPU are not final yet, since a trainer may start the ranks later."""
    chain = v2.from_albumentations(given.transform) if is_albumentations(given.transform) else given.transform
    chain = chain if isinstance(chain, v2.Transform) else v2.from_torchvision(chain or v2.Identity())
    remote = Remote(given.storage_options, given.retries)
    finds_paths = given.root is not None or not starts_with_user_code(chain)
    items = ItemConverter(given.columns and dict(given.columns), UrlOpener(given.root, remote), finds_paths)
    items = items._replace(takes_any_number=bool(stated_by(chain, "_gathers_images")))
    source, items = by_position(given.source, items)
    given = given._replace(source=source)
    if isinstance(source, list | tuple | TableRows):
        remote.file_count = len(source)
    epochs = _epochs(given, chain)
    schedule = Schedule(
        operator.index(given.batch_size or 0),
        *shards_for(given.shard, epochs.own_shard()),
        bool(given.has_full_batches or given.shuffle or given.is_sampled),
        bool(given.drop_last),
        bool(given.pad_last),
        given.steps_per_epoch and operator.index(given.steps_per_epoch),
    )
    caches_on_host = parse_device(given.cache_device) == HOST
    builder = _builder(given, chain, items, seed, schedule, caches_on_host)
    device = merge_devices(given.device, None if caches_on_host else given.cache_device)
    sharded = _sharded(given.sharding, schedule, epochs)
    runner = Runner(merge_devices(chain._device, device), sharded, given.prefetch, given.read_threads)
    return Parts(epochs, schedule, builder, runner)


def _epochs(given: Arguments, chain: v2.Transform) -> Epochs:
    if (stream := stream_of(given.source, bool(given.shuffle))) is not None:
        lookback = _STAND_INS if given.on_error == "skip" or samples_needed(chain) > 1 else 0
        return StreamEpochs(stream, bool(given.shuffle), operator.index(given.shuffle_buffer), lookback)
    is_batched = given.batch_sampler is not None
    sampling = Sampling(given.batch_sampler if is_batched else given.sampler, is_batched)
    return IndexedEpochs(given.source, bool(given.shuffle), sampling if given.is_sampled else None)


def _builder(
    given: Arguments, chain: v2.Transform, items: ItemConverter, seed: int, schedule: Schedule, caches_on_host: bool
) -> BatchBuilder:
    is_sharded, background = given.sharding is not None, stated_by(chain, "_background")
    return BatchBuilder(
        given.source,
        chain,
        given.batch_transform,
        seed,
        "jax" if is_sharded else given.to,
        None if given.layout is None else parse_layout(given.layout),
        chain._collate_for(given.collate),
        skips=given.on_error == "skip",
        keeps_size=given.has_full_batches or is_sharded,
        keeps_steps=schedule.equal_steps,
        marks_valid=bool(given.pad_last),
        cache=Cache(int(given.cache), caches_on_host or is_sharded, background) if given.cache else None,
        fast_decode=given.fast_decode,
        items=items,
        returns_geometry=bool(given.return_geometry),
        decoder=given.decoder,
    )


def _sharded(sharding: Any, schedule: Schedule, epochs: Epochs) -> Any:
    if sharding is None:
        return None
    from ._sharded import Sharded

    sharded = Sharded(sharding, schedule.batch_size)
    if not schedule.has_only_full_batches(epochs.count()):
        raise ValueError("sharding needs full batches; pass drop_last=True or pad_last=True")
    return sharded
