"""The loader on the CPU, from files on disk to ImageNet train batches, beside DataLoader, DALI and tf.data."""

import itertools
import multiprocessing
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

import gpuvision as gv
from gpuvision import io

from . import _imagenet, _storage
from ._harness import MEAN, STD, arguments, installed, interleave, load_jpegs, print_table, print_versions
from ._photos import large_photos

BATCH, EPOCH = 64, 768
CORES = gv.get_num_threads()
Epoch = Callable[[], Iterable[Any]]


def ours(paths: list[str], task: str = "train", **options: Any) -> Epoch:
    samples = [(path, 0) for path in paths]
    options = {"shuffle": True, "layout": "CHW", "device": "cpu", **options}
    return gv.data.Loader(samples, _imagenet.our_chain(task), BATCH, **options).__iter__


def in_memory(paths: list[str]) -> Epoch:
    chain, samples = _imagenet.our_chain("train"), [(io.EncodedImage(Path(path).read_bytes()), 0) for path in paths]
    return lambda: (
        chain.batch(samples[k : k + BATCH], layout="CHW", device="cpu") for k in range(0, len(samples), BATCH)
    )


def data_loader(paths: list[str], workers: int, route: str) -> Epoch:
    import torch
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    warnings.filterwarnings("ignore", module="torch")
    to_float = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    chain = v2.Compose([*_imagenet.geometry(v2, "train"), *([v2.PILToTensor()] if route == "PIL" else []), *to_float])

    class Files(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return len(paths)

        def __getitem__(self, k: int) -> Any:
            return chain(Image.open(paths[k]).convert("RGB") if route == "PIL" else decode_image(paths[k], "RGB")), 0

    return torch.utils.data.DataLoader(Files(), BATCH, True, num_workers=workers, persistent_workers=True).__iter__


def dali(paths: list[str]) -> Epoch:
    from nvidia.dali import fn, pipeline_def

    def graph() -> Any:
        encoded, labels = fn.readers.file(files=paths, labels=[0] * len(paths), shuffle_after_epoch=True)
        images = fn.resize(fn.decoders.image_random_crop(encoded), size=[224, 224])
        mean, std = [255 * value for value in MEAN], [255 * value for value in STD]
        return fn.crop_mirror_normalize(images, mean=mean, std=std, mirror=fn.random.coin_flip()), labels

    pipeline = pipeline_def(graph, batch_size=BATCH, num_threads=CORES, device_id=None)()

    return partial(until_idle, lambda: (pipeline.run() for _ in range(len(paths) // BATCH)))


def tf_data(paths: list[str]) -> Epoch:
    """With its fused decode and crop, and its usual resize, which does not antialias."""
    import tensorflow as tf

    def prepare(path: Any) -> Any:
        data, anywhere = tf.io.read_file(path), tf.zeros([0, 0, 4])
        start, size, _ = tf.image.sample_distorted_bounding_box(
            tf.image.extract_jpeg_shape(data),
            anywhere,
            min_object_covered=0,
            area_range=(0.08, 1),
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.image.decode_and_crop_jpeg(data, tf.concat([start[:2], size[:2]], 0), channels=3)
        image = tf.image.random_flip_left_right(tf.image.resize(image, (224, 224)))
        return (image - np.array(MEAN, "f4") * 255) / (np.array(STD, "f4") * 255), 0

    files = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths))
    return files.map(prepare, tf.data.AUTOTUNE, deterministic=False).batch(BATCH).prefetch(tf.data.AUTOTUNE).__iter__


def drain(epoch: Epoch) -> None:
    for _ in epoch():
        pass


def until_idle(epoch: Epoch) -> Iterator[Any]:
    """For one that works ahead past the end of an epoch, so that this time counts as its own."""
    yield from epoch()
    while psutil.Process().cpu_percent(0.02) > 40:
        pass


def timed(contestants: dict[str, Epoch], rounds: int) -> Any:
    return interleave({name: partial(drain, epoch) for name, epoch in contestants.items()}, rounds)


def _peak_memory(build: Callable[[], Epoch]) -> float:
    """MB, counting a shared page once. It runs in a process of its own."""
    epoch, process, peak = build(), psutil.Process(), 0
    for _ in itertools.chain(epoch(), epoch()):
        peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True))))
    return peak / 1e6


def _report_peak(results: Any, build: Callable[[], Epoch]) -> None:
    multiprocessing.set_start_method("fork", force=True)
    results.put(_peak_memory(build))


def peak_memory(build: Callable[[], Epoch]) -> float:
    context = multiprocessing.get_context("spawn")
    results = context.Queue()
    process = context.Process(target=_report_peak, args=(results, build))
    process.start()
    process.join()
    return float(results.get(timeout=1))


