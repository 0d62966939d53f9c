"""What a sample does not state is either plain, or guessed with a warning."""

import numpy as np
import pytest

import gpuvision as gv
from gpuvision import io, recipes, tv_tensors
from gpuvision.transforms import v2

from ..support import jpeg, noise, pillow_pixels, require

FLIP = v2.RandomHorizontalFlip(1)
FILE = jpeg(24, 32)
IDS = np.arange(40)[None]


@pytest.mark.parametrize("to", ["numpy", "torch", "jax"])
def test_tokens_are_never_the_image(to):
    require(to)
    pixels = noise(12, 12, 3)
    flipped = pixels[:, ::-1]
    if to == "torch":
        pixels, flipped = pixels.transpose(2, 0, 1), flipped.transpose(2, 0, 1)
    ids, several, mask, image = (gv.interop.convert(x, to) for x in (IDS, IDS.reshape(4, 10), IDS > 3, pixels))
    for sample, key in [
        ({"input_ids": ids, "attention_mask": mask, "x": image}, "x"),
        ({"decoder_input_ids": several, "labels": several, "x": image}, "x"),
        ((ids, mask, image), 2),
    ]:
        result = FLIP(sample)
        assert np.array_equal(result[key], flipped)
        assert all(result[k] is sample[k] for k in (sample if key == "x" else range(3)) if k != key)
        batch = FLIP.batch([sample] * 3)
        assert all(np.array_equal(batch[k][1], result[k]) for k in (sample if key == "x" else range(3)))


def test_each_row_is_judged_by_its_own_arrays():
    gray = noise(3, 40).astype(np.int64)
    rows, _ = FLIP.batch([(gray, 0), (IDS, 1), (gray, 2)], collate="list")
    assert [row.tolist() for row in rows] == [gray[:, ::-1].tolist(), IDS.tolist(), gray[:, ::-1].tolist()]
    assert FLIP({"image": IDS, "label": 1})["image"][0, 0] == FLIP(IDS)[0, 0] == 39


TEXTS = [
    {"input_ids": IDS},
    {"input_ids": [5, 6, 7], "labels": [6, 7, 8]},
    {"image": None, "text": "what is cat.jpg"},
    {"messages": [{"role": "user", "content": "hello"}]},
    {"images": [], "id": 4},
    ([], "hello"),
]


@pytest.mark.parametrize("text", TEXTS)
def test_a_sample_of_text_alone_passes_through(text):
    class Unfused(v2.RandomCrop):
        def transform(self, inpt, params):
            return super().transform(inpt, params)

    others = [v2.MultiView([FLIP, FLIP]), v2.OnImages(FLIP), v2.CropMirrorNormalize(4), v2.FiveCrop(4), Unfused(4)]
    for chain in [recipes.imagenet_modern(), recipes.simclr(), v2.ToTensor(to="numpy"), *others]:
        np.testing.assert_equal(chain(text), text)
        np.testing.assert_equal(chain.batch([text] * 2, collate=lambda rows: rows), [text] * 2)


def test_samples_with_and_without_images_share_a_batch():
    samples = [{"images": [io.EncodedImage(FILE)] * count, "text": f"{count}"} for count in (1, 0, 2, 0)]
    batch, errors = FLIP.batch(samples, collate="list", on_error="skip", device="cpu")
    assert not errors and batch["text"] == ["1", "0", "2", "0"] and list(map(len, batch["images"])) == [1, 0, 2, 0]
    assert np.array_equal(batch["images"][2][1], pillow_pixels(FILE)[:, ::-1])
    with pytest.raises(TypeError, match=r"sample 1: it has no image.*collate='list'"):
        FLIP.batch(samples[:2])
    batch, errors = FLIP.batch(samples[:2], on_error="skip")
    assert batch["text"] == ["1"] and errors[0].index == 1


@pytest.mark.parametrize(
    "sample",
    [("cat", 0), {"image": "cat", "text": "a"}, {"file": "cat.jpg", "input_ids": IDS}, {"x": FILE, "text": ""}],
)
def test_a_file_that_was_not_wrapped_is_not_taken_for_text(sample):
    with pytest.raises(TypeError, match="EncodedImage"):
        FLIP(sample)


