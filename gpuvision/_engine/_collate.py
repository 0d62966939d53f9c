"""Turning recorded samples into a batch."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..interop._convert import place
from ..interop._dtypes import is_bfloat16
from ..interop._framework import Framework, framework_named, framework_of
from ..interop._gpu import HOST
from ..tv_tensors import TVTensor, wrap
from ._call import Call
from ._execute import Output, execute
from ._explain import describe
from ._pending import NUMPY, Form, Pending, is_tensor_subclass, plain_array
from ._sample import Sample, unflatten

_OTHER_CHOICES = "Bring them to one shape, or pass collate='list'; gv.data.Padded is the third choice, still to come."


def collate(samples: Sequence[Sample], call: Call, layout: str | None, stacked: bool) -> Any:
    """The batch of the samples that have no error, or None if none is left."""
    for sample in samples:
        if sample.error is None and sample.images is None:
            try:
                sample.lift(required=False)
            except Exception as error:
                # Users' code may return arrays that are no longer images; that matters only if we must lay them out.
                if layout or call.to or not sample.earlier:
                    call.fail(sample, error)
    while True:
        samples = [sample for sample in samples if sample.error is None]
        if not samples:
            return None
        rows = _aligned_leaves(samples) if stacked else [sample.leaves for sample in samples]
        outputs = _stacked_outputs(samples, rows, call, layout) if stacked else _listed_outputs(rows, call, layout)
        if call.log is not None:
            call.log += describe(list(outputs.values()), call.engine)
            return None
        errors = execute(list(outputs.values()), call)
        if not errors:
            return (_stack if stacked else _list)(samples, rows, outputs, call)
        # Damage that only decoding finds is rare, so the survivors are simply made again, without the gaps.
        for sample in samples:
            found = [errors[leaf] for leaf in sample.leaves if type(leaf) is Pending and leaf in errors]
            if found:
                call.fail(sample, found[0])


def batch_form(form: Form, to: Framework | None, layout: str | None, stacked: bool) -> Form:
    if to is None and layout is None:
        return form._replace(pil_mode=None) if stacked else form
    framework = to or form.framework
    chosen = layout or (form.layout if form.layout_is_chosen else framework.layout)
    wrapper = None if to or (chosen != "CHW" and form.wrapper and is_tensor_subclass(form.wrapper)) else form.wrapper
    channels_last = form.channels_last and framework is form.framework and chosen == "CHW"
    return Form(framework, chosen, 3 if form.rank >= 2 else form.rank, wrapper, channels_last=channels_last)


def _aligned_leaves(samples: Sequence[Sample]) -> list[list[Any]]:
    """Each sample's leaves in the first one's order, which differs if a dict was built in another order."""
    first = samples[0]
    rows = []
    for sample in samples:
        if sample.structure == first.structure:
            rows.append(sample.leaves)
            continue
        try:
            rows.append(first.structure.flatten_up_to(sample.tree))
            matches = len(sample.leaves) == len(first.leaves)
        except (ValueError, AttributeError):
            matches = False
        if not matches:
            raise ValueError(
                f"sample {sample.index} is not nested like sample {first.index}, so they cannot be stacked. "
                + _OTHER_CHOICES
            )
    return rows


def _stacked_outputs(
    samples: Sequence[Sample], rows: list[list[Any]], call: Call, layout: str | None
) -> dict[Any, Output]:
    outputs = {}
    for position, column in enumerate(zip(*rows, strict=True)):
        first = column[0]
        signature = _signature(first)
        for sample, leaf in zip(samples, column, strict=True):
            if _signature(leaf) != signature:
                raise _cannot_stack(samples[0], first, sample, leaf)
        if signature is not None:
            form = batch_form(first.form, call.to, layout, stacked=True)
            outputs[position] = Output(column, form, call.device_for(column), stacked=True)
    return outputs


def _signature(leaf: Any) -> tuple[Any, ...] | None:
    return (leaf.height, leaf.width, leaf.channels, leaf.dtype, leaf.source.lead) if type(leaf) is Pending else None


def _cannot_stack(first_sample: Sample, first: Any, sample: Sample, leaf: Any) -> ValueError:
    def summary(owner: Sample, value: Any) -> str:
        path = "" if owner.path is None else f" ({owner.path!r})"
        kind = f"shape {tuple(value.shape)} and dtype {value.dtype}" if hasattr(value, "shape") else repr(value)
        return f"sample {owner.index}{path} has {kind}"

    return ValueError(f"cannot stack: {summary(sample, leaf)}, but {summary(first_sample, first)}. {_OTHER_CHOICES}")


def _listed_outputs(rows: list[list[Any]], call: Call, layout: str | None) -> dict[Any, Output]:
    images = {(r, p): leaf for r, row in enumerate(rows) for p, leaf in enumerate(row) if type(leaf) is Pending}
    return {
        key: Output((image,), batch_form(image.form, call.to, layout, stacked=False), call.device_for((image,)))
        for key, image in images.items()
    }


def _home(outputs: dict[Any, Output], call: Call) -> tuple[Framework, int]:
    """The framework and device that labels go to."""
    first = next(iter(outputs.values()), None)
    framework, device = call.to or (first.form.framework if first else NUMPY), first.device if first else HOST
    if framework is not call.to and framework.name in ("numpy", "cupy", "dlpack"):
        framework = NUMPY if device == HOST else framework_named("cupy")
    return framework, HOST if framework is NUMPY else device


def _stack(samples: Sequence[Sample], rows: list[list[Any]], outputs: dict[Any, Output], call: Call) -> Any:
    framework, device = _home(outputs, call)
    leaves = []
    for position, column in enumerate(zip(*rows, strict=True)):
        if position in outputs:
            leaves.append(outputs[position].result)
        elif all(_is_numeric(leaf) for leaf in column):
            leaves.append(_stack_numbers(samples, column, framework, device, call))
        else:
            leaves.append(list(column))
    return unflatten(leaves, samples[0].structure)


def _stack_numbers(samples: Sequence[Sample], column: Sequence[Any], home: Framework, device: int, call: Call) -> Any:
    first = column[0]
    own = framework_of(plain_array(first))
    if own is None and all(isinstance(leaf, numbers.Number | np.bool_) for leaf in column):
        return place(np.array(column), home, device)
    arrays = [_on_host(leaf) for leaf in column]
    for sample, array in zip(samples, arrays, strict=True):
        if array.shape != arrays[0].shape:
            raise _cannot_stack(samples[0], arrays[0], sample, array)
    if call.to is not None or own is None or own.name == "dlpack":
        return place(np.stack(arrays), home, device)
    stacked = place(np.stack(arrays), own, own.device_of(plain_array(first)))
    return wrap(stacked, like=first) if isinstance(first, TVTensor) else stacked


def _list(samples: Sequence[Sample], rows: list[list[Any]], outputs: dict[Any, Output], call: Call) -> Any:
    framework, device = _home(outputs, call)
    trees = []
    for r, (sample, row) in enumerate(zip(samples, rows, strict=True)):
        leaves = list(row)
        for p, leaf in enumerate(row):
            if (r, p) in outputs:
                leaves[p] = outputs[r, p].result
            elif call.to is not None and _is_numeric(leaf):
                array = plain_array(leaf)
                leaves[p] = place(array if framework_of(array) else np.array(array), framework, device)
        trees.append(unflatten(leaves, sample.structure))

    first = trees[0]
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


def _on_host(leaf: Any) -> np.ndarray:
    array = plain_array(leaf)
    framework = framework_of(array)
    return np.asarray(array) if framework is None else framework.download(array)