def speed(paths: list[str], rounds: int) -> None:
    peers: dict[str, Callable[[], Epoch]] = {
        f"DataLoader, {route}, {workers} workers": partial(data_loader, paths, workers, route)
        for route, workers in (("tensors", CORES), ("tensors", 2 * CORES), ("PIL", CORES))
    }
    peers |= {"DALI": partial(dali, paths)} if installed("nvidia.dali") else {}
    peers |= {"tf.data": partial(tf_data, paths)} if installed("tensorflow") else {}
    builders: dict[str, Callable[[], Epoch]] = {
        "gpuvision": partial(ours, paths),
        "gpuvision, to torch": partial(ours, paths, to="torch"),
        **peers,
    }
    memory = {
        name: f"{peak_memory(build):,.0f}" for name, build in builders.items()
    }  # while we share no pages with them
    builders |= {
        "batch, on bytes in memory": partial(in_memory, paths),
        "gpuvision, cached": partial(ours, paths, cache=2e9),
    }
    contestants = {}
    for name, build in builders.items():
        contestants[name] = build()
        next(iter(contestants[name]()))  # Workers fork before the others start their threads.
    timings = timed(contestants, rounds)
    rows = [
        [name, round(len(paths) / timings.median(name)), timings.ratio(name, "gpuvision"), memory.get(name, "")]
        for name in builders
    ]
    print_table(
        f"epochs of {len(paths)} files on {CORES} cores", ["", "images per second", "time against ours", "MB"], rows
    )


def fast_decode(files: list[bytes], folder: Path, rounds: int) -> None:
    paths = []
    for number, data in enumerate(large_photos(files, 8)):
        (path := folder / f"large-{number}.jpg").write_bytes(data)
        paths += [str(path)] * 3
    rows = []
    for task in ("train", "eval"):
        timings = timed({name: ours(paths, task, fast_decode=name == "fast") for name in ("exact", "fast")}, rounds)
        chain = gv.transforms.v2.Compose(_imagenet.geometry(gv.transforms.v2, task))
        (exact,), (fast,) = (
            gv.data.Loader(paths, chain, len(paths), device="cpu", fast_decode=on) for on in (False, True)
        )
        distance, rates = abs(exact.astype(int) - fast), [len(paths) / timings.median(name) for name in timings]
        rows.append([task, *rates, timings.ratio("exact", "fast"), float(distance.mean()), distance.max()])
    print_table(
        "12-megapixel photos, per second", ["", "exact", "fast_decode", "speed-up", "mean distance", "largest"], rows
    )


def over_epochs(paths: list[str]) -> Iterator[list[object]]:
    epoch, process = ours(paths[:128]), psutil.Process()
    for number in range(1, 51):
        drain(epoch)
        if number in (10, 20, 30, 40, 50):
            yield [number, round(process.memory_info().rss / 1e6), process.num_threads()]


def starting(paths: list[str]) -> Iterator[list[object]]:
    for count in (1_300_000, 13_000_000):
        many, process = (paths * (count // len(paths) + 1))[:count], psutil.Process()
        before, start = process.memory_info().rss, time.perf_counter()
        with gv.data.Loader(many, _imagenet.our_chain("train"), BATCH, shuffle=True, device="cpu") as loader:
            next(iter(loader))
            yield [f"{count:,}", time.perf_counter() - start, round((process.memory_info().rss - before) / 1e6)]


def storage(files: list[bytes], folder: Path, rounds: int) -> None:
    _storage.write_all(files, folder)
    with _storage.slow_server(folder) as url:
        kinds, counts = ("tar", "parquet"), (_storage.SHARDS, 10 * _storage.SHARDS)
        memory = [[k, *(round(peak_memory(partial(_storage.ours, url, k, n))) for n in counts)] for k in kinds]
        print_table("peak MB, from the server", ["", *(f"{count} shards" for count in counts)], memory)
        contestants: dict[str, Epoch] = {}
        for name, build in _storage.builders(folder, url).items():
            contestants[name] = partial(until_idle, build())
            drain(contestants[name])
        timings, count = timed(contestants, rounds), _storage.SHARDS * _storage.PER_SHARD
    rows = [[name, round(count / timings.median(name)), timings.ratio(name, "folder")] for name in contestants]
    print_table(f"epochs of {count} samples in shards", ["", "images per second", "time against the folder"], rows)


def main() -> None:
    options = arguments(__doc__, rounds=7)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    files = load_jpegs(options.folder)
    print_versions("nvidia-dali", "pillow", "tensorflow", "torchvision")
    with tempfile.TemporaryDirectory() as name:
        paths = [os.path.join(name, f"{k}.jpg") for k in range(EPOCH)]
        for path, data in zip(paths, itertools.cycle(files)):
            Path(path).write_bytes(data)
        print_table("over 50 epochs", ["epoch", "MB", "threads"], over_epochs(paths))
        print_table("to the first batch of a list", ["files", "seconds", "MB, beyond the list"], starting(paths))
        fast_decode(files, Path(name), options.rounds)
        speed(paths, options.rounds)
        storage(files, Path(name), options.rounds)


if __name__ == "__main__":
    main()
