"""The CV-CUDA engine is within a level of the CPU back end for each step: on its double here, and itself on a GPU."""

import random
import sys

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import cli, io, recipes, tv_tensors
from gpuvision._base import _engines
from gpuvision.interop import convert
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..conftest import BACKENDS
from ..emulator import cvcuda_double
from ..random_steps import Steps, random_step
from ..support import MEAN, STD, assert_close, jpeg, noise, picture, require, run_python, train_chain

on_gpus = pytest.mark.parametrize("backend", [name for name in BACKENDS if name in ("emulated", "gpu")], indirect=True)
SIZES = [(41, 67), (90, 33), (24, 25)]


@pytest.fixture(autouse=True)
def installed():
    if cvcuda_double.module() is None:
        require("cvcuda")


def on_cvcuda(*steps):
    return v2.Compose(steps, engine="cvcuda")


def level(dtype):
    return 1e-4 if "float" in str(dtype) else 1


ANY = ["uint8", "uint16", "float32"]
STEPS = [
    *[
        ("tvresize", v2.Resize((30, 50), mode, antialias=aa), ANY)
        for mode in ("nearest", "bilinear")
        for aa in (True, False)
    ],
    *[
        ("tvresize", v2.RandomResizedCrop((30, 50), interpolation="bicubic", antialias=aa), ANY[1:])
        for aa in (True, False)
    ],
    *[("copymakeborder", v2.Pad((1, 5, 9, 2), 1, mode), ANY) for mode in ("constant", "edge", "reflect", "symmetric")],
    ("copymakeborder", v2.RandomZoomOut(1, (1.5, 2), 1), ANY),
    ("flip", v2.RandomChoice([v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1)]), ANY),
    ("gaussian", v2.GaussianBlur((3, 11), (0.5, 3)), ANY),
    ("warp_affine", v2.RandomAffine(50, (0.2, 0.1), (0.5, 2), 9, "bilinear", None), ["uint8", "float32"]),
    ("warp_affine", v2.RandomRotation(50, "bilinear", expand=True, fill=None), ["uint8", "float32"]),
    ("warp_perspective", v2.RandomPerspective(0.6, 1, fill=None), ["uint8", "float32"]),
    ("brightness_contrast", v2.ColorJitter(brightness=0.9), ["uint8"]),
    ("brightness_contrast", v2.ColorJitter(contrast=0.9), ["uint8"]),
    ("color_twist", v2.ColorJitter(saturation=(0, 2.8)), ["uint8"]),
    *[("adjust_hue", v2.ColorJitter(hue=(hue, hue)), ["uint8", "float32"]) for hue in (-0.3, 0.2)],
    ("crop_flip_normalize_reformat", v2.CropMirrorNormalize((9, 20), 0.5, 300, 0.5, crop_pos_x="random"), ANY),
]


@on_gpus
@pytest.mark.parametrize(("operator", "step", "dtypes"), STEPS, ids=[f"{k}-{s[0]}" for k, s in enumerate(STEPS)])
def test_each_operator_takes_a_ragged_batch_in_one_call(backend, operator, step, dtypes):
    is_colour = isinstance(step, v2.ColorJitter)
    for dtype in dtypes:
        for channels in (3,) if is_colour else (1, 3, 4):
            images = [noise(*size, channels, dtype=dtype, seed=seed) for seed, size in enumerate(SIZES)]
            collate = "stack" if "reformat" in operator else "list"
            assert f"CV-CUDA {operator}" in on_cvcuda(step).explain(images[0])
            results = on_cvcuda(step).batch([backend.put(image) for image in images], seed=1, collate=collate)
            for result, expected in zip(results, step.batch(images, seed=1, collate=collate), strict=True):
                assert_close(backend.get(result), expected, level(expected.dtype))
            if backend.machine:
                assert [name for name in backend.machine.launches if name not in ("gather", "measure")] == [operator]
                backend.machine.launches.clear()


@on_gpus
def test_fills_by_channel_and_nearest_warps(backend):
    image = noise(41, 67, 3)
    for step in (
        v2.Pad(2, (1, 2, 3)),
        v2.RandomRotation((17, 17), fill=(1, 2, 3)),
        v2.RandomRotation((90, 90), expand=True),
    ):
        assert "CV-CUDA" in on_cvcuda(step).explain(image)
        assert (backend.run(on_cvcuda(step), image) != step(image)).mean() < 2e-3  # ties


@on_gpus
def test_colours_are_nearly_always_identical(backend):
    image = np.asarray(picture(60, 80))
    for step in (v2.ColorJitter(brightness=(1.37, 1.37)), v2.ColorJitter(contrast=(0.41, 0.41))):
        assert (backend.run(on_cvcuda(step), image) != step(image)).mean() < 0.02


