"""Images with annotations in COCO's JSON format."""

import difflib
import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

import numpy as np

from ..._base._errors import DecodeError
from ..._decode._disk import read_bytes
from ..._decode._encoded import EncodedBatch, EncodedImage, ReadBatch, named_bytes
from ...interop._eager import eager
from ...tv_tensors import BoundingBoxes, KeyPoints, Mask
from ._annotated import checked_keys, orient, split_rows, wrap_boxes
from ._coco_objects import (
    box_of,
    boxes_of,
    count_keypoints,
    filled_in,
    flip_order,
    keypoints_of,
    mask_of,
    mask_tools,
    rotation_of,
)

_KEYS = ("image_id", "boxes", "masks", "labels", "area", "iscrowd", "keypoints", "visibility")
_PER_OBJECT = (*_KEYS[3:], "difficult", "truncated")  # `Voc` has the last two, and uses `Coco.per_object` too.
_OPTIONAL = {"masks": "segmentation", "keypoints": "keypoints"}


class Coco:
    """A data set in COCO's JSON format.

    Each item is `(EncodedImage, target)`, where the target is a dict of NumPy arrays. The items are in the order of the
    file's "images".

    Args:
        root: the folder that the file names start from.
        annotations: the path of the JSON file.
        target_keys: any of "image_id", "boxes" (upright XYXY, clipped to the image), "labels" (category ids),
            "masks" (which need pycocotools), "keypoints" (N, K, 2), "visibility" (N, K), "area" and "iscrowd".
        crowds: whether to keep crowd regions, which training leaves out.
        apply_exif_orientation: whether the annotations are on the image as it is displayed. By default the size that
            they give decides.

    Attributes:
        ids: each item's image id.
        categories: the name of each label. If the category ids are not numbers, the labels count them from 1.
        flip_idx: the order of the keypoints after a flip, from names such as "left_eye", or None if the names do not
            tell it. Give it to a flip or a recipe as `flip_index`.
    """

    __module__ = "gpuvision.data"

    _named_keypoints: Mapping[str, int] = {}  # each category's count. The first release's pickles lack it.
    flip_idx: list[int] | None = None

    def __init__(
        self,
        root: str | os.PathLike[str],
        annotations: str | os.PathLike[str],
        target_keys: Iterable[str] = ("image_id", "boxes", "labels"),
        *,
        crowds: bool = False,
        apply_exif_orientation: bool | None = None,
    ) -> None:
        self.root, self.target_keys = os.fsdecode(root), checked_keys(target_keys, _KEYS)
        self.apply_exif_orientation = apply_exif_orientation
        if not os.path.isdir(self.root):
            raise FileNotFoundError(f"{self.root!r} is not a folder; give the folder of images, then the JSON file")
        if "masks" in self.target_keys:
            mask_tools()
        try:
            with open(annotations, "rb") as file:
                self._index(json.load(file), crowds)  # From bytes, it takes a BOM and UTF-16.
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"{os.fsdecode(annotations)!r} is not a valid COCO annotation file: {cause}") from error

    def _index(self, content: Any, crowds: bool) -> None:
        if not isinstance(content, dict):
            raise ValueError("it holds a list, as a file of results does")
        self._images = content["images"]
        self.ids = [_checked_id(image["id"], "an image's id") for image in self._images]
        self._names = [
            (image.get("file_name") or "/".join(image["coco_url"].split("/")[-2:])).replace("\\", "/")
            for image in self._images
        ]
        self._objects: dict[str, list[Any]] = {str(name): [] for name in self.ids}
        if len(self._objects) < len(self.ids):
            raise ValueError("two images have the same id, so their objects cannot be told apart")
        annotations, categories = _annotations_in(content), content.get("categories") or []
        self._index_categories(categories, annotations)
        strays, left_out = set(), []
        for each in annotations:
            name = each["image_id"]
            own = self._objects.get(str(name if type(name) is int else _checked_id(name, "an annotation's image_id")))
            if own is None:  # A subset often keeps all the annotations.
                strays.add(_as_id(name))
            elif not _is_crowd(each) or crowds:
                own.append(each)
            else:
                left_out.append(each)
        self._check_strays(strays, {str(_as_id(each["image_id"])) for each in annotations} if strays else set())
        self._warn_of_crowds(left_out)
        self._optional_keys = [
            k for k, field in _OPTIONAL.items() if any(filled_in(e, field) for e in annotations[:1000])
        ]
        self._keypoints = 0
        if {"keypoints", "visibility"} & set(self.target_keys):
            if annotations and not any("keypoints" in each for each in annotations):
                raise ValueError("no annotation has 'keypoints'; leave them out of target_keys")
            self._keypoints = max((count_keypoints(each, self._named_for(each)) for each in annotations), default=0)
        for each in () if "masks" in self.target_keys else annotations:
            if type(box := each.get("bbox")) is list and box and not ("attributes" in each and rotation_of(each)):
                each.pop("segmentation", None)  # It is most of the file's memory.

    def _index_categories(self, categories: list[Any], annotations: list[Any]) -> None:
        listed = {str(_checked_id(each["id"], "a category's id")): each for each in categories}
        if len(listed) < len(categories) and any(
            listed[str(_as_id(c["id"]))].get("name") != c.get("name") for c in categories
        ):
            raise ValueError("two categories have the same id, so their objects cannot be told apart")
        ids = (each["category_id"] for each in annotations)
        used = {
            str(name)
            for name in map(_as_id, {name for name in ids if type(name) in (int, float, str)})
            if name is not None
        }
        if len(set(map(_is_number, listed))) > 1:
            odd = next(key for key in listed if not _is_number(key))
            raise ValueError(f"the category id {odd!r} is not a number, as others are; give it one")
        are_numbers = any(map(_is_number, listed or used))
        # An id of the other kind is one image's error, and must not renumber the rest.
        unlisted = sorted(key for key in used - listed.keys() if _is_number(key) == are_numbers)
        names = {key: each.get("name", key) for key, each in listed.items()} | {key: key for key in unlisted}
        self._labels = {key: int(key) if are_numbers else k for k, key in enumerate(names, 1)}
        self.categories = {self._labels[key]: name for key, name in names.items()}
        self._named_keypoints = {key: len(filled_in(each, "keypoints") or ()) for key, each in listed.items()}
        orders = [flip_order(names) for each in categories if (names := filled_in(each, "keypoints"))]
        self.flip_idx = orders[0] if orders and orders.count(orders[0]) == len(orders) else None

    def _check_strays(self, strays: set[Any], named: set[str]) -> None:
        """`strays` are the image ids that annotations have and images do not, and `named` all that annotations have."""
        if not strays or not self.ids:
            return
        spellings = {_as_number(name): name for name in self.ids}
        for name in strays:
            if (number := _as_number(name)) is not None and number in spellings:
                raise ValueError(f"an annotation has the image_id {name!r}, and an image the id {spellings[number]!r}")
        if named.isdisjoint(self._objects):
            raise ValueError(
                f"no annotation matches an image: they have image ids such as {min(strays, key=str)!r}, and the images "
                f"such as {self.ids[0]!r}"
            )

    def _warn_of_crowds(self, left_out: list[Any]) -> None:
        if left_out and not any(self._objects.values()):
            problem = f"all {len(left_out):,} objects are marked iscrowd and left out, so the data set has none"
        elif any("attributes" in each for each in left_out):
            problem = f"{len(left_out):,} objects are marked iscrowd and left out"
        else:
            return
        warnings.warn(f"{problem}. CVAT marks every brush mask so; pass crowds=True to keep them", stacklevel=4)

    def _named_for(self, annotation: Any) -> int:
        return self._named_keypoints.get(str(_as_id(annotation["category_id"])), 0)

    def _label_of(self, annotation: Any) -> int:
        if (name := _as_id(annotation["category_id"])) is None or str(name) not in self._labels:
            raise ValueError(f"has {annotation['category_id']!r} for a category_id, unlike the others")
        return self._labels[str(name)]

    @staticmethod
    def per_object(sample: Any) -> tuple[Any, ...]:
        """Find all the arrays that must be dropped along with a box. Pass this function as a `labels_getter`.

        Args:
            sample: an item of the data set.
        """
        return tuple(sample[1][key] for key in _PER_OBJECT if key in sample[1])

    def __len__(self) -> int:
        return len(self.ids)

    @eager
    def __getitem__(self, index: int) -> tuple[EncodedImage, dict[str, Any]]:
        path = os.path.join(self.root, self._names[index])
        image = named_bytes(read_bytes(path), path)
        try:
            orient(image, _stated_size(self._images[index]), self.apply_exif_orientation)
            objects, size = self._objects[str(self.ids[index])], (image.height, image.width)
            return image, {
                key: self.ids[index] if key == "image_id" else self._column(key, objects, size)
                for key in self.target_keys
            }
        except DecodeError:
            raise
        except (ValueError, TypeError, OverflowError) as error:
            raise DecodeError(f"its annotations do not fit: {error}", path) from error

    @eager
    def read_batch(self, indices: Sequence[int]) -> tuple[EncodedBatch, dict[str, list[Any]]] | None:
        """Return a batch's files and a list for each target key, or None if an item is unusual and must be read alone.

        Args:
            indices: the indices of a batch's items.
        """
        files = EncodedBatch(self._paths(list(map(self._names.__getitem__, indices))))._files()
        sizes = list(zip(*files.displayed_sizes().tolist(), strict=True))
        stated = [(entry.get("height"), entry.get("width")) for entry in map(self._images.__getitem__, indices)]
        is_sized = stated == sizes or set(stated) == {(None, None)}
        if files.errors or not is_sized or (files.orientations > 1).any():
            return None
        ids = list(map(self.ids.__getitem__, indices))
        objects = list(map(self._objects.__getitem__, map(str, ids)))
        try:
            columns = {
                key: ids if key == "image_id" else self._columns(key, objects, sizes) for key in self.target_keys
            }
        except (KeyError, ValueError, TypeError, OverflowError):  # Item by item, the error finds its annotation.
            return None
        return (ReadBatch(files, True), columns) if columns else None

    def _paths(self, names: list[str]) -> list[str]:
        """Joined as `os.path.join` would, which is slow."""
        folder = os.path.join(self.root, "")
        return [os.path.join(folder, name) if name[:1] == "/" or ":" in name else folder + name for name in names]

    def _columns(self, key: str, objects: list[list[Any]], sizes: list[Any]) -> list[Any]:
        """`_column` of each image. Tidy boxes and labels take no Python for each."""
        if key not in ("boxes", "labels"):
            return list(map(self._column, repeat(key), objects, sizes))
        counts, annotations = list(map(len, objects)), list(chain.from_iterable(objects))
        if key == "labels":
            labels = map(self._labels.__getitem__, map(str, map(itemgetter("category_id"), annotations)))
            return split_rows(np.fromiter(labels, np.int64), counts)
        corners = _corners(boxes_of(annotations), np.repeat(sizes, counts, 0))
        return wrap_boxes(split_rows(corners, counts), sizes)

    def _column(self, key: str, objects: list[Any], size: tuple[int, int]) -> Any:
        if key == "labels":
            return np.array(_each(self._label_of, objects), np.int64)
        if key == "iscrowd":
            return np.array(_each(_is_crowd, objects), np.int64)
        if key == "area":
            return np.array(_each(lambda each: _area_of(each, size), objects), np.float32)
        if key == "masks":
            masks = np.empty((len(objects), *size), np.uint8)
            rows = iter(masks)
            _each(lambda each: np.copyto(next(rows), mask_of(each, size)), objects)
            return Mask(masks)
        if key == "boxes":
            boxes = _each(lambda each: box_of(each, size), objects)
            return BoundingBoxes(_corners(boxes, size), format="XYXY", canvas_size=size)
        points = np.zeros((len(objects), self._keypoints, 3), np.float32)
        for row, own in zip(
            points, _each(lambda each: keypoints_of(each, self._named_for(each)), objects), strict=True
        ):
            row[: len(own)] = own
        return KeyPoints(points[..., :2].copy(), canvas_size=size) if key == "keypoints" else points[..., 2].astype(int)

    def __repr__(self) -> str:
        return f"Coco({self.root!r}, {len(self)} images)"


