"""Images with annotations in COCO's JSON format."""

import json
import os
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._errors import DecodeError
from .._internal import EncodedImage, header_of, named_bytes, read_bytes
from ..tv_tensors import BoundingBoxes, KeyPoints, Mask

_PER_OBJECT = ("labels", "area", "iscrowd", "keypoints", "visibility")
_KEYS = ("image_id", "boxes", "masks", *_PER_OBJECT)


class Coco:
    """Items are `(EncodedImage, target)`, in the order of the file's "images". The target's arrays are NumPy's.

    Args:
        root: the folder that the file names start from.
        target_keys: any of "image_id", "boxes" (XYXY, clipped to the image), "labels" (category ids), "masks" (which
            need pycocotools), "keypoints" (N, K, 2), "visibility" (N, K), "area" and "iscrowd".
        crowds: whether to keep crowd regions, which training leaves out.
        apply_exif_orientation: whether the annotations are on the image as it is displayed. By default the size that
            they give decides.

    Attributes:
        ids: each item's image id.
        categories: the name of each label. If the category ids are not numbers, labels count them from 1.
    """

    __module__ = "gpuvision.data"

    def __init__(
        self,
        root: str | os.PathLike[str],
        annotations: str | os.PathLike[str],
        target_keys: Iterable[str] = ("image_id", "boxes", "labels"),
        *,
        crowds: bool = False,
        apply_exif_orientation: bool | None = None,
    ) -> None:
        self.root, self.target_keys = os.fsdecode(root), tuple(target_keys)
        self.apply_exif_orientation = apply_exif_orientation
        if not set(self.target_keys) <= set(_KEYS):
            raise ValueError(f"target_keys must be a list from {', '.join(_KEYS)}; got {target_keys!r}")
        if not os.path.isdir(self.root):
            raise FileNotFoundError(f"{self.root!r} is not a folder; give the folder of images, then the JSON file")
        if "masks" in self.target_keys:
            _mask_tools()
        try:
            with open(annotations, "rb") as file:
                self._index(json.load(file), crowds)  # From bytes, it takes a BOM and UTF-16.
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"{os.fsdecode(annotations)!r} is not a sound COCO annotation file: {cause}") from error

    def _index(self, content: Any, crowds: bool) -> None:
        if not isinstance(content, dict):
            raise ValueError("it holds a list, as a file of results does")
        self._images = content["images"]
        self.ids = [image["id"] for image in self._images]
        self._names = [
            (image.get("file_name") or "/".join(image["coco_url"].split("/")[-2:])).replace("\\", "/")
            for image in self._images
        ]
        self._objects: dict[str, list[Any]] = {str(name): [] for name in self.ids}
        if len(self._objects) < len(self.ids):
            raise ValueError("two images have the same id, so their objects cannot be told apart")
        annotations, categories = content.get("annotations") or [], content.get("categories") or []
        names = {str(each["id"]): each.get("name", str(each["id"])) for each in categories}
        names |= {key: key for key in sorted({str(each["category_id"]) for each in annotations} - names.keys())}
        are_numbers = all(key.removeprefix("-").isdecimal() for key in names)
        self._labels = {key: int(key) if are_numbers else k for k, key in enumerate(names, 1)}
        self.categories = {self._labels[key]: name for key, name in names.items()}
        self._keypoints = max((len(each.get("keypoints") or ()) // 3 for each in annotations), default=0)
        for each in annotations:
            own = self._objects.get(str(each["image_id"]))  # A subset often keeps all the annotations.
            if own is not None and (crowds or not int(each.get("iscrowd") or 0)):
                if "masks" not in self.target_keys and each.get("bbox"):
                    each.pop("segmentation", None)  # It is most of the file's memory.
                own.append(each)

    @staticmethod
    def per_object(sample: Any) -> tuple[Any, ...]:
        """A `labels_getter` that finds all that must be dropped along with a box."""
        return tuple(sample[1][key] for key in _PER_OBJECT if key in sample[1])

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> tuple[EncodedImage, dict[str, Any]]:
        path = os.path.join(self.root, self._names[index])
        image = named_bytes(read_bytes(path), path)
        try:
            self._orient(image, self._images[index])
            objects, size = self._objects[str(self.ids[index])], (image.height, image.width)
            return image, {
                key: self.ids[index] if key == "image_id" else self._column(key, objects, size)
                for key in self.target_keys
            }
        except DecodeError:
            raise
        except (ValueError, TypeError) as error:
            raise DecodeError(f"its annotations do not fit: {error}", path) from error

    def _orient(self, image: EncodedImage, entry: dict[str, Any]) -> None:
        displayed, header = (image.height, image.width), header_of(image)
        stored, choice = (header.height, header.width), self.apply_exif_orientation
        stated = (int(entry["height"]), int(entry["width"])) if entry.get("height") and entry.get("width") else None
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

    def _column(self, key: str, objects: list[Any], size: tuple[int, int]) -> Any:
        if key == "labels":
            return np.array([self._labels[str(each["category_id"])] for each in objects], np.int64)
        if key == "iscrowd":
            return np.array([int(each.get("iscrowd") or 0) for each in objects], np.int64)
        if key == "area":
            return np.array([each.get("area") or np.prod(_box(each)[2:]) for each in objects], np.float32)
        if key == "masks":
            masks = np.empty((len(objects), *size), np.uint8)
            for mask, each in zip(masks, objects, strict=True):
                mask[...] = _mask(each, size)
            return Mask(masks)
        if key == "boxes":
            boxes = np.array([_box(each) for each in objects], np.float32).reshape(len(objects), 4)
            boxes[:, 2:] += boxes[:, :2]
            ends = boxes.clip(0, np.float32(size[::-1] * 2))  # type: ignore[arg-type]
            return BoundingBoxes(ends, format="XYXY", canvas_size=size)
        points = np.zeros((len(objects), self._keypoints, 3), np.float32)
        for row, each in zip(points, objects, strict=True):
            given = np.reshape(each.get("keypoints") or (), (-1, 3))
            row[: len(given)] = given
        return KeyPoints(points[..., :2].copy(), canvas_size=size) if key == "keypoints" else points[..., 2].astype(int)

    def __repr__(self) -> str:
        return f"Coco({self.root!r}, {len(self)} images)"


def _box(annotation: dict[str, Any]) -> list[float]:
    """Left, top, width and height."""
    box, outlines = annotation.get("bbox"), annotation.get("segmentation")
    if not box and isinstance(outlines, list) and any(outlines):
        points = np.concatenate([np.reshape(outline, (-1, 2)) for outline in outlines])
        return [*points.min(0), *np.ptp(points, 0)]
    if not box or len(box) != 4:
        raise ValueError(f"annotation {annotation.get('id')} has {box!r} for a bbox, and not four numbers")
    return list(map(float, box))


def _mask(annotation: dict[str, Any], size: tuple[int, int]) -> Any:
    tools, given = _mask_tools(), annotation.get("segmentation")
    if not given:
        raise ValueError(f"annotation {annotation.get('id')} has no segmentation; leave 'masks' out of target_keys")
    if isinstance(given, dict):
        if tuple(given.get("size", ())) != size:
            raise ValueError(f"annotation {annotation.get('id')} has a mask of {given.get('size')} on a {size} image")
        runs = tools.frPyObjects(given, *size) if isinstance(given["counts"], list) else given
        if isinstance(given["counts"], list) and sum(given["counts"]) != size[0] * size[1]:
            raise ValueError(f"the runs of annotation {annotation.get('id')} do not add up to the image")
    else:
        # pycocotools would take two points for a box.
        outlines = [outline for outline in (given if isinstance(given[0], list) else [given]) if len(outline) >= 6]
        if not outlines:
            return 0
        runs = tools.merge(tools.frPyObjects(outlines, *size))
    return tools.decode(runs)


def _mask_tools() -> Any:
    try:
        from pycocotools import mask
    except ImportError as error:
        raise ImportError("COCO's masks need pycocotools; install gpuvision's coco extra") from error
    return mask
