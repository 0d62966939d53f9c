"""Annotation files, shards and records as tools really write them: the right value, or a refusal that says why."""

import gzip
import io as stdio
import itertools
import json
import random
import tarfile
import warnings

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import cli, io, tv_tensors
from gpuvision.data import Coco, ImageFolder, Loader, TFRecord, WebDataset
from gpuvision.transforms import v2

from ..annotated import CLASSES, palette_file
from ..released.cases import digest
from ..support import assert_close, encode, jpeg, noise, picture, pillow_pixels, require
from ..writers import write, write_records, write_tar

NAN = float("nan")
SQUARE = [2, 3, 12, 3, 12, 13, 2, 13]


def coco(folder, objects, keys=("boxes", "labels"), **others):
    """One image of 48x64, with id 1."""
    write(folder, {"a.jpg": jpeg(48, 64)})
    annotations = [{"id": 5, "image_id": 1, "category_id": 9, "bbox": [1, 2, 3, 4], **each} for each in objects]
    content = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": annotations, **others}
    (folder / "a.json").write_text(json.dumps({key: value for key, value in content.items() if value is not None}))
    return Coco(folder, folder / "a.json", keys)


@pytest.mark.parametrize("odd", [None, {"bbox": None}, {"bbox": [1, 2, -3, 4]}, {"category_id": 2.0}], ids=str)
@pytest.mark.filterwarnings("ignore:skipping")
def test_coco_reads_a_batch_as_it_reads_items(tmp_path, odd):
    draw, sizes = np.random.default_rng(0), [(20 + k, 40 - k) for k in range(9)]
    write(tmp_path, {f"{k}.jpg": jpeg(*size, k) for k, size in enumerate(sizes)})
    images = [{"id": k, "file_name": f"{k}.jpg", "height": h, "width": w} for k, (h, w) in enumerate(sizes)]
    objects = [
        {"image_id": k % 7, "category_id": k % 3, "bbox": (draw.random(4) * 30 - [5, 5, 0, 0]).tolist()}
        | {"segmentation": [[1, 1, 9, 2, k, 9]], **(odd if odd and k == 4 else {})}
        for k in range(16)
    ]
    write(tmp_path, {"a.json": json.dumps({"images": images, "annotations": objects}).encode()})
    source = Coco(tmp_path, tmp_path / "a.json", ["image_id", "boxes", "labels", "area", "masks"])
    assert (source.read_batch(range(9)) is None) == (odd is not None) and source.read_batch([7, 8]) is not None

    def epoch(source):
        return digest(list(Loader(source, v2.RandomCrop(15), 9, collate="list", on_error="skip", device="cpu")))

    one_by_one = type("OneByOne", (Coco,), {"read_batch": None})(tmp_path, tmp_path / "a.json", source.target_keys)
    assert epoch(source) == epoch(one_by_one)


def test_coco_as_pandas_exports_it(tmp_path):
    objects = [{"image_id": 1.0, "category_id": 2.0, "iscrowd": NAN, "area": NAN}, {"image_id": "1", "iscrowd": 0.0}]
    images = [{"id": 1.0, "file_name": "a.jpg", "height": 48.0, "width": NAN}]
    categories = [{"id": 2, "name": "cat"}, {"id": 9.0, "name": "dog"}]
    source = coco(tmp_path, objects, ["image_id", "labels", "area"], images=images, categories=categories)
    assert source.categories == {2: "cat", 9: "dog"} and type(source[0][1]["image_id"]) is int
    assert source[0][1]["labels"].tolist() == [2, 9] and source[0][1]["area"].tolist() == [12, 12]


@pytest.mark.parametrize("odd", [None, "cat", 1.5, NAN, [1], True])
def test_an_odd_category_costs_only_its_image(tmp_path, odd):
    images = [{"id": k, "file_name": "a.jpg"} for k in (1, 2)]
    source = coco(tmp_path, [{}, {"image_id": 2, "category_id": odd}], images=images)
    assert source[0][1]["labels"].tolist() == [9]
    with pytest.raises(gv.DecodeError, match=r"a.jpg.*annotation 5.*category_id"):
        source[1]


