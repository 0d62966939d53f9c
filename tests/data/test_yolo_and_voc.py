"""Data sets in the formats of YOLO and Pascal VOC, tidy and as people save them."""

import json
import os
import pickle
import re

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import cli
from gpuvision.transforms import v2

from ..support import assert_close, jpeg, photos, require

PHOTO = jpeg(40, 80)
YAML = "train: images/train\nnames: [cat, dog]\n"
LABELS = "1 0.5 0.5 0.5 0.25\n0 0.25 0.25 0.25 0.5\n"
BOXES = [[20, 15, 60, 25], [10, 0, 30, 20]]
POSE = "kpt_shape: [2, 3]\nflip_idx: [1, 0]\n"


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def yolo(root, labels=LABELS, yaml=YAML, keys=("boxes", "labels"), photo=PHOTO, **options):
    files = {"data.yaml": yaml, "images/train/a.jpg": photo, "images/train/b.jpg": PHOTO, "labels/train/a.txt": labels}
    return gv.data.Yolo(write(root, files) / "data.yaml", "train", keys, **options)


def objects(item):
    return item[1]["boxes"].data.tolist(), item[1]["labels"].tolist()


def turned_photo():
    exif = PIL.Image.Exif()
    exif[274] = 6
    return jpeg(80, 40, exif=exif)


def test_boxes_are_in_pixels_and_a_photo_without_labels_is_background(tmp_path):
    data = pickle.loads(pickle.dumps(yolo(tmp_path, keys=["image_id", "boxes", "labels", "area", "iscrowd"])))
    assert data.classes == ["cat", "dog"] and data.flip_idx is None and len(data) == 2
    target = data[0][1]
    assert objects(data[0]) == (BOXES, [1, 0]) and target["boxes"].canvas_size == (40, 80)
    assert target["area"].tolist() == [400, 400] and target["iscrowd"].tolist() == [0, 0]
    assert data[-1][1]["boxes"].shape == (0, 4) and data[-1][1]["image_id"] == 1
    target["labels"][:] = 7
    assert objects(data[0]) == (BOXES, [1, 0])


@pytest.mark.parametrize(
    "labels",
    [
        LABELS.replace("\n", "\r\n"),
        LABELS.replace("\n", "\r"),
        "\ufeff" + LABELS.replace(" ", "\t").strip(),
        "\n \n" + LABELS.replace("\n", "  \n\n").replace(" ", "  "),
        LABELS + LABELS,
        "1.0 5e-1 .5 0.500000 +0.25\n0 0.25 0.2 0.25 0.6",
        "1 0.25 0.375 0.75 0.375 0.75 0.625\n0 0.125 -0.01 0.375 0.25 0.25 0.5 0.2 0.2",
    ],
)
def test_label_files_as_they_are_saved(tmp_path, labels):
    assert objects(yolo(tmp_path, labels)[0]) == (BOXES, [1, 0])


@pytest.mark.parametrize(
    "line, problem",
    [
        ("2 0.5 0.5 0.1 0.1", "the class 2"),
        ("0.5 0.5 0.5 0.1 0.1", "the class 0.5"),
        ("cat 0.5 0.5 0.1 0.1", "must be numbers"),
        ("0 0,5 0,5 0,1 0,1", "points for decimals"),
        ("0 40 20 10 10", "must be fractions"),
        ("0 nan 0.5 0.1 0.1", "must be fractions"),
        ("0 0.5 0.5 -0.1 0.1", "negative size"),
        ("0 0.5 0.5 0.1 0.1 0.93", "confidence"),
        ("0 0.5 0.5 0.1", "a box has 4"),
        ("0 0.5 0.5 0.1 0.1 0.2 0.2 2 0.3 0.3 2", "add kpt_shape"),
        ("0 0.5 \udcff", "not UTF-8"),
    ],
)
def test_an_ambiguous_line_is_named_and_costs_only_its_photo(tmp_path, line, problem):
    data = yolo(tmp_path, f"{LABELS}\n{line}\n".encode(errors="surrogateescape"))
    with pytest.raises(gv.DecodeError, match=rf"a\.txt': line 4 .*{problem}"):
        data[0]
    with pytest.warns(UserWarning, match="skipping sample 0"):
        ((images, _),) = gv.data.Loader(data, None, 2, collate="list", on_error="skip", device="cpu")
    assert len(images) == 1


