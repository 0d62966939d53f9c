"""`from_transformers` against Hugging Face's real processors, built from their settings."""

import io as stdio
import json

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import io, tv_tensors
from gpuvision.transforms import v2

from ..support import assert_close, assert_same_bits, jpeg, noise, photos, require, run_python

transformers = require("transformers")


def size(height, width=None):
    return {"height": height, "width": width or height}


PROCESSORS = [
    *[
        (name, {})
        for name in ("ViT", "DeiT", "Beit", "ConvNext", "Bit", "CLIP", "Siglip", "Segformer", "DPT", "RTDetr")
    ],
    ("ViT", {"size": 48, "do_normalize": False}),
    ("ViT", {"size": size(40, 31), "do_rescale": False, "resample": 1}),
    ("ViT", {"size": {"max_height": 50, "max_width": 70}, "do_pad": True, "pad_size": size(50, 70)}),
    ("DeiT", {"size": 37, "crop_size": 44}),
    ("Beit", {"size": 60, "do_center_crop": True, "crop_size": 33, "rescale_factor": 1 / 127.5}),
    ("ConvNext", {"size": 56, "crop_pct": 0.9}),
    ("Bit", {"size": {"shortest_edge": 64}, "crop_size": size(57, 71)}),
    ("CLIP", {"size": 51, "crop_size": 51}),
    ("CLIP", {"do_resize": False, "crop_size": 80}),
    ("DPT", {"size": 98, "keep_aspect_ratio": True, "ensure_multiple_of": 14}),
    ("DPT", {"size": size(70, 90), "ensure_multiple_of": 4, "do_pad": True, "size_divisor": 25}),
    ("Detr", {"size": {"shortest_edge": 80, "longest_edge": 133}}),
    ("Detr", {"size": 60, "max_size": 90, "pad_size": size(96)}),
    ("Detr", {"size": {"max_height": 64, "max_width": 80}, "do_pad": False}),
    ("RTDetr", {"size": {"max_height": 64, "max_width": 64}, "do_pad": True, "pad_size": size(64)}),
    ("Sam", {"size": {"longest_edge": 77}, "pad_size": size(80)}),
]
FILES = [jpeg(h, w, h) for h, w in [(97, 131), (130, 75), (64, 64), (45, 151), (83, 90), (80, 107), (101, 100)]]


def opened(data):
    return PIL.Image.open(stdio.BytesIO(data)).convert("RGB")


def levels(ours, processor, data):
    """The largest distance from the processor's pixels, in levels of uint8."""
    theirs = np.asarray(processor(opened(data), return_tensors="np")["pixel_values"][0])
    assert ours.shape == theirs.shape
    unit = processor.rescale_factor if processor.do_rescale else 1
    std = np.reshape(processor.image_std if processor.do_normalize else 1, (-1, 1, 1))
    return round(float(np.abs((ours - theirs) * std / unit).max()), 2)


@pytest.mark.parametrize("kind", ["", "Pil"])
@pytest.mark.parametrize(("name", "settings"), PROCESSORS, ids=lambda each: each if isinstance(each, str) else "")
def test_the_pixels_of_each_processor(name, settings, kind):
    processor = getattr(transformers, f"{name}ImageProcessor{kind}")(**settings)
    chain = v2.from_transformers(processor)
    # torch's uint8 filters have coarser weights than Pillow's, which ours equal. Each of its passes can be 1 away.
    bound = 1 if kind else 2
    for data in FILES:
        assert levels(chain(io.EncodedImage(data), layout="CHW", device="cpu"), processor, data) <= bound
    assert "real arrays" not in chain.explain(io.EncodedImage(FILES[0]))
    if not kind:
        saved = json.loads(processor.to_json_string())
        for config in (saved, {"image_processor_type": f"{name}ImageProcessor", **settings}):
            assert v2.from_transformers(config).to_config() == chain.to_config()


@pytest.mark.parametrize(("name", "settings"), PROCESSORS[10:], ids=lambda each: each if isinstance(each, str) else "")
def test_a_batch_on_any_back_end_is_its_samples(backend, name, settings):
    chain = v2.from_transformers({"image_processor_type": f"{name}ImageProcessor", **settings})
    arrays = [np.asarray(opened(data)) for data in FILES * 2]
    batch = chain.batch(list(map(backend.put, arrays)), collate="list")
    for image, array in zip(batch, arrays, strict=True):
        assert_same_bits(backend.get(image), chain(array))


def test_dinov2_rounds_the_centre_as_its_processor_does():
    processor = transformers.BitImageProcessorPil(size={"shortest_edge": 256}, crop_size=224)
    files = [path.read_bytes() for path in photos("imagenet")[:40]]
    batch = v2.from_transformers(processor).batch(io.EncodedBatch(files), layout="CHW", device="cpu")
    assert max(levels(image, processor, data) for image, data in zip(batch, files, strict=True)) <= 1


