"""ImageNet train and eval on the CPU, from JPEG bytes in memory to an NCHW float32 batch at 224, beside our peers."""

from functools import partial

from . import _imagenet
from ._harness import Work, arguments, installed, interleave, load_jpegs, print_table, print_versions, use_threads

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


def main() -> None:
    options = arguments(__doc__, rounds=21)
    files = load_jpegs(options.folder)
    print_versions("albumentations", "nvidia-dali", "nvidia-nvimgcodec", "opencv", "pillow", "torchvision", "numba")
    peers = {name: build for name, (module, build) in PEERS.items() if installed(module)}
    for task in ("train", "eval"):
        contestants: dict[str, Work] = {"decode": _imagenet.window_decode(_imagenet.our_chain(task), files)}
        for threads in THREADS:
            contestants[f"gpuvision {threads}"] = partial(on_threads, threads, _imagenet.ours(task, files))
            for name, build in peers.items():
                contestants[f"{name} {threads}"] = partial(on_threads, threads, build(task, files, threads))  # type: ignore[operator]
        timings = interleave(contestants, options.rounds)

        per_image = 1e3 / len(files)
        rows: list[list[object]] = [
            [name, *(timings.median(f"{name} {threads}") * per_image for threads in THREADS)]
            for name in ("gpuvision", *peers)
        ]
        rows.append(["window decode alone", timings.median("decode") * per_image, ""])
        print_table(f"{task}, ms per image", ["", *(f"{threads} threads" for threads in THREADS)], rows)
        for threads in THREADS if peers else ():
            best = timings.fastest(f"{name} {threads}" for name in peers)
            print(f"{threads} threads: {timings.ratio(best, f'gpuvision {threads}'):.2f}x {best[:-2]}")
        print(f"2 threads are {timings.ratio('gpuvision 1', 'gpuvision 2'):.2f}x one")
        print(f"1 thread takes {timings.ratio('gpuvision 1', 'decode'):.2f}x the time of window decode alone")


if __name__ == "__main__":
    main()