@pytest.mark.parametrize(
    ("objects", "others", "words"),
    [
        ([{"image_id": "001"}, {}], {}, "image_id '001', and an image the id 1"),
        ([{"image_id": "a.jpg"}], {}, "no annotation matches"),
        ([{"image_id": None}], {}, "image_id is None"),
        ([], {"annotations": None, "anotations": [{"image_id": 1}]}, "under 'anotations'"),
        ([{}], {"categories": [{"id": 9}, {"id": "none"}]}, "'none' is not a number"),
        ([{}], {"categories": [{"id": 9, "name": "a"}, {"id": 9.0, "name": "b"}]}, "same id"),
    ],
)
def test_a_coco_file_whose_meaning_is_not_plain(tmp_path, objects, others, words):
    with pytest.raises(ValueError, match=f"a.json.*{words}"):
        coco(tmp_path, objects, **others)


BAD_OBJECTS = [
    *(
        {"segmentation": {"size": [48, 64], "counts": c}}
        for c in ("1", "", None, "é", "o" * 99, [-5, 3077], [1.5, 3070.5], {})
    ),
    {"segmentation": {"size": [48, 64]}},
    {"segmentation": {"counts": [3072]}},
    *({"segmentation": [[*SQUARE[:-1], value]]} for value in (NAN, None, 1e9, "x", 10**400)),
    {"segmentation": [SQUARE[:-1]]},
    {"segmentation": "polygon"},
    *({"bbox": box} for box in ([1, 2, NAN, 4], [1, 2, -3, 4], [1, None, 3, 4], [1, 2, 3], "1234", [1e300, 0, 1, 1])),
    *({"keypoints": points} for points in ([5, 6, 7, 8, 9, 10], [5, 6, 2, 8], [NAN, 6, 2], [5, 6, 0.5])),
]


@pytest.mark.parametrize("bad", BAD_OBJECTS, ids=lambda bad: str(bad)[:60])
def test_a_bad_annotation_is_named_and_can_be_skipped(tmp_path, bad):
    source = coco(tmp_path, [{"segmentation": [SQUARE], "keypoints": [], **bad}], ["boxes", "masks", "keypoints"])
    with pytest.warns(UserWarning, match=r"a.jpg.*annotation 5 has"):
        assert not list(Loader(source, None, 1, on_error="skip"))


def test_every_form_of_a_segmentation(tmp_path):
    tools = require("pycocotools.mask")
    expected, pairs = tools.decode(tools.frPyObjects([SQUARE], 48, 64))[..., 0], np.reshape(SQUARE, (4, 2)).tolist()
    points, packed = [{"x": x, "y": y} for x, y in pairs], tools.encode(np.asfortranarray(expected))
    runs = [len(list(run)) for _, run in itertools.groupby(expected.T.ravel())]
    forms = [SQUARE, [SQUARE], pairs, [pairs], points, [points], {**packed, "counts": packed["counts"].decode()}]
    objects = [{"bbox": None, "segmentation": form} for form in [*forms, {"size": [48, 64], "counts": runs}]]
    target = coco(tmp_path, objects, ["boxes", "masks"])[0][1]
    assert expected.sum() == 100 and (target["masks"].data == expected).all()
    assert coco(tmp_path, objects)[0][1]["boxes"].data.tolist() == target["boxes"].data.tolist() == [[2, 3, 12, 13]] * 8


def test_random_runs_are_pycocotools(tmp_path):
    tools, generator = require("pycocotools.mask"), np.random.default_rng(0)
    masks = (generator.random((40, 48, 64)) < np.linspace(0, 1, 40)[:, None, None] ** 5).astype(np.uint8)
    packed = [tools.encode(np.asfortranarray(mask)) for mask in masks]
    source = coco(
        tmp_path, [{"segmentation": {**each, "counts": each["counts"].decode()}} for each in packed], ["masks"]
    )
    assert_close(source[0][1]["masks"].data, masks)


def test_keypoints_without_visibility(tmp_path):
    objects = [{"keypoints": [5, 6, 7, 8, 9, 10]}, {"keypoints": [[5, 6], [7, 8], [9, 10]]}]
    categories = [{"id": 9, "keypoints": ["a", "b", "c"]}]
    target = coco(tmp_path, objects, ["keypoints", "visibility"], categories=categories)[0][1]
    assert target["keypoints"].data.tolist() == [[[5, 6], [7, 8], [9, 10]]] * 2 and (target["visibility"] == 2).all()


PHOTOS = [jpeg(9, 9, k) for k in range(6)]
PIXELS = [pillow_pixels(data).tolist() for data in PHOTOS]
BOTH_WAYS = pytest.mark.parametrize("stream", [False, True], ids=["indexed", "stream"])


