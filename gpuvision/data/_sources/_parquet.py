"""Parquet files, as Hugging Face stores images."""

import io
import itertools
import json
import os
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._base._errors import DecodeError, SourceError
from ..._decode._encoded import ReadBatch, named_bytes
from ..._decode._files import read_views
from ..._record._input_batch import are_plain
from ..._run._item_converter import is_image_key, warn_of_masks
from .._storage._ahead import map_ahead
from .._storage._remote import RETRIES, Remote
from .._storage._remote_files import RemoteFile, version_of
from .._storage._urls import is_url, shown
from ._openers import image_at
from ._shard_files import Files, check_unchanged, expand, stamps_of
from ._stream_source import StreamSource

_GROUPS_AHEAD, _FOOTERS_AT_ONCE = 6, 16
_MOST_BYTES_AHEAD = 1 << 27
_PART = 1 << 23  # bytes in one request


class Parquet:
    """A stream of the rows of Parquet files. Each item is a dict.

    It reads the files' footers now, so it knows its length. Row groups are the shards that are shuffled and shared
    among ranks.

    A cell of Hugging Face's `{"bytes", "path"}` becomes an `EncodedImage`, and a list of such cells a list. So does a
    column of plain bytes with a name such as "image" or "jpg". Cells that Hugging Face's metadata calls audio, video or
    anything else stay as they are.

    Args:
        files: paths or fsspec URLs, or patterns such as "train-*.parquet".
        columns: the names of the columns to read. By default all are read.
        storage_options: settings for fsspec, such as credentials, if the files are URLs.
        retries: how many times a failed request is made again, after waits that double from 0.25 to 8 seconds.
    """

    __module__ = "gpuvision.data"

    def __init__(
        self,
        files: Files,
        columns: Sequence[str] | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
        retries: int = RETRIES,
    ) -> None:
        if isinstance(columns, Mapping | str):
            raise TypeError("columns is a list of names here; give columns={name: tv_tensors.Mask} to the Loader")
        remote = Remote(storage_options, retries)
        self.files = expand(files, remote)
        self._stream = _RowGroups(self.files, columns, remote)
        self.columns = self._stream.names

    def __len__(self) -> int:
        return self._stream.count() or 0

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._stream)

    def __repr__(self) -> str:
        return f"Parquet({len(self)} rows in {len(self.files)} files)"


def _arrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise ImportError("Parquet files need pyarrow; install gpuvision's parquet extra") from error
    return pyarrow


class _Seekable(io.RawIOBase):
    """A remote file as Arrow reads files."""

    def __init__(self, file: RemoteFile) -> None:
        self._file, self._at = file, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        start, end = self._at, self._file.size if size < 0 else min(self._at + size, self._file.size)
        parts = map_ahead(lambda at: self._file.read(at, min(at + _PART, end)), range(start, end, _PART), 4)
        self._at = max(start, end)
        return b"".join(parts)


class _Image(NamedTuple):
    """A cell with a file in it. `view` is a part of its row group's memory."""

    view: np.ndarray
    address: int


def _is_list(kind: Any) -> bool:
    tests = ("is_list", "is_large_list", "is_fixed_size_list", "is_list_view", "is_large_list_view")
    return any(getattr(_arrow().types, test, lambda _: False)(kind) for test in tests)


def _stored_type(kind: Any) -> Any:
    """The type of the values, if they are in an extension type or a dictionary."""
    kind = getattr(kind, "storage_type", kind)
    return kind.value_type if _arrow().types.is_dictionary(kind) else kind


def _is_binary(kind: Any) -> bool:
    tests = ("is_binary", "is_large_binary", "is_binary_view", "is_fixed_size_binary")
    return any(getattr(_arrow().types, test, lambda _: False)(_stored_type(kind)) for test in tests)


def _features_of(schema: Any) -> dict[str, Any]:
    """What Hugging Face's metadata says that each column is, such as {"_type": "Audio"}."""
    return json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features") or {}


def _element_of(feature: Any) -> Any:
    return feature[0] if isinstance(feature, list) else feature.get("feature", {})


def _holds_files(name: str, kind: Any, feature: Any) -> bool:
    if _is_list(kind := _stored_type(kind)):
        return _holds_files(name, kind.value_type, _element_of(feature))
    stated = feature.get("_type") if isinstance(feature, dict) else None
    if not _arrow().types.is_struct(kind):
        return _is_binary(kind) and (stated == "Image" or is_image_key(name.removesuffix("s")))
    if {field.name for field in kind} != {"bytes", "path"} or stated not in (None, "Image"):
        return False
    return _is_binary(kind["bytes"].type) or _arrow().types.is_null(kind["bytes"].type)


