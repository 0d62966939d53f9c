"""What tar shards and TFRecord files share: lists of files, and reading entries."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._errors import DecodeError
from .._internal import FAILED, current_reader, requests_for
from .._limits import LIMITS, past_limit

Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def expand(files: Files) -> list[str]:
    """The paths that patterns such as "train-{000..099}.tar" and "train-*" stand for."""
    paths: list[str] = []
    for pattern in map(os.fsdecode, [files] if isinstance(files, str | os.PathLike) else files):
        if os.path.isfile(pattern):
            paths.append(pattern)
        elif (span := re.search(r"\{(\d+)\.\.(\d+)\}", pattern)) is not None:
            numbers = (str(n).zfill(len(span[1])) for n in range(int(span[1]), int(span[2]) + 1))
            paths += expand(pattern[: span.start()] + number + pattern[span.end() :] for number in numbers)
        elif found := sorted(filter(os.path.isfile, glob.glob(pattern))):
            paths += found
        else:
            raise FileNotFoundError(f"{pattern!r} matches no local file; give files or a pattern such as 'train-*'")
    if not paths:
        raise ValueError("the list of files is empty")
    return paths


def refuse_compressed(path: str, start: bytes) -> None:
    if start.startswith((b"\x1f\x8b\x08", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\x78\x9c")):
        raise ValueError(f"{path!r} is compressed, so it cannot be read out of order; decompress it first")


def read_entry(path: str, offset: int, size: int, name: str) -> bytes:
    if size > LIMITS["entry_bytes"]:
        raise DecodeError(f"it has {size:,} bytes, {past_limit('entry_bytes')}", name)
    with open(path, "rb") as file:
        file.seek(offset)
        data = file.read(size)
    if len(data) < size:
        raise DecodeError("its file is cut short; download or copy it again", name)
    return data


def read_entries(paths: Sequence[str], numbers: Any, offsets: Any, sizes: Any) -> tuple[np.ndarray, np.ndarray]:
    """One buffer for entries of the files with these `numbers`, and the requests that say where each one is in it.

    For one that failed, `read_entry` tells why.
    """
    requests, _names = requests_for(list(map(paths.__getitem__, numbers.tolist())))
    requests["offset"], requests["size"] = offsets, sizes
    requests["state"][sizes > LIMITS["entry_bytes"]] = FAILED
    return current_reader().read(requests), requests
