"""Three Kaggle pipelines on the CPU, from JPEG bytes to a batch: in Albumentations, and through from_albumentations.

They have the published steps and settings, under the names that Albumentations 2.0.8 has for them.
"""

import copy
import importlib
import io as stdio
import queue
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gpuvision import io
from gpuvision.transforms import v2

from ._harness import Work, arguments, interleave, load_jpegs, print_table, print_versions
from .cpu import THREADS, on_threads

warnings.filterwarnings("ignore", "ShiftScaleRotate is a special case")
A: Any = importlib.import_module("albumentations")  # Only now has the harness turned off its check for updates.
cv2: Any = importlib.import_module("cv2")

BATCH = 32


class Competition(NamedTuple):
    pipeline: Any
    photo_side: int | None = None  # of the competition's square files; None takes the photos as they are
    boxes: int = 0  # in each sample


def landmarks() -> Competition:
    """Google Landmark Recognition 2020, first place: psinger/kaggle-landmark-recognition-2020-1st-place.

    Its data set class normalizes afterwards, which is a step here.
    """
    return Competition(A.Compose([A.SmallestMaxSize(512), A.RandomCrop(448, 448), A.HorizontalFlip(), A.Normalize()]))


def wheat() -> Competition:
    """Global Wheat Detection: the pipeline that many public notebooks share."""
    steps = [
        A.RandomSizedCrop((800, 800), (1024, 1024), p=0.5),
        A.OneOf([A.HueSaturationValue(0.2, 0.2, 0.2, p=0.9), A.RandomBrightnessContrast(0.2, 0.2, p=0.9)], p=0.9),
        A.ToGray(p=0.01),
        A.HorizontalFlip(),
        A.VerticalFlip(),
        A.Resize(512, 512),
        A.CoarseDropout((8, 8), (64, 64), (64, 64), p=0.5),
    ]
    return Competition(A.Compose(steps, A.BboxParams("pascal_voc", ["labels"])), 1024, boxes=40)


def melanoma() -> Competition:
    """SIIM-ISIC Melanoma Classification, first place: haqishen/SIIM-ISIC-Melanoma-Classification-1st-Place-Solution."""
    blurs = [A.MotionBlur(5), A.MedianBlur(5), A.GaussianBlur(5), A.GaussNoise((5**0.5 / 255, 30**0.5 / 255))]
    steps = [
        A.Transpose(),
        A.VerticalFlip(),
        A.HorizontalFlip(),
        A.RandomBrightnessContrast(0.2, 0, p=0.75),
        A.RandomBrightnessContrast(0, 0.2, p=0.75),
        A.OneOf(blurs, p=0.7),
        A.OneOf([A.OpticalDistortion(1.0), A.GridDistortion(5, 1.0), A.ElasticTransform(3)], p=0.7),
        A.CLAHE(4.0, p=0.7),
        A.HueSaturationValue(10, 20, 10),
        A.ShiftScaleRotate(0.1, 0.1, 15, p=0.85),
        A.Resize(384, 384),
        A.CoarseDropout((1, 1), (144, 144), (144, 144), p=0.7),
        A.Normalize(),
    ]
    return Competition(A.Compose(steps), 512)


def samples_for(competition: Competition, files: list[bytes]) -> list[dict[str, Any]]:
    """The photos at the competition's size, with random boxes."""
    samples, side, generator = [], competition.photo_side, np.random.default_rng(0)
    for data in files:
        sample: dict[str, Any] = {"image": data}
        if side is not None:
            Image.fromarray(io.decode(data)).resize((side, side)).save(file := stdio.BytesIO(), "JPEG", quality=90)
            sample["image"] = file.getvalue()
            if competition.boxes:
                corners = generator.uniform(0, side - 120, (competition.boxes, 2))
                sample["bboxes"] = np.hstack([corners, corners + generator.uniform(40, 120, corners.shape)])
                sample["labels"] = np.ones(competition.boxes, np.int64)
        samples.append(sample)
    return samples


def in_batches(make: Callable[[list[dict[str, Any]]], object], samples: list[dict[str, Any]]) -> None:
    for start in range(0, len(samples), BATCH):
        make(samples[start : start + BATCH])


def ours(competition: Competition, samples: list[dict[str, Any]]) -> Work:
    transform = v2.from_albumentations(competition.pipeline)
    collate = "list" if competition.boxes else "stack"

    def make(batch: list[dict[str, Any]]) -> object:
        encoded = [sample | {"image": io.EncodedImage(sample["image"])} for sample in batch]
        return transform.batch(encoded, device="cpu", layout="CHW", collate=collate)

    return partial(in_batches, make, samples)


def albumentations(competition: Competition, samples: list[dict[str, Any]], threads: int) -> Work:
    """Each thread has its own pipeline, and writes its images straight into the batch."""
    each: Any = map if threads == 1 else ThreadPoolExecutor(threads).map
    pipelines: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for seed in range(threads):
        (pipeline := copy.deepcopy(competition.pipeline)).set_random_seed(seed)
        pipelines.put(pipeline)

    def transformed(sample: dict[str, Any]) -> dict[str, Any]:
        image, pipeline = cv2.imdecode(np.frombuffer(sample["image"], np.uint8), cv2.IMREAD_COLOR_RGB), pipelines.get()
        result = pipeline(**sample | {"image": image})
        pipelines.put(pipeline)
        return result | {"image": result["image"].transpose(2, 0, 1)}

    first = transformed(samples[0])["image"]

    def make(batch: list[dict[str, Any]]) -> object:
        images = np.empty((len(batch), *first.shape), first.dtype)

        def fill(k: int) -> dict[str, Any]:
            result = transformed(batch[k])
            images[k] = result.pop("image")
            return result

        return images, list(each(fill, range(len(batch))))

    return partial(in_batches, make, samples)


def main() -> None:
    options = arguments(__doc__, rounds=11)
    files, rows = load_jpegs(options.folder), []
    print_versions("albumentations", "opencv", "numba")
    for build in (landmarks, wheat, melanoma):
        samples = samples_for(competition := build(), files)
        contestants: dict[str, Work] = {}
        for n in THREADS:
            contestants[f"ours {n}"] = partial(on_threads, n, ours(competition, samples))
            contestants[f"theirs {n}"] = partial(on_threads, n, albumentations(competition, samples, n))
        timings = interleave(contestants, options.rounds)
        times = [timings.median(f"ours {n}") * 1e3 / len(samples) for n in THREADS]
        rows.append([build.__name__, *times, *(timings.ratio(f"theirs {n}", f"ours {n}") for n in THREADS)])
    header = [f"{what}, {n} threads" for what in ("ms per sample", "speed-up") for n in THREADS]
    print_table("Against Albumentations itself", ["", *header], rows)


if __name__ == "__main__":
    main()
