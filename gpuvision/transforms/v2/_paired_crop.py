"""Cropping an image and its enlargement alike."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from ..._base._random import rng
from ..._record._rules import always, ever, holds, require_single_row, smaller
from . import functional as F
from ._transform import Transform
from ._utils import _answers
from .functional._arguments import parse_size


class PairedRandomCrop(Transform):
    """Cut the same random region out of a small image and out of one that is `scale` times as large.

    This is the crop of super-resolution. The large crop starts at a multiple of `scale`, so the two stay aligned.
    Flips need no such class, since all of a sample's images share them. Masks, boxes and keypoints may belong to either
    image.

    Args:
        size: the (height, width) of the small image's crop, or one number for a square.
        scale: how many times larger the large image's sides are. It must be exact.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(self, size: int | Sequence[int], scale: int, *, device: Any = None) -> None:
        super().__init__(device=device)
        self.size = parse_size(size)
        self.scale = operator.index(scale)
        if self.scale < 1:
            raise ValueError(f"scale must be at least 1, got {scale}")

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        sizes = [tuple(F.get_size(leaf)) for leaf in flat_inputs if _answers(F.get_size, leaf)]
        if not sizes:
            raise TypeError("this sample has no image")
        height, width = (reduce(smaller, sides) for sides in zip(*sizes, strict=True))
        are_small = [(rows == height) & (columns == width) for rows, columns in sizes]
        are_large = [(rows == height * self.scale) & (columns == width * self.scale) for rows, columns in sizes]
        if not (always(reduce(operator.or_, are_large)) and all(map(always, map(operator.or_, are_small, are_large)))):
            require_single_row()  # The message needs one row's sizes.
            raise ValueError(
                f"PairedRandomCrop needs an image and another that is exactly {self.scale} times as large, but the "
                f"sizes are {sorted(set(sizes))}. Crop the large one to fit; if they are plain arrays, wrap both in "
                "tv_tensors.Image"
            )
        if ever((height < self.size[0]) | (width < self.size[1])):
            raise ValueError(
                f"cannot crop {self.size} from a small image of {height}x{width} pixels; use a smaller size"
            )
        top, left = rng().integers(height - self.size[0] + 1), rng().integers(width - self.size[1] + 1)
        return {"top": top, "left": left, "small_height": height}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if not _answers(F.get_size, inpt):
            return inpt
        factor = 1 if holds(F.get_size(inpt)[0] == params["small_height"]) else self.scale
        region = params["top"], params["left"], *self.size
        return self._call_kernel(F.crop, inpt, *(number * factor for number in region))
