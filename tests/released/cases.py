"""Seeded calls of every transform and recipe, through the public API alone."""

import hashlib
import re
from functools import cache

import numpy as np

import gpuvision as gv
from gpuvision import io, recipes, tv_tensors
from gpuvision.data import Loader, Padded
from gpuvision.transforms import v2

from ..jpeg_writer import SAMPLINGS, write_jpeg
from ..support import MEAN, STD, encode, noise, picture

COUNT = 20
FLOATS = v2.ToDtype("float32", scale=True)


@cache
def files():
    kinds = list(SAMPLINGS)
    return [write_jpeg(40 + 7 * (k % 5), 70 - 3 * (k % 9), kinds[k % len(kinds)], k) for k in range(COUNT)]


def objects(k, format="XYXY", dtype="float32", extras=()):
    image, draw = io.EncodedImage(files()[k % COUNT]), np.random.default_rng(k)
    size, count = (image.height, image.width), k % 6
    corners = np.sort(draw.random((count, 2, 2)) * size[::-1], 1).reshape(count, 4).astype(dtype)
    boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=size)
    target = {
        "boxes": v2.functional.convert_bounding_box_format(boxes, new_format=format),
        "labels": np.arange(count) + k,
    }
    if "keypoints" in extras:
        target["keypoints"] = tv_tensors.KeyPoints((draw.random((count, 3, 2)) * 40).astype(dtype), canvas_size=size)
    if "masks" in extras:
        target["masks"] = tv_tensors.Mask(noise(count, *size, seed=k) // 128)
    return image, target


class Shift(v2.Transform):
    """A user's fusable transform."""

    fusable = True

    def make_params(self, flat_inputs):
        return {"by": gv.rng().integers(5)}

    def transform(self, inpt, params):
        return self._call_kernel(v2.functional.crop, inpt, params["by"], 1, 30, 31)


def darken(sample):
    return sample[0] // int(gv.rng().integers(1, 4)), sample[1]


def geometric():
    return {
        "Resize": v2.Resize(33, max_size=50),
        "Resize, both sides": v2.Resize((40, 70), "bicubic"),
        "Resize, nearest": v2.Resize(61, "nearest-exact"),
        "CenterCrop": v2.CenterCrop((45, 50)),
        "RandomResizedCrop": v2.RandomResizedCrop(24),
        "RandomCrop": v2.RandomCrop(50, 2, True, 9),
        "RandomCrop, plain": v2.RandomCrop((40, 30)),
        "RandomHorizontalFlip": v2.RandomHorizontalFlip(),
        "RandomVerticalFlip": v2.RandomVerticalFlip(),
        "Pad": v2.Pad((1, -2, 3, 4), {tv_tensors.Mask: 0, "others": (1, 2, 3)}),
        "RandomResize": v2.RandomResize(30, 50),
        "RandomShortestSize": v2.RandomShortestSize([30, 40, 47], 60),
        "ScaleJitter": v2.ScaleJitter((50, 40)),
        "RandomZoomOut": v2.RandomZoomOut(7),
        "Letterbox": v2.Letterbox(48),
        "FixedSizeCrop": v2.FixedSizeCrop(55, 3),
        "RandomRotation": v2.RandomRotation(50, "bilinear", True),
        "RandomAffine": v2.RandomAffine(30, (0.1, 0.2), (0.5, 1.5), 9, "bilinear", 4),
        "RandomAffine, shifts": v2.RandomAffine(0, (0.3, 0.3)),
        "RandomPerspective": v2.RandomPerspective(),
        "ElasticTransform": v2.ElasticTransform(9.0, 1.0),
        "RandomChoice": v2.RandomChoice([v2.Resize(20), v2.RandomCrop(30), v2.RandomRotation(9)], [1, 2, 3]),
        "RandomOrder": v2.RandomOrder([v2.RandomZoomOut(), v2.RandomCrop(35), v2.RandomHorizontalFlip()]),
        "RandomApply": v2.RandomApply([v2.RandomResize(30, 50), v2.RandomVerticalFlip()]),
        "a user's": v2.Compose([v2.RandomVerticalFlip(), v2.RandomApply([Shift()]), v2.RandomResize(20, 30)]),
    }


def photometric():
    return {
        "ColorJitter": v2.ColorJitter(0.5, 0.5, 0.5, 0.2),
        "ColorJitter, in part": v2.ColorJitter(0.3, hue=0.1),
        "RandomPhotometricDistort": v2.RandomPhotometricDistort(),
        "RandomChannelPermutation": v2.RandomChannelPermutation(),
        "Grayscale": v2.Compose([v2.Grayscale(), v2.ColorJitter(0.5, 0.5, 0.5), v2.RGB()]),
        "RandomGrayscale": v2.RandomGrayscale(0.5),
        "RandomInvert": v2.RandomInvert(),
        "RandomEqualize": v2.RandomEqualize(),
        "RandomAutocontrast": v2.RandomAutocontrast(),
        "RandomPosterize": v2.RandomPosterize(3),
        "RandomSolarize": v2.RandomSolarize(0.5),
        "RandomAdjustSharpness": v2.RandomAdjustSharpness(2),
        "GaussianBlur": v2.GaussianBlur((5, 11), (0.1, 2)),
        "GaussianNoise": v2.GaussianNoise(),
        "RandomErasing": v2.RandomErasing(0.8, value=(1, 0, 1)),
        "RandomErasing, noise": v2.RandomErasing(value="random"),
        "GridMask": v2.GridMask((5, 9), (0, 0.6), (0, 1)),
        "AutoAugment": v2.AutoAugment(),
        "RandAugment": v2.RandAugment(3, fill=0),
        "TrivialAugmentWide": v2.TrivialAugmentWide(interpolation="bilinear"),
        "AugMix": v2.AugMix(),
        "Pad, reflect": v2.Pad((1, 2), padding_mode="reflect"),
        "CropMirrorNormalize": v2.CropMirrorNormalize(30, 9, 2, 0.5, "HWC", crop_pos_x="random"),
        "Normalize": v2.Compose([v2.ToDtype("float16", scale=True), v2.Normalize(MEAN, STD)]),
        "wide": v2.Compose([v2.ToDtype("int64"), v2.Pad(2, 2**40), v2.ToDtype("float64")]),
    }


def classifiers():
    return {
        "imagenet_train": recipes.imagenet_train(24),
        "imagenet_eval": recipes.imagenet_eval(35),
        "imagenet_modern": recipes.imagenet_modern(24),
        "big_vision_vit": recipes.big_vision_vit(24),
        "simclr": recipes.simclr(40),
        "dino": recipes.dino(24, 12, 2),
        "clip": recipes.clip(24),
        "TenCrop": v2.Compose([v2.TenCrop(20), FLOATS]),
        "user's code": v2.Compose([v2.RandomCrop(36), darken, v2.RandomResizedCrop(20), FLOATS]),
        "user's transform": v2.Compose([v2.RandomResize(40, 60), Shift(), v2.ColorJitter(0.4, 0.4)]),
    }


def detectors():
    return {
        "ssd": recipes.ssd(30),
        "large_scale_jitter": recipes.large_scale_jitter(48),
        "detr_multiscale": v2.Compose([recipes.detr_multiscale(), v2.Resize(20)]),
        "yolo without mosaic": recipes.yolo(32, mosaic=False),
        "yolo_eval": recipes.yolo_eval(32),
        "RandomIoUCrop": v2.Compose([v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()]),
        "boxes alone": v2.Compose(
            [v2.RandomCrop(30), v2.ConvertBoundingBoxFormat("CXCYWH"), v2.ClampBoundingBoxes(), v2.Resize(9)]
        ),
    }


def cases():
    """By name, a function of the device. Each chain ends in a draw, which shows how far its streams had come."""

    def batch(step, samples, last, **options):
        chain = v2.Compose([step, last]) if last else step
        return lambda device: chain.batch(samples(), seed=5, epoch=1, device=device, **options)

    def labelled():
        return [(io.EncodedImage(data), k) for k, data in enumerate(files())]

    def with_objects(*arguments):
        return lambda: [objects(k, *arguments) for k in range(COUNT)]

    found, crop, flip = {}, v2.RandomResizedCrop(12), v2.RandomVerticalFlip()
    for name, step in (geometric() | photometric()).items():
        found[name] = batch(step, labelled, flip, collate="list")
    for name, step in photometric().items():
        found[f"{name}, on floats"] = batch(v2.Compose([v2.RandomResizedCrop(31), FLOATS, step]), labelled, crop)
    for name, step in geometric().items():
        found[f"{name}, boxes"] = batch(step, with_objects("XYXY", "float32", ["keypoints"]), crop, collate=Padded())
        found[f"{name}, whole boxes"] = batch(step, with_objects("CXCYWH", "int64"), crop, collate="list")
        found[f"{name}, masks"] = batch(step, with_objects("XYWH", "float64", ["masks"]), crop, collate="list")
    for name, chain in classifiers().items():
        found[name] = batch(chain, labelled, None)
        found[f"{name}, windows"] = lambda device, chain=chain: [
            re.findall(r"window top.*?\)", chain.explain(sample, seed=k, device="cpu"))
            for k, sample in enumerate(labelled()[:4])
        ]
    for name, chain in detectors().items():
        found[name] = batch(chain, with_objects(), flip, collate=Padded(multiple=4), layout="CHW")
        found[f"{name}, XYWH"] = batch(chain, with_objects("XYWH"), None, collate="list")
    fours = [[objects(3 * k + tile) for tile in range(4)] for k in range(COUNT)]
    found["yolo"] = batch(recipes.yolo(32), lambda: fours, flip, collate="list")
    found["mosaic of crops"] = batch(v2.Mosaic(20, 9, v2.Compose([crop, flip])), lambda: fours, flip, collate=Padded())
    masked = [(io.EncodedImage(d), tv_tensors.Mask(io.decode(d)[..., 0] // 16)) for d in files()]
    found["segmentation"] = batch(recipes.segmentation(40, 36), lambda: masked, flip)
    found["errors"] = lambda device: errors(device, labelled())
    found["loader"] = lambda device: list(loader(device))
    return found


def errors(device, samples):
    for k, data in {2: b"", 5: files()[0][:-9], 11: encode(picture(50, 50), "PNG")[:200]}.items():
        samples[k] = io.EncodedImage(data), k
    chain = v2.Compose([v2.RandomResize(30, 40), v2.RandomCrop(33), v2.RandomHorizontalFlip()])
    batch, found = chain.batch(samples, seed=0, device=device, on_error="skip")
    return batch, [(type(error).__name__, error.index, str(error).partition(" (image file")[0]) for error in found]


def loader(device):
    source, mixing = [(data, k % 3) for k, data in enumerate(files() * 2)], recipes.modern_mixing(3)
    options = {"shuffle": True, "seed": 4, "pad_last": True, "batch_transform": mixing, "device": device}
    return Loader(source, recipes.imagenet_modern(16), 18, **options)


def digest(value):
    def parts(value):
        if isinstance(value, dict | list | tuple):
            yield f"{type(value).__name__}{list(value) if isinstance(value, dict) else len(value)}"
            for each in value.values() if isinstance(value, dict) else value:
                yield from parts(each)
        elif isinstance(value, tv_tensors.TVTensor):
            yield [type(value).__name__, *(str(getattr(value, name, "")) for name in ("format", "canvas_size"))]
            yield from parts(value.data)
        elif hasattr(value, "shape"):
            array = gv.interop.convert(value, "numpy")
            yield array.shape, str(array.dtype), array.tobytes()
        else:
            yield value

    return hashlib.sha256(repr(list(parts(value))).encode()).hexdigest()[:12]


def as_version_1(state):
    return {"version": 1} | {
        key: state[key] for key in ["seed", "epoch", "step", "samples", "batch_size", "shuffle", "world"]
    }


def stored():
    """By name, an object that users may have pickled, and what to do with it."""
    image = io.EncodedImage(files()[3], "GRAY")
    assert image.height  # It now holds its header.
    pairs, with_boxes = [(io.EncodedImage(data), 1) for data in files()], [objects(k) for k in range(COUNT)]

    def run_all(samples):
        return lambda chains: [c.batch(samples, seed=1, device="cpu", collate="list") for c in chains.values()]

    partly_read = loader("cpu")
    next(iter(partly_read))
    return {
        "image": (image, io.decode),
        "transforms": (geometric() | photometric() | classifiers(), run_all(pairs)),
        "detectors": (detectors() | {"efficientdet": recipes.efficientdet((32, 32))}, run_all(with_boxes)),
        "loader": (partly_read, lambda each: (as_version_1(each.state_dict()), list(each))),
        "cached loader": (Loader(files(), recipes.imagenet_eval(14), 8, cache=1e6, device="cpu"), list),
        "sample": (objects(4, "XYWH", "float32", ["masks", "keypoints"]), v2.CenterCrop(9)),
    }