@pytest.mark.parametrize(
    "yaml",
    [
        "\ufefftrain:\timages/train\r\nnames:\r\n\t1: 007\r\n\t0: no\r\n",
        "path: /gone\ntrain: images\\train\nnc: 2\nnames: {'0': no, '1': 007}\ntest:\nrun: !!python/name:os.system",
        "train: ../images/train\nnames: [no, 007]",
        "path: images\ntrain: [train]\nnames: &n [no, 007]\nother: *n",
        "path: set\ntrain: [images/train/a.jpg, images/train/b.jpg]\nnames: [no, 007]",
        "path: .\ntrain: lists/own.txt\nnames: [no, 007]",
        "train: lists/root.txt\nnames: [no, 007]",
        "train: lists/cvat.txt\nnames: [no, 007]",
    ],
)
def test_yaml_files_as_they_are_saved(tmp_path, monkeypatch, yaml):
    monkeypatch.chdir(tmp_path)
    starts = {"own": "./../", "root": "", "cvat": "data/"}
    lists = {
        f"lists/{k}.txt": f"{start}images/train/a.jpg\r\n\r\n{start}images\\train\\b.jpg" for k, start in starts.items()
    }
    data = yolo(write(tmp_path / "set", lists), yaml=yaml)
    assert data.classes == ["no", "007"] and len(data) == 2 and objects(data[0]) == (BOXES, [1, 0])


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{k + 1}: &a{k + 1} [*a{k}, *a{k}]\n" for k in range(60))


@pytest.mark.parametrize(
    "yaml, problem",
    [
        (YAML + "nc: 3", "line 3: nc is 3, but there are 2"),
        (YAML + "names: [a]", "line 3: the key 'names' comes twice"),
        ("train: images/train\nnames: {1: cat, 2: dog}", "line 2: names has no class 0"),
        ("train: images/train\nnames: cat, dog", "line 2: names must be a list"),
        ("train: images/train", "neither 'names' nor 'nc'"),
        ("val: images/train\nnc: 2", r"no split 'train'; choose among \['val'\]"),
        ("nc: 2\ntrain: gone", "line 2: 'gone' is at none of"),
        ("nc: 2\ntrain: ../images", "line 2: '../images' could be"),
        ("nc: 2\ntrain: labels", "found no images"),
        ("nc: 2\ntrain: labels/train/a.txt", r"a\.txt', line 1: .* is not the path of an image"),
        (YAML + "kpt_shape: [2, 3]\nflip_idx: [0, 0]", "line 4: flip_idx must have each number"),
        ("nc: 2\ntrain: [a", "line 2: it is not valid YAML"),
        (BOMB + "names: *a60", "a class's name must be plain text"),
        ("- " * 2000, "nested too deeply"),
        ("#" * 2**21, "the limit"),
    ],
    ids=range(15),
)
def test_a_yaml_file_that_is_unsound_is_refused(tmp_path, yaml, problem):
    (tmp_path / "images").mkdir()
    with pytest.raises((ValueError, FileNotFoundError), match=problem):
        yolo(tmp_path / "set", yaml=yaml)


def test_labels_may_lie_beside_the_photos_and_misplaced_ones_give_a_warning(tmp_path):
    files = {"data.yaml": "valid: images\nnc: 2", "images/a.jpg": PHOTO, "images/classes.txt": "cat\ndog"}
    with pytest.warns(UserWarning, match="all are background"):
        gv.data.Yolo(write(tmp_path, files) / "data.yaml", "val")
    data = gv.data.Yolo(write(tmp_path, {"images/a.txt": LABELS}) / "data.yaml", "val")
    assert objects(data[0]) == (BOXES, [1, 0]) and data.classes == ["0", "1"]
    with pytest.warns(UserWarning, match=r"a\.jpg\.txt', have no photo"):
        gv.data.Yolo(write(tmp_path, {"images/a.jpg.txt": LABELS}) / "data.yaml", "val")
    (tmp_path / "images/a.jpg.txt").rename(tmp_path / "images/a.png")
    with pytest.warns(UserWarning, match="both get the objects"):
        gv.data.Yolo(tmp_path / "data.yaml", "val")


