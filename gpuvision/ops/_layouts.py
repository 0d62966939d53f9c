"""Reading sizes and layouts for the ops on feature maps."""

from typing import Any

from ._primitive import Shape


def is_channels_last(layout: str) -> bool:
    if layout not in ("CHW", "HWC", "NCHW", "NHWC"):
        raise ValueError(f"layout must be 'CHW' or 'HWC', got {layout!r}")
    return layout.endswith("C")


def pair(value: Any, name: str, least: int) -> tuple[int, int]:
    both = tuple(value) if isinstance(value, (tuple, list)) or len(getattr(value, "shape", ())) else (value,)
    if len(both) not in (1, 2) or any(not least <= side < 2**15 or side != int(side) for side in both):
        raise ValueError(f"{name} must be one or two integers from {least} to {2**15 - 1}, got {value!r}")
    return int(both[0]), int(both[-1])


def planar_shape(shape: Shape, channels_last: float) -> Shape:
    return (shape[0], shape[3], shape[1], shape[2]) if channels_last else tuple(shape)


def laid_out(shape: Shape, channels_last: float) -> Shape:
    """The opposite of `planar_shape`."""
    return (shape[0], shape[2], shape[3], shape[1]) if channels_last else tuple(shape)


def planar(array: Any, channels_last: float) -> Any:
    """An NCHW view."""
    return array.transpose(0, 3, 1, 2) if channels_last and array is not None else array
