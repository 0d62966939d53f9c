"""A pipeline as a tree, in which each row of a batch draws its own way."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._record._group import Group
from ..._record._regroup import LEAVE, branch
from ..._record._rules import larger, smaller
from ..._run._call import Call
from ..._run._splitting import for_each_group
from . import _affine, _blur_noise_dropout, _crops_and_sizes, _pixel_values
from ._fused import FusedTransform, Samples
from ._library import albumentations, own_name
from ._object_tables import ObjectTable
from ._unfused import Backlog, UnfusedTransform

# By the names of Albumentations' classes.
FUSED: dict[str, Callable[[Any], FusedTransform]] = {
    **{
        name: partial(_crops_and_sizes.Symmetry, symmetries) for name, symmetries in _crops_and_sizes.SYMMETRIES.items()
    },
    "CenterCrop": _crops_and_sizes.CenterCrop,
    "RandomCrop": _crops_and_sizes.RandomCrop,
    "Crop": _crops_and_sizes.FixedCrop,
    "RandomResizedCrop": _crops_and_sizes.RandomResizedCrop,
    "RandomSizedCrop": _crops_and_sizes.RandomSizedCrop,
    "Resize": _crops_and_sizes.FixedResize,
    "LongestMaxSize": partial(_crops_and_sizes.MaxSize, smaller),
    "SmallestMaxSize": partial(_crops_and_sizes.MaxSize, larger),
    "RandomScale": _crops_and_sizes.RandomScale,
    "Pad": _crops_and_sizes.FixedPad,
    "PadIfNeeded": _crops_and_sizes.PadIfNeeded,
    "Affine": _affine.Affine,
    "ShiftScaleRotate": _affine.Affine,
    "Rotate": _affine.Rotate,
    "RandomBrightnessContrast": _pixel_values.BrightnessContrast,
    "ColorJitter": _pixel_values.ColorJitter,
    "ToGray": _pixel_values.ToGray,
    "ChannelShuffle": _pixel_values.ChannelShuffle,
    "RGBShift": _pixel_values.RGBShift,
    "RandomGamma": _pixel_values.Gamma,
    "InvertImg": _pixel_values.Invert,
    "Solarize": _pixel_values.Solarize,
    "Posterize": _pixel_values.Posterize,
    "Normalize": _pixel_values.Normalize,
    "ToFloat": _pixel_values.ToFloat,
    "ToTensorV2": _pixel_values.ToTensor,
    "NoOp": _pixel_values.NoOp,
    "GaussianBlur": _blur_noise_dropout.GaussianBlur,
    "Blur": _blur_noise_dropout.BoxBlur,
    "GaussNoise": _blur_noise_dropout.GaussNoise,
    "CoarseDropout": _blur_noise_dropout.CoarseDropout,
}


class Traversal:
    """One batch's way through the tree. Its groups are as `Samples` describes them."""

    def __init__(self, tables: list[ObjectTable], backlog: Backlog, call: Call) -> None:
        self.tables, self.backlog, self.call = tables, backlog, call

    def clip_and_filter(self, groups: list[Group], is_last: bool = False) -> None:
        """Clip and drop objects, as Albumentations does after each step. The backlog filters the rows that it moves."""
        tables = [table for table in self.tables if is_last or table.rules.check_each_transform]
        for group in groups if tables else ():
            rows, height, width = group.rows, group.leaves[0].height, group.leaves[0].width
            if self.backlog.moving:
                stays = ~np.isin(rows, list(self.backlog.moving))
                rows, height, width = (
                    each[stays] if type(each) is np.ndarray else each for each in (rows, height, width)
                )
            for table in tables if len(rows) else ():
                table.edit(rows, partial(_filtered, table, height, width))


def _filtered(table: ObjectTable, height: Any, width: Any, data: np.ndarray, each: Any) -> np.ndarray:
    return table.rules.clip_and_filter(data, each(height), each(width))


def _sometimes(p: float, work: Callable[[list[Group]], list[Group]], groups: list[Group]) -> list[Group]:
    if p <= 0 or p >= 1:
        return work(groups) if p >= 1 else groups
    return branch(groups, lambda group: LEAVE + (group.stream.chance() < p), lambda _, chosen: work(chosen))


class Node:
    p: float
    has_fused_steps: bool

    def record(self, groups: list[Group], run: Traversal, is_forced: bool = False) -> list[Group]:
        """Returns the groups of the rows that did not fail. `is_forced` is Albumentations' `force_apply`."""
        raise NotImplementedError

    def lines(self) -> Iterator[str]:
        raise NotImplementedError


