"""Stacking or padding a batch whose rows are together, with no object made for a sample."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends._started import Started
from .._record._batch import Batch
from .._record._columns import Values, of_rows, rows_column
from .._record._host_targets import Home
from .._record._pending import Form, Kind, Pending
from .._record._rules import Diverged, ever, shared
from .._record._sample import Sample, unflatten
from ..interop._gpu import HOST
from ._assemble import home_of, stack_other
from ._call import Call
from ._collate import Replace, batch_form, keep_masks_with_images, start_collating
from ._execute import Output, start
from ._padded import Padded, PaddedImages, PaddedRows, common_size, has_rows, pad_pixels, pixel_masks, spread_rows

Collate = str | Padded | Callable[[list[Any]], Any]


def check_collate(collate: Collate) -> None:
    if isinstance(collate, type) or not (
        collate in ("stack", "list") or isinstance(collate, Padded) or callable(collate)
    ):
        raise ValueError(f"collate must be 'stack', 'list', gpuvision.data.Padded(...) or a function, got {collate!r}")


def start_batch(batch: Batch, call: Call, layout: str | None, collate: Collate, replace: Replace) -> Started[Any]:
    """As `start_collating`, which is left the lists, and whatever has an error to report.

    If `collate` is a function, the result is the list of samples to call it with.
    """
    call.keeps_samples = callable(collate)
    stacked = collate if isinstance(collate, Padded) else collate == "stack"
    if not stacked or batch.samples is not None or not batch.was_lifted:
        return start_collating(batch.apart(), call, layout, stacked, replace)
    padded = stacked if isinstance(stacked, Padded) else None
    try:
        outputs = _outputs(batch, call, layout, padded)
        leaves = [_collated(batch, position, outputs, call, padded) for position in range(len(batch.leaves))]
    except (Diverged, ValueError, TypeError):
        return start_collating(batch.apart(), call, layout, stacked, replace)
    started = start(list(outputs.values()), call)

    def finish() -> Any:
        started.finish()
        if any(output.errors for output in outputs.values()):
            return start_collating(_as_made(batch, outputs, call), call, layout, stacked, replace).finish()
        for position, column in enumerate(batch.leaves):
            if type(column) is Pending and (position, "mask") in outputs:
                leaves[position] = PaddedImages(
                    outputs[position].result, outputs[position, "mask"].result, leaves[position]
                )
            elif type(column) is Pending:
                leaves[position] = outputs[position].result
        return unflatten(leaves, batch.structure)

    return Started(finish, started.is_late)


def _outputs(batch: Batch, call: Call, layout: str | None, padded: Padded | None) -> dict[Any, Output]:
    outputs: dict[Any, Output] = {}
    for position, image in enumerate(batch.leaves):
        if type(image) is not Pending:
            continue
        form, device = batch_form(image.form, call.to, layout, stacked=True), call.device_for((image,))
        if image.source.lead or image.source.device not in (None, HOST, device):
            raise Diverged
        if padded is None:
            whole = image.but(height=shared(image.height), width=shared(image.width))
            outputs[position] = Output.of_column(whole, form, device, batch.count)
            continue
        size = common_size([image.but(height=int(np.max(image.height)), width=int(np.max(image.width)))], padded)
        if ever((image.height > size[0]) | (image.width > size[1])):
            raise Diverged
        whole = pad_pixels([image], size, padded)[0][0].but(height=size[0], width=size[1])
        outputs[position] = Output.of_column(whole, form._replace(wrapper=None), device, batch.count)
        if not form.is_mask:
            mask = pixel_masks([image], size)[0].but(height=size[0], width=size[1])
            outputs[position, "mask"] = Output.of_column(mask, Form(form.framework, "CHW", 2), device, batch.count)
    keep_masks_with_images(outputs, stacked=True)
    if any(output.images[0].source.device not in (None, HOST, output.device) for output in outputs.values()):
        raise Diverged
    return outputs


def _collated(batch: Batch, position: int, outputs: dict[Any, Output], call: Call, padded: Padded | None) -> Any:
    """A leaf of the batch. For padded images it is their sizes."""
    column, count = batch.leaves[position], batch.count
    if type(column) is Pending:
        if (position, "mask") not in outputs:
            return None
        sizes = np.empty((count, 2), np.int32)
        sizes[:, 0], sizes[:, 1] = column.height, column.width
        return Home(outputs[position].form.framework, outputs[position].device, object).array(sizes)
    framework, device = home_of(outputs.values(), call)
    if padded is None or (
        type(column) is Values and not (Kind.ARRAY in column.kinds() and any(map(has_rows, column.each)))
    ):
        return stack_other(
            [Sample.of_leaf(None)] * count, of_rows(column, range(count), count), framework, device, call
        )
    if type(column) is Values and not has_rows(column.each[0]):
        raise Diverged
    column = rows_column(column)
    counts = np.bincount(column.owners, minlength=count).astype(np.int32)
    if padded.max_boxes is not None and counts.max() > padded.max_boxes:
        raise Diverged
    home = Home(framework, device, object) if call.to else column.home
    return PaddedRows(home.array(spread_rows(column.data, counts, padded)), home.array(counts))


def _as_made(batch: Batch, outputs: dict[Any, Output], call: Call) -> list[Sample]:
    """The samples with their images as they have been made. Those that could not be decoded have failed."""
    samples, errors = batch.apart(), dict[int, Exception]()
    for position, output in outputs.items():
        for row, error in output.errors.items():
            errors.setdefault(row, error)
        if isinstance(position, int) and not output.form.is_mask:
            (target,) = output.targets
            for sample, offset in zip(samples, target.frames, strict=True):
                own = target._replace(origin=target.origin + offset, frames=(0,))
                sample.leaves[position] = output.computed(own, sample.leaves[position])
    for row in sorted(errors):
        call.fail(samples[row], errors[row])
    return samples
