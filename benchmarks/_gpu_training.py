"""On a GPU, how much each loader slows the training of a ResNet-50, against batches that are already there."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import gpuvision as gv

from . import _gpu_files, _imagenet
from ._failures import going_on
from ._harness import MEAN, STD, Work, installed, interleave, print_table

_NO_LOADER = "none: one batch that stays on the GPU"
Batches = Iterator[tuple[Any, Any]]


def _dali_iterator(pipeline: Any) -> Batches:
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    for (batch,) in DALIGenericIterator(pipeline, ["images", "labels"]):
        yield batch["images"], batch["labels"].flatten().long()


def _dali_dlpack(pipeline: Any) -> Batches:
    import torch

    while True:
        images, labels = (torch.from_dlpack(each.as_tensor()) for each in pipeline.run(torch.cuda.current_stream()))
        yield images, labels.flatten().long()


def _dataloader(paths: list[str], size: int) -> Batches:
    import torch
    from torchvision.datasets import ImageFolder
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    # Workers send uint8, and the GPU normalizes it.
    chain = v2.Compose(_imagenet.geometry(v2, "train"))
    finish = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)])
    source = ImageFolder(_gpu_files.root_of(paths), chain, loader=lambda path: decode_image(path, "RGB"))
    forever = torch.utils.data.RandomSampler(source, num_samples=1 << 30)
    loader = torch.utils.data.DataLoader(
        source, size, sampler=forever, num_workers=gv.get_num_threads(), pin_memory=True, multiprocessing_context="fork"
    )
    for images, labels in loader:
        yield finish(images.cuda(non_blocking=True)), labels.cuda(non_blocking=True)


def _trainer(steps: int) -> Callable[[Batches], Work]:
    import torch
    from torchvision.models import resnet50

    torch.backends.cudnn.benchmark = True
    model = resnet50().to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9, fused=True)

    def train(batches: Batches) -> None:
        for images, labels in itertools.islice(batches, steps):
            with torch.autocast("cuda", torch.bfloat16):
                scores = model(images.contiguous(memory_format=torch.channels_last))
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores, labels).backward()
            optimizer.step()

    return lambda batches: lambda: train(batches)


def training(files: list[bytes], rounds: int, wait: Work, steps: int) -> None:
    """What a loader prepares between its turns is free. That favours the `DataLoader`, which prepares the most."""
    size, train_on = len(files), _trainer(steps)
    with (
        _gpu_files.on_disk(files * steps) as paths,
        _gpu_files.our_loader("train", paths, size, "auto", "torch") as ours,
    ):
        batches = ours.repeat()
        loaders = {_NO_LOADER: itertools.repeat(next(batches)), "gpuvision": batches}
        for name, read in {"its iterator": _dali_iterator, "DLPack": _dali_dlpack}.items():
            for load in (0.65, 1.0) if installed("nvidia.dali") else ():
                pipeline = _gpu_files.dali_pipeline("train", paths, size, min(8, gv.get_num_threads()), load)
                loaders[f"DALI, through {name}, hw_decoder_load={load}"] = read(pipeline)
        loaders["DataLoader with torchvision"] = _dataloader(paths, size)
        contestants = {}
        for name, each in loaders.items():
            with going_on(f"training, {name}"):
                next(each)
                contestants[name] = train_on(each)
        timings = interleave(contestants, rounds, wait=wait)
    rows = [
        [name, f"{size * steps / timings.median(name):,.0f}", f"{timings.ratio(name, _NO_LOADER) - 1:+.1%}"]
        for name in contestants
    ]
    print_table("training a ResNet-50 in bfloat16", ["loader", "images per second", "time added"], rows)
