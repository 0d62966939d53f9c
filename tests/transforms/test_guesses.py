"""What a sample does not state is either plain, or guessed with a warning."""

import json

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


class BlankCorner(v2.Transform):
    def transform(self, inpt, params):
        if not isinstance(inpt, tv_tensors.BoundingBoxes | tv_tensors.Mask):
            inpt[..., :4, :4] = 0
        self.seen = [*getattr(self, "seen", ()), type(inpt).__module__.partition(".")[0]]
        return inpt


def test_a_subclass_that_does_not_state_its_input_warns_where_it_differs():
    torch, files = require("torch"), [io.EncodedImage(FILE)] * 2

    class Branching(v2.Transform):
        def forward(self, image):
            return image.flip(-1) if isinstance(image, torch.Tensor) else image

    class Stated(BlankCorner):
        input_framework = "any"

    with pytest.warns(gv.GuessWarning, match="BlankCorner gets HWC arrays.*input_framework = 'torch'"):
        unstated = BlankCorner().batch(files, to="torch", device="cpu")
    assert torch.equal(Stated().batch(files, to="torch", device="cpu"), unstated)
    with pytest.warns(gv.GuessWarning, match="Branching"):
        v2.Compose([Branching()]).batch(files, to="torch", device="cpu")
    BlankCorner().batch(files, to="numpy")
    v2.Compose([v2.ToImage(), BlankCorner(), v2.Lambda(abs)]).batch(files, to="torch", device="cpu")


@pytest.mark.parametrize("to", ["torch", "numpy"])
def test_a_subclass_for_torch_gets_torchvisions_tensors(to):
    require("torchvision")

    class ForTorch(BlankCorner):
        input_framework = "torch"

    expected, step = pillow_pixels(FILE)[:, ::-1].copy(), ForTorch()
    expected[:4, :4] = 0
    image, target = detection_sample(1, 2, 9, 9)
    sample = image, target | {"mask": tv_tensors.Mask(noise(24, 32))}
    (images, targets), geometry = v2.Compose([FLIP, step]).batch(
        [sample] * 2, to=to, layout="HWC", device="cpu", return_geometry=True
    )
    assert np.array_equal(images[1], expected) and step.seen == ["torchvision"] * 6
    assert np.array_equal(targets["mask"][0], noise(24, 32)[:, ::-1])
    assert geometry.to_source(targets["boxes"]).tolist() == [[[1, 2, 9, 9]]] * 2
    assert np.array_equal(step(pillow_pixels(FILE)[:, ::-1]), expected)


def test_a_subclass_for_numpy_gets_arrays_on_the_host(backend):
    class ForNumpy(v2.Transform):
        input_framework = "numpy"

        def transform(self, inpt, params):
            assert type(inpt) is np.ndarray or type(inpt.data) is np.ndarray
            return inpt[::-1] if type(inpt) is np.ndarray else inpt

    chain = v2.Compose([FLIP, ForNumpy(), FLIP])
    sample = io.EncodedImage(FILE), tv_tensors.Mask(noise(24, 32)), detection_sample(1, 2, 9, 9)[1]["boxes"]
    images, masks, _ = chain.batch([sample] * 2, device=backend.device)
    assert np.array_equal(backend.get(images)[1], backend.decode(FILE)[::-1])
    assert np.array_equal(backend.get(masks.data)[1], noise(24, 32))
    if backend.name == "cpu":
        tensor = require("torch").rand(5, 8, 9)
        assert chain(tensor).equal(tensor.flip(-2))


@pytest.mark.parametrize("shape", [(6, 9), (6, 9, 3)])
@pytest.mark.parametrize(
    "metadata", [{"image": "gone.jpg"}, {"file": {"bytes": 631, "path": "a"}}, {"files": [{"bytes": 0, "path": "a"}]}]
)
def test_a_rows_pixels_are_its_image_beside_any_metadata(shape, metadata):
    (batch,) = gv.data.Loader([{"pixels": noise(*shape), **metadata}] * 2, FLIP, 2, device="cpu")
    assert np.array_equal(batch["pixels"][1], noise(*shape)[:, ::-1]) and batch.keys() == {"pixels", *metadata}


def test_a_rows_file_is_its_image_beside_flat_arrays():
    (batch,) = gv.data.Loader([{"image": FILE, "boxes": np.ones((9, 4))}], FLIP, 1, device="cpu")
    assert np.array_equal(batch["image"][0], pillow_pixels(FILE)[:, ::-1])
    with pytest.warns(gv.GuessWarning, match=r"\['points'\] is taken for the image.*columns="):
        list(gv.data.Loader([{"image": FILE, "points": np.ones((3, 17, 2))}], FLIP, 1, device="cpu"))


@pytest.mark.parametrize(
    ("names", "order"),
    [
        (["nose", "left_eye", "right_eye"], [0, 2, 1]),
        (["LWrist", "Neck", "RWrist"], [2, 1, 0]),
        (["top left", "Top Right", "middle"], [1, 0, 2]),
        (["head", "tail", "leg"], None),
        (["left_eye", "right_ear", "nose"], None),
    ],
)
def test_a_flip_of_named_keypoints_warns_until_it_has_their_order(tmp_path, names, order):
    (tmp_path / "a.jpg").write_bytes(FILE)
    person = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9], "keypoints": [1, 1, 2, 3, 3, 2, 5, 5, 2]}
    images = [{"id": 1, "file_name": "a.jpg", "height": 24, "width": 32}]
    content = {"images": images, "annotations": [person], "categories": [{"id": 1, "keypoints": names}]}
    (tmp_path / "a.json").write_text(json.dumps(content))
    people = gv.data.Coco(tmp_path, tmp_path / "a.json", ["keypoints"])
    assert people.flip_idx == order
    with pytest.warns(gv.GuessWarning, match=r"no flip_index.*range\(3\)"):
        kept = FLIP.batch([people[0]] * 2, device="cpu")[1]["keypoints"].data
    order = order or range(3)
    swapped = v2.RandomHorizontalFlip(1, flip_index=order)(people[0])[1]["keypoints"].data
    assert np.array_equal(swapped, kept[0][:, order])
    for recipe in (recipes.ssd, recipes.large_scale_jitter, recipes.detr_multiscale, recipes.yolo):
        assert [step.flip_index for step in recipe(flip_index=order).transforms if type(step) is type(FLIP)] == [
            [*order]
        ]


def test_a_tables_ids_keep_their_digits(tmp_path):
    arrow, parquet = require("pyarrow"), require("pyarrow.parquet")
    ids = [2**63 + 1, 5]
    table = arrow.table({"image": [FILE] * 2, "id": arrow.array(ids, arrow.uint64())})
    parquet.write_table(table, tmp_path / "a.parquet")
    for source in (table, table.to_pandas(), gv.data.Parquet(tmp_path / "a.parquet"), table.to_pylist()):
        (batch,) = gv.data.Loader(source, None, 2, device="cpu")
        assert batch["id"].tolist() == ids
