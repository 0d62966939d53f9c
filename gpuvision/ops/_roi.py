"""Pooling boxes from feature maps."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..raw_kernels._op_arguments import MOST_LEVELS, Pooling, PoolKind
from ._arrays import library_of, on_its_gpu
from ._layouts import is_channels_last, laid_out, pair, planar, planar_shape
from ._primitive import Options, Primitive, Shape, Workplace, define, expect_shape

_ALIGN, _MAX, _PS_ALIGN, _PS_MEAN = map(int, PoolKind)
_MOST_SAMPLES = 1024
_LONGEST_SIDE = 2**24  # Beyond it float32 cannot name every pixel.

# The inputs are the boxes and then the maps. After these options come each level's scale, then its least area.
_KIND, _SAMPLES, _ALIGNED, _ROWS, _COLUMNS, _CHANNELS_LAST, _DETERMINISTIC, _LEVELS = range(8)


def _results(shapes: Sequence[Shape], options: Options) -> list[tuple[Shape, bool]]:
    (boxes, first, *_), last = shapes, options[_CHANNELS_LAST]
    expect_shape("input", first, laid_out("NCHW", last))
    expect_shape("boxes", boxes, ("K", 5), "input", first)
    (images, channels, _, _), rows, columns = planar_shape(first, last), int(options[_ROWS]), int(options[_COLUMNS])
    for shape in shapes[2:]:
        expect_shape("a later level", shape, laid_out((images, channels, "H", "W"), last), "the first", first)
    if options[_KIND] >= _PS_ALIGN and channels is not None:
        if channels % (rows * columns):
            raise ValueError(
                f"input of shape {tuple(first)} needs a multiple of {rows * columns} channels for {rows}x{columns} bins"
            )
        channels //= rows * columns
    return [(laid_out((boxes[0], channels, rows, columns), last), False)]


def _arguments(inputs: Sequence[Any], pooled: Any, options: Options) -> tuple[Any, ...]:
    maps, levels = [planar(each, options[_CHANNELS_LAST]) for each in inputs[1:]], tuple(options[_LEVELS:])
    if max(max(each.shape) for each in maps) > _LONGEST_SIDE or max(len(pooled), math.prod(pooled.shape[1:])) >= 2**31:
        raise ValueError(
            f"too large: a feature map's sizes may be up to {_LONGEST_SIDE}, and the number of boxes, "
            "and of values for each box, up to 2^31"
        )
    kind, samples, aligned = map(int, options[:_ROWS])
    pooling = Pooling(kind, samples, aligned, levels[: len(maps)], levels[len(maps) :])
    return maps, inputs[0], pooling, planar(pooled, options[_CHANNELS_LAST])


def _run(place: Workplace, results: Sequence[Any], inputs: Sequence[Any], options: Options) -> None:
    peaks = planar(results[1], options[_CHANNELS_LAST]) if len(results) > 1 else None
    place.kernels().pool(*_arguments(inputs, results[0], options), peaks)


def _run_gradient(place: Workplace, results: Sequence[Any], inputs: Sequence[Any], options: Options) -> None:
    gradients, end = [planar(each, options[_CHANNELS_LAST]) for each in results], 2 + len(results)
    peaks = planar(inputs[end].astype(np.int64, copy=False), options[_CHANNELS_LAST]) if len(inputs) > end else None
    arguments = _arguments(inputs[1:end], inputs[0], options)
    place.kernels(options[_DETERMINISTIC]).pool_gradient(*arguments, gradients, peaks)


def _with_peaks(shapes: Sequence[Shape], options: Options) -> list[tuple[Shape, bool]]:
    """Where in its plane each largest value lies, which spares a GPU searching again for the gradient."""
    ((shape, _),) = _results(shapes, options)
    return [(shape, False), (shape, True)]


_GRADIENT = Primitive("roi_pooling_backward", lambda shapes, _: [(shape, False) for shape in shapes[2:]], _run_gradient)
_POOLING = define(Primitive("roi_pooling", _results, _run, _GRADIENT, constants=1))
_FROM_PEAKS = Primitive("roi_peaks_backward", lambda shapes, _: [(shapes[2], False)], _run_gradient)
_PEAKS = define(Primitive("roi_peaks", _with_peaks, _run, _FROM_PEAKS, constants=1, notes=True))


def _pool(
    kind: int,
    maps: Sequence[Any],
    boxes: Any,
    output_size: Any,
    scales: Sequence[float],
    layout: str,
    deterministic: bool,
    samples: int = 0,
    aligned: bool = False,
    least_areas: Sequence[float] = (0.0,),
) -> Any:
    if not all(0 < scale < math.inf for scale in scales) or samples > _MOST_SAMPLES:
        raise ValueError(
            f"spatial_scale must be positive and finite, and sampling_ratio at most {_MOST_SAMPLES}; "
            f"got {scales} and {samples}"
        )
    is_list = isinstance(boxes, (list, tuple))
    xp, *arrays = library_of(*maps, *(boxes if is_list else [boxes]))
    given, maps = arrays[0], xp.reals(*arrays[: len(maps)])
    if not xp.is_float(given):
        raise TypeError(f"input must be floats, got {xp.dtype(given)}; cast it first")
    lists = [xp.constant(xp.cast(each, xp.dtype(maps[0]))) for each in arrays[len(maps) :]]
    if is_list:
        if len(given.shape) == 4 and (not lists or (given.shape[0] is not None and len(lists) > given.shape[0])):
            raise ValueError(
                f"got {len(lists)} lists of boxes for an input of shape {tuple(given.shape)}; give one for each image"
            )
        for each in lists:
            expect_shape("each entry of boxes", tuple(each.shape), ("L", 4), "input", given.shape)
        lists = [xp.concatenate([xp.concatenate([xp.zeros_like(b[:, :1]) + k, b], 1) for k, b in enumerate(lists)], 0)]
    options = (
        kind,
        max(samples, 0),
        aligned,
        *pair(output_size, "output_size", 1),
        is_channels_last(layout),
        deterministic,
    )
    name = _PEAKS if kind == _MAX and xp.is_trained_on_gpu(given) else _POOLING
    return xp.cast_like(
        xp.apply(name, [*lists, *maps], [float(n) for n in (*options, *scales, *least_areas)])[0], given
    )


@on_its_gpu
def roi_align(
    input: Any,
    boxes: Any,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    layout: str = "CHW",
    deterministic: bool = False,
) -> Any:
    """Average bilinear samples in each bin of each box, as Mask R-CNN does. The result is (K, C, height, width).

    A box that is not finite, or whose image is not in the batch, gives zeros. Only `input` has a gradient.

    Args:
        input: the feature map, of shape (N, C, H, W).
        boxes: (K, 5), an image's index and then XYXY; or a list of (L, 4), one for each image.
        output_size: the number of bins, as (height, width) or one number for both.
        spatial_scale: the factor from the boxes' units to the feature map's, such as 1 / 16.
        sampling_ratio: the samples along each side of a bin, or -1 for one per pixel.
        aligned: whether pixel centres are at half-integers, which is more exact. Older models were trained without it.
        layout: "HWC" puts the channels last, in the input and in the result.
        deterministic: whether the gradient must have the same bits in every run, which is slower on a GPU and always so
            on the CPU. `torch.use_deterministic_algorithms` also asks for it.
    """
    return _pool(_ALIGN, [input], boxes, output_size, [spatial_scale], layout, deterministic, sampling_ratio, aligned)


@on_its_gpu
def roi_pool(
    input: Any,
    boxes: Any,
    output_size: Any,
    spatial_scale: float = 1.0,
    *,
    layout: str = "CHW",
    deterministic: bool = False,
) -> Any:
    """Take the largest value in each bin of each box, over whole pixels, as Fast R-CNN does.

    Args:
        input: the feature map, of shape (N, C, H, W).
        boxes: a (K, 5) array, with an image's index and then XYXY; or a list with an (L, 4) array for each image.
        output_size: the number of bins, as (height, width) or one number for both.
        spatial_scale: the factor from the boxes' units to the feature map's, such as 1 / 16.
        layout: "CHW", or "HWC" to put the channels last in the input and in the result.
        deterministic: whether the gradient must have the same bits in every run, which is slower on a GPU. It always
            does on the CPU, and under `torch.use_deterministic_algorithms`.
    """
    return _pool(_MAX, [input], boxes, output_size, [spatial_scale], layout, deterministic)


@on_its_gpu
def ps_roi_align(
    input: Any,
    boxes: Any,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    *,
    layout: str = "CHW",
    deterministic: bool = False,
) -> Any:
    """Run an aligned `roi_align` in which each bin reads channels of its own. The result has C / bins channels.

    Args:
        input: the feature map, of shape (N, C, H, W).
        boxes: a (K, 5) array, with an image's index and then XYXY; or a list with an (L, 4) array for each image.
        output_size: the number of bins, as (height, width) or one number for both.
        spatial_scale: the factor from the boxes' units to the feature map's, such as 1 / 16.
        sampling_ratio: the number of samples along each side of a bin, or -1 for one for each pixel.
        layout: "CHW", or "HWC" to put the channels last in the input and in the result.
        deterministic: whether the gradient must have the same bits in every run, which is slower on a GPU. It always
            does on the CPU, and under `torch.use_deterministic_algorithms`.
    """
    return _pool(_PS_ALIGN, [input], boxes, output_size, [spatial_scale], layout, deterministic, sampling_ratio, True)


@on_its_gpu
def ps_roi_pool(
    input: Any,
    boxes: Any,
    output_size: Any,
    spatial_scale: float = 1.0,
    *,
    layout: str = "CHW",
    deterministic: bool = False,
) -> Any:
    """Average each bin of each box over whole pixels, on channels of its own, as R-FCN does.

    Args:
        input: the feature map, of shape (N, C, H, W).
        boxes: a (K, 5) array, with an image's index and then XYXY; or a list with an (L, 4) array for each image.
        output_size: the number of bins, as (height, width) or one number for both.
        spatial_scale: the factor from the boxes' units to the feature map's, such as 1 / 16.
        layout: "CHW", or "HWC" to put the channels last in the input and in the result.
        deterministic: whether the gradient must have the same bits in every run, which is slower on a GPU. It always
            does on the CPU, and under `torch.use_deterministic_algorithms`.
    """
    return _pool(_PS_MEAN, [input], boxes, output_size, [spatial_scale], layout, deterministic)


def scales_of(maps: Sequence[Any], image_shapes: Sequence[Sequence[int]], layout: str) -> list[float]:
    """The powers of two nearest to each map's height over the tallest image's."""
    if not image_shapes:
        raise ValueError("give spatial_scales, or image_shapes with each image's (height, width)")
    height, axis = max([shape[0] for shape in image_shapes]), 1 if is_channels_last(layout) else 2
    return [2.0 ** round(math.log2(each.shape[axis] / height)) for each in maps]


@on_its_gpu
def multiscale_roi_align(
    features: Any,
    boxes: Any,
    output_size: Any,
    spatial_scales: Sequence[float] | None = None,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    image_shapes: Sequence[Sequence[int]] = (),
    canonical_scale: float = 224,
    canonical_level: int = 4,
    layout: str = "CHW",
    deterministic: bool = False,
) -> Any:
    """Run `roi_align` on a feature pyramid. Each box is pooled from the level that suits its area.

    Args:
        features: a list or dict of up to 8 maps, the finest first.
        boxes: a (K, 5) array, with an image's index and then XYXY; or a list with an (L, 4) array for each image.
        output_size: the number of bins, as (height, width) or one number for both.
        spatial_scales: each map's factor from the boxes' units. By default they are worked out from `image_shapes`.
        sampling_ratio: the number of samples along each side of a bin, or -1 for one for each pixel.
        aligned: whether pixel centres are at half-integers, which is more exact. Older models were trained without it.
        image_shapes: each image's (height, width).
        canonical_scale: the side of a square box that goes to `canonical_level`. Each doubling goes one level on.
        canonical_level: that box goes to the map whose scale is 2 to the minus this.
        layout: "CHW", or "HWC" to put the channels last in the input and in the result.
        deterministic: whether the gradient must have the same bits in every run, which is slower on a GPU. It always
            does on the CPU, and under `torch.use_deterministic_algorithms`.
    """
    maps = list(features.values() if isinstance(features, Mapping) else features)
    scales = scales_of(maps, image_shapes, layout) if spatial_scales is None else [float(s) for s in spatial_scales]
    if not 0 < len(maps) == len(scales) <= MOST_LEVELS or scales != sorted(scales, reverse=True) or scales[-1] <= 0:
        raise ValueError(
            f"give 1 to {MOST_LEVELS} maps, the finest first, and a scale for each; got {len(maps)} and {scales}"
        )
    # The slack keeps a box of exactly the canonical size on its level, whatever the rounding.
    areas = [(canonical_scale * 2.0 ** (-canonical_level - 1e-6) / scale) ** 2 for scale in scales]
    return _pool(_ALIGN, maps, boxes, output_size, scales, layout, deterministic, sampling_ratio, aligned, areas)
