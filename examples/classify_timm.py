"""A timm model on our eval chain, with the model's own settings.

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
    config = timm.data.resolve_model_data_config(model)
    size = config["input_size"][-1]
    chain = v2.Compose(
        [
            v2.Resize(int(size / config["crop_pct"]), config["interpolation"]),
            v2.CenterCrop(size),
            v2.ToDtype("float32", scale=True),
            v2.Normalize(config["mean"], config["std"]),
        ]
    )
    device = next(model.parameters()).device
    return torch.cat([model(images) for images in gv.data.Loader(list(paths), chain, 32, to="torch", device=device)])


if __name__ == "__main__":
    for path, label in zip(sys.argv[1:], logits(load_model(), sys.argv[1:]).argmax(1).tolist(), strict=True):
        print(path, label)
