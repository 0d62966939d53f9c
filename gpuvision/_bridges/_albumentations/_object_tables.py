"""A batch's boxes and keypoints while a pipeline runs.

They stay outside the groups, in one table for each field. So a step may drop some of them, and its rows still go back
into their group.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# (a, b, x shift, c, d, y shift). Each entry may be a column.
Matrix = tuple[Any, ...]
# It gives each object the entry of its own row, if the value is a column.
PerObject = Callable[[Any], Any]

POINT_COLUMNS = "xyzas"  # as Albumentations' steps take them; "a" is the angle and "s" the scale
_ANGLE, _SCALE = 3, 4
_THINNEST = 1e-3  # pixels. A thinner box is only the rounding of one that ends where the image begins.
_SLACK = 1e-6  # Rounding must not drop a box that just meets a limit.
_EDGE = 1e-5  # the share of a side by which a box may stick out, as rounding makes it do


class Move(NamedTuple):
    """What a step does to coordinates. Boxes count from the image's corner, and keypoints from its first pixel."""

    boxes: Matrix
    points: Matrix
    zoom: Any = 1  # of the keypoints' scales
    as_ellipses: bool = False  # whether a box follows the ellipse inside it, and not its corners


def _moved(matrix: Matrix, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    a, b, x_shift, c, d, y_shift = matrix
    return a * x + b * y + x_shift, c * x + d * y + y_shift


def _sides(height: Any, width: Any) -> np.ndarray:
    return np.stack(np.broadcast_arrays(width, height, width, height), -1)


class BoxRules(NamedTuple):
    """`BboxParams`. A row of the table starts with left, top, right and bottom, in pixels."""

    format: str = "pascal_voc"
    label_fields: tuple[str, ...] = ()
    min_area: float = 0
    min_visibility: float = 0
    min_width: float = 0
    min_height: float = 0
    max_accept_ratio: float | None = None
    check_each_transform: bool = True
    clip: bool = False
    filter_invalid_bboxes: bool = False

    @property
    def width(self) -> int:
        return 4

    def read(self, given: np.ndarray, height: Any, width: Any) -> tuple[np.ndarray, np.ndarray]:
        """The table's rows for boxes in the pipeline's format, and which of them to keep."""
        data, sides = given.astype(np.float64), _sides(height, width)
        ends = data[:, :4]
        if self.format == "yolo":
            ends[:, :2] -= ends[:, 2:] / 2
        if self.format in ("coco", "yolo"):
            ends[:, 2:] += ends[:, :2]
        if self.format in ("yolo", "albumentations"):
            ends *= sides
        if self.clip or self.filter_invalid_bboxes:
            np.clip(ends, 0, sides, out=ends)
        is_inside = ((ends >= -_EDGE * sides) & (ends <= (1 + _EDGE) * sides)).all(1)
        has_area = (ends[:, 2] > ends[:, 0]) & (ends[:, 3] > ends[:, 1])
        if not self.filter_invalid_bboxes and not (is_good := is_inside & has_area).all():
            bad = is_good.argmin()
            problem = "has no area" if is_inside[bad] else "is not inside the image"
            fix = "filter_invalid_bboxes=True to drop it" if is_inside[bad] else "clip=True to cut it"
            raise ValueError(
                f"the box {given[bad, :4].tolist()} {problem}, read as {self.format!r} on {height}x{width} pixels; "
                f"check the format, or give BboxParams {fix}"
            )
        return data, has_area

    def written(self, data: np.ndarray, height: Any, width: Any) -> np.ndarray:
        ends = data[:, :4]
        if self.format in ("yolo", "albumentations"):
            ends /= _sides(height, width)
        if self.format in ("coco", "yolo"):
            ends[:, 2:] -= ends[:, :2]
        if self.format == "yolo":
            ends[:, :2] += ends[:, 2:] / 2
        return data

    def move(self, data: np.ndarray, move: Move, each: PerObject) -> None:
        matrix, (left, top, right, bottom) = tuple(map(each, move.boxes)), data[:, :4].T
        (a, b, _, c, d, _), across, down = matrix, (right - left) / 2, (bottom - top) / 2
        x, y = _moved(matrix, left + across, top + down)
        reach = np.hypot if move.as_ellipses else np.add
        across, down = reach(abs(a) * across, abs(b) * down), reach(abs(c) * across, abs(d) * down)
        data[:, :4] = np.stack([x - across, y - down, x + across, y + down], 1)

    def clip_and_filter(self, data: np.ndarray, height: Any, width: Any) -> np.ndarray:
        """Clip the boxes to the image, and say which of them to keep."""
        ends = data[:, :4]
        whole_area = (ends[:, 2:] - ends[:, :2]).prod(1)
        np.clip(ends, 0, _sides(height, width), out=ends)
        across, down = (ends[:, 2:] - ends[:, :2]).T * (1 + _SLACK)
        keep = (across >= max(self.min_width, _THINNEST)) & (down >= max(self.min_height, _THINNEST))
        keep &= across * down >= np.maximum(self.min_area, self.min_visibility * whole_area)
        if self.max_accept_ratio is not None:
            keep &= np.maximum(across, down) <= self.max_accept_ratio * (1 + _SLACK) * np.minimum(across, down)
        return keep

    def to_library(self, data: np.ndarray, height: int, width: int) -> np.ndarray:
        """As Albumentations' steps take them."""
        return np.hstack([data[:, :4] / (width, height, width, height), data[:, 4:]])

    def from_library(self, data: np.ndarray, height: int, width: int) -> np.ndarray:
        return np.hstack([data[:, :4] * np.array([width, height, width, height], np.float64), data[:, 4:]])


class PointRules(NamedTuple):
    """`KeypointParams`. A row of the table starts with `POINT_COLUMNS`, with the angle in radians."""

    format: str = "xy"
    label_fields: tuple[str, ...] = ()
    remove_invisible: bool = False
    angle_in_degrees: bool = True
    check_each_transform: bool = True

    @property
    def width(self) -> int:
        return len(self.format)

    def read(self, given: np.ndarray, height: Any, width: Any) -> tuple[np.ndarray, np.ndarray]:
        data = np.hstack([np.zeros((len(given), len(POINT_COLUMNS))), given[:, self.width :]])
        data[:, list(map(POINT_COLUMNS.index, self.format))] = given[:, : self.width]
        data[:, _ANGLE] = (np.radians(data[:, _ANGLE]) if self.angle_in_degrees else data[:, _ANGLE]) % math.tau
        if not (keep := self.clip_and_filter(data, height, width)).all():
            raise ValueError(
                f"the keypoint {given[keep.argmin()].tolist()} is not inside the image, read as {self.format!r} on "
                f"{height}x{width} pixels; check the format, or give KeypointParams remove_invisible=False"
            )
        return data, keep

    def written(self, data: np.ndarray, height: Any, width: Any) -> np.ndarray:
        data[:, _ANGLE] %= math.tau
        if self.angle_in_degrees:
            data[:, _ANGLE] = np.degrees(data[:, _ANGLE])
        return np.hstack([data[:, list(map(POINT_COLUMNS.index, self.format))], data[:, len(POINT_COLUMNS) :]])

    def move(self, data: np.ndarray, move: Move, each: PerObject) -> None:
        data[:, 0], data[:, 1] = _moved(tuple(map(each, move.points)), data[:, 0], data[:, 1])
        data[:, _SCALE] *= each(move.zoom)

    def clip_and_filter(self, data: np.ndarray, height: Any, width: Any) -> np.ndarray:
        x, y = data[:, :2].T
        return (x >= 0) & (x < width) & (y >= 0) & (y < height) | (not self.remove_invisible)

    def to_library(self, data: np.ndarray, height: int, width: int) -> np.ndarray:
        return data.copy()

    def from_library(self, data: np.ndarray, height: int, width: int) -> np.ndarray:
        return data.astype(np.float64)


Rules = BoxRules | PointRules


def rules_of(processor: Any, cls: Any) -> Any:
    """From one of a pipeline's processors, or None if it has none of that kind."""
    if processor is None:
        return None
    settings = {name: getattr(processor.params, name) for name in cls._fields}
    return cls(**settings | {"label_fields": tuple(settings["label_fields"] or ())})


def per_object(places: np.ndarray) -> PerObject:
    return lambda value: value[places] if type(value) is np.ndarray else value


class ObjectTable:
    """One field's objects. `rows` has the batch row of each, in rising order."""

    def __init__(self, rules: Rules, data: np.ndarray, rows: np.ndarray) -> None:
        order = rows.argsort(kind="stable")
        self.rules, self.data, self.rows = rules, data[order], rows[order]

    def find(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The entries that belong to these batch rows, and the place of each one's row among them."""
        places = rows.searchsorted(self.rows)
        (entries,) = (rows.take(places, mode="clip") == self.rows).nonzero()
        return entries, places[entries]

    def edit(self, rows: np.ndarray, change: Callable[[np.ndarray, PerObject], np.ndarray | None]) -> None:
        """`change` overwrites the objects of these batch rows, and may say which of them to keep."""
        entries, places = self.find(rows)
        data = self.data[entries]
        keep = change(data, per_object(places))
        self.data[entries] = data
        if keep is not None and not keep.all():
            self.data, self.rows = np.delete(self.data, entries[~keep], 0), np.delete(self.rows, entries[~keep])

    def of_row(self, row: int) -> np.ndarray:
        start, end = self.rows.searchsorted((row, row + 1))
        return self.data[start:end]

    def with_rows(self, changed: dict[int, np.ndarray]) -> "ObjectTable":
        """With other objects for these batch rows."""
        rows = np.fromiter(changed, np.int64)
        stays = ~np.isin(self.rows, rows)
        data = np.concatenate([self.data[stays], *changed.values()])
        return ObjectTable(
            self.rules, data, np.concatenate([self.rows[stays], rows.repeat(list(map(len, changed.values())))])
        )