def test_a_likelier_image_than_the_first_tensor_gives_a_warning():
    torch = require("torch")
    action, camera = torch.rand(16, 14), torch.rand(3, 96, 96)
    for other in (camera, camera[0], noise(96, 96, 3)):
        with pytest.warns(gv.GuessWarning, match=r"\['action'\] is taken for the image.*\['cam'\].*tv_tensors.Image"):
            result = v2.Resize((8, 8))({"action": action, "cam": other})
        assert result["action"].shape == (8, 8) and result["cam"] is other
    with pytest.warns(gv.GuessWarning, match="looks like one"):
        v2.Normalize([0.5], [0.5]).batch([(camera, camera[:, :50])] * 2)
    for sample in ({"cam": camera, "action": action}, {"action": action, "cam": tv_tensors.Image(camera)}):
        result = v2.Resize((8, 8))(sample)
        assert result["cam"].shape == (3, 8, 8) and result["action"] is action


def test_boxes_beside_a_bare_path_give_a_warning():
    with pytest.warns(gv.GuessWarning, match=r"\['boxes'\] is taken for the image.*EncodedImage"):
        FLIP({"image": "cat.jpg", "boxes": np.ones((3, 4))})


@pytest.mark.parametrize("shape", [(24, 32), (24, 32, 1), (2, 24, 32)])
@pytest.mark.parametrize("move", [FLIP, v2.Resize(8), v2.RandomRotation((9, 9)), v2.CropMirrorNormalize(4)], ids=str)
def test_an_array_of_the_images_size_that_stays_behind_gives_a_warning(shape, move):
    sample = {"image": io.EncodedImage(FILE), "depth": noise(*shape)}
    other = {"image": io.EncodedImage(jpeg(20, 20)), "depth": sample["depth"]}
    with pytest.warns(gv.GuessWarning, match=r"\['depth'\] has the size of the image.*tv_tensors.Mask"):
        assert move(sample)["depth"] is sample["depth"]
    with pytest.warns(gv.GuessWarning, match="depth"):
        move.batch([other, sample], collate="list")
    move.batch([other, other], collate="list")
    v2.Compose([v2.ColorJitter(0.5), v2.GaussianBlur(3)]).batch([sample, sample])


def test_a_second_image_that_a_conversion_leaves_behind_gives_a_warning():
    require("torch")
    with pytest.warns(gv.GuessWarning, match=r"leaf \[1\] has the size"):
        v2.Compose([v2.ToTensor(), FLIP])(io.EncodedImage(FILE), io.EncodedImage(FILE))


def detection_sample(*box):
    boxes = tv_tensors.BoundingBoxes(np.float32([box]), format="XYXY", canvas_size=(24, 32))
    return io.EncodedImage(FILE), {"boxes": boxes, "labels": np.array([1])}


@pytest.mark.parametrize("mosaic", [False, True])
def test_boxes_from_0_to_1_give_a_warning(mosaic):
    chain, count = recipes.yolo(32, mosaic), 4 if mosaic else 1
    fractions, pixels, dot = (
        [detection_sample(*box)] * count if mosaic else detection_sample(*box)
        for box in [(0.1, 0.2, 0.9, 1.0), (0.1, 0.2, 0.9, 20), (0, 0, 1, 1)]
    )
    for call in (chain, lambda sample: chain.batch([sample] * 3, collate="list")):
        with pytest.warns(gv.GuessWarning, match="denormalize_bounding_boxes"):
            call(fractions)
        call(pixels)
        call(dot)


@pytest.mark.parametrize("to", [None, "torch"])
@pytest.mark.parametrize(
    ("ids", "dtype"),
    [
        ([2**63 + 1, 5], "uint64"),
        ([np.uint64(2**63 + 1), np.int64(5)], "uint64"),
        ([np.uint64(2**62 + 1), -5], "int64"),
        ([np.array([2**63 + 1], np.uint64), np.array([5])], "uint64"),
        ([2**63 + 1, -5], None),
        ([2**127 + 1, 5], None),
        ([1, 2.5], "float64"),
    ],
)
def test_ids_keep_their_digits(ids, dtype, to):
    to and require(to)
    samples = [(noise(4, 4, 3), each) for each in ids]
    _, stacked = FLIP.batch(samples, to=to)
    wanted = [np.asarray(each).tolist() for each in ids]
    assert (stacked.tolist() if dtype else stacked) == wanted
    assert str(stacked.dtype).endswith(dtype) if dtype else type(stacked) is list
    assert [np.asarray(each).tolist() for each in FLIP.batch(samples, to=to, collate="list")[1]] == wanted
