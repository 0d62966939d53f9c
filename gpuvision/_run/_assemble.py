"""Putting a batch's computed images back among its labels, nested as the samples were."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np

from .._base._devices import framework_on
from .._base._errors import without_secrets
from .._record._columns import Values, examples, host_arrays, lengths, split_by_row, take_row
from .._record._group import Group
from .._record._host_targets import ON_HOST, Destination, from_host
from .._record._pending import NUMPY, Pending, plain_array
from .._record._regroup import singles
from .._record._sample import unflatten
from ..interop._convert import place
from ..interop._dtypes import is_bfloat16
from ..interop._framework import Framework, framework_of
from ..interop._gpu import HOST
from ..tv_tensors import TVTensor
from ..tv_tensors._wrappers import with_metadata
from ._call import Call
from ._execute import Output
from ._padded import Padded, PaddedImages, PaddedRows, has_rows, pad_rows

OTHER_CHOICES = "Bring them to one shape, or pass collate='list' or collate=gv.data.Padded()."


def cannot_stack(first: Group, odd: Group, position: int, call: Call) -> ValueError:
    """The error for two single rows that differ in this leaf."""

    def summary(row: Group) -> str:
        leaf, path = row.leaves[position], call.failures.path_of(row)
        kind = f"shape {tuple(leaf.shape)} and dtype {leaf.dtype}" if hasattr(leaf, "shape") else repr(leaf)
        return without_secrets(
            f"sample {call.failures.name_of(row)}{'' if path is None else f' ({path!r})'} has {kind}"
        )

    return ValueError(f"cannot stack: {summary(odd)}, but {summary(first)}. {OTHER_CHOICES}")


def label_destination(outputs: Iterable[Output], call: Call) -> tuple[Framework, int]:
    """The framework and device that labels go to."""
    first = min(outputs, key=attrgetter("form.is_mask"), default=None)
    device = first.device if first else HOST
    framework = call.to or framework_on(device, first.form.framework if first else NUMPY)
    return framework, HOST if framework is NUMPY else device


def as_stacks(groups: list[Group], places: list[np.ndarray], outputs: dict[Any, Output], call: Call) -> Any:
    """Each leaf stacked, after padding if that was asked for. `places` are those of each group's rows."""
    framework, device = label_destination(outputs.values(), call)
    padded, leaves = call.collate if isinstance(call.collate, Padded) else None, []
    for position, parts in enumerate(zip(*map(attrgetter("leaves"), groups), strict=True)):
        first = parts[0].each[0] if type(parts[0]) is Values else parts[0]
        if type(first) is Pending:
            leaves.append(_padded_image(parts, places, outputs, position) if padded else outputs[position].result)
        elif padded and has_rows(first):
            own = first.destination if type(first) in ON_HOST else Destination.of(first)
            destination = Destination(framework, device, object) if call.to else own
            leaves.append(PaddedRows(*map(destination.array, pad_rows(parts, places, padded))))
        else:
            leaves.append(_stack_labels(groups, places, position, framework, device, call))
    return unflatten(leaves, groups[0].structure)


def _padded_image(parts: Sequence[Pending], places: list[np.ndarray], outputs: dict[Any, Output], position: int) -> Any:
    output, first = outputs[position], parts[0]
    destination = Destination(output.form.framework, output.device, object)
    if not first.form.is_mask:
        sizes = np.empty((output.stack[0], 2), np.int32)
        for image, own in zip(parts, places, strict=True):
            sizes[own, 0], sizes[own, 1] = image.height, image.width
        return PaddedImages(output.result, outputs[position, "mask"].result, destination.array(sizes))
    if first.source.lead:
        return PaddedRows(output.result, destination.array(np.array([mask.shape[0] for mask in parts], np.int32)))
    return output.result


