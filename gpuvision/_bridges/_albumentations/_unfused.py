"""Steps that run in Albumentations itself.

Such a step is deferred. Once a fused step or the pipeline's end needs the pixels, the rows that have deferred steps are
computed together, and each then runs all its steps on one thread. The other rows stay fused.
"""

import copy
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._base._random import Stream, drawing_from
from ..._base._threads import for_each
from ..._record._group import Group
from ..._record._pending import NUMPY, Form, Pending, lift
from ..._record._regroup import in_order, places_by_key, regroup
from ..._run._call import Call
from ..._run._execute import Output, execute
from ..._run._explain import describe
from ..._run._splitting import for_each_group
from ...interop._gpu import HOST, device_name
from ...tv_tensors import Mask
from ._annotations import Annotation
from ._fields import Field
from ._library import albumentations, own_name
from ._object_tables import ObjectTable
from ._pixel_values import with_rank


class UnfusedTransform:
    """One of Albumentations' steps. It holds its generators and its last parameters, so threads borrow copies."""

    def __init__(self, step: Any) -> None:
        self.step, self.name = step, type(step).__name__
        self._idle: list[Any] = []
        # A user's class may read or resize anything, whatever it derives from.
        self.only_recolours = bool(own_name(step)) and isinstance(step, albumentations().ImageOnlyTransform)
        names_entries = hasattr(step, "metadata_key") or bool(getattr(step, "targets_as_params", ()))
        self.reads_entries = names_entries or not own_name(step)

    def __call__(self, data: dict[str, Any], roles: dict[str, str], seed: int, is_forced: bool) -> dict[str, Any]:
        try:
            step = self._idle.pop()
        except IndexError:
            step = copy.deepcopy(self.step)
        step.add_targets(roles)
        step.set_random_state(np.random.default_rng(seed), random.Random(seed))
        with drawing_from(Stream(seed)):
            data = step(force_apply=is_forced, **data)
        self._idle.append(step)
        return data


class _Deferred(NamedTuple):
    original: UnfusedTransform
    seed: int
    is_forced: bool


