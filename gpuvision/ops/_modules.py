"""The ops as modules of torch."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from . import _torch  # noqa: F401  (A program that was exported needs the ops registered.)
from ._deform import deform_conv2d
from ._layouts import pair
from ._roi import multiscale_roi_align, ps_roi_align, ps_roi_pool, roi_align, roi_pool, scales_of


class _Module(torch.nn.Module):
    def _keep(self, **settings: Any) -> None:
        torch.nn.Module.__init__(self)
        self.__dict__.update(settings, _shown=tuple(settings))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join([f'{name}={getattr(self, name)}' for name in self._shown])})"


class RoIAlign(_Module):
    """`roi_align` with these settings."""

    def __init__(self, output_size: Any, spatial_scale: float, sampling_ratio: int, aligned: bool = False) -> None:
        self._keep(output_size=output_size, spatial_scale=spatial_scale, sampling_ratio=sampling_ratio, aligned=aligned)

    def forward(self, input: Any, rois: Any) -> Any:
        return roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)


class RoIPool(_Module):
    """`roi_pool` with these settings."""

    def __init__(self, output_size: Any, spatial_scale: float) -> None:
        self._keep(output_size=output_size, spatial_scale=spatial_scale)

    def forward(self, input: Any, rois: Any) -> Any:
        return roi_pool(input, rois, self.output_size, self.spatial_scale)


class PSRoIAlign(_Module):
    """`ps_roi_align` with these settings."""

    def __init__(self, output_size: Any, spatial_scale: float, sampling_ratio: int) -> None:
        self._keep(output_size=output_size, spatial_scale=spatial_scale, sampling_ratio=sampling_ratio)

    def forward(self, input: Any, rois: Any) -> Any:
        return ps_roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio)


class PSRoIPool(_Module):
    """`ps_roi_pool` with these settings."""

    def __init__(self, output_size: Any, spatial_scale: float) -> None:
        self._keep(output_size=output_size, spatial_scale=spatial_scale)

    def forward(self, input: Any, rois: Any) -> Any:
        return ps_roi_pool(input, rois, self.output_size, self.spatial_scale)


def _what_models_check_for() -> Any:
    """torchvision's detection models take only its own class, or one derived from it."""
    try:
        from torchvision.ops import MultiScaleRoIAlign as theirs
    except ImportError:
        return torch.nn.Module
    return theirs


class MultiScaleRoIAlign(_Module, _what_models_check_for()):  # type: ignore[misc]
    """`multiscale_roi_align` of the maps called `featmap_names`. Their scales are worked out at the first call."""

    def __init__(
        self,
        featmap_names: Sequence[str],
        output_size: Any,
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
    ) -> None:
        self._keep(
            featmap_names=featmap_names, output_size=pair(output_size, "output_size", 1), sampling_ratio=sampling_ratio
        )
        self.canonical_scale, self.canonical_level = canonical_scale, canonical_level
        self.scales: list[float] | None = None

    def forward(self, x: Mapping[str, Any], boxes: Sequence[Any], image_shapes: Sequence[Sequence[int]]) -> Any:
        maps = [features for name, features in x.items() if name in self.featmap_names]
        if not maps:
            raise ValueError(f"none of the maps {list(x)} is among featmap_names={self.featmap_names}")
        self.scales = self.scales or scales_of(maps, image_shapes, "CHW")
        canonical: dict[str, Any] = {"canonical_scale": self.canonical_scale, "canonical_level": self.canonical_level}
        return multiscale_roi_align(maps, boxes, self.output_size, self.scales, self.sampling_ratio, **canonical)


class DeformConv2d(_Module):
    """`deform_conv2d` with a `weight` and `bias` of its own, which start as `torch.nn.Conv2d`'s do."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"groups={groups} must divide both {in_channels} and {out_channels} channels")
        self._keep(
            in_channels=in_channels,
            out_channels=out_channels,
            kernel_size=pair(kernel_size, "kernel_size", 1),
            stride=pair(stride, "stride", 1),
            padding=pair(padding, "padding", 0),
            dilation=pair(dilation, "dilation", 1),
            groups=groups,
        )
        self.weight = torch.nn.Parameter(torch.empty(out_channels, in_channels // groups, *self.kernel_size))
        self.register_parameter("bias", torch.nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias anew."""
        bound = math.prod(self.weight.shape[1:]) ** -0.5
        for parameter in self.parameters(recurse=False):
            torch.nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: Any, offset: Any, mask: Any = None) -> Any:
        return deform_conv2d(input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask)
