"""Deformable convolution: our kernels sample the columns, a chunk at a time, and the array library multiplies them."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..raw_kernels._op_arguments import Convolution
from ._arrays import library_of, on_its_gpu
from ._layouts import is_channels_last, laid_out, pair, planar, planar_shape
from ._primitive import Options, Primitive, Shape, Workplace, define, expect_shape

# The most that a chunk of columns takes: on the CPU it should stay in cache, and on a GPU fill the card.
CPU_CHUNK_BYTES, GPU_CHUNK_BYTES = 1 << 22, 1 << 27

# The inputs are the input, the offset, the weight and any mask. The first options are the stride, padding and dilation.
_CHANNELS_LAST, _DETERMINISTIC = 6, 7


def _results(shapes: Sequence[Shape], options: Options) -> list[tuple[Shape, bool]]:
    (given, offset, weight, *masks), last = shapes, options[_CHANNELS_LAST]
    expect_shape("input", given, laid_out("NCHW", last))
    expect_shape("offset", offset, laid_out("NCHW", last), "input", given)
    expect_shape("weight", weight, ("out", "in / groups", "height", "width"), "input", given)
    (images, channels, *sides), (_, planes, *given_sides) = planar_shape(given, last), planar_shape(offset, last)
    for k, side in enumerate(sides):
        stride, padding, dilation = map(int, options[k:6:2])
        sides[k] = (
            given_sides[k] if side is None else (side + 2 * padding - dilation * (weight[2 + k] - 1) - 1) // stride + 1
        )
        if sides[k] is not None and sides[k] < 1:
            raise ValueError(
                f"a weight of shape {tuple(weight)} reaches further than an input of shape {tuple(given)}; pad more"
            )
    if channels is not None and planes is not None:
        taps = weight[2] * weight[3]
        if not (channels and weight[1] and taps) or channels % weight[1] or weight[0] % (channels // weight[1]):
            raise ValueError(
                f"a weight of shape {tuple(weight)} does not split into groups for an input of shape {tuple(given)}"
            )
        if not planes or planes % (2 * taps) or channels % (planes // (2 * taps)):
            raise ValueError(
                f"offset has shape {tuple(offset)}, but needs {2 * taps} channels for each offset group, and those "
                f"must "
                f"divide the channels of an input of shape {tuple(given)}"
            )
    expect_shape("offset", offset, laid_out((images, planes, *sides), last), "input", given)
    for mask in masks:
        expect_shape(
            "mask", mask, laid_out((images, None if planes is None else planes // 2, *sides), last), "offset", offset
        )
    return [(laid_out((images, weight[0], *sides), last), False)]


class _Columns:
    """`given` is the input, with its channels last in memory, the offset and the mask, all as NCHW."""

    def __init__(self, place: Workplace, inputs: Sequence[Any], options: Options) -> None:
        self.place, self.kernels, last = place, place.kernels(options[_DETERMINISTIC]), options[_CHANNELS_LAST]
        packed, (outputs, width, rows, columns) = self.kernels.packed, inputs[2].shape
        images, offset = (
            planar(packed(planar(inputs[0], last).transpose(0, 2, 3, 1)), True),
            packed(planar(inputs[1], last)),
        )
        self.given = images, offset, packed(planar(inputs[3], last)) if len(inputs) > 3 else None
        groups, taps, numbers = images.shape[1] // width, rows * columns, tuple(map(int, options))
        spacing = [(numbers[k], numbers[k + 1]) for k in (0, 2, 4)]
        self.convolution = Convolution._make([(rows, columns), *spacing, groups, offset.shape[1] // (2 * taps)])
        self.positions, self.shape = len(offset) * offset.shape[2] * offset.shape[3], (groups, taps, width)
        self.weights = inputs[2].transpose(0, 2, 3, 1).copy().reshape(groups, outputs // groups, taps * width)

    def chunks(self) -> Iterator[tuple[int, int, Any]]:
        """Each range of positions, and its (group, position, tap and channel) matrices, which the next overwrites."""
        (groups, taps, width), dtype = self.shape, self.weights.dtype
        most = CPU_CHUNK_BYTES if self.place.queue is None else GPU_CHUNK_BYTES
        step = max(min(most // (groups * taps * width * dtype.itemsize), self.positions), 1)
        memory = self.place.empty((groups * step * taps * width,), dtype)
        for first in range(0, self.positions, step):
            count = min(step, self.positions - first)
            columns = memory[: groups * count * taps * width].reshape(groups, count, taps, width)
            self.kernels.fill_columns(self.given, self.convolution, first, columns)
            yield first, first + count, columns.reshape(groups, count, taps * width)


def _run(place: Workplace, results: Sequence[Any], inputs: Sequence[Any], options: Options) -> None:
    columns, last = _Columns(place, inputs, options), options[_CHANNELS_LAST]
    pixels = results[0] if last else place.empty(laid_out(results[0].shape, True), results[0].dtype)
    rows = pixels.reshape(columns.positions, *columns.weights.shape[:2])
    for first, end, matrices in columns.chunks():
        rows[first:end] = place.matmul(matrices, columns.weights.transpose(0, 2, 1)).transpose(1, 0, 2)
    if not last:
        results[0][...] = planar(pixels, True)


def _run_gradient(place: Workplace, results: Sequence[Any], inputs: Sequence[Any], options: Options) -> None:
    columns, last, (outputs, width, height, breadth) = (
        _Columns(place, inputs[1:], options),
        options[_CHANNELS_LAST],
        results[2].shape,
    )
    (groups, taps, _), (images, offset, mask), dtype = columns.shape, columns.given, results[0].dtype
    rows = planar(inputs[0], last).transpose(0, 2, 3, 1).copy().reshape(columns.positions, *columns.weights.shape[:2])
    of_input, of_weights = (
        planar(place.empty(laid_out(images.shape, True), dtype), True),
        place.empty(columns.weights.shape, dtype),
    )
    of_input[...] = of_weights[...] = 0
    found = of_input, place.empty(offset.shape, dtype), None if mask is None else place.empty(mask.shape, dtype)
    for first, end, matrices in columns.chunks():
        of_weights = of_weights + place.matmul(rows[first:end].transpose(1, 2, 0), matrices)
        of_columns = columns.kernels.packed(place.matmul(rows[first:end].transpose(1, 0, 2), columns.weights))
        columns.kernels.spread_columns(
            columns.given, columns.convolution, first, of_columns.reshape(groups, end - first, taps, width), found
        )
    results[2][...] = planar(of_weights.reshape(outputs, height, breadth, width), True)
    for result, gradient in zip((*results[:2], *results[3:]), found, strict=False):
        planar(result, last)[...] = gradient


_GRADIENT = Primitive(
    "deform_conv2d_backward", lambda shapes, _: [(shape, False) for shape in shapes[1:]], _run_gradient
)
_CONVOLUTION = define(Primitive("deform_conv2d", _results, _run, _GRADIENT))


@on_its_gpu
def deform_conv2d(
    input: Any,
    offset: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = (1, 1),
    padding: Any = (0, 0),
    dilation: Any = (1, 1),
    mask: Any = None,
    *,
    layout: str = "CHW",
    deterministic: bool = False,
) -> Any:
    """Convolve with a kernel whose taps are each moved by a learned offset.

    Every array has a gradient. A tap that is outside the input, or not finite, reads zero.

    Args:
        input: the feature map, of shape (N, C, H, W).
        offset: each tap's shift in y and then x, of shape (N, 2 * offset groups * taps, out height, out width).
        weight: the kernel, of shape (out channels, C / groups, kernel height, kernel width) in either layout.
        bias: a number to add to each output channel, or None.
        stride: the step between outputs, as one number or (y, x).
        padding: the zeros added to each side, as one number or (y, x).
        dilation: the step between the kernel's taps, as one number or (y, x).
        mask: a factor for each tap, of shape (N, offset groups * taps, out height, out width), or None.
        layout: "HWC" puts the channels last in `input`, `offset`, `mask` and the result.
        deterministic: whether the gradient must have the same bits in every run, as in `roi_align`.
    """
    (xp, input, offset, weight, bias, mask), last = (
        library_of(input, offset, weight, bias, mask),
        is_channels_last(layout),
    )
    if not xp.is_float(input):
        raise TypeError(f"input must be floats, got {xp.dtype(input)}; cast it first")
    options = (
        *pair(stride, "stride", 1),
        *pair(padding, "padding", 0),
        *pair(dilation, "dilation", 1),
        last,
        deterministic,
    )
    inputs = xp.reals(input, offset, weight, *([] if mask is None else [mask]))
    result = xp.apply(_CONVOLUTION, inputs, [float(option) for option in options])[0]
    if bias is not None:
        expect_shape("bias", tuple(bias.shape), weight.shape[:1], "weight", weight.shape)
        result = result + xp.cast(bias if last else bias[:, None, None], xp.dtype(result))
    return xp.cast_like(result, input)
