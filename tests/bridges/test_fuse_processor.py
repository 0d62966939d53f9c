"""`fuse_processor`, and the pipelines whose batches are mappings, as programs use them."""

import base64
import copy
import pickle
from io import BytesIO

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import io, tv_tensors
from gpuvision.transforms import v2

from ..support import assert_close, encode, jpeg, noise, picture, require
from .processor_cases import SETTINGS, assert_agrees, every_processor, size, torch, transformers

tokenizers = require("tokenizers")
PROCESSORS = every_processor()
FILES = [jpeg(height, width, height) for height, width in [(97, 131), (130, 75), (45, 151)]]
OPENED = [PIL.Image.fromarray(io.decode(file)) for file in FILES]


def small(name, number=0):
    return PROCESSORS[name](**SETTINGS[name][number])


@pytest.mark.parametrize(
    ("name", "number"),
    [
        *[(name, 0) for name in ("Qwen2VL", "LlavaNext", "LlavaOnevision", "Siglip2", "SmolVLM", "Llama4", "Mllama")],
        *[("GotOcr2", 1), ("Gemma3", 1), ("Gemma4", 0), ("Mask2Former", 0), ("Sam2", 0), ("Owlv2", 0), ("Aria", 0)],
    ],
)
def test_a_pipeline_on_any_back_end_gives_the_processors_batch(backend, name, number):
    processor, chosen = small(name, number), [[0, 1], [], [2], [1, 2], [0]]
    samples = [[io.EncodedImage(FILES[k]) for k in own] for own in chosen]
    batch = v2.from_transformers(processor).batch(samples, device=backend.device, decoder="builtin")
    ours = {
        key: value if type(value) is list else gv.interop.convert(backend.get(value), "torch")
        for key, value in batch.items()
    }
    assert_agrees(ours, processor([[OPENED[k] for k in own] for own in chosen], return_tensors="pt"), processor)


def test_every_kind_of_input(tmp_path):
    processor, path = small("Qwen2VL"), tmp_path / "a.jpg"
    path.write_bytes(FILES[0])
    fused, array = v2.fuse_processor(processor), np.array(OPENED[0])
    files = [
        FILES[0],
        path,
        str(path),
        io.EncodedImage(path),
        f"data:image/jpeg;base64,{base64.b64encode(FILES[0]).decode()}",
    ]
    arrays = [array, array.transpose(2, 0, 1), torch.from_numpy(array), torch.from_numpy(array).permute(2, 0, 1)]
    expected = fused(OPENED[0], return_tensors="pt")
    for image in (*files, *arrays, array[None], {"bytes": FILES[0], "path": None}, io.EncodedBatch([path])):
        assert_agrees(fused(image, return_tensors="pt"), expected, processor, levels=0)
    assert_agrees(
        fused([*files, *arrays], return_tensors="pt"), processor([OPENED[0]] * 9, return_tensors="pt"), processor
    )
    assert_agrees(fused(array[..., 0], return_tensors="pt"), processor(array[..., :1], return_tensors="pt"), processor)
    assert type(fused(path, return_tensors="np")["image_grid_thw"]) is np.ndarray


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_is_blended_on_white(backend, mode):
    processor, image = small("Qwen2VL"), PIL.Image.fromarray(np.dstack([np.array(picture(56, 84)), noise(56, 84)]))
    file = encode(image.quantize(9) if mode == "P" else image.convert(mode), "PNG")
    expected = processor(image := PIL.Image.open(BytesIO(file)), return_tensors="np")["pixel_values"]
    chain = v2.from_transformers(processor)
    for source in (image, io.EncodedImage(file), np.array(image.convert("RGBA"))):
        found = backend.get(chain.batch([source] * 2, device=backend.device)["pixel_values"])
        assert_close(found, np.concatenate([expected] * 2), 1e-5)
    for batch in gv.data.Loader([io.EncodedImage(file)], chain, 1, device=backend.device, cache=10**6):
        assert_close(backend.get(batch["pixel_values"]), expected, 1e-5)
    assert np.abs(chain(io.EncodedImage(file, background="black")) - expected).max() > 1


