"""Decoding at once. It is a chain of at most one crop, so it runs as any other chain does."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base._devices import parse_device
from .._base._random import rng, sample_streams
from .._decode._choice import check_installed
from .._decode._encoded import EncodedImage, options_of
from .._decode._modes import ImageReadMode, parse_mode
from .._decode._options import DecoderOptions
from .._plan._steps import Crop
from .._record._extents import draw_crop, whole_number
from .._record._group import Group
from .._record._input_batch import InputBatch
from .._record._pending import Pending, lift
from .._run._call import Call
from .._run._collate import start_collating
from .._run._failures import Failures
from .._run._splitting import for_each_group
from ..interop._eager import eager
from ..interop._framework import framework_named
from ..tv_tensors import Mask
from ..tv_tensors._targets import unread_file


def configure_decoder(
    *,
    decoder: str | None = None,
    hw_decoder_load: float | None = None,
    hybrid_huffman_threshold: int | None = None,
    preallocate_width_hint: int | None = None,
    preallocate_height_hint: int | None = None,
) -> None:
    """Choose and tune the GPU's JPEG decoder, for the whole process. An option that you leave out stays as it is.

    Args:
        decoder: "builtin" is gpuvision's own, which gives exactly Pillow's pixels and needs only CuPy. "nvimgcodec" is
            NVIDIA's. The default, "auto", is the first that works. Progressive JPEGs go to NVIDIA's in any case. The
            other options are for NVIDIA's.
        hw_decoder_load: the share of each batch that goes to the card's JPEG engine, if it has one. It starts at 0.65.
        hybrid_huffman_threshold: regions of more pixels than this are Huffman-decoded on the GPU, and not on CPU
            threads. It starts at 1,000,000.
        preallocate_width_hint: the width of the largest image that you expect, so that the JPEG engine need not grow
            its buffers later.
        preallocate_height_hint: the same, for the height.
    """
    options = DecoderOptions.default.but(
        decoder=decoder,
        hw_decoder_load=hw_decoder_load,
        hybrid_huffman_threshold=hybrid_huffman_threshold,
        preallocate_width_hint=preallocate_width_hint,
        preallocate_height_hint=preallocate_height_hint,
    )
    check_installed(options)
    DecoderOptions.default = options


@eager
def decode(
    data: Any,
    *,
    roi: Sequence[Any] | None = None,
    mode: str | ImageReadMode | None = None,
    apply_exif_orientation: bool | None = None,
    device: Any = "cpu",
    to: str | None = None,
    allow_truncated: bool | None = None,
    background: Any = None,
    **decoder_options: Any,
) -> Any:
    """Decode a file into an array, or a list of files into a list.

    An `EncodedImage` keeps its own mode and other options, unless you give them here.

    Args:
        data: a path, bytes or an `EncodedImage`, or a list of them.
        roi: the (top, left, height, width) to decode, in displayed pixels; for a list, one for all or one for each.
        mode: "RGB", "GRAY", "GRAY_ALPHA", "RGBA", or "UNCHANGED" for the stored samples. By default it is "RGB".
        apply_exif_orientation: whether to turn the image upright, as it does by default.
        device: "cpu" or a GPU. On a GPU a list is decoded as one batch.
        to: the framework of the result, in its usual layout. By default it is HWC, in NumPy or CuPy.
        allow_truncated: whether a file that is cut short gives what is there. Otherwise it is an error.
        background: the colour that transparency is blended onto: a name such as "white", a level of gray, or (red,
            green, blue). By default transparency is dropped, which shows whatever colour a clear pixel stores.
        **decoder_options: arguments of `configure_decoder`, for this call only.

    Examples:
        >>> from gpuvision import io
        >>> io.decode("cat.jpg").shape
        (300, 400, 3)
        >>> [window.shape for window in io.decode(["cat.jpg", "dog.jpg"], roi=(10, 20, 100, 50), mode="GRAY")]
        [(100, 50, 1), (100, 50, 1)]
    """
    count = len(data) if isinstance(data, list | tuple) else 1
    one_each = roi is not None and any(entry is None or np.ndim(entry) > 0 for entry in roi)
    windows = list(roi) if roi is not None and one_each else [roi] * count
    if len(windows) != count:
        raise ValueError(f"got {len(windows)} regions for {count} images; give one roi, or one for each")
    return decode_windows(
        data,
        lambda image, position: _checked_window(windows[position], image),
        mode,
        apply_exif_orientation,
        device,
        to,
        decoder_options,
        allow_truncated,
        background,
    )


@eager
def decode_random_crop(
    data: Any,
    random_area: Sequence[float] = (0.08, 1.0),
    random_aspect_ratio: Sequence[float] = (3 / 4, 4 / 3),
    num_attempts: int = 10,
    *,
    seed: int | None = None,
    epoch: int = 0,
    indices: Sequence[int] | None = None,
    mode: str | ImageReadMode | None = None,
    apply_exif_orientation: bool | None = None,
    device: Any = "cpu",
    to: str | None = None,
    allow_truncated: bool | None = None,
    background: Any = None,
    **decoder_options: Any,
) -> Any:
    """Decode only a random region of each image, as DALI's `decoders.image_random_crop` does.

    Args:
        data: a path, bytes or an `EncodedImage`, or a list of them.
        random_area: a (low, high) range for the region's share of the area.
        random_aspect_ratio: a (low, high) range for its width divided by its height. The logarithm is chosen uniformly.
        num_attempts: the number of regions to try. If none fits, the result is the largest centre crop of an allowed
            ratio.
        seed: a region depends on the seed, the epoch and the image's index. With no seed, each call takes a fresh one.
        epoch: change it to get other regions from the same seed.
        indices: each image's index in your data set. The default is `range(N)`.
        mode: the channels: "RGB", "GRAY", "GRAY_ALPHA", "RGBA", or "UNCHANGED" for the stored values. An
            `ImageReadMode` works too.
        apply_exif_orientation: whether to turn the image upright as its EXIF tag says.
        device: "cpu", "gpu" or a GPU such as "cuda:1".
        to: the framework of the result: "torch", "numpy", "cupy", "jax" or "tensorflow". Images come in its usual
            layout.
        allow_truncated: whether a file that is cut short gives what is there. Otherwise it is an error.
        background: the colour that transparency is blended onto: a name such as "white", a level of gray, or (red,
            green, blue). By default transparency is dropped, which shows whatever colour a clear pixel stores.
        **decoder_options: arguments of `configure_decoder`, for this call only.
    """
    for name, bounds in (("random_area", random_area), ("random_aspect_ratio", random_aspect_ratio)):
        if len(bounds) != 2 or not 0 < bounds[0] <= bounds[1] < float("inf"):
            raise ValueError(f"{name} must be (low, high) with 0 < low <= high, got {bounds}")
    if random_area[1] > 1 or operator.index(num_attempts) < 1:
        raise ValueError(
            f"random_area must be at most 1 and num_attempts at least 1, got {random_area} and {num_attempts}"
        )
    streams = sample_streams(len(data) if isinstance(data, list | tuple) else 1, seed, epoch, indices)

    def window(image: Pending, position: int) -> Crop:
        size = image.height, image.width
        return Crop(*draw_crop(streams[position], *size, random_area, random_aspect_ratio, num_attempts))

    return decode_windows(
        data, window, mode, apply_exif_orientation, device, to, decoder_options, allow_truncated, background
    )


def decode_windows(
    data: Any,
    window: Callable[[Pending, int], Crop | None],
    mode: str | ImageReadMode | None,
    apply_exif_orientation: bool | None,
    device: Any,
    to: str | None,
    decoder_options: dict[str, Any],
    allow_truncated: bool | None = None,
    background: Any = None,
) -> Any:
    options = {"mode": mode, "apply_exif_orientation": apply_exif_orientation, "allow_truncated": allow_truncated}
    options["background"] = background
    options = {name: value for name, value in options.items() if value is not None}
    parse_mode(options.get("mode", "RGB"))
    parse_device(device)
    call = Call(device)
    call.to = None if to is None else framework_named(to)
    if decoder_options:
        call.decoder = DecoderOptions.default.but(**decoder_options)
        check_installed(call.decoder)
    is_list = isinstance(data, list | tuple)
    items, stream = data if is_list else [data], rng()
    singles = [
        Group([item], None, stream, row) for item, row in zip(items, np.arange(len(items))[:, None], strict=True)
    ]
    if is_list:
        call.failures = Failures(range(len(items)))

    def as_file(single: Group) -> None:
        single.leaves[0] = _with_options(single.leaves[0], options)

    def crop_window(single: Group) -> None:
        row = single.rows.item()
        image = lift(files[row])
        crop = window(image, row)
        single.leaves[0], single.images = image if crop is None else image.moved(crop, crop.height, crop.width), [0]

    for_each_group(as_file, singles, call)
    with call.reading():
        given = InputBatch([[single.leaves[0] for single in singles]]).with_files_read()
    for row in sorted(given.errors):
        call.failures.fail(singles[row], given.errors[row])
    files = given.trees()
    images = start_collating(for_each_group(crop_window, singles, call), call).finish().batch or []
    return images if is_list else images[0]


def _checked_window(roi: Any, image: Pending) -> Crop | None:
    if roi is None:
        return None
    if len(roi) != 4:
        raise ValueError(f"roi must be (top, left, height, width), got {roi}")
    top, left, height, width = crop = Crop(*(whole_number(value, "roi") for value in roi))
    if not (0 <= top < top + height <= image.height and 0 <= left < left + width <= image.width):
        raise ValueError(
            f"roi {tuple(crop)} is empty or leaves the {image.height}x{image.width} image; "
            "it is (top, left, height, width) in displayed pixels"
        )
    return crop


def _with_options(item: Any, options: dict[str, Any]) -> EncodedImage:
    """An `EncodedImage` keeps those of its own that are not given. A mask's file is read as it is stored."""
    if isinstance(item, Mask) and (file := unread_file(item)) is not None:
        item, options = file, {"mode": "UNCHANGED", **options}
    if not isinstance(item, EncodedImage):
        return EncodedImage(item, **options)
    return EncodedImage(item, **options_of(item) | options) if options else item