def test_keypoints_flip_with_their_order(tmp_path):
    keys = ["boxes", "labels", "keypoints", "visibility"]
    data = yolo(tmp_path, "0 0.5 0.5 1 1 0.25 0.5 1.000 0.5 0.25 2", YAML + POSE, keys)
    flip = v2.RandomHorizontalFlip(1, flip_index=data.flip_idx, visibility_getter=lambda item: item[1]["visibility"])
    target = flip(data[0])[1]
    assert target["keypoints"].data.tolist() == [[[39, 10], [59, 20]]] and target["visibility"].tolist() == [[2, 1]]
    assert data[1][1]["keypoints"].shape == (0, 2, 2)
    target = yolo(tmp_path, "0 0.5 0.5 1 1 0.25 0.5 -1 -1", YAML + "kpt_shape: [2, 2]", keys)[0][1]
    assert target["keypoints"].data.tolist() == [[[20, 20], [0, 0]]] and target["visibility"].tolist() == [[2, 0]]
    with pytest.raises(gv.DecodeError, match=r"line 1 has 4 numbers .* make 10"):
        yolo(tmp_path, LABELS, YAML + POSE, keys)[0]
    with pytest.raises(ValueError, match="has no kpt_shape"):
        yolo(tmp_path, keys=keys)


def test_polygons_become_masks(tmp_path):
    require("pycocotools")
    data = yolo(tmp_path, "0 0.25 0.25 0.5 0.25 0.5 0.75 0.25 0.75", keys=["masks"])
    assert_close(data[0][1]["masks"].data, np.pad(np.ones((1, 20, 20), np.uint8), [(0, 0), (10, 10), (20, 40)]))
    assert data[1][1]["masks"].shape == (0, 40, 80)
    with pytest.raises(gv.DecodeError, match="line 1 has a box and no polygon"):
        yolo(tmp_path, keys=["masks"])[0]


def test_fractions_are_of_the_photo_as_displayed(tmp_path):
    for is_turned, size in [(True, (40, 80)), (False, (80, 40))]:
        data = yolo(tmp_path, photo=turned_photo(), apply_exif_orientation=is_turned)
        images, targets = next(iter(gv.data.Loader(data, None, 2, collate="list", device="cpu")))
        assert images[0].shape[:2] == targets[0]["boxes"].canvas_size == data[0][1]["boxes"].canvas_size == size


def box(left, top, right, bottom):
    return f"<bndbox><xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox>"


XML = f"""<annotation>
<filename>stale.jpg</filename><size><width>80</width><height>40</height></size>
<object><part><name>head</name>{box(1, 1, 5, 5)}</part><name>dog</name>{box(21, 16, 60, 25)}</object>
<object><name>cat</name><difficult>1</difficult>{box(11, 1, 30, 20)}</object>
</annotation>"""


def voc(root, xml=XML, photo=PHOTO, *arguments, **options):
    write(root, {"images/a.jpg": photo, "xml/a.xml": xml, "images/b.jpg": PHOTO, "xml/b.xml": "<annotation/>"})
    return gv.data.Voc(root / "images", root / "xml", *arguments, **options)


@pytest.mark.parametrize(
    "xml",
    [
        XML,
        "\ufeff<?xml version='1.0'?>\r\n" + XML.replace("\n", "\r\n\t"),
        ("<?xml version='1.0' encoding='UTF-16'?>" + XML).encode("utf-16"),
        re.sub(r">(\w+)<", r">\n \1 <", XML.replace(">21<", ">21.0<").replace("<difficult>1", "<difficult>True")),
        XML.replace(">80<", ">0<").replace("<ymin>1<", "<ymin>-2<"),
        re.sub("<size>.*</size>", "<!-- none -->", XML),
    ],
    ids=range(6),
)
def test_voc_keeps_difficult_objects_and_leaves_out_parts(tmp_path, xml):
    data = pickle.loads(pickle.dumps(voc(tmp_path, xml)))
    assert data.classes == ["cat", "dog"] and objects(data[0]) == (BOXES, [1, 0]) and objects(data[1]) == ([], [])
    assert data[0][1]["difficult"].tolist() == [0, 1]


