"""Which leaves of a sample are images. Where no type says so it is a guess, and a doubtful one gives a warning."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from .._base._errors import warn_of_guess
from .._base._folders import has_image_name
from ..interop._framework import framework_of
from ..tv_tensors import BoundingBoxes, Image, Video
from ._pending import Kind, Pending, role_of

_TOKEN_KEY = re.compile(r"(.*_)?(input_ids|token_ids|token_type_ids|position_ids|attention_mask|tokens)")
_TEXT_KEY = re.compile(r"(.*_)?(text|message|conversation|prompt|question|instruction|answer|completion|caption)s?")
_IMAGE_KEY = re.compile(r"(image|img|pixel|pixel_value)s?")
_SHORTEST_SIDE = 8  # of an array that looks like a picture


def find_images(
    leaves: list[Any],
    structure: Any = None,
    computed: dict[int, Pending] | None = None,
    has_views: bool = False,
    kinds: list[Kind] | None = None,
) -> list[int]:
    """The images' positions.

    Args:
        leaves: a sample's leaves.
        structure: its nesting, if that is known. Keys such as "input_ids" say what a leaf is.
        computed: the images that were computed for users' code, by position.
        has_views: whether all of those are still images.
        kinds: each leaf's role, if the caller has them.
    """
    kinds = list(map(role_of, leaves)) if kinds is None else kinds[:]
    for i, image in computed.items() if computed else ():
        # A file is still the sample's image once it is decoded into a bare array, and so is each of several views.
        was_explicit = image.form.explicit and not image.form.is_mask
        if kinds[i] is Kind.ARRAY and (has_views or (was_explicit and not is_torch(leaves[i]))):
            kinds[i] = Kind.IMAGE if len(shape_of(leaves[i])) >= 2 else Kind.ARRAY
    if Kind.IMAGE in kinds or (Kind.TARGET in kinds and any(isinstance(leaf, Image | Video) for leaf in leaves)):
        return [i for i, kind in enumerate(kinds) if kind is Kind.IMAGE]
    if kinds == [Kind.ARRAY]:
        return [] if _keyed(structure, _TOKEN_KEY) else [0]
    arrays = possible_images(leaves, structure, kinds)
    if len(arrays) == 1 and getattr(leaves[arrays[0]], "ndim", None) == 2:
        _warn_of_unwrapped_file(leaves, structure, arrays[0])
    if len(arrays) < 2:
        return arrays
    for i in arrays:
        if is_torch(leaves[i]):
            _warn_of_likelier_image(leaves, structure, i, arrays)
            return [i]
    raise ValueError(
        f"{len(arrays)} arrays in this sample could be the image; wrap the images in tv_tensors.Image(...), "
        "and the other arrays will pass through"
    )


def possible_images(leaves: list[Any], structure: Any, kinds: list[Kind]) -> list[int]:
    """The positions of the plain arrays of two or more dimensions that are neither tokens nor labels of boxes."""
    arrays, flat = [], []
    for i, kind in enumerate(kinds):
        if kind is Kind.ARRAY and (rank := len(shape_of(leaves[i]))) >= 2:
            arrays.append(i)
            flat += [i] * (rank == 2)
    others = set(_keyed(structure, _TOKEN_KEY) if arrays else ())
    if flat:
        others |= _tokens_among(flat, leaves, structure, has_tokens=bool(others))
        others |= {i for i in flat if Kind.TARGET in kinds and _has_row_for_each_box(leaves[i], leaves)}
    return sorted(set(arrays) - others)


def _tokens_among(flat: list[int], leaves: list[Any], structure: Any, has_tokens: bool) -> set[int]:
    """One row of wide integers is tokens. Beside tokens, so is every such 2-D array, as their labels and masks are."""
    indices = {i for i in flat if holds_indices(getattr(leaves[i], "dtype", None))} - _keyed(structure, _IMAGE_KEY)
    return indices if has_tokens or any(leaves[i].shape[0] == 1 for i in indices) else set()


@cache
def holds_indices(dtype: Any) -> bool:
    """Whether a dtype of any framework is one that tokens and their masks have."""
    return re.search("int32|int64|bool", str(dtype)) is not None


@lru_cache(maxsize=256)
def _keyed(structure: Any, key: re.Pattern[str]) -> frozenset[int]:
    """The positions of the leaves whose nearest dict has them under such a key."""
    names = [[step for step in path if isinstance(step, str)] for path in structure.paths()] if structure else []
    return frozenset(i for i, own in enumerate(names) if own and key.fullmatch(own[-1].lower()))


def named_as_pixels(structure: Any) -> frozenset[int]:
    """The positions of the leaves under keys such as "pixels" and "img"."""
    return _keyed(structure, _IMAGE_KEY)


def _has_row_for_each_box(array: Any, leaves: list[Any]) -> bool:
    """As one-hot labels do. A gray image has the size of the boxes' canvas."""
    shape, boxes = shape_of(array), [leaf for leaf in leaves if isinstance(leaf, BoundingBoxes)]
    return any(shape[0] == each.shape[0] and shape != tuple(each.canvas_size) for each in boxes)


