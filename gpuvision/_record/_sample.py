"""A caller's nested sample as a flat list of leaves, and which of them are images."""

from __future__ import annotations

import atexit
import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from .._decode._encoded import EncodedImage
from .._limits import LIMITS, past_limit
from .._random import Stream
from ..interop._framework import framework_of
from ..tv_tensors import BoundingBoxes, Image, Mask, Video
from ._host_targets import is_target, lower, size_of
from ._pending import Kind, Pending, has_kernels, kind_of, lift, not_an_image, role_of

NAMESPACE = "gpuvision"
_MAY_BE_ALONE = (Kind.IMAGE, Kind.ARRAY)


@cache
def _optree() -> Any:
    import optree

    mode = optree.dict_insertion_ordered(True, namespace=NAMESPACE)  # for our namespace only
    mode.__enter__()
    atexit.register(mode.__exit__, None, None, None)
    return optree


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Any]:
    """The leaves in insertion order, and their structure, which is None for a bare image."""
    if kind_of(tree) is not Kind.OTHER:
        return [tree], None
    try:
        leaves, structure = _optree().tree_flatten(tree, is_leaf, none_is_leaf=True, namespace=NAMESPACE)
    except RecursionError:
        raise ValueError("the sample contains itself, or is nested too deeply to walk; flatten it") from None
    limit = LIMITS["nesting"]
    if structure.num_nodes - len(leaves) > limit and max(map(len, structure.paths()), default=0) > limit:
        raise ValueError(f"the sample's nesting is {past_limit('nesting')}")
    return leaves, structure


def columns_of(trees: list[Any]) -> tuple[list[list[Any]], Any] | None:
    """Each position's leaves and the structure, if the trees all have the same one."""
    first, structure = flatten(trees[0])
    if structure is None:
        return [trees], None
    leaves, whole = _optree().tree_flatten(trees, none_is_leaf=True, namespace=NAMESPACE)
    if whole != _optree().tree_structure([0] * len(trees), none_is_leaf=True, namespace=NAMESPACE).compose(structure):
        return None
    return [leaves[k :: len(first)] for k in range(len(first))], structure


def unflatten(leaves: list[Any], structure: Any) -> Any:
    return leaves[0] if structure is None else structure.unflatten(leaves)


def find_images(leaves: list[Any], earlier: dict[int, Pending], has_views: bool = False) -> list[int]:
    """The images' positions. `earlier` has the images that were computed for users' code, by position."""
    kinds = [role_of(leaf) for leaf in leaves]
    for i, image in earlier.items():
        # A file is still the sample's image once it is decoded into a bare array, and so is each of several views.
        was_explicit = image.form.explicit and not image.form.is_mask
        if kinds[i] is Kind.ARRAY and (has_views or (was_explicit and not _is_torch(leaves[i]))):
            kinds[i] = Kind.IMAGE if _rank(leaves[i]) >= 2 else Kind.ARRAY
    if Kind.IMAGE in kinds or (Kind.TARGET in kinds and any(isinstance(leaf, Image | Video) for leaf in leaves)):
        return [i for i, kind in enumerate(kinds) if kind is Kind.IMAGE]
    arrays = [i for i, kind in enumerate(kinds) if kind is Kind.ARRAY]
    if len(leaves) == 1:
        return arrays
    arrays = [i for i in arrays if _rank(leaves[i]) >= 2]
    if Kind.TARGET in kinds:
        arrays = [i for i in arrays if not _has_row_for_each_box(leaves[i], leaves)]
    for i in arrays:
        if _is_torch(leaves[i]):
            return [i]
    if len(arrays) > 1:
        raise ValueError(
            f"{len(arrays)} arrays in this sample could be the image; wrap the images in tv_tensors.Image(...), "
            "and the other arrays will pass through"
        )
    return arrays


def _has_row_for_each_box(array: Any, leaves: list[Any]) -> bool:
    """As one-hot labels do. A gray image has the size of the boxes' canvas."""
    shape = tuple(getattr(array, "shape", ()))
    boxes = [leaf for leaf in leaves if isinstance(leaf, BoundingBoxes)] if len(shape) == 2 else []
    return any(shape[0] == each.shape[0] and shape != tuple(each.canvas_size) for each in boxes)


def path_of(leaf: Any) -> str | None:
    return leaf.source.path if type(leaf) is Pending else leaf.path if isinstance(leaf, EncodedImage) else None


def _is_torch(array: Any) -> bool:
    return framework_of(array).name == "torch"  # type: ignore[union-attr]


def _rank(array: Any) -> int:
    return len(array.shape if hasattr(array, "shape") else framework_of(array).view(array).shape)  # type: ignore[union-attr]


