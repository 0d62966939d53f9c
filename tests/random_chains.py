"""Seeded chains of many transforms, and untidy samples for them, through the public API alone."""

import numpy as np

import gpuvision as gv
from gpuvision import io, tv_tensors
from gpuvision.transforms import v2

from .released.cases import Shift, files, geometric, objects, photometric
from .support import encode, noise, picture

COUNT = 12
_NOT_AMONG_OTHERS = ("Normalize", "ElasticTransform")
_REFUSE_TARGETS = ("AutoAugment", "RandAugment", "TrivialAugmentWide", "AugMix", "Pad, reflect")


class Restless(v2.CenterCrop):
    """It overrides no hook, and still draws."""

    def __init__(self):
        v2.Transform.__init__(self)

    @property
    def size(self):
        return gv.rng().integers(20, 40), 30


def reverse(image):
    return image[::-1] if gv.rng().random() < 0.5 else image


def _steps(has_targets, has_objects):
    left_out = _NOT_AMONG_OTHERS + (_REFUSE_TARGETS if has_targets else ())
    steps = [step for name, step in (geometric() | photometric()).items() if name not in left_out]
    steps += [v2.RandomResizedCrop((33, 40), interpolation="nearest"), v2.Resize((35, 35), antialias=False)]
    steps += [Shift(), Restless(), v2.OnImages(reverse), v2.OnImages(v2.RandomInvert()), v2.JPEG((20, 80))]
    steps += [v2.RandomRotation((90, 90), expand=True), v2.Resize(40), v2.ToImage(to="numpy"), v2.RGB()]
    steps += [v2.CropMirrorNormalize(45, mirror=0.5, output_layout="HWC", out_of_bounds_policy="pad", dtype="uint8")]
    steps += [  # NumPy's scalars round and draw in other ways than Python's numbers.
        v2.RandomResizedCrop(39, (np.float32(0.1), np.float32(0.9))),
        v2.RandomApply([v2.RandomInvert(np.float32(0.3))], np.float32(0.7)),
        v2.RandomShortestSize(np.array([40, 50])),
        v2.RandomZoomOut(side_range=(np.float32(1.1), np.float32(2))),
        v2.RandomPhotometricDistort(hue=(np.float32(-0.1), np.float32(0.3))),
        v2.ScaleJitter((50, 40), (np.float32(0.7), np.float32(1.2))),
    ]
    if not has_objects:
        return [*steps, v2.Pad((3, -1), padding_mode="edge")]
    steps += [v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes(), v2.ClampBoundingBoxes(), v2.ClampKeyPoints()] * 3
    steps += [v2.SanitizeBoundingBoxes(labels_getter=lambda sample: sample[1]["ids"]), v2.SanitizeKeyPoints()]
    steps += [v2.RandomHorizontalFlip(flip_index=[2, 1, 0])] * 2
    return [*steps, v2.ConvertBoundingBoxFormat("XYWH"), v2.SetClampingMode(None)]


def _odd_image(k):
    return [
        io.EncodedImage(encode(picture(41, 47, k), "PNG")),
        io.EncodedImage(encode(picture(40, 50, k).convert("L")), "UNCHANGED"),
        io.EncodedImage(b"no image"),
        io.EncodedImage(encode(picture(50, 50, k), "PNG")[:300]),
        picture(44, 45, k),
        noise(42, 43, 3, dtype="float32", seed=k),
        noise(42, 43, seed=k),
        noise(9, 60, 3, seed=k),
        tv_tensors.Image(noise(3, 45, 52, seed=k), layout="CHW"),
    ][k % 9]


def _with_ids(k, style, oddity):
    image, target = objects(k, *style)
    count, size = len(target["labels"]), target["boxes"].canvas_size
    target["ids"] = target["labels"] + 100
    if oddity == 0:
        target["ids"] = target["labels"]
    elif oddity == 1 and not count:
        target["ids"] = target["labels"] = np.array([])
    elif oddity == 2:
        target["boxes"] = v2.functional.convert_bounding_box_format(target["boxes"], new_format="CXCYWH")
    elif oddity == 3:
        target["labels"] = np.arange(count + 1)
    elif oddity == 4:
        target = dict(reversed(target.items()))
    elif oddity == 5 and "keypoints" in target:
        target["keypoints"] = tv_tensors.KeyPoints(noise(k % 4, 2, seed=k) / 8, canvas_size=size)
    return image, target


def random_case(seed):
    """A chain, and a function that makes its sample of each index."""
    draw = np.random.default_rng(seed)

    def pick(*options):
        return options[draw.integers(len(options))]

    kind = pick("files", "arrays", "boxes", "boxes", "mosaic", "masks")
    steps = _steps(has_targets=kind not in ("files", "arrays"), has_objects=kind in ("boxes", "mosaic"))

    def some(depth):
        chosen = [
            some(depth - 1) if depth and draw.random() < 0.3 else pick(*steps) for _ in range(draw.integers(1, 4))
        ]
        return pick(v2.Compose, v2.Compose, v2.RandomApply, v2.RandomChoice, v2.RandomOrder)(chosen)

    first = [v2.Mosaic(30, transform=pick(None, v2.RandomResize(20, 40), some(0)))] if kind == "mosaic" else []
    cast = pick(v2.Identity(), v2.Identity(), v2.ToDtype("float32", scale=True))
    last = pick(v2.Identity(), v2.ToPureTensor(), v2.NormalizeBoundingBoxes(), v2.FiveCrop(9))
    chain = v2.Compose([*first, some(1), cast, some(1), v2.Identity() if kind == "masks" else last])
    chain = v2.MultiView([chain, some(0)]) if kind == "files" and seed % 2 else chain

    style = pick("XYXY", "XYWH", "CXCYWH"), pick("float32", "float64", "int64"), pick([], ["keypoints"], ["masks"])
    oddities = draw.integers(pick(9, 30, 1000), size=COUNT).tolist()

    def image(k, usual):
        return _odd_image(oddities[k]) if oddities[k] < 9 else usual

    return chain, {
        "files": lambda k: (image(k, io.EncodedImage(files()[k])), k),
        "arrays": lambda k: image(k, noise(40 + k, 120 - 2 * k, 3, seed=k)[::-1, ::2]),
        "boxes": lambda k: _with_ids(k, style, oddities[k]),
        "mosaic": lambda k: [_with_ids(k + 5 * tile, style, oddities[k] + 9 * (tile != k % 4)) for tile in range(4)],
        "masks": lambda k: (noise(40 + k, 50, 3, seed=k), tv_tensors.Mask(noise(40 + k, 50, seed=k) // 16)),
    }[kind]
