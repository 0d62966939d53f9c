"""Files of more than 8 bits or of unusual bands, written by other libraries, and damage that a decoder could miss."""

import inspect
import io as stdio
import itertools
import struct
import sys
import zlib

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

import gpuvision as gv
from gpuvision import io, tv_tensors
from gpuvision._decode import _tiff
from gpuvision.transforms import v2

from ..support import assert_close, encode, jpeg, noise, picture, pillow_pixels, require


def tiff(samples, is_planar=False, **options):
    is_planar, bands = is_planar and samples.shape[2] > 1, samples.shape[2]
    stored = np.moveaxis(samples, -1, 0) if is_planar else samples if bands > 1 else samples[..., 0]
    options = {"photometric": "minisblack", "planarconfig": None if bands == 1 else 1 + is_planar, **options}
    require("tifffile").imwrite(file := stdio.BytesIO(), stored, **options)
    return file.getvalue()


def storages():
    for order, compression, is_planar in itertools.product("<>", [None, "zlib", "lzw", "zstd"], [False, True]):
        tile = (16, 16) if compression == "lzw" else None
        yield {
            "byteorder": order,
            "compression": compression,
            "is_planar": is_planar,
            "tile": tile,
            "bigtiff": bool(tile),
        }


@pytest.fixture
def without_the_extra(monkeypatch):
    def remove():
        monkeypatch.setattr(_tiff, "has_tifffile", lambda: False)
        for name in ("tifffile", "imagecodecs"):
            monkeypatch.setitem(sys.modules, name, None)

    return remove


@pytest.mark.parametrize(
    "dtype", ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "float64"]
)
def test_a_tiff_gives_its_stored_samples(dtype, without_the_extra):
    kinds = [
        (1, "minisblack", None),
        (1, "miniswhite", None),
        (2, "minisblack", [2]),
        (3, "minisblack", None),
        (3, "rgb", None),
    ]
    kinds += [(4, "rgb", [0]), (4, "rgb", [1]), (4, "rgb", [2]), (4, "separated", None), (7, "minisblack", None)]
    cases = []
    for (bands, photometric, extras), storage in itertools.product(kinds, storages()):
        samples = noise(9, 20, bands, dtype=dtype)
        data = tiff(samples, photometric=photometric, extrasamples=extras, **storage)
        assert_close(io.decode(data, mode="UNCHANGED", roi=(1, 2, 7, 17)), samples[1:8, 2:19])
        is_shown = dtype in ("uint8", "uint16") and bands < 7
        cases += [(data, "UNCHANGED", samples), *([(data, "RGB", io.decode(data))] if is_shown else [])]
    without_the_extra()
    refused = 0
    for data, mode, expected in cases:
        try:
            assert_close(io.decode(data, mode=mode), expected, 1 * (mode == "RGB"))
        except ImportError as error:
            refused += "tiff extra" in str(error)
    assert refused and (refused < len(cases)) == (dtype in ("uint8", "uint16", "int16", "int32", "float32"))


@pytest.mark.parametrize(
    "storage", [{}, {"is_planar": True, "byteorder": ">", "compression": "zlib"}], ids=["chunky", "planar"]
)
def test_other_modes_show_a_tiff_as_a_viewer_does(storage, backend):
    deep = noise(9, 20, 4, dtype="uint16")
    high, opaque = (deep >> 8).astype(np.uint8), np.full((9, 20, 1), 255, np.uint8)
    inks = np.asarray(PIL.Image.frombytes("CMYK", (20, 9), high.tobytes()).convert("RGBA"))
    palette = noise(3, 65536, dtype="uint16")
    for samples, options, expected in [
        (deep[..., :3], {"photometric": "rgb"}, np.dstack([high[..., :3], opaque])),
        (deep[..., :3], {}, np.dstack([high[..., :3], opaque])),
        (deep, {"photometric": "rgb", "extrasamples": [0]}, np.dstack([high[..., :3], opaque])),
        (deep, {"photometric": "rgb", "extrasamples": [2]}, high),
        (deep, {"photometric": "separated"}, inks),
        (deep[..., :1], {"photometric": "miniswhite"}, np.dstack([255 - high[..., :1]] * 3 + [opaque])),
        (
            deep[..., :1] >> 4,
            {"bitspersample": 12, "compression": None, "byteorder": "<"},
            np.dstack([high[..., :1]] * 3 + [opaque]),
        ),
        (
            deep[..., :1],
            {"photometric": "palette", "colormap": palette},
            np.dstack([palette.T[deep[..., 0]] >> 8, opaque]),
        ),
    ]:
        assert_close(backend.decode(tiff(samples, **storage | options), mode="RGBA"), expected.astype(np.uint8))
    bands = noise(9, 20, 7, dtype="int16")
    assert_close(backend.decode(tiff(bands, **storage), mode="UNCHANGED"), bands)
    assert_close(np.asarray(tv_tensors.Mask(io.EncodedImage(tiff(bands[..., :1], **storage)))), bands[..., 0])
    for samples, words in [(bands, "no agreed range"), (bands.view(np.uint16), "which colours its 7 bands")]:
        with pytest.raises(gv.DecodeError, match=words):
            backend.decode(tiff(samples, **storage))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiffs_orientation_is_applied_only_if_asked(orientation):
    for samples in (noise(5, 8, 1), noise(5, 8, 1, dtype="uint16"), noise(5, 8, 1, dtype="float32")):
        data = tiff(samples, extratags=[(274, "H", 1, orientation)])
        (marked := PIL.Image.fromarray(samples[..., 0])).getexif()[274] = orientation
        assert_close(io.decode(data, mode="UNCHANGED")[..., 0], np.asarray(PIL.ImageOps.exif_transpose(marked)))
        assert_close(io.decode(data, mode="UNCHANGED", apply_exif_orientation=False), samples)


