"""Timing contestants fairly: interleaved in one run, on the same files and threads."""

import argparse
import importlib.metadata
import importlib.util
import os
import platform
import random
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import gpuvision as gv
from gpuvision._base import _synthetic

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
Work = Callable[[], object]


def arguments(description: str | None, rounds: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", nargs="?", type=Path, help="of JPEG photos; without it, they are generated")
    parser.add_argument("--rounds", type=int, default=rounds)
    return parser.parse_args()


def load_jpegs(folder: Path | None, most: int = 256) -> list[bytes]:
    if folder is None:
        files = _synthetic.jpegs(64)
    else:
        paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
        files = [path.read_bytes() for path in paths[:most]]
    if not files:
        raise SystemExit(f"found no JPEG files in {folder}")
    print(f"{len(files)} {'generated JPEGs' if folder is None else 'photos'}; {processor()}")
    return files


def processor() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return f"{names[0].partition(': ')[2] if names else platform.machine()}, {os.cpu_count()} cores"


def installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def print_versions(*packages: str) -> None:
    known = {d.name.lower(): d.version for d in importlib.metadata.distributions()}
    found = [f"{name} {version}" for name, version in sorted(known.items()) if name.startswith(packages)]
    print(", ".join(found))


def use_threads(count: int) -> None:
    """Ours gets `count`. Peers are parallel over samples, which suits them best, so their own pools get one."""
    gv.set_num_threads(count)
    if installed("torch"):
        importlib.import_module("torch").set_num_threads(1)
    if installed("cv2"):
        importlib.import_module("cv2").setNumThreads(0)


class Timings(dict[str, list[float]]):
    """Seconds for each contestant, round by round."""

    def median(self, name: str) -> float:
        return statistics.median(self[name])

    def ratio(self, slower: str, faster: str) -> float:
        """The median of each round's own ratio, which a slow spell of the machine affects least."""
        return statistics.median(a / b for a, b in zip(self[slower], self[faster], strict=True))

    def fastest(self, names: Iterable[str]) -> str:
        return min(names, key=self.median)


def interleave(contestants: Mapping[str, Work], rounds: int, repeat: int = 1, wait: Work = lambda: None) -> Timings:
    """One untimed call each, then `rounds` rounds in shuffled order."""
    timings, order, shuffle = Timings({name: [] for name in contestants}), list(contestants), random.Random(0).shuffle
    for work in contestants.values():
        work()
    for _ in range(rounds):
        shuffle(order)
        for name in order:
            work = contestants[name]
            wait()
            start = time.perf_counter()
            for _ in range(repeat):
                work()
            wait()
            timings[name].append((time.perf_counter() - start) / repeat)
    return timings


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(f'{cell:,.2f}' if isinstance(cell, float) else str(cell) for cell in row)} |", flush=True)
