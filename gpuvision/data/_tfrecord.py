"""TFRecord files of `tf.Example`."""

import contextlib
import os
import struct
from array import array
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from .._codecs._encoded import named_bytes
from .._errors import DecodeError
from ..tv_tensors import BoundingBoxes
from ._example import parse_example
from ._shards import Files, expand, read_entry, refuse_compressed

_HEAD = struct.Struct("<QI")  # the length and its checksum
_SIDES = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]


def _checksum(data: bytes, length: int) -> int:
    from ..backends.cpu._checksum import crc32c

    crc = crc32c(data, length)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class TFRecord:
    """Records of `tf.Example`, read without TensorFlow. It finds them now, once, and checks each as it is read.

    The image is the feature "image/encoded" or "image". Beside "image/class/label" or "label", an item is
    `(EncodedImage, label)`. Beside "image/object/...", it is `(EncodedImage, {"boxes": ..., "labels": ...})`, with XYXY
    boxes in pixels. As in TensorFlow, EXIF does not turn the image.

    Args:
        files: local, uncompressed files, or patterns such as "train-*".
        parse: makes an item instead, from a dict of the features: lists of bytes, and arrays of float32 and int64.
        label_offset: added to each label. ImageNet's usual records count from 1, so give -1 for those.
    """

    __module__ = "gpuvision.data"

    def __init__(
        self, files: Files, parse: Callable[[dict[str, Any]], Any] | None = None, *, label_offset: int = 0
    ) -> None:
        self.files, self.parse, self.label_offset = expand(files), parse, label_offset
        self._file_of, self._offsets, self._sizes = array("i"), array("q"), array("q")
        for number, path in enumerate(self.files):
            self._index(number, path)

    def _index(self, number: int, path: str) -> None:
        with open(path, "rb", buffering=0) as file:
            at, end = 0, os.fstat(file.fileno()).st_size
            while at < end:
                file.seek(at)
                head = file.read(_HEAD.size).ljust(_HEAD.size, b"\0")
                size, checksum = _HEAD.unpack(head)
                if checksum != _checksum(head, 8) or at + size + 16 > end:
                    refuse_compressed(path, b"" if at else head)
                    raise ValueError(
                        f"{path!r} is not a TFRecord file, or is damaged or cut short at byte {at:,}; replace it"
                    )
                self._file_of.append(number)
                self._offsets.append(at + _HEAD.size)
                self._sizes.append(size)
                at += size + 16

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> Any:
        path, offset, size = self.files[self._file_of[index]], self._offsets[index], self._sizes[index]
        name = f"{path}@{offset - _HEAD.size}"
        record = read_entry(path, offset, size + 4, name)
        if _checksum(record, size) != int.from_bytes(record[size:], "little"):
            raise DecodeError("the record's checksum is wrong; copy its file again", name)
        try:
            features = parse_example(memoryview(record)[:size])
        except ValueError as error:
            raise DecodeError(f"the record is not a tf.Example ({error})", name) from error
        return self._usual_item(features, name) if self.parse is None else self.parse(features)

    def _usual_item(self, features: dict[str, Any], name: str) -> Any:
        def first_of(*keys: str) -> Any:
            return next((features[key][0] for key in keys if len(features.get(key, ()))), None)

        data, label = first_of("image/encoded", "image"), first_of("image/class/label", "label")
        if not isinstance(data, bytes) or isinstance(label, bytes):
            raise DecodeError(f"its features {sorted(features)} are not the usual ones; pass parse=", name)
        image = named_bytes(data, name)
        image.apply_exif_orientation = False
        if label is not None:
            return image, int(label) + self.label_offset
        if not any(key.startswith("image/object/") for key in features) and not self._has_objects:
            return image
        *sides, labels = (features.get(key, ()) for key in (*_SIDES, "image/object/class/label"))
        if any(len(each) != len(labels) or (isinstance(each, list) and each) for each in (*sides, labels)):
            raise DecodeError("its boxes and labels are not numbers, or differ in count; pass parse=", name)
        size = image.height, image.width
        ends = np.array(sides, np.float32).T.clip(0, 1) * np.array(size[::-1] * 2, np.float32)
        boxes = BoundingBoxes(np.ascontiguousarray(ends), format="XYXY", canvas_size=size)
        return image, {"boxes": boxes, "labels": np.asarray(labels).astype(np.int64) + self.label_offset}

    @cached_property
    def _has_objects(self) -> bool:
        """Converters leave those features out of an image with none, so the first records speak for it."""
        heads = zip(self._file_of[:64], self._offsets[:64], self._sizes[:64], strict=True)
        with contextlib.suppress(DecodeError):
            return any(b"image/object/bbox/" in read_entry(self.files[n], at, size, "") for n, at, size in heads)
        return False

    def __repr__(self) -> str:
        return f"TFRecord({len(self)} records in {len(self.files)} files)"
