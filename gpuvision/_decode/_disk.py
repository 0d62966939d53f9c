"""Reading one file, with an error that says why it cannot be read."""

import os
import re
import stat

from .._base._errors import DecodeError
from .._base._limits import LIMITS, past_limit


class _MissingFileError(DecodeError, FileNotFoundError):
    """So that handlers written for either type catch it."""


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def read_bytes(path: str) -> bytes:
    if re.match(r"data:[\w/+.;=-]*base64,", path):
        raise DecodeError("it is a data: URL; pass its bytes, from urllib.request.urlopen(url).read()", path)
    try:
        with open(path, "rb", buffering=0, opener=_open_without_waiting) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise ValueError("it is a pipe or a device, which might never end; pass its bytes")
            if status.st_size > LIMITS["file_bytes"]:
                raise ValueError(f"it has {status.st_size:,} bytes, {past_limit('file_bytes')}")
            return file.read()
    except FileNotFoundError:
        hint = "pass its bytes instead of a URL" if "://" in path else "check the path"
        raise _MissingFileError(f"there is no such file; {hint}", path) from None
    except (OSError, ValueError) as error:
        raise DecodeError(f"the file cannot be read ({getattr(error, 'strerror', error)})", path) from None
