"""Seeded chains of many transforms, and samples for them, through the public API alone."""

import numpy as np

from gpuvision import io, tv_tensors
from gpuvision.data import Padded
from gpuvision.transforms import v2

from .released.cases import Shift, files, geometric, objects, photometric
from .support import noise

COUNT = 12
_NOT_AMONG_OTHERS = ("wide", "Normalize", "CropMirrorNormalize", "ElasticTransform")
_REFUSE_TARGETS = ("AutoAugment", "RandAugment", "TrivialAugmentWide", "AugMix", "Pad, reflect")


def random_case(seed):
    """A function of the device that makes a batch, and gives the errors of the samples that the chain does not suit."""
    draw = np.random.default_rng(seed)

    def pick(*options):
        return options[draw.integers(len(options))]

    kind = pick("files", "arrays", "boxes", "boxes", "mosaic", "masks")
    has_objects = kind in ("boxes", "mosaic")
    left_out = _NOT_AMONG_OTHERS + (() if kind in ("files", "arrays") else _REFUSE_TARGETS)
    steps = [step for name, step in (geometric() | photometric()).items() if name not in left_out]
    steps += [v2.RandomResizedCrop((33, 40), interpolation="nearest"), v2.Resize((35, 35), antialias=False), Shift()]
    steps += [v2.RandomRotation((90, 90), expand=True), v2.Pad((3, -1), padding_mode="edge")][: 2 - has_objects]
    if has_objects:
        steps += [v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes(), v2.ClampBoundingBoxes(), v2.ClampKeyPoints()] * 2
        steps += [v2.ConvertBoundingBoxFormat("XYWH"), v2.SetClampingMode(None)]

    def some(depth):
        chosen = [
            some(depth - 1) if depth and draw.random() < 0.3 else pick(*steps) for _ in range(draw.integers(1, 4))
        ]
        return pick(v2.Compose, v2.Compose, v2.RandomApply, v2.RandomChoice, v2.RandomOrder)(chosen)

    first = [v2.Mosaic(30, transform=pick(None, v2.RandomResize(20, 40)))] if kind == "mosaic" else []
    cast = pick(v2.Identity(), v2.Identity(), v2.ToDtype("float32", scale=True))
    chain, collate = (
        [*first, some(1), cast, some(1)],
        pick("list", Padded(multiple=2), Padded() if has_objects else "stack"),
    )
    chain += [v2.RandomResizedCrop(14)] if collate == "stack" else []
    chain = v2.MultiView([v2.Compose(chain)] * 2) if kind == "files" and seed % 2 else v2.Compose(chain)

    style = pick("XYXY", "XYWH", "CXCYWH"), pick("float32", "float64", "int64"), pick([], ["keypoints"], ["masks"])
    make = {
        "files": lambda k: (io.EncodedImage(files()[k]), k),
        "arrays": lambda k: noise(40 + k, 120 - 2 * k, 3, seed=k)[::-1, ::2],
        "boxes": lambda k: objects(k, *style),
        "mosaic": lambda k: [objects(k + 5 * tile, *style) for tile in range(4)],
        "masks": lambda k: (noise(40 + k, 50, 3, seed=k), tv_tensors.Mask(noise(40 + k, 50, seed=k) // 16)),
    }[kind]

    def run(device):
        try:
            batch, errors = chain.batch(
                list(map(make, range(COUNT))), seed=seed, device=device, collate=collate, on_error="skip"
            )
        except ValueError as error:
            return None, [str(error)]
        return batch, [(error.index, str(error)) for error in errors]

    return run