def _cells(array: Any) -> list[Any]:
    """Each is an `_Image`, a path, None, or a list of those."""
    arrow, array = _arrow(), getattr(array, "storage", array)
    if _is_list(array.type):
        cells = iter(_cells(array.flatten()))
        return [count if count is None else list(itertools.islice(cells, count)) for count in _lengths(array)]
    paths = [None] * len(array)
    if arrow.types.is_struct(array.type):
        fields = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
        array, paths = fields["bytes"], fields["path"].to_pylist()
    if array.null_count == len(array):
        return paths
    array = array.cast(arrow.large_binary())  # One layout for all. Plain binary keeps its data where it is.
    _, offsets, data = array.buffers()
    ends = np.frombuffer(offsets, np.int64)
    ends, memory = ends[array.offset : array.offset + len(array) + 1].tolist(), np.frombuffer(data, np.uint8)
    spans = zip(ends, ends[1:], paths, strict=False)
    return [_Image(memory[start:end], data.address + start) if start < end else path for start, end, path in spans]


def _lengths(array: Any) -> list[int | None]:
    return array.value_lengths().to_pylist()


def _copied(cell: Any) -> Any:
    if type(cell) is not _Image:
        return list(map(_copied, cell)) if type(cell) is list else cell
    return _Image(view := cell.view.copy(), view.ctypes.data)


