"""A data set in the format of Pascal VOC: an XML file of objects for each photo."""

import copy
import os
import warnings
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from ..._base._errors import DecodeError
from ..._base._folders import find_files, has_image_name
from ..._decode._disk import read_bytes
from ..._decode._encoded import EncodedImage
from ..._decode._files import Files
from ._annotated import (
    FURTHEST_OUT,
    AnnotatedImages,
    Size,
    checked_keys,
    far_corners,
    filled_lines,
    orient,
    split_rows,
    wrap_boxes,
)
from ._coco import Coco
from ._voc_xml import VocFile, read_voc_file

_KEYS = ("image_id", "boxes", "labels", "difficult", "truncated", "area", "iscrowd")


class Voc(AnnotatedImages):
    """A data set in the format of Pascal VOC, as labelImg, Roboflow and CVAT write it too.

    Each item is `(EncodedImage, target)`, with a target as `Coco` gives it. There is an item for each XML file, with
    the photo of the same name, or else the one that its <filename> names. Objects that are marked difficult are kept.
    The parts of an object, such as a person's hands, are not objects. All the XML files are read now.

    Args:
        images: the folder of photos.
        annotations: the folder of XML files, which may be the same.
        target_keys: any of "image_id" (the item's index), "boxes" (XYXY, clipped to the image), "labels" (places in
            `classes`), "difficult", "truncated", "area" (of the box) and "iscrowd" (always 0).
        image_set: a text file with the name of a photo on each line, such as "ImageSets/Main/val.txt", to take only
            those.
        classes: the classes' names, in the order of their labels. By default they are those of all the files in
            `annotations`, sorted. Give them if your splits have folders of their own, since one may lack a class.
        one_based: whether the first pixel is 1, as Pascal VOC defines it, so that 1 is taken from xmin and ymin. Pass
            False for files that count from 0, as CVAT's do.
        apply_exif_orientation: whether the boxes are on the image as it is displayed. By default <size> decides.

    Attributes:
        classes: the name of each label, as a list.
        paths: each item's photo.
    """

    __module__ = "gpuvision.data"

    per_object = staticmethod(Coco.per_object)

    def __init__(
        self,
        images: str | os.PathLike[str],
        annotations: str | os.PathLike[str],
        target_keys: Iterable[str] = ("image_id", "boxes", "labels", "difficult"),
        *,
        image_set: str | os.PathLike[str] | None = None,
        classes: Sequence[str] | None = None,
        one_based: bool = True,
        apply_exif_orientation: bool | None = None,
    ) -> None:
        self.images, self.annotations = (os.path.expanduser(os.fsdecode(each)) for each in (images, annotations))
        self.target_keys, self.apply_exif_orientation = checked_keys(target_keys, _KEYS), apply_exif_orientation
        for folder in (self.images, self.annotations):
            if not os.path.isdir(folder):
                raise FileNotFoundError(
                    f"{folder!r} is not a folder; give the folder of images, then that of XML files"
                )
        paths = find_files(self.annotations, lambda path: path.lower().endswith(".xml"))
        if not paths:
            raise FileNotFoundError(f"found no XML files in {self.annotations!r}; give the folder of images first")
        files = {_stem(path, self.annotations): _file_or_error(path, bool(one_based)) for path in paths}
        names = chain.from_iterable(file.names for file in files.values() if isinstance(file, VocFile))
        self.classes = sorted(set(names)) if classes is None else list(classes)
        self._labels = {name: label for label, name in enumerate(self.classes)}
        if isinstance(classes, str) or len(self._labels) < len(self.classes):
            raise ValueError(f"classes must be a list with each name once, got {classes!r}")
        stems = list(files) if image_set is None else _stems_in(os.fsdecode(image_set), files)
        photos = _Photos(self.images)
        self.paths, self._files = [], list[VocFile | DecodeError]()
        for stem in stems:
            path, file = photos.paired_with(stem, files[stem])
            self.paths.append(path)
            self._files.append(file)
        if not any(self.paths):
            raise FileNotFoundError(
                f"no XML file has a photo of its name in {self.images!r}; the first is {paths[0]!r}"
            )
        if image_set is None and (unused := sorted(photos.all - set(self.paths))):
            message = f"{len(unused):,} photos, such as {unused[0]!r}, have no XML file and are left out"
            warnings.warn(message, stacklevel=2)

    def _objects_of(self, index: int) -> VocFile:
        if isinstance(file := self._files[index], DecodeError):
            raise copy.copy(file)  # The loader writes the sample's index on it.
        if not all(map(self._labels.__contains__, file.names)):
            line, name = next(pair for pair in zip(file.lines, file.names, strict=True) if pair[1] not in self._labels)
            raise DecodeError(f"line {line}: this <object> is a {name!r}, which is not in classes; add it", file.path)
        return file

    def _orient(self, image: EncodedImage, objects: VocFile) -> None:
        try:
            orient(image, objects.size, self.apply_exif_orientation)
        except DecodeError:
            raise
        except ValueError as error:
            raise DecodeError(f"its annotations do not fit {image.path!r}: {error}", objects.path) from None

    def _are_oriented(self, files: Files, objects: list[VocFile], sizes: list[Size]) -> bool:
        pairs = set(zip(map(attrgetter("size"), objects), sizes, strict=True))
        return all(stated in (None, size) for stated, size in pairs) and not (files.orientations > 1).any()

    def _column(self, key: str, objects: list[VocFile], sizes: list[Size]) -> list[Any]:
        names = list(map(attrgetter("names"), objects))
        counts = list(map(len, names))
        if key == "labels":
            return split_rows(np.fromiter(map(self._labels.get, chain.from_iterable(names)), np.int64), counts)
        if key == "iscrowd":
            return split_rows(np.zeros(sum(counts), np.int64), counts)
        if key in ("difficult", "truncated"):
            return split_rows(np.concatenate(list(map(attrgetter(key), objects))), counts)
        corners = _clipped_corners(objects, far_corners(sizes, counts))
        if key == "area":
            return split_rows((corners[:, 2:] - corners[:, :2]).prod(1), counts)
        return wrap_boxes(split_rows(corners, counts), sizes)

    def __repr__(self) -> str:
        return f"Voc({self.images!r}, {len(self)} images in {len(self.classes)} classes)"


