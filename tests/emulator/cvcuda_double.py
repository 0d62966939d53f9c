"""CV-CUDA on the recording device.

Its functions, overloads and enum members are read from the stubs in the real wheel, and every call must bind to them.
Each operator follows CV-CUDA's own documentation, which follows OpenCV's, and OpenCV or torch does the work.
"""

import ast
import enum
import importlib.util
import inspect
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np

from . import cupy_double, machine

_SPEC = importlib.util.find_spec("cvcuda")
_ENUMS = ("Border", "Interp")


class Stream:
    def __init__(self, handle):
        self.timeline = cupy_double.stream_with_handle(handle).timeline


class _Wrapped:
    def __init__(self, buffer):
        if isinstance(buffer, cupy_double.ndarray):
            self.array = buffer
            return
        interface = buffer.__cuda_array_interface__
        assert interface["stream"] == -1, "any other stream is waited for, and the default one by the whole device"
        address, shape = interface["data"][0], interface["shape"]
        memory = cupy_double.MemoryPointer(cupy_double.UnownedMemory(address, 0, buffer), 0)
        self.array = cupy_double.ndarray(shape, interface["typestr"], memory, interface["strides"])
        assert min(shape) > 0 and min(self.array.strides) > 0 and self.array.strides[-1] == self.array.dtype.itemsize
        last = address + sum((size - 1) * stride for size, stride in zip(shape, self.array.strides, strict=True))
        assert machine.current.history_at(last) is machine.current.history_at(address)

    def cuda(self):
        return self.array


class Tensor(_Wrapped):
    def __init__(self, buffer, layout=None):
        super().__init__(buffer)
        assert layout is None or len(layout) == self.array.ndim
        self.layout, self.shape = layout, self.array.shape


class Image(_Wrapped):
    def __init__(self, buffer):
        super().__init__(buffer)
        (_, width, channels), (row, pixel, size) = self.array.shape, self.array.strides
        assert channels <= 4 and pixel == channels * size and row >= width * pixel
        assert channels != 4 or self.array.data.ptr % pixel == row % pixel == 0


class ImageBatchVarShape(list):
    pass


def _values(tensor, dtype, shape):
    assert (tensor.array.dtype, tensor.shape) == (dtype, shape), (tensor.array.dtype, tensor.shape)
    assert tensor.array.flags.c_contiguous and tensor.array.data.ptr % tensor.array.dtype.itemsize == 0
    return tensor.array.host


def _store(target, values):
    """Integers round to nearest and saturate."""
    if target.dtype.kind != "f":
        values = np.rint(values).clip(np.iinfo(target.dtype).min, np.iinfo(target.dtype).max)
    target[...] = np.reshape(values, target.shape) if np.ndim(values) == 2 else values
    assert np.shape(values)[:2] == target.shape[:2]


def _pairs(dst, src, dtypes="uint8 uint16 int16 float32", channels=(1, 3, 4)):
    assert len(dst) == len(src) <= 65535
    assert len({(image.array.dtype, image.array.shape[2]) for image in (*dst, *src)}) == 1
    assert src[0].array.dtype.name in dtypes.split() and src[0].array.shape[2] in channels
    for target, source in zip(dst, src, strict=True):
        assert not np.shares_memory(target.array.host, source.array.host)
        yield target.array.host, source.array.host.astype(np.float32)


def _opencv_border(border):
    import cv2

    return getattr(cv2, f"BORDER_{border.name}")


def _fill(values):
    """Channels that it lacks are zero."""
    assert np.ndim(values) == 1 and len(values) <= 4
    return (*map(float, values), 0, 0, 0, 0)[:4]


def tvresize_into(dst, src, interp, antialias=True):
    import torch

    mode = {"LINEAR": "bilinear", "CUBIC": "bicubic", "NEAREST": "nearest-exact", "NEAREST_FLOOR": "nearest"}[
        interp.name
    ]
    for target, source in _pairs(dst, src):
        planes = torch.from_numpy(source).movedim(-1, 0)[None].contiguous()
        planes = planes if "nearest" in mode else planes.double()
        resized = torch.nn.functional.interpolate(
            planes, target.shape[:2], mode=mode, antialias=antialias and "nearest" not in mode
        )
        _store(target, resized[0].movedim(0, -1).numpy())


