"""nvImageCodec: loading it quietly, pooling its decoders, and window decode on the CPU."""

import contextlib
import os
import threading
from collections import defaultdict
from collections.abc import Hashable
from functools import cache
from typing import Any

import numpy as np

from ._stderr import holding_back

# (top, left, bottom, right) in the stored image, or None for all of it.
Region = tuple[int, int, int, int] | None

_import_lock = threading.Lock()

# At any verbosity, the import complains of each optional NVIDIA library that is not installed.
_COMPLAINT = rb"Failed to load nv\w+ library!|Note: If using nvImageCodec"
_complaints: list[bytes] = []

# A decoder serves one thread at a time. Threads borrow from here, so that short-lived ones build nothing.
idle_decoders: defaultdict[Hashable, list[Any]] = defaultdict(list)
_inherited: list[Any] = []


@cache
def library() -> Any:
    """The module, or None if it is not installed."""
    with _import_lock:
        quieted = "PYNVIMGCODEC_VERBOSITY" not in os.environ
        os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")  # Read once, at import.
        try:
            with holding_back(_COMPLAINT) as complaints:
                from nvidia import nvimgcodec
            _complaints.extend(complaints)
        except ImportError:
            return None
        finally:
            if quieted:
                del os.environ["PYNVIMGCODEC_VERBOSITY"]
    # Earlier versions mix up the height and width of a window.
    return nvimgcodec if tuple(map(int, nvimgcodec.__version__.split(".")[:2])) >= (0, 9) else None


def lacks_nvjpeg() -> bool:
    """Whether `library()` found that it can decode JPEGs only on the CPU."""
    return any(b"load nvjpeg library" in line for line in _complaints)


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


def code_stream(data: bytes, region: Region) -> Any:
    codec = library()
    stream = codec.CodeStream(data)
    return stream if region is None else stream.get_sub_code_stream(0, codec.Region(*region))


def decode_on_cpu(data: bytes, region: Region, height: int, width: int) -> np.ndarray | None:
    """The region as (height, width, 3), or None if the library declines the file or finds another size."""
    codec = library()
    decoder = borrow("cpu") or codec.Decoder(
        device_id=codec.NVIMGCODEC_DEVICE_CPU_ONLY,
        max_num_cpu_threads=1,
        backends=[codec.Backend(codec.BackendKind.CPU_ONLY)],
        options=":fancy_upsampling=1",
    )
    # Into our own array, since version 0.9 leaks 32 bytes each time NumPy wraps one of its images.
    pixels = np.empty((height, width, 3), np.uint8)
    try:
        image = decoder.decode(code_stream(data, region), image=codec.as_image(pixels), params=parameters())
    except (RuntimeError, ValueError):  # Its parser refused the header, or the image does not fit.
        image = None
    idle_decoders["cpu"].append(decoder)
    return pixels if image is not None and image.shape == pixels.shape else None


def _abandon_decoders() -> None:
    """A decoder's threads do not survive a fork, and even destroying it would wait for them."""
    global _import_lock
    _inherited.extend(idle_decoders.values())
    idle_decoders.clear()
    _import_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_decoders)
