"""TFRecord files of `tf.Example`."""

import contextlib
import itertools
import os
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..._base._errors import DecodeError
from ..._base._threads import for_each
from ..._decode._buffer import current_reader, requests_for
from ..._decode._encoded import ReadBatch
from ..._decode._files import new_table, parse_files
from ..._decode._modes import ImageReadMode
from ..._decode._request import DONE, FAILED
from ...interop._eager import eager
from ...interop._host_memory import address_of
from .._storage._remote import RETRIES, Remote
from .._storage._shard_reader import open_each
from .._storage._urls import shown
from ._shard_files import Files, ShardedSet, expand, read_entries, read_entry, too_large
from ._stream_source import StreamSource
from ._tfrecord_items import Features, RecordLayout

_HEAD = struct.Struct("<QI")  # the length and its checksum
_RECORDS_PER_TASK, _FIRST_LOOK = 32, 64


class TFRecord(ShardedSet):
    """Records of `tf.Example`, read without TensorFlow. Each one's checksum is verified as it is read.

    The records of local, uncompressed files are found now, once, and can then be read at any index. Any other files
    make it a stream, which has no length and is read in order.

    The image is the feature "image/encoded" or "image". Beside "image/class/label" or "label", an item is
    `(EncodedImage, label)`, where the label is an int, or a float or an array if the first records have such. Beside
    "image/object/..." or TFDS's "objects/bbox", it is `(EncodedImage, {"boxes": ..., "labels": ...})`, with XYXY boxes
    in pixels. As in TensorFlow, EXIF does not turn the image.

    Args:
        files: paths or fsspec URLs, or patterns such as "train-*".
        parse: a function that makes an item instead. It gets a dict of the features: lists of bytes, and arrays of
            float32 and int64.
        label_offset: added to each label. ImageNet's usual records count from 1, so give -1 for those.
        label_key: the label's feature, if it has another name. With False, an item is the image alone.
        crowds: whether to keep crowd regions, which training leaves out.
        box_units: whether boxes are stored as "fractions" of the image, as is usual, or in "pixels".
        stream: whether to read local files as a stream too, so that nothing is indexed first.
        storage_options: settings for fsspec, such as credentials, if the files are URLs.
        retries: how many times a failed request is made again, after waits that double from 0.25 to 8 seconds.
    """

    __module__ = "gpuvision.data"

    def __init__(
        self,
        files: Files,
        parse: Callable[[dict[str, Any]], Any] | None = None,
        *,
        label_offset: int = 0,
        label_key: str | bool | None = None,
        crowds: bool = False,
        box_units: str = "fractions",
        stream: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        retries: int = RETRIES,
    ) -> None:
        if box_units not in ("fractions", "pixels"):
            raise ValueError(f"box_units must be 'fractions' or 'pixels', got {box_units!r}")
        remote = Remote(storage_options, retries)
        self.files, self.parse, self.label_offset = expand(files, remote), parse, label_offset
        self._learnt = RecordLayout(label_offset, label_key, crowds, box_units)
        if self._is_streamed(self.files, stream, _is_sound_head):
            self._stream = _RecordStream(self, remote)
        else:
            self._file_of, self._offsets, self._sizes = array("i"), array("q"), array("q")
            for number, path in enumerate(self.files):
                self._index(number, path)
        if parse is None:
            self._learnt = self._learnt.learn(list(self._first_features()), self.files[0])

    def _index(self, number: int, path: str) -> None:
        with open(path, "rb", buffering=0) as file:
            at, end = 0, os.fstat(file.fileno()).st_size
            while at < end:
                file.seek(at)
                head = file.read(_HEAD.size)
                if not _is_sound_head(head) or at + (size := _HEAD.unpack(head)[0]) + 16 > end:
                    raise _damaged(path, at)
                self._file_of.append(number)
                self._offsets.append(at + _HEAD.size)
                self._sizes.append(size)
                at += size + 16

    def _first_features(self) -> Iterator[Features]:
        if self._stream is None:
            places: Iterable[Any] = range(len(self))
        else:
            places = itertools.chain.from_iterable(self._stream.read(range(len(self.files)), 0))
        for place in itertools.islice(places, _FIRST_LOOK):
            with contextlib.suppress(DecodeError):
                yield _features(*(self._record(place) if self._stream is None else place))

    @property
    def _layout(self) -> RecordLayout:
        if "_learnt" not in vars(self):  # It is the first release's pickle.
            self._learnt = RecordLayout().learn(list(self._first_features()), self.files[0])
        return self._learnt._replace(label_offset=self.label_offset)

    def __len__(self) -> int:
        self._need_index()
        return len(self._offsets)

    def __getitem__(self, index: int) -> Any:
        return self._item(*self._record(range(len(self))[index]))

    def _record(self, index: int) -> tuple[bytes, str]:
        name, number = self._name(index), self._file_of[index]
        with self._unchanged(self.files, [number]):
            return read_entry(self.files[number], self._offsets[index], self._sizes[index] + 4, name), name

    def _item(self, record: bytes | DecodeError, name: str) -> Any:
        features = _features(record, name)
        return self._layout.item(features, name) if self.parse is None else self.parse(features)

    def _name(self, index: int) -> str:
        return f"{self.files[self._file_of[index]]}@{self._offsets[index] - _HEAD.size}"

    @eager
    def read_batch(self, indices: Sequence[int]) -> Any:
        """Return the images and any labels of a batch, or None if the records hold more or there is a `parse`.

        Args:
            indices: the indices of a batch's items.
        """
        self._need_index()
        if self.parse is not None or not self._layout.is_usual:
            return None
        rows = list(indices)
        numbers, offsets, sizes = (np.asarray(each)[rows] for each in (self._file_of, self._offsets, self._sizes))
        with self._unchanged(self.files, numbers.tolist()):
            buffer, requests = read_entries(self.files, numbers, offsets, sizes + 4)
        return self._columns(buffer, requests, lambda row: self._name(rows[row]), lambda row: self[rows[row]])

    def _columns(
        self, buffer: np.ndarray, requests: np.ndarray, name_of: Callable[[int], str], item_of: Callable[[int], Any]
    ) -> Any:
        """The images and labels of the records that `requests` have put in `buffer`, or None if one is unusual."""
        from ._tfrecord_batch import BARE, LABELLED, examine_records

        starts, found = requests["place"] + address_of(buffer), np.zeros((len(requests), 4), np.int64)
        sizes = np.where(requests["state"] == DONE, requests["size"] - 4, -1)

        def examine(first: int) -> None:
            share = slice(first, first + _RECORDS_PER_TASK)
            examine_records(starts[share], sizes[share], found[share], np.empty((1024, 3), np.int64))

        for_each(examine, range(0, len(sizes), _RECORDS_PER_TASK), current_reader().pool)
        usual, errors = LABELLED if self._layout.label_form else BARE, {}
        for row in (found[:, 0] != usual).nonzero()[0].tolist():
            try:
                item_of(row)
                return None
            except DecodeError as error:
                errors[row] = error
        requests["place"], requests["size"] = found[:, 1] - address_of(buffer), found[:, 2]
        requests["state"][list(errors)] = FAILED

        def refuse(row: int) -> bytes:
            raise errors[row]

        table = new_table(buffer, requests, ImageReadMode.RGB.value, False, False)
        images = ReadBatch(parse_files(table, buffer, name_of, refuse), False)
        return (images, (found[:, 3] + self.label_offset).tolist()) if usual == LABELLED else images

    def __repr__(self) -> str:
        return f"TFRecord({'a stream of' if self._stream else f'{len(self)} records in'} {len(self.files)} files)"


