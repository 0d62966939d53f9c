"""Semantic segmentation from a folder of photos and a folder of masks: python -m examples.segment"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

import gpuvision as gv
from gpuvision.transforms import v2

COLOURS = np.array([(40, 40, 40), (220, 60, 60), (60, 60, 220)], np.uint8)  # of each class

# Each mask gets its photo's crop and flip, and keeps its classes.
chain = v2.Compose(
    [
        v2.RandomResizedCrop(48, scale=(0.5, 1.0)),
        v2.RandomHorizontalFlip(),
        v2.ToDtype({gv.tv_tensors.Image: "float32", gv.tv_tensors.Mask: "int64"}, scale=True),
    ]
)


def write_scenes(images: Path, masks: Path) -> None:
    generator = np.random.default_rng(0)
    for k in range(16):
        classes = generator.integers(0, 3, (2, 3), np.uint8).repeat(40, 0).repeat(40, 1)
        Image.fromarray(COLOURS[classes]).save(images / f"{k}.jpg")
        mask = Image.fromarray(classes)
        mask.putpalette(COLOURS.tobytes())
        mask.save(masks / f"{k}.png")


def main() -> float:
    """The share of the last batch's pixels that the model gets right."""
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as photos, tempfile.TemporaryDirectory() as labels:
        write_scenes(Path(photos), Path(labels))
        loader = gv.data.Loader(gv.data.SegmentationFolder(photos, labels), chain, 8, shuffle=True, to="torch")
        model = nn.Conv2d(3, len(COLOURS), 1).to(next(iter(loader))[0].device)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.3)
        for _ in range(15):
            for images, masks in loader:
                scores = model(images)
                optimizer.zero_grad()
                nn.functional.cross_entropy(scores, masks).backward()
                optimizer.step()
    return (scores.argmax(1) == masks).float().mean().item()


if __name__ == "__main__":
    print(f"pixel accuracy: {main():.1%}")
