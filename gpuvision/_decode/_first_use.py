"""Trying a decoder on one small JPEG, the first time that it is used on a GPU."""

import io
import threading
import warnings
from functools import cache
from typing import NamedTuple

import numpy as np

from ..interop._driver import SetupError
from ..interop._gpu import Gpu
from . import _nvimgcodec
from ._decoder import GpuDecoder
from ._files import File, Files, read_file
from ._modes import ImageReadMode
from ._nvjpeg import NvjpegDecoder
from ._windows import Window

INSTALL = "install gpuvision's cu12 or cu13 extra"
PROBE_WINDOW = (11, 19, 38, 54)  # Its edges are odd, and inside the probe's blocks.

checking = threading.RLock()  # Other threads wait for a check's verdict.


class ProbeJpeg(NamedTuple):
    file: File
    pixels: np.ndarray  # Pillow's, in the window


class Problem(NamedTuple):
    """Why a decoder is not used on a GPU."""

    cause: str
    is_fault: bool = True  # It is broken, and not just unable to use the GPU.
    is_expected: bool = False  # It is not installed, which deserves no warning.


@cache
def probe_jpeg() -> ProbeJpeg:
    """Grain shows a window that is off by one pixel, and smooth colours keep decoders' upsampling close together."""
    from PIL import Image

    y, x = np.mgrid[:48, :64]
    grain = np.random.default_rng(0).integers(-40, 41, y.shape)
    pixels = np.dstack([200 - x // 2, 100 + y, 50 + x // 2]) + grain[..., None]
    Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=90, subsampling=2)
    top, left, bottom, right = PROBE_WINDOW
    expected = np.asarray(Image.open(file))[top:bottom, left:right]
    return ProbeJpeg(read_file(file.getvalue(), None, ImageReadMode.RGB), expected)


def decode_alone(decoder: GpuDecoder, files: Files, window: Window, gpu: Gpu) -> list[np.ndarray | None]:
    """The same window of each RGB file, on the host. With no other decoder behind it, a file it declines gives None."""
    (top, left, bottom, right), queue = window, gpu.own_queue
    shape = (bottom - top, right - left, 3)
    with queue.active():
        decoded = decoder.decode(files, np.array(window)[:, None].repeat(len(files), 1), queue)
        try:
            succeeded, strides = decoded.succeeded(), decoded.memory[1:].T
            if not succeeded.any():
                return [None] * len(files)
            starts = decoded.memory[0] + strides @ (top, left, 0)
            ends = starts + strides @ np.subtract(shape, 1) + 1
            first, end = int(starts[succeeded].min()), int(ends[succeeded].max())
            memory = queue.download(gpu.array_at(first, (end - first,), (1,), np.dtype(np.uint8), decoded))
        finally:
            decoded.release()
    places = zip(succeeded, (starts - first).tolist(), strides.tolist(), strict=True)
    return [np.ndarray(shape, np.uint8, memory, start, steps) if is_done else None for is_done, start, steps in places]


def tolerance_of(decoder: GpuDecoder) -> int:
    """In levels. nvJPEG rounds in its own way, but a wrong window or channel order is several times as far off."""
    return 16 if isinstance(decoder, NvjpegDecoder) else 0


def copies_to_check(decoder: GpuDecoder, count: int) -> int:
    """nvImageCodec gets as many as the batch has, so that the very instance and back ends that it needs are tried."""
    return count if isinstance(decoder, NvjpegDecoder) else 1


def compare_with_pillow(decoder: GpuDecoder, count: int, gpu: Gpu) -> Problem | None:
    file, expected = probe_jpeg()
    results = decode_alone(decoder, Files.of([file] * copies_to_check(decoder, count)), PROBE_WINDOW, gpu)
    if any(result is None for result in results):
        return Problem("it declines an ordinary JPEG", is_fault=not isinstance(decoder, NvjpegDecoder))
    distance = int(abs(np.array(results, np.int16) - expected).max())
    if distance > tolerance_of(decoder):
        return Problem(f"its pixels of a test JPEG are up to {distance} levels from Pillow's")
    return None


def problem_with(decoder: GpuDecoder, files: Files, gpu: Gpu) -> Problem | None:
    """What is wrong with it on this GPU. It is not tried before one of `files` is for it."""
    key = decoder.name, decoder.uses_engine if isinstance(decoder, NvjpegDecoder) else None
    if key not in gpu.checks and (count := int(decoder.accepts(files).sum())):
        with checking, gpu.current():
            if key not in gpu.checks:
                gpu.checks[key] = _find_problem(decoder, count, gpu)
    return gpu.checks.get(key)


def _find_problem(decoder: GpuDecoder, count: int, gpu: Gpu) -> Problem | None:
    if isinstance(decoder, NvjpegDecoder):
        if not _nvimgcodec.has_nvjpeg():
            return Problem(f"it or nvJPEG is not installed; {INSTALL}", is_fault=False, is_expected=True)
        if (version := _nvimgcodec.nvjpeg_version()) < _nvimgcodec.OLDEST_NVJPEG:
            cause = "it found nvJPEG {}.{}, and needs {}.{} or later".format(*version, *_nvimgcodec.OLDEST_NVJPEG)
            return Problem(f"{cause}; update the CUDA toolkit, or take it off the library path", is_fault=False)
    try:
        return compare_with_pillow(decoder, count, gpu)
    except SetupError:
        raise
    except (RuntimeError, ValueError) as error:  # The libraries' and CUDA's. Lack of memory says nothing of a decoder.
        return Problem(str(error.__cause__ or error).rstrip("."))


def works(decoder: GpuDecoder, files: Files, gpu: Gpu, is_named: bool) -> bool:
    """If it does not, the user is warned once. If they asked for it by name and it is broken, this raises."""
    problem = problem_with(decoder, files, gpu)
    if problem is None or (problem.is_expected and not is_named):
        return problem is None
    message = f"{decoder.name} does not work on cuda:{gpu.index}: {problem.cause}"
    if is_named and problem.is_fault:
        raise RuntimeError(f"{message}. Pass decoder='auto' to use another decoder, or device='cpu'.")
    if (key := ("warning", decoder.name, is_named)) not in gpu.checks:
        gpu.checks[key] = None
        outcome = "JPEGs are decoded on the CPU, unless decoder='auto'" if is_named else "The next decoder takes over"
        warnings.warn(f"{message}. {outcome}. `gpuvision info` shows the decoders.", stacklevel=2)
    return False
