"""What the features of a `tf.Example` mean, in the layouts of TensorFlow's converters and of TFDS."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._base._errors import DecodeError
from ..._decode._encoded import EncodedImage, named_bytes
from ...tv_tensors import BoundingBoxes
from .._storage._urls import shown

Features = Mapping[str, Any]

_IMAGE, _LABEL = ("image/encoded", "image"), ("image/class/label", "label")
_CROWDS = ("objects/is_crowd", "image/object/is_crowd")
_SIDES = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]
_LIKE_A_LABEL = re.compile("label|class|target|categor|box|mask|segment|^y$", re.IGNORECASE)
_ABOUT_THE_FILE = re.compile(
    "(^|[/_])(height|width|channels|depth|shape|size|colorspace|format|(file_?)?name|path|id|idx|index|key|sha256)$"
)
_FURTHEST_OUT = 0.5  # of a side, that a box may reach past its image


def _first_present(features: Features, keys: Sequence[str]) -> str | None:
    return next((key for key in keys if len(features.get(key, ()))), None)


def _has_objects(features: Features) -> bool:
    return "objects/bbox" in features or any(key.startswith("image/object/") for key in features)


def _form_of(values: Any) -> str:
    if isinstance(values, list):
        return "text"
    return "list" if len(values) > 1 else "class" if float(values[0]).is_integer() else "number"


class RecordLayout(NamedTuple):
    """The user's options, and what the first records have shown, so that all items have one form."""

    label_offset: int = 0
    label_key: str | bool | None = None
    crowds: bool = False
    box_units: str = "fractions"
    label_form: str | None = None  # "class", "number" or "list"
    has_objects: bool = False  # Converters leave those features out of an image with none.
    unknown: tuple[str, ...] = ()  # features that may be labels

    @property
    def _label_keys(self) -> Sequence[str]:
        return _LABEL if self.label_key is None else [self.label_key] if isinstance(self.label_key, str) else ()

    @property
    def is_usual(self) -> bool:
        """Whether items are an image and at most a class, under the usual names."""
        is_bare = self.label_form is None and not self.has_objects and not self.unknown
        return self.label_key is None and (self.label_form == "class" or is_bare)

    def learn(self, records: Sequence[Features], path: str) -> "RecordLayout":
        labels = [each[key] for each in records if (key := _first_present(each, self._label_keys))]
        forms = set(map(_form_of, labels))
        form = next((each for each in ("list", "number", "class") if each in forms), None)
        learnt = self._replace(label_form=form, has_objects=self.label_key is None and any(map(_has_objects, records)))
        marks = [mark for each in records for key in _CROWDS for mark in each.get(key, ())]
        if learnt.has_objects and not labels and not self.crowds and marks and all(marks):
            problem = f"all objects in the first records of {shown(path)} are marked as crowds, and are left out"
            warnings.warn(f"{problem}; pass crowds=True to keep them", stacklevel=4)
        if labels or learnt.has_objects or self.label_key is not None:
            return learnt
        others = sorted({key for each in records for key, values in each.items() if len(values)} - set(_IMAGE))
        unknown = tuple(filter(_LIKE_A_LABEL.search, others))
        if not unknown and (unread := [key for key in others if not _ABOUT_THE_FILE.search(key)]):
            fix = "pass label_key= with one of them or with False, or pass parse="
            warnings.warn(f"items of {shown(path)} are the image alone, without {unread}; {fix}", stacklevel=4)
        return learnt._replace(unknown=unknown)

    def item(self, features: Features, name: str) -> Any:
        files = features.get(_first_present(features, _IMAGE) or "")
        if not isinstance(files, list):
            raise DecodeError(f"its features {sorted(features)} are not the usual ones; pass parse=", name)
        if len(files) > 1:
            raise DecodeError(f"it has {len(files)} images; pass parse= to say what to make of them", name)
        image = named_bytes(files[0], name)
        image.apply_exif_orientation = False
        try:
            if (key := _first_present(features, self._label_keys)) is not None:
                return image, self._label(key, features[key])
            if self.label_form or isinstance(self.label_key, str):
                raise ValueError(f"it has {sorted(features)} but no label under {self._label_keys}; pass parse=")
            if self.label_key is None and (self.has_objects or _has_objects(features)):
                return image, self._objects(features, image)
            if self.unknown:
                fix = "name the label with label_key=, pass label_key=False for the image alone, or pass parse="
                raise ValueError(f"its features {list(self.unknown)} are not the usual labels; {fix}")
        except DecodeError:
            raise
        except ValueError as error:
            raise DecodeError(str(error), name) from None
        return image

    def _label(self, key: str, values: Any) -> Any:
        if (form := _form_of(values)) == "text":
            raise ValueError(f"its {key!r} is text and not a number; pass parse=")
        if not np.isfinite(values).all():
            raise ValueError(f"its {key!r} is {values.tolist()}; correct the record")
        if self.label_form == "list":
            return values + self.label_offset
        if form == "list" or (form == "number" and self.label_form != "number"):
            raise ValueError(f"its {key!r} is {values.tolist()}, unlike those of the first records; pass parse=")
        return (float if self.label_form == "number" else int)(values[0]) + self.label_offset

    def _objects(self, features: Features, image: EncodedImage) -> dict[str, Any]:
        is_tfds = "objects/bbox" in features
        names = ["objects/label", "objects/is_crowd", "objects/bbox"]
        names = names if is_tfds else ["image/object/class/label", "image/object/is_crowd", *_SIDES]
        labels, crowds, *sides = parts = [features.get(key, ()) for key in names]
        is_text = any(isinstance(each, list) and each for each in parts)
        if is_text or {len(each) for each in sides} != {len(labels) * (4 if is_tfds else 1)} or np.mod(labels, 1).any():
            raise ValueError("its boxes and labels are not numbers, or differ in count; pass parse=")
        if len(crowds) not in (0, len(labels)):
            raise ValueError(f"it has {len(labels)} boxes and {len(crowds)} crowd marks; pass parse=")
        ends = np.array(sides, np.float32)
        ends = ends.reshape(-1, 4)[:, [1, 0, 3, 2]] if is_tfds else ends.T
        kept = np.equal(crowds, 0) if len(crowds) and not self.crowds else slice(None)
        size = image.height, image.width
        boxes = BoundingBoxes(np.ascontiguousarray(self._in_pixels(ends, size)[kept]), format="XYXY", canvas_size=size)
        return {"boxes": boxes, "labels": np.asarray(labels).astype(np.int64)[kept] + self.label_offset}

    def _in_pixels(self, ends: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        is_wrong = ~np.isfinite(ends).all(1) | (ends[:, 2:] < ends[:, :2]).any(1)
        if is_wrong.any():
            raise ValueError(f"its box {ends[is_wrong][0].tolist()} has no size, or a negative one; correct the record")
        sides = np.array(size[::-1] * 2, np.float32)
        if self.box_units == "pixels":
            return ends.clip(0, sides)
        if (is_far := (abs(ends - 0.5) > 0.5 + _FURTHEST_OUT).any(1)).any():
            fix = "if it is in pixels, pass box_units='pixels'"
            raise ValueError(f"its box {ends[is_far][0].tolist()} is not in fractions of the image; {fix}")
        return ends.clip(0, 1) * sides
