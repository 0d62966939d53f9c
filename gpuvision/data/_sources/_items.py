"""Finding the files in a data set's items."""

import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._base._errors import DecodeError
from ..._base._folders import has_image_name
from ..._decode._encoded import EncodedBatch, EncodedImage, FetchedImage, ReadBatch
from ..._decode._files import read_files
from ..._decode._modes import ImageReadMode
from ..._record._pending import Kind, is_pil, kind_of
from ..._record._sample import flatten
from ...tv_tensors import Mask
from .._storage._remote import Remote
from .._storage._urls import as_local, is_url

FILE = str | bytes | os.PathLike
_MASK_NAMES = ("mask", "annotation", "seg", "label")


def is_image_key(key: Any) -> bool:
    return isinstance(key, str) and (key.lower() in ("image", "img") or has_image_name(f".{key}"))


def is_mask_name(name: str) -> bool:
    return any(word in name.lower() for word in _MASK_NAMES)


def _is_undecoded(value: Any) -> bool:
    """Hugging Face gives this for an image that it has not decoded."""
    return type(value) is dict and value.keys() == {"bytes", "path"}


def _has_image(item: Any, fewest_dimensions: int) -> bool:
    return any(
        kind is Kind.IMAGE or (kind is Kind.ARRAY and len(getattr(leaf, "shape", "HWC")) >= fewest_dimensions)
        for leaf in flatten(item)[0]
        for kind in [kind_of(leaf)]
    )


def image_at(file: Any, remote: Remote) -> EncodedImage:
    file = as_local(file) if isinstance(file, str) else file
    return FetchedImage(file, remote.fetch) if is_url(file) else EncodedImage(file)


def images_at(files: Sequence[Any], remote: Remote) -> EncodedBatch:
    """Those that are URLs are fetched now, together."""
    kinds = set(map(type, files))
    paths = files if kinds == {str} else [f for f in files if isinstance(f, str)] if kinds - {bytes} else ()
    if "://" not in "\0".join(paths):
        return EncodedBatch(files)
    names = [None if isinstance(file, bytes) else as_local(os.fsdecode(file)) for file in files]
    items: list[Any] = [name or file for name, file in zip(names, files, strict=True)]
    rows, errors = [row for row, item in enumerate(items) if is_url(item)], dict[int, Exception]()
    for row, result in zip(rows, remote.fetch_all([items[row] for row in rows]) if rows else (), strict=True):
        items[row] = b"" if isinstance(result, Exception) else result
        errors |= {row: result} if isinstance(result, Exception) else {}
    read = read_files(items, names.__getitem__, ImageReadMode.RGB.value, True, False)
    read.errors.update(errors)
    return ReadBatch(read, True)


