"""A group: rows of a batch that are alike, so that a transform records them all at once."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from .._base._errors import warn_of_guess
from .._decode._encoded import EncodedImage
from .._plan._spatial import Warp
from .._plan._steps import Crop, Flip, Pad, Resize
from ..tv_tensors import BoundingBoxes, Mask
from ._columns import Values, kinds_of, lift_column, take_row, take_rows
from ._host_targets import ON_HOST, HostBoxes, is_target, size_of, to_host
from ._image_leaves import find_images, holds_indices, is_text_only, is_torch, leaf_name, shape_of
from ._pending import Kind, Pending, has_kernels, kind_of, lift, not_an_image, role_of
from ._rules import Split, always, check_alike, ever
from ._sample import flatten, unflatten
from ._streams import streams_of
from ._tracked import wants_gradient

_ONLY_ROW = np.zeros(1, np.int64)
_MAY_BE_BARE = (Kind.IMAGE, Kind.ARRAY)
_LARGEST_FRACTION = 1.05  # Labelling tools let a box reach a little past the image.
_SMALLEST_CANVAS = 8  # on which boxes within one pixel are unlikely to be meant
_MOVES = {Crop, Flip, Pad, Resize, Warp}


class Group:
    """Some of a batch's samples, flattened into `leaves` that `structure` nests again.

    With several rows each leaf is a column, and with one row it is that sample's own leaf. To *lift* a group is to find
    its images and make them pending, and to bring its boxes and keypoints to the host.

    Attributes:
        rows: its samples' positions in the batch, in rising order.
        images: the positions of the leaves that are pending images, or None until it is lifted.
        targets: once it is lifted, the positions of the other leaves that transforms apply to.
        computed: until it is lifted again, the pending images that were computed for users' code, by position.
        left_behind: the positions of plain arrays that have the size of an image, and are not transformed with it.
    """

    targets: Sequence[int] = ()
    left_behind: tuple[int, ...] = ()
    is_text_only = False  # whether it was let through without an image
    is_traceable = True  # whether its images are still known to come from those that were given
    has_views = False  # whether several plain tensors may all be images

    def __init__(self, leaves: list[Any], structure: Any, stream: Any, rows: np.ndarray = _ONLY_ROW) -> None:
        self.leaves, self.structure, self.stream, self.rows, self.count = leaves, structure, stream, rows, len(rows)
        self.images: list[int] | None = None
        self.computed: dict[int, Pending] = {}

    @property
    def tree(self) -> Any:
        return unflatten(self.leaves, self.structure)

    def replace(self, tree: Any) -> None:
        """Go on with what a step returned."""
        self.leaves, structure = flatten(tree)
        if structure != self.structure and self.computed:
            self.computed, self.is_traceable = {}, False
        self.structure, self.images = structure, None

    def but(self, **changes: Any) -> Group:
        """A copy with these attributes changed. It shares the random stream."""
        other = object.__new__(Group)
        vars(other).update(vars(self), leaves=self.leaves[:], computed=self.computed.copy())
        vars(other).update(changes)
        return other

    def take(self, places: np.ndarray) -> Group:
        """The group of some of its rows. `places` count within this group, and rise."""
        if (count := len(places)) == self.count:
            return self
        if count > 1:
            leaves = list(map(take_rows, self.leaves, repeat(places), repeat(self.count)))
        else:
            leaves = list(map(take_row, self.leaves, repeat(places.item()), repeat(self.count)))
        rows = self.rows[places]
        return self.but(leaves=leaves, rows=rows, count=count, stream=streams_of(self.stream.counters, rows))

    def singles(self) -> list[Group]:
        """A group for each of its rows."""
        return list(map(self.take, np.arange(self.count)[:, None]))

    def lift(self, required: bool = True, layout: str | None = None) -> list[int]:
        """Make the images pending, and return their positions. `layout` is for bare arrays."""
        leaves, computed = self.leaves, self.computed
        shown = leaves if self.count == 1 else _like_every_row(leaves)
        if self.structure is None and role_of(shown[0]) in _MAY_BE_BARE:
            images, self.targets, roles = [0], (), []
        else:
            roles = list(map(role_of, shown))
            images = find_images(shown, self.structure, computed, self.has_views, roles)
            self.targets = [i for i, role in enumerate(roles) if role is Kind.TARGET]
        self.is_text_only = required and not images and not self.targets
        if self.is_text_only:
            if self.count > 1:
                raise Split
            if not is_text_only(leaves, self.structure):
                raise not_an_image(leaves[0] if leaves else self.tree)
        for i in images:
            if i in computed and type(leaves[i]) is not Pending:
                leaves[i] = _lift_again(leaves[i], computed[i], layout)
            else:
                leaves[i] = (lift_column if type(leaves[i]) is Values else lift)(leaves[i], layout)
        for i in self.targets:
            if is_target(shown[i]) and not has_kernels(shown[i]):
                self._lift_target(i, images if required else ())
            elif self.count > 1:
                raise Split
        self.images, self.computed, self.left_behind = images, {}, ()
        for i, role in enumerate(roles) if Kind.ARRAY in roles else ():
            if role is Kind.ARRAY and i not in images and self._has_an_images_size(leaves[i], images):
                self.left_behind += (i,)
        return images

    def _has_an_images_size(self, leaf: Any, images: Sequence[int]) -> bool:
        """Whether a plain array has the size of one of the images, in any row, with its channels first or last."""
        each = leaf.each if type(leaf) is Values else [leaf]
        shapes = list(map(attrgetter("shape"), each)) if hasattr(each[0], "shape") else [()]
        if min(map(len, shapes)) < 2:
            return False
        sides = np.array(list(map(itemgetter(-2, -1), shapes))).T
        sizes = [sides] + ([(list(map(itemgetter(-3), shapes)), sides[0])] if min(map(len, shapes)) > 2 else [])
        for image in map(self.leaves.__getitem__, images):
            for height, width in sizes:
                if ever(np.equal(height, image.height) & np.equal(width, image.width)):
                    return True
        return False

    def warn_if_moved(self) -> None:
        """Warn of the arrays that are `left_behind`, if an image's pixels are no longer where theirs are."""
        if any(_MOVES.intersection(map(type, self.leaves[i].steps)) for i in self.images or ()):
            for i in self.left_behind:
                warn_of_guess(
                    f"{self.name_of(i)} has the size of the image, but it is a plain array, so it is not moved with "
                    "the image. If it should be, wrap it in tv_tensors.Mask(...) or tv_tensors.Image(...)"
                )

    def _lift_target(self, position: int, images: Sequence[int]) -> None:
        """Lift a mask, boxes or keypoints. It must have the size of one of the `images`, if there are any."""
        leaf: Any = self.leaves[position]
        each = leaf.each if type(leaf) is Values else (leaf,)
        if hasattr(each[0], "canvas_size") and hasattr(type(each[0]), "grad") and any(map(wants_gradient, each)):
            if self.count > 1:
                raise Split
            return  # These boxes or keypoints stay a tensor, which functionals hand to torchvision.
        is_new = type(leaf) not in ON_HOST and not self.computed
        try:
            leaf = (lift_column if type(leaf) is Values else lift if isinstance(leaf, Mask) else to_host)(leaf)
        except ValueError as error:
            raise ValueError(f"{self.name_of(position)}: {error}") from None
        self.leaves[position], (height, width), fits = leaf, size_of(leaf), not images
        for image in map(self.leaves.__getitem__, images):
            fits = fits | (image.height == height) & (image.width == width)
        if not always(fits):
            has = f"a mask of shape {leaf.shape}" if type(leaf) is Pending else f"canvas_size={leaf.canvas_size}"
            raise ValueError(
                f"{self.name_of(position)} has {has}, but the image's (height, width) is "
                f"{size_of(self.leaves[images[0]])}. Give both in that order; if a file's EXIF turns it and the "
                "annotations do not, pass apply_exif_orientation=False"
            )
        # The third number is the right edge or the width, so one look clears nearly all boxes in pixels.
        if is_new and type(leaf) is HostBoxes and leaf.data.size and leaf.data.item(2) <= _LARGEST_FRACTION:
            self._warn_if_fractions(position, leaf)

    def _warn_if_fractions(self, position: int, boxes: HostBoxes) -> None:
        are_small = 0 < boxes.data[..., :4].max() <= _LARGEST_FRACTION and (boxes.data % 1).any()
        if are_small and np.min(boxes.canvas_size) >= _SMALLEST_CANVAS:
            warn_of_guess(
                f"the boxes of {self.name_of(position)} all lie in the image's first pixel, so they may be dropped. "
                "If they are fractions from 0 to 1, make them with F.denormalize_bounding_boxes(boxes, format, size)"
            )

    def name_of(self, position: int) -> str:
        """What errors call the leaf at this position."""
        return leaf_name(self.structure, position)

    def path(self) -> str | None:
        """The path of its first file, if it has one."""
        for leaf in self.leaves:
            path = leaf.source.path if type(leaf) is Pending else isinstance(leaf, EncodedImage) and leaf.path
            if path:
                return path
        return None

    def drop_extra_images(self) -> None:
        """After a conversion to plain tensors: as in torchvision, only the first of those is still an image."""
        if self.images and len(self.images) > 1 and not self.has_views:
            leaves = self.leaves
            kept = [i for i in self.images if leaves[i].form.explicit or leaves[i].form.framework.name != "torch"]
            kept = kept or self.images[:1]
            self.images, self.left_behind = kept, (*self.left_behind, *(i for i in self.images if i not in kept))


