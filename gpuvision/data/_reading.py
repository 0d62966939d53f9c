"""Reading a step's samples from a source: in one call if it can give columns, and else item by item."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._internal import EncodedBatch, EncodedImage, Given, are_plain, columns_of, files_of, flatten, unflatten

_FILE = str | bytes | os.PathLike
_LIST = list | tuple | np.ndarray


def item_of(source: Any, index: int) -> Any:
    """With its files as encoded images."""
    item = source[index]
    if isinstance(source, _LIST):
        return (_as_image(item[0]), *item[1:]) if type(item) in (tuple, list) and item else _as_image(item)
    return with_images(item)


def with_images(item: Any) -> Any:
    if type(item) is not dict:
        return item
    # Hugging Face gives these for an image that it has not decoded.
    files = {k: v["bytes"] or v["path"] for k, v in item.items() if type(v) is dict and v.keys() == {"bytes", "path"}}
    return item | {key: EncodedImage(file) for key, file in files.items()}


def _as_image(item: Any) -> Any:
    return EncodedImage(item) if isinstance(item, _FILE) else item


def read_at_once(source: Any, indices: list[int], prepare: Callable[[Any], Any]) -> Given | None:
    """None if the source cannot. `prepare` finishes each sample, where it gives a list of them."""
    try:
        if isinstance(source, _LIST):
            batch = _list_as_columns(source, indices)
        else:
            batch = source.read_batch(indices) if _has_read_batch(type(source)) else None
    except OSError:  # Item by item, the error finds its sample.
        return None
    if batch is None:
        return None
    if type(batch) is list:
        read = [prepare(with_images(sample)) for sample in batch]
        given = Given([[sample for sample, _ in read]], errors={k: e for k, (_, e) in enumerate(read) if e is not None})
    else:
        given = batch if type(batch) is Given else Given.from_columns(batch)
    if len(given) != len(indices):
        raise ValueError(f"{type(source).__name__}.read_batch gave {len(given)} samples for {len(indices)} indices")
    return given


def _has_read_batch(cls: type) -> bool:
    """An inherited one does not count if it would go around the `__getitem__` of a subclass."""
    owner = next(base for base in (*cls.__mro__, object) if base is object or vars(base).keys() & _WAYS_TO_READ)
    return vars(owner).get("read_batch") is not None


_WAYS_TO_READ = {"read_batch", "__getitem__"}


def _list_as_columns(source: Any, indices: list[int]) -> Any:
    is_text = isinstance(source, np.ndarray) and source.ndim == 1 and source.dtype.kind in "US"
    items: Sequence[Any] = source[indices].tolist() if is_text else list(map(source.__getitem__, indices))
    if _are_files(items):
        return EncodedBatch(items)
    if not set(map(type, items)) <= {tuple, list} or len(set(map(len, items))) > 1 or not items[0]:
        return None
    files, *others = zip(*items, strict=True)
    if not _are_files(files):
        return None
    if all(map(are_plain, others)):
        return EncodedBatch(files), *map(list, others)
    found = columns_of(list(zip(*others, strict=True)))
    if found is None or not all(map(are_plain, found[0])):
        return None
    _, structure = flatten((0, *unflatten([0] * len(found[0]), found[1])))
    return Given([files_of(EncodedBatch(files)), *found[0]], structure, True)


def _are_files(items: Sequence[Any]) -> bool:
    return all(issubclass(kind, _FILE) for kind in set(map(type, items)))
