"""Passing one small JPEG through a window and the resize, before the first files that a GPU decodes."""

from collections.abc import Sequence

import numpy as np

from ..._decode._choice import gpu_decoders
from ..._decode._decoder import GpuDecoder
from ..._decode._files import Files
from ..._decode._first_use import PROBE_WINDOW, checking, copies_to_check, probe_jpeg, tolerance_of
from ..._decode._options import DecoderOptions
from ..._plan._sources import ColumnSubset, FileSource, Pixels, SourceColumn
from ..._plan._steps import Crop, Resize
from ..._plan._tape import Job
from ...interop._driver import SetupError
from ...interop._dtypes import UINT8
from ...interop._gpu import Gpu, Queue
from ...raw_kernels._table import Filter
from . import _run

_HEIGHT, _WIDTH = 20, 24


def check_first_run(jobs: Sequence[Job], queue: Queue, options: DecoderOptions) -> None:
    """It raises if the kernels are wrong on this GPU. Once they have passed with this decoder, it does nothing."""
    gpu, key = queue.gpu, ("resize", options.decoder)
    if key in gpu.checks or not (count := _count_jpegs(jobs)):
        return
    queue.refuse_capture("transform outside the capture, and copy the result into the graph's input")
    with checking:
        if key not in gpu.checks:
            compare_with_pillow(count, options, gpu)
            gpu.checks[key] = None


def _count_jpegs(jobs: Sequence[Job]) -> int:
    count = 0
    for source in {job.source.whole if isinstance(job.source, ColumnSubset) else job.source for job in jobs}:
        if isinstance(source, FileSource):
            count += source.file.ordinary
        elif isinstance(source, SourceColumn) and source.files is not None:
            count += int(source.files.ordinary.sum())
    return count


def compare_with_pillow(count: int, options: DecoderOptions, gpu: Gpu) -> None:
    from PIL import Image

    file, window = probe_jpeg()
    decoder = gpu_decoders(Files.of([file] * count), options, gpu)[0]
    expected = np.asarray(Image.fromarray(window).resize((_WIDTH, _HEIGHT), Image.Resampling.BILINEAR))
    try:
        found = _resized(decoder, count, options, gpu)
    except SetupError:
        raise
    except RuntimeError as error:
        raise _failure(gpu, str(error.__cause__ or error)) from error
    if (distance := int(abs(found.astype(np.int16) - expected).max())) > tolerance_of(decoder):
        raise _failure(gpu, f"a resized test JPEG is up to {distance} levels from Pillow's")


def _resized(decoder: GpuDecoder, count: int, options: DecoderOptions, gpu: Gpu) -> np.ndarray:
    copies, (top, left, bottom, right), queue = copies_to_check(decoder, count), PROBE_WINDOW, gpu.own_queue
    steps = Crop(top, left, bottom - top, right - left), Resize(_HEIGHT, _WIDTH, Filter.TRIANGLE, UINT8)
    with queue.active():
        result = queue.empty((copies, _HEIGHT, _WIDTH, 3))
        target = Pixels(result.data.ptr, 3 * _WIDTH, 3, 1, range(0, result.nbytes, result.strides[0]))
        job = Job(SourceColumn.of_files(Files.of([probe_jpeg().file] * copies), 3), steps, target, copies)
        _run.start([job], queue, options, "fused").finish()
        return queue.download(result)


def _failure(gpu: Gpu, cause: str) -> RuntimeError:
    return RuntimeError(
        f"gpuvision's kernels do not work on cuda:{gpu.index} ({gpu.name}): {cause}. Pass device='cpu' to run on the "
        "CPU instead, and please report this with the output of `gpuvision selfcheck`."
    )
