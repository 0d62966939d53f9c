"""Putting a batch's computed images back among its labels, nested as the samples were."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._record._host_targets import ON_HOST, Home, host_array, restore
from .._record._pending import NUMPY, Pending, plain_array
from .._record._sample import Sample, unflatten
from ..interop._convert import place
from ..interop._dtypes import is_bfloat16
from ..interop._framework import Framework, framework_named, framework_of
from ..interop._gpu import HOST
from ..tv_tensors import TVTensor
from ..tv_tensors._wrappers import with_metadata
from ._call import Call
from ._execute import Output
from ._padded import (
    Padded,
    PaddedImages,
    PaddedRows,
    has_rows,
    pad_rows,
)

OTHER_CHOICES = "Bring them to one shape, or pass collate='list' or collate=gv.data.Padded()."


def cannot_stack(first_sample: Sample, first: Any, sample: Sample, leaf: Any) -> ValueError:
    def summary(owner: Sample, value: Any) -> str:
        path = "" if owner.path is None else f" ({owner.path!r})"
        kind = f"shape {tuple(value.shape)} and dtype {value.dtype}" if hasattr(value, "shape") else repr(value)
        return f"sample {owner.index}{path} has {kind}"

    return ValueError(f"cannot stack: {summary(sample, leaf)}, but {summary(first_sample, first)}. {OTHER_CHOICES}")


def as_padded(
    samples: Sequence[Sample], rows: list[list[Any]], outputs: dict[Any, Output], padded: Padded, call: Call
) -> Any:
    framework, device = home_of(outputs.values(), call)
    leaves: list[Any] = []
    for position, column in enumerate(zip(*rows, strict=True)):
        first = column[0]
        if type(first) is Pending:
            output = outputs[position]
            home = Home(output.form.framework, output.device, object)
            if not first.form.is_mask:
                sizes = home.array(np.array([(leaf.height, leaf.width) for leaf in column], np.int32))
                leaves.append(PaddedImages(output.result, outputs[position, "mask"].result, sizes))
            elif first.source.lead:
                leaves.append(
                    PaddedRows(output.result, home.array(np.array([leaf.shape[0] for leaf in column], np.int32)))
                )
            else:
                leaves.append(output.result)
        elif all(map(has_rows, column)):
            home = (
                Home(framework, device, object) if call.to else first.home if type(first) in ON_HOST else Home.of(first)
            )
            leaves.append(PaddedRows(*map(home.array, pad_rows(column, padded))))
        else:
            leaves.append(stack_other(samples, column, framework, device, call))
    return unflatten(leaves, samples[0].structure)


def home_of(outputs: Iterable[Output], call: Call) -> tuple[Framework, int]:
    """The framework and device that labels go to."""
    first = min(outputs, key=lambda output: output.form.is_mask, default=None)
    framework, device = call.to or (first.form.framework if first else NUMPY), first.device if first else HOST
    if framework is not call.to and framework.name in ("numpy", "cupy", "dlpack"):
        framework = NUMPY if device == HOST else framework_named("cupy")
    return framework, HOST if framework is NUMPY else device


def as_stacked(samples: Sequence[Sample], rows: list[list[Any]], outputs: dict[Any, Output], call: Call) -> Any:
    framework, device = home_of(outputs.values(), call)
    leaves = []
    for position, column in enumerate(zip(*rows, strict=True)):
        if position in outputs:
            leaves.append(outputs[position].result)
        else:
            leaves.append(stack_other(samples, column, framework, device, call))
    return unflatten(leaves, samples[0].structure)


def stack_other(samples: Sequence[Sample], column: Sequence[Any], home: Framework, device: int, call: Call) -> Any:
    if set(map(type, column)) <= {int, float}:
        return place(np.array(column), home, device)
    if not all(_is_numeric(leaf) for leaf in column):
        return list(column)
    first = column[0]
    own = framework_of(plain_array(first))
    if own is None and all(isinstance(leaf, numbers.Number | np.bool_) for leaf in column):
        return place(np.array(column), home, device)
    arrays = [host_array(leaf) for leaf in column]
    for sample, array in zip(samples, arrays, strict=True):
        if array.shape != arrays[0].shape:
            raise cannot_stack(samples[0], arrays[0], sample, array)
    if call.to is not None or own is None or own.name == "dlpack":
        return place(np.stack(arrays), home, device)
    if type(first) in ON_HOST:
        return restore(first.but(np.stack(arrays)), call.requested_device())
    stacked = Home.of(first).array(np.stack(arrays))
    return with_metadata(stacked, type(first), vars(first)) if isinstance(first, TVTensor) else stacked


def as_lists(samples: Sequence[Sample], rows: list[list[Any]], outputs: dict[Any, Output], call: Call) -> Any:
    framework, device = home_of(outputs.values(), call)
    trees = []
    for r, (sample, row) in enumerate(zip(samples, rows, strict=True)):
        leaves = list(row)
        for p, leaf in enumerate(row):
            if (r, p) in outputs:
                leaves[p] = outputs[r, p].result
            elif call.to is not None and _is_numeric(leaf) and not (call.keeps_samples and np.isscalar(leaf)):
                array = plain_array(leaf)
                leaves[p] = place(array if framework_of(array) else np.array(array), framework, device)
            elif type(leaf) in ON_HOST:
                leaves[p] = restore(leaf, call.requested_device())
        trees.append(unflatten(leaves, sample.structure))

    first = None if call.keeps_samples else trees[0]
    if isinstance(first, dict) and all(isinstance(tree, dict) and tree.keys() == first.keys() for tree in trees):
        return {key: [tree[key] for tree in trees] for key in first}
    if isinstance(first, tuple | list) and all(type(t) is type(first) and len(t) == len(first) for t in trees):
        columns = [list(column) for column in zip(*trees, strict=True)]
        return first._make(columns) if hasattr(first, "_make") else type(first)(columns)
    return trees


def _is_numeric(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biuf" or is_bfloat16(leaf.dtype)
    return isinstance(leaf, int | float) or framework_of(leaf) is not None
