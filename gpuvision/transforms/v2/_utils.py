"""Questions about a sample's leaves, for transforms to ask."""

import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

from ..._decode._encoded import EncodedImage
from ..._record._host_targets import ON_HOST, is_target
from ..._record._pending import Form, Kind, Pending, is_pil, role_of
from ..._record._rules import ever, require_single_row
from ..._run._call import Call
from ..._run._compute import final_result
from ...interop._framework import framework_named
from ...tv_tensors import BoundingBoxes, Image, KeyPoints, Mask, Video
from ...tv_tensors._wrappers import loaded_torch_classes
from .functional import get_dimensions, get_size
from .functional._arguments import parse_size
from .functional._dispatch import kernel_for

TypeOrCheck = type | Callable[[Any], bool]


def _type_of(leaf: Any) -> type:
    return leaf.stands_for if type(leaf) is Pending or type(leaf) in ON_HOST else type(leaf)


def _first(flat_inputs: list[Any], cls: type) -> Any:
    for leaf in flat_inputs:
        if type(leaf) is not Pending and isinstance(leaf, cls):
            return leaf
    raise ValueError(f"this sample has no {cls.__name__}; wrap them in tv_tensors.{cls.__name__}")


def get_bounding_boxes(flat_inputs: list[Any]) -> Any:
    """Return the first leaf that is `BoundingBoxes`.

    Args:
        flat_inputs: the leaves of a sample, as a list.
    """
    return _first(flat_inputs, BoundingBoxes)


def get_keypoints(flat_inputs: list[Any]) -> Any:
    """Return the first leaf that is `KeyPoints`.

    Args:
        flat_inputs: the leaves of a sample, as a list.
    """
    return _first(flat_inputs, KeyPoints)


def refuse_targets(transform: object, flat_inputs: list[Any]) -> None:
    for leaf in flat_inputs if len(flat_inputs) > 1 else ():
        if role_of(leaf) is Kind.TARGET and is_target(leaf):
            raise TypeError(
                f"{type(transform).__name__} cannot move {_type_of(leaf).__name__} with the image; leave it out"
            )


def check_type(obj: Any, types_or_checks: Iterable[TypeOrCheck]) -> bool:
    """Return whether an object is of one of the types, or passes one of the checks.

    Args:
        obj: a leaf of a sample.
        types_or_checks: classes, or functions that take a leaf and return a bool.
    """
    cls = _type_of(obj)
    return any(issubclass(cls, test) if isinstance(test, type) else test(obj) for test in types_or_checks)


def has_any(flat_inputs: Iterable[Any], *types_or_checks: TypeOrCheck) -> bool:
    """Return whether any leaf is of any of the types.

    Args:
        flat_inputs: the leaves of a sample, as a list.
        *types_or_checks: classes, or functions that take a leaf and return a bool.
    """
    return any(check_type(leaf, types_or_checks) for leaf in flat_inputs)


def has_all(flat_inputs: list[Any], *types_or_checks: TypeOrCheck) -> bool:
    """Return whether each of the types is found among the leaves.

    Args:
        flat_inputs: the leaves of a sample, as a list.
        *types_or_checks: classes, or functions that take a leaf and return a bool.
    """
    return all(has_any(flat_inputs, test) for test in types_or_checks)


def query_size(flat_inputs: list[Any]) -> tuple[int, int]:
    """Return the (height, width) that all of a sample's images share.

    Args:
        flat_inputs: the leaves of a sample, as a list.
    """
    if len(flat_inputs) == 1 and type(flat_inputs[0]) is Pending:
        return flat_inputs[0].height, flat_inputs[0].width
    sizes = []
    for leaf in flat_inputs:
        if type(leaf) in ON_HOST:
            sizes.append(tuple(leaf.canvas_size))
        elif type(leaf) is Pending and not leaf.form.is_mask and leaf.form.rank >= 2:
            sizes.append((leaf.height, leaf.width))
        elif _answers(get_size, leaf):
            sizes.append(tuple(get_size(leaf)))
    height, width = _agreed(sizes)
    return height, width


