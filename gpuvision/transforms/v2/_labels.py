"""Finding the labels in a sample."""

from collections.abc import Callable, Mapping
from typing import Any

LabelsGetter = Callable[[Any], Any] | str | None


def parse_labels_getter(labels_getter: LabelsGetter) -> Callable[[Any], Any]:
    if labels_getter is None:
        return _no_labels
    if callable(labels_getter):
        return labels_getter
    if labels_getter != "default":
        raise ValueError(f"labels_getter must be 'default', a function of the sample, or None; got {labels_getter!r}")
    return _usual_labels


def _no_labels(sample: Any) -> None:
    return None


def _usual_labels(sample: Any) -> Any:
    """The second of a pair, or a dict's "labels", or else its first key with "label" in it. Case does not matter."""
    target = sample[1] if isinstance(sample, tuple | list) and len(sample) > 1 else sample
    if target is not sample and hasattr(target, "shape"):
        return target
    keys = [key for key in target if "label" in str(key).lower()] if isinstance(target, Mapping) else []
    if not keys:
        raise ValueError(
            "found no labels: they must be an array, the second of a pair or under a dict's key with 'label' in it; "
            "or pass labels_getter, a function that finds them in the sample"
        )
    return target[next((key for key in keys if str(key).lower() == "labels"), keys[0])]
