"""Opening the files that describe or hold a data set, for `gpuvision check`."""

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from .._base._folders import find_files
from ..data import Coco, Parquet, Table, TFRecord, Voc, WebDataset, Yolo
from ..data._sources._stream_source import stream_of
from ..data._sources._yolo_config import YoloConfig

_READERS: dict[str, Callable[[str], Any]] = {
    r"\.(tar(\.\w+)?|tgz)$": WebDataset,
    r"\.parquet$": Parquet,
    r"\.(tfrecords?|tfrec|record)(\b|$)|-\d+-of-\d+$": TFRecord,
}


def reader_for(path: str) -> Callable[[str], Any] | None:
    name = os.path.basename(path).lower()
    return next((reader for pattern, reader in _READERS.items() if re.search(pattern, name)), None)


def is_voc(path: str) -> bool:
    return os.path.isdir(path) and bool(find_files(path, lambda file: file.lower().endswith(".xml")))


def openers(path: str, images: str | None, columns: dict[str, Any]) -> list[Callable[[], Any]]:
    """For each data set that the path stands for, a call that opens it. A YOLO file has one for each split."""
    if os.path.isdir(path):
        return [partial(Voc, images or path, path)]
    if path.lower().endswith((".yaml", ".yml")):
        return [partial(Yolo, path, split) for split in YoloConfig(path).splits() or ["train"]]
    if path.lower().endswith(".json"):
        return [partial(_open_coco, path, images)]
    if path.lower().endswith((".csv", ".tsv")):
        return [partial(_open_table, path, images or os.path.dirname(path) or ".", columns)]
    return [partial(reader_for(path) or TFRecord, path)]


def _open_table(path: str, root: str, columns: dict[str, Any]) -> Table:
    try:
        import pandas
    except ImportError as error:
        raise ValueError("checking a table needs pandas; install it") from error
    return Table(pandas.read_csv(path, sep="\t" if path.lower().endswith(".tsv") else ",", dtype=str), root, columns)


def _open_coco(path: str, images: str | None) -> Coco:
    """With every kind of target that the file has. Opening it with the defaults first gives their warnings."""
    root, keys = images or os.path.dirname(path) or ".", ["boxes", "labels", "area", "iscrowd"]
    return Coco(root, path, [*keys, *Coco(root, path, keys)._optional_keys], crowds=True)


def readings(source: Any) -> Iterator[Callable[[], Any]]:
    """A call for each item, so that a bad one does not end the others."""
    if (stream := stream_of(source)) is None:
        return (partial(source.__getitem__, index) for index in range(len(source)))
    return (partial(stream.item, entry) for entry in stream.read_whole(0))
