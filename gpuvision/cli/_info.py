"""`gpuvision info`: what was found on this machine, and what to install for the rest."""

import argparse
import importlib.metadata
import platform
import warnings
from collections.abc import Iterator
from typing import Any

from .. import __version__
from .._base import _synthetic
from .._base._engines import cvcuda_problem
from .._base._threads import get_num_threads
from .._decode._choice import describe_decoders
from .._decode._options import DecoderOptions
from ..interop._gpu import Driver, Gpu
from ..io import EncodedImage
from ..transforms import v2

_PACKAGES = ("numpy", "numba", "pillow", "optree", "cupy", "torch", "torchvision", "jax", "tensorflow", "keras")
_EXTRAS = {"pycocotools": ("COCO masks", "coco"), "ray": ("Ray Data", "ray")}


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "info",
        help="show the devices and libraries that were found",
        description="Show the devices, decoders, engines and versions found, and what to install for the rest.",
    )
    parser.set_defaults(run=_run)


def _try_kernels(gpu: Gpu) -> str:
    """A first batch of files is checked against Pillow, and raises if the kernels are wrong."""
    with warnings.catch_warnings(action="ignore"):  # The decoders' lines have said it all.
        v2.Resize(8).batch([EncodedImage(_synthetic.jpeg(16, 16))], seed=0, device=f"cuda:{gpu.index}")
    return f"CPU and GPU; they resized a test JPEG on cuda:{gpu.index}"


def _lines() -> Iterator[tuple[str, str]]:
    versions = {(each.name or "").lower(): each.version for each in importlib.metadata.distributions()}
    yield "gpuvision", f"{__version__}, on Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    yield "cpu", f"{get_num_threads()} threads"
    try:
        count = Driver.load().cuda.runtime.getDeviceCount()
    except RuntimeError:
        count = 0
        yield "gpu", f"none: {Driver.problem}"
    for index in range(count):
        yield f"cuda:{index}", Gpu.get(index).name
    gpu = Gpu.get(Driver.load().cuda.runtime.getDevice()) if count else None
    try:
        yield from describe_decoders(DecoderOptions.default, gpu)
        yield "fused kernels", "CPU" if gpu is None else _try_kernels(gpu)
    except (RuntimeError, MemoryError) as error:
        yield "fused kernels", f"CPU only: {error}"
    yield "CV-CUDA", cvcuda_problem() or "usable"
    found = [f"{name} {version}" for name, version in sorted(versions.items()) if name.split("-")[0] in _PACKAGES]
    yield "versions", ", ".join(found)
    for package, (feature, extra) in _EXTRAS.items():
        yield (
            feature,
            f"{package} {versions[package]}" if package in versions else f"missing; install gpuvision's {extra} extra",
        )


def _run(options: argparse.Namespace) -> int:
    for name, text in _lines():
        print(f"{name:<15}{text}")
    return 0
