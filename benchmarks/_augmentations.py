"""SimCLR, TrivialAugment and the single ops, in each library."""

import importlib
import io as stdio
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from gpuvision import io, recipes
from gpuvision.transforms import v2

from ._harness import MEAN, STD, Work
from ._imagenet import per_sample

VIEWS = {"SimCLR": 2, "TrivialAugment": 1}

# A transform's name and arguments, the same for ours and for torchvision's.
OPS: dict[str, tuple[Any, ...]] = {
    "brightness": ("ColorJitter", 0.4),
    "contrast": ("ColorJitter", 0, 0.4),
    "saturation": ("ColorJitter", 0, 0, 0.4),
    "hue": ("ColorJitter", 0, 0, 0, 0.1),
    "ColorJitter": ("ColorJitter", 0.4, 0.4, 0.4, 0.1),
    "PhotometricDistort": ("RandomPhotometricDistort",),
    "Grayscale": ("Grayscale", 3),
    "ChannelPermutation": ("RandomChannelPermutation",),
    "Invert": ("RandomInvert", 1),
    "Posterize": ("RandomPosterize", 4, 1),
    "Solarize": ("RandomSolarize", 128, 1),
    "Autocontrast": ("RandomAutocontrast", 1),
    "Equalize": ("RandomEqualize", 1),
    "Sharpness": ("RandomAdjustSharpness", 2, 1),
    "GaussianBlur": ("GaussianBlur", 9),
    "GaussianNoise": ("GaussianNoise",),
    "Erasing": ("RandomErasing", 1),
    "JPEG": ("JPEG", (30, 90)),
    "Rotation, nearest": ("RandomRotation", 30),
    "Affine, bilinear": ("RandomAffine", 30, (0.1, 0.1), (0.8, 1.2), 10, 2),
    "Perspective": ("RandomPerspective", 0.5, 1),
    "Elastic": ("ElasticTransform",),
    "ZoomOut": ("RandomZoomOut", 0, (1.5, 1.5), 1),
    "ScaleJitter": ("ScaleJitter", (300, 300), (1.0, 1.0)),
    "RandAugment": ("RandAugment",),
    "AugMix": ("AugMix",),
}


def build_op(module: Any, name: str) -> Any:
    cls, *arguments = OPS[name]
    return getattr(module, cls)(*arguments)


def steps(module: Any, task: str) -> list[Any]:
    """Up to the conversion to floats."""
    if task == "TrivialAugment":
        return [
            module.RandomResizedCrop(224),
            module.RandomHorizontalFlip(),
            module.TrivialAugmentWide(interpolation=2),
        ]
    return [
        module.RandomResizedCrop(224, interpolation=3),
        module.RandomHorizontalFlip(),
        module.RandomApply([module.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
        module.RandomGrayscale(0.2),
        module.RandomApply([module.GaussianBlur(23)], 0.5),
    ]


def our_chain(task: str) -> v2.Transform:
    if task == "SimCLR":
        return recipes.simclr()
    return v2.Compose([*steps(v2, task), v2.ToDtype("float32", scale=True), v2.Normalize(MEAN, STD)])


def ours(task: str, files: Sequence[bytes], device: str = "cpu") -> Work:
    chain = our_chain(task)
    return lambda: chain.batch([io.EncodedImage(data) for data in files], layout="CHW", device=device)


def _with_views(
    decode: Callable[[bytes], Any], view: Callable[[Any], Any], task: str, files: Sequence[bytes], threads: int
) -> Work:
    def make(data: bytes) -> list[Any]:
        image = decode(data)
        return [view(image) for _ in range(VIEWS[task])]

    return per_sample(make, files, threads, views=VIEWS[task])


def torchvision(task: str, files: Sequence[bytes], threads: int, route: str) -> Work:
    import torch
    from torchvision.io import decode_jpeg
    from torchvision.transforms import v2 as theirs

    to_float = [theirs.ToDtype(torch.float32, scale=True), theirs.Normalize(MEAN, STD, inplace=True)]
    chain = theirs.Compose([*steps(theirs, task), *([theirs.PILToTensor()] if route == "PIL" else []), *to_float])

    def decode(data: bytes) -> Any:
        if route == "tensor":
            return decode_jpeg(torch.frombuffer(data, dtype=torch.uint8), "RGB")
        image = Image.open(stdio.BytesIO(data))
        return image if image.mode == "RGB" else image.convert("RGB")

    warnings.filterwarnings("ignore", "The given buffer is not writable")
    return _with_views(decode, lambda image: chain(image).numpy(), task, files, threads)


def albumentations(task: str, files: Sequence[bytes], threads: int) -> Work:
    """SimCLR only. Its blur sizes the kernel by sigma, which is quicker than 23 taps."""
    import cv2

    A = importlib.import_module("albumentations")
    chain = A.Compose(
        [
            A.RandomResizedCrop((224, 224), interpolation=cv2.INTER_CUBIC),
            A.HorizontalFlip(),
            A.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8),
            A.ToGray(p=0.2),
            A.GaussianBlur(0, (0.1, 2.0), p=0.5),
            A.Normalize(MEAN, STD),
        ]
    )

    def decode(data: bytes) -> Any:
        return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)

    return _with_views(decode, lambda image: chain(image=image)["image"].transpose(2, 0, 1), task, files, threads)


