"""A caller's nested sample as a flat list of leaves, and a batch as a list of samples."""

from __future__ import annotations

import atexit
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

from .._base._limits import LIMITS, past_limit
from ._pending import Kind, Pending, kind_of, lift

NAMESPACE = "gpuvision"


@cache
def _optree() -> Any:
    import optree

    mode = optree.dict_insertion_ordered(True, namespace=NAMESPACE)  # for our namespace only
    mode.__enter__()
    atexit.register(mode.__exit__, None, None, None)
    return optree


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Any]:
    """The leaves in insertion order, and their structure, which is None for a bare leaf."""
    if kind_of(tree) is not Kind.OTHER:
        return [tree], None
    try:
        leaves, structure = _optree().tree_flatten(tree, is_leaf, none_is_leaf=True, namespace=NAMESPACE)
    except RecursionError:
        raise ValueError("the sample contains itself, or is nested too deeply to walk; flatten it") from None
    if structure.is_leaf():
        return leaves, None
    limit = LIMITS["nesting"]
    if structure.num_nodes - len(leaves) > limit and max(map(len, structure.paths()), default=0) > limit:
        raise ValueError(f"the sample's nesting is {past_limit('nesting')}")
    return leaves, structure


def columns_of(trees: list[Any]) -> tuple[list[list[Any]], Any] | None:
    """A list of all the trees' leaves for each position, and their structure. None if they differ in that."""
    first, structure = flatten(trees[0])
    if structure is None:
        of_each_type = dict(zip(map(type, trees), trees, strict=True)).values()
        return ([trees], None) if all(flatten(tree)[1] is None for tree in of_each_type) else None
    leaves, whole = _optree().tree_flatten(trees, none_is_leaf=True, namespace=NAMESPACE)
    if whole != _optree().tree_structure([0] * len(trees), none_is_leaf=True, namespace=NAMESPACE).compose(structure):
        return None
    return [leaves[k :: len(first)] for k in range(len(first))], structure


def unflatten(leaves: list[Any], structure: Any) -> Any:
    return leaves[0] if structure is None else structure.unflatten(leaves)


class Stack(Sequence[Pending]):
    """The images along the first axis of one array."""

    def __init__(self, image: Pending) -> None:
        self.image = image

    def __len__(self) -> int:
        return self.image.source.lead[0]

    def __getitem__(self, index: Any) -> Any:
        return self.entries[index]

    @cached_property
    def entries(self) -> list[Pending]:
        return self.image.entries()


def samples_of(samples: Any, layout: str | None) -> Sequence[Any]:
    """A batch's samples, from a list of them or from one array whose first axis is N."""
    trees: Sequence[Any]
    if kind_of(samples) is Kind.OTHER:
        if isinstance(samples, str | bytes | Mapping) or not isinstance(samples, Iterable):
            raise TypeError(f"expected a list of samples or one stacked array, got {type(samples).__name__}")
        trees = list(samples)
    else:
        image = lift(samples, layout)
        if not image.source.lead:
            raise ValueError(
                f"expected a list of samples or a stack of images, got one image of shape {image.shape}; "
                "pass [image], or call the transform itself"
            )
        trees = Stack(image)
    if not trees:
        raise ValueError("the batch has no samples")
    return trees
