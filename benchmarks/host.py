"""The host's time per sample on the GPU path, through the loader, which bounds its speed. It needs no GPU.

"In all" is the CPU time of the whole process. "Holding the GIL" is that less the compiled loops that read, parse
and plan without it, so it counts all else as Python's, even the switching of threads.
"""

import contextlib
import functools
import gc
import itertools
import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import gpuvision as gv
from gpuvision import io, recipes, tv_tensors
from gpuvision._backends.cuda import _run
from gpuvision._decode import _parse, _read
from gpuvision._plan import _passes

from . import _idle_gpu
from ._harness import arguments, load_jpegs, print_table
from ._idle_gpu import idle_gpu

BATCH, DETECTION_BATCH, BOXES, BATCHES = 256, 32, 7, 12


_WITHOUT_THE_GIL = (
    *((_read, "read_requests"), (_read, "copy_all"), (_parse, "parse_headers")),
    *((_passes, "make_plan"), (_run, "schedule"), (_run, "write_table")),
)


class Case(NamedTuple):
    chain: Any
    decoder: str = "builtin"
    has_boxes: bool = False

    @property
    def batch_size(self) -> int:
        return DETECTION_BATCH if self.has_boxes else BATCH


def cases() -> dict[str, Case]:
    return {
        "imagenet_train": Case(recipes.imagenet_train()),
        "imagenet_eval": Case(recipes.imagenet_eval()),
        "imagenet_train, nvImageCodec": Case(recipes.imagenet_train(), "nvimgcodec"),
        "imagenet_modern": Case(recipes.imagenet_modern()),
        "simclr": Case(recipes.simclr()),
        "dino": Case(recipes.dino()),
        "detr_multiscale": Case(recipes.detr_multiscale(), has_boxes=True),
        "ssd": Case(recipes.ssd(), has_boxes=True),
        "yolo": Case(recipes.yolo(), has_boxes=True),
    }


@contextlib.contextmanager
def compiled_loops() -> Iterator[list[float]]:
    """Yields the CPU seconds of each call of the loops that run without the GIL."""
    seconds: list[float] = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start, result = time.thread_time(), function(*arguments)
            seconds.append(time.thread_time() - start)
            return result

        return call

    with contextlib.ExitStack() as stack:
        for module, name in _WITHOUT_THE_GIL:
            stack.enter_context(mock.patch.object(module, name, timed(getattr(module, name))))
        yield seconds


@functools.cache
def objects_in(path: str) -> dict[str, Any]:
    image = io.EncodedImage(path)
    corners = np.sort(np.random.default_rng(0).random((BOXES, 2, 2)) * (image.width, image.height), 1)
    size, ends = (image.height, image.width), corners.reshape(BOXES, 4).astype(np.float32)
    return {"boxes": tv_tensors.BoundingBoxes(ends, format="XYXY", canvas_size=size), "labels": np.arange(BOXES)}


def loader_for(case: Case, paths: list[str], batch_size: int, batches: int = BATCHES) -> Any:
    numbered = zip(range(batch_size * batches), itertools.cycle(paths))
    samples = [(path, objects_in(path) if case.has_boxes else k % 1000) for k, path in numbered]
    collate: Any = gv.data.Padded() if case.has_boxes else "stack"
    options: dict[str, Any] = {"layout": "CHW", "device": "gpu", "collate": collate}
    return gv.data.Loader(samples, case.chain, batch_size, shuffle=True, seed=0, **options)


def microseconds(case: Case, loader: Any) -> tuple[float, float]:
    """For each sample of an epoch: holding the GIL, and in all."""
    io.configure_decoder(decoder=case.decoder)
    with compiled_loops() as seconds:
        start = time.process_time()
        for _ in loader:
            pass
        total = time.process_time() - start
    return (total - sum(seconds)) * 1e6 / len(loader.source), total * 1e6 / len(loader.source)


def _calls_in_an_epoch(loader: Any) -> int:
    """Of Python functions, on all threads. The idle GPU's own do not count, since CuPy's are compiled."""
    calls = itertools.count()

    def count(frame: Any, event: str, _: object) -> None:
        if event == "call" and frame.f_code.co_filename != _idle_gpu.__file__:
            next(calls)

    gc.collect()  # Finalizers are calls too.
    threading.setprofile(count)
    sys.setprofile(count)
    try:
        with loader:
            for _ in loader:
                pass
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    return next(calls)


def calls_per_batch(case: Case, paths: list[str], size: int) -> float:
    """The calls of Python functions that one more batch takes, once the loader is running."""
    io.configure_decoder(decoder=case.decoder)
    _, few, many = (_calls_in_an_epoch(loader_for(case, paths, size, count)) for count in (8, 4, 8))
    return (many - few) / 4


def calls_per_sample(case: Case, paths: list[str]) -> float:
    """How many more calls a batch takes for each further sample."""
    half, whole = (calls_per_batch(case, paths, case.batch_size // parts) for parts in (2, 1))
    return max(whole - half, 0) / (case.batch_size // 2)


def run(paths: list[str], rounds: int) -> None:
    with idle_gpu():
        chosen = cases()
        loaders = {name: loader_for(case, paths, case.batch_size) for name, case in chosen.items()}
        times = [{name: microseconds(chosen[name], loaders[name]) for name in chosen} for _ in range(rounds + 1)][1:]
        rows = [
            [
                name,
                *map(statistics.median, zip(*(each[name] for each in times), strict=True)),
                calls_per_batch(case, paths, case.batch_size),
                calls_per_sample(case, paths),
            ]
            for name, case in chosen.items()
        ]
    header = ["recipe", "holding the GIL", "in all", "Python calls a batch", "and for each further sample"]
    print_table(f"us per sample at batch {BATCH}, or {DETECTION_BATCH} with {BOXES} boxes an image", header, rows)


def main() -> None:
    options = arguments(__doc__, rounds=15)
    with tempfile.TemporaryDirectory() as folder:
        files = load_jpegs(options.folder)
        paths = [os.path.join(folder, f"{k}.jpg") for k in range(4 * BATCH)]
        for path, data in zip(paths, itertools.cycle(files)):
            Path(path).write_bytes(data)
        run(paths, options.rounds)


if __name__ == "__main__":
    main()
