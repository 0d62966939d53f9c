"""The builtin decoder on the CPU. test_builtin_decoder.py has what it shares with the GPU's."""

import io as stdio
import random
import tracemalloc

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

import gpuvision as gv
from gpuvision import io
from gpuvision._decode import _pillow
from gpuvision.transforms import v2

from ..jpeg_cases import DAMAGED, any_window
from ..jpeg_writer import CPU_SAMPLINGS, write_jpeg
from ..support import ROOT, assert_close, encode, jpeg, noise, photos, picture, pillow_pixels, run_python


@pytest.fixture
def left_to_pillow(monkeypatch):
    seen, decode = [], _pillow.decode
    monkeypatch.setattr(_pillow, "decode", lambda data, *rest: seen.append(data) or decode(data, *rest))
    return seen


def test_every_sampling_in_every_mode(left_to_pillow):
    draw = random.Random(0)
    for seed, sampling in enumerate(list(CPU_SAMPLINGS.values()) * 4):
        size = [draw.choice([1, 2, 4, 5, 16, 33, draw.randint(1, 100)]) for _ in range(2)]
        data = write_jpeg(*size, sampling, seed, draw.choice([0, 0, 1, 3, 999]), draw.choice([3, 60, 700]))
        for mode in ("L", "LA", "RGB", "RGBA"):
            whole = pillow_pixels(data, mode)
            for top, left, height, width in ((0, 0, *size), any_window(draw, *size)):
                actual = io.decode(data, roi=(top, left, height, width), mode=mode)
                assert_close(actual, whole[top : top + height, left : left + width])
    assert not left_to_pillow


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_in_every_mode(left_to_pillow, orientation):
    tags, draw = PIL.Image.Exif(), random.Random(orientation)
    tags[0x0112] = orientation
    data = jpeg(37, 58, exif=tags)
    for mode in ("L", "LA", "RGB", "RGBA"):
        whole = np.atleast_3d(PIL.ImageOps.exif_transpose(PIL.Image.open(stdio.BytesIO(data))).convert(mode))
        top, left, height, width = window = any_window(draw, *whole.shape[:2])
        assert_close(io.decode(data, roi=window, mode=mode), whole[top : top + height, left : left + width])
        assert_close(io.decode(data, mode=mode, apply_exif_orientation=False), pillow_pixels(data, mode))
    assert not left_to_pillow


def test_photos_need_no_pillow(left_to_pillow):
    files = [path.read_bytes() for path in photos("imagenet")]
    for image, data in zip(io.decode(files), files, strict=True):
        assert_close(image, pillow_pixels(data))
    assert not left_to_pillow


def test_files_with_the_same_and_other_tables_on_one_thread(left_to_pillow):
    gv.set_num_threads(1)
    files = [jpeg(24, 40, k, optimize=k % 3 == 0, quality=30 + k) for k in range(20)]
    files[5:5] = encode(picture(20, 20).convert("L")), write_jpeg(20, 20, tables=[(0, 0), (1, 1), (2, 2)])
    for image, data in zip(io.decode(files), files, strict=True):
        assert_close(image, pillow_pixels(data))
    assert not left_to_pillow


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 5}, {"restart_marker_blocks": 1}])
def test_a_scan_of_many_pieces(left_to_pillow, options):
    data = encode(PIL.Image.fromarray(noise(200, 300, 3)), quality=100, subsampling=0, **options)
    assert_close(io.decode(data), pillow_pixels(data))
    assert_close(io.decode(data, roi=(170, 250, 9, 9)), pillow_pixels(data)[170:179, 250:259])
    assert not left_to_pillow


@pytest.mark.parametrize("name", DAMAGED)
def test_damage_gets_pillows_verdict_and_pixels(left_to_pillow, name):
    data = DAMAGED[name]
    try:
        expected = pillow_pixels(data)
    except OSError:
        with pytest.raises(gv.DecodeError):
            io.decode(data)
    else:
        assert_close(io.decode(data), expected)
    assert len(left_to_pillow) == 1


def test_mutated_files_against_unreadable_pages():
    run_python("""
        import collections, random
        from tests.fuzz_cpu_decoder import fuzz
        tally = collections.Counter()
        for seed in range(6):
            fuzz(random.Random(seed), 1000, tally)
        assert min(tally[name] for name in ("SOUND", "BAD_MARKER", "BAD_SCAN", "OUT_OF_RANGE")) > 20, tally
    """)


def test_a_processor_without_wide_vectors_gives_the_same_bits():
    code = """
        import collections, random
        from tests.fuzz_cpu_decoder import fuzz
        fuzz(random.Random(0), 1500, tally := collections.Counter())
        assert tally["SOUND"] > 300, tally
    """
    run_python(code, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(ROOT / "build/generic"))


def test_memory_follows_the_window_and_not_the_file():
    data = encode(PIL.Image.fromarray(noise(1500, 1500, 3)), quality=95)
    io.decode(data, roi=(0, 0, 1, 1))
    tracemalloc.start()
    try:
        io.decode(data, roi=(1400, 1400, 100, 100))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 400_000 < len(data) / 4


def test_the_cpu_never_imports_nvimagecodec():
    run_python("""
        import sys
        import gpuvision as gv
        from tests.support import jpeg, train_chain
        files = [jpeg(30, 40), jpeg(30, 40, progressive=True)]
        gv.io.decode(files)
        train_chain(8).batch(gv.io.EncodedBatch(files), device="cpu")
        assert not [name for name in sys.modules if "nvimgcodec" in name and not name.startswith("gpuvision")]
    """)


def test_explain_names_the_decoder():
    for data, name in ((jpeg(9, 9), "the builtin decoder"), (jpeg(9, 9, progressive=True), "Pillow")):
        assert f"with {name}" in v2.Identity().explain(io.EncodedImage(data))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_resizing_a_turned_file_gives_the_bits_of_turning_it_first(orientation):
    tags, resize = PIL.Image.Exif(), v2.Resize((23, 31))
    tags[0x0112] = orientation
    data = jpeg(70, 85, exif=tags)
    assert_close(resize(io.EncodedImage(data)), resize(io.decode(data)))
