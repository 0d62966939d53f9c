"""Finding the files in a data set's items."""

import numbers
import os
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base._errors import DecodeError, warn_of_guess
from .._base._folders import has_image_name
from .._decode._encoded import EncodedBatch, EncodedImage
from .._record._image_leaves import leaf_name, named_as_pixels, possible_images, shape_of
from .._record._pending import Kind, is_pil, kind_of
from .._record._sample import flatten
from ..tv_tensors import Mask

FILE = str | bytes | os.PathLike
_IS_WHOLE = re.compile(r"[/\\]|[a-zA-Z]:[/\\]|[\w:+.-]+://").match  # an absolute path or a URL
_MASK_NAMES = ("mask", "annotation", "seg", "label")


def is_image_key(key: Any) -> bool:
    return isinstance(key, str) and (key.lower() in ("image", "img") or has_image_name(f".{key}"))


def is_mask_name(name: str) -> bool:
    return any(word in name.lower() for word in _MASK_NAMES)


def is_undecoded(value: Any) -> bool:
    """Hugging Face gives this for an image that it has not decoded."""
    is_pair = type(value) is dict and value.keys() == {"bytes", "path"}
    return is_pair and not isinstance(value["bytes"], numbers.Number)  # A file's size is only metadata.


def file_in(undecoded: dict[str, Any]) -> Any:
    return undecoded["bytes"] or undecoded["path"] or b""


def _has_image(item: Any, fewest_dimensions: int) -> bool:
    return any(
        kind is Kind.IMAGE or (kind is Kind.ARRAY and len(getattr(leaf, "shape", "HWC")) >= fewest_dimensions)
        for leaf in flatten(item)[0]
        for kind in [kind_of(leaf)]
    )


def check_columns(columns: Any) -> None:
    if columns is not None and not (isinstance(columns, Mapping) and all(map(callable, columns.values()))):
        raise ValueError("columns says what to make of an item's entries, as in {'annotation': tv_tensors.Mask}")


