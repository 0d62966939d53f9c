"""Inputs for the detection ops, and their gradients by our kernels and by torch."""

from functools import partial

import numpy as np
import pytest

from gpuvision import ops
from gpuvision.interop._framework import framework_of
from gpuvision.ops import _library, _primitive

from ..support import noise, require


def scattered(count, seed=0, dtype="float32", side=200):
    generator = np.random.default_rng(seed)
    starts = generator.uniform(-20, side, (count, 2))
    return np.c_[starts, starts + generator.uniform(5, 60, (count, 2))].astype(dtype), generator.random(count).astype(
        dtype
    )


def turned(count, seed=0, dtype="float32"):
    boxes, _ = scattered(count, seed, dtype, side=80)
    return np.c_[boxes[:, :2], boxes[:, 2:] - boxes[:, :2], noise(count, dtype=dtype, seed=seed) * 720 - 360]


POOLS = [
    ("roi_align", {"sampling_ratio": 2}),
    ("roi_align", {"aligned": True}),
    ("roi_align", {"aligned": True, "sampling_ratio": 3}),
    ("roi_align", {}),
    ("roi_pool", {}),
    ("ps_roi_align", {}),
    ("ps_roi_align", {"sampling_ratio": 2}),
    ("ps_roi_pool", {}),
]


def rois(count=12, dtype="float32", low=-12, high=50, seed=0):
    generator = np.random.default_rng(seed)
    ends = np.sort(generator.uniform(low, high, (count, 2, 2)), 1).reshape(count, 4)
    return np.c_[generator.integers(0, 2, count), ends].astype(dtype)


def with_gradients(backend, function, arrays):
    """The result, a made-up gradient for it, and the gradients of what the kernels were given."""
    calls, apply = [], _library.Library.apply
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_library.Library, "apply", lambda *arguments: calls.append(arguments[1:]) or apply(*arguments))
        result = backend.get(function(*map(backend.put, arrays)))
    ((name, inputs, options),), given = calls, noise(*result.shape, dtype=result.dtype, seed=9) - 0.5
    backward = _primitive.PRIMITIVES[name].gradient
    found = _primitive.run_eagerly(backward, framework_of(inputs[0]), [backend.put(given), *inputs], options)
    return result, given, list(map(backend.get, found))


def oracle(function, arrays, given):
    torch = require("torch")
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    result = function(*tensors)
    gradients = torch.autograd.grad(result, tensors, torch.tensor(given), allow_unused=True)
    return result.detach().numpy(), [gradient.numpy() for gradient in gradients if gradient is not None]


def deform_arrays(dtype, channels=8, groups=2, offset_groups=4, size=(5, 9), kernel=(3, 2)):
    taps = offset_groups * kernel[0] * kernel[1]
    shapes = [(2, channels, 9, 8), (2, 2 * taps, *size), (6, channels // groups, *kernel), (2, taps, *size)]
    arrays = [noise(*shape, dtype=dtype, seed=seed) - 0.5 for seed, shape in enumerate(shapes)]
    arrays[1] *= 6
    return arrays


SPACING = {"stride": (2, 1), "padding": (2, 1), "dilation": (2, 1)}


def random_calls(backend, seed, count, place=np.array):
    """Ops on random shapes, strides and parameters, each with its gradient. Yields what they give."""
    draw = np.random.default_rng(seed)

    def made(*shape, spread=1):
        order, steps = draw.permutation(len(shape)), [slice(None, None, draw.choice([1, 1, -1])) for _ in shape]
        values = np.float32(draw.normal(0, spread, np.take(shape, order)))
        return place(values).transpose(np.argsort(order))[tuple(steps)]

    for _ in range(count):
        (name, options), (height, width, rows, columns) = (
            POOLS[draw.integers(len(POOLS))],
            draw.integers(1, [20, 20, 6, 6]).tolist(),
        )
        features = made(
            2, rows * columns * draw.integers(1, 4) if "ps" in name else draw.choice([1, 17, 32, 35]), height, width
        )
        boxes = made(draw.integers(0, 6), 5, spread=15)
        boxes[:, 0] = draw.integers(-1, 3, len(boxes))
        pool = partial(getattr(ops, name), output_size=(rows, columns), deterministic=bool(draw.integers(2)), **options)
        result, _, gradients = with_gradients(backend, pool, [features, boxes])
        yield from (result, *gradients)

        groups, offset_groups, stride, padding = draw.integers(1, 4, 4).tolist()
        kernel, channels = draw.integers(1, 4, 2), groups * offset_groups * draw.integers(1, 4)
        size = (np.array([height, width]) + 2 * padding - kernel) // stride + 1
        arrays = [
            made(1, channels, height, width),
            made(1, 2 * offset_groups * kernel.prod(), *size, spread=4),
            made(groups, channels // groups, *kernel),
        ]
        result, _, gradients = with_gradients(
            backend, partial(ops.deform_conv2d, stride=stride, padding=padding), arrays
        )
        yield from (result, *gradients)

        number = draw.integers(0, 200)
        boxes, scores = backend.put(made(number, 5, spread=9)), backend.put(made(number))
        yield backend.get(
            ops.nms_padded(boxes[:, :4], scores, draw.random(), draw.integers(0, 99), score_threshold=-1)[0]
        )
        yield backend.get(ops.nms_rotated(boxes, scores, draw.random()))
        yield backend.get(ops.soft_nms(boxes[:9, :4], scores[:9], method="linear")[0])