def kornia_op(name: str) -> Any:
    """Its nearest equivalent, with a draw per sample on a float batch, or None."""
    K = importlib.import_module("kornia.augmentation")
    makers: dict[str, Callable[[], Any]] = {
        "brightness": lambda: K.RandomBrightness((0.6, 1.4)),
        "contrast": lambda: K.RandomContrast((0.6, 1.4)),
        "saturation": lambda: K.RandomSaturation((0.6, 1.4)),
        "hue": lambda: K.RandomHue((-0.1, 0.1)),
        "ColorJitter": lambda: K.ColorJitter(0.4, 0.4, 0.4, 0.1),
        "Grayscale": lambda: K.RandomGrayscale(p=1),
        "ChannelPermutation": lambda: K.RandomChannelShuffle(p=1),
        "Invert": lambda: K.RandomInvert(p=1),
        "Posterize": lambda: K.RandomPosterize(4, p=1),
        "Solarize": lambda: K.RandomSolarize(0.0, 0.0, p=1),
        "Autocontrast": lambda: K.RandomAutoContrast(p=1),
        "Equalize": lambda: K.RandomEqualize(p=1),
        "Sharpness": lambda: K.RandomSharpness((2.0, 2.0), p=1),
        "GaussianBlur": lambda: K.RandomGaussianBlur((9, 9), (0.1, 2.0), p=1),
        "GaussianNoise": lambda: K.RandomGaussianNoise(std=0.1, p=1),
        "Erasing": lambda: K.RandomErasing(p=1),
        "Rotation, nearest": lambda: K.RandomRotation(30, resample="nearest", p=1),
        "Affine, bilinear": lambda: K.RandomAffine(30, (0.1, 0.1), (0.8, 1.2), 10, p=1),
        "Perspective": lambda: K.RandomPerspective(0.5, p=1),
        "Elastic": lambda: K.RandomElasticTransform((41, 41), (5.0, 5.0), p=1),
    }
    return makers[name]() if name in makers else None


def kornia_chain(task: str) -> Any:
    """For a float batch of one size, since it takes no ragged batch."""
    K = importlib.import_module("kornia.augmentation")
    if task == "TrivialAugment":
        middle = [K.auto.TrivialAugment()]
    else:
        blur = K.RandomGaussianBlur((23, 23), (0.1, 2.0), p=0.5)
        middle = [K.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8), K.RandomGrayscale(p=0.2), blur]
    sequence = importlib.import_module("torch.nn").Sequential
    return sequence(K.RandomResizedCrop((224, 224)), K.RandomHorizontalFlip(), *middle, K.Normalize(MEAN, STD))