def read_back(source, **options):
    """Each sample's photo and label, which the loader and plain iteration must agree on."""
    alone = [(PIXELS.index(io.decode(image).tolist()), label) for image, label in source]
    ((images, labels),) = Loader(source, None, 99, device="cpu", **options)
    assert list(zip(map(PIXELS.index, images.tolist()), list(labels), strict=True)) == alone
    return sorted(alone)


@BOTH_WAYS
@pytest.mark.parametrize("seed", range(12))
def test_a_shard_in_any_legal_variation(tmp_path, seed, stream):
    choose = random.Random(seed)
    prefix, suffix = choose.choice(["", "./", "a.b/", "é" * 70 + "/"]), choose.choice(["jpg", "JPEG"])
    label = choose.choice([b"%d", b"%d\r\n", b"\xef\xbb\xbf%d", b" %03d"])
    members = [
        m for k in range(6) for m in [(f"{k}.{suffix}", PHOTOS[k]), (f"{k}.cls", label % k), (f"{k}.json", b"{}")]
    ]
    members += [("README.txt", b"about"), ("LICENSE", b""), ("._0.jpg", b""), ("__MACOSX/0.cls", b""), ("x.csv", b"")]
    [members.sort, members.reverse, lambda: choose.shuffle(members), lambda: members.sort(key=lambda m: m[0][::-1])][
        seed % 4
    ]()
    path = write_tar(tmp_path / "a.tar", [(prefix + name, data) for name, data in members], 1 + seed % 2)
    assert read_back(WebDataset(path, stream=stream)) == [(k, k) for k in range(6)]


@BOTH_WAYS
def test_repeated_names_and_joined_archives(tmp_path, stream):
    parts = [write_tar(tmp_path / "a.tar", {"a.jpg": PHOTOS[k], "a.cls": b"%d" % k}).read_bytes() for k in range(3)]
    write(tmp_path, {"a.tar": b"".join(parts)})
    assert read_back(WebDataset(tmp_path / "a.tar", stream=stream), cache=1e6) == [(0, 0), (1, 1), (2, 2)]
    path = write_tar(tmp_path / "a.tar", [("a.jpg", PHOTOS[0]), ("a.jpg", PHOTOS[1]), ("a.cls", b"1")])
    with pytest.raises(gv.DecodeError, match=r"a.cls.*repeats.*pair"):
        next(iter(WebDataset(path, stream=stream)))
    write(tmp_path, {"a.tar": parts[0][:1536] + bytes(1 << 22)})
    with pytest.raises(ValueError, match="only zeros"):
        list(WebDataset(tmp_path / "a.tar", stream=stream))


def test_linked_members(tmp_path):
    members = {
        "x/0.jpg": PHOTOS[0],
        "x/1.jpg": ("hard", "x/0.jpg"),
        "x/2.jpg": ("soft", "../x/3.jpg"),
        "x/3.jpg": PHOTOS[3],
    }
    path = write_tar(tmp_path / "a.tar", members | {f"x/{k}.cls": b"%d" % k for k in range(4)})
    assert read_back(WebDataset(path)) == [(0, 0), (0, 1), (3, 2), (3, 3)]
    with pytest.raises(gv.DecodeError, match=r"1.jpg.*link.*--hard-dereference"):
        list(WebDataset(path, stream=True))
    for target in ("/etc/passwd", "0.jpg"):
        with pytest.raises(gv.DecodeError, match=r"0.jpg.*not in the shard"):
            WebDataset(write_tar(path, {"0.jpg": ("soft", target)}))[0]


@BOTH_WAYS
def test_which_member_is_the_image(tmp_path, stream):
    png = encode(picture(9, 9), "PNG")
    path = write_tar(tmp_path / "a.tar", {"0.png": png, "0.jpg": PHOTOS[0], "1.jpg": PHOTOS[1], "1.png": png})
    with pytest.raises(ValueError, match=r"a.tar.*'0' has the images.*keys="):
        WebDataset(path, stream=stream)
    assert [io.decode(image).tolist() for image, _ in WebDataset(path, ["image", "png"], stream=stream)] == PIXELS[:2]
    write_tar(path, {f"img.00{k}.{e}": data for k in range(3) for e, data in [("jpg", PHOTOS[k]), ("cls", b"%d" % k)]})
    with pytest.raises(ValueError, match=r"img.000.jpg.*split='last'"):
        WebDataset(path, stream=stream)
    assert read_back(WebDataset(path, split="last", stream=stream)) == [(0, 0), (1, 1), (2, 2)]
    write_tar(path, {"a.jpg": PHOTOS[0], "b.jpg": PHOTOS[0], "b.2.jpg": PHOTOS[1], "c.jpg": png, "c.cls": b"1"})
    with pytest.warns(UserWarning) as warned:
        list(WebDataset(path, stream=stream))
    assert "split='last'" in str(warned[0].message) and "have a 'cls'" in str(warned[1].message)