def test_transparency_is_dropped_where_transformers_drops_it(monkeypatch):
    processor, image = small("Qwen2VL"), PIL.Image.fromarray(np.dstack([np.array(picture(56, 84)), noise(56, 84)]))
    process = type(processor).process_image
    monkeypatch.setattr(
        type(processor), "process_image", lambda self, image, **kw: process(self, image.convert("RGB"), **kw)
    )
    expected = processor(image, return_tensors="pt")
    for source in (image, io.EncodedImage(encode(image, "PNG"))):
        assert_agrees(v2.fuse_processor(processor)(source, return_tensors="pt"), expected, processor)
        assert_close(v2.from_transformers(processor)(source), expected["pixel_values"].numpy(), 1e-5)


def test_settings_of_a_call_and_of_the_processor_are_followed():
    processor = small("Qwen2VL")
    fused = v2.fuse_processor(processor)
    with pytest.warns(FutureWarning):
        expected = processor(OPENED, max_pixels=5000, do_normalize=False, return_tensors="pt")
    assert_agrees(fused(FILES, max_pixels=5000, do_normalize=False, return_tensors="pt"), expected, processor)
    processor.merge_size = fused.merge_size = 1
    assert_agrees(fused(FILES, return_tensors="pt"), processor(OPENED, return_tensors="pt"), processor)
    half = v2.fuse_processor(fused, dtype=torch.bfloat16)(FILES)["pixel_values"]
    assert torch.equal(half, fused(FILES)["pixel_values"].bfloat16())
    with pytest.raises(ValueError, match="do_flip_channel_order"):
        fused(FILES, do_flip_channel_order=True)


def test_a_url_is_left_to_transformers(monkeypatch):
    asked, processor = [], small("Qwen2VL")
    monkeypatch.setattr(type(processor), "fetch_images", lambda _, url: asked.append(url) or OPENED[0])
    assert len(v2.fuse_processor(processor)(["https://example.invalid/a.jpg", FILES[1]])["image_grid_thw"]) == 2
    assert asked == ["https://example.invalid/a.jpg"]


def test_what_a_fused_processor_cannot_do_is_refused():
    detr = v2.fuse_processor(small("Detr"))
    with pytest.raises(ValueError, match="takes only images"):
        detr(FILES[0], annotations={"image_id": 0, "annotations": []})
    with pytest.raises(gv.DecodeError, match="sample 1"):
        detr([FILES[0], b"no image"])
    with pytest.raises(ValueError, match="FuyuImageProcessor"):
        v2.fuse_processor(transformers.FuyuImageProcessor())


def test_boxes_follow_an_image_that_is_not_cut():
    boxes = tv_tensors.BoundingBoxes(np.float32([[0, 0, 131, 97]]), format="XYXY", canvas_size=(97, 131))
    sample = {"image": io.EncodedImage(FILES[0]), "boxes": boxes}
    batch = v2.from_transformers(small("GroundingDino")).batch([sample], to="numpy")
    assert batch["pixel_mask"].shape == (1, 64, 86)
    assert_close(batch["boxes"], np.float32([[[0, 0, 86, 64]]]), 1e-3)


@pytest.mark.parametrize("to", ["jax", "tensorflow"])
def test_other_frameworks_get_the_processors_shapes(to):
    require(to)
    processor = small("SmolVLM")
    batch, expected = v2.from_transformers(processor).batch([OPENED], to=to), processor(OPENED, return_tensors="np")
    assert np.array_equal(batch["pixel_attention_mask"], expected["pixel_attention_mask"])
    assert_close(np.asarray(batch["pixel_values"]), expected["pixel_values"], 2.01 / 127.5)


def word_tokenizer(**special):
    words = ["<unk>", "<s>", "<pad>", "look", "at", "and"]
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: k for k, word in enumerate(words)}, "<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokens = {"bos_token": "<s>", "pad_token": "<pad>", "extra_special_tokens": special}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **tokens)