def test_a_damaged_or_vast_tiff():
    data = tiff(noise(40, 40, 3, dtype="uint16"), photometric="rgb")
    with pytest.raises(gv.DecodeError, match="cut short"):
        io.decode(data[:-99])
    for code, value in {256: 16000, 257: 16000}.items():
        data = data.replace(struct.pack("<HHII", code, 4, 1, 40), struct.pack("<HHII", code, 4, 1, value))
    with pytest.raises(gv.DecodeError, match="image_pixels"):
        io.decode(data.replace(struct.pack("<HHII", 277, 3, 1, 3), struct.pack("<HHII", 277, 3, 1, 300)))


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("bits", [5, 8, 10, 12, 16])
def test_other_deep_formats(bands, bits):
    codecs, top = require("imagecodecs"), 2**bits - 1
    samples = (noise(16, 20, bands, dtype="uint16") >> 16 - bits).astype("u2" if bits > 8 else "u1")
    head, plane = f" 20 16 {top}\n".encode(), samples if bands > 1 else samples[..., 0]
    files = [
        (b"P5", b"P6")[bands > 1] + head + samples.astype(samples.dtype.newbyteorder(">")).tobytes(),
        (b"P2", b"P3")[bands > 1] + head + " ".join(map(str, samples.ravel())).encode(),
        *(codecs.jpeg2k_encode(plane, reversible=True, bitspersample=bits, codecformat=f) for f in ("jp2", "j2k")),
        *([codecs.avif_encode(plane, 100, bitspersample=bits)] if bits in (10, 12) else []),
        *([codecs.png_encode(plane)] if bits == 16 else []),
    ]
    for data in files:
        found = io.decode(bytes(data), mode="UNCHANGED")
        assert_close(found, np.broadcast_to(samples, found.shape))
        shown = np.broadcast_to(np.rint(samples * (255 / top)).astype(np.uint8), (16, 20, 3))
        assert_close(io.decode(bytes(data)), shown, 2 ** max(8 - bits, 0))


def chunk(name, body, checksum=None):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", checksum or zlib.crc32(name + body))


def test_a_pngs_metadata_does_not_make_it_damaged():
    data, large = encode(picture(9, 9), "PNG"), b"name\0\0" + zlib.compress(bytes(1_500_000))
    for extra, at in itertools.product(
        [chunk(b"iCCP", large), chunk(b"zTXt", large), chunk(b"pHYs", bytes(9), 1)], [33, -12]
    ):
        assert_close(io.decode(data[:at] + extra + data[at:]), pillow_pixels(data))
    with pytest.raises(gv.DecodeError, match="damaged"):
        io.decode(data[:33] + chunk(b"pHYs", bytes(9), 1) + data[33:-60])


@pytest.mark.parametrize("progressive", [False, True])
def test_what_pillow_refuses_every_decoder_refuses(backend, progressive):
    whole, refused = jpeg(64, 64, progressive=progressive), 0
    for marker, decoder in itertools.product(
        [0x71, 0x02, 0xC0, 0xC4, 0xD8, 0xDA, 0xDB, 0xDD, 0xF0], ["builtin", "nvimgcodec"]
    ):
        data = whole[:-150] + bytes([0, 0xFF, marker]) + whole[-150:]
        try:
            pillow_pixels(data)
        except OSError:
            refused += 1
            with pytest.raises(gv.DecodeError, match="damaged"):
                backend.decode(data, roi=(0, 0, 8, 8), decoder=decoder)
    assert refused >= 6


def test_fast_decode_refuses_a_stray_marker_below_its_window():
    whole, chain = jpeg(256, 256), v2.Compose([v2.CenterCrop(64), v2.Resize(8)])
    with pytest.raises(gv.DecodeError, match="damaged"):
        list(gv.data.Loader([whole[:-150] + b"\0\xff\xc0" + whole[-150:]], chain, 1, fast_decode=True))


