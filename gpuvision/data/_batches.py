"""Reading a step's samples and making its batch."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._codecs._encoded import EncodedImage
from .._engine._call import Call
from .._engine._padded import Padded
from .._engine._pending import is_pil, plain_array
from .._engine._sample import flatten, unflatten
from .._engine._targets import Home
from .._errors import DecodeError, name_sample
from .._random import Stream, current, derive
from ..interop._framework import framework_of
from ..transforms.v2 import Transform
from ..transforms.v2._mosaic import takes_four
from ..transforms.v2._user_code import takes_several
from ._cache import Cache
from ._order import Order, Slot

_READING, _MIXING = 3, 4
_MOST_STAND_INS = 100


class Read(NamedTuple):
    """A sample, or the error of a bad file."""

    sample: Any
    error: Exception | None = None


class Made(NamedTuple):
    """`batch` is None if no sample was good."""

    batch: Any
    skipped: list[Exception]


def _as_image(item: Any) -> Any:
    return EncodedImage(item) if isinstance(item, str | bytes | os.PathLike) else item


def _with_images(item: Any, is_list_of_files: bool) -> Any:
    if is_list_of_files:
        return (_as_image(item[0]), *item[1:]) if type(item) in (tuple, list) and item else _as_image(item)
    if type(item) is not dict:
        return item
    # Hugging Face gives these for an image that it has not decoded.
    files = {k: v["bytes"] or v["path"] for k, v in item.items() if type(v) is dict and v.keys() == {"bytes", "path"}}
    return item | {key: EncodedImage(file) for key, file in files.items()}


class Maker(NamedTuple):
    """All that is the same for every batch. `keeps_size` and `keeps_steps` say what stand-ins must make up for."""

    source: Any
    transform: Transform
    batch_transform: Callable[..., Any] | None
    seed: int
    to: str | None
    layout: str | None
    collate: str | Padded
    skips: bool
    keeps_size: bool
    keeps_steps: bool
    marks_valid: bool
    cache: Cache | None
    fast_decode: bool

    def read(self, order: Order, slot: Slot) -> Read:
        indices = [slot.index]
        if takes_four(self.transform):
            indices += [order.stand_in(slot.position, derive(slot.index, k)) for k in range(3)]
        outer, current.stream = current.stream, Stream(derive(0, self.seed, order.epoch, slot.position, _READING))
        samples = []
        try:
            for index in indices:
                samples.append(self._item(index))
        except Exception as error:
            name_sample(error, indices[len(samples)])
            if self.skips and isinstance(error, OSError):
                return Read(None, error)
            raise
        finally:
            current.stream = outer
        return Read(samples if len(samples) > 1 else samples[0])

    def _item(self, index: int) -> Any:
        leaves, structure = flatten(
            _with_images(self.source[index], isinstance(self.source, list | tuple | np.ndarray))
        )
        for k, leaf in enumerate(leaves):
            if isinstance(leaf, EncodedImage):
                leaves[k] = leaf._with_bytes() if self.cache is None else self.cache.find(leaf)
            elif is_pil(leaf):
                leaf.load()
        return unflatten(leaves, structure)

    def make(self, order: Order, slots: Sequence[Slot], reads: Sequence[Read], device: Any) -> Made:
        slots, reads, skipped = list(slots), list(reads), []
        for attempt in range(_MOST_STAND_INS):
            batch = self._transform(order, slots, reads, device)
            bad = [k for k, read in enumerate(reads) if read.error is not None]
            skipped += [error for read in reads if (error := read.error) is not None]
            if not bad or not (self.keeps_size or (self.keeps_steps and batch is None)):
                kept = [slot for slot, read in zip(slots, reads, strict=True) if read.error is None]
                return Made(None if batch is None else self._finish(batch, order.epoch, kept), skipped)
            for k in bad:
                slots[k] = Slot(slots[k].position, order.stand_in(slots[k].position, attempt), False)
                reads[k] = self.read(order, slots[k])
        raise RuntimeError(f"{_MOST_STAND_INS} samples in a row were bad; check the data set") from skipped[0]

    def _transform(self, order: Order, slots: Sequence[Slot], reads: list[Read], device: Any) -> Any:
        """The batch of the good samples. Those that prove bad get their errors in `reads`."""
        rows = [k for k, read in enumerate(reads) if read.error is None]
        if not rows:
            return None
        call = self.transform._batch_call(self.to, device)
        call.skips_errors, call.fast_decode, call.names = self.skips, self.fast_decode, [slots[k].index for k in rows]
        trees = [reads[k].sample for k in rows]
        if self.cache is not None:
            trees = self._from_cache(trees, call)
        positions = [slots[k].position for k in rows]
        batch, samples = self.transform._make_batch(
            trees, self.seed, order.epoch, positions, call, self.layout, self.collate
        )
        for k, sample in zip(rows, samples, strict=False):
            if sample.error is not None and not isinstance(sample.error, DecodeError):
                raise sample.error
            reads[k] = Read(reads[k].sample, sample.error)
        return batch

    def _from_cache(self, trees: list[Any], call: Call) -> list[Any]:
        (leaves, structure), cache = flatten(trees), self.cache
        assert cache is not None
        cache.admit([leaf for leaf in leaves if isinstance(leaf, EncodedImage)], call)
        if cache.is_warm:
            return trees
        return unflatten([cache.find(leaf) if isinstance(leaf, EncodedImage) else leaf for leaf in leaves], structure)

    def _finish(self, batch: Any, epoch: int, slots: Sequence[Slot]) -> Any:
        if self.batch_transform is not None:
            outer, current.stream = current.stream, Stream(derive(0, self.seed, epoch, slots[0].position, _MIXING))
            try:
                is_split = type(batch) is tuple and takes_several(self.batch_transform)
                batch = self.batch_transform(*batch) if is_split else self.batch_transform(batch)
            finally:
                current.stream = outer
        if not self.marks_valid:
            return batch
        valid: Any = np.array([slot.valid for slot in slots])
        first = next((leaf for leaf in flatten(batch)[0] if framework_of(plain_array(leaf)) is not None), None)
        valid = valid if first is None else Home.of(first).array(valid)
        if isinstance(batch, dict):
            return {**batch, "valid": valid}
        is_sequence = type(batch) is tuple or (type(batch) is list and self.collate != "list")
        return (*batch, valid) if is_sequence else (batch, valid)