class FileOpener:
    """Makes encoded images of files' bytes and of local paths. Relative paths start from `root`, if there is one."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self.root = None if root is None else os.path.join(os.path.expanduser(os.fsdecode(root)), "")
        if self.root and "://" not in self.root and not os.path.isdir(self.root):
            raise FileNotFoundError(f"root must be the folder that the files' names start from, got {root!r}")

    def image(self, file: Any) -> EncodedImage:
        return EncodedImage(self._located([file])[0])

    def images(self, files: Sequence[Any]) -> EncodedBatch:
        return EncodedBatch(self._located(files))

    def _located(self, files: Sequence[Any]) -> Sequence[Any]:
        """Joined as `os.path.join` would, which is slow."""
        if (root := self.root) is None:
            return files
        names = [file if isinstance(file, bytes) else os.fspath(file) for file in files]
        return [name if isinstance(name, bytes) or _IS_WHOLE(name) else root + name for name in names]


class ItemConverter(NamedTuple):
    """Turns the files in a source's items into encoded images, and applies the user's `columns`.

    `finds_paths` is false if the pipeline starts with the user's own code, which may open the files itself. Then only
    the paths of a plain list are turned. If the pipeline `takes_any_number` of images, an item may have a list of
    files in place of one, or a null.
    """

    columns: Mapping[Any, Callable[[Any], Any]] | None = None
    opener: FileOpener = FileOpener()
    finds_paths: bool = True
    takes_any_number: bool = False

    def with_images(self, item: Any, is_listed: bool = False) -> Any:
        """The item with its files as encoded images. In one that `is_listed`, a leading string is always a file."""
        if self.columns:
            item = self._converted(item, self.columns)
        if type(item) is dict:
            return self._row_with_images(item)
        is_sequence = type(item) in (tuple, list) and len(item) > 0
        first = item[0] if is_sequence else item
        if self._is_file_list(item) and all(
            not isinstance(f, str) or has_image_name(f.partition("?")[0]) for f in item
        ):
            return list(map(self.opener.image, item))
        if is_sequence and self._is_file_list(first):
            return (list(map(self.opener.image, first)), *item[1:])
        if not isinstance(first, FILE) or (is_sequence and 0 in (self.columns or ())):
            return item
        if not (is_listed or (self.finds_paths and not _has_image(item, 2))):
            return item
        return (self.opener.image(first), *item[1:]) if is_sequence else self.opener.image(first)

    def _is_file_list(self, value: Any) -> bool:
        is_list = self.takes_any_number and self.finds_paths and type(value) is list
        return is_list and bool(value) and all(isinstance(each, FILE) for each in value)

    def _converted(self, item: Any, columns: Mapping[Any, Callable[[Any], Any]]) -> Any:
        is_row = isinstance(item, Mapping)
        values: Any = dict(item) if is_row else dict(enumerate(item)) if isinstance(item, tuple | list) else {}
        if missing := [key for key in columns if key not in values]:
            raise ValueError(f"columns names {missing}, but the item has {list(values)}; choose among those")
        values |= {key: self._convert(values[key], convert) for key, convert in columns.items()}
        return values if is_row else getattr(item, "_make", tuple)(values.values())

    def _convert(self, value: Any, convert: Callable[[Any], Any]) -> Any:
        value = self.as_images(value)
        is_mask = isinstance(convert, type) and issubclass(convert, Mask)
        if not is_mask and convert is not EncodedImage:
            return convert(value)
        if value is None and self.takes_any_number and not is_mask:
            return None
        if value is None:
            raise DecodeError("an image or a mask of this row is null; remove the row")
        if type(value) is list and value and all(isinstance(v, FILE | EncodedImage) or is_pil(v) for v in value):
            return [self._convert(each, convert) for each in value]
        value = self.opener.image(value) if isinstance(value, FILE) else value
        if not is_mask or isinstance(value, Mask):
            return value
        if is_pil(value):  # As a file's is: (H, W), and in NumPy whatever else is imported.
            return Mask(_classes_of(value))
        return Mask(np.asarray(value) if type(value) is list else value)

    def as_images(self, value: Any) -> Any:
        """Hugging Face's undecoded image, or a list of them, as encoded images. Any other value stays as it is."""
        if is_undecoded(value):
            return self.opener.image(file_in(value))
        if type(value) is list and value and all(map(is_undecoded, value)):
            return list(map(self.as_images, value))
        return value

    def _row_with_images(self, row: dict[Any, Any]) -> dict[Any, Any]:
        row = {key: self.as_images(value) for key, value in row.items()}
        nulls = [key for key, value in row.items() if value is None and is_image_key(key)]
        if nulls and self.finds_paths and not self.takes_any_number and not _has_image(row, 3):
            raise DecodeError(f"the row's {nulls[0]!r} is null; remove the row")
        free = {key: value for key, value in row.items() if key not in (self.columns or ())}
        if self.takes_any_number and (named := [key for key in free if is_image_key(str(key).removesuffix("s"))]):
            free = {key: free[key] for key in named}  # So a text that ends in a file's name stays text.
            row |= {key: list(map(self.opener.image, free[key])) for key in named if self._is_file_list(free[key])}
        if self.finds_paths and (files := [key for key, value in free.items() if isinstance(value, FILE)]):
            row |= {key: self.opener.image(row[key]) for key in image_keys(row, files)}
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


def image_keys(row: dict[Any, Any], files: list[Any]) -> list[Any]:
    """The key of the image's file, among `files`, if the row has no image yet."""
    named = [key for key in files if is_image_key(key)]
    if _has_image(row, 2) and (not named or _outranks_file(row, named[0])):
        return []
    found = named or [k for k in files if not isinstance(row[k], str) or has_image_name(row[k].partition("?")[0])]
    if len(found) > 1 and "image" not in found:
        raise ValueError(f"any of {found} could be the image; say which with columns={{{found[0]!r}: io.EncodedImage}}")
    return ["image"] if "image" in found else found


def _outranks_file(row: dict[Any, Any], file: Any) -> bool:
    """Whether the row's image is one that it holds in memory, though it has a `file` whose key calls it the image."""
    leaves, structure = flatten(row)
    kinds = list(map(kind_of, leaves))
    if Kind.IMAGE in kinds:
        return True
    arrays, stated = possible_images(leaves, structure, kinds), named_as_pixels(structure)
    if not stated.isdisjoint(arrays):
        return True
    if deep := [i for i in arrays if len(shape_of(leaves[i])) > 2]:
        warn_of_guess(
            f"{leaf_name(structure, deep[0])} is taken for the image, and {file!r} stays a file's name. If that file "
            f"is the image, pass columns={{{file!r}: io.EncodedImage}}; if not, wrap the array in tv_tensors.Image"
        )
    return bool(deep)


def _classes_of(image: Any) -> np.ndarray:
    pixels = np.array(image, np.uint8 if image.mode == "1" else None)
    if pixels.ndim == 3 and pixels.shape[2] > 2 and (pixels[..., 1:3] != pixels[..., :1]).any():
        raise ValueError("this mask is in colour, so its classes are unknown; save it as gray or with a palette")
    return np.ascontiguousarray(pixels if pixels.ndim == 2 else pixels[..., 0], pixels.dtype.newbyteorder("="))