@pytest.mark.parametrize("progressive", [False, True])
def test_a_scan_too_short_for_its_size(progressive):
    data = jpeg(8, 8, progressive=progressive)
    at = data.index(b"\xff\xc2" if progressive else b"\xff\xc0") + 5
    with pytest.raises(gv.DecodeError, match="too little data for its 16000x16000"):
        io.decode(data[:at] + struct.pack(">HH", 16000, 16000) + data[at + 4 :])
    flat = encode(PIL.Image.new("RGB", (2000, 2000)), progressive=progressive, optimize=True)
    assert not io.decode(flat, roi=(0, 0, 8, 8)).any()


def test_every_result_is_held_to_the_limit(tmp_path):
    vast, image = 10**6, noise(9, 9, 3)
    for step in [
        v2.Resize((vast, vast)),
        v2.RandomResizedCrop(vast),
        v2.ScaleJitter((vast, vast), (1, 2)),
        v2.RandomShortestSize(vast),
        v2.RandomResize(vast, vast + 1),
        v2.CenterCrop(vast),
        v2.Pad(vast),
        v2.RandomZoomOut(side_range=(1e5, 1e5), p=1),
        v2.Letterbox(vast),
        v2.CropMirrorNormalize(vast, out_of_bounds_policy="pad"),
    ]:
        for run in (step, lambda image, step=step: step.batch([image] * 16)):
            with pytest.raises(ValueError, match="output_pixels"):
                run(image)
    with open(tmp_path / "vast.jpg", "wb") as file:
        file.truncate(6 << 30)
    for files in (tmp_path / "vast.jpg", [tmp_path / "vast.jpg"] * 9):
        with pytest.raises(gv.DecodeError, match="file_bytes"):
            io.decode(files)
    with pytest.raises(ValueError, match=r"set_limits\(max_output"):
        gv.ops.nms_padded(np.zeros((1, 4)), np.zeros(1), 0.5, 10**10)


F, IMAGE, BOXES = v2.functional, noise(9, 9, 3, dtype="float32"), np.array([[0, 0, 4, 4], [1, 1, 5, 5]], np.float32)
FEATURES, ROIS = np.zeros((1, 4, 4, 4), np.float32), np.array([[0, 0, 0, 2, 2]], np.float32)
CALLS = [
    (F.adjust_gamma, IMAGE, 1.0, 1.0),
    (F.normalize, IMAGE, [0.5], np.array([0.5])),
    (F.solarize, IMAGE, 0.5),
    (F.gaussian_noise, IMAGE, 0.0, 0.1),
    (F.affine, IMAGE, 1.0, [1.0, 1.0], 1.0, [1.0, 1.0]),
    (F.grid_mask, IMAGE),
    (F.crop_mirror_normalize, IMAGE),
    (v2.RandomChoice, [F.invert], [1.0]),
    (v2.Normalize, [0.5], [0.5]),
    (v2.RandomSolarize, 0.5),
    (v2.RandomResizedCrop, 4),
    (v2.RandomRotation, 1.0),
    *((cls,) for cls in (v2.MixUp, v2.CutMix, v2.AugMix, v2.GaussianNoise, v2.ElasticTransform, v2.RandomIoUCrop)),
    *((cls,) for cls in (v2.RandomErasing, v2.RandomPerspective, v2.SanitizeBoundingBoxes, v2.RandomZoomOut)),
    (gv.ops.soft_nms, BOXES, BOXES[:, 2]),
    (gv.ops.remove_small_boxes, BOXES, 1.0),
    (gv.ops.distance_box_iou, BOXES, BOXES),
    (gv.ops.complete_box_iou, BOXES, BOXES),
    (gv.ops.match_anchors, BOXES, BOXES),
    (gv.ops.encode_boxes, BOXES, BOXES, (0.0,) * 4, (1.0,) * 4),
    (gv.ops.decode_boxes, BOXES, BOXES, (0.0,) * 4, (1.0,) * 4),
    (gv.ops.roi_align, FEATURES, ROIS, 2),
    (gv.ops.roi_pool, FEATURES, ROIS, 2),
]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call[0].__name__)
def test_nan_and_infinity_are_refused(call):
    function, tried = call[0], 0
    (bound := inspect.signature(function).bind(*call[1:])).apply_defaults()
    function(*bound.args, **bound.kwargs)
    for name, value in bound.arguments.items():
        is_numbers = (
            isinstance(value, list | tuple | np.ndarray) and np.ndim(value) == 1 and isinstance(value[0], float)
        )
        if (isinstance(value, float) or is_numbers) and "fill" not in name and name != "value":
            for odd in [np.nan, *([] if name.endswith("threshold") else [np.inf])]:
                bound.arguments[name], tried = [*value[:-1], odd] if is_numbers else odd, tried + 1
                with pytest.raises(ValueError, match=r"NaN|finite"):
                    function(*bound.args, **bound.kwargs)
            bound.arguments[name] = value
    assert tried