def _stack_labels(
    groups: list[Group], places: list[np.ndarray], position: int, framework: Framework, device: int, call: Call
) -> Any:
    """Any leaf that is no image or mask. Those that are not numeric become a list."""
    each: list[Any] = []
    for group in groups:
        each += _each_row(group.leaves[position], group.count)
    if len(groups) > 1:
        each = list(map(each.__getitem__, np.concatenate(places).argsort().tolist()))
    if (types := set(map(type, each))) <= {int, float}:
        values = np.array(each)
        is_exact = values.dtype.kind == "i" or (values.dtype.kind == "f" and int not in types)
        return place(values, framework, device) if is_exact else _stack_numbers(each, framework, device)
    column, first = Values(each), each[0]
    if not all(map(_is_numeric, kinds := examples(column))):
        return each
    if all(isinstance(leaf, numbers.Number | np.bool_) for leaf in kinds):
        return _stack_numbers(each, framework, device)
    arrays, own = host_arrays(column), framework_of(plain_array(first))
    if len(set(shapes := list(map(attrgetter("shape"), arrays)))) > 1:
        rows = singles(groups)
        raise cannot_stack(rows[0], rows[[shape == shapes[0] for shape in shapes].index(False)], position, call)
    stacked = np.stack(arrays)
    if stacked.dtype.kind == "f" and set(map(attrgetter("dtype.kind"), arrays)) == {"i", "u"}:
        if stacked.min(initial=0) < 0:
            return each  # No dtype holds both int64 and uint64, and floats would lose an id's digits.
        stacked = np.stack(arrays, dtype=np.uint64, casting="unsafe")
    if call.to is not None or own is None or own.name == "dlpack":
        return place(stacked, framework, device)
    if type(first) in ON_HOST:
        return from_host(first.but(stacked), call.requested_device())
    stacked = Destination.of(first).array(stacked)
    return with_metadata(stacked, type(first), vars(first)) if isinstance(first, TVTensor) else stacked


def _each_row(leaf: Any, count: int) -> Sequence[Any]:
    if type(leaf) is Values:
        return leaf.each
    return [leaf] if count == 1 else [take_row(leaf, k, count) for k in range(count)]


def _stack_numbers(each: list[Any], framework: Framework, device: int) -> Any:
    """Integers that no one dtype holds stay a list. NumPy would make floats of them, which loses an id's digits."""
    values = np.array(each)
    if values.dtype.kind in "fO" and all(map(isinstance, each, repeat(numbers.Integral))):
        low, high = min(whole := list(map(int, each))), max(whole)
        if low < -(2**63) or high >= (2**63 if low < 0 else 2**64):
            return each
        values = np.array(whole, np.int64 if high < 2**63 else np.uint64)
    return each if values.dtype.kind == "O" else place(values, framework, device)


def as_lists(groups: list[Group], outputs: dict[Any, Output], call: Call) -> Any:
    """A list for each entry of the samples. For a `collate` that is a function, it is the list of the samples."""
    framework, device = label_destination(outputs.values(), call)
    by_row, keeps_samples = dict[int, Any](), callable(call.collate)

    def listed(leaf: Any) -> Any:
        if call.to is not None and type(leaf) is np.ndarray and leaf.dtype.kind in "biuf" and device == HOST:
            return framework.from_numpy(leaf)
        if call.to is not None and _is_numeric(leaf) and not (keeps_samples and np.isscalar(leaf)):
            array = plain_array(leaf)
            return place(array if framework_of(array) else np.array(array), framework, device)
        return from_host(leaf, call.requested_device()) if type(leaf) in ON_HOST else leaf

    for number, group in enumerate(groups):
        columns, count = [], group.count
        for position, leaf in enumerate(group.leaves):
            if (output := outputs.get((number, position))) is not None:
                columns.append([output.result] if count == 1 else output.result)
            elif count > 1 and type(leaf) in ON_HOST and call.to is not None:  # They come out as plain arrays.
                columns.append(list(map(listed, split_by_row(leaf.data, lengths(leaf, count)))))
            else:
                columns.append(list(map(listed, _each_row(leaf, count))))
        for row, *leaves in zip(group.rows.tolist(), *columns, strict=True):
            by_row[row] = unflatten(leaves, group.structure)

    trees = list(map(by_row.__getitem__, sorted(by_row)))
    first = None if keeps_samples else trees[0]
    if isinstance(first, dict) and all(isinstance(tree, dict) and tree.keys() == first.keys() for tree in trees):
        return {key: [tree[key] for tree in trees] for key in first}
    if isinstance(first, tuple | list) and all(type(t) is type(first) and len(t) == len(first) for t in trees):
        lists = list(map(list, zip(*trees, strict=True)))
        return first._make(lists) if hasattr(first, "_make") else type(first)(lists)
    return trees


def _is_numeric(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biuf" or is_bfloat16(leaf.dtype)
    if isinstance(leaf, int):
        return -(2**63) <= leaf < 2**64
    return isinstance(leaf, float) or framework_of(leaf) is not None
