"""The images that a processor is called with, as our samples."""

import base64
import os
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import PIL.Image

from ..._decode._encoded import EncodedBatch, EncodedImage
from ..._record._sample import flatten
from ..._run._item_converter import file_in, is_undecoded
from ...io import decode
from ...tv_tensors import Image
from ._families import Family

_CHANNEL_COUNTS = (1, 3, 4)


class UnopenedImage(PIL.Image.Image):
    """A file that passes for a PIL image, since processors take nothing else. It is decoded only if they look at it."""

    def __init__(self, file: EncodedImage) -> None:
        super().__init__()
        self.file: EncodedImage | None = file
        self._mode = "RGB"

    @property
    def size(self) -> tuple[int, int]:
        return self._size if self.file is None else (self.file.width, self.file.height)

    def load(self) -> Any:
        if self.file is not None:
            opened = PIL.Image.fromarray(decode(self.file, mode="RGB"))
            self.im, self._size, self.file = opened.im, opened.size, None
        return super().load()


def unopened(images: Any, fetch: Callable[[str], Any]) -> Any:
    """Nested as they were. `fetch` gets each string that is neither a file's path nor a data URL."""
    if isinstance(images, list | tuple | EncodedBatch):
        return [unopened(each, fetch) for each in images]
    if is_undecoded(images):
        images = file_in(images)
    if isinstance(images, str) and images.startswith("data:image/"):
        images = base64.b64decode(images.partition(",")[2])
    elif isinstance(images, str) and not os.path.isfile(images):
        return fetch(images)
    if isinstance(images, str | os.PathLike | bytes | bytearray | memoryview):
        images = EncodedImage(images)
    return UnopenedImage(images) if isinstance(images, EncodedImage) else images


def samples_of(images: Any, family: Family, channel_place: Any) -> list[Any]:
    """A list of lists is a list for each sample. What one list means is up to the family."""
    is_nested = isinstance(images, list) and bool(images) and all(isinstance(each, list) for each in images)
    samples = [_images_in(sample, channel_place) for sample in (images if is_nested else [images])]
    if not any(samples):
        raise ValueError("the processor was given no image; for text alone, pass images=None")
    if family.layout.startswith("by_sample") or (is_nested and "image_counts" in family.outputs.values()):
        return samples
    return list(chain.from_iterable(samples))


def _images_in(images: Any, channel_place: Any) -> list[Any]:
    if type(images) is UnopenedImage and images.file is not None:
        return [images.file]
    if isinstance(images, PIL.Image.Image):
        return [images]
    if isinstance(images, list) or getattr(images, "ndim", None) == 4:
        return [image for each in images for image in _images_in(each, channel_place)]
    if getattr(images, "ndim", None) not in (2, 3):
        raise TypeError(f"expected a PIL image, an array, a path or a file's bytes, got {type(images).__name__}")
    if images.ndim == 2:
        images, channel_place = images[None], "channels_first"
    # transformers tells the layout from the shape, and code that was written for it relies on that.
    if channel_place is None and images.shape[0] not in _CHANNEL_COUNTS and images.shape[2] not in _CHANNEL_COUNTS:
        raise ValueError(f"no axis of an array of shape {tuple(images.shape)} can be its channels")
    is_first = images.shape[0] in _CHANNEL_COUNTS if channel_place is None else channel_place == "channels_first"
    if isinstance(images, np.ndarray):
        return [Image(images, layout="CHW" if is_first else "HWC")]
    return [Image(images if is_first else images.permute(2, 0, 1))]


def are_on_gpu(samples: list[Any]) -> bool:
    return any(getattr(image, "is_cuda", False) for image in flatten(samples)[0])