@on_gpus
@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize("collate", ["stack", "list"])
def test_the_train_chain_from_files(backend, layout, collate):
    turned = PIL.Image.Exif()
    turned[0x0112] = 6
    files = [jpeg(*size, seed) for seed, size in enumerate(SIZES * 2)] + [jpeg(30, 50, exif=turned)]
    options = {"seed": 0, "layout": layout, "collate": collate}
    results = on_cvcuda(train_chain(28)).batch([io.EncodedImage(data) for data in files], **options)
    expected = train_chain(28).batch([backend.decode(data) for data in files], **options)
    for result, wanted in zip(results, expected, strict=True):
        assert_close(backend.get(result), wanted, 1.001 / 255 / min(STD))


def test_the_train_chain_is_two_calls_on_the_decoded_windows_and_nothing_waits(machine):
    io.configure_decoder(decoder="nvimgcodec")  # Its pixels are packed, as CV-CUDA needs.
    batch = on_cvcuda(train_chain(28)).batch([io.EncodedImage(jpeg(60, 80))] * 9, layout="CHW", seed=0)
    assert machine.launches == ["tvresize", "crop_flip_normalize_reformat"]
    assert (len(machine.uploads), machine.host_waits) == (1, 0)
    assert machine.bytes_in_use() <= batch.nbytes + 1.3 * 9 * 60 * 80 * 3


@on_gpus
@pytest.mark.parametrize("seed", range(6))
def test_random_chains_equal_their_steps_and_each_step_is_within_a_level(backend, seed):
    draw = random.Random(seed)
    for _ in range(25):
        shape = [*draw.choice([(), (2,)]), draw.randint(1, 50), draw.randint(1, 50), draw.choice([1, 2, 3, 3, 4])]
        host = noise(*shape, dtype=draw.choice(["uint8", "uint8", "float32", "int32"]), seed=seed)
        planar = np.ascontiguousarray(np.moveaxis(host, -1, -3))
        first = image = draw.choice(
            [tv_tensors.Image(backend.put(host)), tv_tensors.Image(backend.put(planar), layout="CHW")]
        )
        steps = []
        for _ in range(draw.randint(1, 6)):
            step = random_step(draw, image)
            if step[0] in (F.normalize, F.to_dtype):  # The last ones are folded together, which rounds less often.
                continue
            expected = Steps([step])(tv_tensors.Image(backend.get(image.data), layout=image.layout)).data
            image, steps = on_cvcuda(Steps([step]))(image), [*steps, step]
            is_nearest_warp = step[0] in (F.rotate, F.affine) and "nearest" in step
            if not is_nearest_warp and not any(isinstance(part, v2.ColorJitter) for part in step):  # ties; four steps
                scale = np.nanmax(abs(expected), initial=1) if expected.dtype.kind == "f" else 1
                assert_close(backend.get(image.data), expected, level(expected.dtype) * scale)
        assert_close(backend.get(on_cvcuda(Steps(steps))(first).data), backend.get(image.data), 1e-6)


@on_gpus
def test_samples_that_took_different_branches(backend):
    files = [io.EncodedImage(jpeg(*size, seed)) for seed, size in enumerate(SIZES * 3)]
    chain = recipes.simclr(32)
    for result, expected in zip(
        on_cvcuda(chain).batch(files, seed=0), chain.batch(files, seed=0, device="gpu"), strict=True
    ):
        assert abs(backend.get(result) - backend.get(expected)).mean() < 1 / 255 / min(STD)


def test_explain_says_who_runs_each_step_and_why(machine):
    steps = [
        v2.Resize(40, "bicubic"),
        v2.CenterCrop(30),
        v2.GaussianBlur(3, 1),
        v2.ColorJitter(hue=0.1),
        v2.RandomEqualize(1),
    ]
    steps += [
        v2.RandomRotation((9, 9), "bilinear"),
        v2.ToDtype("float32", True),
        v2.ColorJitter(0.1),
        v2.Normalize(MEAN, STD),
    ]
    text = on_cvcuda(*steps).explain(io.EncodedImage(jpeg(60, 60)))
    for part in (
        "(cubic): fused kernels (it does not clamp between the passes",
        "neither engine (it is a view)",
        "gaussian blur: CV-CUDA gaussian",
        "hue: CV-CUDA adjust_hue (if the batch shares one factor",
        "equalize: fused kernels (it has no such operator)",
        "rotation: fused kernels (its ragged batches cannot fade",
        "brightness: fused kernels (it does not clamp and round float32",
        "normalize: CV-CUDA crop_flip_normalize_reformat",
        "stage 2 (CV-CUDA gaussian): gaussian blur",
    ):
        assert part in text, text
    assert "it does not take 2 channels" in on_cvcuda(v2.Resize(3)).explain(noise(9, 9, 2))
    assert "it does not take int32" in on_cvcuda(v2.Resize(3)).explain(noise(9, 9, 3, dtype="int32"))