def query_chw(flat_inputs: list[Any]) -> tuple[int, int, int]:
    """Return the (channels, height, width) that all of a sample's images share.

    Args:
        flat_inputs: the leaves of a sample, as a list.
    """
    sizes: list[tuple[int, ...]] = []
    for leaf in flat_inputs:
        if type(leaf) is Pending and not leaf.form.is_mask and (leaf.form.rank >= 2 or len(flat_inputs) == 1):
            sizes.append((leaf.channels, leaf.height, leaf.width))
        elif type(leaf) not in ON_HOST and _answers(get_dimensions, leaf):
            sizes.append(tuple(get_dimensions(leaf)))
    channels, height, width = _agreed(sizes)
    return channels, height, width


def _answers(question: Callable[[Any], Any], leaf: Any) -> bool:
    """Whether `question`, which is `get_size` or `get_dimensions`, takes this leaf."""
    kind = role_of(leaf)
    if kind is Kind.TARGET:
        return (
            (question is get_size and is_target(leaf))
            or isinstance(leaf, Image | Video)
            or kernel_for(question, leaf) is not None
        )
    return kind is not Kind.OTHER


def _agreed(sizes: list[tuple[int, ...]]) -> tuple[int, ...]:
    """The one size that all of `sizes` are. It raises if they differ."""
    if not sizes:
        raise TypeError("this sample has no image")
    for size in sizes[1:]:
        if any(map(ever, map(operator.ne, size, sizes[0]))):
            require_single_row()  # The message needs one row's sizes.
            raise ValueError(
                f"a sample's images share their random parameters, but these differ in size: {sorted(set(sizes))}; "
                "to transform them independently, use transform.batch(images)"
            )
    return sizes[0]


def drawn_array(image: Pending, flat_inputs: list[Any] | None, layout: str | None = None) -> Any:
    """Random pixels for `make_params` to return. They stay pending, unless the caller's code needs a real array."""
    if flat_inputs and all(type(leaf) is Pending for leaf in flat_inputs):
        return image
    require_single_row()
    wants_torch = not flat_inputs or any(hasattr(leaf, "as_subclass") or is_pil(leaf) for leaf in flat_inputs)
    is_torch = wants_torch and "torch" in sys.modules
    framework = framework_named("torch" if is_torch else "numpy")
    array = final_result(image.but(form=Form(framework, layout or framework.layout)), Call())
    return array if is_torch or layout else Image(array)


def for_type_of(leaf: Any, choices: Any, name: str, *default: Any) -> Any:
    """The entry for this leaf, if the argument `choices` is a dict keyed by type."""
    if not isinstance(choices, dict):
        return choices
    keys = _keys_for(_type_of(leaf))
    if type(leaf) is Pending and leaf.form.explicit and leaf.form.wrapper is None and leaf.form.pil_mode is None:
        keys.insert(0, EncodedImage)
    return _entry_for(keys, choices, name, *default)


def _keys_for(cls: type) -> list[Any]:
    keys: list[Any] = [cls]
    for ours in (Image, Video, Mask, BoundingBoxes, KeyPoints):
        if issubclass(cls, ours):
            keys += [ours, *loaded_torch_classes(ours.__name__)]
    if (pillow := sys.modules.get("PIL.Image")) is not None and issubclass(cls, pillow.Image):
        keys.append(pillow.Image)
    return keys


def _entry_for(keys: list[Any], choices: dict[Any, Any], name: str, *default: Any) -> Any:
    for key in (*keys, "others"):
        if key in choices:
            return choices[key]
    if default:
        return default[0]
    cls = keys[keys[0] is EncodedImage]
    raise ValueError(f"{name} has no entry for {cls.__name__}; add one, or one for 'others'")


# torchvision's reference training scripts use the helpers below, under these names.


def _convert_fill_arg(fill: Any) -> Any:
    return fill if fill is None or isinstance(fill, int | float) else list(map(float, fill))


def _setup_fill_arg(fill: Any) -> dict[Any, Any]:
    return {
        key: _convert_fill_arg(each) for key, each in (fill if isinstance(fill, dict) else {"others": fill}).items()
    }


def _get_fill(fill_dict: dict[Any, Any], inpt_type: type) -> Any:
    return _entry_for(_keys_for(inpt_type), fill_dict, "fill")


def _setup_size(size: Any, error_msg: str = "") -> tuple[int, int]:
    return parse_size(size)
