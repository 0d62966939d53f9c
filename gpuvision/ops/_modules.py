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
    """A torch module for `roi_align`.

    Args:
        output_size: the number of bins, as (height, width) or one number for both.
        spatial_scale: the factor from the boxes' units to the feature map's, such as 1 / 16.
        sampling_ratio: the number of samples along each side of a bin, or -1 for one for each pixel.
        aligned: whether pixel centres are at half-integers, which is more exact. Older models were trained without it.
    """

    def __init__(self, output_size: Any, spatial_scale: float, sampling_ratio: int, aligned: bool = False) -> None:
        self._keep(output_size=output_size, spatial_scale=spatial_scale, sampling_ratio=sampling_ratio, aligned=aligned)

    def forward(self, input: Any, rois: Any) -> Any:
        """Pool each box from the feature map.

        Args:
            input: the feature map, of shape (N, C, H, W).
            rois: a (K, 5) array, with an image's index and then XYXY; or a list with an (L, 4) array for each image.
        """
        return roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio, self.aligned)


class RoIPool(_Module):
    """A torch module for `roi_pool`.

    Args:
        output_size: the number of bins, as (height, width) or one number for both.
        spatial_scale: the factor from the boxes' units to the feature map's, such as 1 / 16.
    """

    def __init__(self, output_size: Any, spatial_scale: float) -> None:
        self._keep(output_size=output_size, spatial_scale=spatial_scale)

    def forward(self, input: Any, rois: Any) -> Any:
        """Pool each box from the feature map.

        Args:
            input: the feature map, of shape (N, C, H, W).
            rois: a (K, 5) array, with an image's index and then XYXY; or a list with an (L, 4) array for each image.
        """
        return roi_pool(input, rois, self.output_size, self.spatial_scale)


class PSRoIAlign(_Module):
    """A torch module for `ps_roi_align`.

    Args:
        output_size: the number of bins, as (height, width) or one number for both.
        spatial_scale: the factor from the boxes' units to the feature map's, such as 1 / 16.
        sampling_ratio: the number of samples along each side of a bin, or -1 for one for each pixel.
    """

    def __init__(self, output_size: Any, spatial_scale: float, sampling_ratio: int) -> None:
        self._keep(output_size=output_size, spatial_scale=spatial_scale, sampling_ratio=sampling_ratio)

    def forward(self, input: Any, rois: Any) -> Any:
        """Pool each box from the feature map.

        Args:
            input: the feature map, of shape (N, C, H, W).
            rois: a (K, 5) array, with an image's index and then XYXY; or a list with an (L, 4) array for each image.
        """
        return ps_roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio)


class PSRoIPool(_Module):
    """A torch module for `ps_roi_pool`.

    Args:
        output_size: the number of bins, as (height, width) or one number for both.
        spatial_scale: the factor from the boxes' units to the feature map's, such as 1 / 16.
    """

    def __init__(self, output_size: Any, spatial_scale: float) -> None:
        self._keep(output_size=output_size, spatial_scale=spatial_scale)

    def forward(self, input: Any, rois: Any) -> Any:
        """Pool each box from the feature map.

        Args:
            input: the feature map, of shape (N, C, H, W).
            rois: a (K, 5) array, with an image's index and then XYXY; or a list with an (L, 4) array for each image.
        """
        return ps_roi_pool(input, rois, self.output_size, self.spatial_scale)


def _what_models_check_for() -> Any:
    """torchvision's detection models take only its own class, or one derived from it."""
    try:
        from torchvision.ops import MultiScaleRoIAlign as theirs
    except ImportError:
        return torch.nn.Module
    return theirs


class MultiScaleRoIAlign(_Module, _what_models_check_for()):  # type: ignore[misc]
    """A torch module for `multiscale_roi_align`. It works out the maps' scales at its first call.

    Args:
        featmap_names: the keys of the maps to pool from.
        output_size: the number of bins, as (height, width) or one number for both.
        sampling_ratio: the number of samples along each side of a bin, or -1 for one for each pixel.
        canonical_scale: the side of a square box that goes to `canonical_level`. Each doubling goes one level on.
        canonical_level: that box goes to the map whose scale is 2 to the minus this.
    """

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
        """Pool each box from the map that suits its area.

        Args:
            x: a dict of feature maps, the finest first.
            boxes: a list with an (L, 4) array of XYXY boxes for each image.
            image_shapes: each image's (height, width).
        """
        maps = [features for name, features in x.items() if name in self.featmap_names]
        if not maps:
            raise ValueError(f"none of the maps {list(x)} is among featmap_names={self.featmap_names}")
        self.scales = self.scales or scales_of(maps, image_shapes, "CHW")
        canonical: dict[str, Any] = {"canonical_scale": self.canonical_scale, "canonical_level": self.canonical_level}
        return multiscale_roi_align(maps, boxes, self.output_size, self.scales, self.sampling_ratio, **canonical)


class DeformConv2d(_Module):
    """A torch module for `deform_conv2d`, with a weight and a bias that start as those of `torch.nn.Conv2d` do.

    Args:
        in_channels: the input's channels.
        out_channels: the result's channels.
        kernel_size: one number, or (height, width).
        stride: the step between outputs, as one number or (y, x).
        padding: the zeros added to each side, as one number or (y, x).
        dilation: the step between the kernel's taps, as one number or (y, x).
        groups: the number of groups that the channels are split into.
        bias: whether it has a bias.
    """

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
        """Give the weight and the bias new random values."""
        bound = math.prod(self.weight.shape[1:]) ** -0.5
        for parameter in self.parameters(recurse=False):
            torch.nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: Any, offset: Any, mask: Any = None) -> Any:
        """Convolve the input.

        Args:
            input: the feature map, of shape (N, C, H, W).
            offset: each tap's shift, as in `deform_conv2d`.
            mask: a factor for each tap, or None.
        """
        return deform_conv2d(input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask)
