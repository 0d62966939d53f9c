"""The sizes past which input is refused, before it can take the machine's memory or time."""

import operator

# Plain items, since the pixel limits are read for every sample.
LIMITS = {
    "image_pixels": 2**28,
    "output_pixels": 2**30,
    "kernel_size": 4095,
    "nesting": 64,
    "entry_bytes": 2**30,
    "file_bytes": 2**31,
    "max_output": 2**24,
}


def set_limits(**limits: int) -> None:
    """Change limits for the whole process. The others stay as they are.

    Args:
        image_pixels: of a file, checked from its header.
        output_pixels: of the result of any step that changes an image's size.
        kernel_size: the taps of a blur along one axis.
        nesting: how deep a sample's tuples, lists and dicts go.
        entry_bytes: of a member of a tar file, or a record of a TFRecord file.
        file_bytes: of an image file.
        max_output: the argument of `ops.nms_padded`.
    """
    for name, value in limits.items():
        if name not in LIMITS or operator.index(value) < 1:
            raise ValueError(f"the limits are {', '.join(LIMITS)}, each a positive integer; got {name}={value!r}")
    LIMITS.update({name: operator.index(value) for name, value in limits.items()})


def get_limits() -> dict[str, int]:
    """The limits in force, by the names that `set_limits` takes."""
    return LIMITS.copy()


def past_limit(name: str) -> str:
    return f"past the limit of {LIMITS[name]:,}; if that is meant, call gpuvision.set_limits({name}=...)"
