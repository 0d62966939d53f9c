"""Our own JPEG decoder gives Pillow's pixels, and leaves to the CPU whatever it cannot vouch for."""

import collections
import gc
import io as stdio
import random
import re

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

import gpuvision as gv
from gpuvision import cli, io, recipes
from gpuvision._decode import _host, _nvimgcodec
from gpuvision.raw_kernels import _jpeg
from gpuvision.transforms import v2

from .. import fuzz_decoder
from ..emulator.build import sanitizer_environment
from ..jpeg_cases import DAMAGED, any_window
from ..jpeg_writer import SAMPLINGS, segment, write_jpeg
from ..support import assert_close, assert_same_bits, encode, jpeg, noise, photos, picture, pillow_pixels, run_python


@pytest.fixture(autouse=True)
def builtin():
    io.configure_decoder(decoder="builtin")


@pytest.fixture
def gpu(backend):
    if backend.device == "cpu":
        io.configure_decoder(decoder="auto")  # Here these tests hold the CPU's decoders to Pillow on the same files.
    return backend


@pytest.fixture
def left_to_cpu(monkeypatch):
    """The files that a GPU's batch has had decoded on the CPU."""
    seen, decode = [], _host.HostThenUpload.decode

    def watched(self, files, *arguments):
        seen.extend(bytes(files.file_of(row).data) for row in range(len(files)))
        return decode(self, files, *arguments)

    monkeypatch.setattr(_host.HostThenUpload, "decode", watched)
    return seen


def upright(data):
    return np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(stdio.BytesIO(data))).convert("RGB"))


def assert_like_pillow(backend, files, windows=2):
    draw, wholes = random.Random(0), [upright(data) for data in files]
    for turn in range(1 + windows):
        rois = [any_window(draw, *whole.shape[:2]) if turn else (0, 0, *whole.shape[:2]) for whole in wholes]
        images = io.decode(files, roi=rois, device=backend.device)
        for image, whole, (top, left, height, width) in zip(images, wholes, rois, strict=True):
            assert_close(backend.get(image), whole[top : top + height, left : left + width])


@pytest.mark.parametrize("folder", ["imagenet", "exif", "coco/images"])
def test_photos(gpu, left_to_cpu, folder):
    assert_like_pillow(gpu, [path.read_bytes() for path in photos(folder)], windows=1)
    assert not left_to_cpu


