"""The transform that `from_albumentations` returns."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._record._group import Group
from ..._record._regroup import LEAVE, branch, in_order, regroup
from ..._run._call import Call
from ..._run._splitting import for_each_group, join_versions
from ...interop._eager import eager
from ...transforms.v2._transform import Transform
from . import _annotations
from ._annotations import Annotation
from ._fields import IMAGES, MASKS, OBJECTS, VOLUMES, Field, Schema, find_fields
from ._library import albumentations
from ._nodes import InTurn, Traversal
from ._object_tables import BoxRules, ObjectTable, PointRules, rules_of
from ._unfused import Backlog


def from_albumentations(pipeline: Any, *, device: Any = None) -> Transform:
    """Convert an Albumentations pipeline to a transform, with the same distributions and targets.

    The steps that gpuvision has are fused, on any device. Every other step runs in Albumentations itself, on the CPU's
    threads and with the sample's seed. Printing the result, or `explain`, says which is which.

    A sample is a dict with Albumentations' keys, such as "image", "mask" and "bboxes", or anything that gpuvision's
    own transforms take. The result can also be called with keywords, as in `transform(image=image, mask=mask)`.

    Args:
        pipeline: an `albumentations.Compose`, any one step, or a list of steps. It is copied, so later changes to it
            have no effect.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    return AlbumentationsPipeline(pipeline, device=device)


class _Layout(NamedTuple):
    """What groups must share to go through a pipeline together."""

    pixels: tuple[Field, ...]
    annotations: tuple[Annotation, ...]


class _Reading(NamedTuple):
    """A lifted group, and for each of its annotations the table's rows and the batch row of each."""

    group: Group
    objects: list[tuple[np.ndarray, np.ndarray]]