def test_voc_agrees_with_torchvisions_reading(tmp_path):
    voc(tmp_path / "VOCdevkit/VOC2012")
    root = write(tmp_path / "VOCdevkit/VOC2012", {"ImageSets/Main/val.txt": "a\r\n"})
    (root / "images").rename(root / "JPEGImages"), (root / "xml").rename(root / "Annotations")
    theirs = require("torchvision.datasets").VOCDetection(tmp_path, "2012", "val")[0][1]["annotation"]["object"]
    options = {
        "image_set": root / "ImageSets/Main/val.txt",
        "classes": ["background", "dog", "cat"],
        "one_based": False,
    }
    ((_, target),) = data = gv.data.Voc(root / "JPEGImages", root / "Annotations", **options)
    assert target["boxes"].data.tolist() == [list(map(int, each["bndbox"].values())) for each in theirs]
    assert [data.classes[label] for label in target["labels"]] == [each["name"] for each in theirs]


LAUGHS = "".join(f'<!ENTITY e{k + 1} "{f"&e{k};" * 10}">' for k in range(12))


@pytest.mark.parametrize(
    "xml, problem",
    [
        (XML[:-20], "line 4 is not valid XML"),
        ("", "line 1 is not valid XML"),
        (f'<!DOCTYPE a [\n<!ENTITY e0 "ha">{LAUGHS}]><annotation>&e12;</annotation>', "line 2 declares an XML entity"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "b.xml">]><annotation>&e;</annotation>', "declares an XML entity"),
        ("<?xml version='1.0' encoding='what'?>" + XML, "unknown encoding"),
        ("<annotations/>", "it starts with <annotations>"),
        (XML.replace(box(21, 16, 60, 25), ""), "line 3: this <object> has no <bndbox> of its own"),
        (XML.replace("<name>cat</name>", ""), "line 4: this <object> has no <name>"),
        (XML.replace("<name>cat</name>", "<name>cat</name>" * 2), "line 4: .* a second <name>"),
        (XML.replace(">cat<", ">Cat<"), "line 4: this <object> is a 'Cat'"),
        (XML.replace(">21<", ">21,5<"), "line 3: <xmin> must be a number"),
        (XML.replace(">60<", ">10<"), "line 3: this box ends before it starts"),
        (XML.replace(">30<", ">300<"), "line 4: this box reaches far outside"),
        (XML.replace(box(11, 1, 30, 20), box(0.1, 0.1, 0.5, 0.5)), "line 4: this box is in fractions"),
        (XML.replace("<difficult>1", "<difficult>2"), "line 4: <difficult> must be 0 or 1"),
        (XML.replace(">80<", ">160<"), r"of \(40, 160\), but the image has \(40, 80\)"),
    ],
    ids=range(16),
)
def test_an_unsound_xml_file_is_named_and_costs_only_its_photo(tmp_path, xml, problem):
    data = voc(tmp_path, xml, classes=["cat", "dog"])
    with pytest.raises(gv.DecodeError, match=rf"a\.xml': .*{problem}"):
        data[0]
    with pytest.warns(UserWarning, match="skipping sample 0"):
        ((images, _),) = gv.data.Loader(data, None, 2, collate="list", on_error="skip", device="cpu")
    assert len(images) == 1


def test_voc_pairs_files_by_name_and_else_by_filename(tmp_path):
    voc(tmp_path)
    (tmp_path / "images/a.jpg").rename(tmp_path / "images/stale.jpg")
    assert gv.data.Voc(tmp_path / "images", tmp_path / "xml").paths[0].endswith("stale.jpg")
    (tmp_path / "images/stale.jpg").rename(tmp_path / "images/c.jpg")
    with pytest.warns(UserWarning, match=r"c\.jpg', have no XML file"), pytest.raises(gv.DecodeError, match="no photo"):
        gv.data.Voc(tmp_path / "images", tmp_path / "xml")[0]
    with pytest.raises(ValueError, match=r"set\.txt', line 2: there is no XML file for 'b -1'"):
        voc(write(tmp_path, {"set.txt": "a.jpg\nb -1"}), image_set=tmp_path / "set.txt")
    with pytest.raises(FileNotFoundError, match="give the folder of images first"):
        gv.data.Voc(tmp_path / "xml", tmp_path / "images")


