"""Files as people really save them, the encoders, the limits, and `gpuvision check`."""

import inspect
import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL.Image
import PIL.ImageFile
import pytest

import gpuvision as gv
from gpuvision import cli, io
from gpuvision.interop import _host_memory
from gpuvision.interop._gpu import HighWater
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import functional as F

from ..jpeg_cases import IMAGE, cut, upright, with_orientation, with_segment
from ..support import assert_close, encode, jpeg, noise, photos, picture, pillow_pixels, require, run_python

torch, theirs = require("torch"), require("torchvision.io")
pytestmark = pytest.mark.filterwarnings("ignore:The image decoding")


def by_opencv(sampling):
    cv2 = require("cv2")
    return cv2.imencode(".jpg", np.asarray(IMAGE), [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling])[1].tobytes()


def ycck():
    data = bytearray(encode(IMAGE.convert("CMYK")))
    data[data.index(b"Adobe") + 11] = 2
    return bytes(data)


FILES = {
    **{f"progressive {s}": lambda s=s: encode(IMAGE, progressive=True, subsampling=s) for s in range(3)},
    **{name: lambda s=s: by_opencv(s) for name, s in (("4:1:1", 0x411111), ("4:4:0", 0x121111))},
    **{f"JPEG {mode}": lambda mode=mode: encode(IMAGE.convert(mode)) for mode in ("L", "CMYK")},
    "progressive gray": lambda: encode(IMAGE.convert("L"), progressive=True),
    "YCCK": ycck,
    "restart markers": lambda: encode(IMAGE, restart_marker_rows=1),
    "trailing bytes": lambda: encode(IMAGE) + b"\0\0ftypmp42" * 99,
    "a large profile": lambda: encode(IMAGE, icc_profile=noise(200_000).tobytes()),
    "a thumbnail in large EXIF": lambda: with_orientation(6, "<", after=jpeg(8, 8) + bytes(60_000)),
    "several pictures": lambda: encode(IMAGE, "MPO", save_all=True, append_images=[picture(9, 9)]),
    **{f"orientation {v}{o}": lambda v=v, o=o: with_orientation(v, o) for v in (0, *range(1, 10)) for o in "<>"},
    "a long orientation": lambda: with_orientation(8, ">", 4),
    "broken EXIF": lambda: with_segment(encode(IMAGE), 0xE1, b"Exif\0\0MM\0*\xff\xff\xff\xf0"),
    **{name: lambda name=name: encode(IMAGE, name) for name in ("WEBP", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000")},
    "lossless WebP": lambda: encode(IMAGE.convert("RGBA"), "WEBP", lossless=True),
    "packed TIFF": lambda: encode(IMAGE, "TIFF", compression="tiff_lzw"),
    "an animation": lambda: encode(IMAGE, "GIF", save_all=True, append_images=[picture(45, 70, 1)]),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", FILES)
def test_a_file_is_the_same_alone_in_a_window_and_in_a_batch(decoder, name, tmp_path):
    data, path = FILES[name](), tmp_path / "misnamed.PnG"
    path.write_bytes(data)
    expected = upright(data)
    assert_close(io.decode(path), expected)
    for window in [(3, 7, 20, 31), (17, 33, 1, 1), (0, 18, 45, 27)]:
        assert_close(io.decode([jpeg(50, 50), path, FILES["BMP"]()], roi=window)[1], cut(expected, window))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("backend", ["emulated"], indirect=True)
def test_all_of_them_in_one_gpu_batch(backend):
    files = [make() for make in FILES.values()]
    for data, result in zip(files, io.decode(files, roi=(3, 7, 20, 31), device="gpu"), strict=True):
        assert_close(backend.get(result), cut(upright(data), (3, 7, 20, 31)))


def test_avif_is_turned_once():
    tags = PIL.Image.Exif()
    tags[0x0112] = 6
    data = encode(IMAGE, "AVIF", exif=tags)
    assert upright(data).shape == (70, 45, 3)
    assert_close(io.decode(data), upright(data))


def test_cmyk_is_red_in_a_batch(backend):
    files = [encode(PIL.Image.new("CMYK", (8, 8), (0, 255, 255, 0))), encode(PIL.Image.new("L", (8, 8), 77))]
    red, gray = backend.get(v2.Identity().batch(list(map(io.EncodedImage, files)), device=backend.device))
    assert (
        (red == (255, 0, 0)).all() and (gray == 77).all() and io.decode(files[1], mode="UNCHANGED").shape == (8, 8, 1)
    )


def test_pngsuite():
    """Against libpng, through OpenCV and torchvision."""
    paths = photos("pngsuite")
    for path, listed in zip(paths, io.decode(paths), strict=True):
        depth, kind = path.read_bytes()[24:26]
        for mode in ("RGB", "RGB_ALPHA", "GRAY", "GRAY_ALPHA", "UNCHANGED"):
            result = io.decode(path, mode=mode, apply_exif_orientation=False)
            if mode == "UNCHANGED" and depth < 8:
                assert_close(result[..., 0], np.asarray(PIL.Image.open(path).convert("P" if kind == 3 else "L")))
                continue
            expected = np.atleast_3d(require("cv2").imread(str(path), -1))
            expected = expected[..., [0, 0, 0] if expected.shape[2] == 1 else [2, 1, 0, 3][: expected.shape[2]]]
            if mode == "UNCHANGED":
                assert_close(result, theirs.decode_png(theirs.read_file(str(path))).permute(1, 2, 0).numpy())
                continue
            expected = (expected >> 8 * (depth == 16)).astype(np.uint8)
            colours = (
                expected[..., :3]
                if "RGB" in mode
                else np.asarray(PIL.Image.fromarray(expected[..., :3].copy()).convert("L"))[..., None]
            )
            assert_close(result[..., : colours.shape[2]], colours)
            if mode.endswith("ALPHA") and expected.shape[2] == 4:
                assert_close(result[..., -1], expected[..., 3])
            elif mode.endswith("ALPHA"):
                assert (result[..., -1] == 0).any() == (kind == 0 and b"tRNS" in path.read_bytes()), path
        assert_close(listed, io.decode(path))
        assert_close(io.decode(path, roi=(0, len(listed) // 2, 1, 1)), listed[:1, len(listed) // 2 :][:, :1])


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "YCbCr", "HSV", "I", "F", "I;16"])
def test_pil_inputs_of_every_common_mode(mode):
    image = IMAGE.convert("L").convert(mode) if mode[0] in "IF" else IMAGE.convert(mode)
    chain = [v2.Resize(30, "nearest"), v2.CenterCrop(20), v2.RandomHorizontalFlip(1)]
    expected = image.resize((46, 30), 0).crop((13, 5, 33, 25)).transpose(0)
    result = v2.Compose(chain)(image)
    assert result.mode == mode and result.tobytes() == expected.tobytes()
    assert v2.Compose([v2.RGB(), *chain]).batch([image]).shape == (1, 20, 20, 3)


@pytest.mark.parametrize("name", [name for name in theirs.__all__ if name != "ImageReadMode"])
def test_torchvisions_signatures(name):
    found, expected = (
        [
            (p.name, getattr(p.default, "name", p.default))
            for p in inspect.signature(getattr(m, name)).parameters.values()
        ]
        for m in (io, theirs)
    )
    assert found[: len(expected)] == expected


def test_the_decoders_of_one_format():
    for name, data in [
        ("png", encode(IMAGE.convert("P"), "PNG")),
        ("webp", FILES["WEBP"]()),
        ("gif", encode(IMAGE, "GIF")),
        ("gif", FILES["an animation"]()),
    ]:
        raw = torch.frombuffer(bytearray(data), dtype=torch.uint8)
        assert torch.equal(getattr(io, f"decode_{name}")(raw), getattr(theirs, f"decode_{name}")(raw))
        with pytest.raises(gv.DecodeError, match=f"it is JPEG, not {name.upper()}"):
            getattr(io, f"decode_{name}")(jpeg(9, 9))
    assert_close(io.decode_avif(FILES["AVIF"](), to="numpy"), pillow_pixels(FILES["AVIF"]()))


def test_encoding(backend, tmp_path):
    for channels in (1, 3):
        pixels = np.asarray(IMAGE)[..., :channels].copy()
        tensor = torch.from_numpy(pixels).permute(2, 0, 1)
        assert torch.equal(io.encode_jpeg([tensor] * 2, 60)[1], theirs.encode_jpeg(tensor, 60))
        io.write_jpeg(backend.put(pixels), tmp_path / "a.jpg", 60)
        assert (tmp_path / "a.jpg").read_bytes() == theirs.encode_jpeg(tensor, 60).numpy().tobytes()
    for pixels in (*(noise(9, 7, channels) for channels in (1, 2, 3, 4)), noise(9, 7, 1, dtype="uint16")):
        io.write_png(backend.put(pixels), tmp_path / "a.png")
        assert_close(theirs.read_image(str(tmp_path / "a.png")).permute(1, 2, 0).numpy(), pixels)
        assert backend.get(io.encode_png(backend.put(pixels))).tobytes() == (tmp_path / "a.png").read_bytes()
    for call in (
        lambda: io.encode_jpeg(noise(9, 9, 4)),
        lambda: io.encode_png(noise(9, 9, 3) / 2),
        lambda: io.encode_jpeg(noise(9, 9, 3), 0),
    ):
        with pytest.raises(ValueError):
            call()


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"format": "PNG"}, {"format": "GIF"}])
def test_a_truncated_file(backend, options, monkeypatch):
    data = encode(PIL.Image.fromarray(noise(128, 64, 3)), **options)
    whole, half, messages = pillow_pixels(data), data[: len(data) * 2 // 3], set()
    for roi in (None, (0, 0, 4, 4), (100, 50, 9, 9)):
        with pytest.raises(gv.DecodeError, match="cut short") as caught:
            io.decode(half, roi=roi, device=backend.device)
        messages.add(str(caught.value))
    partial = backend.decode(half, allow_truncated=True)
    assert len(messages) == 1 and (partial != whole).any()
    with monkeypatch.context() as patch:
        patch.setattr(PIL.ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        assert_close(partial, pillow_pixels(half))
    chain = v2.CenterCrop(30)
    assert_close(
        backend.get(chain.batch([io.EncodedImage(half, allow_truncated=True)], device=backend.device))[0],
        chain(partial),
    )


def test_a_pipe_does_not_hang(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(gv.DecodeError, match="pipe"):
        io.decode(tmp_path / "pipe.jpg")


def test_limits_can_be_moved(limits):
    nested = noise(4, 4, 3)
    for _ in range(9):
        nested = [nested]
    for name, value, call in [
        ("image_pixels", 64 * 64, lambda: io.decode(jpeg(64, 64))),
        ("image_pixels", 64 * 64, lambda: io.decode(encode(picture(64, 64), "PNG"))),
        ("output_pixels", 30 * 30, lambda: F.resize(noise(4, 4, 3), 30)),
        ("output_pixels", 30 * 30, lambda: F.pad(noise(4, 4, 3), 13)),
        ("kernel_size", 9, lambda: F.gaussian_blur(noise(4, 4, 3), 9)),
        ("nesting", 9, lambda: v2.CenterCrop(2)(nested)),
    ]:
        gv.set_limits(**{name: value - 1})
        with pytest.raises(ValueError, match=rf"limit of {value - 1:,}.*set_limits\({name}="):
            call()
        gv.set_limits(**{name: value})
        call()
    with pytest.raises(ValueError, match="the limits are"):
        gv.set_limits(pixels=1)


def test_a_strip_and_a_file_past_pillows_own_limit(monkeypatch):
    assert io.decode(encode(PIL.Image.new("RGB", (20_000, 8)))).shape == (8, 20_000, 3)
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 100)
    assert io.decode(encode(IMAGE, "PNG"), roi=(1, 1, 40, 40)).shape == (40, 40, 3)


def test_refusals_need_little_memory():
    run_python(
        """
        import resource, struct, zlib, numpy as np, pytest
        import gpuvision as gv
        from tests.support import encode, jpeg, picture
        F, v2, small = gv.transforms.v2.functional, gv.transforms.v2, np.zeros((4, 4, 3), "u1")
        resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
        huge, png, loop = bytearray(jpeg(9, 9)), bytearray(encode(picture(9, 9), "PNG")), []
        struct.pack_into(">HH", huge, huge.index(b"\\xff\\xc0") + 5, 65000, 65000)
        struct.pack_into(">II", png, 16, 10**6, 10**6)
        struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
        loop.append(loop)
        for call in (
            lambda: gv.io.decode(huge),
            lambda: gv.io.decode(png),
            lambda: F.resize(small, 10**6),
            lambda: F.crop(small, 0, 0, 10**6, 10**6),
            lambda: F.gaussian_blur(small, 10**9 + 1),
            lambda: v2.ElasticTransform(1.0, 1e9)(small),
            lambda: v2.Identity().batch([small], collate=gv.data.Padded(10**6)),
            lambda: v2.CenterCrop(2)((small, loop)),
        ):
            pytest.raises(ValueError, call).match("past the limit|contains itself")
    """,
        OPENBLAS_NUM_THREADS="1",
    )


def test_after_one_huge_image_the_arena_and_the_pools_shrink(machine, monkeypatch):
    monkeypatch.setattr(HighWater, "LEAST_BYTES", 100_000)
    io.configure_decoder(decoder="nvimgcodec")
    small = [io.EncodedImage(jpeg(20, 20))]
    v2.Resize(8).batch([io.EncodedImage(jpeg(400, 400))])
    assert machine.bytes_in_use() > 480_000
    for _ in range(9):
        v2.Resize(8).batch(small)
    assert 1200 < machine.bytes_in_use() < 4000 and "free_all_blocks" in machine.launches
    machine.launches.clear()
    F.resize(noise(4, 4, 3), 2000)
    assert _host_memory._spare
    gv.empty_cache()
    assert machine.bytes_in_use() == 0 and machine.launches == ["free_all_blocks"] and not _host_memory._spare


def test_decoding_leaves_no_object_behind():
    run_python("""
        import gc, sys
        from gpuvision import io
        from tests.support import jpeg, train_chain
        chain, files, counts = train_chain(8), [io.EncodedImage(jpeg(16, 16))] * 500, []
        for _ in range(7):
            chain.batch(files, device="cpu")
            gc.collect()
            counts.append(sys.getallocatedblocks())
        assert counts[-1] - counts[2] < 500, counts
    """)


def test_crops_of_many_sizes_do_not_grow_the_pool(machine):
    files, used = [io.EncodedImage(jpeg(64, 64))] * 20, []
    for seed in range(100):
        v2.RandomResizedCrop(2).batch(files, seed=seed)
        used.append(machine.bytes_in_use())
    assert max(used) < 20 * 64 * 64 * 3


def test_eight_threads_a_fork_and_a_pickle_give_the_results_of_one_thread(backend):
    chain = v2.Compose(
        [v2.RandomResizedCrop(24), v2.TrivialAugmentWide(), v2.GaussianBlur(5), v2.ToDtype("float32", True)]
    )
    files = [io.EncodedImage(jpeg(40, 50, seed)) for seed in range(5)]

    def run(seed, chain=chain):
        return backend.get(chain.batch(files, seed=seed, device=backend.device)).tobytes()

    expected = list(map(run, range(32)))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(32))) == expected
    assert run(3, pickle.loads(pickle.dumps(chain))) == expected[3]
    if backend.name == "cpu":
        if (child := os.fork()) == 0:
            try:
                os._exit(int(run(3) != expected[3]))
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0


def test_check(tmp_path, capsys):
    (tmp_path / "a").mkdir()
    files = {
        "a/good.jpg": jpeg(30, 30),
        "a/really.jpg": encode(IMAGE, "PNG"),
        "turned.JPG": with_orientation(6, "<"),
        "._x.jpg": b"",
        "notes.txt": b"",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    assert cli.main(["check", str(tmp_path)]) == 0
    assert capsys.readouterr().out.endswith("3 files: 0 unreadable, 2 odd\n")
    evil = os.fsdecode(b"\x1b[2J\n\xff\xe2\x80\xae\x7f.png")
    (tmp_path / evil).write_bytes(encode(IMAGE, "PNG")[:999])
    (tmp_path / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(99))
    assert cli.main(["check", str(tmp_path)]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert (
        len(lines) == 5
        and all(line.isprintable() for line in lines)
        and r"\x1b[2J\n" in lines[2]
        and "HEIC file" in lines[3]
    )
    assert cli.main(["check", str(tmp_path), "--json"]) == 1
    report = json.loads(text := capsys.readouterr().out)
    assert (
        text.replace("\n", "").isprintable()
        and report["checked"] == 5
        and report["unreadable"][0]["path"] == str(tmp_path / evil)
    )
    assert "it is PNG" in report["odd"][0]["reason"] and "orientation 6" in report["odd"][1]["reason"]
    assert cli.main(["check", str(tmp_path / "nowhere")]) == 2


def test_no_photo_shows_up_in_another(backend):
    files = [io.EncodedImage(encode(PIL.Image.new("L", (9 + k, 80 - k), 4 * k))) for k in range(64)]

    def run(start):
        return backend.get(v2.Resize((4, 4)).batch(files[start : start + 4], device=backend.device))

    with ThreadPoolExecutor(4) as pool:
        images = np.concatenate(list(pool.map(run, range(0, 64, 4))))
    assert (images == 4 * np.arange(64)[:, None, None, None]).all()
