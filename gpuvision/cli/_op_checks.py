"""The detection ops' part of `gpuvision selfcheck`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..interop._convert import convert, place
from ..interop._framework import framework_named
from ..ops._primitive import PRIMITIVES, Options, run_eagerly
from ..raw_kernels._op_arguments import NMS_CHUNK, PoolKind


def _placed(array: np.ndarray, gpu: int) -> Any:
    """With its axes in the same order in memory."""
    order = np.argsort(array.strides, kind="stable")[::-1] if not array.flags.c_contiguous else np.arange(array.ndim)
    return place(array.transpose(order), framework_named("cupy"), gpu).transpose(*order.argsort().tolist())


def _distances(name: str, inputs: Sequence[np.ndarray], options: Options, gpu: int) -> np.ndarray:
    """Of the results and of any gradients, relative to the largest value."""
    primitive, cupy, distances = PRIMITIVES[name], framework_named("cupy"), []
    notes: list[Any] = []
    for each in (primitive, primitive.gradient) if primitive.gradient else (primitive,):
        expected = run_eagerly(each, framework_named("numpy"), inputs, options)
        results = run_eagerly(each, cupy, [*(_placed(array, gpu) for array in inputs), *notes], options)
        if each.notes:  # The CPU takes none.
            notes, results, expected = results[1:], results[:1], expected[:1]
        distances += [abs(convert(a, "numpy") - b).max() / abs(b).max() for a, b in zip(results, expected, strict=True)]
        inputs = [expected[0], *inputs]
    return np.array(distances)


def _cases(dtype: Any) -> Iterator[tuple[str, str, list[np.ndarray], Options]]:
    generator = np.random.default_rng(0)

    def random(*shape: int) -> np.ndarray:
        return generator.random(shape).astype(dtype)

    count = NMS_CHUNK + 100 if dtype == np.float32 else 300
    centred, scores = random(count, 5) * np.array([200, 200, 40, 40, 360], dtype), random(count)
    boxes = np.c_[centred[:, :2], centred[:, :2] + centred[:, 2:4]]
    yield "NMS", "nms", [boxes, scores, generator.integers(3, size=count)], (4, 0.3, -1)
    yield "padded NMS", "nms_padded", [boxes[:300].reshape(2, -1, 4), scores[:300].reshape(2, -1)], (4, 0.1, 90, 0.3)
    yield "rotated NMS", "nms", [centred[:300], scores[:300]], (5, 0.2, -1)
    yield "soft NMS", "soft_nms", [boxes[:300], scores[:300]], (0.2, 0, 0.5)
    yield "rotated IoU", "box_iou_rotated", [centred[:40], centred[:50]], ()
    rois, maps = np.c_[np.arange(9, dtype=dtype) % 2, boxes[:9]], [random(2, 12, 24, 26), random(2, 12, 12, 13)]
    last = random(2, 12, 13, 40).transpose(0, 3, 1, 2)
    yield "RoI align, channels last", "roi_pooling", [rois, last], (PoolKind.ALIGN, 2, 1, 2, 3, 0, 0, 1 / 16, 0)
    for fixed, order in enumerate(("", ", deterministic")):
        for kind in PoolKind:
            options = kind, 0, 1, 2, 3, 0, fixed, 1 / 8, 1 / 16, 0, 400
            yield f"RoI {kind.name.lower()}{order}", "roi_pooling", [rois, *maps], options
        yield f"RoI peaks{order}", "roi_peaks", [rois, maps[0]], (PoolKind.MAX, 0, 0, 2, 3, 0, fixed, 1 / 8, 0)
        inputs = [random(2, 12, 7, 8), random(2, 36, 7, 8) * 4 - 2, random(6, 4, 3, 3), random(2, 18, 7, 8)]
        yield f"deformable convolution{order}", "deform_conv2d", inputs, (1, 1, 1, 1, 1, 1, 0, fixed)


def op_checks(gpu: int) -> Iterator[tuple[str, Callable[[], np.ndarray], float]]:
    for dtype, allowed in ((np.float32, 1e-4), (np.float64, 1e-10)):
        for title, name, inputs, options in _cases(dtype):
            yield f"{title} in {dtype.__name__}", partial(_distances, name, inputs, options, gpu), allowed
