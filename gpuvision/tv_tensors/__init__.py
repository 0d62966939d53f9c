"""Arrays that say what they hold, over any framework. Over torch data they are torchvision's own classes."""

from ._wrappers import Image, TVTensor, Video, wrap

__all__ = ["Image", "TVTensor", "Video", "wrap"]