class Backlog:
    """The steps that each row has yet to run. `entries_of` gives the other entries of a row's sample, by key."""

    def __init__(
        self,
        fields: Sequence[Field],
        annotations: Sequence[Annotation],
        tables: list[ObjectTable],
        entries_of: Callable[[int], dict[str, Any]],
        call: Call,
    ) -> None:
        self._fields, self._annotations, self._tables = fields, annotations, tables
        self._entries_of, self._call = entries_of, call
        self._deferred: dict[int, list[_Deferred]] = {}
        self.moving: set[int] = set()  # the rows whose sizes, masks and objects may yet change
        every = [*fields, *(annotation.field for annotation in annotations)]
        self._roles = {field.name: field.role for field in every if field.name != field.role}

    def add(self, group: Group, original: UnfusedTransform, is_forced: bool) -> None:
        if original.name == "Mosaic" and any(annotation.has_indices for annotation in self._annotations):
            raise ValueError("Albumentations' Mosaic adds objects, so their labels must be numbers; or use v2.Mosaic")
        rows, seeds = group.rows.tolist(), np.array(group.stream.bits(), np.uint64, ndmin=1).tolist()
        for row, seed in zip(rows, seeds, strict=True):
            self._deferred.setdefault(row, []).append(_Deferred(original, seed, is_forced))
        if not original.only_recolours:
            self.moving.update(rows)

    def run(self, groups: list[Group]) -> list[Group]:
        """Run these groups' deferred steps, and return the groups of the rows that did not fail."""
        if not self._deferred:
            return groups
        call, (waiting, others) = self._call, self._divided(groups)
        if not waiting:
            return groups
        outputs = [self._outputs_of(part) for part in waiting]
        every = [output for own in outputs for output in own.values()]
        if call.log is not None:
            call.log += describe(every, call)
            call.log += [f"then {each.original.name} runs in Albumentations" for each in self._deferred[0]]
        execute(every, call)
        call.has_users_code = True

        rows = [
            (single, own, k)
            for part, own in zip(waiting, outputs, strict=True)
            for k, single in enumerate(part.singles())
        ]
        results: dict[Group, Any] = {}

        def run_row(row: tuple[Group, dict[int, Output], int]) -> None:
            try:
                results[row[0]] = self._run_row(*row)
            except Exception as error:
                results[row[0]] = error  # It is raised on the calling thread, which names the sample.

        for_each(run_row, rows)
        changed: list[dict[int, np.ndarray]] = [{} for _ in self._tables]

        def take_back(single: Group) -> None:
            row = single.rows.item()
            del self._deferred[row]
            single.is_traceable &= row not in self.moving
            self.moving.discard(row)
            if isinstance(result := results[single], Exception):
                raise result
            arrays, objects = result
            for i, array in arrays.items():
                single.leaves[i] = _lifted_again(array, single.leaves[i])
            for own, data in zip(changed, objects, strict=False):
                own[row] = data

        done = for_each_group(take_back, in_order([row[0] for row in rows]), call)
        self._tables[:] = [
            table.with_rows(own) if own else table for table, own in zip(self._tables, changed, strict=True)
        ]
        return in_order(others + (done if call.counters is None else regroup(done, call.counters)))

    def _divided(self, groups: list[Group]) -> tuple[list[Group], list[Group]]:
        """The rows with deferred steps, in groups whose leaves can each be computed as one array; and the others."""
        deferred, moving, waiting, others = list(self._deferred), list(self.moving), list[Group](), []
        for group in groups:
            waits, moves = np.isin(group.rows, deferred), np.isin(group.rows, moving)
            if not waits.all():
                others.append(group.take((~waits).nonzero()[0]))
            if not waits.any():
                continue
            traits = [moves, *(side for leaf in group.leaves for side in (leaf.height, leaf.width))]
            if any(leaf.source.lead for leaf in group.leaves):  # Each row has its own number of masks.
                traits.append(group.rows * moves)
            kinds = np.unique(np.array(np.broadcast_arrays(*traits))[:, waits], axis=1, return_inverse=True)[1]
            waiting += map(group.take, map(waits.nonzero()[0].__getitem__, places_by_key(kinds.ravel()).values()))
        return waiting, others

    def _outputs_of(self, part: Group) -> dict[int, Output]:
        """By the leaves' positions. Masks stay pending unless a step may move them."""
        moves, places = part.rows.item(0) in self.moving, [np.arange(part.count)]
        return {
            i: Output((leaf,), Form(NUMPY, "HWC", leaf.form.rank), HOST, (part.count,), places)
            for i, leaf in enumerate(part.leaves)
            if moves or not leaf.form.is_mask
        }

    def _run_row(
        self, single: Group, outputs: dict[int, Output], place: int
    ) -> tuple[dict[int, Any], list[np.ndarray]]:
        """Its new arrays by their positions, and its new objects, if any step may have changed those."""
        row, names = single.rows.item(), {i: self._fields[i].name for i in outputs}
        for output in outputs.values():
            if place in output.errors:
                raise output.errors[place]
        arrays = {names[i]: output.buffer[place] for i, output in outputs.items()}
        # Albumentations' steps fail on a stack of no masks, which a sample with no objects has.
        empty = {name: arrays.pop(name) for name in list(arrays)[1:] if not len(arrays[name])}
        objects = [table.of_row(row) for table in self._tables] if row in self.moving else []
        for original, seed, is_forced in self._deferred[row]:
            data = self._entries_of(row) | arrays if original.reads_entries else dict(arrays)
            annotations = () if original.only_recolours else self._annotations
            for annotation, own in zip(annotations, objects, strict=False):
                data[annotation.field.name] = annotation.rules.to_library(own, *self._size_in(arrays))
            data = original(data, self._roles, seed, is_forced)
            arrays = {name: data[name] for name in arrays}
            for k, annotation in enumerate(annotations):
                objects[k] = _objects_after(annotation, objects[k], data, self._size_in(arrays), original.name)
        arrays |= {name: np.empty((0, *self._size_in(arrays), *a.shape[3:]), a.dtype) for name, a in empty.items()}
        return {i: arrays[name] for i, name in names.items()}, objects

    def _size_in(self, arrays: dict[str, Any]) -> tuple[int, int]:
        field = self._fields[0]
        shape = arrays[field.name].shape
        return shape[-2:] if not isinstance(arrays[field.name], np.ndarray) else shape[field.role == "images" :][:2]


def _objects_after(annotation: Annotation, before: np.ndarray, data: Any, size: tuple[int, int], step: str) -> Any:
    rules, after = annotation.rules, np.asarray(data[annotation.field.name])
    if not after.size:
        return before[:0]
    if after.shape[1:] != before.shape[1:]:
        raise ValueError(
            f"{step} was given {annotation.field.name} of {before.shape[1]} columns and returned shape {after.shape}; "
            "it must keep the last columns, which hold the labels"
        )
    after = rules.from_library(after, *size)
    return after[rules.clip_and_filter(after, *size)] if rules.check_each_transform else after


def _lifted_again(array: Any, before: Pending) -> Pending:
    """What Albumentations has made of `before`, to be handed back as that would have been."""
    source, form = before.source, before.form
    if not isinstance(array, np.ndarray):  # A user's step has made a tensor of it.
        image = lift(array)
        form = image.form._replace(is_mask=form.is_mask)
    elif source.device is None and array.ndim <= 3:  # Like its file, it can go to any device.
        image = Pending.decoded(np.atleast_3d(array), source.path)
    else:
        image = lift(Mask(array)) if source.lead and form.rank == 2 else lift(array, "HWC")
        image.source.path = source.path
    image.source.made_from = before
    is_on_gpu = source.device not in (None, HOST)
    image = image.but(form=form, device=before.device or (device_name(source.device or 0) if is_on_gpu else None))
    return with_rank(image, 2) if array.ndim == 2 else image