class _Photos:
    def __init__(self, folder: str) -> None:
        self._folder, self.all = folder, set(paths := find_files(folder))
        self._by_stem: dict[str, list[str]] = {}
        for path in paths:
            self._by_stem.setdefault(_stem(path, folder), []).append(path)

    def paired_with(self, stem: str, file: VocFile | DecodeError) -> tuple[str, VocFile | DecodeError]:
        """An XML file's photo, and the file or its error. <filename> counts least, since renaming leaves it stale."""
        found = self._by_stem.get(stem, [])
        if len(found) == 1 or isinstance(file, DecodeError):
            return found[0] if found else "", file
        name = file.photo_name.replace("\\", "/").rpartition("/")[2]
        if (named := os.path.join(self._folder, os.path.dirname(stem), name)) in (found or self.all):
            return named, file
        problem = f"its photo could be any of {found}" if found else f"{self._folder!r} has no photo of its name"
        return "", DecodeError(f"{problem}, and its <filename> is {file.photo_name!r}", file.path)


def _stem(path: str, folder: str) -> str:
    return os.path.splitext(path[len(os.path.join(folder, "")) :])[0]


def _file_or_error(path: str, one_based: bool) -> VocFile | DecodeError:
    """An unsound file costs only its own item, and only when that is asked for."""
    try:
        return read_voc_file(path, one_based)
    except DecodeError as error:
        return copy.copy(error)  # without its traceback


def _stems_in(image_set: str, files: dict[str, Any]) -> list[str]:
    stems = []
    for number, line in filled_lines(read_bytes(image_set), image_set):
        name = os.path.normpath(line.replace("\\", "/"))
        if (stem := os.path.splitext(name)[0] if name not in files and has_image_name(name) else name) not in files:
            raise ValueError(
                f"{image_set!r}, line {number}: there is no XML file for {line!r:.200}; each line must be one name, "
                "with nothing after it"
            )
        stems.append(stem)
    if not stems:
        raise ValueError(f"{image_set!r} is empty")
    return stems


def _clipped_corners(objects: list[VocFile], limits: np.ndarray) -> np.ndarray:
    corners = np.concatenate(list(map(attrgetter("corners"), objects)))
    clipped = corners.clip(0, limits)
    if len(far := (abs(corners - clipped) > FURTHEST_OUT * limits + 1).nonzero()[0]):
        path, line = [(file.path, line) for file in objects for line in file.lines][far[0]]
        width, height = limits[far[0], :2]
        raise DecodeError(
            f"line {line}: this box reaches far outside its photo of {height}x{width} pixels; if that was resized, "
            "scale the boxes too",
            path,
        )
    return clipped.astype(np.float32)
