"""Labels are not images, and a mask's file gives its classes."""

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest

import gpuvision as gv
from gpuvision import io, tv_tensors
from gpuvision.data import Loader, SegmentationFolder
from gpuvision.transforms import v2

from ..annotated import CLASSES, palette_file
from ..jpeg_cases import with_orientation
from ..support import assert_close, encode, jpeg, noise, pillow_pixels, require
from ..writers import cell, write

PAIRS = [(io.EncodedImage(jpeg(9, 9, k)), k) for k in range(4)]
FLOAT = v2.ToDtype("float32", scale=True)


def test_a_lambda_leaves_labels_alone():
    torch = require("torch")
    expected = FLOAT.batch(PAIRS, device="cpu")[0] * 2 - 1
    for label in (int, float, np.int64, torch.tensor, str):
        samples = [(image, label(k)) for image, k in PAIRS]
        for step in (v2.Lambda, require("torchvision.transforms.v2").Lambda, v2.OnImages):
            chain = v2.Compose([FLOAT, step(lambda x: x * 2 - 1)])
            for images, labels in (chain.batch(samples, device="cpu"), *Loader(samples, chain, 4, device="cpu")):
                assert list(map(int, labels)) == [0, 1, 2, 3] and (np.asarray(images) == expected).all()


def test_a_small_tensor_is_never_the_image():
    torch, image = require("torch"), noise(5, 6, 3)
    for label in (torch.tensor(3), torch.tensor([3, 4])):
        result, same = FLOAT((image, label))
        assert same is label and (result == FLOAT(image)).all()


def test_on_images(backend):
    chain = v2.Compose([v2.RandomResizedCrop(5), v2.RandomHorizontalFlip(), FLOAT])
    fused, plain = (each.batch(PAIRS, seed=1, device=backend.device) for each in (v2.OnImages(chain), chain))
    assert_close(backend.get(fused[0]), backend.get(plain[0]))
    assert v2.OnImages(chain).explain(PAIRS[0]) == chain.explain(PAIRS[0])
    image, mask = v2.OnImages(v2.RandomVerticalFlip(1))((backend.put(noise(20, 30, 3)), tv_tensors.Mask(CLASSES)))
    assert (backend.get(image) == noise(20, 30, 3)[::-1]).all() and (mask.data == CLASSES).all()


def test_on_images_hands_over_pil_images():
    chain = v2.Compose([v2.OnImages(PIL.ImageOps.invert, pil=True), v2.RandomHorizontalFlip(1)])
    ((images, labels),) = Loader(PAIRS, chain, 4, to="numpy", device="cpu")
    assert labels.tolist() == [0, 1, 2, 3] and (images[2] == 255 - pillow_pixels(jpeg(9, 9, 2))[:, ::-1]).all()


@pytest.mark.parametrize("function", [lambda x: x * 255, lambda x: x / 255, lambda x: x.convert("L")])
def test_a_callable_that_wanted_the_image_alone_is_told_so(function):
    with pytest.raises((TypeError, ValueError, AttributeError), match="OnImages"):
        v2.Compose([FLOAT, function]).batch(PAIRS, device="cpu")


MASK_FILES = {
    "palette": (palette_file(), CLASSES),
    "gray": (encode(PIL.Image.fromarray(CLASSES), "PNG"), CLASSES),
    "gray as RGB": (encode(PIL.Image.fromarray(CLASSES).convert("RGB"), "BMP"), CLASSES),
    "16 bits": (encode(PIL.Image.fromarray(CLASSES * np.uint16(300)), "PNG"), CLASSES * np.uint16(300)),
    "1 bit": (encode(PIL.Image.fromarray(CLASSES > 0), "PNG"), (CLASSES > 0).view(np.uint8)),
}


