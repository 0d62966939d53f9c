"""On a GPU: our kernels against the card's copy bandwidth and torchvision, and files to batches against DALI."""

import argparse
import importlib
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpuvision as gv
from gpuvision import io
from gpuvision._base._engines import cvcuda_problem
from gpuvision._record._sample import flatten
from gpuvision.interop import convert
from gpuvision.interop._gpu import Gpu, Queue, current_gpu
from gpuvision.transforms.v2 import functional as F

from . import _augmentations, _gpu_files, _gpu_training, _imagenet
from ._failures import failed, going_on, working
from ._harness import MEAN, STD, Work, installed, interleave, load_jpegs, print_table, print_versions

SECTIONS = ("files", "kernels", "peers", "training", "transforms", "ops", "engines")  # the most valuable first


def kernels_of(work: Work) -> Work:
    """Only the launches of `work`, replayed, so that Python's planning is not timed with them."""
    launches, launch = [], Queue.launch

    def remember(*arguments: Any) -> None:
        launches.append(arguments)
        launch(*arguments)

    Queue.launch = remember  # type: ignore[assignment, method-assign]
    try:
        result = work()
    finally:
        Queue.launch = launch  # type: ignore[method-assign]
    assert len(launches) <= 2, "scratch memory between stages would be gone by the replay"  # A resize has two.

    def replay() -> object:
        for each in launches:
            launch(*each)
        return result  # The kernels write there.

    return replay


def report(title: str, contestants: Mapping[str, Work], count: int, rounds: int, gpu: Gpu) -> None:
    contestants = working(contestants, title)
    timings = interleave(contestants, rounds, repeat=5, wait=gpu.synchronize)
    rows = [[name, timings.median(name) * 1e3, f"{count / timings.median(name):,.0f}"] for name in contestants]
    print_table(title, ["", "ms per batch", "images per second"], rows)


def bandwidth(gpu: Gpu, count: int, rounds: int) -> None:
    images = convert(np.random.default_rng(0).integers(0, 256, (count, 256, 256, 3), np.uint8), "cupy")
    floats = convert(np.zeros((count, 3, 224, 224), np.float32), "cupy")
    mirror = [i % 2 == 1 for i in range(count)]
    call = partial(F.crop_mirror_normalize, images, crop=224, mean=[120] * 3, std=[58] * 3, mirror=mirror)
    contestants = {"copy": floats.copy, "crop-mirror-normalize": kernels_of(call)}
    moved = {"copy": 2 * floats.nbytes, "crop-mirror-normalize": floats.nbytes + floats.size}
    timings = interleave(contestants, rounds, repeat=20, wait=gpu.synchronize)
    rates = {name: moved[name] / timings.median(name) / 1e9 for name in contestants}
    rows = [[name, rate, f"{rate / rates['copy']:.0%}"] for name, rate in rates.items()]
    print_table("bytes read and written", ["", "GB/s", "of the copy"], rows)


def from_pixels(task: str, files: list[bytes], with_torch: bool, rounds: int, gpu: Gpu) -> None:
    images = [convert(image, "cupy") for image in io.decode(files)]
    call = partial(_imagenet.our_chain(task).batch, images, layout="CHW")
    contestants: dict[str, Work] = {"gpuvision": call, "gpuvision, the kernels alone": kernels_of(call)}
    if with_torch:
        tensors = [convert(image, "torch").permute(2, 0, 1).contiguous() for image in images]
        contestants["torchvision"] = partial(_imagenet.torchvision_on_cuda(task), tensors)
    report(f"{task}, from decoded pixels", contestants, len(files), rounds, gpu)


def augmenters(ours: Any, name: str, is_chain: bool, images: list[Any], with_torch: bool) -> dict[str, Work]:
    """torchvision takes one sample at a time to draw for each; Kornia takes a float batch."""
    contestants: dict[str, Work] = {"gpuvision": partial(ours.batch, images, layout="CHW")}
    if not with_torch:
        return contestants
    import torch
    from torchvision.transforms import v2 as theirs

    tensors, views = (
        [convert(image, "torch").permute(2, 0, 1).contiguous() for image in images],
        _augmentations.VIEWS.get(name, 1),
    )
    finish = (
        theirs.Compose([theirs.ToDtype(torch.float32, scale=True), theirs.Normalize(MEAN, STD)])
        if is_chain
        else theirs.Identity()
    )
    each = theirs.Compose(_augmentations.steps(theirs, name)) if is_chain else _augmentations.build_op(theirs, name)
    if name != "JPEG":  # which it has only on the CPU
        contestants["torchvision"] = lambda: [finish(torch.stack([each(x) for x in tensors])) for _ in range(views)]
    kornia = installed("kornia") and (_augmentations.kornia_chain if is_chain else _augmentations.kornia_op)(name)
    if kornia:
        floats = torch.stack(tensors) / 255
        contestants["Kornia"] = lambda: [kornia(floats) for _ in range(views)]
    return contestants


def augmentations(files: list[bytes], with_torch: bool, rounds: int, gpu: Gpu) -> None:
    crops = [F.center_crop(F.resize(image, 224), 224) for image in io.decode(files[:64])]
    images, rows, sides = [convert(crop, "cupy") for crop in crops], [], ("gpuvision", "torchvision", "Kornia")
    for name in (*_augmentations.VIEWS, *_augmentations.OPS):
        is_chain = name in _augmentations.VIEWS
        ours = _augmentations.our_chain(name) if is_chain else _augmentations.build_op(gv.transforms.v2, name)
        contestants = working(augmenters(ours, name, is_chain, images, with_torch), name)
        timings = interleave(contestants, min(rounds, 3), wait=gpu.synchronize)
        rows.append([name, *(timings.median(side) * 1e6 / len(images) if side in timings else "" for side in sides)])
    print_table(f"us per 224x224 image, at batch {len(images)}", ["", *sides], rows)


