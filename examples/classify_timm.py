"""A timm model with its own preprocessing, from `v2.from_timm`.

python -m examples.classify_timm photo.jpg ...
"""

import sys
from collections.abc import Sequence
from typing import Any

import timm
import torch

import gpuvision as gv
from gpuvision.transforms import v2


def load_model() -> Any:
    return timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()


@torch.no_grad()
def logits(model: Any, paths: Sequence[Any]) -> Any:
    chain = v2.from_timm(model)
    device = next(model.parameters()).device
    return torch.cat([model(images) for images in gv.data.Loader(list(paths), chain, 32, to="torch", device=device)])


if __name__ == "__main__":
    for path, label in zip(sys.argv[1:], logits(load_model(), sys.argv[1:]).argmax(1).tolist(), strict=True):
        print(path, label)