def _corners(boxes: Any, sizes: Any) -> np.ndarray:
    """XYWH boxes as XYXY, clipped to one (height, width) or to one for each."""
    corners = np.array(boxes, np.float32).reshape(len(boxes), 4)
    corners[:, 2:] += corners[:, :2]
    return corners.clip(0, np.tile(np.array(sizes, np.float32)[..., ::-1], 2))


def _stated_size(entry: dict[str, Any]) -> tuple[int, int] | None:
    is_stated = filled_in(entry, "height") and filled_in(entry, "width")
    return (int(entry["height"]), int(entry["width"])) if is_stated else None


def _each(value_of: Callable[[Any], Any], objects: list[Any]) -> list[Any]:
    values: list[Any] = []
    try:
        values += map(value_of, objects)
    except ValueError as error:
        raise ValueError(
            f"annotation {objects[len(values)].get('id', f'{len(values)} of this image')} {error}"
        ) from None
    return values


def _as_id(value: Any) -> int | str | None:
    """pandas writes 1 as 1.0. None if it is no id, or a float so large that it has lost digits."""
    if type(value) is float:
        return int(value) if value.is_integer() and abs(value) < 2**53 else None
    if type(value) is str and value.endswith(".0") and _is_number(value[:-2]):
        return value[:-2]
    return value if type(value) in (int, str) else None


