"""Tiles and patches, against the same cuts made by NumPy."""

import gc
import sys

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io, tv_tensors
from gpuvision.transforms import v2
from gpuvision.transforms.v2 import Patches

from ..support import MEAN, STD, assert_close, assert_same_bits, encode, jpeg, noise, picture, pillow_resize, require

FILES = [jpeg(height, width, height) for height, width in [(60, 90), (97, 40), (30, 30), (20, 200), (75, 80)]]


def patches_of(image, size, merge=1, frames=1, order="CTHW"):
    height, width, channels = image.shape
    blocks = image.reshape(height // size // merge, merge, size, width // size // merge, merge, size, channels)
    patches = blocks.transpose(0, 3, 1, 4, 6, 2, 5).reshape(-1, channels, 1, size, size).repeat(frames, 2)
    order = order if "T" in order else f"T{order}"
    return patches.transpose(0, *(1 + "CTHW".index(axis) for axis in order)).reshape(len(patches), -1)


BEFORE = {
    "crop": v2.CenterCrop((42, 84)),
    "resize": v2.Resize((42, 84)),
    "resize and pad": v2.Compose([v2.Resize((33, 71)), v2.Pad([6, 4, 7, 5], fill=9)]),
    "blur": v2.Compose([v2.CenterCrop((42, 84)), v2.GaussianBlur(3, 1.0)]),
}
LAYOUTS = [(7, 2, 2, "CTHW"), (21, 1, 1, "HWC"), (3, 2, 3, "HWCT"), (1, 1, 2, "TCHW"), (42, 1, 1, "CHW")]


@pytest.mark.parametrize(
    ("before", "dtype"),
    [*((name, "float32") for name in BEFORE), ("crop", "uint8"), ("resize", "bfloat16"), ("resize and pad", "float16")],
)
def test_patches_have_the_bits_of_the_whole_image(backend, before, dtype):
    image, values = noise(50, 91, 3), [v2.ToDtype("float32", scale=True), v2.Normalize(MEAN, STD), v2.ToDtype(dtype)]
    values = [] if dtype == "uint8" else values
    whole = v2.Compose([BEFORE[before], *values])(image)
    for size, merge, frames, order in LAYOUTS:
        chain = v2.Compose([BEFORE[before], Patches(size, merge=merge, frames=frames, order=order), *values])
        assert_same_bits(backend.get(chain(backend.put(image))), patches_of(whole, size, merge, frames, order))


@pytest.mark.parametrize("channels", [1, 6])
def test_patches_of_any_number_of_channels(backend, channels):
    image = noise(160, 80, channels, dtype="float32")
    for size in (8, 80):
        found = Patches(size)(tv_tensors.Image(backend.put(image), layout="HWC"))
        assert_same_bits(backend.get(found), patches_of(image, size))


def tiles_of(image, side):
    height, width, _ = image.shape
    return image.reshape(height // side, side, width // side, side, -1).swapaxes(1, 2).reshape(-1, side, side, 3)


def test_tiles_and_their_thumbnail_are_pillows(backend):
    image = noise(60, 90, 3)
    thumbnail = pillow_resize(image, 16, 16, 3)[None]
    found = v2.Tiles(16, 6)(backend.put(image))
    assert_close(backend.get(found), np.concatenate([tiles_of(pillow_resize(image, 32, 48, 3), 16), thumbnail]))
    found = v2.Tiles(16, grids=[(1, 1), (3, 3)], fit="pad", thumbnail="first")(backend.put(image))
    canvas = np.pad(pillow_resize(image, 32, 48, 3), [(8, 8), (0, 0), (0, 0)])
    assert_close(backend.get(found), np.concatenate([thumbnail, tiles_of(canvas, 16)]))


def test_patches_of_tiles_and_tiles_for_torch():
    torch, image = require("torch"), noise(60, 90, 3)
    tiles = v2.Tiles(16, 6)(image)
    expected = np.concatenate([patches_of(tile, 4) for tile in tiles])
    assert_close(v2.Compose([v2.Tiles(16, 6), Patches(4)])(image), expected)
    assert_close(v2.Tiles(16, 6)(torch.from_numpy(image).permute(2, 0, 1)).numpy(), tiles.transpose(0, 3, 1, 2))


def test_a_budget_is_never_passed():
    resize = v2.ResizeToBudget(40 * 14 * 14, 6 * 14 * 14, multiple=14)
    for size in [(1, 1), (1, 4000), (4000, 100), *np.random.default_rng(0).integers(1, 300, (100, 2)).tolist()]:
        height, width, _ = resize.output_shape(np.broadcast_to(np.uint8(0), (*size, 3)))
        assert height % 14 == width % 14 == 0 and 0 < height * width <= 40 * 14 * 14
    assert v2.ResizeToBudget(1280 * 28 * 28, multiple=28).output_shape(np.empty((3000, 4000), "u1")) == (840, 1148)


CHAINS = {
    "tiles": v2.Compose([v2.Tiles(16, 6), v2.ToDtype("bfloat16", scale=True)]),
    "padded tiles": v2.Tiles(16, 4, fit="pad"),
    "patches": v2.Compose([v2.ResizeToBudget(2000, multiple=14), Patches(7, merge=2, frames=2), v2.ToDtype("float32")]),
    "augmented": v2.Compose(
        [v2.RandomHorizontalFlip(), v2.RandomRotation(9), v2.Tiles(16, 6), Patches(8), v2.RandomInvert()]
    ),
}


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize("counts", [[1] * 14, [2, 0, 1, 2, 3, 0, 1]], ids=["one each", "any number"])
def test_a_batch_is_its_samples_pieces_in_order(backend, name, counts):
    files = iter(map(io.EncodedImage, FILES * 3))
    samples = [{"images": [next(files) for _ in range(count)], "input_ids": np.full((1, 9), count)} for count in counts]
    batch = CHAINS[name].batch(samples, seed=0, device=backend.device)
    each = CHAINS[name].batch(samples, seed=0, device=backend.device, collate="list")["images"]
    expected, pieces = [backend.get(image) for sample in each for image in sample], batch["images"]
    assert_same_bits(backend.get(pieces.data), np.concatenate(expected))
    assert backend.get(pieces.counts).tolist() == list(map(len, expected))
    assert (
        backend.get(pieces.images_per_sample).tolist()
        == gv.interop.convert(batch["input_ids"], "numpy")[:, 0, 0].tolist()
        == counts
    )


def test_the_ways_in_which_a_sample_has_no_image():
    image, tiles = io.EncodedImage(FILES[0]), v2.Tiles(16, 6)
    samples = [
        {"text": "a"},
        {"image": image, "text": "b"},
        {"image": None, "text": "c"},
        {"text": "d", "image": [image]},
    ]
    for batch in (tiles.batch(samples, device="cpu"), *gv.data.Loader(samples, tiles, 4, device="cpu")):
        assert batch["text"] == list("abcd") and batch["image"].images_per_sample.tolist() == [0, 1, 0, 1]
        assert batch["image"].grids.tolist() == [[2, 3]] * 2
    assert tiles.batch([{"images": [], "text": "a"}]) == {"images": None, "text": ["a"]}
    with pytest.raises(ValueError, match="sample 1 has something else"):
        tiles.batch([{"image": image, "text": "a"}, {"image": 3, "text": "b"}])


def test_a_loader_takes_lists_of_files(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(FILES[0])
    lists = [[str(path), FILES[1]], [], [path]]
    sources = [lists, [(own, 7) for own in lists], [{"images": own, "text": "a.jpg?"} for own in lists]]
    for source, key in zip(sources, [slice(None), 0, "images"], strict=True):
        (batch,) = gv.data.Loader(source, v2.Tiles(16, 6), 3, device="cpu")
        assert batch[key][3].tolist() == [2, 0, 1]
    (batch,) = gv.data.Loader([[path, path]] * 2, v2.Tiles(16, 6), 2, device="cpu")
    assert batch.images_per_sample.tolist() == [2, 2]


def test_a_damaged_file_costs_only_its_sample(backend):
    good, damaged = io.EncodedImage(FILES[0]), io.EncodedImage(encode(picture(40, 40), "PNG")[:900])
    samples = [([good], 0), ([good, damaged], 1), ([], 2), ([good, good], 3)]
    with pytest.raises(gv.DecodeError, match="sample 1"):
        v2.Tiles(16, 6).batch(samples, device=backend.device)
    (pieces, labels), errors = v2.Tiles(16, 6).batch(samples, device=backend.device, on_error="skip")
    assert backend.get(labels).tolist() == [0, 2, 3] and [error.index for error in errors] == [1]
    assert_close(
        backend.get(pieces.data), np.concatenate([backend.get(v2.Tiles(16, 6)(good, device=backend.device))] * 3)
    )


def test_a_file_is_decoded_once_for_all_its_tiles(backend, monkeypatch):
    from gpuvision._decode import _pillow

    decoded, decode = [], _pillow.decode
    monkeypatch.setattr(_pillow, "decode", lambda data, *rest: decoded.append(data) or decode(data, *rest))
    files = [encode(picture(*size), "PNG") for size in [(30, 30), (20, 60), (50, 25), (31, 31)]]
    pieces = v2.Tiles(32, 3).batch(io.EncodedBatch(files), device=backend.device)
    assert backend.get(pieces.counts).tolist() == [1, 4, 3, 1] and sorted(decoded) == sorted(files)


@pytest.mark.parametrize("name", ["tiles", "padded tiles", "patches"])
def test_a_further_image_costs_no_python_call(name):
    def calls(copies):
        events, files = [], io.EncodedBatch(FILES * copies)
        gc.collect()  # Finalizers are calls too.
        sys.setprofile(lambda frame, event, _: event == "call" and events.append(frame))
        try:
            CHAINS[name].batch(files, seed=0, device="cpu")
        finally:
            sys.setprofile(None)
        return len(events)

    gv.set_num_threads(1)
    calls(12)  # It compiles, and fills caches.
    assert calls(12) - calls(4) < 5


def test_output_shape_reads_only_the_header(monkeypatch):
    from gpuvision._decode import _pillow

    file = io.EncodedImage(encode(picture(60, 90), "PNG"))
    expected = {name: chain(file).shape for name, chain in CHAINS.items()}
    monkeypatch.delattr(_pillow, "decode")
    assert {name: chain.output_shape(file) for name, chain in CHAINS.items()} == expected
    sample = {"images": [file, file], "text": "a"}
    assert v2.Resize(30).output_shape(sample, layout="CHW") == {"images": [(3, 30, 45)] * 2, "text": "a"}


def test_the_limit_on_pixels_is_for_all_the_tiles(limits):
    gv.set_limits(output_pixels=6 * 16 * 16)
    assert v2.Tiles(16, 6, thumbnail=None).output_shape(io.EncodedImage(FILES[0]))[0] == 6
    with pytest.raises(ValueError, match="output_pixels"):
        v2.Tiles(16, 6).output_shape(io.EncodedImage(FILES[0]))


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda image: Patches(7)(image), "cannot be cut into parts of 7x7"),
        (lambda image: v2.Compose([v2.Tiles(8), v2.Resize(4)])(image), "can follow Tiles or Patches"),
        (lambda image: v2.Compose([v2.Tiles(8), v2.Tiles(4)])(image), "only single images"),
        (lambda image: v2.Tiles(8)(image, tv_tensors.Mask(image[..., 0])), "cannot follow an image"),
        (lambda image: v2.Tiles(8).batch([image], return_geometry=True), "cannot undo tiles"),
        (lambda image: v2.Tiles(8).batch([image, image[..., :1]]), "put RGB"),
        (lambda image: v2.Compose([Patches(10), np.negative]).batch([image]), "your own code follows"),
        (lambda image: v2.Compose([v2.Tiles(8)], batch_size=2)(np.stack([image] * 2)), "cut them last"),
        (lambda image: v2.Tiles(8, max_tiles=10**6), "max_tiles"),
        (lambda image: Patches(8, order="CWH"), "order"),
    ],
)
def test_what_cannot_be_done_is_refused(work, message):
    with pytest.raises((ValueError, TypeError), match=message):
        work(noise(20, 30, 3))


def test_explain_shows_each_view():
    text = CHAINS["tiles"].explain(io.EncodedImage(FILES[0]), device="cpu")
    assert "resize to 32x48" in text and "store in pieces of 16x16" in text and "resize to 16x16" in text
