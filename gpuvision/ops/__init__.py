"""Detection ops with torchvision's names, on NumPy, CuPy, torch, JAX and TensorFlow arrays."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from . import _forwarded, boxes
from ._anchors import box_encoder, decode_boxes, encode_boxes, match_anchors
from ._boxes import box_area, box_convert, clip_boxes_to_image, masks_to_boxes, remove_small_boxes
from ._deform import deform_conv2d
from ._iou import box_iou, box_iou_rotated, complete_box_iou, distance_box_iou, generalized_box_iou
from ._losses import complete_box_iou_loss, distance_box_iou_loss, generalized_box_iou_loss, sigmoid_focal_loss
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
    "complete_box_iou_loss",
    "decode_boxes",
    "deform_conv2d",
    "distance_box_iou",
    "distance_box_iou_loss",
    "encode_boxes",
    "generalized_box_iou",
    "generalized_box_iou_loss",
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
    "sigmoid_focal_loss",
    "soft_nms",
]

_MODULES = ("DeformConv2d", "MultiScaleRoIAlign", "PSRoIAlign", "PSRoIPool", "RoIAlign", "RoIPool")
_SUBMODULES = ("feature_pyramid_network", "misc")

if _sys.modules.get("torch") is not None:  # So that `torch.export.load` finds the ops.
    _importlib.import_module("._torch", __name__)


def __getattr__(name: str) -> object:
    if name in _MODULES:
        try:
            _importlib.import_module("torch")
        except ImportError:
            raise AttributeError(f"{name} is a torch module; run `pip install torch`") from None
        return getattr(_importlib.import_module("._modules", __name__), name)
    if name in _forwarded.LAYERS:
        return _forwarded.forwarded(__name__, name)
    if name in _SUBMODULES:
        return _importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