class Leaf(Node):
    def __init__(self, step: Any) -> None:
        self.original, self.p, name = UnfusedTransform(step), step.p, own_name(step)
        self.step = FUSED[name](step) if name in FUSED else None
        self.setting = self.step and self.step.unfused_setting()
        self.has_fused_steps = self.step is not None and self.setting is None
        # Only a plain transform is known to take `p` as a chance and nothing else. Any other draws for itself.
        self._is_plain = type(step).__call__ is albumentations().BasicTransform.__call__
        self._is_plain &= getattr(type(step), "should_apply", None) is albumentations().BasicTransform.should_apply

    def record(self, groups: list[Group], run: Traversal, is_forced: bool = False) -> list[Group]:
        def apply(group: Group) -> None:
            if self.step is not None and self.has_fused_steps:
                samples = Samples(group, run.tables)
                if (reason := self.step.unfused_input(samples)) is None:
                    self.step.record(samples)
                    samples.commit()
                    return
                if run.call.log is not None:
                    run.call.log.append(f"{self.original.name} is not fused for {reason}")
            run.backlog.add(group, self.original, is_forced or self._is_plain)

        p = 1 if not self._is_plain or (is_forced and self.p > 0) else self.p
        return _sometimes(p, lambda chosen: for_each_group(apply, chosen, run.call), groups)

    def lines(self) -> Iterator[str]:
        where = "fused" if self.has_fused_steps else "in Albumentations"
        reason = f", because of {self.setting}={getattr(self.original.step, self.setting)!r}" if self.setting else ""
        yield f"{self.original.name}, p={self.p:g}: {where}{reason}"


class _Container(Node):
    def __init__(self, container: Any) -> None:
        self.container, self.p = container, container.p
        self.children = list(map(node_for, container.transforms))
        self.has_fused_steps = any(child.has_fused_steps for child in self.children)

    def take_turn(
        self, children: Sequence[Node], groups: list[Group], run: Traversal, choose: Any = None
    ) -> list[Group]:
        """Each row takes the child that `choose` gives it, or else the only one."""
        if any(child.has_fused_steps for child in children):
            groups = run.backlog.run(groups)
        if choose is None:
            groups = children[0].record(groups, run)
        else:
            groups = branch(groups, choose, lambda k, chosen: children[k].record(chosen, run))
        run.clip_and_filter(groups)
        return groups

    def lines(self) -> Iterator[str]:
        yield f"{type(self.container).__name__}, p={self.p:g}:"
        yield from (f"  {line}" for child in self.children for line in child.lines())


class InTurn(_Container):
    def record(self, groups: list[Group], run: Traversal, is_forced: bool = False) -> list[Group]:
        def work(groups: list[Group]) -> list[Group]:
            for child in self.children:
                groups = self.take_turn([child], groups, run)
            return groups

        return _sometimes(1 if is_forced else self.p, work, groups)


class OneOf(_Container):
    def record(self, groups: list[Group], run: Traversal, is_forced: bool = False) -> list[Group]:
        p, ends = 1 if is_forced else self.p, np.cumsum(self.container.transforms_ps)

        def choose(group: Group) -> Any:
            is_taken, drawn = group.stream.chance() < p, group.stream.chance() * ends[-1]
            choice = np.where(is_taken, ends[:-1].searchsorted(drawn, "right"), LEAVE)
            return choice if group.count > 1 else choice.item()

        if not self.children:
            return groups
        return branch(groups, choose, lambda k, chosen: self.children[k].record(chosen, run, True))


class OneOrOther(_Container):
    def record(self, groups: list[Group], run: Traversal, is_forced: bool = False) -> list[Group]:
        def choose(group: Group) -> Any:
            return (group.stream.chance() >= self.p) * (len(self.children) - 1)

        return branch(groups, choose, lambda k, chosen: self.children[k].record(chosen, run, True))


class SomeOf(_Container):
    """It draws `p` even if it is forced, and so do its children. `RandomOrder` differs only in not sorting them."""

    def record(self, groups: list[Group], run: Traversal, is_forced: bool = False) -> list[Group]:
        return _sometimes(self.p, partial(self._take_turns, run=run), groups) if self.children else groups

    def _take_turns(self, groups: list[Group], run: Traversal) -> list[Group]:
        turns, count = self.container.n, len(self.children)
        choices = np.zeros((turns, max((group.rows[-1] for group in groups), default=0) + 1), np.int64)
        for group in groups:
            if self.container.replace:
                drawn = [group.stream.integers(count) for _ in range(turns)]
            else:
                drawn = group.stream.shuffled(count)[:turns]
            choices[:, group.rows] = np.reshape(drawn, (turns, group.count))
        if own_name(self.container) == "SomeOf":
            choices.sort(0)
        for turn in choices:
            groups = self.take_turn(self.children, groups, run, partial(_choices_of, turn))
        return groups


def _choices_of(choices: np.ndarray, group: Group) -> Any:
    return choices[group.rows] if group.count > 1 else choices.item(group.rows[0])


_CONTAINERS = {
    "Compose": InTurn,
    "Sequential": InTurn,
    "OneOf": OneOf,
    "OneOrOther": OneOrOther,
    "SomeOf": SomeOf,
    "RandomOrder": SomeOf,
}


def node_for(step: Any) -> Node:
    return _CONTAINERS.get(own_name(step) or "", Leaf)(step)
