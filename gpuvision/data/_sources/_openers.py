"""Making encoded images of paths, bytes and URLs."""

import os
from collections.abc import Sequence
from typing import Any

from ..._decode._encoded import EncodedBatch, EncodedImage, FetchedImage, ReadBatch
from ..._decode._files import read_files
from ..._decode._modes import ImageReadMode
from ..._run._item_converter import FileOpener
from .._storage._remote import Remote
from .._storage._urls import as_local, is_url


def image_at(file: Any, remote: Remote) -> EncodedImage:
    file = as_local(file) if isinstance(file, str) else file
    return FetchedImage(file, remote.fetch) if is_url(file) else EncodedImage(file)


def images_at(files: Sequence[Any], remote: Remote) -> EncodedBatch:
    """Those that are URLs are fetched now, together."""
    kinds = set(map(type, files))
    paths = files if kinds == {str} else [f for f in files if isinstance(f, str)] if kinds - {bytes} else ()
    if "://" not in "\0".join(paths):
        return EncodedBatch(files)
    names = [None if isinstance(file, bytes) else as_local(os.fsdecode(file)) for file in files]
    items: list[Any] = [name or file for name, file in zip(names, files, strict=True)]
    rows, errors = [row for row, item in enumerate(items) if is_url(item)], dict[int, Exception]()
    for row, result in zip(rows, remote.fetch_all([items[row] for row in rows]) if rows else (), strict=True):
        items[row] = b"" if isinstance(result, Exception) else result
        errors |= {row: result} if isinstance(result, Exception) else {}
    read = read_files(items, names.__getitem__, ImageReadMode.RGB.value, True, False)
    read.errors.update(errors)
    return ReadBatch(read, True)


class UrlOpener(FileOpener):
    """It opens URLs too."""

    def __init__(self, root: str | os.PathLike[str] | None, remote: Remote) -> None:
        super().__init__(root)
        self.remote = remote

    def image(self, file: Any) -> EncodedImage:
        return image_at(self._located([file])[0], self.remote)

    def images(self, files: Sequence[Any]) -> EncodedBatch:
        return images_at(self._located(files), self.remote)