@pytest.mark.parametrize("count", [3, 14])
@pytest.mark.parametrize("pad_size", [None, size(140)])
def test_detr_batches_are_padded_and_have_a_pixel_mask(count, pad_size):
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 80, "longest_edge": 133}, pad_size=pad_size)
    files, chain = (FILES * 2)[:count], v2.from_transformers(processor)
    expected = processor(list(map(opened, files)), return_tensors="np")
    images = list(map(io.EncodedImage, files))
    for batch in (chain.batch(images, layout="CHW"), *gv.data.Loader(images, chain, count, layout="CHW")):
        assert_close(batch.pixel_mask, expected["pixel_mask"].astype(bool))
        assert_close(batch.pixel_values, expected["pixel_values"], 1.01 / 255 / 0.224)


def test_segformer_labels(backend):
    processor = transformers.SegformerImageProcessor(size=size(70, 90), do_reduce_labels=True)
    image, mask = np.asarray(opened(FILES[0])), noise(97, 131)
    _, labels = v2.from_transformers(processor)(backend.put(image), tv_tensors.Mask(backend.put(mask)))
    expected = processor(image, segmentation_maps=mask, return_tensors="np")["labels"][0]
    assert_close(backend.get(labels.data).astype(np.int64), expected)


def test_the_sizes_of_many_shapes():
    processors = [
        transformers.DetrImageProcessor(size={"shortest_edge": 40, "longest_edge": 67}),
        transformers.DPTImageProcessor(size=52, keep_aspect_ratio=True, ensure_multiple_of=4),
        transformers.SamImageProcessor(size={"longest_edge": 51}, do_pad=False),
    ]
    images = [np.zeros((*sides, 3), np.uint8) for sides in np.random.default_rng(0).integers(25, 110, (150, 2))]
    for processor in processors:
        ours = v2.from_transformers(processor).batch(images, layout="CHW", collate="list")
        assert [image.shape for image in ours] == [processor(x)["pixel_values"][0].shape for x in images]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"image_processor_type": "FuyuImageProcessor"}, "FuyuImageProcessor"),
        ({"image_processor_type": "ViTImageProcessor", "do_normalize": "false"}, "do_normalize must be true or false"),
        ({"image_processor_type": "Idefics2ImageProcessor", "do_image_splitting": True}, "do_image_splitting"),
        ({"image_processor_type": "CLIPImageProcessor", "auto_map": {"a": "b"}}, "runs code"),
        ({"image_processor_type": "ViTImageProcessor", "do_flip_channel_order": True}, "do_flip_channel_order"),
        ({"image_processor_type": "SegformerImageProcessor", "do_center_crop": True}, "do_center_crop"),
        ({"image_processor_type": "ViTImageProcessor", "size": {"min_pixels": 1, "max_pixels": 9}}, "min_pixels"),
        ({"size": 224}, "model_type"),
    ],
)
def test_what_is_not_known_is_refused_by_name(config, message):
    with pytest.raises(ValueError, match=message):
        v2.from_transformers(config)


@pytest.mark.parametrize(
    ("name", "nulls"),
    [
        ("ViT", ["do_normalize"]),
        ("ViT", ["do_rescale", "do_resize"]),
        ("CLIP", ["do_center_crop", "do_normalize"]),
        ("Detr", ["do_pad"]),
        ("Sam", ["do_pad"]),
    ],
)
def test_a_null_switch_is_off(name, nulls):
    saved = {"image_processor_type": f"{name}ImageProcessor", **dict.fromkeys(nulls)}
    processor = getattr(transformers, f"{name}ImageProcessor").from_dict(saved)
    for source in (saved, processor):
        batch = v2.from_transformers(source).batch([io.EncodedImage(FILES[0])], layout="CHW", device="cpu")
        assert levels(batch[0], processor, FILES[0]) <= 2


@pytest.mark.parametrize("mode", ["P", "1", "CMYK", "YCbCr", "HSV"])
@pytest.mark.parametrize("name", ["ViT", "Detr", "DINOv3ViT"])
def test_a_pil_image_is_taken_by_its_colours(name, mode):
    chain = v2.from_transformers({"image_processor_type": f"{name}ImageProcessor", "size": size(40)})
    image = opened(FILES[0]).convert(mode)
    assert_same_bits(chain(image), chain(image.convert("RGB")))


def test_a_processor_that_is_built_on_pillow_is_refused_where_it_is_not_followed():
    with pytest.raises(ValueError, match="Qwen2VLImageProcessorPil, which is built on Pillow"):
        v2.from_transformers(transformers.Qwen2VLImageProcessorPil())


def test_a_subclass_is_not_taken_for_its_base():
    class ViTImageProcessor(transformers.ViTImageProcessor):
        pass

    with pytest.raises(ValueError, match="does not know the processor tests"):
        v2.from_transformers(ViTImageProcessor())


def test_a_dict_needs_neither_transformers_nor_torch():
    run_python("""
        import sys, numpy as np
        from gpuvision.transforms import v2
        chain = v2.from_transformers({"size": 32, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}, model_type="vit")
        assert np.array_equal(chain(np.full((40, 50, 3), 255, np.uint8)), np.ones((32, 32, 3)))
        assert not {"torch", "transformers"} & sys.modules.keys()
    """)
