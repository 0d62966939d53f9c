"""Augmentation on the CPU: SimCLR and TrivialAugment from JPEG bytes, and each op by itself, beside our peers."""

import statistics
from functools import partial
from typing import Any

import torch
from torchvision.transforms import v2 as theirs

from gpuvision import io
from gpuvision.transforms import v2

from . import _augmentations
from ._harness import Work, arguments, installed, interleave, load_jpegs, print_table, print_versions, use_threads
from .cpu import THREADS, on_threads

BATCH = 32


def chains(files: list[bytes], rounds: int) -> None:
    for task in _augmentations.VIEWS:
        peers: dict[str, Any] = {
            f"torchvision, {r}": partial(_augmentations.torchvision, route=r) for r in ("tensor", "PIL")
        }
        if task == "SimCLR" and installed("albumentations"):
            peers["Albumentations"] = _augmentations.albumentations
        contestants: dict[str, Work] = {}
        for threads in THREADS:
            contestants[f"gpuvision {threads}"] = partial(on_threads, threads, _augmentations.ours(task, files))
            for name, build in peers.items():
                contestants[f"{name} {threads}"] = partial(on_threads, threads, build(task, files, threads))
        timings = interleave(contestants, rounds)
        rows = [
            [
                name,
                *(timings.median(f"{name} {threads}") * 1e3 / len(files) for threads in THREADS),
                *(timings.ratio(f"{name} {threads}", f"gpuvision {threads}") for threads in THREADS),
            ]
            for name in ("gpuvision", *peers)
        ]
        print_table(
            f"{task}, ms per file",
            ["", *(f"{n} {what}" for what in ("threads", "threads, ratio") for n in THREADS)],
            rows,
        )


def one_by_one(transform: Any, images: list[Any]) -> Any:
    return torch.stack([transform(image) for image in images])


def single_ops(files: list[bytes], rounds: int) -> None:
    """A draw for each sample, from uint8 tensors to a stacked batch, on one thread."""
    use_threads(1)
    crop = v2.Compose([v2.Resize(224), v2.CenterCrop(224)])
    images = list(crop.batch([io.EncodedImage(data) for data in files[:BATCH]], to="torch", device="cpu"))
    rows, ratios = [], []
    for name in _augmentations.OPS:
        ours, reference = (_augmentations.build_op(module, name) for module in (v2, theirs))
        timings = interleave(
            {"ours": partial(ours.batch, images), "theirs": partial(one_by_one, reference, images)}, rounds
        )
        ratios.append(timings.ratio("theirs", "ours"))
        rows.append(
            [name, *(round(timings.median(side) * 1e6 / len(images)) for side in ("ours", "theirs")), ratios[-1]]
        )
    rows.append(["geometric mean", "", "", statistics.geometric_mean(ratios)])
    print_table("us per 3x224x224 image", ["", "gpuvision", "torchvision", "speed-up"], rows)


def main() -> None:
    options = arguments(__doc__, rounds=7)
    files = load_jpegs(options.folder)
    print_versions("albumentations", "opencv", "pillow", "torchvision", "numba")
    single_ops(files, options.rounds)
    chains(files, options.rounds)


if __name__ == "__main__":
    main()
