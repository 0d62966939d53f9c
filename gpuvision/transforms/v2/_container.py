"""Transforms made of other transforms."""

import bisect
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._base._devices import merge_devices
from ..._base._engines import checked_engine
from ..._base._random import Stream
from ..._record._group import Group
from ..._record._host_targets import is_target
from ..._record._pending import Pending
from ..._record._regroup import LEAVE, branch, in_order
from ..._record._sample import flatten
from ..._run._call import Call
from ..._run._compute import stack_now
from ..._run._failures import Failures
from ..._run._splitting import for_each_group, join_versions, lifted
from ...tv_tensors import Video
from ._ranges import probability
from ._transform import Transform, record


def _lifts_first(step: Any) -> bool:
    return isinstance(step, Transform) and step._lifts_first()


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

    def _record_all(self, groups: list[Group], call: Call) -> list[Group]:
        for step in self.transforms:
            groups = record(step, groups, call)
        return groups

    def extra_repr(self) -> str:
        lines = [line for step in self.transforms for line in repr(step).splitlines()]
        lines += [f"p={self.p}"] if hasattr(self, "p") else []
        return "".join(f"\n    {line}" for line in lines) + "\n"


class _Branching(_Container):
    """Each row draws which of the transforms it takes."""

    def _lifts_first(self) -> bool:
        return not self._overrides_call and all(map(_lifts_first, self.transforms))

    def _record_choice(self, choose: Callable[[Group], Any], groups: list[Group], call: Call) -> list[Group]:
        return branch(groups, choose, lambda choice, chosen: record(self.transforms[choice], chosen, call))

    def _record_turns(self, draw: Callable[[Any], Any], groups: list[Group], call: Call) -> list[Group]:
        """Take each row through several of the transforms. Given a stream, `draw` returns their numbers, in order."""
        by_row: dict[int, list[int]] = {}
        for group in groups:
            by_row.update(
                zip(
                    group.rows.tolist(),
                    np.array(draw(group.stream), ndmin=1).T.reshape(group.count, -1).tolist(),
                    strict=True,
                )
            )

        def choices(turn: int, group: Group) -> Any:
            own = list(map(operator.itemgetter(turn), map(by_row.__getitem__, group.rows.tolist())))
            return own[0] if group.count == 1 else np.array(own)

        for turn in range(len(next(iter(by_row.values()), ()))):
            groups = self._record_choice(functools.partial(choices, turn), groups, call)
        return groups


class Compose(_Container):
    """Run several transforms in order. They are fused into as few passes over the pixels as give the same result.

    Args:
        transforms: a list of transforms or other callables.
        batch_size: if it is given, a plain call treats a 4-D input as a batch of any length, and each image gets its
            own random parameters.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
        engine: "auto", "fused" or "cvcuda", which also asks for a GPU. By default it is what `set_engine` chose.

    Examples:
        >>> from gpuvision import io
        >>> from gpuvision.transforms import v2
        >>> pipeline = v2.Compose([v2.Resize(256), v2.CenterCrop(224), v2.ToDtype("float32", scale=True)])
        >>> image, label = pipeline((io.EncodedImage("cat.jpg"), 7))
        >>> image.shape, image.dtype.name, label
        ((224, 224, 3), 'float32', 7)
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

    def _lifts_first(self) -> bool:
        return self.batch_size is None and not self._overrides_call and _lifts_first(self.transforms[0])

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        if self.batch_size is None:
            return self._record_all(groups, call)
        groups = lifted(groups, call, required=False, layout=self._input_layout)
        stacks = list(filter(_is_stack, groups))
        others = self._record_all([group for group in groups if group not in stacks], call)
        return in_order(others + for_each_group(functools.partial(self._record_stack, call=call), stacks, call))

    def _record_stack(self, stack: Group, call: Call) -> None:
        """Take each image of a stack through the transforms as a sample of its own."""
        positions = [*(stack.images or ()), *(i for i in stack.targets if is_target(stack.leaves[i]))]
        (count,) = lead = stack.leaves[positions[0]].source.lead
        for i in positions:
            if type(stack.leaves[i]) is not Pending or stack.leaves[i].source.lead[:1] != lead:
                raise ValueError(
                    f"{stack.name_of(i)} cannot be split among {count} images; give batch() a list of samples"
                )
        singles = [Group(*flatten(stack.tree), Stream(stack.stream.bits()), row) for row in np.arange(count)[:, None]]
        for i in positions:
            for single, entry in zip(singles, stack.leaves[i].entries(), strict=True):
                single.leaves[i] = entry
        inner = Call(call.device, call.engine)
        inner.unpacks, inner.count, inner.log, inner.failures = call.unpacks, count, call.log, Failures(range(count))
        first, *_ = singles = lifted(self._record_all(singles, inner), inner)
        for i, leaf in enumerate(first.leaves):
            if type(leaf) is Pending:
                first.leaves[i] = stack_now([single.leaves[i] for single in singles], inner)
        stack.replace(first.tree)


def _is_stack(group: Group) -> bool:
    """Whether its images all have one leading axis, of one length, and are no videos."""
    images = [group.leaves[i] for i in group.images or ()]
    leads = {image.source.lead for image in images}
    return len(leads) == 1 and len(lead := leads.pop()) == 1 and lead[0] > 0 and not isinstance(images[0], Video)


class RandomApply(_Branching):
    """Run a list of transforms in order with probability `p`, and otherwise none of them.

    Args:
        transforms: a list of transforms or other callables.
        p: the probability that it is applied.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(self, transforms: Sequence[Callable[..., Any]], p: float = 0.5, *, device: Any = None) -> None:
        super().__init__(transforms, device)
        self.p = probability(p)

    @property
    def _takes_groups(self) -> bool:  # type: ignore[override]
        """Not if `p` is a NumPy scalar or a tensor: only a single row's draw is compared in that type's precision."""
        return isinstance(self.p, int | float)

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        def choose(group: Group) -> Any:
            is_chosen = group.stream.chance() < self.p
            return LEAVE + (is_chosen if group.count > 1 else bool(is_chosen))

        return branch(groups, choose, lambda _, chosen: self._record_all(chosen, call))


