"""Drawing a sample's boxes, masks and keypoints over its picture."""

import colorsys
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from .._record._host_targets import host_array, to_host
from .._record._sample import flatten
from ..transforms.v2.functional._box_formats import to_corners
from ..tv_tensors import BoundingBoxes, KeyPoints, Mask


def _colour(number: int) -> tuple[int, ...]:
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(number * 0.618 % 1, 0.9, 1))


def with_targets(picture: Image.Image, sample: Any) -> Image.Image:
    """An object has one colour. Keypoints are hidden where a "visibility" of the same shape is 0."""
    leaves, pixels = flatten(sample)[0], np.array(picture)
    for masks in (host_array(leaf) for leaf in leaves if isinstance(leaf, Mask)):
        planes = masks.reshape(-1, *masks.shape[-2:]) if masks.ndim > 2 else [masks == k for k in np.unique(masks) if k]
        for k, plane in enumerate(planes):
            pixels[plane != 0] = pixels[plane != 0] // 2 + np.array(_colour(k), np.uint8) // 2
    picture = Image.fromarray(pixels)
    pen, thickness = ImageDraw.Draw(picture), max(round(max(picture.size) / 160), 1)
    for boxes in (to_host(leaf) for leaf in leaves if isinstance(leaf, BoundingBoxes)):
        for k, corners in enumerate(to_corners(boxes.data, boxes.format)):
            pen.line(corners[[0, 1, 2, 3, 0]].ravel().tolist(), _colour(k), thickness)
    target = sample[1] if isinstance(sample, tuple) and isinstance(sample[-1], dict) else {}
    for points in (host_array(leaf) for leaf in leaves if isinstance(leaf, KeyPoints)):
        seen = host_array(target.get("visibility", 1))
        for index in np.ndindex(points.shape[:-1]):
            if seen.shape != points.shape[:-1] or seen[index]:
                pen.circle(tuple(points[index].tolist()), 1.5 * thickness, "white", _colour(index[0]))
    return picture
