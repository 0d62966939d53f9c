"""Turning recorded samples into a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from .._backends._started import Started, done
from .._record._pending import NUMPY, Form, Pending, is_tensor_subclass
from .._record._sample import Sample
from ..interop._framework import Framework
from ..interop._gpu import HOST
from ._assemble import OTHER_CHOICES, as_lists, as_padded, as_stacked, cannot_stack
from ._call import Call
from ._execute import Output, start
from ._explain import describe
from ._padded import (
    Padded,
    check_limits,
    common_size,
    has_rows,
    pad_pixels,
    pixel_masks,
)

# Given the errors of a batch's rows, it gives the recorded samples that stand in for them, if any.
Replace = Callable[[dict[int, Exception]], list[Sample]]


def collate(samples: Sequence[Sample], call: Call, layout: str | None, stacked: bool | Padded) -> Any:
    """The batch of the samples that have no error, or None if none is left."""
    return start_collating(samples, call, layout, stacked, lambda failed: []).finish()


def start_collating(
    samples: Sequence[Sample], call: Call, layout: str | None, stacked: bool | Padded, replace: Replace
) -> Started[Any]:
    samples = _usable(samples, call, layout, stacked, replace)
    if not samples:
        return done(None)
    rows = _aligned_leaves(samples) if stacked else [sample.leaves for sample in samples]
    if isinstance(stacked, Padded):
        outputs = _padded_outputs(samples, rows, stacked, call, layout)
    else:
        outputs = _stacked_outputs(samples, rows, call, layout) if stacked else _listed_outputs(rows, call, layout)
    keep_masks_with_images(outputs, stacked)
    if call.log is not None:
        call.log += describe(list(outputs.values()), call)
        return done(None)
    started = start(list(outputs.values()), call)

    def finish() -> Any:
        started.finish()
        if any(output.errors for output in outputs.values()):
            _keep_what_was_made(samples, rows, outputs, bool(stacked), call)
            return start_collating(samples, call, layout, stacked, replace).finish()
        if isinstance(stacked, Padded):
            return as_padded(samples, rows, outputs, stacked, call)
        return (as_stacked if stacked else as_lists)(samples, rows, outputs, call)

    return Started(finish, started.is_late)


def _usable(
    samples: Sequence[Sample], call: Call, layout: str | None, stacked: bool | Padded, replace: Replace
) -> list[Sample]:
    """The good samples and the stand-ins for the bad, in order."""
    good: list[Sample] = []
    while True:
        for sample in samples:
            if sample.error is None and sample.images is None:
                try:
                    sample.lift(required=False)
                except Exception as error:
                    # Users' code may return arrays that are no longer images; that matters only to lay them out.
                    if layout or call.to or not sample.earlier:
                        call.fail(sample, error)
        if isinstance(stacked, Padded):
            check_limits(samples, stacked, call)
        good += [sample for sample in samples if sample.error is None]
        if not (failed := {sample.row: sample.error for sample in samples if sample.error is not None}):
            return sorted(good, key=attrgetter("row"))
        samples = replace(failed)


def _keep_what_was_made(
    samples: Sequence[Sample], rows: list[list[Any]], outputs: dict[Any, Output], stacked: bool, call: Call
) -> None:
    """Fail the samples that could not be decoded. The others' images need now only be copied into their new places."""
    errors: dict[int, Exception] = {}
    made: dict[int, Pending] = {}
    for key, output in outputs.items():
        if stacked and not isinstance(key, int):
            continue
        for k, error in output.errors.items():
            errors.setdefault(k if stacked else key[0], error)
        for k, target in () if output.form.is_mask else enumerate(output.targets):  # Masks are simply made again.
            row, position = (k, key) if stacked else key
            made[id(rows[row][position])] = output.computed(target, rows[row][position])
    for row, sample in enumerate(samples):
        if row in errors:
            call.fail(sample, errors[row])
        sample.leaves = [made.get(id(leaf), leaf) for leaf in sample.leaves]


def batch_form(form: Form, to: Framework | None, layout: str | None, stacked: bool) -> Form:
    if to is None and layout is None:
        return form._replace(pil_mode=None) if stacked else form
    framework = form.framework if to is None or (to.name == form.framework.name == "jax") else to  # It knows its place.
    if form.is_mask:
        return form._replace(framework=framework, wrapper=None if to else form.wrapper)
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
                + OTHER_CHOICES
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
                raise cannot_stack(samples[0], first, sample, leaf)
        if signature is not None:
            form = batch_form(first.form, call.to, layout, stacked=True)
            outputs[position] = Output(column, form, call.device_for(column), stacked=True)
    return outputs


def _signature(leaf: Any) -> tuple[Any, ...] | None:
    return (leaf.height, leaf.width, leaf.channels, leaf.dtype, leaf.source.lead) if type(leaf) is Pending else None


def _listed_outputs(rows: list[list[Any]], call: Call, layout: str | None) -> dict[Any, Output]:
    images = {(r, p): leaf for r, row in enumerate(rows) for p, leaf in enumerate(row) if type(leaf) is Pending}
    return {
        key: Output((image,), batch_form(image.form, call.to, layout, stacked=False), call.device_for((image,)))
        for key, image in images.items()
    }


def keep_masks_with_images(outputs: dict[Any, Output], stacked: object) -> None:
    """Masks on the host follow their sample's image to its GPU, if their framework can."""
    devices: dict[Any, int] = {}
    for key, output in sorted(outputs.items(), key=lambda item: item[1].form.is_mask):
        sample, framework = None if stacked else key[0], output.form.framework
        if not output.form.is_mask:
            devices.setdefault(sample, output.device)
        elif output.device == HOST != devices.get(sample, HOST) and (framework is NUMPY or not framework.gpu_problem()):
            output.device = devices[sample]


def _padded_outputs(
    samples: Sequence[Sample], rows: list[list[Any]], padded: Padded, call: Call, layout: str | None
) -> dict[Any, Output]:
    """Each image and mask padded, and each image's mask of pixels, under the key (position, "mask")."""
    outputs: dict[Any, Output] = {}
    for position, column in enumerate(zip(*rows, strict=True)):
        for sample, leaf in zip(samples, column, strict=True):
            if _apart_from_size(leaf) != _apart_from_size(column[0]):
                raise cannot_stack(samples[0], column[0], sample, leaf)
        if type(first := column[0]) is Pending:
            size, form = common_size(column, padded), batch_form(first.form, call.to, layout, stacked=True)
            device = call.device_for(column)
            images, stack = pad_pixels(column, size, padded)
            outputs[position] = Output(images, form._replace(wrapper=None), device, stack)
            if not form.is_mask:
                outputs[position, "mask"] = Output(
                    pixel_masks(column, size), Form(form.framework, "CHW", 2), device, True
                )
    return outputs


def _apart_from_size(leaf: Any) -> Any:
    if type(leaf) is Pending:
        return leaf.channels, leaf.dtype, leaf.source.lead[leaf.form.is_mask :], len(leaf.source.lead)
    return has_rows(leaf)
