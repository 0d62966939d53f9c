"""The checks of the GPU's decoders, against the CPU's."""

import contextlib
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from PIL import Image

from .. import io
from .._base import _synthetic
from .._decode._builtin import BuiltinDecoder
from .._decode._choice import problem_of
from .._decode._files import Files, read_file
from .._decode._first_use import Problem, decode_alone
from .._decode._modes import ImageReadMode
from .._decode._nvjpeg import NvjpegDecoder
from .._decode._options import DecoderOptions
from .._decode._windows import Window
from ..interop import convert
from ..interop._gpu import Gpu
from ._distances import Check, NotOnThisCard, distances

# nvJPEG's inverse DCT and upsampling are not libjpeg-turbo's. A wrong window or channel order is far beyond this.
_MEAN_DECODE_DISTANCE = 2.0
_SIZE = (203, 297)


def _gpu_named(device: str) -> Gpu:
    return Gpu.get(int(device.removeprefix("cuda:")))


def _read(files: list[bytes]) -> Files:
    return Files.of([read_file(data, None, ImageReadMode.RGB) for data in files])


def _report_problem(problem: Problem) -> np.ndarray:
    raise NotOnThisCard(problem.cause) if problem.is_expected else RuntimeError(problem.cause)


def builtin_checks(device: str) -> Iterator[Check]:
    def against_cpu(files: list[bytes], are_sound: bool = True) -> np.ndarray:
        # A kernel that gave every file a status would pass unseen, since the CPU would then decode them all.
        read, queue = _read(files), _gpu_named(device).own_queue
        with queue.active():
            whole = np.concatenate([0 * read.displayed_sizes(), [read.table["height"], read.table["width"]]])
            if (BuiltinDecoder().decode(read, whole, queue).succeeded() != are_sound).any():
                raise ValueError(f"it takes a {'sound file for damaged' if are_sound else 'damaged file for sound'}")
        windows = [None, (37, 51, 101, 131)]
        decode = partial(io.decode, files, decoder="builtin")
        return np.concatenate([distances(decode(roi=roi, device=device), decode(roi=roi)) for roi in windows])

    turned = Image.Exif()
    turned[0x0112] = 6
    kinds: dict[str, dict[str, Any]] = {
        "4:4:4": {"subsampling": 0},
        "4:2:2": {"subsampling": 1, "optimize": True},
        "4:2:0": {"subsampling": 2},
        "restart markers": {"restart_marker_blocks": 5},
        "16-bit tables": {"quality": -1, "qtables": [range(9, 329, 5)] * 2},
        "EXIF orientation": {"exif": turned},
    }
    for name, options in kinds.items():
        files = [_synthetic.jpeg(200 + seed, 300 - seed, seed, **options) for seed in range(3)]
        yield f"builtin decoder, {name}", partial(against_cpu, files), 0
    large = _synthetic.jpeg(600, 700, quality=100)
    yield "builtin decoder, a long scan", partial(against_cpu, [large]), 0
    yield "builtin decoder, a damaged scan", partial(against_cpu, [large[:5000] + large[9000:]], False), 0


def nvimgcodec_checks(device: str) -> Iterator[Check]:
    """The CUDA cores and the JPEG engine are each tried alone, so that neither they nor the CPU can stand in."""
    gpu, decode = _gpu_named(device), partial(io.decode, device=device, decoder="nvimgcodec")
    if (problem := problem_of("nvimgcodec", gpu)) is not None:
        yield "nvImageCodec", partial(_report_problem, problem), 0
        return
    cores = NvjpegDecoder(DecoderOptions.default.but(hw_decoder_load=0))
    engine = NvjpegDecoder(DecoderOptions.default.but(hw_decoder_load=1), only_engine=True)

    @cache
    def has_engine() -> bool:
        with contextlib.suppress(RuntimeError):  # With no back end left, the library cannot start.
            return decode_alone(engine, _read([_synthetic.jpeg(*_SIZE)]), (0, 0, *_SIZE), gpu)[0] is not None
        return False

    def alone(decoder: NvjpegDecoder, files: list[bytes], window: Window = (0, 0, *_SIZE)) -> list[Any]:
        if decoder is engine and not has_engine():
            raise NotOnThisCard("nvImageCodec finds no JPEG engine on this card")
        images = decode_alone(decoder, _read(files), window, gpu)
        if any(image is None for image in images):
            raise RuntimeError("it declined the files, which would leave them to the CPU or a slower back end")
        return images

    def against_cpu(decoder: NvjpegDecoder, files: list[bytes]) -> np.ndarray:
        found = distances(alone(decoder, files), io.decode(files))
        print(f"      the largest difference from the CPU decoder is {found.max():g} levels")
        return found.mean()

    def windows(decoder: NvjpegDecoder, files: list[bytes]) -> np.ndarray:
        whole = [image[37:138, 51:202] for image in alone(decoder, files)]
        return distances(alone(decoder, files, (37, 51, 138, 202)), whole)

    def reuse(files: list[bytes]) -> np.ndarray:
        """Batches that are queued back to back must equal those that are waited for."""
        batches = [files, files[::-1]] * 10
        waited = [[convert(image, "numpy") for image in decode(batch)] for batch in batches[:2]]
        queued = [decode(batch) for batch in batches]
        return np.array([distances(batch, waited[i % 2]).max() for i, batch in enumerate(queued)])

    kinds: dict[str, dict[str, Any]] = {
        "4:4:4": {"subsampling": 0},
        "4:2:2": {"subsampling": 1},
        "4:2:0": {"subsampling": 2},
        "progressive": {"progressive": True},
    }
    for name, options in kinds.items():
        files = [_synthetic.jpeg(*_SIZE, seed, **options) for seed in range(4)]
        for place, decoder in {"CUDA cores": cores, "JPEG engine": engine}.items():
            if decoder is cores or name != "progressive":
                title = f"nvImageCodec on the {place}, {name}"
                yield f"{title}, mean", partial(against_cpu, decoder, files), _MEAN_DECODE_DISTANCE
                yield f"{title}, a window against the whole", partial(windows, decoder, files), 0
    yield "reusing the arena", partial(reuse, [_synthetic.jpeg(90 + seed, 120, seed) for seed in range(4)]), 0
