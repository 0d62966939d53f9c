"""Turning recorded groups into a batch: which arrays to make, and what to do if some file cannot be decoded."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import product
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from .._backends._started import Started, done
from .._record._columns import examples
from .._record._group import Group
from .._record._pending import NUMPY, Form, Pending, is_tensor_subclass
from .._record._regroup import in_order, singles
from ..interop._framework import Framework
from ..interop._gpu import HOST
from ._assemble import OTHER_CHOICES, as_lists, as_stacks, cannot_stack
from ._call import Call
from ._execute import Output, start
from ._explain import describe
from ._gather import Gathering
from ._listed import ListedOutput, can_list_together
from ._padded import Padded, check_limits, common_size, has_rows, pad_pixels, pixel_masks
from ._pieces import output_of
from ._splitting import for_each_group

Collate = str | Padded | Callable[[list[Any]], Any]


class Collated(NamedTuple):
    """A batch and the groups that it was made of.

    `batch` is None if no sample was good. If `collate` is a function, it is the list of samples to give to that.
    """

    batch: Any
    groups: list[Group]


def check_collate(collate: Collate) -> None:
    if isinstance(collate, type) or not (
        collate in ("stack", "list") or isinstance(collate, Padded) or callable(collate)
    ):
        raise ValueError(f"collate must be 'stack', 'list', gpuvision.data.Padded(...) or a function, got {collate!r}")


def start_collating(groups: list[Group], call: Call, stand_ins: Callable[[], list[Group]] = list) -> Started[Collated]:
    """Start computing the groups' images into a batch. If a file turns out damaged, finishing starts over without it.

    `stand_ins` gives the recorded groups that replace the rows that have just failed, if any.
    """
    is_stacked = isinstance(call.collate, Padded) or call.collate == "stack"
    groups = _ready(groups, is_stacked, call)
    while call.failures.unsettled:
        groups = in_order(groups + _ready(stand_ins(), is_stacked, call))
    if not groups:
        return done(Collated(None, []))
    if is_stacked and call.arrange is not None:
        return _start_gathering(groups, call, stand_ins)
    if is_stacked:
        groups, places = _placed(groups)
        outputs = _stacked_outputs(groups, places, call)
    else:
        groups = in_order([part for group in groups for part in _parts_to_list(group)])
        outputs = _listed_outputs(groups, call)
    _keep_masks_with_images(outputs, is_stacked)
    if call.log is not None:
        call.log += describe(list(outputs.values()), call)
        return done(Collated(None, groups))
    started = start(list(outputs.values()), call)

    def finish() -> Collated:
        started.finish()
        if any(map(attrgetter("errors"), outputs.values())):
            return start_collating(_as_computed(groups, outputs, is_stacked, call), call, stand_ins).finish()
        batch = as_stacks(groups, places, outputs, call) if is_stacked else as_lists(groups, outputs, call)
        return Collated(batch, groups)

    return Started(finish, started.is_late)


def _start_gathering(groups: list[Group], call: Call, stand_ins: Callable[[], list[Group]]) -> Started[Collated]:
    """The images go where `call.arrange` puts them, and the rest of the samples is stacked."""
    gathering = Gathering(groups, call, partial(batch_form, to=call.to, layout=call.layout, stacked=True))
    rest, places = _placed(gathering.rest)
    masks = _stacked_outputs(rest, places, call)
    outputs = gathering.outputs | masks
    _keep_masks_with_images(outputs, is_stacked=True)
    started = start(list(outputs.values()), call)

    def finish() -> Collated:
        started.finish()
        errors = {place: error for mask in masks.values() for place, error in mask.errors.items()} | gathering.errors()
        if not errors:
            return Collated(gathering.put_back(as_stacks(rest, places, outputs, call)), groups)
        rows = singles(groups)
        for place, error in sorted(errors.items()):
            call.failures.fail(rows[place], error)
        return start_collating([row for place, row in enumerate(rows) if place not in errors], call, stand_ins).finish()

    return Started(finish, started.is_late)


def _ready(groups: list[Group], is_stacked: bool, call: Call) -> list[Group]:
    """The groups of the rows that can be collated, with their images pending."""

    is_text = set(map(attrgetter("is_text_only"), groups))
    is_mixed = len(is_text) > 1 and is_stacked and call.arrange is None
    has_limits = isinstance(call.collate, Padded) and (call.collate.size, call.collate.max_boxes) != (None, None)

    def check(group: Group) -> None:
        if is_mixed and group.is_text_only:
            raise TypeError("it has no image, so it cannot be stacked with those that do; pass collate='list'")
        try:
            if group.images is None:
                group.lift(required=False)
        except (ValueError, TypeError):
            # Users' code may return arrays that are no longer images; that matters only to lay them out.
            if call.layout or call.to or not group.computed:
                raise
        if has_limits:
            check_limits(group, call.collate)

    is_ready = None not in map(attrgetter("images"), groups) and not has_limits
    return groups if is_ready and not is_mixed else for_each_group(check, groups, call)


def _as_computed(groups: list[Group], outputs: dict[Any, Output], is_stacked: bool, call: Call) -> list[Group]:
    """Fail the rows whose files could not be decoded, and return the others, whose images need only a copy now."""
    rows, good = singles(groups), []
    listed = {row: (g, place) for g, group in enumerate(groups) for place, row in enumerate(group.rows.tolist())}
    for position, row in enumerate(rows):
        (number, place), errors = (0, position) if is_stacked else listed[row.rows.item()], []
        for i, image in enumerate(row.leaves):
            if type(image) is Pending:
                output = outputs[i if is_stacked else (number, i)]
                if place in output.errors:
                    errors.append(output.errors[place])
                elif not image.form.is_mask:  # Masks are simply made again.
                    row.leaves[i] = output.computed(place, image)
        if errors:
            call.failures.fail(row, errors[0])
        else:
            good.append(row)
    return good


def batch_form(form: Form, to: Framework | None, layout: str | None, stacked: bool) -> Form:
    """The form of an image in a batch, given the caller's `to` and `layout`."""
    if to is None and layout is None:
        return form._replace(pil_mode=None) if stacked and form.pil_mode else form
    framework = (
        form.framework if to is None or (to.name == form.framework.name == "jax") else to
    )  # It keeps its device.
    if form.is_mask:
        return form._replace(framework=framework, wrapper=None if to else form.wrapper)
    chosen = layout or (form.layout if form.layout_is_chosen else framework.layout)
    wrapper = None if to or (chosen != "CHW" and form.wrapper and is_tensor_subclass(form.wrapper)) else form.wrapper
    channels_last = form.channels_last and framework is form.framework and chosen == "CHW"
    return Form(framework, chosen, 3 if form.rank >= 2 else form.rank, wrapper, channels_last=channels_last)


