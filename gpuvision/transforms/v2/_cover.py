"""Filling a size with an image whose aspect ratio differs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._base._random import rng
from ..._record._extents import centred
from ..._record._rules import collapsed, pick, rule
from . import functional as F
from ._transform import Transform
from ._utils import query_size
from .functional._arguments import parse_size
from .functional._resize import Interpolation, filter_for

Size = tuple[int, int]


def parse_sizes(sizes: Any) -> list[Size]:
    """One size, or a list of (height, width)."""
    sizes = sizes.tolist() if isinstance(sizes, np.ndarray) else sizes
    is_list = isinstance(sizes, Sequence) and any(isinstance(each, Sequence) for each in sizes)
    return [parse_size(each) for each in (sizes if is_list else [sizes])]


def closest_size(sizes: Sequence[Size], height: Any, width: Any) -> Any:
    """The index of the size whose aspect ratio loses the least of the image. The sides may be arrays."""
    rows, columns = np.array(sizes).T
    wide, tall = np.multiply.outer(width, rows), np.multiply.outer(height, columns)
    index = (np.minimum(wide, tall) / np.maximum(wide, tall)).argmax(-1)
    return index if index.ndim else int(index)


@rule
def _covering(height: int, width: int, rows: int, columns: int) -> tuple[int, int]:
    """The longer side is rounded down, as `Resize` rounds it."""
    if width * rows >= height * columns:
        return rows, width * rows // height
    return height * columns // width, columns


class CoverCrop(Transform):
    """Resize the image until it just covers `size`, with its aspect ratio kept, and crop what sticks out.

    This is how diffusion models' images are prepared. For a square it gives what `Resize(size)` and then
    `CenterCrop(size)` or `RandomCrop(size)` give.

    Args:
        size: the result's (height, width), or one number for a square. From a list of (height, width), each image
            takes the one that is closest to its own aspect ratio, as it does in `gpuvision.data.AspectBuckets`.
        random: whether the crop is at a random place. Otherwise it is in the middle.
        interpolation: the resampling filter, as an `InterpolationMode` or a name such as "bilinear".
        antialias: whether shrinking averages all the pixels, as Pillow does. PIL images are always antialiased.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(
        self,
        size: int | Sequence[int] | Sequence[Sequence[int]],
        random: bool = False,
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        filter_for(interpolation, True)
        self.size = parse_sizes(size)
        self.random = random
        self.interpolation = interpolation
        self.antialias = antialias

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        (height, width), sizes = query_size(flat_inputs), parse_sizes(self.size)
        if not np.all(height * width):
            raise ValueError(f"cannot resize an image of {height}x{width} pixels")
        index = collapsed(closest_size(sizes, height, width)) if len(sizes) > 1 else 0
        rows, columns = (pick(sides, index) for sides in zip(*sizes, strict=True))
        height, width = _covering(height, width, rows, columns)
        margins = height - rows, width - columns
        corner = [rng().integers(margin + 1) if self.random else centred(margin) for margin in margins]
        return {"size": [height, width], "region": (*corner, rows, columns)}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        resized = self._call_kernel(F.resize, inpt, params["size"], self.interpolation, antialias=self.antialias)
        return self._call_kernel(F.crop, resized, *params["region"])