def test_sizes_qualities_and_restarts_as_pillow_writes_them(gpu, left_to_cpu):
    draw, files = random.Random(1), []
    for k in range(150):
        size = [draw.choice([1, 2, 3, 4, 5, 8, 16, 17, draw.randint(1, 90)]) for _ in range(2)]
        image = PIL.Image.fromarray(noise(*size, 3, seed=k) // 128 * 255) if k % 5 == 0 else picture(*size, k)
        options = {"quality": draw.choice([1, 30, 75, 95, 100]), "subsampling": k % 3, "optimize": k % 2}
        options |= draw.choice([{}, {"restart_marker_blocks": draw.randint(1, 9)}, {"restart_marker_rows": 1}])
        files.append(encode(image.convert("L") if k % 7 == 0 else image, **options))
    assert_like_pillow(gpu, files)
    assert not left_to_cpu


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_any_sampling_and_tables(gpu, left_to_cpu, sampling):
    draw, files = random.Random(2), []
    for seed in range(14):
        size = [draw.choice([1, 2, 4, 5, 16, 33, draw.randint(1, 70)]) for _ in range(2)]
        files.append(write_jpeg(*size, sampling, seed, draw.choice([0, 0, 1, 3, 999]), draw.choice([3, 60, 700])))
    assert_like_pillow(gpu, files, windows=3)
    assert not left_to_cpu


def test_every_orientation(gpu, left_to_cpu):
    files = []
    for orientation in range(1, 9):
        tags = PIL.Image.Exif()
        tags[0x0112] = orientation
        files.append(jpeg(37, 58, orientation, exif=tags))
    assert_like_pillow(gpu, files, windows=6)
    assert not left_to_cpu


def test_gray_as_it_is_stored(gpu, left_to_cpu):
    data = encode(picture(21, 30).convert("L"))
    for mode in ("UNCHANGED", "GRAY"):
        assert_close(gpu.decode(data, mode=mode), pillow_pixels(data, "L"))
    assert not left_to_cpu


def test_scans_of_many_parts(gpu, left_to_cpu):
    """Flat areas repeat one pattern of bits, and with one table for all, a wrong guess never falls into step."""
    grain, flat = PIL.Image.fromarray(noise(300, 400, 3)), PIL.Image.new("RGB", (3000, 3000), (9, 200, 77))
    files = [encode(grain, quality=100, subsampling=0), encode(grain, quality=98, restart_marker_rows=7), encode(flat)]
    files.append(write_jpeg(200, 200, "444", most_step=2, tables=[(0, 0)] * 3))
    assert min(map(len, files)) > 2 * _jpeg.PART_BYTES
    assert_like_pillow(gpu, files, windows=1)
    assert not left_to_cpu


def test_flat_backgrounds(gpu, left_to_cpu):
    """With optimized tables their bits are all zeros, so only counting from the start tells the blocks apart."""
    files = []
    for k, colour in enumerate(["white", "black", "red"] * 2):
        canvas = PIL.Image.new("RGB", (700, 500), colour)
        canvas.paste(picture(90, 120, k), (301, 203))
        options = {"subsampling": k % 3, "optimize": k % 2, "restart_marker_rows": 9 * (k == 4)}
        files.append(encode(canvas.convert("L") if k == 3 else canvas, **options))
    assert_like_pillow(gpu, files)
    assert not left_to_cpu


def lower_limits(monkeypatch, **limits):
    for name, kernel in _jpeg.KERNELS.items():
        changed = _jpeg.JpegKernel(name)
        changed.source = kernel.source
        for constant, value in limits.items():
            changed.source, count = re.subn(rf"\b{constant} = \d+", f"{constant} = {value}", changed.source)
            assert count == 1
        monkeypatch.setitem(_jpeg.KERNELS, name, changed)


def test_states_that_were_not_tried_are_walked_afterwards(machine, monkeypatch, left_to_cpu):
    lower_limits(monkeypatch, TRIED_SLOTS=1)
    grain = PIL.Image.fromarray(noise(160, 200, 3))
    files = [encode(grain, quality=100), encode(grain, quality=90, restart_marker_rows=1), jpeg(30, 40)]
    for image, data in zip(io.decode(files, device="gpu"), files, strict=True):
        assert_close(image.get(), pillow_pixels(data))
    assert not left_to_cpu


def test_a_scan_that_does_not_settle_soon_goes_to_the_cpu(machine, monkeypatch, left_to_cpu):
    lower_limits(monkeypatch, TRIED_SLOTS=1, MOST_SERIAL_PIECES=0)
    data = write_jpeg(200, 200, "444", most_step=2, tables=[(0, 0)] * 3)
    assert_close(io.decode(data, device="gpu").get(), pillow_pixels(data))
    assert left_to_cpu == [data]


def test_harmless_untidiness_stays_on_the_gpu(gpu, left_to_cpu):
    data, other = write_jpeg(40, 50, interval=2), jpeg(16, 16)
    files = [
        write_jpeg(40, 50, interval=2, padding="0"),
        write_jpeg(40, 50, interval=2, filler=b"\x12\0\xff\0" * 90),
        write_jpeg(40, 50, filler=bytes(500)),
        write_jpeg(40, 50, interval=1, filler=b"\xff\xff"),
        data[:-2] + b"\xff\xd5\xff\xd9",
        data + b"a maker's trailer",
        data + other,
        data[:2] + segment(0xE5, other) + segment(0xFE, b"\xff\xd9") + data[2:],
    ]
    assert_like_pillow(gpu, files)
    assert not left_to_cpu


@pytest.mark.parametrize("name", DAMAGED)
def test_damage_gets_the_verdict_and_pixels_of_the_cpu(gpu, left_to_cpu, name):
    files = [jpeg(20, 20), data := DAMAGED[name], jpeg(30, 9)]
    (images, errors), (expected, refusals) = (
        v2.Identity().batch(io.EncodedBatch(files), device=device, collate="list", on_error="skip")
        for device in (gpu.device, "cpu")
    )
    assert list(map(str, errors)) == list(map(str, refusals))
    for image, pixels in zip(images, expected, strict=True):
        assert_close(gpu.get(image), pixels)
    assert left_to_cpu == [data] * (gpu.device == "gpu")


@pytest.mark.filterwarnings("ignore")
def test_mutated_files_under_the_sanitizers():
    code = """
        import collections, random, warnings
        from tests.fuzz_decoder import fuzz_kernels
        warnings.simplefilter("ignore")
        tally = collections.Counter()
        for seed in range(4):
            fuzz_kernels(random.Random(seed), 100, tally)
        assert 50 < tally["left to the CPU"] < tally["files"] - tally["refused"] - 50, tally
    """
    run_python(code, **sanitizer_environment())


def test_mutated_headers_against_unreadable_pages():
    tally = collections.Counter()
    fuzz_decoder.fuzz_parser(random.Random(0), 20000, tally)
    assert {"CHECKED", "SEQUENTIAL", "UNUSUAL", "HEADER_CUT", "SCAN_CUT", "NO_SIZE"} <= set(tally)


@pytest.mark.parametrize("chain", [recipes.imagenet_train(), recipes.imagenet_eval()], ids=["train", "eval"])
def test_the_loader_gives_the_bits_of_the_cpu(gpu, chain):
    samples = [(str(path), k) for k, path in enumerate([*photos("imagenet")[:28], *photos("exif")])]
    loaders = [gv.data.Loader(samples, chain, 18, shuffle=True, device=device) for device in (gpu.device, "cpu")]
    for (images, labels), (expected, expected_labels) in zip(*loaders, strict=True):
        assert_same_bits(gpu.get(images), expected)
        assert_close(gpu.get(labels), expected_labels)


@pytest.mark.parametrize("count", [1, 40])
def test_one_upload_of_the_files_and_the_same_launches_for_any_batch(machine, tmp_path, count):
    paths = [tmp_path / f"{k}.jpg" for k in range(count)]
    total = sum(path.write_bytes(jpeg(60 + k, 90, k, quality=95)) + 15 & -16 for k, path in enumerate(paths))
    recipes.imagenet_train(16).batch(io.EncodedBatch(paths))
    assert machine.launches == [*_jpeg.KERNELS, "weigh", "resize_rgb"]
    assert machine.uploads[0] == total and len(machine.uploads) == 3 and not machine.decodes


def test_a_batch_of_more_than_2_gib(machine):
    small = jpeg(24, 40)
    large = small[:2] + segment(0xFE, bytes(65533)) * 1100 + small[2:]
    files = [*[large] * 30, jpeg(9, 9, 1)]
    images = io.decode(files, device="gpu")
    assert machine.uploads[0] > 2**31
    assert_close(images[-2].get(), pillow_pixels(small))
    assert_close(images[-1].get(), pillow_pixels(files[-1]))


def test_memory_is_within_the_stated_bound_and_flat(machine, monkeypatch):
    files, peaks, allocate = [jpeg(200, 300, k, quality=95, subsampling=0) for k in range(16)], [0], machine.allocate

    def watched(size, timeline):
        peaks[-1] = max(peaks[-1], machine.bytes_in_use() + size)
        return allocate(size, timeline)

    monkeypatch.setattr(machine, "allocate", watched)
    with gv.data.Loader(files, v2.Resize((8, 8)), 16, prefetch=0) as loader:
        for _ in range(4):
            assert len(list(loader)) == 1
            gc.collect()
            peaks.append(0)
    assert peaks[0] <= 5.5 * sum(map(len, files)) + 8.5 * 16 * 208 * 304 + 60_000 * 16
    assert peaks[3] <= peaks[0] + 16 * 8 * 8 * 3 * 4  # Results wait a while before they are reused.


def test_progressive_files_go_to_nvimagecodec_and_others_to_pillow(machine, left_to_cpu):
    files = [jpeg(20, 30), jpeg(24, 30, progressive=True), encode(picture(9, 9), "PNG")]
    for image, data in zip(io.decode(files, device="gpu"), files, strict=True):
        assert_close(image.get(), pillow_pixels(data))
    assert machine.decodes == [[(24, 30, 3)]] and left_to_cpu == files[2:]
    names = ["the builtin decoder", "nvImageCodec", "Pillow, which decodes it all first, on the CPU"]
    for data, name in zip(files, names, strict=True):
        assert f"with {name}\n" in v2.Identity().explain(io.EncodedImage(data))


@pytest.mark.parametrize("missing", ["library", "_can_load_nvjpeg"])
def test_auto_needs_only_cupy(machine, monkeypatch, capsys, missing):
    io.configure_decoder(decoder="auto")
    monkeypatch.setattr(_nvimgcodec, missing, lambda *_: None if missing == "library" else False)
    files = [jpeg(20, 30), jpeg(24, 30, progressive=True)]
    for image, data in zip(v2.Identity().batch(io.EncodedBatch(files), collate="list"), files, strict=True):
        assert_close(image.get(), pillow_pixels(data))
    assert "jpeg_colour" in machine.launches and not machine.decodes
    assert cli.main(["info"]) == 0 and "the builtin decoder on the GPU (decoder='auto')" in capsys.readouterr().out


def test_choosing_a_decoder(machine, monkeypatch):
    def is_ours(decode, **options):
        machine.launches.clear()
        decode(jpeg(20, 30), device="gpu", **options)
        return "jpeg_colour" in machine.launches

    for decode in (io.decode, io.decode_random_crop):
        assert is_ours(decode) and is_ours(decode, decoder="auto") and not is_ours(decode, decoder="nvimgcodec")
    io.configure_decoder(decoder="nvimgcodec")
    assert not is_ours(io.decode) and is_ours(io.decode, decoder="builtin")
    with pytest.raises(ValueError, match="'auto', 'nvimgcodec' or 'builtin', got 'nvjpeg'"):
        io.configure_decoder(decoder="nvjpeg")


def test_cvcuda_reads_what_it_decodes(machine):
    files = io.EncodedBatch([jpeg(20, 30), jpeg(24, 30, progressive=True), encode(picture(9, 9), "PNG")])
    images = v2.Compose([v2.RandomHorizontalFlip(1)], engine="cvcuda").batch(files, collate="list")
    for image, file in zip(images, files, strict=True):
        assert_close(image.get(), io.decode(file)[:, ::-1])


def test_nvjpeg_is_found_whoever_imported_the_library_first(tmp_path):
    code = "from nvidia import nvimgcodec; from gpuvision._decode import _nvimgcodec; assert _nvimgcodec.has_nvjpeg()"
    run_python(code)
    assert not _nvimgcodec._can_load_nvjpeg(str(tmp_path / "nvimgcodec" / "__init__.py"), 7)
