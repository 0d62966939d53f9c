"""Reading the `device` argument, and warning about copies between devices."""

import re
import sys
import warnings
from functools import lru_cache

from ..interop._framework import Framework, framework_named
from ..interop._gpu import HOST, Driver, Gpu, current_gpu, device_name
from ._errors import DeviceCopyWarning, depth_of_caller

# A request for whichever GPU is current when the call runs.
CURRENT_GPU = -2

_NUMPY = framework_named("numpy")
_warned: set[tuple[int, int]] = set()


def parse_device(device: object) -> int | None:
    """HOST, CURRENT_GPU, a GPU's number or None. It does not look at the machine."""
    return None if device is None else _parse(str(device))


@lru_cache(maxsize=64)
def _parse(name: str) -> int:
    if name in ("cpu", "cpu:0"):
        return HOST
    match = re.fullmatch(r"(?:gpu|cuda|mixed)(?::(\d+))?", name)
    if match is None:
        raise ValueError(f"unknown device {name!r}; use 'cpu', 'gpu', 'cuda', 'cuda:N', 'mixed' or None")
    return CURRENT_GPU if match[1] is None else int(match[1])


def merge_devices(first: object, second: object) -> object:
    """The one device that two requests agree on."""
    a, b = parse_device(first), parse_device(second)
    if a is None or (a == CURRENT_GPU and b not in (None, HOST)):
        return second
    if b is None or a == b or (b == CURRENT_GPU and a != HOST):
        return first
    raise ValueError(f"conflicting devices {first!r} and {second!r}: a pipeline runs on one device, so name only one")


def resolve_device(request: int, source: int | None, to: Framework | None = None) -> int:
    """HOST or the number of a usable GPU, for pixels that are now on `source` and will be arrays of `to`."""
    if request == CURRENT_GPU:
        return source if source is not None and source != HOST else current_gpu() if to is None else to.default_gpu()
    return request if request == HOST else Gpu.get(request).index


def framework_on(device: int, framework: Framework) -> Framework:
    """The framework of a result on `device`. NumPy, CuPy and bare DLPack arrays become whichever can live there."""
    if framework.name in ("numpy", "cupy", "dlpack"):
        return _NUMPY if device == HOST else framework_named("cupy")
    return framework


def may_choose_gpu() -> bool:
    """Whether work that names no device may go to a GPU. Ray lets a worker see those that it was not given."""
    ray = sys.modules.get("ray")
    is_worker = ray is not None and ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE
    if ray is not None and is_worker and not ray.get_gpu_ids():
        return False
    if not (is_usable := Driver.usable()):
        Driver.warn_if_broken()
    return is_usable


def warn_copy(source: int, target: int) -> None:
    if (source, target) not in _warned:
        _warned.add((source, target))
        warnings.warn(
            f"gpuvision is copying images from {device_name(source)} to {device_name(target)}. "
            "Leave device=None to work where they are. This warning is given only once.",
            DeviceCopyWarning,
            stacklevel=depth_of_caller(),
        )
