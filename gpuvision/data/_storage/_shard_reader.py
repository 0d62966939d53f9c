"""Reading a shard from its start to its end, wherever it is and however it is compressed."""

import bz2
import contextlib
import gzip
import io
import itertools
import lzma
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from ..._base._errors import SourceError
from ._remote import Remote
from ._remote_files import blocks_of_each
from ._urls import is_url

HEAD = 512  # bytes that tell what a file is
_BLOCK = 1 << 20

stamp_of = attrgetter("st_size", "st_mtime_ns")


def _by_arrow(codec: str, file: Any) -> Any:
    try:
        import pyarrow
    except ImportError as error:
        raise ImportError("shards in zstd, zlib or lz4 need pyarrow; install gpuvision's parquet extra") from error
    return pyarrow.CompressedInputStream(file, codec)


_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": partial(_by_arrow, "zstd"),
    b"\x04\x22\x4d\x18": partial(_by_arrow, "lz4"),
    # A zlib stream starts with one of these, and Arrow's gzip codec reads that too.
    **dict.fromkeys((b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"), partial(_by_arrow, "gzip")),
}


def _decompressor(head: bytes) -> Callable[[Any], Any] | None:
    return next((each for magic, each in _DECOMPRESSORS.items() if head.startswith(magic)), None)


def needs_streaming(path: str, is_plain: Callable[[bytes], bool]) -> bool:
    """`is_plain` knows the format's own first bytes, which could by chance be a compressor's."""
    if is_url(path):
        return True
    with open(path, "rb") as file:
        head = file.read(HEAD)
    return not is_plain(head) and _decompressor(head) is not None


class ForwardFile(io.IOBase):
    """A file made of blocks. It can seek, but only forwards."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._block, self._at, self._position = blocks, b"", 0, 0

    def read(self, size: int) -> bytes:  # type: ignore[override]
        data = self._block[self._at : self._at + size]
        self._at += len(data)
        if len(data) < size:
            parts, left = [data], size - len(data)
            while left and (block := next(self._blocks, None)) is not None:
                parts.append(block[:left])
                self._block, self._at, left = block, len(parts[-1]), left - len(parts[-1])
            data = b"".join(parts)
        self._position += len(data)
        return data

    def seek(self, position: int, whence: int = 0) -> int:
        if whence or position < self._position:
            raise io.UnsupportedOperation("a stream cannot go back")
        while self._position < position and self.read(min(position - self._position, _BLOCK)):
            pass
        return self._position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def finish(self) -> None:
        """Read to the end, so that the decompressor verifies its checksum."""
        for _ in self._blocks:
            pass


def _local_blocks(path: str) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        opened = stamp_of(os.fstat(file.fileno()))
        while True:
            block = file.read(_BLOCK)
            if stamp_of(os.fstat(file.fileno())) != opened:
                raise SourceError(f"{path!r} has changed since it was opened; do not write to shards that are in use")
            if not block:
                return
            yield block


def _decompressed(file: Any) -> Iterator[bytes]:
    try:
        with contextlib.closing(file):
            yield from iter(partial(file.read, _BLOCK), b"")
    except SourceError:
        raise
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"it cannot be decompressed: {error}") from error


def open_each(paths: Sequence[str], remote: Remote, is_plain: Callable[[bytes], bool]) -> Iterator[ForwardFile]:
    fetched = blocks_of_each(remote, filter(is_url, paths))
    for path in paths:
        blocks = next(fetched) if is_url(path) else _local_blocks(path)
        first = next(blocks, b"")
        file, decompressor = ForwardFile(itertools.chain([first], blocks)), _decompressor(first)
        if decompressor is not None and not is_plain(first[:HEAD]):
            file = ForwardFile(_decompressed(decompressor(file)))
        del first
        yield file
