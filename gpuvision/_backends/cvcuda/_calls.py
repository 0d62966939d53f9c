"""Calling CV-CUDA's batched operators on our own memory and stream: nothing is allocated, cached or waited for."""

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._base._engines import cvcuda
from ..._decode._windows import Window
from ..._plan._layouts import FRAGMENT, IMAGE, StageKind, dtype_of
from ..._plan._planner import Plan, Shape, passes
from ..._plan._sources import Pixels
from ..._plan._step_layouts import OPERATOR
from ...interop._gpu import Queue
from ._steps import Operator
from ._translate import TRUNCATION

_MOST_IMAGES = 65535


class _Buffer:
    """Memory that our stream already orders. It owns nothing, so CV-CUDA's cache of wrappers keeps nothing alive."""

    __slots__ = ("__cuda_array_interface__",)

    def __init__(
        self, address: int, shape: Sequence[int], dtype: np.dtype, strides: Sequence[int] | None = None
    ) -> None:
        interface = {"shape": tuple(shape), "typestr": dtype.str, "data": (address, False), "strides": strides}
        self.__cuda_array_interface__ = {**interface, "stream": -1, "version": 3}


class _Frame(NamedTuple):
    source: _Buffer
    target: Pixels  # of this frame alone
    shape: Shape  # of the result
    parameters: tuple[Any, ...]
    mean: int  # its address, for contrast


class OperatorCall:
    """One call. Its per-sample parameters travel as `data` in the batch's one table."""

    def __init__(self, operator: Operator, frames: Sequence[_Frame]) -> None:
        self.operator, self.frames = operator, frames
        self.tensors = _parameters(
            operator, list(zip(*(frame.parameters for frame in frames), strict=True)), len(frames)
        )
        self.data = b"".join(_padded(array) for array, _ in self.tensors.values())

    def run(self, queue: Queue, address: int) -> None:
        """`data` is on the GPU at `address`."""
        library, (name, dtype, _, options), frames = cvcuda(), self.operator, self.frames
        arguments: dict[str, Any] = {"stream": library.as_stream(queue.handle)}
        for keyword, (array, layout) in self.tensors.items():
            arguments[keyword] = library.as_tensor(_Buffer(address, array.shape, array.dtype), layout)
            address += len(_padded(array))

        if name == "tvresize":
            arguments.update(interp=getattr(library.Interp, options[0]), antialias=options[1])
        elif name == "copymakeborder":
            arguments.update(border_mode=getattr(library.Border, options[0]), border_value=list(options[1]))
        elif name == "gaussian":
            largest = tuple(self.tensors["kernel_size"][0].max(0).tolist())
            arguments.update(max_kernel_size=largest, border=library.Border.REFLECT101)
        elif name.startswith("warp"):
            flags = int(getattr(library.Interp, options[0])) | int(library.Interp.WARP_INVERSE_MAP)
            arguments.update(
                flags=flags, border_mode=library.Border.CONSTANT, border_value=np.array(options[1], np.float32)
            )
        elif name == "adjust_hue":
            arguments.update(hue=options[0])
        elif options == ("contrast",):
            means = _Buffer(frames[0].mean, (len(frames),), np.dtype(np.float32))
            arguments.update(contrast_center=library.as_tensor(means, "N"))

        if name == "crop_flip_normalize_reformat":
            target = library.as_tensor(*_stack(frames))
        else:
            target = library.as_images(
                [_image(f.target, (0, 0, *f.shape[:2]), f.shape.channels, dtype) for f in frames]
            )
        getattr(library, f"{name}_into")(target, library.as_images([frame.source for frame in frames]), **arguments)


def _padded(array: np.ndarray) -> bytes:
    return array.tobytes() + bytes(-array.nbytes % 16)


