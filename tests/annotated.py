"""Made-up samples with boxes and masks."""

import numpy as np
import PIL.Image

from gpuvision import io, tv_tensors

from .support import encode, jpeg, noise


def boxes_on(size, rows):
    return tv_tensors.BoundingBoxes(np.float32(rows).reshape(-1, 4), format="XYXY", canvas_size=size)


def sample(size=(60, 80), count=2, seed=0):
    """A file, and boxes that its masks fill."""
    starts = np.random.default_rng(seed).integers(0, np.divide(size[::-1], 2), (count, 2))
    rows, masks = np.c_[starts, starts + np.floor_divide(size[::-1], 3)], np.zeros((count, *size), np.uint8)
    for mask, (left, top, right, bottom) in zip(masks, rows, strict=True):
        mask[top:bottom, left:right] = 1
    target = {"boxes": boxes_on(size, rows), "labels": np.arange(1, count + 1), "masks": tv_tensors.Mask(masks)}
    return io.EncodedImage(jpeg(*size, seed)), target


def ragged():
    return [sample((60, 80), 2), sample((90, 50), 0, 1), sample((33, 47), 3, 2)]


CLASSES = np.array([0, 7, 20], np.uint8)[noise(20, 30) % 3]


def palette_file(classes=CLASSES):
    image = PIL.Image.fromarray(classes)
    image.putpalette(noise(256, 3).tobytes())
    return encode(image, "PNG")
