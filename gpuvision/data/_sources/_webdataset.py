"""Tar shards in WebDataset's convention."""

import contextlib
import itertools
from array import array
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..._decode._buffer import Reader, current_reader
from ..._decode._encoded import ReadBatch
from ..._decode._files import new_table, parse_files, read_files
from ..._decode._modes import ImageReadMode
from ..._decode._request import DONE
from ...interop._eager import eager
from .._storage._remote import RETRIES, Remote
from .._storage._shard_reader import open_each
from .._storage._urls import shown
from ._shard_files import Files, ShardedSet, expand, read_entries, read_entry
from ._stream_source import StreamSource
from ._tar import Member, TarSample, is_tar, list_samples, split_name, stream_samples
from ._tar_keys import IMAGES, Keys, choose_keys, full_name, kind_of, warn_of_unread_labels

_FIRST_LOOK = 32  # samples of a stream, that its keys are chosen from


class WebDataset(ShardedSet):
    """A data set of tar files, in which members such as 007.jpg and 007.cls make one sample.

    Local, uncompressed shards are indexed now, and can then be read in any order. Any others make it a stream, which
    has no length and is read in order.

    Args:
        shards: paths or fsspec URLs, or patterns such as "train-{000..099}.tar" and "train-*.tar".
        keys: the extensions that make up each item's tuple. "image" is any image, "a;b" is either, and "__key__" is the
            name. By default an item is (image, label) if the samples have a "cls", else (image, text) if they have a
            "txt", else the image alone. Images become `EncodedImage`s, cls an int, txt a string, json and npy their
            values, and the rest bytes. Beside the photo, an image with a palette or a name such as "seg.png" becomes a
            `Mask`, and one of more than 8 bits keeps its values.
        split: whether a member's extension starts at the "first" dot of its name or at the "last".
        stream: whether to read local files as a stream too, so that nothing is indexed first.
        storage_options: settings for fsspec, such as credentials, if the files are URLs.
        retries: how many times a failed request is made again, after waits that double from 0.25 s to 8 s.
    """

    __module__ = "gpuvision.data"

    # These are the values for the first release's pickles, which lack the attributes.
    _split, _image = "first", None
    _unusual: Mapping[int, tuple[str, int]] = {}  # a member's problem and repeat

    def __init__(
        self,
        shards: Files,
        keys: Sequence[str] | None = None,
        *,
        split: str = "first",
        stream: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        retries: int = RETRIES,
    ) -> None:
        if split not in ("first", "last"):
            raise ValueError(f"split must be 'first' or 'last', got {split!r}")
        remote, asked = Remote(storage_options, retries), tuple(keys.split() if isinstance(keys, str) else keys or ())
        self.shards, self._split = expand(shards, remote), split
        if self._is_streamed(self.shards, stream, is_tar):
            self._stream = own = _TarStream(self.shards, remote, split, asked)
            self.keys, self._is_bare, self._image = own.keys
            return
        # Flat arrays, since millions of small objects would take gigabytes.
        self._shard_of, self._first_members, self._unusual = array("i"), array("q"), {}
        self._offsets, self._sizes, self._name_ends, self._names = array("q"), array("q"), array("q", [0]), bytearray()
        for number, path in enumerate(self.shards):
            samples = list_samples(path, split)
            if not self._shard_of:
                self.keys, self._is_bare, self._image = choose_keys(asked, samples, path)
            self._index(number, samples)
        self._first_members.append(len(self._offsets))
        if not len(self):
            raise _no_samples(self.shards, self.keys)
        for key in () if "__key__" in self.keys else self.keys:
            self._column(key)  # Now, and not while the first batch waits.

    @property
    def _keys(self) -> Keys:
        return Keys(tuple(self.keys), self._is_bare, self._image)

    def _index(self, number: int, samples: list[TarSample]) -> None:
        keys, unusual = self._keys, vars(self)["_unusual"]
        for sample in itertools.filterfalse(keys.is_litter, samples):
            warn_of_unread_labels(keys, sample, self.shards[number])
            self._shard_of.append(number)
            self._first_members.append(len(self._offsets))
            for member in sample.members.values():
                if member.problem or member.repeat:
                    unusual[len(self._offsets)] = member.problem, member.repeat
                self._offsets.append(member.offset)
                self._sizes.append(member.size)
                self._names += member.name.encode(errors="surrogateescape")
                self._name_ends.append(len(self._names))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_split" not in state:  # The first release took whichever image came first.
            images = self._keys.candidates("image", self._members(0))
            self._image = images[0] if len(images) > 1 else None

    def _name(self, member: int) -> str:
        return self._names[self._name_ends[member] : self._name_ends[member + 1]].decode(errors="surrogateescape")

    def _members(self, index: int) -> dict[str, int]:
        members = range(self._first_members[index], self._first_members[index + 1])
        return {split_name(self._name(member), self._split)[1]: member for member in members}

    def _member(self, number: int) -> Member:
        return Member(self._name(number), self._offsets[number], self._sizes[number], *self._unusual.get(number, ()))

    def __len__(self) -> int:
        self._need_index()
        return len(self._shard_of)

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        number, members = self._shard_of[index], {e: self._member(k) for e, k in self._members(index).items()}
        path, key = self.shards[number], split_name(self._name(self._first_members[index]), self._split)[0]
        with self._unchanged(self.shards, [number]):
            return self._keys.item(
                TarSample(key, members), path, lambda m, name: read_entry(path, m.offset, m.size, name)
            )

    def _column(self, key: str) -> tuple[np.ndarray, str | None]:
        """Each sample's member for this key, or -1; and what they hold, if that is the same for all."""
        known, keys = vars(self).setdefault("_columns", {}), self._keys
        if key not in known:
            chosen, extensions = array("q"), set[str]()
            for members in map(self._members, range(len(self))):
                found = keys.candidates(key, members)
                is_sound = len(found) == 1 and not self._unusual.get(members[found[0]], ("",))[0]
                chosen.append(members[found[0]] if is_sound else -1)
                extensions.update(found)
            known[key] = np.asarray(chosen), _kind_of_column(keys, key, extensions)
        return known[key]

    @eager
    def read_batch(self, indices: Sequence[int]) -> Any:
        """Return a batch as a column for each key, or None if a key is for something other than photos, cls or txt.

        Args:
            indices: the indices of a batch's items.
        """
        self._need_index()
        if "__key__" in self.keys or not all(self._column(key)[1] for key in self.keys):
            return None
        numbers = np.asarray(self._shard_of)[list(indices)]
        with self._unchanged(self.shards, numbers.tolist()):
            return _as_item(self._keys, [self._read_column(key, indices, numbers) for key in self.keys])

    def _read_column(self, key: str, indices: Sequence[int], numbers: np.ndarray) -> Any:
        members, kind = self._column(key)
        if (members := members[list(indices)]).min() < 0:
            return None
        offsets, sizes = np.asarray(self._offsets)[members], np.asarray(self._sizes)[members]

        def name_of(row: int) -> str:
            member = self._member(int(members[row]))
            return full_name(self.shards[numbers[row]], member.name, member.repeat)

        def read_alone(row: int) -> bytes:
            return read_entry(self.shards[numbers[row]], offsets[row], sizes[row], name_of(row))

        if kind == "image":
            buffer, requests = read_entries(self.shards, numbers, offsets, sizes)
            table = new_table(buffer, requests, ImageReadMode.RGB.value, True, False)
            return ReadBatch(parse_files(table, buffer, name_of, read_alone), True)
        with Reader(pool=current_reader().pool):  # These are small, and go to no GPU.
            buffer, requests = read_entries(self.shards, numbers, offsets, sizes)
        spans = map(slice, requests["place"].tolist(), (requests["place"] + requests["size"]).tolist())
        is_read = (requests["state"] == DONE).all()
        return _parsed(kind, list(map(buffer.tobytes().__getitem__, spans))) if is_read else None

    def __repr__(self) -> str:
        return f"WebDataset({'a stream of' if self._stream else f'{len(self)} samples in'} {len(self.shards)} shards)"


