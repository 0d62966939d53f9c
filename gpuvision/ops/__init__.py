"""Detection ops with torchvision's names, on NumPy, CuPy, torch, JAX and TensorFlow arrays."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from . import boxes
from ._anchors import box_encoder, decode_boxes, encode_boxes, match_anchors
from ._boxes import box_area, box_convert, clip_boxes_to_image, masks_to_boxes, remove_small_boxes
from ._deform import deform_conv2d
from ._iou import box_iou, box_iou_rotated, complete_box_iou, distance_box_iou, generalized_box_iou
from ._nms import batched_nms, nms, nms_padded, nms_rotated, soft_nms
from ._roi import multiscale_roi_align, ps_roi_align, ps_roi_pool, roi_align, roi_pool

if _typing.TYPE_CHECKING:
    from ._modules import DeformConv2d, MultiScaleRoIAlign, PSRoIAlign, PSRoIPool, RoIAlign, RoIPool  # noqa: F401

__all__ = [
    "batched_nms",
    "box_area",
    "box_convert",
    "box_encoder",
    "box_iou",
    "box_iou_rotated",
    "boxes",
    "clip_boxes_to_image",
    "complete_box_iou",
    "decode_boxes",
    "deform_conv2d",
    "distance_box_iou",
    "encode_boxes",
    "generalized_box_iou",
    "masks_to_boxes",
    "match_anchors",
    "multiscale_roi_align",
    "nms",
    "nms_padded",
    "nms_rotated",
    "ps_roi_align",
    "ps_roi_pool",
    "remove_small_boxes",
    "roi_align",
    "roi_pool",
    "soft_nms",
]

_MODULES = ("DeformConv2d", "MultiScaleRoIAlign", "PSRoIAlign", "PSRoIPool", "RoIAlign", "RoIPool")
_ONLY_IN_TORCHVISION = """complete_box_iou_loss distance_box_iou_loss generalized_box_iou_loss sigmoid_focal_loss
    drop_block2d drop_block3d stochastic_depth Conv2dNormActivation Conv3dNormActivation DropBlock2d DropBlock3d
    FeaturePyramidNetwork FrozenBatchNorm2d MLP Permute SqueezeExcitation StochasticDepth misc
    feature_pyramid_network"""

if _sys.modules.get("torch") is not None:  # So that `torch.export.load` finds the ops.
    _importlib.import_module("._torch", __name__)


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return getattr(_importlib.import_module("._modules", __name__), name)
    if name in _ONLY_IN_TORCHVISION.split():
        # `from ... import` would replace an AttributeError's message.
        raise ImportError(f"{name} is plain torch, and gpuvision has none. Use `from torchvision.ops import {name}`.")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