@pytest.mark.parametrize("name", MASK_FILES)
def test_a_mask_from_a_file_is_its_array(backend, name):
    data, classes = MASK_FILES[name]
    image, mask = io.EncodedImage(jpeg(20, 30)), tv_tensors.Mask(io.EncodedImage(data))
    assert mask.shape == (20, 30)
    chain = v2.Compose([v2.RandomResizedCrop(17), v2.RandomRotation(30), v2.ColorJitter(0.5), v2.Pad(2)])
    _, ours = chain.batch([(image, mask)] * 3, seed=0, device=backend.device)
    _, expected = chain.batch([(image, tv_tensors.Mask(classes))] * 3, seed=0, device="cpu")
    assert_close(backend.get(ours.data), expected.data)
    assert_close(np.asarray(mask), classes)


def test_a_mask_from_a_file_moves_as_torchvisions_does(tmp_path):
    theirs = require("torchvision.transforms.v2").Resize((13, 41))(require("torchvision.tv_tensors").Mask(CLASSES))
    mask = tv_tensors.Mask(io.EncodedImage(tmp_path / "later.png"))
    write(tmp_path, {"later.png": palette_file()})
    assert_close(v2.Resize((13, 41))(mask).data, theirs.numpy())
    with pytest.raises(gv.DecodeError, match="in colour"):
        v2.Resize(9)(tv_tensors.Mask(io.EncodedImage(jpeg(20, 30))))


def test_segmentation_folder(tmp_path):
    images, masks = tmp_path / "images", tmp_path / "masks"
    write(images, {"a.1.jpg": jpeg(20, 30), "x/a.1.JPG": jpeg(20, 30, 1), ".hidden.jpg": b""})
    write(masks, {"a.1.png": palette_file(), "x/a.1.png": palette_file(CLASSES + 1)})
    ((photos, classes),) = Loader(SegmentationFolder(images, masks), v2.RandomHorizontalFlip(1), 2, to="numpy")
    assert (classes == [CLASSES[:, ::-1], CLASSES[:, ::-1] + 1]).all()
    assert (photos[1] == pillow_pixels(jpeg(20, 30, 1))[:, ::-1]).all()
    write(images, {"turned.jpg": with_orientation(6, "<"), "small.jpg": jpeg(9, 9)})
    with pytest.raises(FileNotFoundError, match=r"2 images.*small.jpg"):
        SegmentationFolder(images, masks)
    write(masks, {"turned.png": palette_file(noise(45, 70)), "small.png": palette_file(), "spare.png": b""})
    with pytest.warns(UserWarning, match="spare.png"):
        folder = SegmentationFolder(images, masks)
    assert io.decode(folder[2][0]).shape == (45, 70, 3)
    with pytest.raises(gv.DecodeError, match=r"small.png.*\(20, 30\).*\(9, 9\)"):
        folder[1]
    write(both := tmp_path / "both", {"a_rgb.png": jpeg(20, 30), "a_ids.png": palette_file(), "a_colours.png": b""})
    folder = SegmentationFolder(both, both, image_suffix="_rgb", mask_suffix="_ids")
    assert folder.samples == [(str(both / "a_rgb.png"), str(both / "a_ids.png"))]


def test_files_are_found_in_any_container(tmp_path):
    write(tmp_path, {"a.jpg": jpeg(20, 30), "a.png": palette_file()})
    image, mask, data = str(tmp_path / "a.jpg"), tmp_path / "a.png", require("torch.utils.data")
    pairs = [(image, k) for k in range(4)]
    for source in (data.Subset(pairs, [3, 1]), data.random_split(pairs, [2, 2])[0], data.ConcatDataset([pairs[:2]])):
        ((images, labels),) = Loader(source, v2.CenterCrop((20, 30)), 2, to="numpy")
        assert (images == pillow_pixels(jpeg(20, 30))).all() and labels.tolist() == [source[k][1] for k in range(2)]
    for given in (mask, cell(palette_file()), PIL.Image.open(mask)):
        rows = [{"image": image, "annotation": given, "name": "b.jpg"}]
        (batch,) = Loader(rows, v2.Resize((40, 60)), 1, columns={"annotation": tv_tensors.Mask}, to="numpy")
        assert_close(batch["annotation"][0], CLASSES.repeat(2, 0).repeat(2, 1))
        assert batch["image"].shape == (1, 40, 60, 3) and list(batch["name"]) == ["b.jpg"]