def _no_samples(shards: list[str], keys: Sequence[str]) -> ValueError:
    return ValueError(f"found no samples with {list(keys)} in {shown(shards[0])} or the shards after it; check keys=")


def _kind_of_column(keys: Keys, key: str, extensions: set[str]) -> str | None:
    """The kind, "image", "integer" or "text", or None if the values must be made one by one."""
    kinds = {"image" if kind_of(e) in IMAGES and keys.is_photo(key, e) else kind_of(e) + "s" for e in extensions}
    return {"image": "image", "integers": "integer", "texts": "text"}.get(kinds.pop()) if len(kinds) == 1 else None


def _parsed(kind: Any, contents: list[bytes]) -> list[Any] | None:
    with contextlib.suppress(ValueError):  # Item by item, the error finds its sample.
        if kind == "text":
            return list(map(bytes.decode, contents, itertools.repeat("utf-8-sig")))
        if max(map(len, contents)) < 19:
            return list(map(int, contents))
    return None


def _as_item(keys: Keys, columns: list[Any]) -> Any:
    return None if any(column is None for column in columns) else columns[0] if keys.is_bare else tuple(columns)


class _TarStream(StreamSource):
    """An entry is a shard's path and a `TarSample` with its data."""

    def __init__(self, paths: list[str], remote: Remote, split: str, asked: Sequence[str]) -> None:
        self._paths, self._remote, self._split, self.shard_count = paths, remote, split, len(paths)
        for path in paths:
            (file,) = open_each([path], remote, is_tar)
            samples = stream_samples(file, path, split, lambda _: False, _has_enough(asked))
            first = list(itertools.islice(samples, _FIRST_LOOK))
            self.keys = choose_keys(asked, first, path)
            if not all(map(self.keys.is_litter, first)):
                return
        raise _no_samples(paths, self.keys.names)

    def read(self, shards: Sequence[int], epoch: int) -> Iterator[Iterator[Any]]:
        paths = [self._paths[shard] for shard in shards]
        return map(self._entries, paths, open_each(paths, self._remote, is_tar))

    def _entries(self, path: str, file: Any) -> Iterator[tuple[str, TarSample]]:
        keys, is_whole = self.keys, lru_cache(64)(self.keys.is_whole)
        samples = stream_samples(file, path, self._split, lru_cache(64)(keys.is_wanted), lambda m: is_whole(tuple(m)))
        for sample in samples:
            if is_whole(tuple(sample.members)) or not keys.is_litter(sample):
                warn_of_unread_labels(keys, sample, path)
                yield path, sample

    def item(self, entry: tuple[str, TarSample]) -> Any:
        return self.keys.item(entry[1], entry[0], lambda member, _: member.data)

    def columns(self, entries: Sequence[tuple[str, TarSample]]) -> Any:
        forms = [tuple(sample.members) for _, sample in entries]
        return _as_item(self.keys, [self._column(key, entries, forms) for key in self.keys.names])

    def _column(self, key: str, entries: Sequence[tuple[str, TarSample]], forms: list[tuple[str, ...]]) -> Any:
        found = {form: self.keys.candidates(key, form) for form in set(forms)}
        if set(map(len, found.values())) != {1}:
            return None
        kind = _kind_of_column(self.keys, key, {each[0] for each in found.values()})
        members = [sample.members[found[form][0]] for (_, sample), form in zip(entries, forms, strict=True)]
        names, _, _, problems, repeats, contents = zip(*members, strict=True)
        if kind is None or any(problems):
            return None
        if kind != "image":
            return _parsed(kind, list(contents))

        def name_of(row: int) -> str:
            return full_name(entries[row][0], names[row], repeats[row])

        return ReadBatch(read_files(contents, name_of, ImageReadMode.RGB.value, True, False), True)


def _has_enough(asked: Sequence[str]) -> Any:
    """A test of whether a sample has enough members to choose keys by. One with no label waits for the shard's end."""
    return Keys(tuple(asked) or ("image", "cls;txt")).is_whole
