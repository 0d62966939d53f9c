"""The host's time per sample on the GPU path, through the loader, which bounds its speed. It needs no GPU.

"In all" is the CPU time of the whole process. "Holding the GIL" is that less the compiled reading and parsing of files,
so it counts all else as Python's, even the switching of threads.
"""

import contextlib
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

import gpuvision as gv
from gpuvision import io, recipes
from gpuvision._decode import _parse, _read

from ._harness import arguments, load_jpegs, print_table
from ._idle_gpu import idle_gpu

BATCH, BATCHES = 256, 12


class Case(NamedTuple):
    chain: Any
    decoder: str = "builtin"


def cases() -> dict[str, Case]:
    return {
        "imagenet_train": Case(recipes.imagenet_train()),
        "imagenet_eval": Case(recipes.imagenet_eval()),
        "imagenet_train, nvImageCodec": Case(recipes.imagenet_train(), "nvimgcodec"),
        "imagenet_modern": Case(recipes.imagenet_modern()),
        "simclr": Case(recipes.simclr()),
    }


@contextlib.contextmanager
def compiled_reading() -> Iterator[list[float]]:
    """Yields the CPU seconds of each call of the loops that read and parse without the GIL."""
    seconds: list[float] = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start, result = time.thread_time(), function(*arguments)
            seconds.append(time.thread_time() - start)
            return result

        return call

    with contextlib.ExitStack() as stack:
        for module, name in ((_read, "read_requests"), (_read, "copy_all"), (_parse, "parse_headers")):
            stack.enter_context(mock.patch.object(module, name, timed(getattr(module, name))))
        yield seconds


def loader_for(case: Case, paths: list[str], batch_size: int) -> Any:
    samples = [(path, k % 1000) for k, path in zip(range(batch_size * BATCHES), itertools.cycle(paths))]
    return gv.data.Loader(samples, case.chain, batch_size, shuffle=True, layout="CHW", device="gpu")


def microseconds(case: Case, loader: Any) -> tuple[float, float]:
    """For each sample of an epoch: holding the GIL, and in all."""
    io.configure_decoder(decoder=case.decoder)
    with compiled_reading() as seconds:
        start = time.process_time()
        for _ in loader:
            pass
        total = time.process_time() - start
    return (total - sum(seconds)) * 1e6 / len(loader.source), total * 1e6 / len(loader.source)


def calls_per_sample(case: Case, paths: list[str]) -> float:
    """How many more calls of Python functions a batch takes for each further sample."""
    io.configure_decoder(decoder=case.decoder)
    counts = []
    for size in (BATCH // 2, BATCH):
        calls = itertools.count()

        def count(frame: object, event: str, _: object, calls: Iterator[int] = calls) -> None:
            if event == "call":
                next(calls)

        threading.setprofile(count)
        sys.setprofile(count)
        with loader_for(case, paths, size) as loader:
            for _ in loader:
                pass
        sys.setprofile(None)
        threading.setprofile(None)
        counts.append(next(calls))
    return max(counts[1] - counts[0], 0) / (BATCHES * BATCH // 2)


def run(paths: list[str], rounds: int) -> None:
    with idle_gpu():
        chosen = cases()
        loaders = {name: loader_for(case, paths, BATCH) for name, case in chosen.items()}
        times = [{name: microseconds(chosen[name], loaders[name]) for name in chosen} for _ in range(rounds + 1)][1:]
        rows = [
            [
                name,
                *map(statistics.median, zip(*(each[name] for each in times), strict=True)),
                calls_per_sample(case, paths),
            ]
            for name, case in chosen.items()
        ]
    header = ["recipe", "holding the GIL", "in all", "Python calls for each further sample"]
    print_table(f"us per sample at batch {BATCH}", header, rows)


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
