"""A batch's files as columns: their bytes in one buffer, and their headers in one table."""

from __future__ import annotations

import bisect
import struct
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from .._base._errors import DecodeError
from .._base._limits import LIMITS, past_limit
from ..interop._dtypes import UINT8
from ..interop._host_memory import address_of, address_of_bytes
from ._buffer import current_reader, requests_for
from ._disk import read_bytes
from ._header import FILE, LEADING_FIELDS, Coding, Header, Status
from ._modes import PILLOW_MODES, Colour, ImageReadMode
from ._request import DONE, FAILED, IN_MEMORY, REQUEST

_JPEG_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
_WANTED_MODES = {mode.value: name for mode, name in PILLOW_MODES.items()}
_LEADING = struct.Struct(f"={len(LEADING_FIELDS)}q")
_CAUSES = {
    Status.HEADER_CUT: "the file is cut short before its pixels start; download or copy it again",
    Status.TWO_FRAMES: "the JPEG header describes two frames; the file is damaged",
    Status.SCAN_CUT: "the file is cut short; download or copy it again, or pass allow_truncated=True",
    Status.NO_SIZE: "the JPEG header has no valid size; the file is damaged",
    Status.NOT_8_BITS: "{bits}-bit JPEG is not supported; convert it to 8 bits or to PNG",
    Status.TOO_SHORT: "it has far too little data for its {height}x{width} pixels; the file is damaged",
}


class File(NamedTuple):
    """One row of `Files`. `mode` is Pillow's name for the pixels wanted, and `orientation` the one to apply."""

    data: Any  # bytes, or a view of the batch's buffer
    path: str | None
    header: Header
    mode: str
    orientation: int
    allow_truncated: bool
    row: bytes  # of the table
    pinned: np.ndarray | None
    background: Colour | None = None  # that its transparency is blended onto

    def on_background(self, colour: Colour | None) -> File:
        """It stays as it is if it has a background, if it can have no transparency, or if that is wanted."""
        is_unchanged = (
            colour is None or self.background or self.header.format == "JPEG" or self.mode not in ("RGB", "L")
        )
        return self if is_unchanged else self._replace(background=colour)

    @property
    def ordinary(self) -> bool:
        """Whether it is a tidy JPEG that is wanted as RGB or as it is stored."""
        return self.header.ordinary and self.mode in ("RGB", self.header.mode)


class Files:
    """`errors` has the rows that cannot be decoded. `pinned` is a buffer for a GPU that holds all or most files."""

    def __init__(
        self,
        table: np.ndarray,
        file_of: Callable[[int], File],
        errors: dict[int, Exception],
        pinned: np.ndarray | None,
    ) -> None:
        self.table, self.file_of, self.errors, self.pinned = table, file_of, errors, pinned

    def __len__(self) -> int:
        return len(self.table)

    @property
    def ordinary(self) -> np.ndarray:
        """`File.ordinary` of each."""
        table = self.table
        is_as_stored = table["channels"] == table["components"]
        return (table["coding"] != int(Coding.UNUSUAL)) & (is_as_stored | (table["channels"] == 3))

    @property
    def orientations(self) -> np.ndarray:
        return np.maximum(self.table["oriented"] * self.table["orientation"], 1)

    def displayed_sizes(self) -> np.ndarray:
        """The heights, then the widths."""
        sizes = np.array([self.table["height"], self.table["width"]])
        return np.where(self.orientations < 5, sizes, sizes[::-1])

    def take(self, rows: np.ndarray) -> Files:
        old, errors = rows.tolist(), self.errors
        kept = {new: errors[row] for new, row in enumerate(old) if row in errors} if errors else {}
        return Files(self.table.take(rows), lambda row: self.file_of(old[row]), kept, self.pinned)

    def on_background(self, colour_of: Callable[[int], Colour | None]) -> Files:
        """As `File.on_background`, with each row's colour."""
        if not self.table["status"].any():  # All are JPEGs.
            return self
        return Files(self.table, lambda row: self.file_of(row).on_background(colour_of(row)), self.errors, self.pinned)

    @staticmethod
    def join(parts: Sequence[Files]) -> Files:
        starts = list(accumulate(map(len, parts), initial=0))

        def file_of(row: int) -> File:
            part = bisect.bisect(starts, row) - 1
            return parts[part].file_of(row - starts[part])

        errors = {
            at + row: error for at, part in zip(starts, parts, strict=False) for row, error in part.errors.items()
        }
        return Files(np.concatenate([part.table for part in parts]), file_of, errors, max(parts, key=len).pinned)

    @staticmethod
    def of(files: Sequence[File]) -> Files:
        """Rows of any tables as one."""
        table = np.frombuffer(bytearray().join([file.row for file in files]), FILE)
        return Files(table, files.__getitem__, {}, next((f.pinned for f in files if f.pinned is not None), None))


@cache
def _parser() -> Any:
    from . import _parse  # Importing Numba takes longer than all the rest.

    return _parse


def read_files(
    items: Sequence[str | bytes], name_of: Callable[[int], str | None], mode: Any, oriented: Any, allow_truncated: Any
) -> Files:
    """Paths or files' bytes. Each option is one value, or one for each. Bytes are copied only to be pinned."""
    requests, _names = requests_for(items)
    return _read_requested(requests, items, name_of, mode, oriented, allow_truncated)


def read_views(views: Sequence[np.ndarray], addresses: Sequence[int], name_of: Callable[[int], str | None]) -> Files:
    """As upright RGB, files that are parts of larger blocks of memory."""
    requests = np.zeros(len(views), REQUEST)
    requests["origin"], requests["size"] = addresses, list(map(len, views))
    requests["offset"], requests["place"] = IN_MEMORY, -1
    return _read_requested(requests, views, name_of, ImageReadMode.RGB.value, True, False)


