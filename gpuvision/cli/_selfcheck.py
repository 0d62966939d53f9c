"""`gpuvision selfcheck`: every kernel, and the decoder, on this machine's GPU against the CPU back end."""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from .. import _made_up, io
from .._codecs import _nvimgcodec
from .._devices import parse_device, resolve_device
from .._engines import cvcuda_problem
from .._errors import DeviceCopyWarning
from ..interop import convert
from ..interop._gpu import HOST, Gpu
from ..transforms import v2
from ..transforms.v2._whole_batch import FEWEST_SAMPLES
from ._op_checks import op_checks

# A check gives each element's distance from what it should be, and the largest distance allowed.
Check = tuple[str, Callable[[], np.ndarray], float]

# nvJPEG's inverse DCT and upsampling are not libjpeg-turbo's. A wrong window or channel order is far beyond this.
_MEAN_DECODE_DISTANCE = 2.0


def add_to(commands: Any) -> None:
    parser = commands.add_parser("selfcheck", help="run every kernel on the GPU and compare it with the CPU")
    parser.add_argument("--device", default="gpu", help="the GPU to check, such as cuda:1 (default: the current one)")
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
    checks = [*_kernel_checks(device), *op_checks(index)]
    if _nvimgcodec.library() is None:
        print("nvImageCodec is not installed, so decoding is not checked")
    else:
        checks += _decoder_checks(device)
    if (problem := cvcuda_problem()) is not None:
        print(f"CV-CUDA is not checked: {problem}")
    else:
        checks += _cvcuda_checks(device)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeviceCopyWarning)
        passed = sum(_report(*check) for check in checks)
    print(f"{passed} passed, {len(checks) - passed} failed")
    return int(passed < len(checks))


def _report(name: str, measure: Callable[[], np.ndarray], allowed: float) -> bool:
    try:
        distances = measure()
    except Exception as error:
        print(f"FAIL  {name}: {type(error).__name__}: {error}")
        return False
    passed = bool(distances.max() <= allowed)
    print(f"{'ok  ' if passed else 'FAIL'}  {name}: differs by at most {distances.max():.3g} (allowed {allowed:g})")
    return passed


def _distances(results: list[Any], expected: list[Any]) -> np.ndarray:
    pairs = zip(results, expected, strict=True)
    return np.concatenate([abs(convert(a, "numpy").astype(float) - convert(b, "numpy")).ravel() for a, b in pairs])


def _chains() -> Iterator[tuple[str, list[Any], float]]:
    normalize = [v2.ToDtype("float32", scale=True), v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    yield "ImageNet train", [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), *normalize], 0
    yield "ImageNet eval", [v2.Resize(256), v2.CenterCrop(224), *normalize], 0
    for mode in v2.InterpolationMode:
        yield f"resize, {mode}", [v2.Resize((61, 150), mode)], int(mode in ("lanczos", "hamming"))
    for dtype in ("uint8", "uint16", "float16", "float32"):
        steps = [v2.ToDtype(dtype, scale=True), v2.Resize(40, "bicubic", antialias=False), v2.Resize((3, 2))]
        yield f"two resizes in {dtype}", steps, 0
    for border in ("constant", "edge", "reflect", "symmetric"):
        yield f"pad, {border}", [v2.RandomCrop(30, 9, False, 7, border), v2.RandomVerticalFlip()], 0
    for dtype in ("uint8", "float16", "float32"):
        yield f"crop-mirror-normalize to {dtype}", [v2.CropMirrorNormalize(32, 9, 2, 0.5, "CHW", dtype)], 0
    for dtype in ("uint8", "float32"):
        for name, steps in _augmentations():
            yield f"{name} in {dtype}", [v2.ToDtype(dtype, scale=True), *steps], 0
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
    images = [np.asarray(_made_up.picture(*size, seed)) for seed, size in enumerate([(200, 301), (97, 33), (40, 1100)])]

    def measure(chain: v2.Compose) -> np.ndarray:
        return _distances(*(chain.batch(images, seed=0, collate="list", device=where) for where in (device, "cpu")))

    for name, steps, allowed in _chains():
        yield name, partial(measure, v2.Compose(steps, engine="fused")), allowed

    # Stacked batches of this size are planned by another route.
    many = [np.asarray(_made_up.picture(40 + seed, 70 - seed, seed)) for seed in range(FEWEST_SAMPLES)]
    steps = [v2.RandomResizedCrop(24), v2.RandomHorizontalFlip(), v2.ColorJitter(0.5, 0.5), v2.GaussianBlur(5)]
    stacked = partial(v2.Compose(steps, engine="fused").batch, many, seed=0)
    yield "a batch planned at once", lambda: _distances([stacked(device=device)], [stacked(device="cpu")]), 0


def _cvcuda_checks(device: str) -> Iterator[Check]:
    """One step each, since it is held to a level for each step."""
    images = [np.asarray(_made_up.picture(*size, seed)) for seed, size in enumerate([(200, 301), (97, 33), (40, 110)])]

    def measure(step: Any) -> np.ndarray:
        results = v2.Compose([step], engine="cvcuda").batch(images, seed=0, collate="list", device=device)
        return _distances(results, step.batch(images, seed=0, collate="list", device="cpu"))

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


def _decoder_checks(device: str) -> Iterator[Check]:
    def against_cpu(files: list[bytes]) -> np.ndarray:
        distances = _distances(io.decode(files, device=device), io.decode(files))
        print(f"      the largest difference from the CPU decoder is {distances.max():g} levels")
        return distances.mean()

    def windows(files: list[bytes]) -> np.ndarray:
        whole = [
            convert(image, "numpy")[37:138, 51:202] for image in io.decode(files, device=device, hw_decoder_load=0)
        ]
        return _distances(io.decode(files, roi=(37, 51, 101, 151), device=device, hw_decoder_load=0), whole)

    def reuse(files: list[bytes]) -> np.ndarray:
        """Batches that are queued back to back must equal those that are waited for."""
        batches = [files, files[::-1]] * 10
        waited = [[convert(image, "numpy") for image in io.decode(batch, device=device)] for batch in batches[:2]]
        queued = [io.decode(batch, device=device) for batch in batches]
        return np.array([_distances(batch, waited[i % 2]).max() for i, batch in enumerate(queued)])

    kinds: dict[str, dict[str, Any]] = {
        "4:4:4": {"subsampling": 0},
        "4:2:2": {"subsampling": 1},
        "4:2:0": {"subsampling": 2},
        "progressive": {"progressive": True},
    }
    for name, options in kinds.items():
        files = [_made_up.jpeg(200 + seed, 300 - seed, seed, **options) for seed in range(4)]
        yield f"decode {name}, mean", partial(against_cpu, files), _MEAN_DECODE_DISTANCE
        yield f"decode {name}, a window against the whole", partial(windows, files), 0
    yield "reusing the arena", partial(reuse, [_made_up.jpeg(90 + seed, 120, seed) for seed in range(4)]), 0
