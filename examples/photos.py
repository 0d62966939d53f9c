"""What the training examples share: the files, and one `Compose`."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gpuvision import io
from gpuvision.transforms import v2

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

train = v2.Compose(
    [v2.RandomResizedCrop(32), v2.RandomHorizontalFlip(), v2.ToDtype("float32", scale=True), v2.Normalize(MEAN, STD)]
)


def write_photos(root: Path) -> None:
    """Two classes of JPEGs: reddish and bluish."""
    generator = np.random.default_rng(0)
    for name, tint in (("red", (90, 0, 0)), ("blue", (0, 0, 90))):
        (root / name).mkdir()
        for i in range(16):
            pixels = generator.integers(0, 160, (8, 10, 3)) + tint
            Image.fromarray(pixels.astype(np.uint8)).resize((100 + i, 80)).save(root / name / f"{i}.jpg")


class Photos:
    """A folder with a subfolder of JPEGs for each class. Without one, photos are generated."""

    def __init__(self, root: Path | None = None) -> None:
        if root is None:
            self.scratch = tempfile.TemporaryDirectory()
            write_photos(root := Path(self.scratch.name))
        self.root = root
        paths = sorted(path for path in root.glob("*/*") if path.suffix.lower() in (".jpg", ".jpeg"))
        self.classes = sorted({path.parent.name for path in paths})
        self.samples = [(io.EncodedImage(path), self.classes.index(path.parent.name)) for path in paths]

    @staticmethod
    def from_command_line() -> "Photos":
        return Photos(Path(sys.argv[1]) if len(sys.argv) > 1 else None)

    def batches(self, to: str, steps: int = 12, size: int = 16) -> Iterator[Any]:
        """The pixels depend on the seed and the step, and not on the framework."""
        for step in range(steps):
            chosen = np.random.default_rng(step).permutation(len(self.samples))[:size]
            yield train.batch([self.samples[i] for i in chosen], seed=0, epoch=step, to=to)