def _placed(groups: list[Group]) -> tuple[list[Group], list[np.ndarray]]:
    """The groups to stack, and the places of each one's rows in the batch."""
    for group in groups:
        for leaf in group.leaves if group.count > 1 else ():
            if type(leaf) is Pending and leaf.source.lead:  # Each row has its own number of masks.
                return _placed(singles(groups))
    if len(groups) == 1:
        return groups, [np.arange(groups[0].count)]
    rows = np.concatenate(list(map(attrgetter("rows"), groups)))
    rows.sort()
    return groups, list(map(rows.searchsorted, map(attrgetter("rows"), groups)))


def _stacked_outputs(groups: list[Group], places: list[np.ndarray], call: Call) -> dict[Any, Output]:
    """An output for each image leaf, by its position. A padded image's pixel mask is at (position, "mask")."""
    for group in groups[1:]:
        _reorder(group, groups[0], call)
    padded, outputs = call.collate if isinstance(call.collate, Padded) else None, dict[Any, Output]()
    count = sum(map(len, places))
    for position, parts in enumerate(zip(*map(attrgetter("leaves"), groups), strict=True)):
        _check_stackable(groups, position, _padded_shapes if padded else _stacked_shapes, call)
        if type(first := parts[0]) is not Pending:
            continue
        form, device = batch_form(first.form, call.to, call.layout, stacked=True), call.device_for(parts)
        if padded is None:
            outputs[position] = Output(parts, form, device, (count,), places)
            continue
        size = common_size(parts, padded)
        images, stack = pad_pixels(parts, size, padded)
        form = form._replace(wrapper=None)
        outputs[position] = Output(images, form, device, (count, *stack), None if stack else places)
        if not form.is_mask:
            mask_form = Form(form.framework, "CHW", 2)
            outputs[position, "mask"] = Output(pixel_masks(parts, size), mask_form, device, (count,), places)
    return outputs


