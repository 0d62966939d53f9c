"""Packing numbers into bytes, where a number may be a column: an array with an entry for each row of a group."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np


class RowBytes:
    """Bytes that differ from row to row: `template`, with columns to write over it, each at an offset and of a type.

    It joins with bytes by `+`, so code that builds a program need not know which of the two it has.
    """

    __slots__ = ("columns", "template")

    def __init__(self, template: bytes, columns: list[tuple[int, str, np.ndarray]]) -> None:
        self.template, self.columns = template, columns

    def __len__(self) -> int:
        return len(self.template)

    def __add__(self, other: Packed) -> RowBytes:
        if type(other) is bytes:
            return RowBytes(self.template + other, self.columns) if other else self
        return joined([self, other])  # type: ignore[return-value]

    def __radd__(self, other: Packed) -> RowBytes:
        return joined([other, self]) if other else self  # type: ignore[return-value]

    def for_rows(self, count: int) -> bytearray:
        """Each row's bytes, one after another."""
        rows, stride = bytearray(self.template) * count, (len(self.template),)
        for offset, code, column in self.columns:
            np.ndarray((count,), code, rows, offset, stride)[:] = column
        return rows

    def select(self, rows: Any) -> Packed:
        """The bytes of one row, or the `RowBytes` of an array of rows."""
        if type(rows) is np.ndarray:
            return RowBytes(self.template, [(offset, code, column[rows]) for offset, code, column in self.columns])
        own = bytearray(self.template)
        for offset, code, column in self.columns:
            struct.pack_into(f"={code}", own, offset, column.item(rows))
        return bytes(own)


Packed = bytes | RowBytes


def joined(parts: Sequence[Packed]) -> Packed:
    """The parts, end to end."""
    if RowBytes not in map(type, parts):
        return b"".join(parts)  # type: ignore[arg-type]
    templates, columns, at = [], [], 0
    for part in parts:
        if type(part) is RowBytes:
            for offset, code, column in part.columns:
                columns.append((at + offset, code, column))
            part = part.template
        templates.append(part)
        at += len(part)
    return RowBytes(b"".join(templates), columns)  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def packer(codes: str) -> Callable[..., Any]:
    """A function that packs values into bytes, or `RowBytes` if any is a column. `codes` are struct's i, q, f and d."""
    pack = struct.Struct(f"={codes}").pack
    offsets = [struct.calcsize(f"={codes[:k]}") for k in range(len(codes))]

    def with_columns(values: tuple[Any, ...]) -> RowBytes:
        template, columns = list(values), []
        for k, value in enumerate(values):
            if type(value) is np.ndarray and value.ndim:
                template[k] = 0
                columns.append((offsets[k], codes[k], value))
        return RowBytes(pack(*template), columns)

    def packed(*values: Any) -> Packed:
        return with_columns(values) if np.ndarray in map(type, values) else pack(*values)

    def packed_integers(*values: Any) -> Packed:
        try:  # It is quicker than looking for columns, and safe here: struct takes no array for an integer.
            return pack(*values)
        except (TypeError, struct.error):
            return with_columns(values)

    return packed if codes.strip("iq") else packed_integers
