"""Tar shards in WebDataset's convention."""

import contextlib
import io
import json
import tarfile
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._errors import DecodeError
from .._folders import has_image_name
from .._internal import DONE, ImageReadMode, ReadBatch, Reader, current_reader, named_bytes, new_table, parse_files
from .._limits import LIMITS, past_limit
from ._shards import Files, expand, read_entries, read_entry, refuse_compressed

_KINDS = {
    **dict.fromkeys(("cls", "cls2", "index", "id"), "integer"),
    **dict.fromkeys(("txt", "text"), "text"),
    **{extension: extension for extension in ("json", "npy")},
}
_PARSERS: dict[str, Callable[[bytes], Any]] = {
    "integer": int,
    "text": bytes.decode,
    "json": json.loads,
    "npy": lambda data: np.load(io.BytesIO(data), allow_pickle=False),
    "bytes": bytes,
}
_IN_COLUMNS = ("image", "integer", "text")


class _Member(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # tarfile reads an extended header whole, whatever size it claims.
        if not self.isreg() and self.size > min(LIMITS["entry_bytes"], 1 << 24):
            raise tarfile.ReadError(f"a header has {self.size:,} bytes, {past_limit('entry_bytes')}")
        return super()._proc_member(archive)  # type: ignore[misc]


class WebDataset:
    """Tar files in which neighbours such as 007.jpg and 007.cls are one sample. It reads their headers now, once.

    Args:
        shards: local, uncompressed files, or patterns such as "train-{000..099}.tar" and "train-*.tar".
        keys: the extensions that make up each item's tuple. "image" is any image, "a;b" is either, and "__key__" is the
            name. By default an item is (image, label) if the first sample has a "cls", else (image, text) if it has a
            "txt", else the image alone. Images become `EncodedImage`s, cls an int, txt a string, json and npy their
            values, and the rest bytes.
    """

    __module__ = "gpuvision.data"

    def __init__(self, shards: Files, keys: Sequence[str] | None = None) -> None:
        self.shards = expand(shards)
        # Flat arrays, since millions of small objects would take gigabytes.
        self._shard_of, self._first_members = array("i"), array("q")
        self._offsets, self._sizes, self._name_ends, self._names = array("q"), array("q"), array("q", [0]), bytearray()
        for number, path in enumerate(self.shards):
            self._index(number, path)
        self._first_members.append(len(self._offsets))
        if not len(self):
            raise ValueError(f"found no samples in {self.shards[0]!r} or the shards after it")
        self.keys = tuple(keys.split() if isinstance(keys, str) else keys or ())
        self._is_bare = False
        if not self.keys:
            self.keys = ("image", *[key for key in ("cls", "txt") if key in self._members(0)][:1])
            self._is_bare = len(self.keys) == 1
        for key in () if "__key__" in self.keys else self.keys:
            self._column(key)  # Now, and not while the first batch waits.

    def _index(self, number: int, path: str) -> None:
        with open(path, "rb") as file:
            refuse_compressed(path, file.peek(8))
            try:
                archive, last = tarfile.open(fileobj=file, mode="r:", tarinfo=_Member), None  # noqa: SIM115
                for member in archive:
                    key, extension = _split(member.name)
                    if not member.isreg() or member.issparse() or not extension:
                        continue
                    if key != last:
                        self._shard_of.append(number)
                        self._first_members.append(len(self._offsets))
                    last = key
                    self._offsets.append(member.offset_data)
                    self._sizes.append(member.size)
                    self._names += member.name.encode(errors="surrogateescape")
                    self._name_ends.append(len(self._names))
                file.seek(archive.offset)
                if file.read(512) != bytes(512):  # tarfile takes a bad or missing header for the end.
                    raise tarfile.ReadError(f"there is no sound header at byte {archive.offset:,}")
            except (tarfile.TarError, OverflowError, ValueError) as error:
                raise ValueError(
                    f"{path!r} is not a tar file, or is damaged or cut short ({error}); replace it"
                ) from error

    def _name(self, member: int) -> str:
        return self._names[self._name_ends[member] : self._name_ends[member + 1]].decode(errors="surrogateescape")

    def _members(self, index: int) -> dict[str, int]:
        members = range(self._first_members[index], self._first_members[index + 1])
        return {_split(self._name(member))[1]: member for member in members}

    def __len__(self) -> int:
        return len(self._shard_of)

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        members, path = self._members(index), self.shards[self._shard_of[index]]
        name = _split(self._name(self._first_members[index]))[0]
        item = tuple(name if key == "__key__" else self._value(key, members, path, name) for key in self.keys)
        return item[0] if self._is_bare else item

    def _value(self, key: str, members: dict[str, int], path: str, sample: str) -> Any:
        if (member := _choose(key, members)) < 0:
            cause = f"it has {sorted(members)} but no {key!r}; choose among those with keys="
            raise DecodeError(cause, f"{path}/{sample}")
        name = f"{path}/{self._name(member)}"
        return _parsed(read_entry(path, self._offsets[member], self._sizes[member], name), name)

    def _column(self, key: str) -> tuple[np.ndarray, str | None]:
        """Each sample's member for this key, or -1; and what they hold, if that is the same for all."""
        known = vars(self).setdefault("_columns", {})
        if key not in known:
            chosen = array("q", (_choose(key, self._members(index)) for index in range(len(self))))
            kinds = {_kind(self._name(member)) for member in chosen if member >= 0}
            known[key] = np.asarray(chosen), kinds.pop() if len(kinds) == 1 else None
        return known[key]

    def read_batch(self, indices: Sequence[int]) -> Any:
        """These items, as a column for each key. None if a key is for something other than images, cls or txt."""
        if "__key__" in self.keys or not all(self._column(key)[1] in _IN_COLUMNS for key in self.keys):
            return None
        columns = [self._read_column(key, indices) for key in self.keys]
        return None if any(column is None for column in columns) else columns[0] if self._is_bare else tuple(columns)

    def _read_column(self, key: str, indices: Sequence[int]) -> Any:
        (members, kind), rows = self._column(key), list(indices)
        if (members := members[rows]).min() < 0:
            return None
        numbers, offsets, sizes = np.asarray(self._shard_of)[rows], np.asarray(self._offsets), np.asarray(self._sizes)

        def name_of(row: int) -> str:
            return f"{self.shards[numbers[row]]}/{self._name(members[row])}"

        def read_alone(row: int) -> bytes:
            return read_entry(self.shards[numbers[row]], offsets[members[row]], sizes[members[row]], name_of(row))

        if kind == "image":
            buffer, requests = read_entries(self.shards, numbers, offsets[members], sizes[members])
            table = new_table(buffer, requests, ImageReadMode.RGB.value, True, False)
            return ReadBatch(parse_files(table, buffer, name_of, read_alone), True)
        with Reader(pool=current_reader().pool).active():  # These are small, and go to no GPU.
            buffer, requests = read_entries(self.shards, numbers, offsets[members], sizes[members])
        spans = map(slice, requests["place"].tolist(), (requests["place"] + requests["size"]).tolist())
        with contextlib.suppress(ValueError):  # Item by item, the error finds its sample.
            if (requests["state"] == DONE).all():
                return list(map(_PARSERS[kind or ""], map(buffer.tobytes().__getitem__, spans)))
        return None

    def __repr__(self) -> str:
        return f"WebDataset({len(self)} samples in {len(self.shards)} shards)"


def _split(name: str) -> tuple[str, str]:
    """At the first dot of the last part. A hidden file has no extension."""
    folder, slash, base = name.rpartition("/")
    stem, _, extension = base.partition(".")
    return folder + slash + stem, extension.lower() if stem else ""


def _choose(key: str, members: dict[str, int]) -> int:
    for wanted in key.lower().split(";"):
        for extension, member in members.items():
            if extension == wanted or (wanted == "image" and "." not in extension and has_image_name(f".{extension}")):
                return member
    return -1


def _kind(name: str) -> str:
    extension = name.rpartition(".")[2].lower()
    return _KINDS.get(extension) or ("image" if has_image_name(name) else "bytes")


def _parsed(data: bytes, name: str) -> Any:
    if (kind := _kind(name)) == "image":
        return named_bytes(data, name)
    try:
        return _PARSERS[kind](data)
    except (ValueError, EOFError) as error:
        extension = name.rpartition(".")[2].lower()
        raise DecodeError(f"it is not a sound .{extension} file ({error}); replace it", name) from error
