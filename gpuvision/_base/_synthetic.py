"""Generated pictures, for checks and demonstrations that have no photos to work on."""

import io

import numpy as np
from PIL import Image, ImageDraw


def picture(height: int, width: int, seed: int = 0) -> Image.Image:
    """Soft colour, hard shapes and grain, which compresses about as a photo does."""
    generator = np.random.default_rng(seed)
    image = Image.fromarray(generator.integers(40, 216, (4, 5, 3), np.uint8)).resize((width, height), 3)
    pen = ImageDraw.Draw(image)
    for shape in (pen.ellipse, pen.rectangle) * 6:
        x, y, radius = generator.random(3) * (width, height, min(height, width) / 5)
        shape((x - radius, y - radius, x + radius, y + radius), tuple(generator.integers(0, 256, 3).tolist()))
    grain = generator.integers(-14, 15, (height, width, 1))
    return Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8))


def jpeg(height: int, width: int, seed: int = 0, **options: object) -> bytes:
    file = io.BytesIO()
    picture(height, width, seed).save(file, "JPEG", **{"quality": 92, **options})
    return file.getvalue()


def jpegs(count: int) -> list[bytes]:
    """Files of ImageNet's usual sizes."""
    sizes = [(375, 500), (500, 375), (333, 500), (480, 640)]
    return [jpeg(*sizes[seed % len(sizes)], seed) for seed in range(count)]