@BOTH_WAYS
def test_depth_and_masks_keep_their_values(tmp_path, stream):
    depth = np.where(CLASSES, 500, 1200).astype(np.uint16)
    members = {"0.jpg": jpeg(20, 30), "0.depth.png": encode(PIL.Image.fromarray(depth), "PNG"), "0.png": palette_file()}
    source = WebDataset(write_tar(tmp_path / "a.tar", members), ["jpg", "depth.png", "png"], stream=stream)
    ((_, depths, masks),) = Loader(source, v2.RandomHorizontalFlip(1), 1, to="numpy")
    assert_close(depths[0, :, ::-1, 0], depth)
    assert_close(masks[0, :, ::-1], CLASSES)
    _, file, mask = next(iter(source))
    assert isinstance(mask, tv_tensors.Mask) and (io.decode(mask)[..., 0] == CLASSES).all()
    assert (io.decode(file)[..., 0] == depth).all() and (io.decode(file, mode="RGB") == (depth >> 8)[..., None]).all()


def test_decode_applies_its_arguments_to_an_encoded_image():
    cut = io.EncodedImage(jpeg(40, 40)[:-200], "GRAY")
    assert io.decode(cut, allow_truncated=True).shape == (40, 40, 1)
    assert io.decode([cut], mode="RGB", allow_truncated=True)[0].shape == (40, 40, 3)
    assert io.decode_image(io.EncodedImage(PHOTOS[0]), "GRAY", to="numpy").shape == (9, 9, 1)


def test_a_file_that_is_replaced_after_indexing(tmp_path):
    for read, write_one in [
        (WebDataset, lambda k: write_tar(tmp_path / "a", {"0.jpg": PHOTOS[k], "0.cls": b"1"})),
        (TFRecord, lambda k: write_records(tmp_path / "a", [{"image": [PHOTOS[k]], "label": [1]}])),
    ]:
        source = read(write_one(0))
        write_one(1)
        with pytest.raises(ConnectionError, match="has changed"):
            source[0]
        with pytest.raises(ConnectionError, match="has changed"):
            list(Loader(source, None, 1, on_error="skip"))


def test_members_past_a_limit_are_skipped(tmp_path):
    np.save(file := stdio.BytesIO(), np.zeros(100_000, np.uint8))
    vast = file.getvalue()[:200].replace(b"(100000,), }" + b" " * 6, b"(100000000000,), }")
    np.save(small := stdio.BytesIO(), np.arange(2))
    values = [(b"1", small.getvalue()), (b"[" * 99 + b"]" * 99, small.getvalue()), (b"[" * 99999, b""), (b"1", vast)]
    members = [
        m for k, (a, b) in enumerate(values) for m in [(f"{k}.jpg", PHOTOS[0]), (f"{k}.json", a), (f"{k}.npy", b)]
    ]
    loader = Loader(WebDataset(write_tar(tmp_path / "a", members), "jpg json npy"), None, 9, on_error="skip")
    with pytest.warns(UserWarning):
        assert next(iter(loader))[2].tolist() == [[0, 1]]
    assert [word in str(e) for word, e in zip(["nesting", "nesting", "entry_bytes"], loader.skipped, strict=True)] == [
        True
    ] * 3


def records(tmp_path, examples, **options):
    return TFRecord(write_records(tmp_path / "a", [{"image": [jpeg(20, 30)], **each} for each in examples]), **options)


@BOTH_WAYS
@pytest.mark.parametrize("labels", [[[0, 0, 1], [1, 0, 0]], [[0.75], [1.0]], [[3.0], [0.0]], [[0.5, 0.25], [0.0, 1.0]]])
def test_a_records_label_is_its_value(tmp_path, labels, stream):
    ((_, found),) = Loader(records(tmp_path, [{"label": label} for label in labels], stream=stream), None, 2)
    assert found.reshape(2, -1).tolist() == labels


