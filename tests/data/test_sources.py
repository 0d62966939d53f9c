"""Data sets as people have them on disk."""

import gzip
import json
import pickle

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import io
from gpuvision.data import Coco, ImageFolder, Loader, TFRecord, WebDataset
from gpuvision.data._sources._tf_example import parse_example
from gpuvision.transforms import v2

from ..jpeg_cases import with_orientation
from ..support import assert_close, encode, jpeg, photos, picture, pillow_pixels, require
from ..writers import write, write_records, write_tar


def test_image_folder_is_torchvisions_whatever_litter_it_holds(tmp_path):
    names = [
        "b/2.jpg",
        "b/10.JPG",
        "b/x/1.png",
        "b/x-y/1.png",
        "b/x/y/0.png",
        "B/é 猫.jpeg",
        "10/a.bmp",
        "9/a.jpg",
        "9/notes.txt",
    ]
    write(tmp_path / "set", dict.fromkeys(names, jpeg(9, 9)))
    write(tmp_path / "elsewhere", {"c.jpg": jpeg(9, 9)})
    (tmp_path / "set/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/9/b.jpg").symlink_to(tmp_path / "elsewhere/c.jpg")
    (tmp_path / "set/empty").mkdir()
    expected = require("torchvision.datasets").ImageFolder(str(tmp_path / "set"), allow_empty=True)
    write(
        tmp_path / "set",
        dict.fromkeys(
            [".DS_Store", "b/._2.jpg", ".ipynb_checkpoints/a.jpg", "b/.ipynb_checkpoints/a.jpg", "__MACOSX/b/a.jpg"],
            b"",
        ),
    )
    for link, target in {"b/x/up": "..", "b/top": "..", "9/self": "self", "again": "."}.items():
        (tmp_path / "set" / link).symlink_to(target)
    with pytest.warns(UserWarning, match=r"keep their numbers: \['empty'\]"):
        folder = pickle.loads(pickle.dumps(ImageFolder(tmp_path / "set")))
    for name in ("classes", "class_to_idx", "samples", "imgs", "targets", "root"):
        assert getattr(folder, name) == getattr(expected, name), name
    assert (folder[3][0].path, folder[3][1]) == expected.samples[3]
    assert sum(len(labels) for _, labels in Loader(folder, v2.Resize(4), 4)) == len(expected) == 10
    with pytest.raises(FileNotFoundError, match="a list of them"):
        ImageFolder(tmp_path / "elsewhere")


def test_coco_is_pycocotools():
    folder = photos("coco/images")[0].parent
    for name, keys in (("instances", ["masks"]), ("person_keypoints", ["keypoints", "visibility"])):
        api = require("pycocotools.coco").COCO(folder.parent / f"{name}.json")
        for image, target in Coco(
            folder, folder.parent / f"{name}.json", ["image_id", "boxes", "labels", "area", *keys]
        ):
            objects = api.imgToAnns[target["image_id"]]
            assert image.path.endswith(api.imgs[target["image_id"]]["file_name"]) and len(target["boxes"].data) == len(
                objects
            )
            for k, each in enumerate(objects):
                x, y, width, height = each["bbox"]
                assert np.allclose(
                    [*target["boxes"].data[k], target["area"][k]],
                    [x, y, x + width, y + height, each["area"]],
                    atol=0.02,
                )
                assert target["labels"][k] == each["category_id"]
                if name == "instances":
                    assert_close(target["masks"].data[k], api.annToMask(each))
                else:
                    assert (
                        np.c_[target["keypoints"].data[k], target["visibility"][k]].ravel().tolist()
                        == each["keypoints"]
                    )


