"""Transforms made of other transforms."""

import bisect
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._devices import merge_devices
from ..._engines import checked_engine
from ..._random import Stream, current
from ..._record._batch import Batch
from ..._record._host_targets import is_target
from ..._record._pending import Pending
from ..._record._rules import plain_number
from ..._record._sample import Sample
from ..._run._call import Call
from ..._run._force import stack_now
from ...tv_tensors import Video
from ._ranges import probability
from ._transform import Transform, record, record_batch, takes_columns
from ._user_code import for_each_sample


class _Container(Transform):
    fusable = True
    _is_container = True

    def __init__(self, transforms: Sequence[Callable[..., Any]], device: Any, engine: str | None = None) -> None:
        if not (isinstance(transforms, Sequence) or type(transforms).__name__ == "ModuleList"):
            raise TypeError(f"transforms must be a list of callables, got {type(transforms).__name__}")
        if len(transforms) == 0:
            raise ValueError("transforms is empty; give at least one")
        for step in transforms:
            if not callable(step) or isinstance(step, type):
                raise TypeError(f"each step must be a transform object or a function, got {step!r}")
        self.transforms = transforms
        self._input_layout = getattr(transforms[0], "_input_layout", None)
        ours = [step for step in transforms if isinstance(step, Transform)]
        engines = {engine and checked_engine(engine), *(step._engine for step in ours)} - {None}
        if len(engines) > 1:
            raise ValueError(f"a pipeline runs on one engine, but this one names {sorted(map(str, engines))}")
        self._engine = next(iter(engines), None)
        devices = [step._device for step in ours] + (["gpu"] if self._engine == "cvcuda" else [])
        super().__init__(device=functools.reduce(merge_devices, devices, device))

    @property
    def _takes_columns(self) -> bool:  # type: ignore[override]
        return all(map(takes_columns, self.transforms))

    def _record_all(self, batch: Batch) -> None:
        for step in self.transforms:
            step._record_columns(batch)  # type: ignore[attr-defined]

    def _record_chosen(self, batch: Batch, choices: np.ndarray) -> None:
        for choice, step in enumerate(self.transforms):
            batch.among(choices == choice, step._record_columns)  # type: ignore[attr-defined]

    def extra_repr(self) -> str:
        lines = [line for step in self.transforms for line in repr(step).splitlines()]
        lines += [f"p={self.p}"] if hasattr(self, "p") else []
        return "".join(f"\n    {line}" for line in lines) + "\n"


class Compose(_Container):
    """Run several transforms in order. They are fused into as few passes over the pixels as give the same result.

    Args:
        transforms: a list of transforms or other callables.
        batch_size: if it is given, a plain call treats a 4-D input as a batch of any length, and each image gets its
            own random parameters.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
        engine: "auto", "fused" or "cvcuda", which also asks for a GPU. By default it is what `set_engine` chose.
    """

    def __init__(
        self,
        transforms: Sequence[Callable[..., Any]],
        *,
        batch_size: int | None = None,
        device: Any = None,
        engine: str | None = None,
    ) -> None:
        if batch_size is not None and operator.index(batch_size) < 1:
            raise ValueError(f"batch_size must be at least 1, got {batch_size}")
        super().__init__(transforms, device, engine)
        self.batch_size = batch_size

    @property
    def _batch_padding(self) -> Any:  # type: ignore[override]
        paddings = [getattr(step, "_batch_padding", None) for step in self.transforms]
        return next(filter(None, reversed(paddings)), None)

    def _stated_arguments(self) -> dict[str, Any]:
        return super()._stated_arguments() | {"engine": self._engine}

    def _record(self, samples: Sequence[Sample], call: Call) -> None:
        if self.batch_size is not None:
            samples = [sample for sample in samples if sample.error is None and not self._ran_as_batch(sample, call)]
        for step in self.transforms:
            record(step, samples, call)

    def _record_batch(self, batch: Batch, call: Call) -> None:
        # Stacks of images are never gathered.
        if self.batch_size is not None and (self._input_layout or not batch.gather(required=False)):
            self._record(batch.apart(), call)
            return
        for step in self.transforms:
            record_batch(step, batch, call)

    def _record_columns(self, batch: Batch) -> None:
        self._record_all(batch)

    def _ran_as_batch(self, sample: Sample, call: Call) -> bool:
        try:
            positions = sample.images or sample.lift(required=False, layout=self._input_layout)
            images = [sample.leaves[i] for i in positions]
            leads = {image.source.lead for image in images}
            if len(leads) != 1 or len(lead := leads.pop()) != 1 or not lead[0] or isinstance(images[0], Video):
                return False
            targets = [i for i in sample.targets if is_target(sample.leaves[i])]
            for i in targets:
                if type(sample.leaves[i]) is not Pending or sample.leaves[i].source.lead[:1] != lead:
                    raise ValueError(
                        f"{sample.name_of(i)} cannot be split among {lead[0]} images; give batch() a list of samples"
                    )
            self._run_as_batch(sample, [*positions, *targets], call)
        except Exception as error:
            call.fail(sample, error)
        return True

    def _run_as_batch(self, sample: Sample, positions: list[int], call: Call) -> None:
        parts = []
        for index, entries in enumerate(zip(*(sample.leaves[i].entries() for i in positions), strict=True)):
            part = Sample(sample.tree, Stream(sample.stream.bits()), index)
            for i, entry in zip(positions, entries, strict=True):
                part.leaves[i] = entry
            parts.append(part)
        inner = Call(call.device, call.engine)
        inner.unpacks, inner.count, inner.log = call.unpacks, len(parts), call.log
        try:
            for step in self.transforms:
                record(step, parts, inner)
        finally:
            current.stream = sample.stream
        for part in parts:
            if part.images is None:
                part.lift()
        first = parts[0]
        for i, leaf in enumerate(first.leaves):
            if type(leaf) is Pending:
                first.leaves[i] = stack_now([part.leaves[i] for part in parts], inner)
        sample.replace(first.tree)


