"""Bringing ragged samples to fixed shapes."""

import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from .._plan._steps import Pad
from .._record._columns import examples, host_arrays, lengths
from .._record._extents import check_sides
from .._record._group import Group
from .._record._host_targets import ON_HOST
from .._record._pending import Kind, Pending, kind_of
from .._record._rules import ever
from ..interop._dtypes import BOOL
from ..raw_kernels._table import Border

_largest = np.maximum.reduce  # of a column, or of one number


@dataclass(frozen=True)
class Padded:
    """A `collate` that pads at the bottom and right, and adds rows to targets. It never drops or crops anything.

    Each image becomes `PaddedImages`. Boxes, keypoints, instance masks and every other array of at least one dimension
    become `PaddedRows`. A mask of shape (H, W) stays a bare array, and the other leaves are stacked.

    Args:
        size: the images' (height, width), one number for a square, or None for the largest in the batch.
        multiple: the sides are rounded up to a multiple of this.
        max_boxes: the number of rows that targets are padded to, or None for the most in the batch.
        mask_fill: what masks are padded with, such as 255 for a class to ignore. Images are padded with 0.

    Examples:
        >>> import numpy as np
        >>> from gpuvision.data import Padded
        >>> from gpuvision.transforms import v2
        >>> images = [np.ones((20, 30, 3), np.uint8), np.ones((40, 10, 3), np.uint8)]
        >>> batch = v2.RandomHorizontalFlip().batch(images, collate=Padded(multiple=16))
        >>> batch.data.shape, batch.sizes.tolist()
        ((2, 48, 32, 3), [[20, 30], [40, 10]])
    """

    __module__ = "gpuvision.data"

    size: Any = None
    multiple: int = 1
    max_boxes: int | None = None
    _: KW_ONLY
    mask_fill: int = 0

    def __post_init__(self) -> None:
        if self.size is not None:
            sides = tuple(map(operator.index, self.size if isinstance(self.size, Sequence) else [self.size] * 2))
            if len(sides) != 2 or min(sides) < 1:
                raise ValueError(f"size must be a positive number, (height, width) or None, got {self.size!r}")
            object.__setattr__(self, "size", sides)
        if operator.index(self.multiple) < 1 or (self.max_boxes is not None and operator.index(self.max_boxes) < 0):
            raise ValueError(
                f"multiple must be positive and max_boxes not negative, got {self.multiple} and {self.max_boxes}"
            )


class PaddedImages(NamedTuple):
    """A batch of images that `Padded` has brought to one size.

    Args:
        data: the images, padded with zeros below and to the right.
        mask: an (N, H, W) array that is true on the images' pixels and false on the padding.
        sizes: an (N, 2) array with each image's (height, width) before padding.
    """

    data: Any
    mask: Any
    sizes: Any

    @property
    def pixel_values(self) -> Any:
        """`data`, by Hugging Face's name for it."""
        return self.data

    @property
    def pixel_mask(self) -> Any:
        """`mask`, by Hugging Face's name for it."""
        return self.mask


class PaddedRows(NamedTuple):
    """A batch of targets, such as boxes or labels, that `Padded` has brought to one number of rows.

    Args:
        data: an array of shape (N, rows, ...). The added rows are 0, or -1 if the targets are 1-D signed integers.
        counts: how many of each sample's rows are real.
    """

    data: Any
    counts: Any


def has_rows(leaf: Any) -> bool:
    """Whether it has an entry for each object, so that `Padded` makes `PaddedRows` of it."""
    if type(leaf) is Pending:
        return leaf.form.is_mask and bool(leaf.source.lead)
    is_numeric = not isinstance(leaf, np.ndarray) or leaf.dtype.kind not in "OSU"
    return kind_of(leaf) in (Kind.ARRAY, Kind.TARGET) and is_numeric and len(leaf.shape) > 0