def test_coco_as_people_have_it(tmp_path):
    write(
        tmp_path,
        {
            "sub/é.jpg": jpeg(20, 30),
            "none.jpg": jpeg(9, 9),
            "turned.jpg": with_orientation(6, "<"),
            "over.jpg": with_orientation(3, "<"),
        },
    )
    content = {
        "images": [
            {"id": "a", "file_name": "sub\\é.jpg"},
            {"id": 2, "file_name": "none.jpg", "height": "9", "width": 9},
            {"id": 3, "file_name": "turned.jpg", "height": 45, "width": 70},
            {"id": 4, "file_name": "turned.jpg", "height": 70, "width": 45},
            {"id": 5, "file_name": "over.jpg", "height": 45, "width": 70},
            {"id": 6, "file_name": "none.jpg", "height": 18, "width": 18},
        ],
        "annotations": [
            {"image_id": "a", "category_id": "dog", "segmentation": [[1, 1], [2, 2, 9, 2, 9, 8]]},
            {
                "image_id": "a",
                "category_id": "cat",
                "bbox": [-0.02, 0, 30.05, 5],
                "iscrowd": 1,
                "segmentation": {"size": [20, 30], "counts": [5, 10, 585]},
            },
            {"image_id": "3", "category_id": "cat", "bbox": [1, 2, 3, 4]},
            {"image_id": 99, "category_id": "cat", "bbox": [1, 2, 3, 4]},
        ],
    }
    path = tmp_path / "a.json"
    path.write_text(json.dumps(content, ensure_ascii=False), "utf-8-sig")
    coco = pickle.loads(pickle.dumps(Coco(tmp_path, path)))
    assert coco.categories == {1: "cat", 2: "dog"} and coco[0][1]["boxes"].data.tolist() == [[1, 1, 9, 8]]
    assert coco[1][1]["boxes"].shape == (0, 4) and coco[2][1]["labels"].tolist() == [1]
    assert [io.decode(coco[k][0]).shape[:2] for k in (2, 3)] == [(45, 70), (70, 45)]
    with pytest.warns(UserWarning, match="apply_exif_orientation=True or False"):
        coco[4]
    with pytest.raises(gv.DecodeError, match=r"none.jpg.*\(18, 18\).*\(9, 9\)"):
        coco[5]
    crowded = Coco(tmp_path, path, ["boxes", "masks", "iscrowd"], crowds=True)
    assert crowded[0][1]["boxes"].data[1].tolist() == [0, 0, 30, 5] and crowded[0][1]["iscrowd"].tolist() == [0, 1]
    assert crowded[0][1]["masks"].data[0].any() and crowded[0][1]["masks"].data[1, 5:15, 0].sum() == 10
    with pytest.raises(gv.DecodeError, match="no segmentation"):
        crowded[2]
    for text, words in [
        ("[]", "results"),
        ("{", "Expecting"),
        ("{}", "'images' is missing"),
        (json.dumps({"images": content["images"] * 2}), "same id"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=f"a.json.*{words}"):
            Coco(tmp_path, path)


def test_webdataset(tmp_path, limits):
    long, png = "é" * 200, encode(picture(9, 9), "PNG")
    write_tar(
        tmp_path / "s-09.tar",
        {
            "a.b/1.cls": b"7\n",
            "a.b/._1.jpg": b"",
            "a.b/1.JPG": jpeg(9, 9),
            "a.b/1.json": b'{"x": 1}',
            f"{long}.png": png,
            f"{long}.cls": b"8",
        },
    )
    write_tar(
        tmp_path / "s-10.tar",
        {"2.seg.png": png, "2.jpg": jpeg(9, 9, 1), "2.cls": b"9", "3.jpg": jpeg(9, 9), "README": b""},
    )
    shards = pickle.loads(pickle.dumps(WebDataset(f"{tmp_path}/s-{{09..10}}.tar")))
    with pytest.warns(UserWarning, match="s-10.tar/3.*no 'cls'"):
        ((images, labels),) = Loader(shards, None, 9, on_error="skip", device="cpu")
    assert (
        labels.tolist() == [7, 8, 9] and (images == [pillow_pixels(d) for d in (jpeg(9, 9), png, jpeg(9, 9, 1))]).all()
    )
    assert WebDataset(tmp_path / "s-*.tar", ["__key__", "txt;json"])[0] == ("a.b/1", {"x": 1})
    gv.set_limits(entry_bytes=500)
    with pytest.raises(gv.DecodeError, match=r"1.JPG.*entry_bytes"):
        shards[0]
    whole = (tmp_path / "s-10.tar").read_bytes()
    for data, words in [
        (gzip.compress(whole)[:-99], "cut short"),
        (whole[:1024], "cut short"),
        (whole[:2000], "cut short"),
        (b"<html>" * 999, "not a tar"),
    ]:
        (tmp_path / "bad.tar").write_bytes(data)
        with pytest.raises(ValueError, match=f"bad.tar.*{words}"):
            WebDataset(tmp_path / "bad.tar")
    with pytest.raises(FileNotFoundError, match="no local file"):
        WebDataset(f"{tmp_path}/s-{{10..11}}.tar")


def test_tfrecord(tmp_path, limits):
    boxes = {
        f"image/object/bbox/{k}": v
        for k, v in {"xmin": [0.1, 0.0], "ymin": [0.5, 0.0], "xmax": [0.3, 1.01], "ymax": [1.0, 0.5]}.items()
    }
    for shard in range(2):
        write_records(
            tmp_path / f"train-{shard}",
            [
                {"image/encoded": [jpeg(20, 30, k)], "image/class/label": [k + 1], **boxes}
                for k in range(3 * shard, 3 * shard + 3)
            ],
        )
    ((images, labels),) = Loader(
        pickle.loads(pickle.dumps(TFRecord(tmp_path / "train-*", label_offset=-1))), None, 6, device="cpu"
    )
    assert labels.tolist() == list(range(6)) and (images[4] == pillow_pixels(jpeg(20, 30, 4))).all()

    image = {"image/encoded": [jpeg(20, 30)]}
    write_records(tmp_path / "coco", [image, image | boxes | {"image/object/class/label": [3, 90]}])
    (_, empty), (_, target) = (TFRecord(tmp_path / "coco")[k] for k in range(2))
    assert np.allclose(target["boxes"].data, [[3, 10, 9, 20], [0, 0, 30, 10]]) and target["labels"].tolist() == [3, 90]
    assert empty["boxes"].shape == (0, 4)

    features = {"é": [b"", b"\xff" * 300], "i": [0, -1, 2**63 - 1, -(2**63), 300], "f": [0.5, -2.0]}
    write_records(tmp_path / "own", [features])
    assert TFRecord(tmp_path / "own", lambda found: {k: list(v) for k, v in found.items()})[0] == features
    with pytest.raises(gv.DecodeError, match="pass parse="):
        TFRecord(tmp_path / "own")[0]
    assert parse_example(b"\n\x0d\n\x0b\n\x01a\x12\x06\x1a\x04\x08\x01\x08\x02")["a"].tolist() == [1, 2]  # not packed

    whole = (tmp_path / "train-0").read_bytes()
    (tmp_path / "bad").write_bytes(whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:])
    with pytest.raises(gv.DecodeError, match=r"bad@\d+.*checksum"):
        TFRecord(tmp_path / "bad")[2]
    for data, words in [
        (whole[:-9], "cut short"),
        (gzip.compress(whole)[:-9], "cut short"),
        (b"<html>", "not a TFRecord"),
    ]:
        (tmp_path / "bad").write_bytes(data)
        with pytest.raises(ValueError, match=f"bad.*{words}"):
            TFRecord(tmp_path / "bad")
    gv.set_limits(entry_bytes=500)
    with pytest.raises(gv.DecodeError, match="entry_bytes"):
        TFRecord(tmp_path / "train-0")[0]


def test_lists_and_other_data_sets(tmp_path):
    write(tmp_path, {"a/0.jpg": jpeg(9, 9)})
    path, expected = tmp_path / "a/0.jpg", pillow_pixels(jpeg(9, 9))

    class Rows:
        """As Hugging Face's, with and without its own decoding."""

        def __len__(self):
            return 3

        def __getitem__(self, index):
            assert type(index) is int
            return {
                "image": [
                    {"bytes": None, "path": str(path)},
                    {"bytes": jpeg(9, 9), "path": "0.jpg"},
                    PIL.Image.open(path),
                ][index],
                "name": "x",
            }

    for source, pick in [
        ([path, str(path), jpeg(9, 9)], lambda batch: batch),
        (np.array([str(path)]), lambda batch: batch),
        ([(path, 1, "name")], lambda batch: batch[0]),
        (require("torchvision.datasets").ImageFolder(tmp_path), lambda batch: batch[0]),
        (Rows(), lambda batch: batch["image"]),
    ]:
        (batch,) = Loader(source, require("torchvision.transforms").CenterCrop(9), 4, to="numpy")
        assert len(pick(batch)) == len(source) and (pick(batch) == expected).all()