class ItemConverter(NamedTuple):
    """Turns the files in a source's items into encoded images, and applies the loader's `columns`.

    `finds_paths` is false if the pipeline starts with the user's own code, which may open the files itself. Then only
    the paths of a plain list are turned.
    """

    columns: Mapping[Any, Callable[[Any], Any]] | None = None
    remote: Remote = Remote()
    finds_paths: bool = True

    def with_images(self, item: Any, is_listed: bool = False) -> Any:
        """The item with its files as encoded images. In one that `is_listed`, a leading string is always a file."""
        if self.columns:
            item = self._converted(item, self.columns)
        if type(item) is dict:
            return self._row_with_images(item)
        is_sequence = type(item) in (tuple, list) and len(item) > 0
        first = item[0] if is_sequence else item
        if not isinstance(first, FILE) or (is_sequence and 0 in (self.columns or ())):
            return item
        if not (is_listed or (self.finds_paths and not _has_image(item, 2))):
            return item
        return (image_at(first, self.remote), *item[1:]) if is_sequence else image_at(first, self.remote)

    def _converted(self, item: Any, columns: Mapping[Any, Callable[[Any], Any]]) -> Any:
        is_row = isinstance(item, Mapping)
        values: Any = dict(item) if is_row else dict(enumerate(item)) if isinstance(item, tuple | list) else {}
        if missing := [key for key in columns if key not in values]:
            raise ValueError(f"columns names {missing}, but the item has {list(values)}; choose among those")
        values |= {key: self._convert(values[key], convert) for key, convert in columns.items()}
        return values if is_row else getattr(item, "_make", tuple)(values.values())

    def _convert(self, value: Any, convert: Callable[[Any], Any]) -> Any:
        value = self._as_images(value)
        is_mask = isinstance(convert, type) and issubclass(convert, Mask)
        if not is_mask and convert is not EncodedImage:
            return convert(value)
        if value is None:
            raise DecodeError("an image or a mask of this row is null; remove the row")
        if type(value) is list and value and all(isinstance(v, FILE | EncodedImage) or is_pil(v) for v in value):
            return [self._convert(each, convert) for each in value]
        value = image_at(value, self.remote) if isinstance(value, FILE) else value
        if not is_mask or isinstance(value, Mask):
            return value
        if is_pil(value):  # As a file's is: (H, W), and in NumPy whatever else is imported.
            return Mask(_classes_of(value))
        return Mask(np.asarray(value) if type(value) is list else value)

    def _as_images(self, value: Any) -> Any:
        if _is_undecoded(value):
            return image_at(value["bytes"] or value["path"] or b"", self.remote)
        if type(value) is list and value and all(map(_is_undecoded, value)):
            return list(map(self._as_images, value))
        return value

    def _row_with_images(self, row: dict[Any, Any]) -> dict[Any, Any]:
        row = {key: self._as_images(value) for key, value in row.items()}
        nulls = [key for key, value in row.items() if value is None and is_image_key(key)]
        if nulls and self.finds_paths and not _has_image(row, 3):
            raise DecodeError(f"the row's {nulls[0]!r} is null; remove the row")
        free = {key: value for key, value in row.items() if key not in (self.columns or ())}
        if self.finds_paths and (files := [key for key, value in free.items() if isinstance(value, FILE)]):
            row |= {key: image_at(row[key], self.remote) for key in _image_keys(row, files)}
        warn_of_masks([key for key, value in row.items() if isinstance(value, EncodedImage)], self.columns or ())
        return row


def warn_of_masks(images: Sequence[Any], declared: Collection[Any]) -> None:
    """`images` are the keys of a row's image files."""
    for key in images if len(images) > 1 else ():
        if key not in declared and is_mask_name(str(key)):
            warnings.warn(
                f"{key!r} is taken for a colour image, so its values will be blended. If it is a mask, pass "
                f"columns={{{key!r}: tv_tensors.Mask}}; if not, columns={{{key!r}: io.EncodedImage}}",
                stacklevel=1,
            )


def _image_keys(row: dict[Any, Any], files: list[Any]) -> list[Any]:
    """The key of the image's file, among `files`, if the row has no image yet."""
    named = [key for key in files if is_image_key(key)]
    if _has_image(row, 3 if named else 2):
        return []
    found = named or [k for k in files if not isinstance(row[k], str) or has_image_name(row[k].partition("?")[0])]
    if len(found) > 1 and "image" not in found:
        raise ValueError(f"any of {found} could be the image; say which with columns={{{found[0]!r}: io.EncodedImage}}")
    return ["image"] if "image" in found else found


def _classes_of(image: Any) -> np.ndarray:
    pixels = np.array(image, np.uint8 if image.mode == "1" else None)
    if pixels.ndim == 3 and pixels.shape[2] > 2 and (pixels[..., 1:3] != pixels[..., :1]).any():
        raise ValueError("this mask is in colour, so its classes are unknown; save it as gray or with a palette")
    return np.ascontiguousarray(pixels if pixels.ndim == 2 else pixels[..., 0], pixels.dtype.newbyteorder("="))
