"""The classes for torch data where torchvision is not installed."""

from typing import Any

import torch


class TVTensor(torch.Tensor):
    """Like torchvision's, it survives moves and copies, and any arithmetic on it gives a plain tensor."""

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **(kwargs or {}))
        keeps_type = function in (torch.Tensor.clone, torch.Tensor.to, torch.Tensor.detach)
        if keeps_type and isinstance(args[0], TVTensor):
            result = result.as_subclass(type(args[0]))
            vars(result).update(vars(args[0]))
        return result

    def __deepcopy__(self, memo: Any) -> Any:
        return self.detach().clone()


class Image(TVTensor):
    pass


class Video(TVTensor):
    pass


class Mask(TVTensor):
    pass


class BoundingBoxes(TVTensor):
    pass


class KeyPoints(TVTensor):
    pass
