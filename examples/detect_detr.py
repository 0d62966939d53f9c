"""DETR on our resize and padding, with its boxes mapped back to each photo.

python -m examples.detect_detr photo.jpg ...
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
import transformers

import gpuvision as gv
from gpuvision import io, recipes
from gpuvision.transforms import v2

NAME = "facebook/detr-resnet-50"


def load_model() -> Any:
    return transformers.DetrForObjectDetection.from_pretrained(NAME).eval()


@torch.no_grad()
def detect(model: Any, paths: Sequence[Any], size: int = 800, threshold: float = 0.9) -> list[dict[str, Any]]:
    """Each photo's "boxes", "labels" and "scores"."""
    chain = v2.Compose(
        [
            v2.Resize(size, max_size=size * 1333 // 800),
            v2.ToDtype("float32", scale=True),
            v2.Normalize(recipes.IMAGENET_MEAN, recipes.IMAGENET_STD),
        ]
    )
    files = [io.EncodedImage(path) for path in paths]
    images, geometry = chain.batch(
        files, to="torch", device=model.device, collate=gv.data.Padded(), return_geometry=True
    )
    output = model(pixel_values=images.data, pixel_mask=images.mask.long())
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
