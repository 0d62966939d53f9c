"""Opening an annotation file, a shard or a record file for `gpuvision check`."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..data import Coco, Parquet, TFRecord, WebDataset
from ..data._sources._stream_source import stream_of

_READERS: dict[str, Callable[[str], Any]] = {
    r"\.(tar(\.\w+)?|tgz)$": WebDataset,
    r"\.parquet$": Parquet,
    r"\.(tfrecords?|tfrec|record)(\b|$)|-\d+-of-\d+$": TFRecord,
}


def reader_for(path: str) -> Callable[[str], Any] | None:
    name = os.path.basename(path).lower()
    return next((reader for pattern, reader in _READERS.items() if re.search(pattern, name)), None)


def open_coco(path: str, images: str | None) -> Coco:
    """With every kind of target that the file has. Opening it with the defaults first gives their warnings."""
    root, keys = images or os.path.dirname(path) or ".", ["boxes", "labels", "area", "iscrowd"]
    return Coco(root, path, [*keys, *Coco(root, path, keys)._optional_keys], crowds=True)


def readings(source: Any) -> Iterator[Callable[[], Any]]:
    """A call for each item, so that a bad one does not end the others."""
    if (stream := stream_of(source)) is None:
        return (partial(source.__getitem__, index) for index in range(len(source)))
    return (partial(stream.item, entry) for entry in stream.read_whole(0))
