"""`gpuvision selfcheck`: every kernel, and the decoders, on this machine's GPU against the CPU back end."""

import argparse
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from .._base import _synthetic
from .._base._devices import parse_device, resolve_device
from .._base._engines import cvcuda_problem
from .._base._errors import DeviceCopyWarning
from ..interop._gpu import HOST, Gpu
from ..io import EncodedImage
from ..transforms import v2
from ._decoder_checks import builtin_checks, nvimgcodec_checks
from ._distances import Check, NotOnThisCard, distances
from ._op_checks import op_checks

_GROUPS = ("builtin", "imagenet", "nvimgcodec", "transforms", "ops", "cvcuda")  # the most used first


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "selfcheck",
        help="check that your GPU gives the right results",
        description="Run every kernel and decoder on your GPU, and compare the results with those of the CPU.",
    )
    parser.add_argument("--device", default="gpu", help="the GPU to check, such as cuda:1 (default: the current one)")
    parser.add_argument("--only", nargs="+", choices=_GROUPS, default=_GROUPS, help="the checks to run (default: all)")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    try:
        index = resolve_device(parse_device(options.device) or 0, None)
        if index == HOST:
            raise ValueError("--device must be a GPU")
    except (RuntimeError, ValueError) as error:
        print(f"gpuvision selfcheck: {str(error).partition('. To run on the CPU')[0]}", file=sys.stderr)
        return 2
    device = f"cuda:{index}"
    print(f"{device}: {Gpu.get(index).name}")
    groups: dict[str, Callable[[], Iterable[Check]]] = {
        "builtin": lambda: builtin_checks(device),
        "imagenet": lambda: _imagenet_checks(device),
        "nvimgcodec": lambda: nvimgcodec_checks(device),
        "transforms": lambda: _kernel_checks(device),
        "ops": lambda: op_checks(index),
        "cvcuda": lambda: _cvcuda_checks(device),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeviceCopyWarning)
        outcomes = Counter(_report(*check) for group in options.only for check in groups[group]())
    print(f"{outcomes['ok']} passed, {outcomes['FAIL']} failed, {outcomes['skip']} skipped")
    return int(outcomes["FAIL"] > 0)


def _report(name: str, measure: Callable[[], np.ndarray], allowed: float) -> str:
    """Each line is written at once, so that a crash or a time limit loses none."""
    try:
        found = measure().max()
        outcome, text = "ok" if found <= allowed else "FAIL", f"differs by at most {found:.3g} (allowed {allowed:g})"
    except NotOnThisCard as error:
        outcome, text = "skip", str(error)
    except Exception as error:
        outcome, text = "FAIL", f"{type(error).__name__}: {error}"
    print(f"{outcome:<6}{name}: {text}", flush=True)
    return outcome


