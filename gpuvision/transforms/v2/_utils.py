"""Questions about a sample's leaves, for transforms to ask."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from ..._codecs._encoded import EncodedImage
from ..._engine._pending import Kind, Pending, is_pil, kind_of
from ...tv_tensors import Image, Video
from ...tv_tensors._wrappers import loaded_torch_classes
from .functional import get_dimensions, get_size

TypeOrCheck = type | Callable[[Any], bool]


def check_type(obj: Any, types_or_checks: Iterable[TypeOrCheck]) -> bool:
    """Whether `obj` is of one of the types, or passes one of the checks."""
    cls = obj.stands_for if type(obj) is Pending else type(obj)
    return any(issubclass(cls, test) if isinstance(test, type) else test(obj) for test in types_or_checks)


def has_any(flat_inputs: Iterable[Any], *types_or_checks: TypeOrCheck) -> bool:
    """Whether any leaf is of any of the types."""
    return any(check_type(leaf, types_or_checks) for leaf in flat_inputs)


def has_all(flat_inputs: list[Any], *types_or_checks: TypeOrCheck) -> bool:
    """Whether each of the types is among the leaves."""
    return all(has_any(flat_inputs, test) for test in types_or_checks)


def query_size(flat_inputs: list[Any]) -> tuple[int, int]:
    """The (height, width) that all the images share."""
    if len(flat_inputs) == 1 and type(flat_inputs[0]) is Pending:
        return flat_inputs[0].height, flat_inputs[0].width
    height, width = _agreed({tuple(get_size(leaf)) for leaf in flat_inputs if kind_of(leaf) is not Kind.OTHER})
    return height, width


def query_chw(flat_inputs: list[Any]) -> tuple[int, int, int]:
    """The (channels, height, width) that all the images share."""
    images = [leaf for leaf in flat_inputs if kind_of(leaf) in (Kind.IMAGE, Kind.ARRAY)]
    channels, height, width = _agreed({tuple(get_dimensions(image)) for image in images})
    return channels, height, width


def _agreed(sizes: set[tuple[int, ...]]) -> tuple[int, ...]:
    if not sizes:
        raise TypeError("this sample has no image")
    if len(sizes) > 1:
        raise ValueError(
            f"one draw serves a whole sample, but its images differ in size: {sorted(sizes)}; "
            "to transform them independently, use transform.batch(images)"
        )
    return sizes.pop()


def for_type_of(leaf: Any, choices: Any, name: str, *default: Any) -> Any:
    """The entry for this leaf, if the argument `choices` is a dict keyed by type."""
    if not isinstance(choices, dict):
        return choices
    cls = leaf.stands_for if type(leaf) is Pending else type(leaf)
    keys: list[Any] = [cls]
    for ours in (Image, Video):
        if issubclass(cls, ours):
            keys += [ours, *loaded_torch_classes(ours.__name__)]
    if type(leaf) is Pending and leaf.form.explicit and leaf.form.wrapper is None and leaf.form.pil_mode is None:
        keys.insert(0, EncodedImage)
    elif is_pil(leaf):
        keys.append(sys.modules["PIL.Image"].Image)
    for key in (*keys, "others"):
        if key in choices:
            return choices[key]
    if default:
        return default[0]
    raise ValueError(f"{name} has no entry for {cls.__name__}; add one, or one for 'others'")
