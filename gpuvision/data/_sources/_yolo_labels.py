"""One photo's label file in YOLO's format: a line for each object, with its class and then fractions of the image."""

from typing import NamedTuple

import numpy as np

from ..._base._errors import DecodeError
from ._annotated import FURTHEST_OUT, filled_lines, read_annotations


class Labels(NamedTuple):
    """A row for each object. The corners, keypoints and polygons are fractions of the image's width and height."""

    path: str | None
    lines: list[int]
    labels: np.ndarray
    corners: np.ndarray
    keypoints: np.ndarray  # (N, K, 3), with the visibility last
    polygons: list[np.ndarray | None]


class LabelParser(NamedTuple):
    class_count: int
    keypoint_shape: tuple[int, int] | None
    keeps_polygons: bool

    def read(self, path: str | None) -> Labels:
        """With no path, there are no objects. A line that repeats another is left out, as Ultralytics leaves it out."""
        objects: dict[tuple[float, ...], tuple[int, list[float], list[list[float]]]] = {}
        for number, line in [] if path is None else filled_lines(read_annotations(path), path):
            try:
                if (values := _numbers_in(line)) not in objects:
                    self._check_class(values[0])
                    objects[values] = number, self._corners(values[1:]), self._keypoints(values[5:])
            except ValueError as error:
                raise DecodeError(f"line {number} {error}", path) from None
        lines, corners, keypoints = zip(*objects.values(), strict=True) if objects else ((), (), ())
        return Labels(
            path,
            list(lines),
            np.array([values[0] for values in objects], np.int64),
            np.array(corners, np.float64).reshape(-1, 4),
            np.array(keypoints, np.float64).reshape(len(objects), (self.keypoint_shape or [0])[0], 3),
            [_polygon(values[1:]) for values in objects] if self.keeps_polygons else [],
        )

    def _check_class(self, label: float) -> None:
        if not (label.is_integer() and 0 <= label < self.class_count):
            raise ValueError(f"has the class {label:g}, but the YAML file's are 0 to {self.class_count - 1}")

    def _corners(self, values: tuple[float, ...]) -> list[float]:
        if self.keypoint_shape is not None:
            if len(values) != (wanted := 4 + self.keypoint_shape[0] * self.keypoint_shape[1]):
                raise ValueError(
                    f"has {len(values)} numbers after its class, but a box and a kpt_shape of "
                    f"{list(self.keypoint_shape)} make {wanted}"
                )
        elif len(values) == 5:
            raise ValueError("has 5 numbers after its class, where a box has 4; remove any confidence or track id")
        elif len(values) < 4 or len(values) % 2:
            raise ValueError(
                f"has {len(values)} numbers after its class, where a box has 4 and a polygon 2 for each point. If it "
                "has keypoints, add kpt_shape to the YAML file"
            )
        elif len(values) > 4:
            _check_fractions(values, "; if it has keypoints, add kpt_shape to the YAML file")
            return [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
        _check_fractions(values[:4])
        x, y, width, height = values[:4]
        if width < 0 or height < 0:
            raise ValueError("has a negative size; a box is its centre's x and y, its width and its height")
        return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]

    def _keypoints(self, values: tuple[float, ...]) -> list[list[float]]:
        if self.keypoint_shape is None:
            return []
        step, points = self.keypoint_shape[1], list[list[float]]()
        for start in range(0, len(values), step):
            x, y, *stated = values[start : start + step]
            visibility = stated[0] if stated else 0 if x < 0 or y < 0 else 2
            if visibility not in (0, 1, 2):
                raise ValueError(f"has the keypoint visibility {visibility:g}, where 0, 1 or 2 belongs")
            if visibility:
                _check_fractions((x, y))
            points.append([x, y, visibility] if visibility else [0, 0, 0])
        return points


def _numbers_in(line: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, line.split()))
    except ValueError:
        raise ValueError(
            f"is {line!r:.80}; it must be numbers with spaces between them, and with points for decimals"
        ) from None


def _check_fractions(values: tuple[float, ...], advice: str = "") -> None:
    for value in values:
        if not -FURTHEST_OUT <= value <= 1 + FURTHEST_OUT:
            raise ValueError(
                f"has the coordinate {value:g}, but they must be fractions of the image's width and height, from 0 to "
                f"1{advice}"
            )


def _polygon(values: tuple[float, ...]) -> np.ndarray | None:
    return np.reshape(values, (-1, 2)) if len(values) > 4 else None