def test_vocs_size_tells_whether_to_turn_and_a_rotated_box_gives_the_one_around_it(tmp_path):
    assert voc(tmp_path, XML, turned_photo())[0][0].apply_exif_orientation
    upright = XML.replace(">80<", ">X<").replace(">40<", ">80<").replace(">X<", ">40<")
    images, _ = next(
        iter(gv.data.Loader(voc(tmp_path, upright, turned_photo()), None, 2, collate="list", device="cpu"))
    )
    assert images[0].shape == (80, 40, 3)
    turn = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes><name>dog"
    assert objects(voc(tmp_path, XML.replace("<name>dog", turn))[0])[0][0] == pytest.approx([35, 0, 45, 40], abs=1e-4)


@pytest.mark.parametrize("make", [yolo, voc])
def test_a_batch_is_read_at_once_and_equals_its_items(tmp_path, make, monkeypatch):
    data = make(tmp_path)
    chain = gv.recipes.yolo(32, 0.5, data.per_object, mixup=0.5)
    options = {"collate": gv.data.Padded(max_boxes=16), "to": "numpy", "sampler": [0, 1] * 6}
    ((expected_images, expected),) = gv.data.Loader(list(data), chain, 12, **options)
    monkeypatch.setattr(gv.data._sources._annotated.AnnotatedImages, "__getitem__", None)
    ((images, targets),) = gv.data.Loader(data, chain, 12, **options)
    assert_close(images.data, expected_images.data)
    for key in set(targets) - {"image_id"}:
        assert_close(targets[key].data, expected[key].data)
        assert_close(targets[key].counts, targets["boxes"].counts)


def test_real_coco_objects_come_back_from_yolos_format(tmp_path):
    folder = photos("coco/images")[0].parent
    content = json.loads((folder.parent / "instances.json").read_text())
    files = {"data.yaml": "val: images\nnc: 91"}
    for image in content["images"]:
        size = np.tile([image["width"], image["height"]], 2)
        own = [each for each in content["annotations"] if each["image_id"] == image["id"] and not each["iscrowd"]]
        rows = [
            [
                each["category_id"],
                *np.r_[np.add(each["bbox"][:2], np.divide(each["bbox"][2:], 2)), each["bbox"][2:]] / size,
            ]
            for each in own
        ]
        files[f"labels/{image['file_name'][:-4]}.txt"] = "\n".join(" ".join(map(str, row)) for row in rows)
    os.symlink(folder, write(tmp_path, files) / "images")
    ours = {os.path.basename(image.path): target for image, target in gv.data.Yolo(tmp_path / "data.yaml", "val")}
    for image, expected in gv.data.Coco(folder, folder.parent / "instances.json"):
        assert_close(ours[os.path.basename(image.path)]["boxes"].data, expected["boxes"].data, 1e-3)
        assert_close(ours[os.path.basename(image.path)]["labels"], expected["labels"])


def test_check_names_the_files_and_lines(tmp_path, capsys):
    yolo(tmp_path / "y", LABELS + "5 0.5 0.5 0.1 0.1", YAML + "val: gone")
    assert cli.main(["check", str(tmp_path / "y/data.yaml")]) == 1
    said = capsys.readouterr().out
    assert "a.txt: line 3 has the class 5" in said and "'gone' is at none" in said and "2 unreadable" in said
    voc(tmp_path / "v", XML.replace(">60<", ">10<"))
    assert cli.main(["check", str(tmp_path / "v/xml"), "--images", str(tmp_path / "v/images")]) == 1
    said = capsys.readouterr().out
    assert "a.xml: line 3: this box ends" in said and "2 samples: 1 unreadable" in said


def test_preview_draws_the_same_objects_from_either_format(tmp_path):
    yolo(tmp_path / "y"), voc(tmp_path / "v")
    for name, images, annotations in [("y", "images/train", "data.yaml"), ("v", "images", "xml")]:
        paths = [str(tmp_path / name / each) for each in (images, annotations, "sheet.png")]
        assert not cli.main(["preview", paths[0], "--annotations", paths[1], "-o", paths[2], "--recipe", "yolo_eval"])
    assert (tmp_path / "y/sheet.png").read_bytes() == (tmp_path / "v/sheet.png").read_bytes()
