"""Converting, clamping and dropping boxes and keypoints, and dropping frames."""

import operator
from typing import Any

from ..._base._limits import check_repeats
from ..._record._group import Group
from ..._record._host_targets import to_host
from ...tv_tensors import BoundingBoxes, BoundingBoxFormat, KeyPoints
from ...tv_tensors._targets import checked_clamping, parse_format
from . import functional as F
from ._labels import LabelsGetter, drop_objects, parse_labels_getter
from ._transform import Transform
from ._utils import get_bounding_boxes, get_keypoints
from .functional._boxes_and_points import from_host_like, valid_boxes, valid_points


class _OnBoxes(Transform):
    fusable = True
    _transformed_types = (BoundingBoxes,)


class ConvertBoundingBoxFormat(_OnBoxes):
    """Convert boxes to another format.

    Args:
        format: a `BoundingBoxFormat` or its name. The old and the new format must both be rotated, or both upright.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(self, format: BoundingBoxFormat | str, *, device: Any = None) -> None:
        super().__init__(device=device)
        parse_format(format)
        self.format = format

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.convert_bounding_box_format(inpt, new_format=self.format)


class NormalizeBoundingBoxes(_OnBoxes):
    """Turn boxes into plain arrays of fractions of the image's width and height. Put it last.

    Args:
        format: the result's `BoundingBoxFormat`. By default the boxes keep their own.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(self, format: BoundingBoxFormat | str | None = None, *, device: Any = None) -> None:
        super().__init__(device=device)
        self.format = None if format is None else parse_format(format)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.normalize_bounding_boxes(inpt, self.format)


class ClampBoundingBoxes(_OnBoxes):
    """Move the edges of boxes so that they lie inside the image.

    Args:
        clamping_mode: "soft", "hard" or None, as in `tv_tensors.BoundingBoxes`. "auto" uses the boxes' own mode.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(self, clamping_mode: str | None = "auto", *, device: Any = None) -> None:
        super().__init__(device=device)
        self.clamping_mode = clamping_mode if clamping_mode == "auto" else checked_clamping(clamping_mode)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.clamp_bounding_boxes(inpt, clamping_mode=self.clamping_mode)


class SetClampingMode(_OnBoxes):
    """Set how later transforms clamp the boxes to the image.

    Args:
        clamping_mode: "soft", "hard" or None, as in `tv_tensors.BoundingBoxes`.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(self, clamping_mode: str | None, *, device: Any = None) -> None:
        super().__init__(device=device)
        self.clamping_mode = checked_clamping(clamping_mode)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        boxes = to_host(inpt)
        return from_host_like(boxes.but(boxes.data.copy(), clamping_mode=self.clamping_mode), inpt)


class ClampKeyPoints(Transform):
    """Move keypoints that lie outside the image to its nearest pixel.

    Args:
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True
    _transformed_types = (KeyPoints,)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return F.clamp_keypoints(inpt)


class _Sanitize(Transform):
    fusable = True

    def __init__(self, labels_getter: LabelsGetter, device: Any) -> None:
        super().__init__(device=device)
        self.labels_getter = labels_getter
        self._labels_getter = parse_labels_getter(labels_getter)

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return inpt


class SanitizeBoundingBoxes(_Sanitize):
    """Drop boxes that are too small or not wholly inside the image, along with their labels and instance masks.

    Args:
        min_size: the least width and height of a box that is kept, in pixels.
        min_area: the least area of a box that is kept, in pixels.
        labels_getter: a function that finds the sample's arrays with a row for each box, such as labels, areas and
            keypoints. "default" takes the second of a pair, or a dict's "labels". None means that there are none.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(
        self,
        min_size: float = 1.0,
        min_area: float = 1.0,
        labels_getter: LabelsGetter = "default",
        *,
        device: Any = None,
    ) -> None:
        super().__init__(labels_getter, device)
        if not min(min_size, min_area) >= 1:
            raise ValueError(f"min_size and min_area must be at least 1, got {min_size} and {min_area}")
        self.min_size = min_size
        self.min_area = min_area

    def _edit_labels(self, group: Group, params: dict[str, Any]) -> None:
        boxes = to_host(get_bounding_boxes(group.leaves))
        drop_objects(group, valid_boxes(boxes, self.min_size, self.min_area), self._labels_getter, boxes)


class SanitizeKeyPoints(_Sanitize):
    """Drop the keypoints, or groups of them, that are not wholly inside the image.

    Args:
        labels_getter: a function that finds the sample's arrays to drop the same rows from, "default", or None.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(self, labels_getter: LabelsGetter = None, *, device: Any = None) -> None:
        super().__init__(labels_getter, device)

    def _edit_labels(self, group: Group, params: dict[str, Any]) -> None:
        points = to_host(get_keypoints(group.leaves))
        drop_objects(group, valid_points(points), self._labels_getter, points)


class UniformTemporalSubsample(Transform):
    """Keep evenly spaced frames of a video. A pipeline does no work on the other frames.

    Args:
        num_samples: the number of frames to keep.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True
    _takes_groups = False

    def __init__(self, num_samples: int, *, device: Any = None) -> None:
        super().__init__(device=device)
        if operator.index(num_samples) < 1:
            raise ValueError(f"num_samples must be at least 1, got {num_samples}")
        check_repeats(num_samples, "num_samples")
        self.num_samples = num_samples

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return self._call_kernel(F.uniform_temporal_subsample, inpt, self.num_samples)
