"""torchvision's plain torch layers. There is nothing to speed up in them, so we hand out its own."""

import importlib
from typing import Any

LAYERS = (
    *("Conv2dNormActivation", "Conv3dNormActivation", "FrozenBatchNorm2d", "MLP", "Permute", "SqueezeExcitation"),
    *("DropBlock2d", "DropBlock3d", "StochasticDepth", "drop_block2d", "drop_block3d", "stochastic_depth"),
    "FeaturePyramidNetwork",
)


def forwarded(module: str, name: str) -> Any:
    """`name` of torchvision's module at the same path as our `module`."""
    if name.startswith("_"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    try:
        theirs = importlib.import_module(module.replace("gpuvision", "torchvision", 1))
    except ImportError:
        raise AttributeError(f"{module}.{name} comes from torchvision; run `pip install torchvision`") from None
    return getattr(theirs, name)