def _like_every_row(columns: list[Any]) -> list[Any]:
    """One stand-in leaf for each column, for finding the images. It splits a group whose rows would disagree."""
    shown, arrays = columns[:], []
    for i, column in enumerate(columns):
        if type(column) is Values:
            shown[i] = column.each[0]
            if (kinds := kinds_of(column)) != {Kind.OTHER}:
                check_alike(list(map(type, column.each)))
            if Kind.ARRAY in kinds:
                arrays.append(column.each)
            elif type(shown[i]) is Pending:
                check_alike(list(map(role_of, column.each)))
    if len(columns) > 1 and arrays and Kind.IMAGE not in map(role_of, shown):  # The arrays' shapes then decide.
        for each in arrays:
            shapes = list(map(attrgetter("shape") if type(each[0]) is np.ndarray else shape_of, each))
            check_alike(list(map(len, shapes)))
            if len(shapes[0]) == 2:
                if any(isinstance(leaf, BoundingBoxes) for leaf in shown):
                    raise Split
                check_alike(indices := list(map(holds_indices, map(getattr, each, repeat("dtype"), repeat(None)))))
                check_alike(list(map((1).__eq__, map(itemgetter(0), shapes))) if indices[0] else indices)
    return shown


def _lift_again(leaf: Any, before: Pending, layout: str | None) -> Pending:
    """Lift the array that users' code returned for the image `before`, and keep what was known of its form."""
    if kind_of(leaf) is Kind.ARRAY and not is_torch(leaf):
        chosen = before.form.layout_is_chosen and tuple(getattr(leaf, "shape", ())) == before.shape
        image = lift(leaf, before.form.layout if chosen else layout)
        image.source.original_form = form = image.form._replace(explicit=before.form.explicit, layout_is_chosen=chosen)
        image = image.but(form=form)
    else:
        image = lift(leaf, layout)
    image.source.made_from = before
    return image
