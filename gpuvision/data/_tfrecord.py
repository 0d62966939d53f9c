"""TFRecord files of `tf.Example`."""

import contextlib
import os
import struct
from array import array
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._errors import DecodeError
from .._internal import (
    DONE,
    FAILED,
    ImageReadMode,
    ReadBatch,
    address_of,
    current_reader,
    named_bytes,
    new_table,
    parse_files,
)
from .._threads import for_each
from ..tv_tensors import BoundingBoxes
from ._shards import Files, expand, read_entries, read_entry, refuse_compressed

_HEAD = struct.Struct("<QI")  # the length and its checksum
_RECORDS_PER_TASK = 32
_SIDES = [f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax")]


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
        from ._checksum import checksum as checksum_of  # Importing Numba is slow.

        with open(path, "rb", buffering=0) as file:
            at, end = 0, os.fstat(file.fileno()).st_size
            while at < end:
                file.seek(at)
                head = file.read(_HEAD.size).ljust(_HEAD.size, b"\0")
                size, checksum = _HEAD.unpack(head)
                if checksum != checksum_of(head, 8) or at + size + 16 > end:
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
        from ._checksum import checksum
        from ._example import parse_example

        name, size = self._name(index), self._sizes[index]
        record = read_entry(self.files[self._file_of[index]], self._offsets[index], size + 4, name)
        if checksum(record, size) != int.from_bytes(record[size:], "little"):
            raise DecodeError("the record's checksum is wrong; copy its file again", name)
        try:
            features = parse_example(record, size)
        except ValueError as error:
            raise DecodeError(f"the record is not a tf.Example ({error})", name) from error
        return self._usual_item(features, name) if self.parse is None else self.parse(features)

    def _name(self, index: int) -> str:
        return f"{self.files[self._file_of[index]]}@{self._offsets[index] - _HEAD.size}"

    def read_batch(self, indices: Sequence[int]) -> Any:
        """These records' images and, if they have them, their labels. None if they hold more, or there is a `parse`."""
        from ._usual_records import BARE, LABELLED, UNUSUAL, examine_records

        if self.parse is not None or (self._has_objects and not self._has_labels):
            return None
        numbers, offsets, sizes = (
            np.asarray(each)[list(indices)] for each in (self._file_of, self._offsets, self._sizes)
        )
        buffer, requests = read_entries(self.files, numbers, offsets, sizes + 4)
        starts, found = requests["place"] + address_of(buffer), np.zeros((len(sizes), 4), np.int64)
        sizes[requests["state"] != DONE] = -1

        def examine(first: int) -> None:
            share = slice(first, first + _RECORDS_PER_TASK)
            examine_records(starts[share], sizes[share], found[share], np.empty((1024, 3), np.int64))

        for_each(examine, range(0, len(sizes), _RECORDS_PER_TASK), current_reader().pool)
        kinds, errors = set(found[:, 0].tolist()) - {UNUSUAL}, {}
        for row in (found[:, 0] == UNUSUAL).nonzero()[0].tolist():
            try:
                self[indices[row]]
                return None
            except OSError as error:
                errors[row] = error
        if kinds != {LABELLED} and (kinds != {BARE} or self._has_objects):
            return None
        requests["place"], requests["size"] = found[:, 1] - address_of(buffer), found[:, 2]
        requests["state"][list(errors)] = FAILED

        def refuse(row: int) -> bytes:
            raise errors[row]

        table = new_table(buffer, requests, ImageReadMode.RGB.value, False, False)
        images = ReadBatch(parse_files(table, buffer, lambda row: self._name(indices[row]), refuse), False)
        return (images, (found[:, 3] + self.label_offset).tolist()) if LABELLED in kinds else images

    @cached_property
    def _has_labels(self) -> bool:
        """Whether the first record has a label, so that its boxes, if any, are not wanted."""
        with contextlib.suppress(OSError):
            return type(item := self[0]) is tuple and type(item[1]) is int
        return False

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