def check_limits(group: Group, padded: Padded) -> None:
    height, width = common_size((), padded) if padded.size else (0, 0)
    for i, leaf in enumerate(group.leaves):
        if padded.size and type(leaf) is Pending and ever((leaf.height > height) | (leaf.width > width)):
            problem = f"is {leaf.height}x{leaf.width}, larger than size={padded.size}; resize it, or raise size"
            raise ValueError(f"{group.name_of(i)} {problem}")
        is_limited = padded.max_boxes is not None and all(map(has_rows, examples(leaf)))
        if is_limited and ever((rows := lengths(leaf, group.count)) > padded.max_boxes):
            problem = f"has {rows} rows, more than max_boxes={padded.max_boxes}; raise it, or drop some first"
            raise ValueError(f"{group.name_of(i)} {problem}")


def common_size(images: Sequence[Pending], padded: Padded) -> tuple[int, int]:
    height, width = padded.size or (0, 0)
    for image in () if padded.size else images:
        height, width = int(_largest(image.height, initial=height)), int(_largest(image.width, initial=width))
    size = height + -height % padded.multiple, width + -width % padded.multiple
    check_sides(*size)
    return size


def padded_to(image: Pending, size: tuple[int, int], fill: int) -> Pending:
    bottom, right = size[0] - image.height, size[1] - image.width
    if not ever(bottom | right != 0):
        return image.but(height=size[0], width=size[1])
    return image.moved(Pad(0, 0, bottom, right, int(Border.CONSTANT), (fill,), image.channels, image.dtype), *size)


def pad_pixels(
    column: Sequence[Pending], size: tuple[int, int], padded: Padded
) -> tuple[list[Pending], tuple[int, ...]]:
    """The padded images, and the shape in which each sample stacks them: () but for the planes of instance masks."""
    first = column[0]
    fill = padded.mask_fill if first.form.is_mask else 0
    if np.array(fill).astype(first.dtype) != fill:
        raise ValueError(f"mask_fill={fill} does not fit masks of {first.dtype}")
    if not has_rows(first):
        return [padded_to(image, size, fill) for image in column], ()
    rows, inner = (
        max(mask.shape[0] for mask in column) if padded.max_boxes is None else padded.max_boxes,
        first.source.lead[1:],
    )
    empty, planes = Pending.canvas(*size, 1, first.dtype), []
    for mask in column:
        own = [padded_to(mask, size, fill)]
        for _ in mask.source.lead:
            own = [plane for stack in own for plane in stack.entries()]
        planes += own + [empty] * (rows * int(np.prod(inner)) - len(own))
    return planes or [empty], (rows, *inner)


def pixel_masks(column: Sequence[Pending], size: tuple[int, int]) -> list[Pending]:
    return [padded_to(Pending.canvas(image.height, image.width, 1, BOOL, (1,)), size, 0) for image in column]


def pad_rows(parts: Sequence[Any], places: list[np.ndarray], padded: Padded) -> tuple[np.ndarray, np.ndarray]:
    """One leaf of all the groups, whose rows have these `places`, as `PaddedRows` holds it."""
    arrays, all_owners = [], []
    for leaf, own in zip(parts, places, strict=True):
        if type(leaf) in ON_HOST and leaf.owners is not None:
            arrays.append(leaf.data)
            all_owners.append(own[leaf.owners])
        else:
            arrays += (each := host_arrays(leaf))
            all_owners.append(own.repeat(list(map(len, each))))
    filled = list(filter(len, arrays)) or arrays  # An empty list has the wrong dtype and shape.
    if len(shapes := {shape[1:] for shape in set(map(operator.attrgetter("shape"), filled))}) > 1:
        raise ValueError(f"rows of shapes {sorted(shapes)} cannot be stacked; use collate='list'")
    rows, owners = np.concatenate(filled), np.concatenate(all_owners)
    counts = np.bincount(owners, minlength=sum(map(len, places))).astype(np.int32)
    most = max(counts.tolist()) if padded.max_boxes is None else padded.max_boxes
    data = np.empty((len(counts), most, *rows.shape[1:]), rows.dtype)
    data[...] = -1 if rows.dtype.kind == "i" and rows.ndim == 1 else 0
    data[np.arange(most) < counts[:, None]] = rows[owners.argsort(kind="stable")]
    return data, counts
