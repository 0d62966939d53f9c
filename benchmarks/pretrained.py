"""Pretrained models' preprocessing on the CPU, from JPEG bytes to a torch batch, beside transformers and timm."""

import io as stdio
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import PIL.Image
import PIL.ImageDraw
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
# With the settings of Qwen2-VL 7B, LLaVA 1.6 7B, InternVL3 and SigLIP 2 NaFlex, but Qwen's budget of 1,280 tokens.
VISION_LANGUAGE = {
    "Qwen2-VL": transformers.Qwen2VLImageProcessor(),
    "LLaVA-NeXT": transformers.LlavaNextImageProcessor(size={"shortest_edge": 336}, crop_size=336),
    "InternVL": transformers.GotOcr2ImageProcessor(size=448, crop_to_patches=True, image_mean=MEAN, image_std=STD),
    "SigLIP 2": transformers.Siglip2ImageProcessor(),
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


def large_photos(files: list[bytes]) -> list[bytes]:
    """Of 12 megapixels, as phones take them. Each is a wall of smaller photos, which keeps their fine detail."""
    photos = []
    for start in range(4):
        wall = PIL.Image.new("RGB", (4000, 3000))
        for place in range(64):
            photo = with_pillow(files[(start * 64 + place) % len(files)]).resize((500, 375))
            wall.paste(photo, (place % 8 * 500, place // 8 * 375))
        photos.append(saved(wall, "JPEG", quality=92))
    return photos


def screenshots(files: list[bytes]) -> list[bytes]:
    """PNGs of 1920x1080 pixels, with lines of text and one photo."""
    screens = []
    for number, data in enumerate(files[:8]):
        screen = PIL.Image.new("RGB", (1920, 1080), "white")
        screen.paste(with_pillow(data).resize((500, 375)), (1350, 100))
        for line in range(50):
            text = " ".join(str(7 ** (number + line + word)) for word in range(8))[:150]
            PIL.ImageDraw.Draw(screen).text((40, 30 + 20 * line), text, "black", font_size=14)
        screens.append(saved(screen, "PNG"))
    return screens


def saved(image: Any, format: str, **options: Any) -> bytes:
    file = stdio.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def compare_fused(name: str, processor: Any, files: list[bytes], chunk: int, rounds: int) -> list[object]:
    """Both sides make the same batches of `chunk` files. The peer's threads each take a batch, and ours share one."""
    chunks = [files[k : k + chunk] for k in range(0, len(files), chunk)]
    fused, row = v2.fuse_processor(processor), list[object]([name])

    def count_pieces(process: Peer, files: list[bytes]) -> int:
        """The batch is dropped at once, as a training step would drop it."""
        return len(process(files))

    ours = partial(count_pieces, partial(processed, fused, lambda data: data))
    theirs = partial(count_pieces, partial(processed, processor, with_pillow))
    for threads in (1, 2):
        use_threads(threads)
        with ThreadPoolExecutor(threads) as pool:
            contestants = {"ours": lambda: list(map(ours, chunks)), "theirs": lambda: list(pool.map(theirs, chunks))}
            timings = interleave(contestants, rounds)
        row += [timings.median("ours") * 1e3 / len(files), timings.ratio("theirs", "ours")]
    return row


def vision_language(files: list[bytes], rounds: int, header: list[str]) -> None:
    kinds = {"photos": (files[:64], 8), "12-megapixel photos": (large_photos(files), 2)}
    for kind, (own, chunk) in (kinds | {"PNG screenshots": (screenshots(files), 4)}).items():
        rows = [compare_fused(name, processor, own, chunk, rounds) for name, processor in VISION_LANGUAGE.items()]
        print_table(f"Vision-language models on {kind}, beside the processor fed by Pillow", ["", *header], rows)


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
    vision_language(files, options.rounds, header)


if __name__ == "__main__":
    main()