def test_records_whose_meaning_is_not_plain(tmp_path):
    sides = {"xmin": [3.0], "ymin": [10.0], "xmax": [9.0], "ymax": [20.0]}
    boxes = {f"image/object/bbox/{side}": value for side, value in sides.items()} | {"image/object/class/label": [1]}
    usual = [{"label": [1]}] * 64
    for examples, words in [
        ([{"image": PHOTOS[:2], "label": [1]}], "2 images"),
        ([boxes], "box_units='pixels'"),
        ([boxes | {"image/object/bbox/xmin": [NAN]}], "has no size"),
        ([{"class_id": [4]}], r"\['class_id'\].*label_key="),
        ([*usual, {"label": [0, 1]}], "unlike those of the first"),
        ([*usual, {"label": [0.5]}], "unlike those of the first"),
        ([*usual, {}], "no label"),
    ]:
        with pytest.raises(gv.DecodeError, match=rf"a@\d+.*{words}"):
            list(Loader(records(tmp_path, examples), None, 99))
    assert records(tmp_path, [boxes], box_units="pixels")[0][1]["boxes"].data.tolist() == [[3, 10, 9, 20]]
    assert records(tmp_path, [{"class_id": [4]}], label_key="class_id")[0][1] == 4
    assert records(tmp_path, [{"class_id": [4]}], label_key=False)[0].height == 20
    with pytest.warns(UserWarning, match=r"without \['age'\]"):
        records(tmp_path, [{"age": [4], "image/height": [20]}])


def test_tfds_objects_and_crowds(tmp_path):
    tfds = {
        "objects/bbox": [0.5, 0.1, 1.0, 0.3, 0.0, 0.0, 0.5, 0.5],
        "objects/label": [3, 4],
        "objects/is_crowd": [0, 1],
    }
    sides = {"xmin": [0.1, 0.0], "ymin": [0.5, 0.0], "xmax": [0.3, 0.5], "ymax": [1.0, 0.5]}
    usual = {f"image/object/bbox/{side}": value for side, value in sides.items()}
    for features in (tfds, usual | {"image/object/class/label": [3, 4], "image/object/is_crowd": [0, 1]}):
        ((_, (target,)),) = Loader(records(tmp_path, [features]), None, 1, collate="list")
        assert np.allclose(target["boxes"].data, [[3, 10, 9, 20]]) and target["labels"].tolist() == [3]
        assert records(tmp_path, [features], crowds=True)[0][1]["labels"].tolist() == [3, 4]


def test_image_folder_takes_all_that_we_read_and_no_litter(tmp_path):
    image = picture(9, 9)
    files = {"b/0.j2k": encode(image, "JPEG2000", no_jp2=True), "b/1.pnm": encode(image, "PPM")}
    files |= {"b/2.pbm": encode(image.convert("1"), "PPM"), "__pycache__/a.pyc": b"", "$RECYCLE.BIN/a.jpg": b""}
    write(tmp_path, files)
    (tmp_path / "notes.txt").symlink_to("nowhere")
    assert next(iter(Loader(ImageFolder(tmp_path), None, 9)))[1].tolist() == [0, 0, 0]
    (tmp_path / "a").symlink_to("unmounted")
    with pytest.raises(FileNotFoundError, match=r"a' is a link to 'unmounted'"):
        ImageFolder(tmp_path)
    assert cli.main(["check", str(tmp_path)]) == 1


def test_skip_covers_all_that_is_wrong_with_one_sample():
    good, chain = {"image": PHOTOS[0], "label": 1}, v2.Resize(800, max_size=1333)
    deep = 1
    for _ in range(99):
        deep = [deep]
    rows = [good, {**good, "image": jpeg(1, 2000)}, {**good, "image": None}, {**good, "label": deep}, good]
    loader = Loader(rows, chain, 5, on_error="skip")
    with pytest.warns(UserWarning, match="skipping sample [123]"):
        assert next(iter(loader))["label"].tolist() == [1, 1]
    assert [error.index for error in loader.skipped] == [1, 2, 3]
    with pytest.raises(ValueError, match="invalid literal"):
        list(Loader(PHOTOS, lambda image: int("mine"), 2, on_error="skip"))
    with warnings.catch_warnings(action="ignore"):
        with pytest.raises(TypeError, match=r"needs a float array.*no sample at all"):
            list(Loader(PHOTOS, v2.Normalize([0], [1]), 2, on_error="skip"))
        with pytest.raises(RuntimeError, match="every sample"):
            next(Loader([b"", b"junk"], None, 1, on_error="skip").repeat())