def _reorder(group: Group, first: Group, call: Call) -> None:
    """Give it the leaves in the order of `first`, which differs if a dict was built in another order."""
    if group.structure == first.structure:
        return
    try:
        leaves = first.structure.flatten_up_to(group.tree) if len(group.leaves) == len(first.leaves) else None
    except (ValueError, AttributeError):
        leaves = None
    if leaves is None:
        raise ValueError(
            f"sample {call.failures.name_of(group)} is not nested like sample {call.failures.name_of(first)}, so they "
            f"cannot be stacked. {OTHER_CHOICES}"
        )
    group.leaves, group.structure = leaves, first.structure


def _stacked_shapes(leaf: Any) -> Sequence[Hashable]:
    """What the rows of a leaf must share with all others, to be stacked."""
    if type(leaf) is not Pending:
        return [None]
    heights = set(leaf.height.tolist()) if type(leaf.height) is np.ndarray else [leaf.height]
    widths = set(leaf.width.tolist()) if type(leaf.width) is np.ndarray else [leaf.width]
    return list(product(heights, widths, [(leaf.channels, leaf.dtype, leaf.source.lead)]))


def _padded_shapes(leaf: Any) -> Sequence[Hashable]:
    """What the rows of a leaf must share with all others, to be padded."""
    if type(leaf) is Pending:
        return [(leaf.channels, leaf.dtype, leaf.source.lead[leaf.form.is_mask :], len(leaf.source.lead))]
    return list(map(has_rows, examples(leaf)))


def _check_stackable(groups: list[Group], position: int, shapes_of: Callable[[Any], Any], call: Call) -> None:
    shapes = set()
    for group in groups:
        shapes.update(shapes_of(group.leaves[position]))
    if len(shapes) > 1:
        first, *others = singles(groups)
        odd = next(row for row in others if shapes_of(row.leaves[position]) != shapes_of(first.leaves[position]))
        raise cannot_stack(first, odd, position, call)


def _parts_to_list(group: Group) -> list[Group]:
    return [group] if group.count == 1 or can_list_together(group) else group.singles()


def _listed_outputs(groups: list[Group], call: Call) -> dict[Any, Output]:
    """An output for each image leaf, by its group's number and its position."""
    outputs = {}
    for number, group in enumerate(groups):
        for position, image in enumerate(group.leaves):
            if type(image) is Pending:
                how = image, batch_form(image.form, call.to, call.layout, stacked=False), call.device_for((image,))
                outputs[number, position] = output_of(*how) if group.count == 1 else ListedOutput(*how, group.count)
    return outputs


def _keep_masks_with_images(outputs: dict[Any, Output], is_stacked: bool) -> None:
    """Masks on the host follow their sample's image to its GPU, if their framework can."""
    devices: dict[Any, int] = {}
    for key, output in outputs.items():
        if not output.form.is_mask:
            devices.setdefault(None if is_stacked else key[0], output.device)
    for key, output in outputs.items():
        device, framework = devices.get(None if is_stacked else key[0], HOST), output.form.framework
        if (
            output.form.is_mask
            and output.device == HOST != device
            and (framework is NUMPY or not framework.gpu_problem())
        ):
            output.device = device