def _read_requested(
    requests: np.ndarray, items: Sequence[Any], name_of: Any, mode: Any, oriented: Any, allow_truncated: Any
) -> Files:
    reader = current_reader()
    stays = (requests["offset"] == IN_MEMORY) & (reader.gpu is None)
    requests["state"][stays] = DONE
    buffer = np.empty(0, np.uint8) if stays.all() else reader.read(requests)
    table = new_table(buffer, requests, mode, oriented, allow_truncated)
    table["address"][stays] = requests["origin"][stays]

    def read_alone(row: int) -> bytes:
        item = items[row]
        return read_bytes(item) if isinstance(item, str) else item

    return parse_files(table, buffer, name_of, read_alone)


def new_table(buffer: np.ndarray, requests: np.ndarray, mode: Any, oriented: Any, allow_truncated: Any) -> np.ndarray:
    """The rows of files that `requests` have put in `buffer`, ready to parse."""
    table = np.zeros(len(requests), FILE)
    table["address"], table["size"] = requests["place"] + address_of(buffer), requests["size"]
    table["mode"], table["oriented"], table["allow_truncated"] = mode, oriented, allow_truncated
    table["status"][requests["state"] == FAILED] = Status.UNREADABLE
    return table


def parse_files(
    table: np.ndarray, buffer: np.ndarray, name_of: Callable[[int], str | None], read_alone: Callable[[int], bytes]
) -> Files:
    """`read_alone` gives the bytes of a row that is not in `buffer`, or raises the reason why there are none."""
    errors: dict[int, Exception] = {}
    contents: dict[int, bytes] = {}
    headers: dict[int, Header] = {}
    start, pinned = address_of(buffer), buffer if current_reader().gpu is not None and len(buffer) else None

    def data_of(row: int, address: int, size: int) -> Any:
        if 0 <= (at := address - start) < len(buffer):
            return buffer[at : at + size]
        return contents[row] if row in contents else read_alone(row)

    def file_of(row: int) -> File:
        return _file(table[row].tobytes(), partial(data_of, row), name_of(row), headers.get(row), pinned)

    for row in (table["status"] == int(Status.UNREADABLE)).nonzero()[0].tolist():
        try:
            data = contents[row] = bytes(read_alone(row))
        except OSError as error:
            errors[row] = error
        else:
            table[["status", "address", "size"]][row] = 0, address_of_bytes(data), len(data)
    if _parser().parse_headers(address_of(table), len(table), LIMITS["image_pixels"]):
        for row in table["status"].nonzero()[0].tolist():
            try:
                if row not in errors:
                    data = data_of(row, *table[["address", "size"]][row].item())
                    headers[row] = _other_header(table[row], data, name_of(row))
            except DecodeError as error:
                errors[row] = error
    return Files(table, file_of, errors, pinned)


def read_file(
    data: bytes,
    path: str | None,
    mode: ImageReadMode = ImageReadMode.UNCHANGED,
    oriented: bool = False,
    allow_truncated: bool = False,
) -> File:
    """A table of one row. It raises that row's error."""
    table, header = np.zeros(1, FILE), None
    options = mode._value_, bool(oriented), bool(allow_truncated)
    _LEADING.pack_into(table, 0, 0, 0, 0, 0, 0, 0, 0, *options, address_of_bytes(data), len(data))  # type: ignore[arg-type]
    if _parser().parse_headers(address_of(table), 1, LIMITS["image_pixels"]):
        header = _other_header(table[0], data, path)
    return _file(table.tobytes(), lambda *_: data, path, header, None)


def _file(row: bytes, data_at: Callable[..., Any], path: str | None, header: Header | None, pinned: Any) -> File:
    _, height, width, count, orientation, coding, frame, mode, oriented, truncated, *where = _LEADING.unpack_from(row)
    header = header or Header("JPEG", height, width, _JPEG_MODES[count], orientation, coding > 0, frame)
    wanted = _WANTED_MODES[mode] or ("L" if header.mode == "1" else header.mode)
    return File(data_at(*where), path, header, wanted, orientation if oriented else 1, truncated > 0, row, pinned)


def _other_header(row: Any, data: Any, path: str | None) -> Header:
    """The header of what is not a sound JPEG, which also goes into its `row`, or else the file's error."""
    if row["status"] in _CAUSES:
        raise DecodeError(
            _CAUSES[row["status"]].format(bits=row["bits"], height=row["height"], width=row["width"]), path
        )
    if not len(data):
        raise DecodeError("the file is empty; download or copy it again", path)
    from . import _pillow
    from ._pil_images import describe_mode

    if row["status"] == Status.OTHER_FORMAT:
        try:
            header = _pillow.read_header(bytes(data))
        except DecodeError as error:
            error.path = path
            raise
        row["height"], row["width"], row["orientation"] = header.height, header.width, header.orientation
    if int(row["height"]) * int(row["width"]) > LIMITS["image_pixels"]:
        raise DecodeError(f"it has {row['height']}x{row['width']} pixels, {past_limit('image_pixels')}", path)
    channels, dtype = describe_mode("L" if header.mode == "1" else header.mode)
    if row["mode"] and (dtype.itemsize > 2 or (dtype.kind != "u" and header.format != "JPEG2000")):
        cause = (
            f"its {8 * dtype.itemsize}-bit values, of {dtype}, have no agreed range; decode it with mode='UNCHANGED'"
        )
        raise DecodeError(cause, path)
    row["channels"] = row["mode"] or (channels if dtype == UINT8 else 0)
    return header