class RandomApply(_Container):
    """Run a list of transforms in order with probability `p`, and otherwise none of them.

    Args:
        transforms: a list of transforms or other callables.
        p: the probability that it is applied.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(self, transforms: Sequence[Callable[..., Any]], p: float = 0.5, *, device: Any = None) -> None:
        super().__init__(transforms, device)
        self.p = probability(p)

    def _record(self, samples: Sequence[Sample], call: Call) -> None:
        chosen = [sample for sample in samples if sample.stream.chance() < self.p]
        for step in self.transforms if chosen else ():
            record(step, chosen, call)

    def _record_columns(self, batch: Batch) -> None:
        batch.among(batch.stream.chance() < plain_number(self.p), self._record_all)


def _record_choices(steps: Sequence[Any], choices: Sequence[int], samples: Sequence[Sample], call: Call) -> None:
    """Take each sample through its own choice of step. Those that chose alike go together."""
    groups: dict[int, list[Sample]] = {}
    for choice, sample in zip(choices, samples, strict=True):
        groups.setdefault(choice, []).append(sample)
    for choice, group in groups.items():
        record(steps[choice], group, call)


class RandomChoice(_Container):
    """Run one transform, chosen at random from a list.

    Args:
        transforms: a list of transforms or other callables.
        p: a weight for each transform. By default they are equally likely.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(
        self, transforms: Sequence[Callable[..., Any]], p: Sequence[float] | None = None, *, device: Any = None
    ) -> None:
        super().__init__(transforms, device)
        weights = [1] * len(transforms) if p is None else p
        if len(weights) != len(transforms) or min(weights) < 0 or not sum(weights) > 0:
            raise ValueError(f"p must have {len(transforms)} weights, none negative and not all zero; got {p}")
        self.p = [weight / sum(weights) for weight in weights]

    def _record(self, samples: Sequence[Sample], call: Call) -> None:
        ends = list(itertools.accumulate(self.p))
        choices = [bisect.bisect(ends, sample.stream.chance() * ends[-1], hi=len(ends) - 1) for sample in samples]
        _record_choices(self.transforms, choices, samples, call)

    def _record_columns(self, batch: Batch) -> None:
        ends = list(itertools.accumulate(map(plain_number, self.p)))
        self._record_chosen(batch, np.searchsorted(ends[:-1], batch.stream.chance() * ends[-1], "right"))


class RandomOrder(_Container):
    """Run all the transforms of a list, in a random order.

    Args:
        transforms: a list of transforms or other callables.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(self, transforms: Sequence[Callable[..., Any]], *, device: Any = None) -> None:
        super().__init__(transforms, device)

    def _record(self, samples: Sequence[Sample], call: Call) -> None:
        orders = [sample.stream.shuffled(len(self.transforms)) for sample in samples]
        for choices in zip(*orders, strict=True):
            _record_choices(self.transforms, choices, samples, call)

    def _record_columns(self, batch: Batch) -> None:
        for choices in batch.stream.shuffled(len(self.transforms)):
            self._record_chosen(batch, choices)


class MultiView(_Container):
    """Replace each image by a list of differently augmented views, as SimCLR and DINO need.

    A file is decoded once for all its views. Labels are not repeated. Later transforms apply to every view.

    Args:
        transforms: a transform for each view. Each gets its own random parameters.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    _takes_columns = False  # in a branch; else each of its transforms may

    def __init__(self, transforms: Sequence[Callable[..., Any]], *, device: Any = None) -> None:
        super().__init__(transforms, device)

    def _record(self, samples: Sequence[Sample], call: Call) -> None:
        for_each_sample(lambda sample: sample.images or sample.lift(layout=self._input_layout), samples, call)
        views = [[sample.branch() for sample in samples] for _ in self.transforms]
        for step, branches in zip(self.transforms, views, strict=True):
            record(step, branches, call)
        _join_each(samples, views, call)

    def _record_batch(self, batch: Batch, call: Call) -> None:
        if self._input_layout or not batch.gather():
            self._record(batch.apart(), call)
            return
        views = [batch.branch() for _ in self.transforms]
        for step, view in zip(self.transforms, views, strict=True):
            record_batch(step, view, call)
        if all(view.structure == batch.structure and view.samples is None for view in views):
            _join_views(batch, views)
        else:
            _join_each(batch.apart(), [view.apart() for view in views], call)


def _join_each(samples: Sequence[Sample], views: list[list[Sample]], call: Call) -> None:
    by_sample = dict(zip(samples, zip(*views, strict=True), strict=True))
    for sample, own in by_sample.items():
        sample.error = next((branch.error for branch in own if branch.error is not None), None)
    for_each_sample(lambda sample: _join_views(sample, by_sample[sample]), samples, call)


def _join_views(sample: Sample, branches: Sequence[Sample]) -> None:
    structure, rows = sample.structure, []
    for branch in branches:
        if branch.images is None and branch.earlier:  # Users' code has made real arrays, which must stay images.
            branch.lift(required=False)
        if branch.structure == structure:
            rows.append(branch.leaves)
        else:
            rows.append([branch.tree] if structure is None else structure.flatten_up_to(branch.tree))
    for i in (*(sample.images or ()), *sample.targets):
        sample.leaves[i] = [row[i] for row in rows]
    sample.replace(sample.tree)
    sample.has_views = True
