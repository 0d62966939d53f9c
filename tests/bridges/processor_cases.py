"""transformers' image processors with the settings to try, and comparing our results with theirs."""

import numpy as np

from ..support import require

transformers = require("transformers")
torch = require("torch")


def size(height, width=None):
    return {"height": height, "width": width or height}


def edges(shortest, longest):
    return {"shortest_edge": shortest, "longest_edge": longest}


def every_processor():
    """By the start of its name."""
    names = [name for name in dir(transformers) if name.endswith("ImageProcessor")]
    classes = {name.removesuffix("ImageProcessor"): getattr(transformers, name) for name in names if name[:4] != "Base"}
    return {name: cls for name, cls in classes.items() if issubclass(cls, transformers.BaseImageProcessor)}


# Small sizes, which keep the test quick. Each also has the settings that change what its family does.
_SQUARE = [{"size": size(40, 56)}, {"size": 48, "resample": 3, "do_normalize": False}]
_CROPPED = [{"size": 44, "crop_size": 40}, {"size": size(30, 50), "do_center_crop": True, "crop_size": 37}]
_DETR = [{"size": edges(64, 100)}, {"size": {"max_height": 64, "max_width": 80}, "pad_size": size(80)}]
_BUDGET = [{"size": edges(56 * 56, 28 * 28 * 24)}, {"size": edges(2000, 9000), "patch_size": 6, "merge_size": 3}]
_BUDGET += [{"size": edges(64 * 64, 128 * 128), "temporal_patch_size": 3, "merge_size": 1, "resample": 2}]
_QWEN = [*_BUDGET, {"min_pixels": 6000, "max_pixels": 30000}]
_PINPOINTS = {"image_grid_pinpoints": [[32, 64], [64, 32], [64, 64], [96, 32], [32, 96], [32, 32]]}
_DPT = [{"size": 42, "do_resize": True, "keep_aspect_ratio": False, "do_pad": True, "size_divisor": 25}]
_IDEFICS3 = [{"size": {"longest_edge": 96}, "max_image_size": {"longest_edge": 32}, "return_row_col_info": True}]
_IDEFICS3 += [{**_IDEFICS3[0], "do_image_splitting": False}, {**_IDEFICS3[0], "do_resize": False, "resample": 2}]
_SCAN = {"pan_and_scan_min_crop_size": 24, "pan_and_scan_max_num_crops": 4, "pan_and_scan_min_ratio_to_activate": 1.2}
_GEMMA4 = [{"patch_size": 4, "max_soft_tokens": 70}, {"patch_size": 3, "pooling_kernel_size": 2, "do_normalize": True}]


def _each(names, settings):
    return dict.fromkeys(names.split(), settings)


