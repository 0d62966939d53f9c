"""Detection chains on the CPU, from JPEG bytes and annotations to a float32 batch, beside our peers."""

import argparse
import importlib
import io as stdio
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors as their_types
from torchvision.io import decode_jpeg
from torchvision.transforms import v2 as theirs

import gpuvision as gv
from gpuvision import io, recipes, tv_tensors

from ._harness import Work, installed, interleave, print_table, print_versions, processor
from .cpu import THREADS, on_threads

warnings.filterwarnings("ignore", module="torchvision")
warnings.filterwarnings("ignore", "The given buffer is not writable")

FILL = (123, 117, 104)
SSD, JITTER = "SSD to 300 px", "large-scale jitter to 1024 px, with masks"
BATCH = 8


class Annotated(NamedTuple):
    data: bytes
    boxes: Any
    labels: np.ndarray
    masks: np.ndarray


def ours(task: str, samples: list[Annotated]) -> Work:
    chain = recipes.ssd() if task == SSD else recipes.large_scale_jitter()

    def sample(data: bytes, boxes: Any, labels: np.ndarray, masks: np.ndarray) -> Any:
        target = {"boxes": boxes, "labels": labels} | ({} if task == SSD else {"masks": tv_tensors.Mask(masks)})
        return io.EncodedImage(data), target

    def work() -> None:
        for start in range(0, len(samples), BATCH):
            batch = [sample(*each) for each in samples[start : start + BATCH]]
            chain.batch(batch, to="torch", device="cpu", collate="list")

    return work


def in_batches(make: Callable[[Annotated], Any], samples: list[Annotated], threads: int) -> Work:
    each = map if threads == 1 else ThreadPoolExecutor(threads).map

    def work() -> None:
        for start in range(0, len(samples), BATCH):
            list(each(make, samples[start : start + BATCH]))

    return work


def crop_or_pad(image: Any, target: Any) -> Any:
    """`FixedSizeCrop`, which v2 lacks."""
    (height, width), share, F = theirs.functional.get_size(image), float(torch.rand(())), theirs.functional
    rows, columns = min(height, 1024), min(width, 1024)

    def fit(leaf: Any, fill: Any) -> Any:
        leaf = F.crop(leaf, int(share * (height - rows)), int(share * (width - columns)), rows, columns)
        return leaf if rows == columns == 1024 else F.pad(leaf, [0, 0, 1024 - columns, 1024 - rows], fill)

    return fit(image, FILL), {**target, "boxes": fit(target["boxes"], 0), "masks": fit(target["masks"], 0)}


def torchvision(task: str, samples: list[Annotated], threads: int, route: str) -> Work:
    steps: list[Any] = [theirs.ScaleJitter((1024, 1024)), crop_or_pad, theirs.RandomHorizontalFlip()]
    if task == SSD:
        steps = [theirs.RandomPhotometricDistort(p=0.5), theirs.RandomZoomOut(FILL), theirs.RandomIoUCrop()]
        steps += [theirs.Resize((300, 300)), theirs.RandomHorizontalFlip()]
    chain = theirs.Compose(
        [*steps, theirs.ToImage(), theirs.ToDtype(torch.float32, True), theirs.SanitizeBoundingBoxes()]
    )

    def make(sample: Annotated) -> Any:
        if route == "PIL":
            image: Any = Image.open(stdio.BytesIO(sample.data))
            image = image if image.mode == "RGB" else image.convert("RGB")
        else:
            image = their_types.Image(decode_jpeg(torch.frombuffer(sample.data, dtype=torch.uint8), "RGB"))
        boxes = their_types.BoundingBoxes(sample.boxes.data, format="XYXY", canvas_size=sample.boxes.canvas_size)
        target = {"boxes": boxes, "labels": torch.from_numpy(sample.labels)}
        return chain(image, target | ({} if task == SSD else {"masks": their_types.Mask(sample.masks)}))

    return in_batches(make, samples, threads)


def albumentations(task: str, samples: list[Annotated], threads: int) -> Work:
    """It has no zoom-out or IoU crop, so a random pad and a random crop of the same ranges stand in."""
    A, cv2 = importlib.import_module("albumentations"), importlib.import_module("cv2")
    none = {"brightness": 0, "contrast": 0, "saturation": 0, "hue": 0}
    jitters = {"brightness": 0.125, "contrast": 0.5, "saturation": 0.5, "hue": 0.05}
    steps = [A.ColorJitter(**{**none, name: amount}, p=0.5) for name, amount in jitters.items()]
    steps += [
        A.ChannelShuffle(p=0.5),
        A.CropAndPad(percent=(0, 1.5), fill=FILL, keep_size=False, sample_independently=False, p=0.5),
    ]
    steps += [A.RandomResizedCrop((300, 300), (0.09, 1.0), (0.5, 2.0)), A.HorizontalFlip(), A.ToFloat()]
    chain = A.Compose(steps, A.BboxParams("pascal_voc", label_fields=["labels"], min_width=1, min_height=1))

    def make(sample: Annotated) -> Any:
        image = cv2.imdecode(np.frombuffer(sample.data, np.uint8), cv2.IMREAD_COLOR_RGB)
        result = chain(image=image, bboxes=sample.boxes.data, labels=sample.labels)
        return torch.from_numpy(result["image"]).movedim(-1, 0), result["bboxes"]

    return in_batches(make, samples, threads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of JPEG photos")
    parser.add_argument("annotations", type=Path, help="in COCO's format, with segmentations")
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    coco = gv.data.Coco(options.folder, options.annotations, ["boxes", "labels", "masks"])
    items = (coco[index % len(coco)] for index in range(56))
    samples = [
        Annotated(Path(str(image.path)).read_bytes(), t["boxes"], t["labels"], t["masks"].data) for image, t in items
    ]
    samples = [sample for sample in samples if len(sample.labels)]
    print(f"{len(samples)} samples, {np.mean([len(s.labels) for s in samples]):.1f} objects each; {processor()}")
    print_versions("albumentations", "opencv", "pillow", "torchvision", "numba")
    for task in (SSD, JITTER):
        peers: dict[str, Any] = {f"torchvision, {r}": partial(torchvision, route=r) for r in ("tensors", "PIL")}
        if task == SSD and installed("albumentations"):
            peers["Albumentations"] = albumentations
        contestants: dict[str, Work] = {}
        for n in THREADS:
            contestants[f"gpuvision {n}"] = partial(on_threads, n, ours(task, samples))
            contestants |= {
                f"{name} {n}": partial(on_threads, n, build(task, samples, n)) for name, build in peers.items()
            }
        timings = interleave(contestants, options.rounds)
        rows = [
            [
                name,
                *(timings.median(f"{name} {n}") * 1e3 / len(samples) for n in THREADS),
                *(timings.ratio(f"{name} {n}", f"gpuvision {n}") for n in THREADS),
            ]
            for name in ("gpuvision", *peers)
        ]
        print_table(
            f"{task}, ms per sample", ["", *(f"{n} {w}" for w in ("threads", "threads, ratio") for n in THREADS)], rows
        )


if __name__ == "__main__":
    main()