class Sample:
    """`images` lists the leaves that are pending, or is None until a transform needs them.

    `targets` then lists the other leaves that transforms apply to.
    """

    targets: Sequence[int] = ()
    row = 0  # in the batch as it was asked for
    is_traceable = True  # whether its images are still known to come from those that were given
    has_views = False  # whether several plain tensors may all be images

    def __init__(self, tree: Any, stream: Stream, index: int | None = None) -> None:
        self._start(*flatten(tree), stream, index)

    def _start(self, leaves: list[Any], structure: Any, stream: Stream, index: int | None) -> None:
        self.leaves, self.structure, self.stream, self.index = leaves, structure, stream, index
        self.images: list[int] | None = None
        self.earlier: dict[int, Pending] = {}
        self.error: Exception | None = None
        self.path: str | None = None

    @staticmethod
    def of_leaves(leaves: list[Any], structure: Any, stream: Stream, index: int | None) -> Sample:
        sample = object.__new__(Sample)
        sample._start(leaves, structure, stream, index)
        return sample

    @staticmethod
    def of_leaf(index: int | None) -> Sample:
        """A sample of one image, which the caller will lift and put in `leaves`."""
        sample = Sample.of_leaves([None], None, Stream(), index)
        sample.images = [0]
        return sample

    @property
    def tree(self) -> Any:
        return unflatten(self.leaves, self.structure)

    def replace(self, tree: Any) -> None:
        """Go on with what a step returned."""
        self.leaves, structure = flatten(tree)
        if structure != self.structure and self.earlier:
            self.earlier, self.is_traceable = {}, False
        self.structure, self.images = structure, None

    def branch(self) -> Sample:
        """A copy to transform in another way. It shares the stream."""
        other = copy.copy(self)
        other.leaves, other.earlier = self.leaves[:], self.earlier.copy()
        return other

    def lift(self, required: bool = True, layout: str | None = None) -> list[int]:
        """Make the images pending, and return their positions. `layout` is for bare arrays."""
        leaves, earlier = self.leaves, self.earlier
        if self.structure is None and role_of(leaves[0]) in _MAY_BE_ALONE:
            images, self.targets = [0], ()
        else:
            images = find_images(leaves, earlier, self.has_views)
            self.targets = [i for i, leaf in enumerate(leaves) if role_of(leaf) is Kind.TARGET]
            if required and not images and not self.targets:
                raise not_an_image(leaves[0] if leaves else self.tree)
        for i in images:
            leaf = leaves[i]
            before = earlier.get(i)
            if before is not None and kind_of(leaf) is Kind.ARRAY and not _is_torch(leaf):
                chosen = before.form.layout_is_chosen and tuple(getattr(leaf, "shape", ())) == before.shape
                image = lift(leaf, before.form.layout if chosen else layout)
                form = image.form._replace(explicit=before.form.explicit, layout_is_chosen=chosen)
                leaves[i], image.source.given_form = image.but(form=form), form
            else:
                self.path = self.path or path_of(leaf)
                leaves[i] = lift(leaf, layout)
            if before is not None and type(leaf) is not Pending:
                leaves[i].source.made_from = before
        if self.targets:
            self._lift_targets({size_of(leaves[i]) for i in images} if required else set())
        self.images = images
        return images

    def _lift_targets(self, sizes: set[tuple[int, int]]) -> None:
        """Each must have one of the images' `sizes`."""
        for i in self.targets:
            leaf: Any = self.leaves[i]
            if not is_target(leaf) or has_kernels(leaf):
                continue
            try:
                self.leaves[i] = lift(leaf) if isinstance(leaf, Mask) else lower(leaf)
            except ValueError as error:
                raise ValueError(f"{self.name_of(i)}: {error}") from None
            leaf = self.leaves[i]
            if sizes and size_of(leaf) not in sizes:
                has = f"a mask of shape {leaf.shape}" if type(leaf) is Pending else f"canvas_size={leaf.canvas_size}"
                raise ValueError(
                    f"{self.name_of(i)} has {has}, but the image's (height, width) is {min(sizes)}. Give both in that "
                    "order; if a file's EXIF turns it and the annotations do not, pass apply_exif_orientation=False"
                )

    def name_of(self, position: int) -> str:
        path = () if self.structure is None else self.structure.paths()[position]
        return f"leaf {''.join(f'[{key!r}]' for key in path)}".strip()

    def drop_extra_images(self) -> None:
        """After a conversion to plain tensors: as in torchvision, only the first of those is still an image."""
        if self.images and len(self.images) > 1 and not self.has_views:
            leaves = self.leaves
            kept = [i for i in self.images if leaves[i].form.explicit or leaves[i].form.framework.name != "torch"]
            self.images = kept or self.images[:1]


def samples_of(samples: Any, layout: str | None) -> list[Any]:
    """A batch's samples, from a list of them or from one array whose first axis is N."""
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
        trees = image.entries()
    if not trees:
        raise ValueError("the batch has no samples")
    return trees
