"""The box, keypoints and mask of one COCO annotation. All is checked first, since pycocotools checks nothing."""

import math
import re
import warnings
from typing import Any

import numpy as np

_FURTHEST_OUT = 8  # times the image's longer side, that an outline may reach
_LONGEST_OUTLINE = 1 << 22  # pixels. pycocotools holds five points for each.
_MOST_LETTERS = 7  # for one run
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")  # as in "left_eye", "leftEye" and "LEye"
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}

Annotation = dict[str, Any]
Size = tuple[int, int]


def filled_in(entry: dict[str, Any], key: str) -> Any:
    """None if it is missing, null, empty or NaN, which is how pandas writes a missing value."""
    value = entry.get(key)
    return None if value != value or not value else value


def _numbers(values: Any, name: str) -> np.ndarray:
    try:
        return np.array(values, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"has {values!s:.80} for {name}, and not a list of numbers") from None


def box_of(annotation: Annotation, size: Size) -> list[float]:
    """Left, top, width and height. With no bbox, it is the box around the segmentation."""
    box, shape = filled_in(annotation, "bbox"), filled_in(annotation, "segmentation")
    if box is None and isinstance(shape, dict):
        rows, columns = _unpacked(shape, size).nonzero()
        return _around(np.c_[columns, rows], 1) if len(rows) else [0.0] * 4
    if box is None and shape is not None and (outlines := _outlines(shape, size)):
        return _around(np.concatenate(outlines), 0)
    try:
        left, top, width, height = numbers = list(map(float, box if isinstance(box, list) else ()))
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"has {box!r:.80} for a bbox, and not four numbers") from None
    if not (abs(left) + abs(top) + width + height < 1e30 and width >= 0 and height >= 0):
        raise ValueError(f"has the bbox {box}; it must be a finite (left, top, width, height), with no negative size")
    if shape not in (None, [[]]) or not (
        angle := rotation_of(annotation)
    ):  # A segmentation's bbox is around it already.
        return numbers
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    across, down = width * cos + height * sin, width * sin + height * cos
    return [left + (width - across) / 2, top + (height - down) / 2, across, down]


def rotation_of(annotation: Annotation) -> float:
    """In radians. CVAT stores a rotated box as it was before it was turned about its centre, and the angle apart."""
    attributes = annotation.get("attributes")
    degrees: Any = filled_in(attributes, "rotation") if isinstance(attributes, dict) else None
    return math.radians(degrees % 180) if type(degrees) in (int, float) and math.isfinite(degrees) else 0.0


def boxes_of(annotations: list[Annotation]) -> np.ndarray:
    """`box_of` for many at once. It raises unless each has a sound bbox, and does not say which has not."""
    boxes = np.array([each["bbox"] for each in annotations], np.float64) if annotations else np.empty((0, 4))
    if boxes.shape[1:] != (4,) or not ((abs(boxes).sum(1) < 1e30).all() and (boxes[:, 2:] >= 0).all()):
        raise ValueError("a bbox is not finite, or has a negative size")
    for row in [row for row, each in enumerate(annotations) if "attributes" in each and rotation_of(each)]:
        boxes[row] = box_of(annotations[row], (0, 0))
    return boxes


def _around(points: np.ndarray, extent: int) -> list[float]:
    return [*points.min(0).tolist(), *(np.ptp(points, 0) + extent).tolist()]


def flip_order(names: Any) -> list[int] | None:
    """Each keypoint's mirror image, if some are named left and right, and each of those has its twin."""
    if not isinstance(names, list):
        return None
    words = [tuple(word.lower() for word in _WORD.findall(str(name))) for name in names]
    twins = [tuple(_OTHER_SIDE.get(word, word) for word in own) for own in words]
    if twins == words or set(twins) != set(words) or len(set(words)) < len(words):
        return None
    return list(map(words.index, twins))


def count_keypoints(annotation: Annotation, named: int) -> int:
    """`named` is how many its category lists, or 0."""
    points = filled_in(annotation, "keypoints")
    if not isinstance(points, list):
        return 0
    return len(points) if isinstance(points[0], list) else named if len(points) == 2 * named else len(points) // 3


def keypoints_of(annotation: Annotation, named: int) -> np.ndarray:
    """A row of x, y and visibility for each. Points that come with no visibility are visible."""
    values = _numbers(filled_in(annotation, "keypoints") or (), "keypoints")
    count = count_keypoints(annotation, named)
    if values.ndim not in (1, 2) or values.size not in (2 * count, 3 * count):
        raise ValueError(f"has {values.size} numbers for keypoints, and not an x, a y and a visibility for each")
    points = values.reshape(count, -1) if count else values.reshape(0, 3)
    points = np.c_[points, np.full(count, 2)] if points.shape[1] == 2 else points
    marks = points[:, 2]
    if not ((marks % 1 == 0) & (marks >= 0) & (marks <= (255 if count == named else 2))).all():
        raise ValueError(
            f"has the keypoint visibilities {marks.tolist()[:8]}, where 0, 1 or 2 belong. If its numbers are only x "
            "and y, list the names under its category's 'keypoints'"
        )
    is_odd = ~(abs(points) < 1e30).all(1)
    if (is_odd & (marks > 0)).any():
        raise ValueError("has a labelled keypoint that is null, NaN or infinite")
    points[is_odd] = 0
    return points


