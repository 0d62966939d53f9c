"""On a GPU, from files in the page cache to ImageNet batches: both of our decoders, DALI and torchvision."""

import itertools
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import gpuvision as gv
from gpuvision import io
from gpuvision._decode._choice import can_use
from gpuvision.interop._gpu import Gpu, Queue, current_gpu
from gpuvision.raw_kernels._kernel import Kernel

from . import _imagenet
from ._harness import MEAN, STD, Work, installed, interleave, print_table

# Enough that what a peer has prefetched between the rounds counts for little.
BATCHES = 48


def usable_decoders() -> list[str]:
    return [decoder for decoder in ("builtin", "nvimgcodec") if can_use(decoder, Gpu.get(current_gpu()))]


def ours(task: str, paths: list[str], batch_size: int, decoder: str, threads: int) -> Work:
    samples, chain = [(path, 0) for path in paths], _imagenet.our_chain(task)
    loader = gv.data.Loader(
        samples, chain, batch_size, shuffle=True, layout="CHW", device="gpu", prefetch=3, read_threads=threads
    )

    def epoch() -> None:
        io.configure_decoder(decoder=decoder)
        for _ in loader:
            pass

    return epoch


def dali(task: str, paths: list[str], batch_size: int, threads: int, engine_load: float) -> Work:
    from nvidia.dali import fn, pipeline_def

    hints = {"hw_decoder_load": engine_load, "preallocate_width_hint": 2048, "preallocate_height_hint": 2048}

    def graph() -> Any:
        encoded, labels = fn.readers.file(files=paths, labels=[0] * len(paths), shuffle_after_epoch=True)
        if task == "train":
            images = fn.resize(fn.decoders.image_random_crop(encoded, device="mixed", **hints), size=[224, 224])
        else:
            images = fn.resize(fn.decoders.image(encoded, device="mixed", **hints), resize_shorter=256)
        mirror, mean, std = (
            fn.random.coin_flip() if task == "train" else 0,
            [255 * v for v in MEAN],
            [255 * v for v in STD],
        )
        return fn.crop_mirror_normalize(images, crop=(224, 224), mean=mean, std=std, mirror=mirror), labels.gpu()

    pipeline = pipeline_def(graph, batch_size=batch_size, num_threads=threads, device_id=0)()
    return lambda: [bool(pipeline.run()) for _ in range(len(paths) // batch_size)]


def torchvision(task: str, paths: list[str], batch_size: int) -> Work:
    """nvJPEG on the whole batch, geometry with a draw per sample, then the rest on the whole batch."""
    from torchvision.io import decode_jpeg, read_file

    chain, starts = _imagenet.torchvision_on_cuda(task), range(0, len(paths), batch_size)
    return lambda: [
        len(chain(decode_jpeg(list(map(read_file, paths[k : k + batch_size])), "RGB", "cuda"))) for k in starts
    ]


def _contestants(task: str, paths: list[str], size: int, with_torch: bool) -> Iterator[tuple[str, Work, int]]:
    """Each one's name, its epoch, and the images in that."""
    cores = gv.get_num_threads()
    for decoder in usable_decoders():
        for threads in sorted({min(3, cores), min(8, cores)}):
            yield f"gpuvision, {decoder}, {threads} readers", ours(task, paths, size, decoder, threads), len(paths)
    for threads, load in itertools.product({min(4, cores), cores} if installed("nvidia.dali") else (), (0.65, 0.9)):
        yield f"DALI, {threads} threads, hw_decoder_load={load}", dali(task, paths, size, threads, load), len(paths)
    if with_torch:
        yield "torchvision", torchvision(task, paths[: 2 * size], size), 2 * size


def end_to_end(task: str, paths: list[str], size: int, with_torch: bool, rounds: int, gpu: Gpu) -> None:
    contestants, busy = list(_contestants(task, paths, size, with_torch)), defaultdict(list)

    def watched(name: str, work: Work) -> Work:
        def run() -> None:
            start = time.process_time()
            work()
            busy[name].append(time.process_time() - start)

        return run

    timings = interleave({name: watched(name, work) for name, work, _ in contestants}, rounds, wait=gpu.synchronize)
    rates = {name: count / timings.median(name) for name, _, count in contestants}
    best = max((rate for name, rate in rates.items() if name.startswith("DALI")), default=0)
    rows = [
        [name, f"{rate:,.0f}", statistics.median(busy[name][1:]) / timings.median(name), rate / best if best else ""]
        for name, rate in rates.items()
    ]
    print_table(f"{task}, from files", ["", "images per second", "cores used", "against DALI at its best"], rows)


def each_kernel(work: Work, count: int, rounds: int, gpu: Gpu) -> None:
    """Between events on the stream. The GPU may wait for the host before a launch, but not once it has begun."""
    marks: list[tuple[str, Any, Any]] = []

    def timed(name_of: Callable[[Any], str], queue_of: Callable[..., Queue], function: Callable[..., Any]) -> Any:
        def call(*arguments: Any) -> Any:
            stream, before, after = queue_of(*arguments).stream, gpu.cupy.cuda.Event(), gpu.cupy.cuda.Event()
            stream.record(before)
            result = function(*arguments)
            marks.append((name_of(arguments[0]), before, stream.record(after)))
            return result

        return call

    work()
    with (
        mock.patch.object(Kernel, "launch", timed(lambda k: k.name, lambda _, queue, *__: queue, Kernel.launch)),
        mock.patch.object(Queue, "upload", timed(lambda _: "uploads", lambda queue, *_: queue, Queue.upload)),
    ):
        for _ in range(rounds):
            work()
    gpu.synchronize()
    totals: defaultdict[str, float] = defaultdict(float)
    for name, before, after in marks:
        totals[name] += gpu.cupy.cuda.get_elapsed_time(before, after) * 1e3 / rounds
    print_table(f"the builtin decoder and ImageNet train, for {count} images", ["", "us"], totals.items())


def run(files: list[bytes], with_torch: bool, rounds: int, gpu: Gpu, batches: int = BATCHES) -> None:
    with tempfile.TemporaryDirectory() as folder:
        paths = [os.path.join(folder, f"{k}.jpg") for k in range(len(files))]
        for path, data in zip(paths, files, strict=True):
            Path(path).write_bytes(data)
        try:
            for task in ("train", "eval"):
                end_to_end(task, paths * batches, len(files), with_torch, min(rounds, 3), gpu)
            io.configure_decoder(decoder="builtin")
            chain = _imagenet.our_chain("train")
            each_kernel(
                lambda: chain.batch(io.EncodedBatch(paths), layout="CHW", device="gpu"), len(paths), rounds, gpu
            )
        finally:
            io.configure_decoder(decoder="auto")
