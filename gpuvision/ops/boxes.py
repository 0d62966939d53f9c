"""The functions that torchvision also offers under this path."""

from ._boxes import box_area, box_convert, clip_boxes_to_image, masks_to_boxes, remove_small_boxes
from ._iou import box_iou, complete_box_iou, distance_box_iou, generalized_box_iou
from ._nms import batched_nms, nms

__all__ = [
    "batched_nms",
    "box_area",
    "box_convert",
    "box_iou",
    "clip_boxes_to_image",
    "complete_box_iou",
    "distance_box_iou",
    "generalized_box_iou",
    "masks_to_boxes",
    "nms",
    "remove_small_boxes",
]
