"""What the data sets of photos with objects have in common."""

import os
import warnings
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ..._base._errors import DecodeError
from ..._decode._disk import read_bytes
from ..._decode._encoded import EncodedBatch, EncodedImage, ReadBatch, named_bytes
from ..._decode._files import Files
from ...interop._eager import eager
from ...tv_tensors import BoundingBoxes

Size = tuple[int, int]

FURTHEST_OUT = 0.5  # of the image's side. An object that reaches further is in other units, or on another image.
_MOST_BYTES = 1 << 24  # of one photo's annotations


class AnnotatedImages:
    """Photos that each have a file of annotations. An item is made as a batch of one."""

    paths: list[str]
    target_keys: tuple[str, ...]
    apply_exif_orientation: bool | None

    def _objects_of(self, index: int) -> Any:
        """What a photo's annotation file says. It raises `DecodeError` if that is unsound."""
        raise NotImplementedError

    def _column(self, key: str, objects: list[Any], sizes: list[Size]) -> list[Any]:
        """This entry of each photo's target."""
        raise NotImplementedError

    def _orient(self, image: EncodedImage, objects: Any) -> None:
        """Turn the image or not, so that it lies as it did when it was annotated."""
        image.apply_exif_orientation = bool(self.apply_exif_orientation)

    def _are_oriented(self, files: Files, objects: list[Any], sizes: list[Size]) -> bool:
        """Whether `_orient` would neither change nor refuse any of them."""
        return True

    def __len__(self) -> int:
        return len(self.paths)

    @eager
    def __getitem__(self, index: int) -> tuple[EncodedImage, dict[str, Any]]:
        index = range(len(self))[index]
        objects, path = self._objects_of(index), self.paths[index]
        image = named_bytes(read_bytes(path), path)
        self._orient(image, objects)
        columns = self._targets([index], [objects], [(image.height, image.width)])
        return image, {key: column[0] for key, column in columns.items()}

    @eager
    def read_batch(self, indices: Sequence[int]) -> tuple[EncodedBatch, dict[str, list[Any]]] | None:
        """Return a batch's files and a list for each target key, or None if an item is unusual and must be read alone.

        Args:
            indices: the indices of a batch's items.
        """
        objects, is_turned = list(map(self._objects_of, indices)), self.apply_exif_orientation is not False
        files = EncodedBatch(map(self.paths.__getitem__, indices), apply_exif_orientation=is_turned)._files()
        sizes = list(zip(*files.displayed_sizes().tolist(), strict=True))
        if files.errors or not self._are_oriented(files, objects, sizes):
            return None
        return ReadBatch(files, is_turned), self._targets(list(indices), objects, sizes)

    def _targets(self, indices: list[int], objects: list[Any], sizes: list[Size]) -> dict[str, list[Any]]:
        return {key: indices if key == "image_id" else self._column(key, objects, sizes) for key in self.target_keys}


def checked_keys(target_keys: Iterable[str], known: Sequence[str]) -> tuple[str, ...]:
    if not set(keys := tuple(target_keys)) <= set(known):
        raise ValueError(f"target_keys must be a list from {', '.join(known)}; got {target_keys!r}")
    return keys


def read_annotations(path: str) -> bytes:
    if os.path.isfile(path) and os.path.getsize(path) > _MOST_BYTES:
        raise DecodeError(f"it has more than {_MOST_BYTES:,} bytes, which is the limit for annotations", path)
    return read_bytes(path)


def as_text(data: bytes, path: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DecodeError(f"line {line} is not UTF-8 text; save the file as UTF-8", path) from None


def filled_lines(data: bytes, path: str) -> list[tuple[int, str]]:
    """The number and the stripped text of each line that is not blank."""
    lines = map(str.strip, as_text(data, path).splitlines())
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def orient(image: EncodedImage, stated: Size | None, choice: bool | None) -> None:
    """Apply its EXIF tag or not: as the user's `choice` says, or else so that it has the annotations' `stated` size."""
    displayed, header = (image.height, image.width), image._read_header()
    stored = header.height, header.width
    if choice is None and header.orientation > 1 and (stated is None or stored == displayed):
        warnings.warn(
            f"EXIF turns {image.path!r}, and its size does not tell whether the annotations are turned too. They "
            "are taken to be on the image as displayed; pass apply_exif_orientation=True or False to say",
            stacklevel=3,
        )
    image.apply_exif_orientation = (stated != stored or stored == displayed) if choice is None else choice
    if stated not in (None, (image.height, image.width)):
        raise ValueError(
            f"they give a (height, width) of {stated}, but the image has {(image.height, image.width)}; "
            "if it was resized, scale the annotations too"
        )


def split_rows(rows: np.ndarray, counts: Iterable[int]) -> list[np.ndarray]:
    """One array of all the images' objects, as an array for each image."""
    ends = list(accumulate(counts, initial=0))
    return list(map(rows.__getitem__, map(slice, ends, ends[1:])))


def far_corners(sizes: Sequence[Size], counts: Sequence[int]) -> np.ndarray:
    """For each object, its image's width, height, width and height."""
    return np.repeat(sizes, counts, 0)[:, [1, 0, 1, 0]]


def wrap_boxes(arrays: list[np.ndarray], sizes: Sequence[Size]) -> list[BoundingBoxes]:
    """As `BoundingBoxes` in XYXY, without the constructor's checks, which would cost more than reading the files."""
    like = BoundingBoxes(arrays[0], format="XYXY", canvas_size=sizes[0])
    wrappers = [object.__new__(type(like)) for _ in arrays]
    for wrapper, array, size in zip(wrappers, arrays, sizes, strict=True):
        wrapper.__dict__ = {**like.__dict__, "data": array, "canvas_size": size}
    return wrappers