SETTINGS = {
    **_each(
        "ViT Siglip Segformer Blip OwlViT Pvt PPChart2Table Tipsv2 Tipsv2Dpt Sam2 Sam3 DepthPro SuperPoint", _SQUARE
    ),
    **_each("DeiT Beit Bit CLIP Chameleon ChineseCLIP DINOv3ViT MobileNetV1 MobileNetV2 Levit", _CROPPED),
    **_each("Detr ConditionalDetr DeformableDetr GroundingDino Yolos RfDetr", _DETR),
    **_each("Qwen2VL CohereCompass HunYuanVL HYV4VL MiniMaxM3VL VideoLlama3 PaddleOCRVL", _QWEN),
    **_each("Ernie4_5_VLMoe Ernie4_5_VL_Moe Glm4v Glm46V Cosmos3Edge Ovis2_5 GlmImage", _BUDGET),
    **_each("DPT CHMv2 PromptDepthAnything", _DPT),
    **_each("Idefics3 SmolVLM", _IDEFICS3),
    **_each("Gemma4 Gemma4Unified", _GEMMA4),
    **_each("PPDocLayoutV2 PPDocLayoutV3", [{"size": size(40, 56)}, {"size": 48, "resample": 2}]),
    **_each("MaskFormer Mask2Former", [*_DETR, {"size": size(50, 70), "size_divisor": 0}]),
    **_each("DeepseekVL Janus", [{"size": 48}, {"size": 41, "min_size": 5, "do_pad": False}]),
    "Glmga": [*_BUDGET, {"size": edges(9000, 40000), "patch_expand_factor": 2}],
    "ConvNext": [{"size": 56, "crop_pct": 0.9}],
    "RTDetr": [{"size": size(40, 56)}, {"size": {"max_height": 64, "max_width": 64}, "do_pad": True}],
    "Sam": [{"size": {"longest_edge": 77}, "pad_size": size(80)}, {"size": {"longest_edge": 60}, "pad_size": None}],
    "PI0": [{"size": {"max_height": 48, "max_width": 64}, "pad_size": size(64)}],
    "MobileViT": [*_CROPPED, {"size": 44, "crop_size": 40, "do_flip_channel_order": False}],
    "PoolFormer": [*_CROPPED, {"size": 44, "crop_size": 40, "crop_pct": None}, {"size": size(40), "crop_size": 36}],
    "EfficientNet": [
        *_CROPPED,
        {"size": 40, "rescale_offset": True, "include_top": False, "rescale_factor": 1 / 127.5},
    ],
    "Perceiver": [{"size": 40, "crop_size": 47}, {"size": size(30, 50), "do_center_crop": False}],
    "TextNet": [{"size": 40, "size_divisor": 8}, {"size": 40, "do_center_crop": True, "crop_size": 33}],
    "PPLCNet": [{"resize_short": 44, "crop_size": 40, "size_divisor": 4}, {"resize_short": None, "size": 50}],
    "Owlv2": [{"size": 48}, {"size": size(40, 56), "do_pad": False}],
    "Swin2SR": [{}, {"size_divisor": 5}, {"do_pad": False}],
    "GLPN": [{}, {"size_divisor": 5}],
    "Donut": [{"size": size(80, 60)}, {"size": [70, 50]}, {"size": size(80, 60), "do_resize": False}],
    "Llava": [*_CROPPED, {"size": 40, "crop_size": 40, "do_pad": True}],
    "Vilt": [{"size": 64, "size_divisor": 8}, {"size": 50, "size_divisor": None, "do_pad": False}],
    "BridgeTower": [{"size": 64, "size_divisor": 8, "do_center_crop": False}, {"size": 64, "size_divisor": 4}],
    "Pixtral": [{"size": {"longest_edge": 96}}, {"size": size(60, 90), "patch_size": size(7, 10)}],
    "Apertus1p5": [{"size": {"min_pixels": 2000, "max_pixels": 9000}, "spatial_factor": 8}],
    "Aria": [{"max_image_size": 490, "min_image_size": 100}],
    "Idefics2": [{"size": edges(30, 80)}, {"size": size(40, 56)}],
    "Kimi_K25": [{"max_patches": 40}, {"size": {"max_height": 6, "max_width": 6}, "patch_size": 8, "merge_size": 3}],
    "NemotronH_Omni_Reasoning_V3": [{"min_num_patches": 16, "max_num_patches": 60}],
    "Siglip2": [{"max_num_patches": 30}, {"max_num_patches": 77, "patch_size": 5}],
    "LlavaNext": [{"size": 32, "crop_size": 32, **_PINPOINTS}, {"size": 30, "crop_size": 24, **_PINPOINTS}],
    "LlavaOnevision": [{"size": size(32), **_PINPOINTS}],
    "GotOcr2": [{"size": 32}, *({"size": size(24, 32), "crop_to_patches": True, "min_patches": n} for n in (1, 3))],
    "Cohere2Vision": [{"size": 32}, {"size": 24, "max_patches": 5}, {"size": 24, "crop_to_patches": False}],
    "Gemma3": [{"size": 32}, {"size": 32, "do_pan_and_scan": True, **_SCAN}],
    "Llama4": [{"size": 24}, {"size": 24, "max_patches": 6, "resize_to_max_canvas": True, "do_normalize": False}],
    "Mllama": [{"size": 32}, {"size": 16, "max_image_tiles": 7}],
}


def one_level(processor):
    """How far a level of uint8 moves a value of the processor's result, at most."""
    unit = processor.rescale_factor if processor.do_rescale else 1
    divisions = bool(getattr(processor, "do_normalize", False)) + bool(getattr(processor, "include_top", False))
    return unit / min(processor.image_std) ** divisions if divisions else unit


def assert_agrees(ours, theirs, processor, levels=2):
    """Two mappings of torch tensors and lists."""
    assert ours.keys() == theirs.keys()
    for key, expected in theirs.items():
        if not torch.is_tensor(expected):
            assert ours[key] == expected, key
            continue
        found = ours[key].cpu()
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), key
        if key != "pixel_values":
            assert torch.equal(found, expected), key
            continue
        # Both sides round to the result's type. In bfloat16 that is up to a level by itself.
        rounding = float(expected.abs().max()) * torch.finfo(expected.dtype).eps * (2 if expected.itemsize > 2 else 0.5)
        distance = np.abs(found.float().numpy() - expected.float().numpy()).max() - rounding
        assert distance / one_level(processor) <= levels + 1e-3
