"""DETR with its own preprocessing, from `v2.from_transformers`, and with its boxes mapped back to each photo.

python -m examples.detect_detr photo.jpg ...
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from gpuvision import io
from gpuvision.transforms import v2

NAME = "facebook/detr-resnet-50"


def load_model() -> Any:
    return transformers.DetrForObjectDetection.from_pretrained(NAME).eval()


@torch.no_grad()
def detect(model: Any, paths: Sequence[Any], size: int = 800, threshold: float = 0.9) -> list[dict[str, Any]]:
    """Each photo's "boxes", "labels" and "scores"."""
    sizes = {"shortest_edge": size, "longest_edge": size * 1333 // 800}
    chain = v2.from_transformers(transformers.AutoImageProcessor.from_pretrained(NAME, size=sizes))
    images, geometry = chain.batch(io.EncodedBatch(paths), to="torch", device=model.device, return_geometry=True)
    output = model(pixel_values=images.pixel_values, pixel_mask=images.pixel_mask)
    scores, labels = output.logits.softmax(-1)[..., :-1].max(-1)
    boxes = geometry.to_source(output.pred_boxes, format="CXCYWH", normalized=True)
    return [
        {"boxes": boxes[k][keep], "labels": labels[k][keep], "scores": scores[k][keep]}
        for k, keep in enumerate(scores > threshold)
    ]


if __name__ == "__main__":
    detr = load_model()
    for path, found in zip(sys.argv[1:], detect(detr, sys.argv[1:]), strict=True):
        for label, box in zip(found["labels"].tolist(), found["boxes"].round().tolist(), strict=True):
            print(path, detr.config.id2label[label], box)
