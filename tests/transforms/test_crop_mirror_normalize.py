import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io, tv_tensors
from gpuvision.raw_kernels import _jpeg
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..support import assert_close, jpeg, noise, require

STATISTICS = {"mean": [123.7, 116.3, 103.5], "std": [58.4, 57.1, 57.4]}


def dali_says(image, dtype="float32", **arguments):
    dali = require("nvidia.dali")
    kind = {"float32": "FLOAT", "float16": "FLOAT16", "uint8": "UINT8", "int8": "INT8"}[dtype]

    @dali.pipeline_def(batch_size=1, num_threads=1, device_id=None)
    def pipeline():
        source = dali.fn.external_source(lambda: [image], layout="HWC")
        return dali.fn.crop_mirror_normalize(source, dtype=getattr(dali.types, kind), **arguments)

    return np.array(pipeline().run()[0][0])


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"crop": (16, 20), **STATISTICS},
        {"crop": (20, 27), "mirror": 1, "output_layout": "HWC", **STATISTICS},
        {"crop": (20, 27), "rounding": "truncate"},
        {"crop": (11, 20), "crop_pos_x": 0.35, "crop_pos_y": 1.0, "scale": 0.5, "shift": -3.0, **STATISTICS},
        {"crop": (8, 8), "pad_output": True, "output_layout": "HWC", "shift": 1.0, **STATISTICS},
        {"crop": (30, 35), "out_of_bounds_policy": "pad", "fill_values": [1.0, 2.0, 3.0], "mirror": 1, **STATISTICS},
        {
            "crop": (30, 9),
            "out_of_bounds_policy": "pad",
            "fill_values": [7.0],
            "pad_output": True,
            "rounding": "truncate",
        },
        {"crop": (30, 9), "out_of_bounds_policy": "trim_to_shape", "crop_pos_x": 0.1},
        {"dtype": "float16", **STATISTICS},
        {"dtype": "int8", "mean": [100.0], "std": [0.5]},
        {"dtype": "uint8", "mean": [30.0], "std": [3.0]},
    ],
)
def test_is_dalis(backend, arguments):
    image = noise(21, 30, 3)
    tolerance = {"float32": 1e-4, "float16": 2e-3}.get(arguments.get("dtype", "float32"), 0)
    assert_close(
        backend.get(F.crop_mirror_normalize(backend.put(image), **arguments)), dali_says(image, **arguments), tolerance
    )


def test_per_sample_arguments_in_one_launch(backend):
    each = {"mirror": [1, 0, 1], "crop_pos_x": np.array([0, 0.5, 1]), "crop_pos_y": [1.0, 0.25, 0.0]}
    ragged, stack = [noise(20 + i, 30 - i, 3, seed=i) for i in range(3)], noise(3, 20, 30, 3)
    for images, given in ((ragged, [backend.put(image) for image in ragged]), (stack, backend.put(stack))):
        results = [F.crop_mirror_normalize(given, crop=12, **each, **STATISTICS)]
        assert not backend.machine or backend.machine.launches == ["crop_rgb"]
        transform = v2.CropMirrorNormalize(12, **each, **STATISTICS)
        results += [transform.batch(given), *([transform(given)] if images is stack else [])]
        for i, image in enumerate(images):
            own = {
                name: type(values[i])(values[i]) if name == "mirror" else float(values[i])
                for name, values in each.items()
            }
            for result in results:
                assert_close(backend.get(result)[i], dali_says(image, crop=(12, 12), **own, **STATISTICS), 1e-4)
        if backend.machine:
            backend.machine.launches.clear()
    assert [x.shape for x in F.crop_mirror_normalize(ragged)] == [(3, 20, 30), (3, 21, 29), (3, 22, 28)]


def test_the_class_flips_a_coin_for_each_sample():
    gv.manual_seed(0)
    stack, coin = np.tile(np.array([1, 0], np.uint8)[:, None], (400, 1, 1, 1)), v2.CropMirrorNormalize(mirror=0.25)
    for result in (coin(stack), coin.batch(stack)):
        assert 0.18 < result[:, 0, 0, 1].mean() < 0.32
    assert coin(tv_tensors.Video(stack)).data[:, 0, 0, 1].std() == 0
    anywhere = v2.CropMirrorNormalize(1, crop_pos_x="random").batch([np.arange(5, dtype=np.uint8)[None]] * 100)
    assert set(anywhere.ravel()) == {0, 1, 2, 3, 4}


def test_input_layout_and_fusion(machine):
    image = noise(9, 12, 3)
    planar = image.transpose(2, 0, 1)
    assert_close(F.crop_mirror_normalize(planar, input_layout="CHW", output_layout="HWC"), image.astype(np.float32))
    reads_planar = v2.CropMirrorNormalize(input_layout="CHW", output_layout="HWC")
    for result in (reads_planar(planar), reads_planar.batch([planar])[0], reads_planar.batch(planar[None])[0]):
        assert_close(result, image.astype(np.float32))
    chain = v2.Compose([v2.Resize(20), v2.CropMirrorNormalize(16, mirror="random", **STATISTICS)])
    assert chain.batch([io.EncodedImage(jpeg(40, 50))] * 2, to="cupy").shape == (2, 3, 16, 16)
    assert machine.launches == [*_jpeg.KERNELS, "weigh", "resize_rgb"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"crop": 12}, "sample 1: crop .* larger than the 9x9"),
        ({"mirror": [1, 0, 1]}, "3 values for 2 samples"),
        ({"mean": [1, 2]}, "sample 0: mean has 2"),
        ({"crop": 4, "crop_pos_x": 2}, "between 0 and 1"),
        ({"std": 0}, "zero"),
        ({"rounding": "up"}, "rounding"),
        ({"collate": "stack"}, "cannot stack"),
    ],
)
def test_bad_input(arguments, words):
    with pytest.raises(ValueError, match=words):
        F.crop_mirror_normalize([noise(20, 20, 3), noise(9, 9, 3)], **arguments)
