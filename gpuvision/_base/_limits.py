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
    "repeats": 10_000,
}


def set_limits(**limits: int) -> None:
    """Change the limits on input sizes for the whole process. Those that you do not name stay as they are.

    Args:
        **limits: positive integers. `image_pixels` limits a file, by its header, and `file_bytes` its size.
            `output_pixels` limits the result of a transform that changes an image's size. `kernel_size` limits a blur
            along one axis. `nesting` limits the depth of a sample's tuples, lists and dicts. `entry_bytes` limits a
            member of a tar file or a record of a TFRecord file. `max_output` limits that argument of `ops.nms_padded`.
            `repeats` limits a transform's counts of operations, strengths, trials and frames, such as `num_ops`.
    """
    for name, value in limits.items():
        if name not in LIMITS or operator.index(value) < 1:
            raise ValueError(f"the limits are {', '.join(LIMITS)}, each a positive integer; got {name}={value!r}")
    LIMITS.update({name: operator.index(value) for name, value in limits.items()})


def get_limits() -> dict[str, int]:
    """Return the limits in force, as a dict with the names that `set_limits` takes."""
    return LIMITS.copy()


def past_limit(name: str) -> str:
    return f"past the limit of {LIMITS[name]:,}; if that is meant, call gpuvision.set_limits({name}=...)"


def check_repeats(count: int, name: str) -> None:
    if count > LIMITS["repeats"]:
        raise ValueError(f"{name} is {count}, which is {past_limit('repeats')}")