def copymakeborder_into(dst, src, border_mode, border_value, top, left):
    import cv2

    assert top.layout == left.layout == "NHWC"
    tops, lefts = (_values(side, np.int32, (1, 1, len(src), 1)).ravel() for side in (top, left))
    for (target, source), y, x in zip(_pairs(dst, src), tops, lefts, strict=True):
        rows, columns = np.subtract(target.shape[:2], source.shape[:2])
        _store(
            target,
            cv2.copyMakeBorder(
                source, y, rows - y, x, columns - x, _opencv_border(border_mode), value=_fill(border_value)
            ),
        )


def flip_into(dst, src, flipCode):
    import cv2

    codes = _values(flipCode, np.int32, (len(src), 1)).ravel()
    for (target, source), code in zip(_pairs(dst, src, "uint8 uint16 int32 float32"), codes, strict=True):
        _store(target, cv2.flip(source, code) if abs(code) <= 1 else source)


def gaussian_into(dst, src, max_kernel_size, kernel_size, sigma, border):
    import cv2

    sizes, sigmas = _values(kernel_size, np.int32, (len(src), 2)), _values(sigma, np.float64, (len(src), 2))
    assert (sizes <= max_kernel_size).all() and (sizes % 2).all()
    for (target, source), size, (x, y) in zip(_pairs(dst, src), sizes.tolist(), sigmas, strict=True):
        across, down = cv2.getGaussianKernel(size[0], x), cv2.getGaussianKernel(size[1], y)
        _store(target, cv2.sepFilter2D(source, -1, across, down, borderType=_opencv_border(border)))


def brightness_contrast_into(dst, src, brightness=None, contrast=None, brightness_shift=None, contrast_center=None):
    def each(tensor, neutral):
        assert tensor is None or tensor.shape in ((1,), (len(src),))
        return np.broadcast_to(neutral if tensor is None else _values(tensor, np.float32, tensor.shape), len(src))

    arguments = each(brightness, 1), each(contrast, 1), each(brightness_shift, 0), each(contrast_center, 128)
    for (target, source), gain, slope, shift, centre in zip(_pairs(dst, src), *arguments, strict=True):
        _store(target, shift + gain * (centre + slope * (source - centre)))


def color_twist_into(dst, src, twist):
    for (target, source), matrix in zip(
        _pairs(dst, src, channels=(3,)), _values(twist, np.float32, (len(src), 3, 4)), strict=True
    ):
        _store(target, source @ matrix[:, :3].T + matrix[:, 3])


def adjust_hue_into(dst, src, hue):
    from ..support import torchvision_says

    for target, source in _pairs(dst, src, "uint8 float32", (1, 3)):
        _store(target, torchvision_says("adjust_hue", source.astype(target.dtype), hue))


def _warp(dst, src, matrices, flags, border_mode, border_value):
    """Pixel centres are at integers."""
    import torch

    interp = module().Interp
    mode = {interp.NEAREST: "nearest", interp.LINEAR: "bilinear"}[flags & ~interp.WARP_INVERSE_MAP]
    assert border_mode.name == "CONSTANT"
    for (target, source), matrix in zip(_pairs(dst, src), matrices.astype(float), strict=True):
        y, x = np.mgrid[: target.shape[0], : target.shape[1]]
        places = (
            np.dstack([x, y, np.ones_like(x)])
            @ (matrix if flags & interp.WARP_INVERSE_MAP else np.linalg.inv(matrix)).T
        )
        grid = (2 * places[..., :2] / places[..., 2:] + 1) / source.shape[1::-1] - 1
        fill = np.array(_fill(border_value)[: source.shape[2]])
        planes = torch.from_numpy(source - fill).movedim(-1, 0)[None]
        sampled = torch.nn.functional.grid_sample(planes, torch.from_numpy(grid)[None], mode, align_corners=False)
        _store(target, sampled[0].movedim(0, -1).numpy() + fill)


def warp_affine_into(dst, src, xform, **options):
    matrices = np.c_[_values(xform, np.float32, (len(src), 6)), np.tile([0, 0, 1], (len(src), 1))]
    _warp(dst, src, matrices.reshape(-1, 3, 3), **options)


def warp_perspective_into(dst, src, xform, **options):
    _warp(dst, src, _values(xform, np.float32, (len(src), 9)).reshape(-1, 3, 3), **options)


