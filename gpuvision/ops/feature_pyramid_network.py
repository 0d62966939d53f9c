"""torchvision's layers of `ops.feature_pyramid_network`, if it is installed."""

from ._forwarded import forwarded as _forwarded


def __getattr__(name: str) -> object:
    return _forwarded(__name__, name)