def test_a_hue_for_each_sample_runs_on_our_kernels(machine):
    on_cvcuda(v2.ColorJitter(hue=0.3)).batch([convert(noise(9, 9, 3), "cupy")] * 3)
    assert machine.launches == ["gather"]


def test_set_engine_and_the_table_of_auto(machine, monkeypatch):
    def launches(call):
        machine.launches.clear()
        call(convert(noise(9, 9, 3), "cupy"))
        return machine.launches[:]

    chain = [v2.Resize(5), v2.Pad(1)]
    assert launches(v2.Compose(chain)) == ["resample"]
    gv.set_engine("cvcuda")
    assert (
        gv.get_engine() == "cvcuda"
        and launches(F.hflip) == ["flip"]
        and isinstance(F.hflip(noise(2, 2, 3)), np.ndarray)
    )
    assert launches(v2.Compose(chain)) == ["tvresize", "copymakeborder"]
    assert launches(v2.Compose(chain, engine="fused")) == ["resample"]
    assert launches(v2.Compose(chain, engine="auto")) == ["resample"]


@on_gpus
def test_its_tensors_are_inputs(backend):
    cvcuda, pixels = _engines.cvcuda(), noise(2, 5, 7, 9)
    for layout, host, axis in (("NCHW", pixels, -1), ("HWC", pixels[0, ..., :3].copy(), 1)):
        assert_close(backend.get(F.hflip(cvcuda.as_tensor(backend.put(host), layout))), np.flip(host, axis))
    batch = v2.CenterCrop(3).batch(cvcuda.as_tensor(backend.put(pixels), "NCHW"))
    assert_close(backend.get(batch), pixels[..., 2:5, 3:6])


def test_nvimgcodec_images_are_inputs():
    codec, data = require("nvidia.nvimgcodec"), jpeg(20, 30)
    decoder = codec.Decoder(
        device_id=codec.NVIMGCODEC_DEVICE_CPU_ONLY, backends=[codec.Backend(codec.BackendKind.CPU_ONLY)]
    )
    image = decoder.decode(data)
    assert_close(v2.CenterCrop(9).batch([image, image])[1], F.center_crop(io.decode(data), 9))
    planar = codec.as_image(noise(3, 20, 30), sample_format=codec.SampleFormat.P_RGB)
    assert_close(F.hflip(planar), noise(3, 20, 30)[..., ::-1])


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("gaussian", lambda found: {**found, "kernel_size": (found["kernel_size"][0][:, ::-1], "NC")}),
        ("copymakeborder", lambda found: {"top": found["left"], "left": found["top"]}),
        ("flip", lambda found: {"flipCode": (1 - found["flipCode"][0], "NC")}),
        ("flip", lambda found: {"flip_code": found["flipCode"]}),
        ("gaussian", lambda found: {**found, "sigma": (found["sigma"][0].astype("f4"), "NC")}),
    ],
)
def test_selfcheck_on_the_double_catches_planted_mistakes(machine, monkeypatch, capsys, name, change):
    from gpuvision._backends.cvcuda import _calls as _cvcuda

    correct = _cvcuda._parameters
    monkeypatch.setattr(
        _cvcuda, "_parameters", lambda op, *rest: change(correct(op, *rest)) if op.name == name else correct(op, *rest)
    )
    assert cli.main(["selfcheck", "--only", "cvcuda"]) == 1 and f"FAIL  CV-CUDA {name}" in capsys.readouterr().out


def test_bad_engines(monkeypatch):
    for build, words in [
        (lambda: v2.Compose([abs], engine="opencv"), "unknown engine"),
        (lambda: gv.set_engine(None), "unknown engine"),
        (lambda: v2.Compose([on_cvcuda(abs)], engine="fused"), "one engine"),
        (lambda: v2.Compose([abs], engine="cvcuda", device="cpu"), "cpu"),
    ]:
        with pytest.raises(ValueError, match=words):
            build()
    monkeypatch.setitem(sys.modules, "cvcuda", None)
    with pytest.raises(RuntimeError, match="cu12 or cu13 extra"):
        on_cvcuda(v2.Resize(3)).batch([noise(4, 4, 3)], on_error="skip")


def test_it_is_imported_only_when_used_and_without_a_driver_says_so():
    code = """
        import sys, numpy, gpuvision as gv
        from gpuvision.transforms import v2
        chain = v2.Compose([v2.Resize(3)], engine="cvcuda")
        assert "cvcuda" not in sys.modules
        chain(numpy.zeros((4, 4, 3), "u1"))
    """
    last = run_python(code, check=False, CUDA_VISIBLE_DEVICES="").stderr.splitlines()[-1]
    assert last.startswith("RuntimeError") and "NVIDIA driver" in last
