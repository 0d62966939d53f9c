import io as stdio
import pickle
import random
import threading

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

import gpuvision as gv
from gpuvision import io
from gpuvision._decode import _nvimgcodec
from gpuvision.transforms import v2

from ..jpeg_cases import cut, upright
from ..support import assert_close, encode, jpeg, noise, photos, picture, pillow_pixels, run_python

KINDS = {
    "4:4:4": {"subsampling": 0},
    "4:2:2": {"subsampling": 1},
    "4:2:0": {"subsampling": 2},
    "progressive": {"progressive": True},
    "restart markers": {"restart_marker_blocks": 3},
    "stored as RGB": {"keep_rgb": True},
}


def random_window(draw, height, width):
    top, left = draw.choice([0, draw.randrange(height)]), draw.choice([0, draw.randrange(width)])
    rows, columns = (draw.choice([1, room, draw.randint(1, room)]) for room in (height - top, width - left))
    return top, left, rows, columns


def oriented(orientation, format="JPEG"):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    return encode(picture(45, 70), format, exif=exif)


@pytest.mark.parametrize("kind", KINDS)
def test_cpu_windows_are_pillows(decoder, kind):
    draw = random.Random(kind)
    for size in [(67, 91), (64, 48), (3, 5), (1, 1), (17, 2)]:
        data = encode(PIL.Image.fromarray(noise(*size, 3)), **KINDS[kind])
        whole = pillow_pixels(data)
        assert_close(io.decode(data), whole)
        for window in [random_window(draw, *size) for _ in range(80)]:
            assert_close(io.decode(data, roi=window), cut(whole, window))


def test_every_narrow_window_of_a_subsampled_file():
    data = encode(PIL.Image.fromarray(noise(35, 53, 3)), subsampling=2)
    whole = pillow_pixels(data)
    windows = [(x % 33, x, 2, width) for width in (1, 2, 3) for x in range(54 - width)]
    for window, result in zip(windows, io.decode([data] * len(windows), roi=windows), strict=True):
        assert_close(result, cut(whole, window))


@pytest.mark.parametrize("kind", KINDS)
def test_a_window_is_that_part_of_the_whole(backend, kind):
    data, draw = jpeg(67, 91, **KINDS[kind]), random.Random(0)
    whole, windows = backend.decode(data, hw_decoder_load=0), [random_window(draw, 67, 91) for _ in range(30)]
    results = io.decode([data] * 30, roi=windows, device=backend.device, hw_decoder_load=0)
    for window, result in zip(windows, results, strict=True):
        assert_close(backend.get(result), cut(whole, window))


def test_photos_are_pillows(decoder):
    draw = random.Random(0)
    for path in [*photos("imagenet"), *photos("exif")]:
        whole = upright(path.read_bytes())
        window = random_window(draw, *whole.shape[:2])
        assert_close(io.decode(path, roi=window), cut(whole, window))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_orientation(decoder, orientation, format):
    data = oriented(orientation, format)
    expected, image = upright(data), io.EncodedImage(data)
    assert (image.height, image.width) == expected.shape[:2]
    assert_close(io.decode(data, roi=(3, 7, 20, 31)), cut(expected, (3, 7, 20, 31)))
    assert_close(v2.Resize(20)(image), v2.Resize(20)(expected))
    assert_close(io.decode(data, apply_exif_orientation=False), pillow_pixels(oriented(1, format)))


def test_orientation_on_every_back_end(backend):
    for orientation, turn in {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}.items():
        data = oriented(orientation)
        stored = PIL.Image.fromarray(backend.decode(data, apply_exif_orientation=False))
        assert_close(backend.decode(data, roi=(3, 7, 20, 31)), cut(np.asarray(stored.transpose(turn)), (3, 7, 20, 31)))


def test_mixed_formats_and_modes_in_one_batch(backend):
    image = picture(30, 40)
    files = [
        encode(image.convert("CMYK")),
        encode(image, "PNG"),
        encode(image, "GIF"),
        encode(image.convert("LA"), "PNG"),
    ]
    ordinary = [encode(image), encode(image.convert("L"))]
    for mode, name in [("RGB", "RGB"), ("GRAY", "L"), ("RGBA", "RGBA"), ("GRAY_ALPHA", "LA")]:
        results = [backend.get(x) for x in io.decode(files + ordinary, mode=mode, device=backend.device)]
        for data, result in zip(files + ordinary, results, strict=True):
            assert_close(result, pillow_pixels(data, name), 6 if backend.name == "gpu" and data in ordinary else 0)
    assert [x.shape[-1] for x in io.decode(files + ordinary, mode="UNCHANGED", device=backend.device)] == [
        4,
        3,
        1,
        2,
        3,
        1,
    ]


def test_16_bits_are_scaled_and_not_clipped():
    values = np.array([[0, 256, 32768, 65535]], np.uint16)
    data = encode(PIL.Image.fromarray(values), "PNG")
    assert_close(io.decode(data, mode="UNCHANGED")[..., 0], values)
    assert io.decode(data)[0, :, 1].tolist() == [0, 1, 128, 255]


def test_every_way_to_give_a_file(tmp_path):
    data, path = jpeg(20, 30), tmp_path / "größe.PNG"
    path.write_bytes(data + b"trailing")
    for source in (
        path,
        str(path),
        bytearray(data),
        memoryview(data),
        np.frombuffer(data, np.uint8),
        stdio.BytesIO(data),
    ):
        assert_close(io.decode(source), pillow_pixels(data))
    assert_close(v2.CenterCrop((20, 30))(pickle.loads(pickle.dumps(io.EncodedImage(path)))), pillow_pixels(data))
    assert io.decode([]) == []