def _is_point(value: Any) -> bool:
    return isinstance(value, dict) or (
        isinstance(value, list) and len(value) == 2 and not isinstance(value[0], list | dict)
    )


def _outlines(shape: Any, size: Size) -> list[np.ndarray]:
    """Each polygon's points, from flat lists, [x, y] pairs or {"x", "y"} points."""
    if not isinstance(shape, list):
        raise ValueError(f"has {shape!r:.80} for a segmentation, and neither polygons nor runs")
    is_single = not isinstance(shape[0], list) or all(map(_is_point, shape))
    outlines = []
    for outline in filter(None, [shape] if is_single else shape):
        if isinstance(outline, list) and isinstance(outline[0], dict):
            outline = [(point.get("x"), point.get("y")) if isinstance(point, dict) else point for point in outline]
        values = _numbers(outline, "a polygon")
        if values.shape[1:] not in ((), (2,)) or values.size % 2:
            raise ValueError(f"has a polygon of shape {values.shape}, and not an x and a y for each point")
        if not (abs(values) <= _FURTHEST_OUT * max(*size, 64)).all():
            raise ValueError("has a polygon with a point that is null, NaN or far outside the image")
        outlines.append(values.reshape(-1, 2))
    return outlines


def _runs_in(text: str) -> np.ndarray:
    """Each letter has 5 bits of a number and a mark that more follow. From the fourth on, numbers are differences."""
    letters = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - ord("0")
    (ends,) = (letters & 32 == 0).nonzero()
    lengths = np.diff(ends, prepend=-1)
    if not 0 <= letters.min() <= letters.max() < 64 or lengths.sum() < len(letters) or lengths.max() > _MOST_LETTERS:
        raise ValueError("has counts that are not COCO's compressed runs")
    starts = ends + 1 - lengths
    runs = np.add.reduceat((letters & 31) << 5 * (np.arange(len(letters)) - starts.repeat(lengths)), starts)
    runs -= (letters[ends] >> 4 & 1) << 5 * lengths
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def _unpacked(shape: dict[str, Any], size: Size) -> np.ndarray:
    if not isinstance(stated := shape.get("size"), list) or tuple(stated) != size:
        raise ValueError(f"has a mask of {stated} on a {size} image")
    if (counts := filled_in(shape, "counts")) is None:
        raise ValueError("has a mask with no counts")
    runs = _runs_in(counts) if isinstance(counts, str) else _numbers(counts, "counts")
    if runs.ndim != 1 or not ((runs >= 0) & (runs == np.floor(runs))).all() or runs.sum() != size[0] * size[1]:
        raise ValueError(f"has runs that are negative, or do not add up to the image's {size[0] * size[1]} pixels")
    return (np.arange(len(runs)) % 2).astype(np.uint8).repeat(runs.astype(np.int64)).reshape(size[::-1]).T


def mask_of(annotation: Annotation, size: Size) -> Any:
    if (shape := filled_in(annotation, "segmentation")) is None:
        raise ValueError("has no segmentation; leave 'masks' out of target_keys")
    if isinstance(shape, dict):
        return _unpacked(shape, size)
    outlines = [outline for outline in _outlines(shape, size) if len(outline) > 2]  # Two would be taken for a box.
    if sum(abs(outline[1:] - outline[:-1]).sum() for outline in outlines) > _LONGEST_OUTLINE:
        raise ValueError(f"has an outline of more than {_LONGEST_OUTLINE:,} pixels; store it as runs")
    tools, flat = mask_tools(), [outline.ravel().tolist() for outline in outlines]
    runs = tools.merge(tools.frPyObjects(flat, *size)) if flat else None
    if runs is None or not tools.area(runs):
        _warn_of_empty_mask(annotation, outlines)
        return 0
    return tools.decode(runs)


def _warn_of_empty_mask(annotation: Annotation, outlines: list[np.ndarray]) -> None:
    """COCO itself has objects that are too small to cover a pixel, and those are no news."""
    sides = _numbers(filled_in(annotation, "bbox") or [0] * 4, "a bbox")[2:]
    if (sides >= 4).all() or (outlines and all((outline <= 1).all() for outline in outlines)):
        warnings.warn(
            "some masks are empty, since their polygons cover no pixel; a polygon needs three points or more, in "
            "pixels and not in fractions of the image",
            stacklevel=1,
        )


def mask_tools() -> Any:
    try:
        from pycocotools import mask
    except ImportError as error:
        raise ImportError("COCO's masks need pycocotools; install gpuvision's coco extra") from error
    return mask
