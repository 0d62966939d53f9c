"""Pretrained models' preprocessing on the CPU, from JPEG bytes to a torch batch, beside transformers and timm."""

import io as stdio
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import PIL.Image
import timm
import torch
import torchvision
import transformers

from gpuvision import io
from gpuvision.transforms import v2

from ._harness import MEAN, STD, arguments, interleave, load_jpegs, print_table, print_versions, use_threads

PROCESSORS = {
    "ViT": transformers.ViTImageProcessor(),
    "CLIP": transformers.CLIPImageProcessor(),
    "DINOv2": transformers.BitImageProcessor(size={"shortest_edge": 256}, image_mean=MEAN, image_std=STD),
}
TIMM_TRAINING = {
    "auto_augment": "rand-m9-mstd0.5-inc1",
    "interpolation": "bicubic",
    "re_prob": 0.25,
    "re_mode": "pixel",
}
CHUNK = 16  # Peers take a few files at a time, which keeps their arrays in cache.
Peer = Callable[[list[bytes]], Any]


def with_pillow(data: bytes) -> Any:
    return PIL.Image.open(stdio.BytesIO(data)).convert("RGB")


def with_torchvision(data: bytes) -> Any:
    return torchvision.io.decode_jpeg(torch.frombuffer(data, dtype=torch.uint8), "RGB")


def processed(processor: Any, decode: Callable[[bytes], Any], files: list[bytes]) -> Any:
    return processor(list(map(decode, files)), return_tensors="pt")["pixel_values"]


def compare(
    name: str, chain: v2.Transform, peers: dict[str, Peer], files: list[bytes], rounds: int
) -> list[list[object]]:
    """A row for each peer: our milliseconds an image and the speed-up, on one thread and then on two."""
    chunks = [files[k : k + CHUNK] for k in range(0, len(files), CHUNK)]
    rows = [list[object]([name, decoder]) for decoder in peers]
    for threads in (1, 2):
        use_threads(threads)
        with ThreadPoolExecutor(threads) as pool:
            theirs = {key: partial(lambda p: list(pool.map(p, chunks)), peer) for key, peer in peers.items()}
            ours = {"ours": lambda: chain.batch(io.EncodedBatch(files), to="torch", device="cpu")}
            timings = interleave(ours | theirs, rounds)
        for row, decoder in zip(rows, peers, strict=True):
            row += [timings.median("ours") * 1e3 / len(files), timings.ratio(decoder, "ours")]
    return rows


def main() -> None:
    warnings.simplefilter("ignore")
    options = arguments(__doc__, rounds=15)
    files = load_jpegs(options.folder)
    print_versions("transformers", "timm", "pillow", "torchvision")
    rows, decoders = [], {"Pillow": with_pillow, "torchvision": with_torchvision}
    for name, processor in PROCESSORS.items():
        peers: dict[str, Peer] = {key: partial(processed, processor, decode) for key, decode in decoders.items()}
        rows += compare(name, v2.from_transformers(processor), peers, files, options.rounds)
    train = timm.data.create_transform(224, is_training=True, **TIMM_TRAINING)
    peers = {"Pillow": lambda chunk: torch.stack([train(with_pillow(data)) for data in chunk])}
    rows += compare("timm, training", v2.from_timm(train), peers, files, options.rounds)
    header = [f"{what}, {threads} threads" for threads in (1, 2) for what in ("our ms", "speed-up")]
    print_table("For each image", ["", "The peer decodes with", *header], rows)


if __name__ == "__main__":
    main()
