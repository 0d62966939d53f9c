"""torchvision's layers of `ops.misc`, if it is installed."""

from ._forwarded import forwarded as _forwarded


def __getattr__(name: str) -> object:
    return _forwarded(__name__, name)
