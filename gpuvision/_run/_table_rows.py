"""The rows of a pandas, Polars or Arrow table, by position. None of those libraries is imported here."""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from numbers import Real
from operator import methodcaller
from typing import Any

import numpy as np

from .._base._errors import depth_of_caller, is_data_error
from .._decode._encoded import EncodedImage
from .._record._input_batch import InputBatch
from .._record._sample import samples_of
from ..tv_tensors import Mask
from ._item_converter import FILE, ItemConverter, file_in, image_keys, is_undecoded, warn_of_masks

# Given positions, it returns a column's values there. A missing one is None, or NaN among floats.
Cells = Callable[[Sequence[int]], list[Any]]

_ROWS_SEARCHED = 16  # for a value that tells what a column holds


def _float_cells(values: np.ndarray) -> Cells:
    """They stay NumPy's floats, so that a column of float32 gives batches of float32."""
    return lambda rows: list(values[list(rows)])


def _pandas_cells(table: Any, name: Any) -> Cells:
    column = table[name]
    if column.dtype.kind == "f":
        return _float_cells(column.to_numpy(getattr(column.dtype, "numpy_dtype", None), na_value=np.nan))
    is_plain = column.dtype.kind in "biu" and not column.hasnans
    values = column.to_numpy() if is_plain else column.to_numpy(object, copy=True, na_value=None)
    return lambda rows: values[list(rows)].tolist()


def _polars_cells(table: Any, name: Any) -> Cells:
    if (column := table[name]).dtype.is_float():
        return _float_cells(column.to_numpy())
    return lambda rows: column.gather(list(rows)).to_list()


def _arrow_cells(table: Any, name: Any) -> Cells:
    """Cell by cell, since `take` may first join all of a column's chunks."""
    if sys.modules["pyarrow"].types.is_floating((column := table[name]).type):
        return _float_cells(column.to_numpy(zero_copy_only=False))
    return lambda rows: list(map(methodcaller("as_py"), map(column.__getitem__, rows)))


_KINDS = [
    ("pandas", "DataFrame", _pandas_cells),
    ("polars", "DataFrame", _polars_cells),
    ("pyarrow", "Table", _arrow_cells),
    ("pyarrow", "RecordBatch", _arrow_cells),
]


def is_instance(value: Any, module: str, name: str) -> bool:
    """Of a class of a library that may not have been imported, or even installed."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_table(value: Any) -> bool:
    return not isinstance(value, list | tuple) and any(is_instance(value, module, name) for module, name, _ in _KINDS)


class TableRows:
    """Each row is a dict, as `converter` makes it. Which columns are images is settled once, for all the rows."""

    def __init__(self, table: Any, converter: ItemConverter) -> None:
        if not is_table(table):
            raise TypeError(f"expected a pandas or Polars DataFrame or an Arrow table, got {type(table).__name__}")
        cells_of = next(cells for module, name, cells in _KINDS if is_instance(table, module, name))
        names = list(table.column_names if cells_of is _arrow_cells else table.columns)
        if len(set(names)) < len(names):
            raise ValueError(f"the table has two columns of one name among {names}; rename or drop one")
        self._cells, self._count = {name: cells_of(table, name) for name in names}, len(table)
        declared = dict(converter.columns or {})
        if missing := [name for name in declared if name not in names]:
            raise ValueError(f"columns names {missing}, but the table has {names}; choose among those")
        # What a user's function makes of a cell is known only row by row, and may be the image.
        if all(convert in (EncodedImage, Mask) for convert in declared.values()) and self._count:
            found = self._image_columns(declared, converter.finds_paths)
            converter = converter._replace(columns=dict.fromkeys(found, EncodedImage) | declared, finds_paths=False)
            if converter.opener.root is None:
                self._warn_if_elsewhere(found)
        self._converter = converter

    def _warn_if_elsewhere(self, images: list[Any]) -> None:
        for name in images:
            files = self._cells[name](range(min(self._count, _ROWS_SEARCHED)))
            paths = [file for file in files if isinstance(file, str) and "://" not in file and not os.path.isabs(file)]
            if paths and not any(map(os.path.exists, paths)):
                warnings.warn(
                    f"the first files in the column {name!r}, such as {paths[0]!r}, are not in the working directory; "
                    "pass their folder as root=",
                    stacklevel=depth_of_caller(),
                )

    def _image_columns(self, declared: dict[Any, Any], finds_paths: bool) -> list[Any]:
        rows = range(min(self._count, _ROWS_SEARCHED))
        example = {name: next((v for v in cells(rows) if v is not None), None) for name, cells in self._cells.items()}
        if numbers := [name for name in declared if isinstance(example[name], Real)]:
            raise ValueError(f"the column {numbers[0]!r} holds numbers; make the files' names of them first")
        kinds = {name: EncodedImage for name, value in example.items() if is_undecoded(value)} | declared
        images = [name for name, kind in kinds.items() if kind is EncodedImage]
        if images or not finds_paths:
            warn_of_masks(images, declared)
            return images
        free = {name: value for name, value in example.items() if name not in declared}
        found = image_keys(free, [name for name, value in free.items() if isinstance(value, FILE)])
        if not found and all(isinstance(value, str | Real | None) for value in free.values()):
            raise ValueError(
                f"none of the columns {list(free)} has the names of image files, with their extensions. Add those, or "
                "say which column it is with columns={name: io.EncodedImage}"
            )
        return found

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> dict[Any, Any]:
        rows = [range(self._count)[index]]
        return self._converter.with_images({name: cells(rows)[0] for name, cells in self._cells.items()})

    def read_batch(self, indices: Sequence[int]) -> dict[Any, Any] | None:
        """Return the files or the values of each column, or None if the rows must be read one by one.

        That is so with masks, with functions in `columns`, and if an image is missing from a row.

        Args:
            indices: the positions of a batch's rows.
        """
        converter = self._converter
        if set((images := converter.columns or {}).values()) != {EncodedImage}:
            return None
        batch: dict[Any, Any] = {}
        for name, cells in self._cells.items():
            kinds = set(map(type, values := cells(indices)))
            if name not in images:
                batch[name] = list(map(converter.as_images, values)) if kinds & {dict, list} else values
            elif all(issubclass(kind, FILE) for kind in kinds):
                batch[name] = converter.opener.images(values)
            elif all(map(is_undecoded, values)):
                batch[name] = converter.opener.images(list(map(file_in, values)))
            else:
                return None
        return batch


def converted_inputs(samples: Any, converter: ItemConverter) -> InputBatch:
    """What `batch` makes of a table, or of samples for which it was given `columns` or `root`."""
    rows = TableRows(samples, converter) if is_table(samples) else samples_of(samples, None)
    if not len(rows):
        raise ValueError("the batch has no samples")
    if isinstance(rows, TableRows) and (columns := rows.read_batch(range(len(rows)))) is not None:
        return InputBatch.from_columns(columns)
    items, errors = list[Any]([None] * len(rows)), dict[int, Exception]()
    for k in range(len(rows)):
        try:
            items[k] = rows[k] if isinstance(rows, TableRows) else converter.with_images(rows[k])
        except Exception as error:
            if not is_data_error(error):
                raise
            errors[k] = error
    return InputBatch([items], errors=errors)
