"""Hand-over times, and gpuvision as a drop-in for torchvision: one sample per call, on one thread."""

import io as stdio
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2 as theirs

from gpuvision.interop import convert
from gpuvision.interop._host_memory import aligned_empty
from gpuvision.transforms import v2

from ._harness import MEAN, STD, arguments, installed, interleave, load_jpegs, print_table, use_threads


def importers() -> dict[str, Callable[[Any], Any]]:
    found: dict[str, Callable[[Any], Any]] = {"numpy": np.from_dlpack, "torch": torch.from_dlpack}
    if installed("jax"):
        import jax

        found["jax"] = jax.dlpack.from_dlpack
    if installed("tensorflow"):
        import tensorflow as tf

        found["tensorflow"] = lambda array: tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return found


def hand_over(rounds: int) -> None:
    rows, own = [], importers()
    for source in own:
        small, large = (convert(aligned_empty((n,), np.dtype(np.float32))[0], source) for n in (256, 2**26))
        for target in (name for name in own if name != source):
            contestants = {"small": partial(convert, small, target), "large": partial(convert, large, target)}
            timings = interleave({**contestants, "own": partial(own[target], large)}, rounds, repeat=100)
            micros = [timings.median(name) * 1e6 for name in ("small", "large", "own")]
            rows.append([f"{source} to {target}", *micros, timings.ratio("large", "own")])
    print_table("hand-over, us", ["", "1 KiB", "256 MiB", "its own from_dlpack", "ratio"], rows)


def train_chain(module: Any) -> Any:
    steps = [module.RandomResizedCrop(224), module.RandomHorizontalFlip(), module.ToImage()]
    return module.Compose([*steps, module.ToDtype(torch.float32, scale=True), module.Normalize(MEAN, STD)])


def call_on_each(chain: Any, images: list[Any]) -> None:
    for image in images:
        chain(image)


def drop_in(files: list[bytes], rounds: int) -> None:
    pictures = [Image.open(stdio.BytesIO(data)).convert("RGB") for data in files]
    tensors = [theirs.functional.pil_to_tensor(picture) for picture in pictures]
    inputs = {"PIL": pictures, "uint8, channels last": tensors, "uint8, planar": [t.contiguous() for t in tensors]}
    rows = []
    for name, images in inputs.items():
        timings = interleave({m.__name__: partial(call_on_each, train_chain(m), images) for m in (v2, theirs)}, rounds)
        micros = [timings.median(m.__name__) * 1e6 / len(images) for m in (v2, theirs)]
        rows.append([name, *micros, timings.ratio(theirs.__name__, v2.__name__)])
    print_table("the train chain on decoded images, us per call", ["", "gpuvision", "torchvision", "speed-up"], rows)


def small_ops(rounds: int) -> None:
    pixels, floats = torch.randint(0, 256, (3, 32, 32), dtype=torch.uint8), torch.rand(3, 32, 32)
    calls: dict[str, Callable[[Any], Any]] = {
        "F.horizontal_flip": lambda m: partial(m.functional.horizontal_flip, pixels),
        "F.crop": lambda m: partial(m.functional.crop, pixels, 2, 2, 24, 24),
        "F.pad": lambda m: partial(m.functional.pad, pixels, [4]),
        "F.resize": lambda m: partial(m.functional.resize, pixels, [24, 24]),
        "F.to_dtype": lambda m: partial(m.functional.to_dtype, pixels, torch.float32, True),
        "F.normalize": lambda m: partial(m.functional.normalize, floats, MEAN, STD),
        "CenterCrop": lambda m: partial(m.CenterCrop(24), pixels),
        "RandomCrop, padded": lambda m: partial(m.RandomCrop(32, 4), pixels),
        "Normalize": lambda m: partial(m.Normalize(MEAN, STD), floats),
    }
    rows = []
    for name, build in calls.items():
        timings = interleave({"ours": build(v2), "theirs": build(theirs)}, rounds, repeat=300)
        ours, reference = (timings.median(side) * 1e6 for side in ("ours", "theirs"))
        rows.append([name, ours, reference, ours - reference])
    print_table("a lone op on a 3x32x32 tensor, us", ["", "gpuvision", "torchvision", "difference"], rows)


def main() -> None:
    options = arguments(__doc__, rounds=15)
    files = load_jpegs(options.folder)
    use_threads(1)
    small_ops(options.rounds)
    drop_in(files, options.rounds)
    hand_over(options.rounds)


if __name__ == "__main__":
    main()
