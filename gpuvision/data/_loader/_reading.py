"""Reading a step's samples from a source: in one call if it can give columns, and else item by item."""

import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._base._errors import SourceError
from ..._record._input_batch import InputBatch, are_plain
from ..._record._sample import columns_of, flatten, unflatten
from ..._run._item_converter import FILE, ItemConverter
from ..._run._table_rows import TableRows

_LIST = list | tuple | np.ndarray


def _inside_subsets(source: Any, indices: list[int]) -> tuple[Any, list[int]]:
    """The data set that torch's `Subset` or `random_split` has wrapped, and the indices in that."""
    while type(source) is getattr(sys.modules.get("torch.utils.data"), "Subset", None):
        source, indices = source.dataset, list(map(int, map(source.indices.__getitem__, indices)))
    return source, indices


def item_of(source: Any, index: int, items: ItemConverter) -> Any:
    """One item of the source, with its files as encoded images."""
    inner, (index,) = _inside_subsets(source, [index])
    if isinstance(inner, TableRows) and not items.columns:  # It has found its images itself.
        return inner[index]
    return items.with_images(inner[index], isinstance(inner, _LIST) and (inner is source or items.finds_paths))


def read_at_once(
    source: Any, indices: list[int], items: ItemConverter, prepare: Callable[[Any], Any]
) -> InputBatch | None:
    """These samples from one call of the source, or None if they must be read one by one.

    If the source gives a list of samples and not columns, `prepare` reads each one's files.
    """
    if items.columns:
        return None
    source, indices = _inside_subsets(source, indices) if items.finds_paths else (source, indices)
    try:
        if isinstance(source, _LIST):
            batch = _list_as_columns(source, indices, items)
        else:
            batch = source.read_batch(indices) if _has_read_batch(type(source)) else None
    except SourceError:
        raise
    except OSError:  # Item by item, the error finds its sample.
        return None
    if batch is None:
        return None
    if type(batch) is list:
        read = [prepare(items.with_images(sample)) for sample in batch]
        inputs = InputBatch(
            [[sample for sample, _ in read]], errors={k: e for k, (_, e) in enumerate(read) if e is not None}
        )
    else:
        inputs = batch if type(batch) is InputBatch else InputBatch.from_columns(batch)
    if len(inputs) != len(indices):
        raise ValueError(f"{type(source).__name__}.read_batch gave {len(inputs)} samples for {len(indices)} indices")
    return inputs


def _has_read_batch(cls: type) -> bool:
    """An inherited `read_batch` does not count, if it would bypass the `__getitem__` of a subclass."""
    owner = next(base for base in (*cls.__mro__, object) if base is object or vars(base).keys() & _WAYS_TO_READ)
    return vars(owner).get("read_batch") is not None


_WAYS_TO_READ = {"read_batch", "__getitem__"}


def _list_as_columns(source: Any, indices: list[int], items: ItemConverter) -> Any:
    is_text = isinstance(source, np.ndarray) and source.ndim == 1 and source.dtype.kind in "US"
    rows: Sequence[Any] = source[indices].tolist() if is_text else list(map(source.__getitem__, indices))
    if _are_files(rows):
        return items.opener.images(rows)
    if items.takes_any_number and list in map(type, rows):  # All the files in such a list may be images.
        return None
    if (arrays := _arrays_as_columns(rows)) is not None:
        return arrays
    if not set(map(type, rows)) <= {tuple, list} or len(set(map(len, rows))) > 1 or not rows[0]:
        return None
    files, *others = zip(*rows, strict=True)
    if not _are_files(files):
        return None
    if all(map(are_plain, others)):
        return items.opener.images(files), *map(list, others)
    found = columns_of(list(zip(*others, strict=True)))
    if found is None or not all(map(are_plain, found[0])):
        return None
    _, structure = flatten((0, *unflatten([0] * len(found[0]), found[1])))
    return InputBatch([items.opener.images(files)._files(), *found[0]], structure, True)


def _arrays_as_columns(rows: Sequence[Any]) -> InputBatch | None:
    """Samples of nothing but NumPy arrays and numbers, in which there is no file to look for."""
    first = rows[0][0] if type(rows[0]) in (tuple, list) and rows[0] else rows[0]
    inputs = InputBatch([list(rows)]).split() if type(first) is np.ndarray else None
    if inputs is None or not inputs.is_split:
        return None
    kinds = set(map(type, itertools.chain(*inputs.columns)))
    return inputs if all(issubclass(kind, np.ndarray | np.number | int | float) for kind in kinds) else None


def _are_files(rows: Sequence[Any]) -> bool:
    return all(map(issubclass, set(map(type, rows)), itertools.repeat(FILE)))