def _is_sound_head(head: bytes) -> bool:
    from ._tfrecord_checksum import checksum  # Importing Numba is slow.

    return len(head) >= _HEAD.size and _HEAD.unpack_from(head)[1] == checksum(head, 8)


def _damaged(path: str, at: int, cause: object = None) -> ValueError:
    where = f"at byte {at:,}" if cause is None else f"({cause})"
    return ValueError(f"{shown(path)} is not a TFRecord file, or is damaged or cut short {where}; replace it")


def _features(record: bytes | DecodeError, name: str) -> dict[str, Any]:
    from ._tf_example import parse_example
    from ._tfrecord_checksum import checksum

    if isinstance(record, DecodeError):
        raise record
    if checksum(record, size := len(record) - 4) != int.from_bytes(record[size:], "little"):
        raise DecodeError("the record's checksum is wrong; copy its file again", name)
    try:
        return parse_example(record, size)
    except ValueError as error:
        raise DecodeError(f"the record is not a tf.Example ({error})", name) from error


class _RecordStream(StreamSource):
    """An entry is a record with its checksum, or the reason why it was not read; and its name."""

    def __init__(self, owner: TFRecord, remote: Remote) -> None:
        self._owner, self._remote, self.shard_count = owner, remote, len(owner.files)

    def read(self, shards: Sequence[int], epoch: int) -> Iterator[Iterator[Any]]:
        paths = [self._owner.files[shard] for shard in shards]
        return map(_records, paths, open_each(paths, self._remote, _is_sound_head))

    def item(self, entry: Any) -> Any:
        return self._owner._item(*entry)

    def columns(self, entries: Iterable[Any]) -> Any:
        owner, (records, names) = self._owner, zip(*entries, strict=True)
        if owner.parse is not None or not owner._layout.is_usual or set(map(type, records)) != {bytes}:
            return None
        requests, _ = requests_for(records)
        buffer = current_reader().read(requests)
        return owner._columns(buffer, requests, names.__getitem__, lambda row: owner._item(records[row], names[row]))


def _records(path: str, file: Any) -> Iterator[tuple[bytes | DecodeError, str]]:
    at = 0
    try:
        while head := file.read(_HEAD.size):
            if not _is_sound_head(head):
                break
            size, name = _HEAD.unpack(head)[0] + 4, f"{path}@{at}"
            record = too_large(size, name) or file.read(size)
            if file.seek(end := at + _HEAD.size + size) < end:
                break
            yield record, name
            at = end
        else:
            return
    except ValueError as error:
        raise _damaged(path, at, error) from error
    raise _damaged(path, at)
