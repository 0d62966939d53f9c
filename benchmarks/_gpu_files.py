"""On a GPU, from files in the page cache to ImageNet batches: both of our decoders, DALI and torchvision."""

import contextlib
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import gpuvision as gv
from gpuvision import io
from gpuvision._decode._choice import problem_of
from gpuvision.interop._gpu import Gpu, Queue, current_gpu

from . import _imagenet
from ._failures import going_on
from ._harness import MEAN, STD, Work, interleave, print_table

# Enough that what a peer has prefetched between the rounds counts for little.
BATCHES = 48
_ENGINE_LOADS = 0.65, 0.8, 0.9, 1.0  # Which is best for DALI depends on the card and on the cores.


def usable_decoders() -> list[str]:
    problems = {decoder: problem_of(decoder, Gpu.get(current_gpu())) for decoder in ("builtin", "nvimgcodec")}
    for decoder, problem in problems.items():
        if problem is not None:
            print(f"\n{decoder} is left out: {problem.cause}")
    return [decoder for decoder, problem in problems.items() if problem is None]


def root_of(paths: list[str]) -> Path:
    return Path(paths[0]).parents[1]


def our_loader(task: str, paths: list[str], batch_size: int, decoder: str, to: str) -> gv.data.Loader:
    source, chain = gv.data.ImageFolder(root_of(paths)), _imagenet.our_chain(task)
    return gv.data.Loader(source, chain, batch_size, shuffle=True, to=to, layout="CHW", decoder=decoder)


def ours(task: str, paths: list[str], batch_size: int, decoder: str, to: str) -> Work:
    loader = our_loader(task, paths, batch_size, decoder, to)
    return lambda: sum(1 for _ in loader)


def dali_pipeline(task: str, paths: list[str], batch_size: int, threads: int, engine_load: float) -> Any:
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

    return pipeline_def(graph, batch_size=batch_size, num_threads=threads, device_id=0, prefetch_queue_depth=3)()


def dali(task: str, paths: list[str], batch_size: int, threads: int, engine_load: float) -> Work:
    pipeline = dali_pipeline(task, paths, batch_size, threads, engine_load)
    return lambda: [bool(pipeline.run()) for _ in range(len(paths) // batch_size)]


def torchvision(task: str, paths: list[str], batch_size: int) -> Work:
    """nvJPEG on the whole batch, geometry with a draw per sample, then the rest on the whole batch."""
    from torchvision.io import decode_jpeg, read_file

    chain, starts = _imagenet.torchvision_on_cuda(task), range(0, len(paths), batch_size)
    return lambda: [
        len(chain(decode_jpeg(list(map(read_file, paths[k : k + batch_size])), "RGB", "cuda"))) for k in starts
    ]


def _contestants(
    task: str, paths: list[str], size: int, peers: Collection[str]
) -> Iterator[tuple[str, Callable[[], Work], int]]:
    """Each one's name, what builds its epoch, and the images in that."""
    cores, count = gv.get_num_threads(), len(paths)
    to = "torch" if "torchvision" in peers else "cupy"
    for decoder in usable_decoders():
        yield f"gpuvision, {decoder}, to {to}", partial(ours, task, paths, size, decoder, to), count
    for load in _ENGINE_LOADS if "DALI" in peers else ():
        yield f"DALI, hw_decoder_load={load}", partial(dali, task, paths, size, cores, load), count
    if "torchvision" in peers:
        yield "torchvision", partial(torchvision, task, paths[: 2 * size], size), min(2 * size, count)


def end_to_end(task: str, paths: list[str], size: int, peers: Collection[str], rounds: int, gpu: Gpu) -> None:
    contestants, busy = [], defaultdict(list)
    for name, build, count in _contestants(task, paths, size, peers):
        with going_on(f"{task}, {name}"):
            (work := build())()
            contestants.append((name, work, count))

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

    def timed(method: Callable[..., Any], name_of: Callable[[Any], str]) -> Any:
        def call(queue: Queue, first: Any, *others: Any) -> Any:
            before = queue.stream.record(gpu.cupy.cuda.Event())
            result = method(queue, first, *others)
            marks.append((name_of(first), before, queue.stream.record(gpu.cupy.cuda.Event())))
            return result

        return call

    work()
    with (
        mock.patch.object(Queue, "launch", timed(Queue.launch, lambda kernel: kernel.name)),
        mock.patch.object(Queue, "send", timed(Queue.send, lambda _: "uploads")),
    ):
        for _ in range(rounds):
            work()
    gpu.synchronize()
    totals: defaultdict[str, float] = defaultdict(float)
    for name, before, after in marks:
        totals[name] += gpu.cupy.cuda.get_elapsed_time(before, after) * 1e3 / rounds
    print_table(f"the builtin decoder and ImageNet train, for {count} images", ["", "us"], totals.items())


@contextlib.contextmanager
def on_disk(files: list[bytes]) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(photos := os.path.join(folder, "photos"))
        paths = [os.path.join(photos, f"{k}.jpg") for k in range(len(files))]
        for path, data in zip(paths, files, strict=True):
            Path(path).write_bytes(data)
        yield paths


def from_files(files: list[bytes], peers: Collection[str], rounds: int, gpu: Gpu, batches: int) -> None:
    with on_disk(files * batches) as paths:  # Copies, or they would all stay in the CPU's cache.
        for task in ("train", "eval"):
            end_to_end(task, paths, len(files), peers, min(rounds, 5), gpu)


def kernel_times(files: list[bytes], rounds: int, gpu: Gpu) -> None:
    batch = partial(_imagenet.our_chain("train").batch, layout="CHW", device="gpu", decoder="builtin")
    with on_disk(files) as paths:
        each_kernel(lambda: batch(io.EncodedBatch(paths)), len(paths), rounds, gpu)
