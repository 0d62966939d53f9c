"""Blending two samples, and keeping the objects of both."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._base._random import Stream
from ..._plan._linked import Operand, Overlay
from ..._plan._program import instruction, quantize
from ..._plan._steps import Pointwise
from ..._record._group import Group
from ..._record._host_targets import ON_HOST, host_array
from ..._record._pending import Pending
from ..._record._regroup import branch
from ..._record._rules import ever, holds, require_single_row, rule
from ..._record._sample import unflatten
from ..._run._call import Call
from ..._run._compute import final_result
from ..._run._splitting import for_each_group, join_versions, lifted
from ...interop._dtypes import FLOAT32, FLOATS, UINT8
from ...raw_kernels._table import Op
from ._container import _Container
from ._joining import (
    check_masks_alike,
    entry_of,
    joined_labels,
    joined_objects,
    mask_like,
    matching_leaves,
    samples_needed,
)
from ._misc import Identity
from ._ranges import probability

_NAME = "a DetectionMixUp"


@rule
def _draw_share(stream: Stream, alpha: float) -> float:
    """From Beta(alpha, alpha), by way of Student's t with 2 alpha degrees of freedom, which needs no retries."""
    power = math.pow(1.0 - stream.chance(), 1.0 / alpha)
    side = math.cos(2.0 * math.pi * stream.chance()) * math.sqrt(1.0 - power)
    return 0.5 + 0.5 * side / math.sqrt(power + side * side)


class DetectionMixUp(_Container):
    """Blend the images of two samples and keep the objects of both, as YOLO does. Its input is a list of two samples.

    Boxes, keypoints, instance masks and plain arrays are concatenated. An (H, W) mask is that of the image with the
    greater weight, and any other leaf is taken from the first sample. To mix class labels, use `MixUp`.

    Args:
        transform: applied to each of the two first, with its own random parameters. It must bring them to one size.
            If it starts with a `Mosaic`, the input is a list of eight samples.
        alpha: each pair's blending weight is chosen from Beta(alpha, alpha).
        p: the probability of blending. Otherwise the result is the first sample after `transform`, and the second is
            not decoded.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(
        self, transform: Callable[..., Any] | None = None, alpha: float = 32.0, p: float = 1.0, *, device: Any = None
    ) -> None:
        super().__init__([transform or Identity()], device)
        if not alpha > 0:
            raise ValueError(f"alpha must be positive, got {alpha}")
        self.alpha = float(alpha)
        self.p = float(probability(p))

    @property
    def _samples_needed(self) -> int:
        return 2 * samples_needed(self.transforms[0])

    def _stated_arguments(self) -> dict[str, Any]:
        return super()._stated_arguments() | {"transform": self.transforms[0]}

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        groups = for_each_group(self._check_length, groups, call)
        unpacks, call.unpacks = call.unpacks, False
        groups = branch(groups, lambda group: group.stream.chance() < self.p, partial(self._record_halves, call))
        call.unpacks = unpacks and groups[0].structure is not None
        return groups

    def _check_length(self, group: Group) -> None:
        if not isinstance(group.tree, list | tuple) or len(group.tree) != self._samples_needed:
            raise ValueError(
                f"this DetectionMixUp takes a list of {self._samples_needed} samples, so put it first in its pipeline "
                "and give it such lists"
            )

    def _record_halves(self, call: Call, is_mixed: bool, groups: list[Group]) -> list[Group]:
        half = self._samples_needed // 2
        first, second = (0, 1) if half == 1 else (slice(half), slice(half, None))
        own = self._record_all([entry_of(group, first) for group in groups], call)
        if not is_mixed:
            return own
        others = self._record_all([entry_of(group, second) for group in groups], call)
        return join_versions(self._join, groups, [lifted(own, call), lifted(others, call)], call)

    def _join(self, group: Group, pair: Sequence[Group]) -> None:
        if not pair[0].targets:
            raise ValueError("DetectionMixUp needs boxes, keypoints or masks; to mix class labels, use MixUp")
        share = _draw_share(group.stream, float(self.alpha))
        leaves = [_mixed(first, second, share) for first, second in matching_leaves(pair, _NAME)]
        group.replace(unflatten(leaves, pair[0].structure))


def _mixed(first: Any, second: Any, share: float) -> Any:
    if type(first) in ON_HOST:
        return joined_objects([first, second], _NAME)
    if type(first) is not Pending:
        return joined_labels([first, second])
    if ever((first.height != second.height) | (first.width != second.width)):
        raise ValueError(
            f"the images of {_NAME} must have one size, got {first.height}x{first.width} and "
            f"{second.height}x{second.width}; pass a transform that resizes them"
        )
    return _joined_masks(first, second, share) if first.form.is_mask else _blended(first, second, share)


def _blended(first: Pending, second: Pending, share: float) -> Pending:
    dtype, channels, pair = first.dtype, first.channels, (first, second)
    if (dtype, channels, first.source.lead) != (second.dtype, second.channels, second.source.lead):
        raise ValueError(f"the images of {_NAME} must have one dtype and channel count; got {first} and {second}")
    if (dtype != UINT8 and dtype not in FLOATS) or any(each.form.pil_mode not in (None, "L", "RGB") for each in pair):
        raise ValueError(f"DetectionMixUp blends gray or RGB images of uint8 or floats; convert {first} first")
    if len({each.source.device for each in pair} - {None}) > 1:
        raise ValueError(f"the images of {_NAME} are on different devices; bring them to one")
    weights = [share, 1 - share]
    if first.source.device is None and second.source.device is not None:  # The result goes where the base image is.
        pair, weights = (second, first), weights[::-1]
    base, other = pair
    steps = (
        Pointwise("scale", instruction(Op.MULTIPLY, weights[0]), FLOAT32, channels),
        Overlay("mix", Op.ADD_OTHER, Operand(other.source, other.steps), 0, channels, (weights[1],)),
        Pointwise("round", quantize(dtype, Op.ROUND), dtype, channels),
    )
    return base.but(steps=(*base.steps, *steps), form=first.form)


def _joined_masks(first: Pending, second: Pending, share: float) -> Pending:
    if not first.source.lead and not second.source.lead:
        return first if holds(share >= 0.5) else second
    require_single_row()  # They are joined on the host, since a chain's frames come from one array.
    check_masks_alike([first, second], _NAME)
    return mask_like(first, np.concatenate([host_array(final_result(mask, Call())) for mask in (first, second)]))