class RandomChoice(_Branching):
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

    @property
    def _takes_groups(self) -> bool:  # type: ignore[override]
        """As for `RandomApply`."""
        return {*map(type, self.p)} <= {int, float, np.float64}

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        def choose(group: Group) -> Any:
            *ends, total = itertools.accumulate(self.p)
            drawn = group.stream.chance() * total
            return np.searchsorted(ends, drawn, "right") if group.count > 1 else bisect.bisect(ends, drawn)

        return self._record_choice(choose, groups, call)


class RandomOrder(_Branching):
    """Run all the transforms of a list, in a random order.

    Args:
        transforms: a list of transforms or other callables.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(self, transforms: Sequence[Callable[..., Any]], *, device: Any = None) -> None:
        super().__init__(transforms, device)

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        return self._record_turns(lambda stream: stream.shuffled(len(self.transforms)), groups, call)


class MultiView(_Container):
    """Replace each image by a list of differently augmented views, as SimCLR and DINO need.

    A file is decoded once for all its views. Labels are not repeated. Later transforms apply to every view.

    Args:
        transforms: a transform for each view. Each gets its own random parameters.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(self, transforms: Sequence[Callable[..., Any]], *, device: Any = None) -> None:
        super().__init__(transforms, device)

    def _lifts_first(self) -> bool:
        return self._input_layout is None and not self._overrides_call

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        groups = lifted(groups, call, layout=self._input_layout)
        views = [record(step, list(map(Group.but, groups)), call) for step in self.transforms]
        return join_versions(_join_views, groups, views, call)


def _join_views(group: Group, views: Sequence[Group]) -> None:
    structure, all_leaves = group.structure, []
    for view in views:
        if view.computed:  # Users' code has made real arrays, which must stay images.
            view.lift(required=False)
        if view.structure == structure:
            all_leaves.append(view.leaves)
        else:
            all_leaves.append([view.tree] if structure is None else structure.flatten_up_to(view.tree))
    for i in (*(group.images or ()), *group.targets):
        group.leaves[i] = list(map(operator.itemgetter(i), all_leaves))
    group.replace(group.tree)
    group.has_views = True


def stated_by(chain: Any, name: str) -> Any:
    """The value of the first step that has this attribute, however deep it lies; or None."""
    if isinstance(chain, Transform) and chain._is_container:
        return next(filter(None, (stated_by(step, name) for step in getattr(chain, "transforms", ()))), None)
    return getattr(chain, name, None) if isinstance(chain, Transform) else None


def starts_with_user_code(chain: Any) -> bool:
    """Whether the first step is not ours, and so may be what opens a sample's files."""
    while isinstance(chain, Transform) and chain._is_container and type(chain).__name__ != "OnImages":
        chain = chain.transforms[0]  # type: ignore[attr-defined]
    return not type(chain).__module__.startswith(("gpuvision.", "torchvision.")) or type(chain).__name__ == "Lambda"
