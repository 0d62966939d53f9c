"""The checks of the GPU's decoders, against the CPU's."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from .. import _made_up, io
from .._internal import BuiltinDecoder, Gpu, files_of
from ..interop import convert
from ._distances import Check, distances

# nvJPEG's inverse DCT and upsampling are not libjpeg-turbo's. A wrong window or channel order is far beyond this.
_MEAN_DECODE_DISTANCE = 2.0


def builtin_checks(device: str) -> Iterator[Check]:
    def against_cpu(files: list[bytes], are_sound: bool = True) -> np.ndarray:
        # A kernel that gave every file a status would pass unseen, since the CPU would then decode them all.
        read, queue = files_of(io.EncodedBatch(files)), Gpu.get(int(device.removeprefix("cuda:"))).own_queue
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
        files = [_made_up.jpeg(200 + seed, 300 - seed, seed, **options) for seed in range(3)]
        yield f"builtin decoder, {name}", partial(against_cpu, files), 0
    large = _made_up.jpeg(600, 700, quality=100)
    yield "builtin decoder, a long scan", partial(against_cpu, [large]), 0
    yield "builtin decoder, a damaged scan", partial(against_cpu, [large[:5000] + large[9000:]], False), 0


def nvimgcodec_checks(device: str) -> Iterator[Check]:
    decode = partial(io.decode, device=device, decoder="nvimgcodec")

    def against_cpu(files: list[bytes]) -> np.ndarray:
        found = distances(decode(files), io.decode(files))
        print(f"      the largest difference from the CPU decoder is {found.max():g} levels")
        return found.mean()

    def windows(files: list[bytes]) -> np.ndarray:
        whole = [convert(image, "numpy")[37:138, 51:202] for image in decode(files, hw_decoder_load=0)]
        return distances(decode(files, roi=(37, 51, 101, 151), hw_decoder_load=0), whole)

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
        files = [_made_up.jpeg(200 + seed, 300 - seed, seed, **options) for seed in range(4)]
        yield f"nvImageCodec, {name}, mean", partial(against_cpu, files), _MEAN_DECODE_DISTANCE
        yield f"nvImageCodec, {name}, a window against the whole", partial(windows, files), 0
    yield "reusing the arena", partial(reuse, [_made_up.jpeg(90 + seed, 120, seed) for seed in range(4)]), 0