def whole_processor(name):
    """With a tokenizer, and a chat template that joins the parts."""
    mark = {"Qwen2VL": "<|image_pad|>", "Gemma3": "<boi>"}.get(name, "<image>")
    parts = "{% for part in messages[0].content %}{{ part.text if part.type == 'text' else 'MARK' }} {% endfor %}"
    template = {"chat_template": parts.replace("MARK", mark)}
    if name == "Qwen2VL":
        tokenizer = word_tokenizer(image_token=mark, video_token="<|video_pad|>")
        return transformers.Qwen2VLProcessor(small(name), tokenizer, transformers.Qwen2VLVideoProcessor(), **template)
    if name == "Gemma3":
        tokenizer = word_tokenizer(image_token="<soft>", boi_token=mark, eoi_token="<eoi>")
        return transformers.Gemma3Processor(small(name), tokenizer, image_seq_length=4, **template)
    if name == "InternVL":
        marks = {"start_image_token": "<img>", "end_image_token": "</img>", "video_token": "<video>"}
        tokenizer, videos = word_tokenizer(context_image_token=mark, **marks), transformers.InternVLVideoProcessor()
        return transformers.InternVLProcessor(small("GotOcr2", 1), tokenizer, videos, image_seq_length=4, **template)
    tokenizer = word_tokenizer(image_token=mark)
    if name == "Idefics3":
        return transformers.Idefics3Processor(small(name), tokenizer, image_seq_len=4, **template)
    if name == "Llava":
        return transformers.LlavaProcessor(small("CLIP"), tokenizer, patch_size=8, **template)
    return transformers.LlavaNextProcessor(small(name), tokenizer, patch_size=8, **template)


def chats(images):
    def chat(own):
        content = [{"type": "text", "text": "look at"}, *({"type": "image", "image": image} for image in own)]
        return [{"role": "user", "content": content}]

    return [chat(images[:2]), chat([]), chat(images[2:])]


CHAT = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}


@pytest.mark.parametrize("name", ["Qwen2VL", "LlavaNext", "InternVL", "Idefics3", "Gemma3", "Llava"])
def test_a_whole_processor_gives_the_same_tokens(name):
    processor = whole_processor(name)
    fused, original = v2.fuse_processor(processor), processor.image_processor
    assert type(original).__module__.startswith("transformers.") and isinstance(fused.image_processor, type(original))
    expected = processor.apply_chat_template(chats(OPENED), **CHAT, processor_kwargs={"padding": True})
    assert_agrees(
        fused.apply_chat_template(chats(FILES), **CHAT, processor_kwargs={"padding": True}), expected, original
    )
    text, images = fused.apply_chat_template(chats(FILES)), [FILES[:2], [], FILES[2:]]
    found = fused(text=text, images=images, padding=True, return_tensors="pt")
    assert_agrees(
        found, processor(text=text, images=[OPENED[:2], [], OPENED[2:]], padding=True, return_tensors="pt"), original
    )
    assert fused(text="look at")["input_ids"] == processor(text="look at")["input_ids"]


def test_it_can_be_pickled_copied_and_saved(tmp_path):
    processor = whole_processor("LlavaNext")
    fused = v2.fuse_processor(processor, dtype="float16")
    expected = fused(text="<image>", images=FILES[0], return_tensors="pt")
    for other in (pickle.loads(pickle.dumps(fused)), copy.deepcopy(fused)):
        assert_agrees(other(text="<image>", images=FILES[0], return_tensors="pt"), expected, fused.image_processor, 0)
    processor.save_pretrained(tmp_path / "original")
    fused.save_pretrained(tmp_path / "fused")
    for path in (tmp_path / "original").iterdir():
        assert path.read_bytes() == (tmp_path / "fused" / path.name).read_bytes()


def test_a_worker_uses_the_cpu():
    fused = v2.fuse_processor(transformers.Siglip2ImageProcessor(max_num_patches=9), device="cuda")
    (batch,) = torch.utils.data.DataLoader(FILES, 3, num_workers=1, collate_fn=fused)
    assert torch.equal(batch["pixel_values"], fused(FILES, device="cpu")["pixel_values"])


def test_an_unopened_file_is_a_pil_image_to_whoever_looks():
    fused = v2.fuse_processor(transformers.ViTImageProcessor(size=size(8)))
    (image,) = fused.fetch_images([FILES[0]])
    assert (image.height, image.width) == (97, 131)
    assert np.array_equal(image, OPENED[0]) and image.resize((4, 4)).tobytes() == OPENED[0].resize((4, 4)).tobytes()


@pytest.mark.card
def test_the_pixels_are_made_on_the_gpu_that_is_asked_for():
    processor = whole_processor("Qwen2VL")
    batch = v2.fuse_processor(processor)(text="<|image_pad|>", images=OPENED[0], device="cuda", return_tensors="pt")
    assert batch["pixel_values"].is_cuda and not batch["image_grid_thw"].is_cuda
    expected = processor(text="<|image_pad|>", images=OPENED[0], return_tensors="pt")
    assert_agrees(batch, expected, processor.image_processor)
    assert v2.fuse_processor(processor.image_processor, device="cuda")(FILES)["pixel_values"].is_cuda