def _checked_id(value: Any, name: str) -> int | str:
    if (found := _as_id(value)) is None:
        raise ValueError(f"{name} is {value!r}, and not a whole number or a string")
    return found


def _is_number(text: str) -> bool:
    return text.removeprefix("-").isdecimal()


def _as_number(name: int | str) -> int | None:
    return int(name) if _is_number(str(name).strip()) else None


def _is_crowd(annotation: Any) -> int:
    return int(filled_in(annotation, "iscrowd") or 0)


def _area_of(annotation: Any, size: tuple[int, int]) -> float:
    area = filled_in(annotation, "area")
    if area is not None and not 0 <= float(area) < 1e30:
        raise ValueError(f"has the area {area}")
    return float(np.prod(box_of({**annotation, "attributes": None}, size)[2:]) if area is None else area)


def _annotations_in(content: dict[str, Any]) -> list[Any]:
    """The list of annotations. A test set has none, but ones that are only misplaced are an error."""
    if not content.get("annotations"):
        for key, value in content.items():
            has_objects = isinstance(value, list) and value and isinstance(value[0], dict) and "image_id" in value[0]
            if has_objects or (value and difflib.get_close_matches(key.lower(), ["annotations"], cutoff=0.8)):
                raise ValueError(f"its objects are under {key!r}; rename that to 'annotations'")
        if any(image.keys() & {"annotations", "objects", "bbox"} for image in content["images"]):
            raise ValueError("its objects are inside its images; move them to a list of 'annotations'")
    return content.get("annotations") or []
