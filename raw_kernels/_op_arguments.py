"""What the detection ops' kernels take, on both back ends. tensors.cuh asserts the same layouts."""

from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

MOST_LEVELS = 8
NMS_CHUNK = 4096  # boxes whose pairs are marked at once, in 2 MiB

# How the kernels share out their work, which their grids must follow.
OP_SIZES = {
    "NMS_RUN": 1024,  # candidates that are ranked by counting
    "NMS_MERGED": 4,  # ranks that a thread merges
    "SHARE": 4,  # channels for a thread, which then share the cost of finding the taps
    "TILE_BINS": 32,  # bins that a block turns from channels last to planes
    "SIDE": 16,  # of the square of a map whose gradient a block gathers
}


class PoolKind(IntEnum):
    ALIGN = 0
    MAX = 1
    PS_ALIGN = 2  # From here on, each bin has channels of its own.
    PS_MEAN = 3


class Pooling(NamedTuple):
    kind: int
    samples: int
    aligned: int
    scales: tuple[float, ...]
    least_areas: tuple[float, ...]


class Convolution(NamedTuple):
    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]
    groups: int
    offset_groups: int


@cache
def op_structs(real: np.dtype) -> dict[str, np.dtype]:
    tensor = np.dtype([("address", "i8"), ("stride", "i8", 4), ("size", "i4", 4)], align=True)
    levels = [("level", tensor, MOST_LEVELS), ("scale", real, MOST_LEVELS), ("least_area", real, MOST_LEVELS)]
    return {
        "Tensor": tensor,
        "Maps": np.dtype([*levels, ("count", "i4")], align=True),
        "Pooling": np.dtype([(name, "i4") for name in Pooling._fields[:3]]),
        "Convolution": np.dtype([(name, "i4", (2,) * (k < 4)) for k, name in enumerate(Convolution._fields)]),
    }