class AlbumentationsPipeline(Transform):
    """An Albumentations pipeline that is fused as far as it can be."""

    fusable = True

    def __init__(self, pipeline: Any, *, device: Any = None) -> None:
        super().__init__(device=device)
        self._pipeline = pipeline = _own_copy(pipeline)
        self._root = InTurn(pipeline)
        boxes = rules_of(pipeline.processors.get("bboxes"), BoxRules)
        points = rules_of(pipeline.processors.get("keypoints"), PointRules)
        roles = {role: role for role in (*IMAGES, *MASKS, *OBJECTS, *VOLUMES)} | pipeline.additional_targets
        moves = any(isinstance(step, albumentations().DualTransform) for step in _steps_in(pipeline))
        if not moves:
            unstated = [role for role, rules in (("bboxes", boxes), ("keypoints", points)) if rules is None]
            roles = {key: role for key, role in roles.items() if role not in unstated}  # Nothing would move them.
        self._schema = Schema(roles, boxes, points, pipeline.is_check_shapes, moves)

    @eager
    def __call__(self, *inputs: Any, to: Any = None, layout: Any = None, device: Any = None, **entries: Any) -> Any:
        """Transform one sample. Its entries may be given by keyword, and then come back as a dict."""
        if entries.pop("force_apply", False):
            raise TypeError("force_apply is not supported; give the pipeline p=1 before you convert it")
        if inputs and entries:
            raise TypeError(f"give a sample or its entries by keyword, not both; got {', '.join(entries)} as well")
        return super().__call__(*([entries] if entries else inputs), to=to, layout=layout, device=device)

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        if call.log is not None:
            call.log += self._root.lines()
        readings: dict[_Layout, list[_Reading]] = {}

        def read(group: Group) -> None:
            fields = find_fields(group, self._schema)
            image, pixels = group.leaves[fields[0].position], [each for each in fields if each.role not in OBJECTS]
            found = [_annotations.read(group, each, self._schema, image) for each in fields if each.role in OBJECTS]
            layout = _Layout(tuple(pixels), tuple(annotation for annotation, _, _ in found))
            readings.setdefault(layout, []).append(_Reading(group.but(), [objects[1:] for objects in found]))

        for_each_group(read, groups, call)
        return in_order([group for layout, own in readings.items() for group in self._transformed(layout, own, call)])

    def _transformed(self, layout: _Layout, readings: list[_Reading], call: Call) -> list[Group]:
        samples, tables = [reading.group for reading in readings], []
        for k, annotation in enumerate(layout.annotations):
            data, rows = map(np.concatenate, zip(*(reading.objects[k] for reading in readings), strict=True))
            tables.append(ObjectTable(annotation.rules, data, rows))
        entries_of = partial(_other_entries, samples, self._schema)
        run = Traversal(tables, Backlog(layout.pixels, layout.annotations, tables, entries_of, call), call)

        def work(_: int, groups: list[Group]) -> list[Group]:
            groups = run.backlog.run(self._root.record(groups, run, is_forced=True))
            run.clip_and_filter(groups, is_last=True)
            return groups

        def put_back(sample: Group, results: list[Group]) -> None:
            (result,) = results
            for field, leaf in zip(layout.pixels, result.leaves, strict=True):
                sample.leaves[field.position] = leaf
            for annotation, table in zip(layout.annotations, tables, strict=True):
                _annotations.write(sample, annotation, table, result.leaves[0])
            sample.is_traceable &= result.is_traceable
            sample.images = [field.position for field in layout.pixels if field.role in IMAGES]
            sample.images.sort()
            sample.targets = [i for i in sample.targets if _is_typed(sample.leaves[i])]

        groups = [_pixels_of(sample, layout.pixels) for sample in samples]
        groups = in_order(groups) if call.counters is None else regroup(groups, call.counters)
        p = self._root.p
        groups = branch(groups, lambda group: 0 if p >= 1 else LEAVE + (group.stream.chance() < p), work)
        return join_versions(put_back, samples, [groups], call)

    def _stated_arguments(self) -> dict[str, Any]:
        raise TypeError(
            "a config cannot hold an Albumentations pipeline; pickle the transform, or save the pipeline with "
            "albumentations.save and give what albumentations.load returns to from_albumentations"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _new_for_unpickling, (), (self._pipeline, self._device)

    def __setstate__(self, state: tuple[Any, Any]) -> None:
        self.__init__(state[0], device=state[1])  # type: ignore[misc]

    def extra_repr(self) -> str:
        return "".join(f"\n    {line}" for line in self._root.lines()) + "\n"


def _new_for_unpickling() -> AlbumentationsPipeline:
    """Unpickling calls it before it reads the pipeline, whose classes would import Albumentations the noisy way."""
    albumentations()
    return object.__new__(AlbumentationsPipeline)


def _is_typed(leaf: Any) -> bool:
    """False for a mask that ToTensorV2 has made a plain tensor."""
    return not hasattr(leaf, "form") or leaf.form.wrapper is not None


def _pixels_of(sample: Group, fields: tuple[Field, ...]) -> Group:
    leaves = [sample.leaves[field.position] for field in fields]
    return sample.but(leaves=leaves, structure=None, images=list(range(len(leaves))), targets=())


def _other_entries(samples: list[Group], schema: Schema, row: int) -> dict[str, Any]:
    """What a step such as HistogramMatching may read from a sample, beside the fields."""
    group = next(group for group in samples if row in group.rows)
    tree = group.take(group.rows.searchsorted([row])).tree
    dicts = [entries for entries in (tree if isinstance(tree, tuple | list) else [tree]) if isinstance(entries, dict)]
    pairs = [pair for entries in dicts for pair in entries.items()]
    return {key: value for key, value in pairs if isinstance(key, str) and key not in schema.roles}


def _steps_in(container: Any) -> Iterator[Any]:
    for step in container.transforms:
        yield step
        if isinstance(step, albumentations().BaseCompose):
            yield from _steps_in(step)


def _own_copy(pipeline: Any) -> Any:
    """As a `Compose`."""
    library = albumentations()
    kinds = (library.BasicTransform, library.BaseCompose)
    if not isinstance(pipeline, library.Compose):
        steps = list(pipeline) if isinstance(pipeline, list | tuple) else [pipeline]
        if odd := [step for step in steps if not isinstance(step, kinds)]:
            raise TypeError(f"expected an albumentations.Compose, one of its steps or a list of them, got {odd[0]!r}")
        return library.Compose(copy.deepcopy(steps))
    if type(pipeline).__call__ is not library.Compose.__call__ or pipeline.save_applied_params:
        what = "save_applied_params" if pipeline.save_applied_params else type(pipeline).__name__
        raise ValueError(f"fused steps cannot follow {what}; use a plain Compose, and a seed to repeat a result")
    for step in _steps_in(pipeline):
        if not isinstance(step, kinds):
            raise TypeError(f"{step!r} is not an Albumentations step; wrap it in albumentations.Lambda")
        if odd := sorted(step._additional_targets.keys() - pipeline.additional_targets.keys()):
            raise ValueError(f"only an inner step has the additional target {odd[0]!r}; give it to the outer Compose")
    return copy.deepcopy(pipeline)