def _imagenet_checks(device: str) -> Iterator[Check]:
    sizes = [(200, 301), (97, 33), (40, 1100)]
    inputs: dict[str, list[Any]] = {
        "files": [EncodedImage(_synthetic.jpeg(*size, seed)) for seed, size in enumerate(sizes)],
        "pixels": [np.asarray(_synthetic.picture(*size, seed)) for seed, size in enumerate(sizes)],
    }

    def measure(steps: list[Any], images: list[Any]) -> np.ndarray:
        run = partial(v2.Compose(steps, engine="fused").batch, images, seed=0, decoder="builtin")
        return distances([run(device=device)], [run(device="cpu")])

    normalize = [v2.ToDtype("float32", scale=True), v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    tasks = {
        "train": [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()],
        "eval": [v2.Resize(256), v2.CenterCrop(224)],
    }
    for task, steps in tasks.items():
        for kind, images in inputs.items():
            yield f"ImageNet {task}, from {kind}", partial(measure, [*steps, *normalize], images), 0


def _chains() -> Iterator[tuple[str, list[Any], float]]:
    for mode in v2.InterpolationMode:
        yield f"resize, {mode}", [v2.Resize((61, 150), mode)], int(mode in ("lanczos", "hamming"))
    for dtype in ("uint8", "uint16", "float16", "float32"):
        steps = [v2.ToDtype(dtype, scale=True), v2.Resize(40, "bicubic", antialias=False), v2.Resize((3, 2))]
        yield f"two resizes in {dtype}", steps, 0
    for border in ("constant", "edge", "reflect", "symmetric"):
        yield f"pad, {border}", [v2.RandomCrop(30, 9, False, 7, border), v2.RandomVerticalFlip()], 0
    for dtype in ("uint8", "float16", "float32"):
        yield f"crop-mirror-normalize to {dtype}", [v2.CropMirrorNormalize(32, 9, 2, 0.5, "CHW", dtype)], 0
    for dtype in ("float16", "bfloat16"):
        yield f"resize to {dtype}", [v2.Resize((70, 45)), v2.RandomSolarize(99, 1), v2.ToDtype(dtype, scale=True)], 0
    yield "resize of one channel", [v2.Grayscale(), v2.Resize((61, 150), "bicubic")], 0
    yield "resize and solarize one channel", [v2.Grayscale(), v2.Resize((61, 150)), v2.RandomSolarize(99, 1)], 0
    for dtype in ("uint8", "float32"):
        for name, steps in _augmentations():
            yield f"{name} in {dtype}", [v2.ToDtype(dtype, scale=True), *steps], 0
    yield "tiles", [v2.Tiles(32, 6), v2.ToDtype("float32", scale=True)], 0
    yield "padded tiles", [v2.Tiles(30, grids=[(2, 2)], fit="pad", thumbnail=None), v2.ToDtype("float16")], 0
    yield "patches", [v2.CenterCrop(28), v2.Patches(7, merge=2, frames=2), v2.ToDtype("bfloat16", scale=True)], 0
    yield "64-bit integers", [v2.ToDtype("int64"), v2.Pad(3, 2**40), v2.Resize(50, "nearest"), v2.ToDtype("int32")], 0


def _augmentations() -> Iterator[tuple[str, list[Any]]]:
    yield (
        "colour",
        [v2.Resize(50), v2.ColorJitter(0.5, 0.5, 0.5, 0.3), v2.RandomChannelPermutation(), v2.RandomGrayscale(0.5)],
    )
    yield "statistics", [v2.RandomPosterize(5, 1), v2.RandomAutocontrast(1), v2.RandomEqualize(1), v2.RandomInvert(1)]
    yield "blur and sharpness", [v2.GaussianBlur((9, 71), (1, 9)), v2.RandomAdjustSharpness(3, 1)]
    yield (
        "noise and masks",
        [v2.GaussianNoise(), v2.GridMask(9, 0.5, 0.3), v2.RandomErasing(1), v2.RandomErasing(1, value="random")],
    )
    for mode in ("nearest", "bilinear", "bicubic"):
        warps = [v2.RandomAffine(40, shear=9, interpolation=mode), v2.RandomPerspective(0.5, 1, mode)]
        yield f"{mode} warps", [v2.CenterCrop(60), *warps, v2.ElasticTransform(20, 2, mode)]
    yield "AugMix", [v2.CenterCrop(60), v2.AugMix(9)]


def _kernel_checks(device: str) -> Iterator[Check]:
    images = [
        np.asarray(_synthetic.picture(*size, seed)) for seed, size in enumerate([(200, 301), (97, 33), (40, 1100)])
    ]

    def measure(steps: list[Any], layout: str = "HWC") -> np.ndarray:
        run = partial(v2.Compose(steps, engine="fused").batch, images, seed=0, layout=layout, collate="list")
        return distances(run(device=device), run(device="cpu"))

    for name, steps, allowed in _chains():
        yield name, partial(measure, steps), allowed
    for step in (v2.RandomResizedCrop(70), v2.RandomCrop(32)):
        yield f"{type(step).__name__}, channels first", partial(measure, [step, v2.ToDtype("float32")], "CHW"), 0

    # Batches of this size are recorded as columns.
    many = [np.asarray(_synthetic.picture(40 + seed, 70 - seed, seed)) for seed in range(32)]
    steps = [v2.RandomResizedCrop(24), v2.RandomHorizontalFlip(), v2.ColorJitter(0.5, 0.5), v2.GaussianBlur(5)]
    stacked = partial(v2.Compose(steps, engine="fused").batch, many, seed=0)
    yield "a batch planned at once", lambda: distances([stacked(device=device)], [stacked(device="cpu")]), 0


def _cvcuda_checks(device: str) -> Iterator[Check]:
    """One step each, since it is held to a level for each step."""
    if (problem := cvcuda_problem()) is not None:
        print(f"CV-CUDA is not checked: {problem}")
        return
    images = [
        np.asarray(_synthetic.picture(*size, seed)) for seed, size in enumerate([(200, 301), (97, 33), (40, 110)])
    ]

    def measure(step: Any) -> np.ndarray:
        results = v2.Compose([step], engine="cvcuda").batch(images, seed=0, collate="list", device=device)
        return distances(results, step.batch(images, seed=0, collate="list", device="cpu"))

    steps = {
        "tvresize": v2.Resize((61, 150)),
        **{
            f"copymakeborder, {mode}": v2.Pad((1, 2, 3, 4), 7, mode)
            for mode in ("constant", "edge", "reflect", "symmetric")
        },
        "flip": v2.Compose([v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(1)]),
        "gaussian": v2.GaussianBlur((3, 9), (0.5, 3)),
        "brightness": v2.ColorJitter(brightness=0.7),
        "contrast": v2.ColorJitter(contrast=0.7),
        "color_twist": v2.ColorJitter(saturation=0.7),
        "adjust_hue": v2.ColorJitter(hue=(-0.2, -0.2)),
        "warp_affine": v2.RandomAffine(40, shear=9, interpolation="bilinear", fill=None),
        "warp_perspective": v2.RandomPerspective(0.5, 1, fill=None),
        "crop_flip_normalize_reformat": v2.CropMirrorNormalize((20, 30), [9, 99, 199], 0.5, 0.5, crop_pos_x="random"),
    }
    for name, step in steps.items():
        yield f"CV-CUDA {name}", partial(measure, step), 1
