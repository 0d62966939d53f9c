"""Reading a large file behind a URL in parts, which must all come from one version of it."""

import itertools
import operator
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..._base._errors import SourceError
from . import _remote
from ._ahead import map_ahead
from ._remote import Remote, cat_file, fresh_info
from ._urls import is_web, shown

_BLOCKS_AHEAD, _FILES_AHEAD = 12, 3
_PROBE = 512  # bytes
# What file systems call a file's version or else its time, the best first.
_VERSION_NAMES = ("ETag", "etag", "generation", "blob_id", "CRC", "Last-Modified", "LastModified", "mtime", "created")


def _text(value: Any) -> str:
    return str(value).removeprefix("W/")  # A proxy may weaken an ETag.


def version_of(remote: Remote, url: str) -> dict[str, str]:
    """Its "size" and its ETag or time, as far as the server tells them."""
    info = remote.ask(url, fresh_info)
    names = ["size", *[name for name in _VERSION_NAMES if info.get(name) is not None][:1]]
    return {name: _text(info[name]) for name in names if info.get(name) is not None}


async def _get_range(system: Any, url: str, start: int, end: int) -> tuple[bytes, dict[str, Any]]:
    """fsspec drops the answer's headers, which tell the version without another request."""
    headers = {**system.kwargs.get("headers", {}), "Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
    session = await system.set_session()
    async with session.get(system.encode_url(url), **system.kwargs | {"headers": headers}) as response:
        if response.status == 416:  # The range is past its end, so it has shrunk.
            return b"", {"size": -1}
        response.raise_for_status()
        data, size = await response.read(), response.headers.get("Content-Range", "").rpartition("/")[2]
        found = {name: response.headers.get(name) for name in ("ETag", "Last-Modified")}
        return data, found | {"size": size if size.isdecimal() else None}


class RemoteFile:
    """If its server cannot send a part, it is downloaded once, and kept in memory or else `on_disk`."""

    def __init__(self, remote: Remote, url: str, version: Mapping[str, str], on_disk: bool = False) -> None:
        self._remote, self._url, self._version, self._on_disk = remote, url, version, on_disk
        self._lock, self._sends_parts = threading.Lock(), False
        self._whole: bytes | None = None
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self.size = int(version["size"]) if "size" in version else self._keep(remote.ask(url, self._get_whole))

    def read(self, start: int, end: int) -> bytes:
        if (end := min(end, self.size)) <= start:
            return b""
        with self._lock:  # One request goes alone, to show whether the server sends parts.
            if not self._sends_parts and self._whole is None and self._folder is None:
                data = self._get(start, end)
                if len(data) == end - start:
                    self._sends_parts = len(data) < self.size
                    return data
                self._keep(data)
        if self._folder is not None:
            with open(os.path.join(self._folder.name, "copy"), "rb") as file:
                file.seek(start)
                return file.read(end - start)
        data = self._whole or self._get(start, end)
        return data if len(data) == end - start else data[start:end]

    def _keep(self, data: bytes) -> int:
        if self._on_disk:
            folder = tempfile.TemporaryDirectory(prefix="gpuvision-")
            with open(os.path.join(folder.name, "copy"), "wb") as file:
                file.write(data)
            self._folder = folder
        else:
            self._whole = data
        return len(data)

    def _check(self, info: Mapping[str, Any]) -> None:
        if any(info.get(name) is not None and _text(info[name]) != was for name, was in self._version.items()):
            raise SourceError(f"{shown(self._url)} has changed since it was opened; build the data set again")

    def _get_whole(self, system: Any, path: str) -> bytes:
        data = cat_file(system, path)
        self._check(fresh_info(system, path))
        return data

    def _get(self, start: int, end: int) -> bytes:
        """That part, or the whole file."""

        def request(system: Any, path: str) -> bytes:
            if is_web(self._url):
                from fsspec.asyn import sync

                data, info = sync(system.loop, _get_range, system, path, start, end)
                self._check(info)
            else:
                try:
                    data = cat_file(system, path, start=start, end=end)
                finally:
                    self._check(fresh_info(system, path))
            if len(data) not in (end - start, self.size):
                raise ConnectionError(f"it sent {len(data):,} bytes in place of {end - start:,}")
            return data

        return self._remote.ask(self._url, request)


def blocks_of_each(remote: Remote, urls: Iterable[str]) -> Iterator[Iterator[bytes]]:
    """Each file's blocks. The next blocks are fetched meanwhile, on into the next files."""

    def opened(url: str) -> RemoteFile:
        file = RemoteFile(remote, url, version_of(remote, url))
        file.read(0, _PROBE)  # So that the blocks need not wait for the first of them.
        return file

    def places(number: int, file: RemoteFile) -> Iterator[tuple[int, RemoteFile, int]]:
        return ((number, file, start) for start in range(0, max(file.size, 1), _remote.BLOCK))

    def block(place: tuple[int, RemoteFile, int]) -> tuple[int, bytes]:
        number, file, start = place
        return number, file.read(start, start + _remote.BLOCK)

    files = enumerate(map_ahead(opened, urls, _FILES_AHEAD))
    blocks = map_ahead(block, itertools.chain.from_iterable(itertools.starmap(places, files)), _BLOCKS_AHEAD)
    return (map(operator.itemgetter(1), own) for _, own in itertools.groupby(blocks, operator.itemgetter(0)))
