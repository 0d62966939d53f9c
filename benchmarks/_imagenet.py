"""The ImageNet train and eval chains in each library, from JPEG bytes to an NCHW float32 batch."""

import importlib
import io as stdio
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image

from gpuvision import io
from gpuvision.transforms import v2

from ._harness import MEAN, STD, Work

warnings.filterwarnings("ignore", module="torchvision")


def geometry(module: Any, task: str) -> list[Any]:
    if task == "train":
        return [module.RandomResizedCrop(224), module.RandomHorizontalFlip()]
    return [module.Resize(256), module.CenterCrop(224)]


def our_chain(task: str) -> v2.Compose:
    return v2.Compose([*geometry(v2, task), v2.ToDtype("float32", scale=True), v2.Normalize(MEAN, STD)])


def ours(task: str, files: Sequence[bytes], device: str = "cpu") -> Work:
    chain = our_chain(task)
    return lambda: chain.batch([io.EncodedImage(data) for data in files], layout="CHW", device=device)


def per_sample(
    make: Callable[[bytes], Any], files: Sequence[bytes], threads: int, size: int = 224, views: int = 0
) -> Work:
    """Each thread writes its samples straight into the batch, which spares the peer a stacking copy.

    With `views`, `make` gives a list of so many.
    """
    pool = ThreadPoolExecutor(threads)

    def work() -> np.ndarray:
        batch = np.empty((views or 1, len(files), 3, size, size), np.float32)
        indices = iter(range(len(files)))

        def fill(_: int) -> None:
            for i in indices:
                for k, view in enumerate(make(files[i]) if views else [make(files[i])]):
                    batch[k, i] = view

        list((map if threads == 1 else pool.map)(fill, range(threads)))
        return batch

    return work


def torchvision(task: str, files: Sequence[bytes], threads: int, route: str) -> Work:
    import torch
    from torchvision.io import decode_jpeg
    from torchvision.transforms import v2 as theirs

    to_float = [theirs.ToDtype(torch.float32, scale=True), theirs.Normalize(MEAN, STD, inplace=True)]
    chain = theirs.Compose([*geometry(theirs, task), *([theirs.PILToTensor()] if route == "PIL" else []), *to_float])

    def make(data: bytes) -> Any:
        if route == "tensor":
            return chain(decode_jpeg(torch.frombuffer(data, dtype=torch.uint8), "RGB")).numpy()
        image = Image.open(stdio.BytesIO(data))
        return chain(image if image.mode == "RGB" else image.convert("RGB")).numpy()

    warnings.filterwarnings("ignore", "The given buffer is not writable")
    return per_sample(make, files, threads)


def torchvision_on_cuda(task: str) -> Any:
    """Geometry with a draw per sample, then the rest on the whole batch, as its users do."""
    import torch
    from torchvision.transforms import v2 as theirs

    steps = theirs.Compose(geometry(theirs, task))
    finish = theirs.Compose([theirs.ToDtype(torch.float32, scale=True), theirs.Normalize(MEAN, STD, inplace=True)])
    return lambda images: finish(torch.stack([steps(image) for image in images]))


def albumentations(task: str, files: Sequence[bytes], threads: int) -> Work:
    import cv2

    A = importlib.import_module("albumentations")
    train = [A.RandomResizedCrop((224, 224)), A.HorizontalFlip()]
    steps = train if task == "train" else [A.SmallestMaxSize(256), A.CenterCrop(224, 224)]
    chain = A.Compose([*steps, A.Normalize(MEAN, STD)])

    def make(data: bytes) -> Any:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
        return chain(image=image)["image"].transpose(2, 0, 1)

    return per_sample(make, files, threads)


def dali(task: str, files: Sequence[bytes], threads: int) -> Work:
    """It runs synchronously, or its prefetching would work during the others' turns."""
    from nvidia.dali import fn, pipeline_def, types

    arrays = [np.frombuffer(data, np.uint8) for data in files]
    synchronous = {"device_id": None, "exec_async": False, "exec_pipelined": False, "prefetch_queue_depth": 1}

    def graph() -> Any:
        encoded = fn.external_source(lambda: arrays, no_copy=True, dtype=types.UINT8)
        if task == "train":
            images = fn.resize(fn.decoders.image_random_crop(encoded), size=[224, 224])
        else:
            images = fn.resize(fn.decoders.image(encoded), resize_shorter=256)
        mirror = fn.random.coin_flip() if task == "train" else 0
        mean, std = [255 * value for value in MEAN], [255 * value for value in STD]
        return fn.crop_mirror_normalize(images, crop=(224, 224), mean=mean, std=std, mirror=mirror)

    pipeline = pipeline_def(graph, batch_size=len(files), num_threads=threads, **synchronous)()
    return lambda: pipeline.run()