def engines(files: list[bytes], rounds: int, gpu: Gpu) -> None:
    """Our kernels against CV-CUDA's, with the Python that drives each."""
    images, v2 = [convert(image, "cupy") for image in io.decode(files)], gv.transforms.v2
    keeping_sizes = {
        "pad": v2.Pad(16),
        "flip": v2.RandomHorizontalFlip(1),
        "blur": v2.GaussianBlur(9),
        "warp": v2.RandomRotation(30),
        **{name: _augmentations.build_op(v2, name) for name in ("brightness", "contrast", "saturation")},
        "hue": v2.ColorJitter(hue=(0.1, 0.1)),
    }
    cases = {
        "resize": v2.Resize((224, 224)),
        **keeping_sizes,
        "normalize": v2.CropMirrorNormalize(32, 120, 58, 0.5),
        **{f"ImageNet {task}": _imagenet.our_chain(task) for task in ("train", "eval")},
        **{task: _augmentations.our_chain(task) for task in _augmentations.VIEWS},
    }
    rows = []
    for name, step in cases.items():
        collate = "list" if name in keeping_sizes else "stack"
        both = {
            e: partial(v2.Compose([step], engine=e).batch, images, seed=0, collate=collate) for e in ("fused", "cvcuda")
        }
        with going_on(f"engines, {name}"):
            timings = interleave(both, min(rounds, 3), wait=gpu.synchronize)
            pairs = zip(*(flatten(run())[0] for run in both.values()), strict=True)
            distance = max(abs(convert(a, "numpy").astype(float) - convert(b, "numpy")).max() for a, b in pairs)
            rows.append([name, *(timings.median(engine) * 1e6 / len(images) for engine in both), f"{distance:.3g}"])
    print_table("engines, us per image", ["", "fused kernels", "CV-CUDA", "largest difference"], rows)


def decoder_distance(files: list[bytes]) -> None:
    rows, expected = [], io.decode(files)
    for decoder in _gpu_files.usable_decoders():
        pairs = zip(io.decode(files, device="gpu", decoder=decoder), expected, strict=True)
        distances = [np.abs(convert(gpu, "numpy").astype(np.int16) - cpu) for gpu, cpu in pairs]
        rows.append([decoder, float(np.mean([d.mean() for d in distances])), max(d.max() for d in distances)])
    print_table("GPU decode against CPU decode, in levels", ["", "mean", "largest"], rows)


def detection_ops(rounds: int, gpu: Gpu) -> None:
    ops = importlib.import_module("benchmarks.ops")
    ops.compare("detection ops, ms", "cuda", min(rounds, 3), gpu.synchronize)
    ops.compare_fixed_costs("the fixed cost of an op, us", "cuda", min(rounds, 3), gpu.synchronize)


def _tables(section: str, files: list[bytes], rounds: int, batches: int, gpu: Gpu) -> Iterator[Work]:
    count, needs_torch = len(files), section not in ("files", "kernels", "engines")
    with_torch = needs_torch and installed("torchvision") and importlib.import_module("torch").cuda.is_available()
    if section == "files":  # No peer is even imported, so none can bring these figures down with it.
        yield partial(_gpu_files.from_files, files, (), rounds, gpu, batches)
        yield partial(decoder_distance, files)
    elif section == "kernels":
        yield partial(_gpu_files.kernel_times, files, rounds, gpu)
        yield partial(bandwidth, gpu, count, rounds)
    elif section == "peers":
        if peers := ["DALI"] * installed("nvidia.dali") + ["torchvision"] * with_torch:
            yield partial(_gpu_files.from_files, files, peers, rounds, gpu, batches)
    elif section == "training" and with_torch:
        yield partial(_gpu_training.training, files, min(rounds, 3), gpu.synchronize, batches)
    elif section == "transforms":
        for task in ("train", "eval"):
            yield partial(from_pixels, task, files, with_torch, rounds, gpu)
        yield partial(augmentations, files, with_torch, rounds, gpu)
        chains = {task: _augmentations.ours(task, files, "gpu") for task in _augmentations.VIEWS}
        yield partial(report, "gpuvision, from JPEG bytes", chains, count, rounds, gpu)
    elif section == "ops" and with_torch:
        yield partial(detection_ops, rounds, gpu)
    elif section == "engines" and cvcuda_problem() is None:
        yield partial(engines, files[:64], rounds, gpu)


def run(files: list[bytes], rounds: int, batches: int = _gpu_files.BATCHES, sections: Iterable[str] = SECTIONS) -> None:
    gpu = Gpu.get(current_gpu())
    print(f"{gpu.name}; batches of {len(files)}; {gv.get_num_threads()} CPU threads")
    for section in sections:
        with going_on(section):
            for table in _tables(section, files, rounds, batches, gpu):
                with going_on(f"a table of {section}"):
                    table()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of JPEG photos; without it, they are generated")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--batches", type=int, default=_gpu_files.BATCHES, help="in an epoch from files")
    parser.add_argument("--only", action="append", choices=SECTIONS, help="a section to run (default: all)")
    options = parser.parse_args()
    files, size = load_jpegs(options.folder), options.batch_size
    print_versions("cupy", "nvidia-dali", "nvidia-nvimgcodec", "nvidia-nvjpeg", "torch")
    run((files * size)[:size], options.rounds, options.batches, options.only or SECTIONS)
    return int(bool(failed))


if __name__ == "__main__":
    raise SystemExit(main())