def _parameters(operator: Operator, columns: list[Any], count: int) -> dict[str, tuple[np.ndarray, str]]:
    """By keyword, each tensor's values and layout."""

    def tensor(values: Any, dtype: type, layout: str, *shape: int) -> tuple[np.ndarray, str]:
        return np.array(values, dtype).reshape(shape), layout

    name, options = operator.name, operator.options
    if name == "copymakeborder":
        return {side: tensor(columns[k], np.int32, "NHWC", 1, 1, count, 1) for k, side in enumerate(("top", "left"))}
    if name == "flip":
        return {"flipCode": tensor(columns[0], np.int32, "NC", count, 1)}
    if name == "gaussian":
        return {
            "kernel_size": tensor(columns[0], np.int32, "NC", count, 2),
            "sigma": tensor(columns[1], np.float64, "NC", count, 2),
        }
    if name.startswith("warp"):
        return {"xform": tensor(columns[0], np.float32, "NC", count, -1)}
    if name == "brightness_contrast":
        return {
            options[0]: tensor(columns[0], np.float32, "N", count),
            "brightness_shift": tensor(TRUNCATION, np.float32, "N", 1),
        }
    if name == "color_twist":
        return {"twist": tensor(columns[0], np.float32, "NHW", count, 3, 4)}
    if name == "crop_flip_normalize_reformat":
        return {
            "rect": tensor(columns[0], np.int32, "NHWC", count, 1, 1, 4),
            "flip_code": tensor(columns[1], np.int32, "NC", count, 1),
            "base": tensor(options[0], np.float32, "NHWC", 1, 1, 1, -1),
            "scale": tensor(options[1], np.float32, "NHWC", 1, 1, 1, -1),
        }
    return {}


def _image(pixels: Pixels, window: Window, channels: int, dtype: np.dtype) -> _Buffer:
    (top, left, bottom, right), size = window, dtype.itemsize
    corner = pixels.origin + top * pixels.y_stride + left * channels * size
    return _Buffer(corner, (bottom - top, right - left, channels), dtype, (pixels.y_stride, channels * size, size))


def _stack(frames: Sequence[_Frame]) -> tuple[_Buffer, str]:
    target, (height, width, channels, dtype) = frames[0].target, frames[0].shape
    if target.x_stride == channels * dtype.itemsize:
        return _Buffer(target.origin, (len(frames), height, width, channels), dtype), "NHWC"
    return _Buffer(target.origin, (len(frames), channels, height, width), dtype), "NCHW"


def _frames(plan: Plan, operator: Operator, first_stage: int, pools: Sequence[int]) -> Iterator[_Frame]:
    def pixels(address: int, frame: int) -> Pixels:
        return Pixels(passes().frame_origin(address, frame, *pools), *plan.record(address, IMAGE).item()[1:4])

    for address, stage in plan.stages_from(first_stage, "next_in_launch"):
        (top, _, rows), (left, _, columns) = stage["y"].item()[:3], stage["x"].item()[:3]
        shape = Shape(
            int(stage["y"]["length"]), int(stage["x"]["length"]), operator.channels, dtype_of(stage["element"])
        )
        step = np.frombuffer(ctypes.string_at(int(stage["step"]), OPERATOR.itemsize), OPERATOR)[0]
        parameters = plan.tape.calls[step["call"]]
        mean = int(plan.record(int(stage["program"]), FRAGMENT)["input"]) if stage["has_links"] else 0
        for frame in range(stage["frames"]):
            window = top, left, top + rows, left + columns
            view = _image(pixels(int(stage["input"]), frame), window, operator.channels, operator.dtype)
            yield _Frame(view, pixels(address, frame), shape, parameters, mean and pixels(mean, frame).origin)


def calls_for(plan: Plan, kernel: int, first_stage: int, pools: Sequence[int]) -> Iterator[OperatorCall]:
    """One, unless there are too many images, or the operator writes a tensor and the results are in several."""
    operator: Any = list(plan.tape.operators)[kernel - StageKind.OPERATOR]
    frames, stride, start = list(_frames(plan, operator, first_stage, pools)), 0, 0
    if frames and operator.name == "crop_flip_normalize_reformat":
        frames.sort(key=lambda frame: frame.target.origin)
        height, width, channels, dtype = frames[0].shape
        stride = height * width * channels * dtype.itemsize
    for end in range(1, len(frames) + 1):
        last = frames[end - 1].target
        is_apart = stride and end < len(frames) and frames[end].target[:4] != (last.origin + stride, *last[1:4])
        if end == len(frames) or is_apart or end - start == _MOST_IMAGES:
            yield OperatorCall(operator, frames[start:end])
            start = end