def test_a_source_that_grows_during_a_pass_is_not_resumed_in_another_order():
    source = [(data, k) for k, data in enumerate(PHOTOS)]
    next(iter(loader := Loader(source, None, 2, shuffle=True)))
    source.append(source[0])
    with pytest.raises(ValueError, match="samples was 6 and is 7"):
        Loader(source, None, 2, shuffle=True).load_state_dict(loader.state_dict())
    state = Loader(source, None, 2, sampler=range(5)).state_dict()
    with pytest.raises(ValueError, match="sampler_length was 5 and is 4"):
        Loader(source, None, 2, sampler=range(4)).load_state_dict(state)


def test_check_reads_annotations_shards_and_records(tmp_path, capsys):
    def report(*arguments):
        status, found = cli.main(["check", "--json", *map(str, arguments)]), json.loads(capsys.readouterr().out)
        assert status == bool(found["unreadable"])
        return found["checked"], [f"{each['path']}: {each['reason']}" for each in found["unreadable"] + found["odd"]]

    coco(tmp_path, [{"segmentation": [SQUARE]}])
    assert report(tmp_path / "a.json") == (1, [])
    coco(tmp_path, [{"segmentation": {"size": [48, 64], "counts": "1"}}])
    assert "do not add up" in report(tmp_path / "a.json", "--images", tmp_path)[1][0]
    (shards := tmp_path / "shards").mkdir()
    members = {
        "0.jpg": PHOTOS[0][:-9],
        "0.cls": b"0",
        "1.jpg": PHOTOS[1],
        "1.cls": b"one",
        "2.jpg": jpeg(20, 20),
        "2.cls": b"2",
    }
    write(shards, {"b.tgz": gzip.compress(write_tar(shards / "a.tar", members, tarfile.GNU_FORMAT).read_bytes())})
    write(shards, {"c.tar": b"<html>", "notes.txt": b""})
    write_records(shards / "train-00000-of-00001", [{"image": [noise(9).tobytes()], "label": [1]}])
    count, findings = report(shards)
    names = ["a.tar/0.jpg", "a.tar/1.cls", "b.tgz/0.jpg", "b.tgz/1.cls", "c.tar", "train-00000-of-00001@0"]
    assert count == 8 and [each.partition(": ")[0] for each in findings] == [f"{shards}/{name}" for name in names]


def test_cvats_brush_masks_are_not_left_out_in_silence(tmp_path, capsys):
    brush = {"iscrowd": 1, "attributes": {"occluded": False}}
    for objects, words in [([{"iscrowd": 1}], "the data set has none"), ([brush, {}], "1 objects are marked")]:
        with pytest.warns(UserWarning, match=f"{words}.*crowds=True"):
            coco(tmp_path, objects)
        assert cli.main(["check", str(tmp_path / "a.json")]) == 0 and words in capsys.readouterr().out
    with warnings.catch_warnings(action="error"):
        coco(tmp_path, [{"iscrowd": 1}, {}])
    crowd = {"image": [PHOTOS[0]], "objects/bbox": [0.0, 0.0, 1.0, 1.0], "objects/label": [1], "objects/is_crowd": [1]}
    with pytest.warns(UserWarning, match="crowds=True"):
        TFRecord(write_records(tmp_path / "records", [crowd]))


@pytest.mark.parametrize("polygon", [[], [0.1, 0.1, 0.4, 0.1, 0.4, 0.4], [2, 2, 20, 20]], ids=str)
def test_an_empty_mask_is_not_given_in_silence(tmp_path, polygon):
    with pytest.warns(UserWarning, match="masks are empty"):
        coco(tmp_path, [{"bbox": [2, 2, 18, 18], "segmentation": [polygon]}], ["masks"])[0]


@pytest.mark.parametrize("degrees", [0, 30, 90, 200.5, -45])
def test_a_rotated_box_is_enclosed(tmp_path, degrees):
    rotated = {"bbox": [20, 20, 20, 10], "attributes": {"rotation": degrees}}
    source = coco(tmp_path, [rotated | {"segmentation": []}, rotated | {"segmentation": [SQUARE]}])
    corners = (np.array([-10 - 5j, 10 - 5j, 10 + 5j, -10 + 5j]) * np.exp(1j * np.radians(degrees))) + 30 + 25j
    expected = [[corners.real.min(), corners.imag.min(), corners.real.max(), corners.imag.max()], [20, 20, 40, 30]]
    for boxes in (source[0][1]["boxes"], source.read_batch([0])[1]["boxes"][0]):
        np.testing.assert_allclose(boxes.data, expected, atol=1e-4)
