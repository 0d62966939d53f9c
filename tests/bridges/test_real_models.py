"""Pretrained models give the same answers through our chains as through their own preprocessing."""

import PIL.Image

from examples.photos import Photos
from gpuvision.transforms import v2

from ..support import photos, require, skipped_without_hub
from .processor_cases import assert_agrees

torch = require("torch")
box_iou = require("torchvision.ops").box_iou


def loaded(example):
    module = require(f"examples.{example}")
    with skipped_without_hub():
        return module, module.load_model()


def opened(paths):
    return [PIL.Image.open(path).convert("RGB") for path in paths]


def test_timm_resnet18():
    paths, timm = photos("imagenet"), require("timm")
    example, model = loaded("classify_timm")
    own = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        expected = torch.cat([model(batch) for batch in torch.stack(list(map(own, opened(paths)))).split(32)])
    found = example.logits(model, paths)
    assert torch.equal(found.argmax(1), expected.argmax(1)) and (found - expected).abs().max() < 0.1
    assert (found.argmax(1) == 8 * torch.arange(len(paths))).float().mean() > 0.7


def test_detr():
    """At a shorter side of 320 and not 800, which takes a sixth of the time."""
    paths = photos("coco/images")
    example, model = loaded("detect_detr")
    own = require("transformers").AutoImageProcessor.from_pretrained(
        example.NAME, size={"shortest_edge": 320, "longest_edge": 533}
    )
    paths, total = sorted(paths, key=lambda path: PIL.Image.open(path).width), 0
    for group in (paths[:5], paths[5:]):
        images = opened(group)
        with torch.no_grad():
            output = model(**own(images, return_tensors="pt"))
        expected = own.post_process_object_detection(output, 0.8, [image.size[::-1] for image in images])
        for found, wanted, image in zip(example.detect(model, group, 320, 0.8), expected, images, strict=True):
            wanted["boxes"] = wanted["boxes"].clamp(torch.zeros(4), torch.tensor(image.size * 2))
            same = (found["labels"][:, None] == wanted["labels"]) & (box_iou(found["boxes"], wanted["boxes"]) > 0.95)
            # The resizes differ by a level, so an object at the very threshold may fall on either side.
            assert same.any(1)[found["scores"] > 0.9].all() and same.any(0)[wanted["scores"] > 0.9].all()
            total += (wanted["scores"] > 0.9).sum()
    assert total > 30


def test_smolvlm():
    paths, (example, model) = photos("coco/images")[:2], loaded("finetune_vlm")
    own = require("transformers").AutoProcessor.from_pretrained(example.MODEL, size={"longest_edge": 1024})
    options = {"tokenize": True, "return_dict": True, "return_tensors": "pt", "processor_kwargs": {"padding": True}}
    expected = own.apply_chat_template([example.conversation(image, "a") for image in opened(paths)], **options)
    found = v2.fuse_processor(own).apply_chat_template([example.conversation(path, "a") for path in paths], **options)
    assert_agrees(found, expected, own.image_processor)
    before, after = example.finetune(model, Photos(), steps=2, batch_size=1)
    assert after < before
