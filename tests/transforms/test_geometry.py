import itertools

import numpy as np
import pytest

from gpuvision import tv_tensors
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..support import assert_close, noise, require, torchvision_says

DTYPES = ["uint8", "uint16", "float16", "float32", "int64", "float64", "bool", "int8"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", [1, 3, 6])
def test_crop_and_flip(backend, dtype, channels):
    image = noise(21, 34, channels, dtype=dtype)
    assert_close(backend.run(F.horizontal_flip, image), image[:, ::-1])
    assert_close(backend.run(F.vertical_flip, image), image[::-1])
    canvas = np.pad(image, [(60, 60), (60, 60), (0, 0)])
    for top, left, height, width in [(3, 5, 10, 20), (0, 0, 1, 1), (-4, -7, 40, 50), (15, 30, 9, 9), (40, -50, 5, 6)]:
        expected = canvas[60 + top :, 60 + left :][:height, :width]
        assert_close(backend.run(F.crop, image, top, left, height, width), expected)


@pytest.mark.parametrize(("layout", "channels"), [("HWC", 3), ("HWC", 1), ("CHW", 3), ("CHW", 6)])
def test_whole_words_are_read_at_every_alignment(backend, layout, channels):
    for width, left, flips in itertools.product(range(11, 15), range(4), (False, True)):
        pixels = noise(5, width, channels, seed=width)
        stored = np.ascontiguousarray(pixels.transpose(2, 0, 1)) if layout == "CHW" else pixels
        steps = [v2.Pad((-left, 0, 0, 0)), v2.RandomHorizontalFlip(int(flips)), v2.Pad((2, 1, 0, 0))]
        result = backend.get(v2.Compose(steps)(tv_tensors.Image(backend.put(stored), layout=layout)).data)
        expected = np.pad(pixels[:, left:][:, :: -1 if flips else 1], [(1, 0), (2, 0), (0, 0)])
        assert_close(result.transpose(1, 2, 0) if layout == "CHW" else result, expected)


def test_center_crop_rounds_and_pads_as_torchvision_does(backend):
    image = noise(12, 13, 3)
    for size in [*range(4, 19), (5, 20), (21, 6), [7]]:
        assert_close(backend.run(F.center_crop, image, size), torchvision_says("center_crop", image, size))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_pad(backend, mode, dtype):
    image = noise(9, 11, 3, dtype=dtype)
    for padding in [3, [2], (1, 5), (1, 2, 3, 4), (-2, 3, 4, -1), (-6, 0, 4, 0), -2, 0, (10, 8)]:
        expected = torchvision_says("pad", image, padding, padding_mode=mode)
        assert_close(backend.run(F.pad, image, padding, padding_mode=mode), expected)


@pytest.mark.parametrize("fill", [7, 7.9, [7], (1, 2, 3, 4, 5), None])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_fill(backend, fill, dtype):
    image = noise(9, 11, 5, dtype=dtype)
    assert_close(backend.run(F.pad, image, (1, 2, -3, 4), fill), torchvision_says("pad", image, (1, 2, -3, 4), fill))


def test_a_fill_too_wide_for_float_stays_exact(backend):
    assert backend.run(F.pad, noise(2, 2, 1, dtype="int64"), 1, 2**62 + 1)[0, 0, 0] == 2**62 + 1


def test_fill_by_type():
    image = noise(4, 4, 3)
    theirs = require("torchvision.tv_tensors").Image
    for key in (tv_tensors.Image, theirs):
        pad = v2.Pad(1, fill={key: (1, 2, 3), "others": 9})
        assert pad(tv_tensors.Image(image))[0, 0].tolist() == [1, 2, 3]
        assert pad(image)[0, 0].tolist() == [9, 9, 9]


def test_resized_crop(backend):
    image = noise(40, 50, 3)
    for box in [(5, 6, 20, 31), (-3, 30, 20, 31)]:
        expected = torchvision_says("resized_crop", image, *box, (16, 24))
        assert_close(backend.run(F.resized_crop, image, *box, (16, 24)), expected, 1)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "uint16"])
