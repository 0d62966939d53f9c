"""The way from a batch's pixels back to those of the images that were given."""

import functools
from typing import Any

import numpy as np

from .._plan._branches import own_steps
from .._plan._sources import Blank
from .._record._cut import is_cut
from .._record._group import Group
from .._record._host_targets import Destination
from .._record._pending import Kind, Pending, plain_array, role_of
from .._record._regroup import singles
from ..interop._convert import convert
from ..interop._dtypes import FLOAT32, FLOAT64, as_dtype
from ..interop._eager import eager
from ..interop._framework import Framework, framework_of
from ..interop._gpu import HOST
from ._failures import Failures


class Geometry:
    """Says how a batch's images were moved. `batch` and `Loader` give one with `return_geometry=True`.

    Args:
        matrices: an (N, 3, 3) NumPy array that takes (x, y, 1) in each result to the original image.
        sizes: an (N, 2) NumPy array with each result's (height, width), before any padding by `collate`.
        source_sizes: an (N, 2) NumPy array with each original image's (height, width).
    """

    __module__ = "gpuvision.data"

    def __init__(self, matrices: np.ndarray, sizes: np.ndarray, source_sizes: np.ndarray) -> None:
        self.matrices = matrices
        self.sizes = sizes
        self.source_sizes = source_sizes

    def __len__(self) -> int:
        return len(self.matrices)

    @property
    def crop_corners(self) -> np.ndarray:
        """An (N, 2) NumPy array with each result's (top, left) in its whole image, once that is resized and flipped.

        SDXL is conditioned on it. Padding makes it negative. If an image was rotated or sheared, it raises.
        """
        if self.matrices[:, [0, 1, 2, 2], [1, 0, 0, 1]].any():
            raise ValueError("a rotated or sheared image has no crop corner; use the geometry's matrices")
        scales, starts = self.matrices[:, [1, 0], [1, 0]], self.matrices[:, [1, 0], 2]
        return np.rint((starts - self.source_sizes * (scales < 0)) / scales).astype(int)

    @eager
    def to_source(self, boxes: Any, *, format: str = "XYXY", normalized: bool = False) -> Any:
        """Map predicted boxes back to the original images. Returns XYXY boxes in pixels, clipped to each image.

        Args:
            boxes: one (N, K, 4) array, or a list of N arrays of shape (K, 4). The result is of the same kind, on the
                same device.
            format: the format of `boxes`: "XYXY", "XYWH" or "CXCYWH".
            normalized: whether the boxes are fractions of each result's width and height, as DETR's are.
        """
        format = str(getattr(format, "value", format)).upper()
        if format not in ("XYXY", "XYWH", "CXCYWH"):
            raise ValueError(f"format must be XYXY, XYWH or CXCYWH, got {format!r}")
        is_list = isinstance(boxes, list | tuple)
        for array in boxes if is_list else [boxes]:
            shape = tuple(getattr(array, "shape", ()))
            if len(shape) != 3 - is_list or shape[-1] != 4 or (len(boxes) if is_list else shape[0]) != len(self):
                raise ValueError(
                    f"expected boxes of shape ({len(self)}, K, 4) or a list of {len(self)} (K, 4), got {shape or array}"
                )
        scales = np.c_[self.sizes[:, ::-1], np.ones(len(self))][:, None] if normalized else 1
        table = np.c_[(self.matrices * scales).reshape(-1, 9), self.source_sizes[:, ::-1], np.zeros(len(self))]
        if is_list:
            return [_mapped(array, row, format) for array, row in zip(boxes, table, strict=True)]
        return _mapped(boxes, table[:, None], format)


def _mapped(boxes: Any, table: np.ndarray, format: str) -> Any:
    """The last axis of `table` is the matrix, the source's width and height, and a zero."""
    boxes, destination = plain_array(boxes), Destination.of(boxes)
    if destination.framework.name == "dlpack":
        boxes = convert(boxes, "numpy" if destination.device == HOST else "cupy")
    framework = framework_of(boxes)
    assert framework is not None
    with framework.computing_on(destination.device):
        return _map_corners(boxes, table, format, framework, destination)


def _map_corners(boxes: Any, table: np.ndarray, format: str, framework: Framework, destination: Destination) -> Any:
    dtype = FLOAT64 if as_dtype(boxes.dtype) == FLOAT64 else FLOAT32
    library, boxes, placed = framework.library(), framework.astype(boxes, dtype), destination.array(table.astype(dtype))
    (left, top, right, bottom), m = (boxes[..., k] for k in range(4)), [placed[..., k] for k in range(12)]
    if format == "CXCYWH":
        left, top = left - right / 2, top - bottom / 2
    if format != "XYXY":
        right, bottom = left + right, top + bottom
    is_upright = not table[..., [1, 3, 6, 7]].any()
    corners = [(left, top), (right, bottom)] + ([] if is_upright else [(left, bottom), (right, top)])
    ends = []
    for k in (0, 3):
        places = [m[k] * x + m[k + 1] * y + m[k + 2] for x, y in corners]
        if table[..., 6:8].any():
            places = [at / (m[6] * x + m[7] * y + m[8]) for at, (x, y) in zip(places, corners, strict=True)]
        for extreme in (library.minimum, library.maximum):
            ends.append(library.minimum(library.maximum(functools.reduce(extreme, places), m[11]), m[9 + k // 3]))
    return library.stack([ends[0], ends[2], ends[1], ends[3]], -1)


def _traced(image: Pending) -> tuple[np.ndarray, tuple[int, int]]:
    """The matrix from the image's pixels back to those of the image that the caller gave, and that one's size."""
    if is_cut(image):
        raise ValueError("return_geometry cannot undo tiles or patches; leave out one or the other")
    source = image.source
    (height, width), before = (source.height, source.width), source.made_from
    if isinstance(source, Blank) or (before is not None and (before.height, before.width) != (height, width)):
        raise ValueError("return_geometry cannot undo a mosaic, or a step of your own that changes the size")
    matrix, source_size = (np.eye(3), (height, width)) if before is None else _traced(before)
    step: Any
    for step in own_steps(image.steps):
        back, height, width = step.inverse_map(height, width)
        matrix = matrix if back is None else matrix @ back
    return matrix / matrix[2, 2], source_size


def geometry_of(groups: list[Group], failures: Failures) -> Geometry:
    matrices, sizes, source_sizes = [], [], []
    for sample in singles(groups):
        images = [leaf for leaf in sample.leaves if type(leaf) is Pending and role_of(leaf) is Kind.IMAGE]
        if not images or not sample.is_traceable:
            raise ValueError(
                f"return_geometry needs an image in each sample, which your own steps leave in its place; sample "
                f"{failures.name_of(sample)} has {len(images)}"
            )
        (matrix, source_size), *others = map(_traced, images)
        is_one_size = len({(image.height, image.width) for image in images}) == 1
        if not (is_one_size and all(size == source_size and np.array_equal(back, matrix) for back, size in others)):
            raise ValueError(
                "return_geometry needs one image in each sample, or several that are moved alike; sample "
                f"{failures.name_of(sample)} has {len(images)} that differ"
            )
        matrices.append(matrix)
        sizes.append((images[0].height, images[0].width))
        source_sizes.append(source_size)
    return Geometry(
        np.reshape(matrices, (-1, 3, 3)),
        np.array(sizes, int).reshape(-1, 2),
        np.array(source_sizes, int).reshape(-1, 2),
    )
