"""ImageNet train and eval on the CPU, from JPEG bytes in memory to an NCHW float32 batch at 224, beside our peers."""

from functools import partial

import numpy as np

from gpuvision import io
from gpuvision.transforms import v2

from . import _imagenet
from ._harness import (
    MEAN,
    STD,
    Work,
    arguments,
    installed,
    interleave,
    load_jpegs,
    print_table,
    print_versions,
    use_threads,
)
from ._photos import large_photos, saved_again

PEERS = {
    "Albumentations": ("albumentations", _imagenet.albumentations),
    "DALI": ("nvidia.dali", _imagenet.dali),
    "torchvision, tensors": ("torchvision", partial(_imagenet.torchvision, route="tensor")),
    "torchvision, PIL": ("torchvision", partial(_imagenet.torchvision, route="PIL")),
}
THREADS = (1, 2)


def on_threads(count: int, work: Work) -> object:
    use_threads(count)
    return work()


def compare(title: str, task: str, files: list[bytes], rounds: int) -> None:
    peers = {name: build for name, (module, build) in PEERS.items() if installed(module)}
    contestants: dict[str, Work] = {}
    for threads in THREADS:
        contestants[f"gpuvision {threads}"] = partial(on_threads, threads, _imagenet.ours(task, files))
        for name, build in peers.items():
            contestants[f"{name} {threads}"] = partial(on_threads, threads, build(task, files, threads))  # type: ignore[operator]
    timings = interleave(contestants, rounds)
    rows = [
        [name, *(timings.median(f"{name} {threads}") * 1e3 / len(files) for threads in THREADS)]
        for name in ("gpuvision", *peers)
    ]
    print_table(f"{title}, ms per image", ["", *(f"{threads} threads" for threads in THREADS)], rows)
    for threads in THREADS if peers else ():
        best = timings.fastest(f"{name} {threads}" for name in peers)
        print(f"{threads} threads: {timings.ratio(best, f'gpuvision {threads}'):.2f}x {best[:-2]}")


def small_arrays(files: list[bytes], rounds: int) -> None:
    """The usual training pipeline for CIFAR, whose samples are so small that any Python for each would show."""
    stacked = np.resize(v2.Resize((32, 32)).batch(io.EncodedBatch(files), device="cpu"), (512, 32, 32, 3))
    steps = [v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip(), v2.ToDtype("float32", scale=True)]
    batch = partial(v2.Compose([*steps, v2.Normalize(MEAN, STD)]).batch, layout="CHW")
    given = {"one array": stacked, "a list of arrays": list(stacked)}
    contestants = {
        f"{name} {n}": partial(on_threads, n, partial(batch, given[name])) for name in given for n in THREADS
    }
    timings = interleave(contestants, rounds, repeat=5)
    rows = [[name, *(timings.median(f"{name} {n}") * 1e6 / len(stacked) for n in THREADS)] for name in given]
    print_table("32x32 arrays, us per sample", ["", *(f"{threads} threads" for threads in THREADS)], rows)


def main() -> None:
    options = arguments(__doc__, rounds=21)
    files = load_jpegs(options.folder)
    print_versions("albumentations", "nvidia-dali", "opencv", "pillow", "torchvision", "numba")
    for task in ("train", "eval"):
        compare(task, task, files, options.rounds)
    small_arrays(files, options.rounds)
    others = {
        "4:2:0 at quality 75": saved_again(files, quality=75, subsampling=2),
        "progressive": saved_again(files[:64], quality=90, progressive=True),
        "12 megapixels": large_photos(files, 6),
    }
    for name, other in others.items():
        compare(f"train, {name}", "train", other, max(options.rounds // 4, 1))


if __name__ == "__main__":
    main()