BAD_FILES = {
    "empty": lambda: b"",
    "not a valid header": lambda: b"hello",
    "an HTML page": lambda: b"\xef\xbb\xbf\n<!DOCTYPE html><title>404</title>",
    "a Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
    "a HEIC file": lambda: b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(99),
    "it is a HEIC": lambda: b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic" + bytes(99),
    "an SVG": lambda: b'<?xml version="1.0"?>\n<svg xmlns="x"/>',
    "cut short;": lambda: jpeg(64, 64)[:900],
    "cut": lambda: jpeg(64, 64)[:-2],
    "cut short before": lambda: jpeg(64, 64)[:30],
    "damaged or cut short": lambda: encode(picture(64, 64), "PNG")[:3000],
    "damaged": lambda: jpeg(64, 64).replace(b"\xff\xdb", b"\xff\xfe"),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_and_the_next_call_works(backend, cause, tmp_path):
    path, good = tmp_path / "bad.jpg", jpeg(20, 20)
    path.write_bytes(BAD_FILES[cause]())
    with pytest.raises(gv.DecodeError, match=f"sample 1.*bad.jpg.*{cause}") as caught:
        io.decode([good, path, good], roi=(0, 0, 4, 4), device=backend.device)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.index, error.path, str(error)) == (1, str(path), str(caught.value))
    assert backend.decode(good).shape == (20, 20, 3)


def test_missing_files_and_bad_windows(tmp_path):
    with pytest.raises(FileNotFoundError, match="no such file") as caught:
        io.decode(tmp_path / "gone.jpg")
    assert isinstance(caught.value, gv.DecodeError)
    with pytest.raises(gv.DecodeError, match="directory"):
        _ = io.EncodedImage(tmp_path).height
    for roi in [(0, 0, 21, 5), (-1, 0, 5, 5), (3, 3, 0, 5), (1, 2, 3)]:
        with pytest.raises(ValueError, match="sample 0: roi"):
            io.decode([jpeg(20, 20)], roi=roi)
    with pytest.raises(ValueError, match="unknown mode"):
        io.EncodedImage(b"", mode="BGR")


def test_only_complaints_of_optional_libraries_are_held_back(tmp_path):
    """The test environment has them all, so a stand-in complains as the real module does in a lean install."""
    (tmp_path / "nvidia").mkdir()
    (tmp_path / "nvidia/__init__.py").touch()
    lines = b"Failed to load nvjpeg library! Please\nNote: If using nvImageCodec's\nsomething else\n"
    (tmp_path / "nvidia/nvimgcodec.py").write_text(f"import os; os.write(2, {lines!r}); __version__ = '0.9.0'")
    code = """
        import os
        from gpuvision._decode import _nvimgcodec
        assert _nvimgcodec.library()
        os.write(2, b"later")
    """
    assert run_python(code, PYTHONPATH=str(tmp_path)).stderr == "something else\nlater"


def test_a_gpu_without_nvjpeg_warns(machine, monkeypatch):
    monkeypatch.setattr(_nvimgcodec, "_can_load_nvjpeg", lambda *_: False)
    with pytest.warns(UserWarning, match="decoded on the CPU"):
        io.decode(jpeg(9, 9), device="gpu", decoder="nvimgcodec")


def test_nothing_is_printed():
    result = run_python("""
        import gpuvision as gv
        from tests.decode.test_decode import BAD_FILES, jpeg
        data = jpeg(30, 30)
        gv.io.decode([data, data.replace(b"\\xff\\xdb", b"junk\\xff\\xdb", 1)], roi=(1, 1, 5, 5))
        chain = gv.transforms.v2.CenterCrop(4)
        assert chain.batch([{"x": gv.io.EncodedImage(f())} for f in BAD_FILES.values()], on_error="skip").batch is None
    """)
    assert (result.stdout, result.stderr) == ("", "")


def test_short_lived_threads_share_a_decoder(machine):
    io.configure_decoder(decoder="nvimgcodec")
    data, shapes = jpeg(20, 20), []
    for _ in range(8):
        thread = threading.Thread(target=lambda: shapes.append(io.decode(data, device="gpu").shape))
        thread.start()
        thread.join()
    assert shapes == [(20, 20, 3)] * 8
    assert sum(map(len, _nvimgcodec.idle_decoders.values())) == 1


def test_random_crop_decodes_what_random_resized_crop_draws(backend):
    files = [jpeg(60, 80, seed) for seed in range(6)]
    crops = io.decode_random_crop(files, (0.2, 0.7), seed=5, device=backend.device)
    assert len({crop.shape for crop in crops}) > 1
    drawn = v2.RandomResizedCrop(16, (0.2, 0.7)).batch([backend.decode(data) for data in files], seed=5)
    assert_close(backend.get(v2.Resize((16, 16)).batch(crops)), drawn)


def test_random_crop_falls_back_to_the_centre():
    data = jpeg(10, 200)
    assert_close(io.decode_random_crop(data, (0.9, 1), (1, 2), 3), pillow_pixels(data)[:, 90:110])
    with pytest.raises(ValueError, match="random_area"):
        io.decode_random_crop(data, (0.5, 0.1))
