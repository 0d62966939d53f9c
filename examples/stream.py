"""Streaming tar shards, and resuming in mid-epoch: python -m examples.stream ["s3://bucket/train-{000..099}.tar"]"""

import io
import sys
import tarfile
import tempfile
from pathlib import Path

import gpuvision as gv

from .photos import Photos, train


def write_shards(folder: Path) -> str:
    photos = Photos()
    for shard in range(4):
        with tarfile.open(folder / f"train-{shard}.tar.gz", "w:gz") as archive:
            for k, (image, label) in enumerate(photos.samples[shard::4]):
                archive.add(image.path or "", f"{k}.jpg")
                member = tarfile.TarInfo(f"{k}.cls")
                member.size = len(text := str(label).encode())
                archive.addfile(member, io.BytesIO(text))
    return f"file://{folder}/train-{{0..3}}.tar.gz"


def loader_for(shards: str) -> gv.data.Loader:
    return gv.data.Loader(gv.data.WebDataset(shards), train, 4, shuffle=True, shuffle_buffer=16, steps_per_epoch=6)


def main(shards: str | None = None) -> tuple[list[float], list[float]]:
    """The mean of each batch of an epoch, and of those that follow a resume after the second."""
    with tempfile.TemporaryDirectory() as folder:
        shards = shards or write_shards(Path(folder))
        loader, means, states = loader_for(shards), [], []
        for images, _labels in loader:
            means.append(float(images.mean()))
            states.append(loader.state_dict())
        resumed = loader_for(shards)
        resumed.load_state_dict(states[1])
        return means, [float(images.mean()) for images, _labels in resumed]


if __name__ == "__main__":
    for name, means in zip(("one run:", "resumed:"), main(*sys.argv[1:2]), strict=True):
        print(name, *(f"{mean:.3f}" for mean in means))