class _RowGroups(StreamSource):
    """An entry is a row's file, its number in that, and its cells."""

    def __init__(self, paths: list[str], columns: Sequence[str] | None, remote: Remote) -> None:
        self._paths, self._remote = paths, remote
        self._stamps = {path: stamps_of([path]) for path in paths if not is_url(path)}
        self._versions: dict[str, dict[str, str]] = {}  # of the URLs, when their footers were read
        self._files: dict[tuple[str, int], RemoteFile] = {}  # by URL and process
        self._footers = list(map_ahead(self._footer, paths, _FOOTERS_AT_ONCE))
        schemas = [footer.schema.to_arrow_schema() for footer in self._footers]
        self.names = list(schemas[0].names if columns is None else columns)
        self._are_files: list[bool] = []
        self._features = _features_of(schemas[0])
        for path, schema in zip(paths, schemas, strict=True):
            if missing := [name for name in self.names if name not in schema.names]:
                raise ValueError(
                    f"{shown(path)} has the columns {schema.names} but not {missing}; choose with columns="
                )
            features = _features_of(schema)
            are_files = [_holds_files(name, schema.field(name).type, features.get(name, {})) for name in self.names]
            if are_files != (self._are_files or are_files):
                raise ValueError(
                    f"{shown(path)} has images in other columns than {shown(paths[0])} has; choose with columns="
                )
            self._are_files = are_files
        self._groups: list[tuple[int, int, int]] = []  # the file, the place in it, and the first row
        self.shard_sizes: list[int] = []
        largest = 1
        for number, footer in enumerate(self._footers):
            first = 0
            for place, group in enumerate(map(footer.row_group, range(footer.num_row_groups))):
                self._groups.append((number, place, first))
                self.shard_sizes.append(group.num_rows)
                first, largest = first + group.num_rows, max(largest, group.total_byte_size)
        self.shard_count, self._ahead = len(self._groups), max(min(_MOST_BYTES_AHEAD // largest, _GROUPS_AHEAD), 1)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_files": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The second release kept only the URLs' sizes."""
        versions = {url: {"size": str(size)} for url, size in state.pop("_sizes", {}).items()}
        vars(self).update({"_versions": versions, "_files": {}, "_features": {}} | state)

    def _open(self, path: str, footer: Any = None) -> Any:
        """Arrow's own threads must not call Python: they would hold up the interpreter's exit."""
        file: Any = path
        if is_url(path):
            if path not in self._versions:
                self._versions[path] = version_of(self._remote, path)
            if (key := (path, os.getpid())) not in self._files:
                self._files.setdefault(key, RemoteFile(self._remote, path, self._versions[path], on_disk=True))
            file = _Seekable(self._files[key])
        return _arrow().parquet.ParquetFile(file, metadata=footer, pre_buffer=False, page_checksum_verification=True)

    def _footer(self, path: str) -> Any:
        try:
            with self._open(path) as file:
                return file.metadata
        except (SourceError, FileNotFoundError):
            raise
        except (OSError, ValueError) as error:
            raise ValueError(f"{shown(path)} is not a Parquet file, or is cut short ({error}); replace it") from error

    def read(self, shards: Sequence[int], epoch: int) -> Iterator[Iterator[Any]]:
        return map_ahead(self._rows, shards, self._ahead)

    def _rows(self, shard: int) -> Iterator[Any]:
        number, place, first = self._groups[shard]
        path = self._paths[number]
        try:
            with self._open(path, self._footers[number]) as file:
                table = file.read_row_group(place, self.names, use_threads=False)
        except (SourceError, FileNotFoundError):
            raise
        except (OSError, ValueError) as error:
            raise ValueError(f"row group {place} of {shown(path)} is damaged ({error}); replace the file") from error
        finally:
            check_unchanged([path], self._stamps.get(path, ()), [0])
        columns = [
            [cell for chunk in table[name].chunks for cell in _cells(chunk)] if is_file else table[name].to_pylist()
            for name, is_file in zip(self.names, self._are_files, strict=True)
        ]
        return zip(itertools.repeat(path), range(first, first + table.num_rows), *columns)

    def detach(self, entry: Any) -> Any:
        return tuple(map(_copied, entry))

    def item(self, entry: Any) -> dict[str, Any]:
        path, row, *cells = entry
        return {
            name: self._image(cell, path, _cell_name(path, row, name))
            if is_file
            else self._as_stated(cell, self._features.get(name, {}), path, _cell_name(path, row, name))
            for name, is_file, cell in zip(self.names, self._are_files, cells, strict=True)
        }

    def _as_stated(self, cell: Any, feature: Any, path: str, name: str) -> Any:
        """A cell whose parts are what Hugging Face's metadata says: images deep inside it, or files of other kinds."""
        if not feature or type(cell) not in (list, dict):
            return cell
        if type(cell) is list:
            if not cell or type(cell[0]) not in (list, dict, type(None)):
                return cell
            return [self._as_stated(each, _element_of(feature), path, f"{name}[{k}]") for k, each in enumerate(cell)]
        stated = feature.get("_type") if isinstance(feature, dict) else None
        if stated == "Image":
            return named_bytes(cell["bytes"], name) if cell["bytes"] else self._image(cell["path"], path, name)
        if cell.keys() == {"bytes", "path"}:
            return OrderedDict(cell)  # The loader takes a plain dict of these for an image.
        fields = feature if stated is None and isinstance(feature, dict) else {}
        return {key: self._as_stated(each, fields.get(key), path, f"{name}/{key}") for key, each in cell.items()}

    def _image(self, cell: Any, path: str, name: str) -> Any:
        if type(cell) is list:
            return [self._image(each, path, f"{name}[{k}]") for k, each in enumerate(cell)]
        if not cell:
            raise DecodeError("this image is null; remove the row, or leave the column out with columns=", name)
        if type(cell) is _Image:
            return named_bytes(cell.view.tobytes(), name)
        if is_url(path) and not is_url(cell):
            raise DecodeError(f"it has no bytes, only the path {cell!r} on another machine; embed the images", name)
        beside = os.path.join(os.path.dirname(path), cell)
        return image_at(beside if not is_url(cell) and os.path.exists(beside) else cell, self._remote)

    def columns(self, entries: Sequence[Any]) -> Any:
        paths, rows, *columns = zip(*entries, strict=True)
        kinds = zip(columns, self._are_files, strict=True)
        if not all(set(map(type, cells)) == {_Image} if is_file else are_plain(cells) for cells, is_file in kinds):
            return None
        if not any(self._are_files):
            return None
        warn_of_masks(list(itertools.compress(self.names, self._are_files)), ())

        def images(name: str, cells: Sequence[_Image]) -> ReadBatch:
            views, addresses = zip(*cells, strict=True)
            return ReadBatch(read_views(views, addresses, lambda k: _cell_name(paths[k], rows[k], name)), True)

        named = zip(self.names, self._are_files, columns, strict=True)
        return {name: images(name, cells) if is_file else list(cells) for name, is_file, cells in named}


def _cell_name(path: str, row: int, column: str) -> str:
    return f"{path}#{row}/{column}"
