"""Serving a detector: JPEG bytes, a letterbox, a model, `nms_padded`, and boxes in each photo's own pixels.

    python -m examples.serve_detection photo.jpg ...

The model here has no weights: it finds bright red squares. Put your own in its place.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from gpuvision import io, ops, recipes

SIZE, MOST_OBJECTS = 320, 100
PREPARE = recipes.yolo_eval(SIZE)


def red_squares(images: Any) -> tuple[Any, Any, Any]:
    """As YOLO does, it gives many overlapping (boxes, scores, labels) for each image of an NCHW batch."""
    redness, boxes, scores = (images[:, :1] - images[:, 1:].amax(1, keepdim=True)).clamp(0), [], []
    for side in (32, 64):
        inner = torch.nn.functional.avg_pool2d(redness, side, 2)
        around = torch.nn.functional.avg_pool2d(redness, 2 * side, 2, side // 2)
        scores.append((inner - (4 * around - inner) / 3).flatten(1))
        starts = torch.arange(inner.shape[-1], device=images.device) * 2.0
        corners = torch.cartesian_prod(starts, starts).flip(1)
        boxes.append(torch.cat([corners, corners + side], 1))
    score = torch.cat(scores, 1)
    return torch.cat(boxes).expand(len(images), -1, -1), score, torch.zeros_like(score, dtype=torch.int64)


def detect(files: Sequence[bytes], model: Callable[[Any], Any] = red_squares) -> list[list[dict[str, Any]]]:
    """Each file's objects. The host waits for the device only at the end."""
    images, geometry = PREPARE.batch([io.EncodedImage(data) for data in files], to="torch", return_geometry=True)
    boxes, scores, labels = model(images)
    kept, counts = ops.nms_padded(boxes, scores, 0.1, MOST_OBJECTS, labels=labels, score_threshold=0.7)
    rows = torch.arange(len(files), device=kept.device)[:, None], kept
    columns = geometry.to_source(boxes[rows]).tolist(), scores[rows].tolist(), labels[rows].tolist()
    return [
        [dict(zip(("box", "score", "label"), found, strict=True)) for found in zip(*own, strict=True)][:count]
        for count, *own in zip(counts.tolist(), *columns, strict=True)
    ]


if __name__ == "__main__":
    for path, objects in zip(sys.argv[1:], detect([Path(path).read_bytes() for path in sys.argv[1:]]), strict=True):
        print(path, objects)