def crop_flip_normalize_reformat_into(dst, src, rect, flip_code, base, scale):
    import cv2

    count, channels = len(src), src[0].array.shape[2]
    targets = {"NHWC": dst.array.host, "NCHW": np.moveaxis(dst.array.host, 1, -1)}[dst.layout]
    rectangles, codes = (
        _values(rect, np.int32, (count, 1, 1, 4))[:, 0, 0],
        _values(flip_code, np.int32, (count, 1))[:, 0],
    )
    assert rect.array.data.ptr % 16 == 0 and base.layout == scale.layout == "NHWC"
    base, scale = (_values(tensor, np.float32, (1, 1, 1, channels))[0] for tensor in (base, scale))
    for target, image, (x, y, width, height), code in zip(targets, src, rectangles, codes, strict=True):
        crop = image.array.host[y : y + height, x : x + width].astype(np.float32)
        _store(target, (np.atleast_3d(cv2.flip(crop, code) if abs(code) <= 1 else crop) - base) * scale)


def as_stream(arg):
    return Stream(arg)


def as_tensor(buffer, layout=None):
    return Tensor(buffer, layout)


def as_images(buffers):
    return ImageBatchVarShape(map(Image, buffers))


_CLASSES = {"Tensor": Tensor, "ImageBatchVarShape": ImageBatchVarShape, "Stream": Stream, "Image": Image}


def _overload(definition):
    """Its signature, with the names in each annotation."""
    arguments, P = definition.args, inspect.Parameter
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults + arguments.kw_defaults
    kinds = [P.POSITIONAL_ONLY] * len(arguments.posonlyargs) + [P.POSITIONAL_OR_KEYWORD] * len(arguments.args)
    kinds += [P.KEYWORD_ONLY] * len(arguments.kwonlyargs)
    return inspect.Signature(
        [
            P(argument.arg, kind, default=default or P.empty, annotation=ast.unparse(argument.annotation))
            for argument, kind, default in zip([*positional, *arguments.kwonlyargs], kinds, defaults, strict=True)
        ]
    )


def _suits(value, annotation):
    simple = {"float": float, "int": int, "bool": bool, "str": str, "SupportsInt": int}
    classes = {**_CLASSES, **simple, **{name: getattr(module(), name) for name in _ENUMS}}
    if annotation.startswith(("tuple[", "Sequence[")):
        return isinstance(value, tuple | list)
    if annotation.startswith(("Annotated[", "ExternalBuffer")):
        return not isinstance(value, tuple(_CLASSES.values()))
    return any(isinstance(value, classes.get(name, ())) for name in annotation.split(" | "))


def _checked(name, overloads):
    def call(*args, **kwargs):
        for signature in overloads:
            try:
                given = signature.bind(*args, **kwargs).arguments
            except TypeError:
                continue
            if all(_suits(value, signature.parameters[key].annotation) for key, value in given.items()):
                break
        else:
            raise TypeError(f"no overload of {name} takes {args} and {kwargs}")
        if not name.endswith("_into"):
            assert name.startswith("as_"), "the other forms allocate, and fill the cache"
            return globals()[name](**given)
        timeline, state = given.pop("stream").timeline, machine.current
        globals()[name](**given)
        touched = {
            key: [
                h
                for each in (value if isinstance(value, list) else [value])
                if isinstance(each, _Wrapped)
                for h in each.array.histories
            ]
            for key, value in given.items()
        }
        written = touched.pop("dst")
        state.access(timeline, [history for histories in touched.values() for history in histories], written)
        state.launches.append(name.removesuffix("_into"))
        return given["dst"]

    return call


@cache
def module():
    """None if the real wheel is not installed."""
    if _SPEC is None:
        return None
    stubs, double, overloads = ast.parse(Path(_SPEC.origin).with_suffix(".pyi").read_text()), ModuleType("cvcuda"), {}
    for node in stubs.body:
        if isinstance(node, ast.FunctionDef):
            overloads.setdefault(node.name, []).append(node)
        elif isinstance(node, ast.ClassDef) and node.name in _ENUMS:
            names = [
                item.target.id for item in node.body if isinstance(item, ast.AnnAssign) and item.target.id.isupper()
            ]
            values = {name: 16 if name == "WARP_INVERSE_MAP" else k for k, name in enumerate(names)}
            setattr(double, node.name, enum.IntEnum(node.name, values))
    for name, definitions in overloads.items():
        setattr(double, name, _checked(name, [_overload(definition) for definition in definitions]))
    vars(double).update(_CLASSES)
    return double