def _warn_of_likelier_image(leaves: list[Any], structure: Any, chosen: int, arrays: list[int]) -> None:
    channels, height, width = _dimensions(leaves[chosen])
    for i in arrays:
        own_channels, *sides = _dimensions(leaves[i])
        is_likelier = own_channels == 3 or (channels != 3 and sides[0] * sides[1] > height * width)
        if i != chosen and is_likelier and own_channels <= 4 and min(sides) >= _SHORTEST_SIDE:
            warn_of_guess(
                f"{leaf_name(structure, chosen)} is taken for the image, since it is the first tensor with two or more "
                f"dimensions, and {leaf_name(structure, i)} is left as it is, though it looks like one. Wrap each "
                "image in tv_tensors.Image(...)"
            )


def _warn_of_unwrapped_file(leaves: list[Any], structure: Any, chosen: int) -> None:
    is_doubtful = min(leaves[chosen].shape) < _SHORTEST_SIDE and chosen not in named_as_pixels(structure)
    if is_doubtful and _has_unwrapped_file(leaves, structure):
        warn_of_guess(
            f"{leaf_name(structure, chosen)} is taken for the image, since it is the only array with two dimensions. "
            "If the image is the sample's file, wrap that in io.EncodedImage(...)"
        )


def _dimensions(array: Any) -> tuple[int, int, int]:
    """Its channels, height and width, if it were an image."""
    shape = shape_of(array)
    if len(shape) == 2:
        return 1, shape[0], shape[1]
    return (shape[-3], shape[-2], shape[-1]) if is_torch(array) else (shape[-1], shape[-3], shape[-2])


def is_text_only(leaves: list[Any], structure: Any) -> bool:
    """For a sample with no image: whether that is meant. It is not if a leaf looks like a file that was not wrapped."""
    if structure is None or _has_unwrapped_file(leaves, structure):
        return False
    keys = {step.lower() for path in structure.paths() for step in path if isinstance(step, str)}
    has_text = any(_TEXT_KEY.fullmatch(key) or _TOKEN_KEY.fullmatch(key) for key in keys)
    has_tokens = any(role_of(leaf) is Kind.ARRAY and len(shape_of(leaf)) >= 2 for leaf in leaves)
    return has_text or has_tokens or _has_gap(structure)


def _has_unwrapped_file(leaves: list[Any], structure: Any) -> bool:
    texts, images = _keyed(structure, _TEXT_KEY), _keyed(structure, _IMAGE_KEY)
    return any(
        (i in images or has_image_name(leaf)) if isinstance(leaf, str) else isinstance(leaf, bytes | os.PathLike)
        for i, leaf in enumerate(leaves)
        if i not in texts
    )


def _has_gap(structure: Any) -> bool:
    """Whether it has an empty list, where other samples have their images."""
    return any(map(_has_gap, structure.children())) or (structure.type is list and not structure.num_children)


def leaf_name(structure: Any, position: int) -> str:
    path: Sequence[Any] = () if structure is None else structure.paths()[position]
    return f"leaf {''.join(f'[{key!r}]' for key in path)}".strip()


def is_torch(array: Any) -> bool:
    return framework_of(array).name == "torch"  # type: ignore[union-attr]


def shape_of(array: Any) -> tuple[int, ...]:
    return tuple(array.shape if hasattr(array, "shape") else framework_of(array).view(array).shape)  # type: ignore[union-attr]