def test_any_strides_and_leading_dimensions(backend, dtype):
    host = noise(2, 3, 41, 60, 4, dtype=dtype)
    array = backend.put(host)
    views = [
        np.s_[...],
        np.s_[0, 0, :, :, :3],
        np.s_[::-1, 1:, ::-1, ::-1],
        np.s_[1, :, 3:, ::2, 2::-1],
        np.s_[0, 0, :, :, 2::-1],
        np.s_[0, 1, :, :, 1:2],
        np.s_[:0],
    ]
    for operation in (lambda x: F.resize(x, (19, 27)), F.horizontal_flip, lambda x: F.pad(x, 3, None, "reflect")):
        for index in views:
            packed = np.ascontiguousarray(host[index])
            result = backend.get(operation(array[index]))
            for frame in np.ndindex(packed.shape[:-3]):
                assert_close(result[frame], backend.get(operation(backend.put(packed[frame]))))
            assert result.shape[:-3] == packed.shape[:-3]
        planar = tv_tensors.Image(backend.put(np.ascontiguousarray(np.moveaxis(host, -1, -3))), layout="CHW")
        assert_close(np.moveaxis(backend.get(operation(planar).data), -3, -1), backend.get(operation(array)))
    assert_close(backend.get(array), host)


def test_odd_host_arrays():
    image = noise(20, 20, 3, dtype="float32")
    expected = F.resize(image, 7)
    misaligned = np.frombuffer(b"\0" + image.tobytes(), np.float32, offset=1).reshape(image.shape)
    for odd in (misaligned, image.astype(">f4"), np.asfortranarray(image)):
        assert_close(F.resize(odd, 7), expected)
    assert_close(F.resize(image[..., 0], 7), expected[..., 0])
    assert_close(F.resize(np.broadcast_to(np.uint8(9), (20, 20, 3)), 7), np.full((7, 7, 3), 9, np.uint8))


def test_sizes():
    image = noise(2, 5, 7, 3)
    assert (F.get_size(image), F.get_image_size(image), F.get_dimensions(image)) == ([5, 7], [7, 5], [3, 5, 7])
    assert F.get_dimensions(tv_tensors.Image(image, layout="CHW")) == [5, 7, 3]
    assert F.get_dimensions(image[0, ..., 0]) == [1, 5, 7]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: F.crop(x, 0, 0, 0, 3), ValueError, "0x3"),
        (lambda x: F.crop(x, 0.5, 0, 2, 3), TypeError, "integer"),
        (lambda x: F.pad(x, (1, 2, 3)), ValueError, "padding"),
        (lambda x: F.pad(x, -3), ValueError, "each side"),
        (lambda x: F.pad(x, 1, (1, 2)), ValueError, "2 values but the image has 3 channels"),
        (lambda x: F.pad(x, 1, 300), ValueError, "does not fit uint8"),
        (lambda x: F.pad(x, 5, None, "reflect"), ValueError, "mirror"),
        (lambda x: F.pad(x, 1, None, "wrap"), ValueError, "padding_mode"),
        (lambda x: v2.RandomCrop(9)(x), ValueError, "pad_if_needed"),
        (lambda x: F.hflip(x.transpose(2, 0, 1)), ValueError, r"tv_tensors.Image\(x, layout="),
        (lambda x: F.hflip(x.astype(complex)), TypeError, "unsupported dtype"),
        (lambda x: F.hflip(x[:0]), ValueError, "pixels"),
        (lambda x: F.hflip(x[0, 0]), ValueError, "height"),
        (lambda x: F.hflip("cat.jpg"), TypeError, "EncodedImage"),
        (lambda x: F.hflip(x, device="tpu"), ValueError, "unknown device"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(noise(5, 6, 3))
