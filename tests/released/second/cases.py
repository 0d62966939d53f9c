"""What the second release added, through the public API alone. Paths are relative to a copy of `files/`."""

import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np

import gpuvision as gv
from gpuvision import io, recipes, tv_tensors
from gpuvision.data import Coco, ImageFolder, Loader, Padded, Parquet, SegmentationFolder, TFRecord, WebDataset
from gpuvision.transforms import v2

from ...support import noise, require
from ..cases import FLOATS, classifiers, detectors, files, geometric, objects, photometric

FOLDER = Path(__file__).parent
CROP = v2.Compose([v2.RandomResizedCrop(8), v2.RandomHorizontalFlip()])


def copy_files(place):
    """Pickled sources know their files' times, which git does not keep."""
    copy = Path(shutil.copytree(FOLDER / "files", Path(place, "files")))
    for path in copy.rglob("*"):
        os.utime(path, (1e9, 1e9))
    return copy


def photos():
    return [(io.EncodedImage(data), k) for k, data in enumerate(files()[:13])]


def with_objects():
    return [objects(k, "XYXY", "float32", ["keypoints"]) for k in range(13)]


def with_masks():
    return [(image, tv_tensors.Mask(noise(image.height, image.width, seed=k) // 64)) for image, k in photos()]


def own_only(*tables):
    return [step for table in tables for name, step in table.items() if "user's" not in name]


def on_photos():
    return [
        *own_only(geometric(), photometric(), classifiers()),
        *(v2.Identity(), v2.FiveCrop(9), v2.ConvertImageDtype("float16"), v2.OnImages(v2.RandomCrop(9))),
        *(v2.ToImage(to="numpy"), v2.PILToTensor(to="numpy"), v2.ToTensor(to="numpy"), v2.ToPureTensor()),
        v2.Compose([CROP, v2.JPEG((10, 90)), v2.ToDtype({tv_tensors.Image: "float32", "others": None})]),
        v2.Compose([v2.Resize((1, 1)), FLOATS, v2.LinearTransformation(np.eye(3, dtype="f4"), np.ones(3, "f4"))]),
        v2.Compose([v2.RandomCrop(9), v2.Lambda(v2.register_transform(invert), np.ndarray)], engine="fused"),
        v2.MultiView([CROP, v2.Letterbox(16, stride=4)]),
    ]


def invert(array):
    return 255 - array


def on_objects():
    return [
        *own_only(detectors()),
        recipes.efficientdet((32, 32), grid_mask=True),
        v2.RandomHorizontalFlip(flip_index=[1, 0, 2]),
        v2.Compose([v2.RandomCrop(30), v2.SetClampingMode("hard"), v2.ClampKeyPoints(), v2.SanitizeKeyPoints()]),
        v2.NormalizeBoundingBoxes("CXCYWH"),
    ]


def from_timm():
    require("timm")
    config = {"input_size": (3, 24, 24), "interpolation": "bicubic"}
    training = [{"auto_augment": "rand-m9-mstd0.5-inc1-tweights", "re_prob": 0.5, "re_mode": "rand"}]
    training += [{"auto_augment": "original", "re_prob": 0.5, "re_mode": "pixel"}, {"auto_augment": "3a"}, {}]
    return [v2.from_timm(config, crop_mode=mode) for mode in ("center", "squash", "border")] + [
        v2.from_timm(config, is_training=True, **each) for each in training
    ]


def from_transformers():
    families = {
        "vit": {"size": 20},
        "clip": {"size": 21, "crop_size": 18},
        "convnext": {"size": 20},
        "segformer": {"size": 20, "do_reduce_labels": True},
        "dpt": {"size": 28, "keep_aspect_ratio": True, "ensure_multiple_of": 7, "do_pad": True, "size_divisor": 5},
        "detr": {"size": 20, "max_size": 30},
        "sam": {"size": {"longest_edge": 22}, "pad_size": 24},
    }
    return [v2.from_transformers(settings, model_type=name) for name, settings in families.items()]


def from_torchvision():
    new, old = require("torchvision.transforms.v2"), require("torchvision.transforms")
    presets = require("torchvision.models").ResNet18_Weights.DEFAULT.transforms(crop_size=16, resize_size=20)
    chains = [
        each.Compose([each.RandomResizedCrop(9), each.ColorJitter(0.4), each.PILToTensor()]) for each in (new, old)
    ]
    return list(map(v2.from_torchvision, [*chains, presets]))


# By name, what makes a list of transforms, and what makes their samples.
TRANSFORMS = {
    "on photos": (on_photos, photos),
    "on objects": (on_objects, with_objects),
    "on masks": (lambda: [recipes.segmentation(40, 36)], with_masks),
    "mosaics": (lambda: [recipes.yolo(32)], lambda: [[objects(k + tile) for tile in range(4)] for k in range(13)]),
    "from timm": (from_timm, photos),
    "from transformers": (from_transformers, with_masks),
    "from torchvision": (from_torchvision, photos),
}


def run_transforms(name, transforms):
    return [each.batch(TRANSFORMS[name][1](), seed=2, device="cpu", collate="list") for each in transforms]


def listed():
    return ImageFolder("photos").samples


class Rows:
    """A user's stream."""

    def __iter__(self):
        return iter(listed())


SOURCES = {
    "folder": partial(ImageFolder, "photos"),
    "segmentation": partial(SegmentationFolder, "photos", "masks"),
    "coco": partial(Coco, "photos", "coco.json", ["image_id", "boxes", "labels", "masks", "keypoints", "iscrowd"]),
    "tar": partial(WebDataset, "*.tar"),
    "tar stream": partial(WebDataset, "*.tar", stream=True),
    "tfrecord": partial(TFRecord, "*.tfrecord", label_offset=1),
    "tfrecord stream": partial(TFRecord, "*.tfrecord", stream=True),
    "parquet": partial(Parquet, "*.parquet"),
    "iterable": Rows,
}


def loader(source, transform=CROP, batch_size=3, **options):
    return Loader(source(), transform, batch_size, **{"seed": 7, "device": "cpu", "shuffle_buffer": 3} | options)


def with_torchs_sampler():
    torch = require("torch")
    sampler = torch.utils.data.WeightedRandomSampler(range(1, 9), 10, generator=torch.Generator().manual_seed(1))
    return loader(listed, sampler=sampler)


def with_a_bad_file():
    return [*listed()[:4], ("coco.json", 1), *listed()[4:]]


plain_coco = partial(Coco, "photos", "coco.json")
LOADERS = {
    **{name: partial(loader, source, shuffle=True, collate="list") for name, source in SOURCES.items()},
    "second rank": partial(loader, listed, batch_size=2, shuffle=True, shard=(1, 2), pad_last=True, layout="CHW"),
    "second rank of a stream": partial(loader, SOURCES["parquet"], batch_size=2, shard=(1, 2), drop_last=True),
    "steps per epoch": partial(loader, SOURCES["tar stream"], shuffle=True, steps_per_epoch=4),
    "sampler": partial(loader, listed, sampler=[5, 1, 1, 7, 0, 2, 3]),
    "torchs sampler": with_torchs_sampler,
    "batch sampler": partial(loader, listed, batch_size=None, batch_sampler=[[1, 2], [7], [0, 3, 4]]),
    "mosaic": partial(loader, plain_coco, recipes.yolo(16), shuffle=True, collate=Padded(max_boxes=9)),
    "mosaic with a sampler": partial(loader, plain_coco, recipes.yolo(16), sampler=[5, 1, 7, 0], collate="list"),
    "skipping": partial(loader, with_a_bad_file, on_error="skip", drop_last=True, prefetch=1, read_threads=2),
    "cache": partial(loader, listed, cache=1e5, cache_device="cpu"),
    "columns": partial(loader, lambda: SOURCES["segmentation"]().samples, columns={1: tv_tensors.Mask}, retries=1),
    "mixing": partial(loader, listed, recipes.imagenet_train(8), 4, batch_transform=recipes.modern_mixing(2)),
    "fast decode": partial(loader, listed, v2.Resize((2, 2)), fast_decode=True, to="numpy"),
}


def taken(loader):
    """After an epoch and a batch."""
    list(loader)
    next(iter(loader))
    return loader


def two_epochs(loader):
    return [list(loader), list(loader)]


def state_and_epochs(loader):
    return loader.state_dict(), two_epochs(loader)


def geometry():
    return CROP.batch(photos(), seed=1, device="cpu", return_geometry=True)[1]


def arrays(to):
    image, boxes = (gv.interop.convert(each, to) for each in (noise(3, 12, 10), np.float32([[1, 2, 8, 9]])))
    return [
        tv_tensors.Image(image, layout="CHW"),
        tv_tensors.Video(image[None], layout="CHW"),
        tv_tensors.Mask(image),
        tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(12, 10), clamping_mode="hard"),
        tv_tensors.KeyPoints(boxes.reshape(2, 2), canvas_size=(12, 10)),
    ]


def encoded():
    paths = [path for path, _ in listed()]
    images = [io.EncodedImage(paths[0], "GRAY", False), io.EncodedImage(Path(paths[1]).read_bytes())]
    assert images[1].height  # It now holds its header.
    return [[image] for image in images] + [
        io.EncodedBatch(paths, "RGBA"),
        io.EncodedBatch([Path(paths[2]).read_bytes()]),
    ]


def results():
    samples = [(image, {"labels": np.arange(k)}) for k, image in enumerate(encoded()[2])]
    padded = v2.Resize(4).batch(samples[:3], device="cpu", collate=Padded())
    return padded, CROP.batch([io.EncodedImage(b"")], device="cpu", on_error="skip"), gv.DecodeError("why", "a.jpg", 3)


def modules():
    torch = require("torch")
    torch.manual_seed(0)
    ops = gv.ops
    return [ops.RoIAlign(2, 1, 2), ops.RoIPool(2, 1), ops.PSRoIAlign(2, 1, 2), ops.PSRoIPool(2, 1)], [
        ops.MultiScaleRoIAlign(["0"], 2, 2),
        ops.DeformConv2d(4, 1, 1),
    ]


def use_modules(both):
    torch, (multiscale, deform) = require("torch"), both[1]
    features, boxes = torch.arange(256.0).reshape(1, 4, 8, 8), [torch.tensor([[0.0, 0, 4, 4]])]
    pooled = [each(features, boxes) for each in both[0]] + [multiscale({"0": features}, boxes, [(8, 8)])]
    return pooled, deform(features * 0, features[:, :2] * 0).detach(), deform.weight.detach()


def use_the_rest(rest):
    gv.manual_seed(1)
    to_pil, subsample, mixing, *enums = rest
    mixed = [each(noise(2, 8, 8, 3, dtype="float32"), np.array([0, 2])) for each in mixing]
    return np.asarray(to_pil(noise(4, 5, 3))), subsample(arrays("numpy")[1]), mixed, [each.name for each in enums]


def the_rest():
    enums = v2.InterpolationMode.BICUBIC, v2.AutoAugmentPolicy.SVHN, io.ImageReadMode.GRAY
    mixing = v2.MixUp(num_classes=3), v2.CutMix(num_classes=3, label_smoothing=0.1)
    return v2.ToPILImage(), v2.UniformTemporalSubsample(2), mixing, *enums, tv_tensors.BoundingBoxFormat.XYWH


# By name, what makes an object that users may have pickled, and what to do with it.
STORED = {
    **{name: (make, partial(run_transforms, name)) for name, (make, _) in TRANSFORMS.items()},
    **{
        f"source {name}": (make, lambda each: list(loader(lambda: each, collate="list")))
        for name, make in SOURCES.items()
    },
    **{f"loader {name}": (lambda make=make: taken(make()), state_and_epochs) for name, make in LOADERS.items()},
    "new loader": (LOADERS["folder"], state_and_epochs),
    "encoded": (encoded, lambda batches: [CROP.batch(each, seed=1, device="cpu") for each in batches]),
    "padded": (
        lambda: Padded(80, 4, 7, mask_fill=9),
        lambda each: CROP.batch(with_objects(), seed=1, device="cpu", collate=each),
    ),
    "geometry": (geometry, lambda each: (each.matrices, each.sizes, each.source_sizes)),
    "results": (
        results,
        lambda each: (each[0], each[1].batch, [error.index for error in each[1].errors], str(each[2])),
    ),
    "numpy tv_tensors": (partial(arrays, "numpy"), v2.CenterCrop(6)),
    "torch tv_tensors": (lambda: require("torch") and arrays("torch"), v2.CenterCrop(6)),
    "mask file": (lambda: tv_tensors.Mask(io.EncodedImage("masks/a/0.png")), v2.CenterCrop(6)),
    "ray step": (lambda: gv.data.ray.Preprocess(CROP, seed=3, device="cpu"), lambda step: step({"bytes": files()[:3]})),
    "modules": (modules, use_modules),
    "the rest": (the_rest, use_the_rest),
}
