"""A data set in YOLO's format: a YAML file, and a text file of objects for each photo."""

import os
import re
import warnings
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import numpy as np

from ..._base._errors import DecodeError
from ..._base._folders import find_files
from ...tv_tensors import KeyPoints, Mask
from ._annotated import AnnotatedImages, Size, checked_keys, far_corners, split_rows, wrap_boxes
from ._coco import Coco
from ._coco_objects import mask_of, mask_tools
from ._yolo_config import YoloConfig
from ._yolo_labels import LabelParser, Labels

_KEYS = ("image_id", "boxes", "labels", "masks", "keypoints", "visibility", "area", "iscrowd")
_LAST_IMAGES_FOLDER = re.compile(r"(.*[/\\])(?:images|Images|JPEGImages)([/\\].*)", re.DOTALL)


class Yolo(AnnotatedImages):
    """One split of a data set in YOLO's format, as Ultralytics, Roboflow and CVAT write it. It needs PyYAML.

    Each item is `(EncodedImage, target)`, with a target in pixels as `Coco` gives it. A photo's label file is at the
    same path under "labels" as the photo is under "images", or else beside the photo. A photo with none is background,
    and has no objects. Each label file is read once, when it is first needed.

    Args:
        data_yaml: the path of the data set's YAML file.
        split: "train", "val", "test", or any other key of that file which names photos.
        target_keys: any of "image_id" (the item's index), "boxes" (XYXY, clipped to the image; for a polygon, the box
            around it), "labels" (from 0), "masks" (from polygons; they need pycocotools), "keypoints" (N, K, 2),
            "visibility" (N, K), "area" (of the box) and "iscrowd" (always 0).
        apply_exif_orientation: whether the labels are on the image as it is displayed, as they are for Ultralytics.

    Attributes:
        classes: the name of each label, as a list.
        flip_idx: the order of the keypoints after a flip, or None. Give it to a flip or a recipe as `flip_index`.
        paths: each item's photo.
    """

    __module__ = "gpuvision.data"

    per_object = staticmethod(Coco.per_object)

    def __init__(
        self,
        data_yaml: str | os.PathLike[str],
        split: str = "train",
        target_keys: Iterable[str] = ("image_id", "boxes", "labels"),
        *,
        apply_exif_orientation: bool = True,
    ) -> None:
        self.data_yaml, self.split = os.path.expanduser(os.fsdecode(data_yaml)), split
        self.target_keys, self.apply_exif_orientation = checked_keys(target_keys, _KEYS), bool(apply_exif_orientation)
        config = YoloConfig(self.data_yaml)
        self.classes, self.flip_idx, shape = config.classes(), config.flip_order(), config.keypoint_shape()
        if shape is None and {"keypoints", "visibility"} & set(self.target_keys):
            raise ValueError(f"{self.data_yaml!r} has no kpt_shape; add it, or leave keypoints out of target_keys")
        if "masks" in self.target_keys:
            if shape is not None:
                raise ValueError(f"{self.data_yaml!r} has keypoints and no polygons; leave 'masks' out of target_keys")
            mask_tools()
        self._parser = LabelParser(len(self.classes), shape, "masks" in self.target_keys)
        self.paths, self._label_files = [], list[str | None]()
        for place, photos in config.photos_of(split).items():
            self.paths += photos
            self._label_files += _label_files_of(photos, place)
        self._read_so_far: list[Labels | None] = [None] * len(self.paths)

    def _objects_of(self, index: int) -> Labels:
        if (objects := self._read_so_far[index]) is None:
            objects = self._read_so_far[index] = self._parser.read(self._label_files[index])
        return objects

    def _column(self, key: str, objects: list[Labels], sizes: list[Size]) -> list[Any]:
        if key == "masks":
            return list(map(_masks_of, objects, sizes))
        counts = list(map(len, map(attrgetter("lines"), objects)))
        field = {"boxes": "corners", "area": "corners", "visibility": "keypoints", "iscrowd": "labels"}.get(key, key)
        rows = np.concatenate(list(map(attrgetter(field), objects)))
        if field == "labels":
            return split_rows(rows if key == "labels" else np.zeros_like(rows), counts)
        if key == "visibility":
            return split_rows(rows[..., 2].astype(np.int64), counts)
        scales = far_corners(sizes, counts)
        if key == "keypoints":
            points = split_rows((rows[..., :2] * scales[:, None, :2]).astype(np.float32), counts)
            return [KeyPoints(own, canvas_size=size) for own, size in zip(points, sizes, strict=True)]
        corners = (rows.clip(0, 1) * scales).astype(np.float32)
        if key == "area":
            return split_rows((corners[:, 2:] - corners[:, :2]).prod(1), counts)
        return wrap_boxes(split_rows(corners, counts), sizes)

    def __repr__(self) -> str:
        return f"Yolo({self.data_yaml!r}, {self.split!r}, {len(self)} images in {len(self.classes)} classes)"


def _masks_of(objects: Labels, size: Size) -> Mask:
    masks = np.empty((len(objects.lines), *size), np.uint8)
    for mask, line, polygon in zip(masks, objects.lines, objects.polygons, strict=True):
        if polygon is None:
            raise DecodeError(f"line {line} has a box and no polygon; leave 'masks' out of target_keys", objects.path)
        try:
            mask[:] = mask_of({"segmentation": [(polygon * size[::-1]).ravel().tolist()]}, size)
        except ValueError as error:
            raise DecodeError(f"line {line} {error}", objects.path) from None
    return Mask(masks)


def _under_labels(path: str) -> str:
    return _LAST_IMAGES_FOLDER.sub(r"\1labels\2", path)


def _label_files_of(photos: list[str], place: str) -> list[str | None]:
    """None for a photo that has none. Misplaced labels look the same, so it warns of any sign of those."""
    beside = [os.path.splitext(photo)[0] + ".txt" for photo in photos]
    apart = list(map(_under_labels, beside))
    files, folder = (apart, _under_labels(place + os.sep)) if any(map(os.path.lexists, apart)) else (beside, place)
    found = [file if os.path.lexists(file) else None for file in files]
    used = set(found) - {None}
    listed = find_files(folder, lambda path: path.lower().endswith(".txt")) if os.path.isdir(folder) else []
    if not used:
        _warn(f"no photo of {place!r} has a label file, so all are background; the first would be {apart[0]!r}")
    elif strays := [file for file in listed if file not in used and os.path.basename(file) != "classes.txt"]:
        _warn(f"{len(strays):,} label files, such as {strays[0]!r}, have no photo of the same name and are left out")
    owners: dict[str | None, str] = {}
    for file, photo in zip(found, photos, strict=True):
        if file is not None and owners.setdefault(file, photo) != photo:
            _warn(f"{owners[file]!r} and {photo!r} have the same name, so both get the objects of {file!r}")
            break
    return found


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)
