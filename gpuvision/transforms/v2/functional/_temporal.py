"""Ops along a video's frames."""

import operator
from typing import Any

import numpy as np

from ...._record._host_targets import take_entries
from ...._run._compute import computed
from ._dispatch import functional


@functional
def uniform_temporal_subsample(inpt: Any, num_samples: int, *, device: Any = None) -> Any:
    """Keep evenly spaced frames of a video, from the first to the last. The others are never read.

    Args:
        inpt: a video, whose frames are along the fourth axis from the end.
        num_samples: the number of frames to keep.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """
    if not inpt.source.lead or not inpt.source.lead[-1] or operator.index(num_samples) < 1:
        raise ValueError(
            f"cannot take {num_samples} frames of shape {inpt.shape}; a video has at least four dimensions"
        )
    if any(getattr(step, "first_frame", None) is not None for step in inpt.steps):  # Noise belongs to the old frames.
        inpt = computed(inpt)
    last, steps = inpt.source.lead[-1] - 1, np.arange(num_samples)
    stride = float(np.float32(last) / np.float32(max(num_samples - 1, 1)))
    # In float32 and from the nearer end, which decides the frame where a position is whole.
    positions = np.where(steps < max(num_samples // 2, 1), steps * stride, last - stride * steps[::-1]).astype(
        np.float32
    )
    return take_entries(inpt, positions.astype(int).tolist(), len(inpt.source.lead) - 1)
