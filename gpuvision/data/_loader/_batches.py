"""Reading a step's samples and making its batch."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._backends._started import Started
from ..._base._errors import SourceError, is_data_error, name_sample
from ..._base._random import Stream, derive, drawing_from, epoch_key, sample_keys
from ..._decode._encoded import EncodedImage
from ..._record._host_targets import Destination
from ..._record._input_batch import InputBatch
from ..._record._pending import is_pil, plain_array
from ..._record._sample import flatten, unflatten
from ..._run._batch import start_batch
from ..._run._call import Call
from ..._run._collate import Collate
from ..._run._failures import Failures
from ..._run._item_converter import ItemConverter
from ..._run._source_map import geometry_of
from ...interop._framework import framework_of
from ...transforms.v2 import Transform
from ...transforms.v2._joining import samples_needed
from ...transforms.v2._transform import record, record_traced
from ...transforms.v2._user_code import takes_several
from ...tv_tensors import Mask
from ...tv_tensors._targets import unread_file
from ._cache import Cache
from ._order import EpochStep, Order
from ._reading import item_of, read_at_once

_READING, _MIXING = 3, 4  # They give the source and `batch_transform` random streams of their own.

# Given a function and a number of rows, it calls the function on each row, perhaps on several threads.
ForEachRow = Callable[[Callable[[int], object], int], object]


class BuiltBatch(NamedTuple):
    """A batch, which is None if no sample was good, and the errors of the samples that were skipped."""

    batch: Any
    skipped: list[Exception]


def _on_this_thread(work: Callable[[int], object], count: int) -> object:
    return list(map(work, range(count)))


class BatchBuilder(NamedTuple):
    """Reads and makes a loader's batches. Its fields are the settings that all of them share.

    Another sample stands in for a skipped one if the batch `keeps_size`. With `keeps_steps` alone, that happens only if
    the batch would be empty.
    """

    source: Any
    transform: Transform
    batch_transform: Callable[..., Any] | None
    seed: int
    to: str | None
    layout: str | None
    collate: Collate
    skips: bool
    keeps_size: bool
    keeps_steps: bool
    marks_valid: bool
    cache: Cache | None
    fast_decode: bool
    items: ItemConverter = ItemConverter()
    decoder: str | None = None
    returns_geometry: bool = False

    def new_call(self, device: Any) -> Call:
        return self.transform._batch_call(self.to, device, self.decoder)

    def read(
        self, order: Order, positions: np.ndarray, indices: np.ndarray, for_each_row: ForEachRow = _on_this_thread
    ) -> InputBatch:
        needed, places, parts = samples_needed(self.transform), positions.tolist(), indices[None]
        source = self.source if order.source is None else order.source
        if needed > 1:  # As for a mosaic, each sample is a list: its own item, and others at random.
            others = derive(parts.astype(np.uint64), np.arange(needed - 1, dtype=np.uint64)[:, None])
            parts = np.concatenate([parts, order.stand_ins(positions, others)])
        if self.cache is None:
            with drawing_from(Stream(derive(epoch_key(self.seed, order.epoch), places[0], _READING))):
                inputs = read_at_once(source, parts.ravel().tolist(), self.items, self._try_loading)
            if inputs is not None and (inputs := inputs.in_lists_of(needed) if needed > 1 else inputs) is not None:
                return inputs
        wanted, samples = parts.T.tolist(), list[Any]([None] * len(places))
        errors: dict[int, Exception] = {}

        def read_row(row: int) -> None:
            own, items = wanted[row], []
            try:
                with drawing_from(Stream(derive(epoch_key(self.seed, order.epoch), places[row], _READING))):
                    for index in own:
                        items.append(self._loaded(item_of(source, index, self.items)))
            except Exception as error:
                errors[row] = name_sample(error, own[len(items)])
                if not (self.skips and is_data_error(error)):
                    raise
            else:
                samples[row] = items if needed > 1 else items[0]

        for_each_row(read_row, len(wanted))
        return InputBatch([samples], errors=errors)

    def _loaded(self, item: Any) -> Any:
        """The item with its files read into memory, so that decoding does not wait for a disk."""
        leaves, structure = flatten(item)
        for k, leaf in enumerate(leaves):
            if isinstance(leaf, EncodedImage):
                leaves[k] = leaf._with_bytes() if self.cache is None else self.cache.find(leaf)
            elif is_pil(leaf):
                leaf.load()
            elif type(leaf) is Mask and (file := unread_file(leaf)) is not None:
                leaves[k] = Mask(file._with_bytes())
        return unflatten(leaves, structure)

    def _try_loading(self, item: Any) -> tuple[Any, Exception | None]:
        try:
            return self._loaded(item), None
        except SourceError:
            raise
        except OSError as error:
            return None, error

    def start(self, step: EpochStep, inputs: InputBatch, template: Call) -> Started[BuiltBatch]:
        """`template` is from `new_call`, and serves any number of batches."""
        order, call = step.order, template.copy()
        call.fast_decode, call.layout, call.collate, cache = self.fast_decode, self.layout, self.collate, self.cache

        def from_cache(inputs: InputBatch) -> InputBatch:
            return inputs if cache is None else _from_cache(cache, inputs, template.copy())

        def stand_ins(rows: np.ndarray, attempts: np.ndarray) -> tuple[np.ndarray, InputBatch]:
            indices = order.stand_ins(step.positions[rows], attempts)
            return indices, from_cache(self.read(order, step.positions[rows], indices))

        call.failures = failures = Failures(
            step.indices,
            self.skips,
            stand_ins if self.keeps_size or self.keeps_steps else None,
            self.keeps_size,
        )
        keys = sample_keys(len(step.positions), self.seed, order.epoch, step.positions)
        recording = partial(record_traced if self.returns_geometry else record, self.transform)
        started = start_batch(recording, from_cache(inputs), keys, call)

        def finish() -> BuiltBatch:
            batch, groups = started.finish()
            if batch is not None:
                valid = (step.valid & (failures.counts == 0))[failures.is_filled]
                batch = self._finish(batch, order.epoch, int(step.positions[failures.is_filled.argmax()]), valid)
                if self.returns_geometry:
                    batch = batch, geometry_of(groups, failures)
            return BuiltBatch(batch, failures.errors)

        # Users' transforms and `batch_transform` may share a generator, and must then run in the order of the batches.
        has_users_finish = self.batch_transform is not None or callable(self.collate)
        return Started(finish, started.is_late and not (call.has_users_code and has_users_finish))

    def _finish(self, batch: Any, epoch: int, first_position: int, valid: Any) -> Any:
        if callable(self.collate) or self.batch_transform is not None:
            with drawing_from(Stream(derive(epoch_key(self.seed, epoch), first_position, _MIXING))):
                if callable(self.collate):
                    batch = self.collate(batch)
                if self.batch_transform is not None:
                    is_split = type(batch) is tuple and takes_several(self.batch_transform)
                    batch = self.batch_transform(*batch) if is_split else self.batch_transform(batch)
        if not self.marks_valid:
            return batch
        first = next((leaf for leaf in flatten(batch)[0] if framework_of(plain_array(leaf)) is not None), None)
        valid = valid if first is None else Destination.of(first).array(valid)
        if isinstance(batch, dict):
            return {**batch, "valid": valid}
        is_sequence = type(batch) is tuple or (type(batch) is list and self.collate != "list")
        return (*batch, valid) if is_sequence else (batch, valid)


def _from_cache(cache: Cache, inputs: InputBatch, call: Call) -> InputBatch:
    leaves, structure = flatten(inputs.columns[0])
    cache.admit([leaf for leaf in leaves if isinstance(leaf, EncodedImage)], call)
    if cache.is_warm:
        return inputs
    found = [cache.find(leaf) if isinstance(leaf, EncodedImage) else leaf for leaf in leaves]
    return InputBatch([unflatten(found, structure)], errors=inputs.errors)
