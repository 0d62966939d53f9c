"""How time and memory grow on the CPU at ten times the usual image area, batch and number of boxes."""

import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import gpuvision as gv
from gpuvision import io, ops, recipes, tv_tensors

from ._harness import Work, arguments, interleave, load_jpegs, print_table


def cases(photo: bytes) -> Iterator[tuple[str, Callable[[int], Work]]]:
    """Each is built for a factor."""
    pixels, generator = io.decode(photo), np.random.default_rng(0)

    def boxes(count: int) -> np.ndarray:
        starts = generator.uniform(0, 0.8, (count, 2))
        return np.c_[starts, starts + generator.uniform(0.02, 0.2, (count, 2))].astype("f4") * min(pixels.shape[:2])

    def tiled(factor: int) -> Work:
        image = io.EncodedImage(io.encode_jpeg(np.tile(pixels, (2, 5, 1) if factor > 1 else 1), 90))
        return partial(recipes.imagenet_train().batch, [image] * 16, seed=0, device="cpu")

    def annotated(factor: int) -> Work:
        target = tv_tensors.BoundingBoxes(boxes(100 * factor), format="XYXY", canvas_size=pixels.shape[:2])
        sample = io.EncodedImage(photo), {"boxes": target, "labels": np.zeros(100 * factor)}
        return partial(recipes.ssd().batch, [sample] * 16, seed=0, collate="list", device="cpu")

    features = np.ones((1, 64, 100, 136), np.float32)
    yield "image area, from one photo", tiled
    yield (
        "batch, from 128",
        lambda k: partial(recipes.imagenet_train().batch, [io.EncodedImage(photo)] * 128 * k, seed=0, device="cpu"),
    )
    yield "boxes in SSD's chain, from 100", annotated
    yield (
        "boxes in NMS, from 10,000",
        lambda k: partial(ops.nms, boxes(10_000 * k), generator.random(10_000 * k, "f4"), 0.5),
    )
    yield "boxes in RoIAlign, from 512", lambda k: partial(ops.roi_align, features, [boxes(512 * k)], 7, 0.25, 2)


def peak_bytes(work: Work) -> int:
    """Of Python's and NumPy's allocations. The decoder's own are not seen."""
    gv.empty_cache()
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main() -> None:
    options, rows = arguments(__doc__, rounds=3), []
    for name, build in cases(load_jpegs(options.folder, most=1)[0]):
        usual, tenfold = build(1), build(10)
        timings = interleave({"usual": usual, "tenfold": tenfold}, options.rounds)
        rows.append([name, timings.ratio("tenfold", "usual"), peak_bytes(tenfold) / peak_bytes(usual)])
    print_table("at ten times the work", ["", "time", "peak memory"], rows)


if __name__ == "__main__":
    main()
