"""What tar shards and TFRecord files share: lists of files, and reading entries from any place in local ones."""

import contextlib
import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..._base._errors import DecodeError, SourceError
from ..._base._limits import LIMITS, past_limit
from ..._decode._buffer import current_reader, requests_for
from ..._decode._request import FAILED
from .._storage._remote import Remote
from .._storage._shard_reader import needs_streaming, stamp_of
from .._storage._urls import as_local, is_url, shown, wildcards_in
from ._stream_source import StreamSource

Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Stamp = tuple[int, int]


def expand(files: Files, remote: Remote) -> list[str]:
    """The paths and URLs that patterns such as "train-{000..099}.tar" and "train-*" stand for."""
    paths: list[str] = []
    for pattern in map(as_local, map(os.fsdecode, [files] if isinstance(files, str | os.PathLike) else files)):
        if os.path.isfile(pattern):
            paths.append(pattern)
        elif (span := re.search(r"\{(\d+)\.\.(\d+)\}", pattern)) is not None:
            numbers = (str(n).zfill(len(span[1])) for n in range(int(span[1]), int(span[2]) + 1))
            paths += expand((pattern[: span.start()] + number + pattern[span.end() :] for number in numbers), remote)
        elif is_url(pattern) and _is_one_file(pattern, remote):
            paths.append(pattern)
        elif found := remote.glob(pattern) if is_url(pattern) else sorted(filter(os.path.isfile, glob.glob(pattern))):
            paths += found
        else:
            where = "" if is_url(pattern) else "local "
            raise FileNotFoundError(
                f"{shown(pattern)} matches no {where}file; give files or a pattern such as 'train-*'"
            )
    if not paths:
        raise ValueError("the list of files is empty")
    return paths


def _is_one_file(url: str, remote: Remote) -> bool:
    """As on a disk, a file that has "?" or "[" in its name comes before a pattern."""
    return not (wildcards := wildcards_in(url)) or ("*" not in wildcards and remote.exists(url))


def stamps_of(paths: Iterable[str]) -> list[Stamp]:
    return list(map(stamp_of, map(os.stat, paths)))


def check_unchanged(paths: Sequence[str], stamps: Sequence[Stamp], numbers: Iterable[int]) -> None:
    """Call it after reading the files with these numbers. In a file that was replaced, the offsets mean nothing."""
    numbers = list(set(numbers)) if stamps else []
    try:
        now = stamps_of(map(paths.__getitem__, numbers))
    except OSError as error:
        raise SourceError(f"{error.filename!r} is gone since the data set was built; put it back") from error
    if now != list(map(stamps.__getitem__, numbers)):
        path = next(paths[number] for number, stamp in zip(numbers, now, strict=True) if stamp != stamps[number])
        raise SourceError(f"{path!r} has changed since the data set was built; build the data set again")


def too_large(size: int, name: str) -> DecodeError | None:
    is_past = size > LIMITS["entry_bytes"]
    return DecodeError(f"it has {size:,} bytes, {past_limit('entry_bytes')}", name) if is_past else None


def read_entry(path: str, offset: int, size: int, name: str) -> bytes:
    if (error := too_large(size, name)) is not None:
        raise error
    with open(path, "rb") as file:
        file.seek(offset)
        data = file.read(size)
    if len(data) < size:
        raise DecodeError("its file is cut short; download or copy it again", name)
    return data


def read_entries(paths: Sequence[str], numbers: Any, offsets: Any, sizes: Any) -> tuple[np.ndarray, np.ndarray]:
    """One buffer for entries of the files with these `numbers`, and the requests that say where each one is in it.

    For one that failed, `read_entry` tells why.
    """
    requests, _names = requests_for(list(map(paths.__getitem__, numbers.tolist())))
    requests["offset"], requests["size"] = offsets, sizes
    requests["state"][sizes > LIMITS["entry_bytes"]] = FAILED
    return current_reader().read(requests), requests


class ShardedSet:
    """A data set that has either an index of its files or a `_stream` of them."""

    _stream: StreamSource | None = None
    _stamps: Sequence[Stamp] = ()

    def _is_streamed(self, paths: list[str], is_asked: bool, is_plain: Callable[[bytes], bool]) -> bool:
        if not is_asked and not any(needs_streaming(path, is_plain) for path in paths):
            self._stamps = stamps_of(paths)
            return False
        owner = next(base for base in type(self).__mro__ if "__getitem__" in vars(base))
        if owner.__module__ != "gpuvision.data":
            raise TypeError(
                f"these files are streamed, which would bypass {owner.__name__}.__getitem__; use a transform"
            )
        return True

    def _need_index(self) -> None:
        if self._stream is not None:
            raise TypeError(
                f"this {type(self).__name__} is a stream, with no length or indices; iterate over it, or give it "
                "local, uncompressed files"
            )

    @contextlib.contextmanager
    def _unchanged(self, paths: Sequence[str], numbers: Iterable[int]) -> Iterator[None]:
        try:
            yield
        finally:
            check_unchanged(paths, self._stamps, numbers)

    def __iter__(self) -> Iterator[Any]:
        own: Any = self
        return map(own.__getitem__, range(len(own))) if self._stream is None else iter(self._stream)
