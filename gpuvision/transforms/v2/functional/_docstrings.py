"""The docstrings of functionals such as `resize_mask`, which are made from that of `resize`."""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

_INPUTS = {
    "image": "an image, or a stack of images.",
    "video": "a video, with its frames along the fourth axis from the end.",
    "mask": "a plain array of shape (..., H, W).",
    "bounding_boxes": "a plain array with a box in each row.",
    "keypoints": "a plain array of shape (..., 2).",
}
_METADATA = {
    "format": "the boxes' `BoundingBoxFormat`.",
    "canvas_size": "the image's (height, width).",
    "clamping_mode": '"soft", "hard" or None, as in `tv_tensors.BoundingBoxes`.',
}


@cache
def _described(function: Callable[..., Any]) -> dict[str, str]:
    return dict(re.findall(r"^    (\w+): (.*(?:\n        .*)*)", inspect.getdoc(function) or "", re.MULTILINE))


def docstring_for(function: Callable[..., Any], suffix: str, parameters: Sequence[str]) -> str:
    meanings = _METADATA | _described(function) | {parameters[0]: _INPUTS[suffix]}
    lines = [f"    {name}: {meanings[name]}" for name in parameters if name in meanings]
    return "\n".join([f"`{function.__name__}` for only this type of input.", "", "Args:", *lines])
