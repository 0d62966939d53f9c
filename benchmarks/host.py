"""Python's time per sample on the GPU path, which bounds its speed. It needs no GPU.

The real path runs against a device that does nothing, so the figures hold all of our own work and none of CUDA's.
"""

import contextlib
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from gpuvision import io, recipes
from gpuvision._codecs import _gpu_decoder, _nvimgcodec
from gpuvision._engine import _pending
from gpuvision.backends import _cuda
from gpuvision.interop._gpu import Driver, Gpu
from gpuvision.transforms import v2

from . import _augmentations, _imagenet
from ._harness import Work, arguments, interleave, load_jpegs, print_table

BATCH = 256


class _Nothing:
    """Any CuPy object or function, doing nothing."""

    ptr, id, nbytes, done = 64, 0, 2**60, True

    def __getattr__(self, name: str) -> Any:
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self

    __getitem__ = __enter__ = __call__

    def __exit__(self, *error: object) -> None:
        pass


def idle_gpu(stack: contextlib.ExitStack) -> None:
    nothing, cupy, codec = _Nothing(), _Nothing(), _nvimgcodec.library()
    vars(cupy).update(getDeviceCount=lambda: 1, getDevice=lambda: 0, alloc_pinned_memory=bytearray)
    pixels = np.empty((8, 8, 3), np.uint8)
    # The library's own wrapping is timed on host memory, since it asks CUDA about a device address.
    idle_codec = SimpleNamespace(**vars(codec))
    idle_codec.as_images = lambda slots, cuda_stream: codec.as_images([pixels] * len(slots))
    idle_codec.Decoder = lambda **_: SimpleNamespace(decode=lambda streams, images, **_: images)
    stack.enter_context(mock.patch.multiple(Driver, cupy=cupy, problem=None))
    stack.enter_context(mock.patch.object(Gpu, "instances", {}))
    stack.enter_context(mock.patch.object(_cuda, "KERNELS", dict.fromkeys(_cuda.KERNELS, nothing)))
    stack.enter_context(
        mock.patch.object(
            _gpu_decoder, "_nvimgcodec", SimpleNamespace(**{**vars(_nvimgcodec), "library": lambda: idle_codec})
        )
    )


def everything(chain: v2.Transform, files: list[bytes]) -> Work:
    return lambda: chain.batch([io.EncodedImage(data) for data in files], layout="CHW", device="gpu")


def without_files(chain: v2.Transform, files: list[bytes]) -> Work:
    """Draw, record, plan and table: the headers are already parsed, and the decoder is not set up."""
    images = [_pending.lift(io.EncodedImage(data)) for data in files]

    def work() -> object:
        original, _cuda.decoded = _cuda.decoded, lambda requests, *_: contextlib.nullcontext([64] * len(requests))  # type: ignore[assignment]
        try:
            return chain.batch(images, layout="CHW", device="gpu")
        finally:
            _cuda.decoded = original

    return work


def decoder_objects(files: list[bytes]) -> Work:
    """What nvImageCodec itself takes for the objects that name each file, its window and its output."""
    codec, pixels = _nvimgcodec.library(), np.empty((8, 8, 3), np.uint8)
    return lambda: (
        [_nvimgcodec.code_stream(data, (0, 0, 8, 8)) for data in files],
        codec.as_images([pixels] * len(files)),
    )


def main() -> None:
    options = arguments(__doc__, rounds=31)
    photos = load_jpegs(options.folder)
    files = (photos * BATCH)[:BATCH]
    chains: dict[str, v2.Transform] = {f"ImageNet {task}": _imagenet.our_chain(task) for task in ("train", "eval")}
    chains |= {"SimCLR, both views": recipes.simclr(), "TrivialAugment": _augmentations.our_chain("TrivialAugment")}
    rows = []
    with contextlib.ExitStack() as stack:
        idle_gpu(stack)
        for name, chain in chains.items():
            parts = {
                "plan": without_files(chain, files),
                "all": everything(chain, files),
                "codec": decoder_objects(files),
            }
            timings = interleave({"decode": _imagenet.window_decode(chain, files), **parts}, options.rounds)
            micros = {part: timings.median(part) * 1e6 / BATCH for part in timings}
            shares = [f"{micros[part]:.0f} ({timings.ratio(part, 'decode'):.1%})" for part in parts]
            rows.append([name, f"{micros['decode']:.0f}", *shares])
    header = ["chain", "CPU window decode", "draw, record, plan, table", "with headers and decoder set-up"]
    print_table(f"us per sample at batch {BATCH}", [*header, "of which nvImageCodec's objects"], rows)


if __name__ == "__main__":
    main()
