"""nvImageCodec: loading it quietly, finding nvJPEG, and pooling its decoders. Only work on a GPU imports it."""

import contextlib
import ctypes
import importlib.util
import os
import threading
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ._files import File
from ._stderr import holding_back
from ._windows import Window

# The library may interpolate chroma differently at a window's edge, so we ask for this much more and ignore it.
RIM = 2

# With an older one, the library leaves its GPU back ends out, and says so only in its log.
OLDEST_NVJPEG = (12, 1)

_import_lock = threading.Lock()

# At any verbosity, the import complains of each optional NVIDIA library that is not installed.
_COMPLAINT = rb"Failed to load nv\w+ library!|Note: If using nvImageCodec"

# A decoder serves one thread at a time. Threads borrow from here, so that short-lived ones build nothing.
idle_decoders: defaultdict[Hashable, list[Any]] = defaultdict(list)
_inherited: list[Any] = []


@cache
def is_installed() -> bool:
    """Found without importing it."""
    try:
        return importlib.util.find_spec("nvidia.nvimgcodec") is not None
    except ImportError:
        return False


@cache
def library() -> Any:
    """The module, or None if it is not installed. Importing it starts CUDA on the current GPU, so choose that first."""
    with _import_lock:
        quieted = "PYNVIMGCODEC_VERBOSITY" not in os.environ
        os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")  # Read once, at import.
        try:
            with holding_back(_COMPLAINT):
                from nvidia import nvimgcodec
        except ImportError:
            return None
        finally:
            if quieted:
                del os.environ["PYNVIMGCODEC_VERBOSITY"]
    # Earlier versions mix up the height and width of a window.
    return nvimgcodec if tuple(map(int, nvimgcodec.__version__.split(".")[:2])) >= (0, 9) else None


def has_nvjpeg() -> bool:
    """Whether the library is here and can decode JPEGs on a GPU."""
    codec = library()
    return codec is not None and _can_load_nvjpeg(codec.__file__, int(codec.__cuda_version__) // 1000)


def nvjpeg_version() -> tuple[int, int]:
    """Of the nvJPEG that `has_nvjpeg` found."""
    nvjpeg = ctypes.CDLL(_nvjpeg_name(int(library().__cuda_version__) // 1000))
    major, minor = ctypes.c_int(), ctypes.c_int()
    for kind, number in enumerate((major, minor)):
        nvjpeg.nvjpegGetProperty(kind, ctypes.byref(number))
    return major.value, minor.value


def _nvjpeg_name(cuda: int) -> str:
    return f"nvjpeg64_{cuda}.dll" if os.name == "nt" else f"libnvjpeg.so.{cuda}"


@cache
def _can_load_nvjpeg(library_file: str, cuda: int) -> bool:
    """By the name that the library loads it by: from the system, or from where NVIDIA's wheels and toolkit put it."""
    name, wheels = _nvjpeg_name(cuda), Path(library_file).parents[1]
    in_wheels = [path for folder in ("nvjpeg", f"cu{cuda}") for path in (wheels / folder).rglob(name)]
    for candidate in (name, *in_wheels, Path("/usr/local/cuda/lib64", name)):
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(candidate))
            return True
    return False


@cache
def parameters() -> Any:
    """Always upright-as-stored RGB: the kernels apply the orientation and pick the channels, through strides."""
    codec = library()
    return codec.DecodeParams(apply_exif_orientation=False, color_spec=codec.ColorSpec.SRGB)


def borrow(key: Hashable) -> Any:
    """An idle decoder, or None. Append it to `idle_decoders[key]` when done."""
    with contextlib.suppress(IndexError):
        return idle_decoders[key].pop()
    return None


def with_rim(window: Any, height: Any, width: Any) -> Window:
    """The region to ask for, from integers or arrays. Even edges keep subsampled chroma aligned with it."""
    top, left, bottom, right = window
    bottom, right = bottom + RIM + 1 & -2, right + RIM + 1 & -2
    return (
        (top - RIM & -2) * (top > RIM),
        (left - RIM & -2) * (left > RIM),
        bottom - (bottom - height) * (bottom > height),
        right - (right - width) * (right > width),
    )


def code_stream(file: File, region: Sequence[int]) -> Any:
    codec, (top, left, bottom, right) = library(), region
    stream = codec.CodeStream(file.data)
    is_whole = bottom - top == file.header.height and right - left == file.header.width
    return stream if is_whole else stream.get_sub_code_stream(0, codec.Region(top, left, bottom, right))


def _abandon_decoders() -> None:
    """A decoder's threads do not survive a fork, and even destroying it would wait for them."""
    global _import_lock
    _inherited.extend(idle_decoders.values())
    idle_decoders.clear()
    _import_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_decoders)
