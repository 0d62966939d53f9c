"""A data frame as a data set."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from ..._run._item_converter import ItemConverter, check_columns
from ..._run._table_rows import TableRows, is_instance, is_table
from .._storage._remote import RETRIES, Remote
from ._openers import UrlOpener


class Table(TableRows):
    """A pandas or Polars `DataFrame` or an Arrow table as a data set. Each item is a dict of a row's values.

    Rows are taken by position, whatever the frame's index. A `Loader` takes the frame itself, with the same arguments.
    Use this class where other code needs a data set, as `random_split` and `AspectBuckets` do.

    Args:
        table: the frame. Leave out the columns that you do not need.
        root: the folder or fsspec URL that relative file names start from.
        columns: a dict that says what to make of a column: `io.EncodedImage`, `tv_tensors.Mask`, or any function of the
            value. By default the image is the column called "image", or else the one with names such as "1.jpg".
        storage_options: settings for fsspec, such as credentials, if the files are URLs.
        retries: how many times a failed request is made again, after waits that double from 0.25 to 8 seconds.
    """

    __module__ = "gpuvision.data"

    def __init__(
        self,
        table: Any,
        root: str | os.PathLike[str] | None = None,
        columns: Mapping[Any, Callable[[Any], Any]] | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
        retries: int = RETRIES,
    ) -> None:
        check_columns(columns)
        remote = Remote(storage_options, retries)
        super().__init__(table, ItemConverter(columns, UrlOpener(root, remote)))
        remote.file_count = len(self)
        self._arguments = {"table": table, "root": root, "columns": columns}
        self._arguments |= {"storage_options": storage_options, "retries": retries}

    def __getstate__(self) -> dict[str, Any]:
        return self._arguments

    def __setstate__(self, arguments: dict[str, Any]) -> None:
        Table.__init__(self, **arguments)

    def __repr__(self) -> str:
        return f"Table({len(self)} rows, {list(self._cells)})"


def by_position(source: Any, converter: ItemConverter) -> tuple[Any, ItemConverter]:
    """A source whose item k is its kth row, and the converter that its items still need."""
    if is_table(source):
        return TableRows(source, converter), converter._replace(columns=None)
    if is_instance(source, "pandas", "Series"):
        return source.tolist(), converter
    if is_instance(source, "pyarrow", "Array") or is_instance(source, "pyarrow", "ChunkedArray"):
        return source.to_pylist(), converter
    return source, converter
