"""The image processors that gpuvision follows. Each is the rules that it applies, and its settings' defaults."""

from typing import Any, NamedTuple

Settings = dict[str, Any]


class Family(NamedTuple):
    """`rules` names the steps in order; `_steps.py` knows them. `defaults` has all the settings that it follows.

    `outputs` names a method of `Outputs` for each key beside "pixel_values", and `layout` one of its layouts.
    `fixed` has what the rules need to know that is no setting of the processor.
    """

    rules: str
    defaults: Settings
    outputs: dict[str, str] = {}  # noqa: RUF012
    layout: str = "joined"
    fixed: Settings = {}  # noqa: RUF012

    def but(self, rules: str | None = None, /, fixed: Any = None, **defaults: Any) -> "Family":
        return self._replace(
            rules=rules or self.rules, defaults=self.defaults | defaults, fixed=self.fixed | (fixed or {})
        )

    def giving(self, layout: str = "joined", **outputs: str) -> "Family":
        return self._replace(layout=layout, outputs=outputs)


def _edges(shortest: int, longest: int) -> Settings:
    return {"size": {"shortest_edge": shortest, "longest_edge": longest}}


def _within(side: int) -> Settings:
    return {"size": {"max_height": side, "max_width": side}}


_HALVES = {"image_mean": (0.5,) * 3, "image_std": (0.5,) * 3}
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_OPENAI = {"image_mean": (0.48145466, 0.4578275, 0.40821073), "image_std": (0.26862954, 0.26130258, 0.27577711)}
_UNIT = {"image_mean": (0,) * 3, "image_std": (1,) * 3}
_BILINEAR, _RGB, _RAW = {"resample": "bilinear"}, {"do_convert_rgb": True}, {"do_normalize": False}
_CROP, _PAD = {"do_center_crop": False, "crop_size": None}, {"do_pad": False, "pad_size": None}
_CROP_224 = {"do_center_crop": True, "crop_size": 224}
_BY_SHORTER = {"default_to_square": False}  # One number for `size` is then the shorter side.
_OWN_PADDING = {"pads_batch": False}  # `do_pad` then pads each image by itself, and not to the largest of its batch.
_NO_ANTIALIAS = {"antialias": False}
_ALL = {"do_resize": True, "resample": "bicubic", "do_convert_rgb": False, "default_to_square": True, **_HALVES}
_ALL |= {"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}

_USUAL = Family("usual_size crop normalize", {**_ALL, **_CROP, **_PAD, "size": (224, 224)})
_UNPADDED = Family("usual_size crop normalize", {**_ALL, **_CROP, "size": (224, 224)})
_UNCROPPED = Family("usual_size normalize", {**_ALL, "size": (224, 224)})

# A batch of these is a plain array, or `PaddedImages`.
_VIT = _USUAL.but("resize crop normalize")
_CLIP = _VIT.but(**_OPENAI, **_CROP_224, **_RGB, **_BY_SHORTER, size=224)
_DENSE = _UNCROPPED.but("resize normalize", **_IMAGENET, **_BILINEAR)
_DPT = _UNPADDED.but("dpt_resize crop normalize pad_to_multiple", size=(384, 384), do_pad=False, size_divisor=None).but(
    keep_aspect_ratio=False, ensure_multiple_of=1, fixed=_OWN_PADDING
)
_MASKED = _DENSE.but(**_PAD, **_BY_SHORTER).giving(pixel_mask="pixel_mask")
_DETR = _MASKED.but(size=800, max_size=1333, do_pad=True)
ARRAY_FAMILIES = {
    "vit": _VIT.but(**_BILINEAR),
    "deit": _VIT.but(**_CROP_224, size=(256, 256)),
    "beit": _UNPADDED.but(_VIT.rules, crop_size=224, do_reduce_labels=False),
    "convnext": _UNPADDED.but("convnext_resize crop normalize", **_BY_SHORTER, size=384, crop_pct=0.875),
    "bit": _CLIP,
    "clip": _CLIP,
    "siglip": _VIT.but(**_RGB, **_BY_SHORTER),
    "segformer": _DENSE.but(size=(512, 512), do_reduce_labels=False),
    "dpt": _DPT.but(do_reduce_labels=False),
    "detr": _DETR,
    "rtdetr": _MASKED.but(**_RAW, size=(640, 640)),
    "sam": _DENSE.but("sam_resize crop normalize", **_CROP, **_RGB, **_BY_SHORTER, size={"longest_edge": 1024})
    .but(do_pad=True, pad_size=1024)
    .giving(original_sizes="original_sizes", reshaped_input_sizes="sizes"),
}

_CLIP_LIKE = _CLIP.but(_USUAL.rules)
_MOBILENET = _USUAL.but(**_BILINEAR, **_CROP_224, **_BY_SHORTER, size=256)
_TIPS = _USUAL.but(**_BILINEAR, **_RGB, **_RAW, size=(448, 448))
_SAM2 = _USUAL.but(**_BILINEAR, **_RGB).giving(original_sizes="original_sizes")
_DOCLAYOUT = _USUAL.but(fixed=_NO_ANTIALIAS, **_UNIT, size=(800, 800))
_DETR_LIKE = _DETR.but(_UNCROPPED.rules)
_MASKFORMER = (
    _UNCROPPED.but("usual_size_rounded_up normalize", fixed={"pads_batch": True}, **_IMAGENET, **_BILINEAR)
    .but(**_BY_SHORTER, **_edges(800, 1333), max_size=None, size_divisor=32, pad_size=None)
    .but(do_reduce_labels=False, ignore_index=None, num_labels=None)
    .giving(pixel_mask="pixel_mask")
)
_VILT = _UNCROPPED.but("vilt_size normalize", **_BY_SHORTER, size=384, size_divisor=32, do_pad=True).giving(
    pixel_mask="pixel_mask"
)
_JANUS = _UNCROPPED.but("janus_size square_on_mean normalize", fixed=_OWN_PADDING, **_OPENAI).but(
    size=(384, 384), min_size=14, do_pad=True
)

_SIZED = {
    "blip": _USUAL.but(**_OPENAI, **_RGB, size=(384, 384)),
    "chameleon": _CLIP_LIKE.but(resample="lanczos", size=512, crop_size=512, rescale_factor=0.0078).but(
        image_mean=(1.0,) * 3, image_std=(1.0,) * 3
    ),
    "chineseclip": _CLIP_LIKE,
    "dinov3vit": _UNPADDED.but("float_if_rescaled usual_size crop normalize", **_IMAGENET, **_BILINEAR),
    "mobilenetv1": _MOBILENET,
    "mobilenetv2": _UNPADDED.but(**_BILINEAR, **_CROP_224, **_BY_SHORTER, size=256, do_reduce_labels=False),
    "mobilevit": _UNPADDED.but(
        "usual_size crop rescale to_bgr", **_BY_SHORTER, **_RAW, size=224, do_center_crop=True
    ).but(crop_size=256, do_flip_channel_order=True, do_reduce_labels=False),
    "owlvit": _USUAL.but(**_OPENAI, **_RGB, size=(768, 768), crop_size=768),
    "owlv2": _UNCROPPED.but("float_if_rescaled square_on_black blurred_for_shrinking usual_size normalize").but(
        fixed=_OWN_PADDING | _NO_ANTIALIAS | _BILINEAR, **_OPENAI, **_RGB, **_BILINEAR, size=(960, 960), do_pad=True
    ),
    "pi0": _USUAL.but(**_RGB, **_BY_SHORTER, **_within(224), do_pad=True, pad_size=224),
    "ppchart2table": _USUAL.but(**_OPENAI, size=(1024, 1024)),
    "ppdoclayoutv2": _DOCLAYOUT,
    "ppdoclayoutv3": _DOCLAYOUT,
    "pplcnet": _UNPADDED.but("lcnet_size crop normalize to_bgr", **_BILINEAR, **_CROP_224, size=(256, 256)).but(
        image_mean=(0.406, 0.456, 0.485), image_std=(0.225, 0.224, 0.229), resize_short=256, size_divisor=1
    ),
    "pvt": _USUAL.but(**_IMAGENET),
    "tipsv2": _TIPS,
    "tipsv2dpt": _TIPS,
    "sam2": _SAM2.but(**_IMAGENET, size=(1024, 1024)),
    "sam3": _SAM2.but(size=(1008, 1008)),
    "levit": _USUAL.but("levit_size crop normalize", **_IMAGENET, **_CROP_224, **_BY_SHORTER, size=224),
    "poolformer": _USUAL.but("poolformer_size crop normalize", **_IMAGENET, **_CROP_224, **_BY_SHORTER).but(
        size=224, crop_pct=0.9
    ),
    "efficientnet": _UNPADDED.but("usual_size crop efficientnet_values", size=(346, 346), crop_size=289).but(
        rescale_offset=False, include_top=True
    ),
    "perceiver": _UNPADDED.but("perceiver_crop usual_size normalize", **_IMAGENET, do_center_crop=True, crop_size=256),
    "textnet": _UNPADDED.but("usual_size_rounded_up crop normalize", **_IMAGENET, **_BILINEAR, **_RGB).but(
        **_BY_SHORTER, size=640, crop_size=224, size_divisor=32
    ),
    "superpoint": _UNCROPPED.but("usual_size rescale", **_BILINEAR, **_RAW, **_BY_SHORTER, size=(480, 640)),
    "swin2sr": _UNCROPPED.but("mirrored_past_multiple rescale", _OWN_PADDING, **_RAW, do_pad=True, size_divisor=8),
    "glpn": _UNCROPPED.but("own_size_rounded_down normalize", **_BILINEAR, **_RAW, size_divisor=32),
    "depthpro": _UNCROPPED.but("normalize usual_size", _NO_ANTIALIAS, **_BILINEAR, size=(1536, 1536)),
    "chmv2": _DPT.but(do_resize=False, keep_aspect_ratio=True, ensure_multiple_of=16, do_pad=True, size_divisor=16).but(
        image_mean=(0.42, 0.411, 0.296), image_std=(0.213, 0.156, 0.143), do_reduce_labels=False
    ),
    "promptdepthanything": _DPT.but("dpt_resize normalize pad_to_multiple", prompt_scale_to_meter=0.001),
    "donut": _UNPADDED.but("donut_size donut_page crop normalize", _OWN_PADDING, **_BILINEAR).but(
        size={"height": 2560, "width": 1920}, do_thumbnail=True, do_pad=True
    ),
    "llava": _UNPADDED.but("square_on_mean usual_size crop normalize", _OWN_PADDING, **_OPENAI, **_CROP_224).but(
        **_RGB, **_BY_SHORTER, size=224, do_pad=False
    ),
    "deepseekvl": _JANUS,
    "janus": _JANUS,
    "conditionaldetr": _DETR_LIKE,
    "deformabledetr": _DETR_LIKE,
    "groundingdino": _DETR_LIKE,
    "yolos": _DETR.but("yolos_size normalize"),
    "rfdetr": _DETR.but("float_if_rescaled usual_size normalize", _NO_ANTIALIAS),
    "maskformer": _MASKFORMER,
    "mask2former": _MASKFORMER,
    "vilt": _VILT,
    "bridgetower": _VILT.but("vilt_size bridgetower_crop normalize", **_OPENAI, size=288, do_center_crop=True).but(
        crop_size={"shortest_edge": 288}
    ),
    "pixtral": _UNCROPPED.but("pixtral_size normalize", **_OPENAI, **_RGB, size={"longest_edge": 1024})
    .but(patch_size={"height": 16, "width": 16}, do_pad=True)
    .giving(image_sizes="sizes"),
    "apertus1p5": _UNCROPPED.but("apertus_budget normalize", **_RGB, do_pad=True, spatial_factor=16)
    .but(size={"min_pixels": 128 * 128, "max_pixels": 1400 * 1400})
    .giving(image_sizes="sizes"),
    "aria": _UNCROPPED.but("aria_size noted_size aria_canvas normalize", {"do_resize": True}, **_RGB)
    .but(max_image_size=980, min_image_size=336)
    .giving(pixel_mask="content_mask", num_crops="largest_count"),
    "idefics2": _UNCROPPED.but("idefics2_size normalize", **_BILINEAR, **_RGB, **_BY_SHORTER, **_edges(378, 980))
    .but(do_pad=True)
    .giving("by_sample", pixel_attention_mask="pixel_mask"),
}

# `patch_axes` and `merged_axes` are as in a `Cut`. With `patches_by_token`, those of one token come one after another.
_IN_READING_ORDER = {"patches_by_token": False}
_QWEN = (
    _UNCROPPED.but("qwen_budget patches normalize", {"patch_axes": "CTHW", "merged_axes": 4, "patches_by_token": True})
    .but(**_OPENAI, **_RGB, **_BY_SHORTER, **_edges(56 * 56, 28 * 28 * 1280))
    .but(patch_size=14, temporal_patch_size=2, merge_size=2)
    .giving(image_grid_thw="still_grids")
)
_QWEN2 = _QWEN.but(min_pixels=None, max_pixels=None)
_HUNYUAN = _QWEN2.but(fixed=_IN_READING_ORDER | {"resample": "bicubic"}, **_edges(512 * 512, 2048 * 2048)).but(
    patch_size=16, temporal_patch_size=1, spatial_patch_size=1
)
_GLM = _QWEN.but("glm_budget patches normalize", **_edges(112 * 112, 28 * 28 * 15000))
_STILL_16 = {**_HALVES, "patch_size": 16, "temporal_patch_size": 1}
_FLAT = {**_IN_READING_ORDER, "temporal_patch_size": 1, "patch_axes": "THWC", "merged_axes": 4}
_GEMMA4 = (
    _UNCROPPED.but("gemma4_budget patches normalize", _FLAT, **_UNIT, **_RGB, **_RAW, patch_size=16)
    .but(max_soft_tokens=280, pooling_kernel_size=3)
    .giving("by_image_to_tokens", image_position_ids="positions", num_soft_tokens_per_image="token_counts")
)

_PATCHED = {
    "qwen2vl": _QWEN2,
    "coherecompass": _QWEN2,
    "hunyuanvl": _HUNYUAN,
    "hyv4vl": _HUNYUAN,
    "minimaxm3vl": _QWEN2.but(**_edges(4 * 28 * 28, 451584)),
    "ernie45vlmoe": _QWEN.but(**_edges(56 * 56, 28 * 28 * 6177), temporal_patch_size=1),
    "videollama3": _QWEN2.but(**_HALVES, temporal_patch_size=1, merge_size=1).giving(
        image_grid_thw="still_grids", image_merge_sizes="merge_sizes"
    ),
    "paddleocrvl": _QWEN2.but("paddle_budget patches normalize", _IN_READING_ORDER | {"merged_axes": 2}).but(
        **_edges(384 * 384, 1536 * 1536), temporal_patch_size=1
    ),
    "glm4v": _GLM,
    "glm46v": _GLM,
    "glmga": _GLM.but(patch_expand_factor=1),
    "glmimage": _QWEN2.but("glm_image_size patches normalize"),
    "cosmos3edge": _GLM.but(fixed={"patch_axes": "HWCT"}, **_STILL_16, **_edges(256 * 256, 4096 * 4096)),
    "ovis25": _QWEN.but("ovis_budget patches normalize", **_STILL_16, **_BILINEAR, **_edges(448 * 448, 1344 * 1792)),
    "kimik25": _UNCROPPED.but("kimi_size padded_to_tokens patches normalize", **_RGB, **_within(512))
    .but(fixed=_FLAT | {"patch_axes": "TCHW", "merged_axes": 2}, max_patches=16384, patch_size=14, merge_size=2)
    .giving(image_grid_thw="still_grids"),
    "nemotronhomnireasoningv3": _UNCROPPED.but("to_float nemotron_budget patches normalize", **_OPENAI, **_RGB)
    .but(fixed=_FLAT | {"patch_axes": "TCHW", "do_resize": True}, patch_size=16, downsample_ratio=0.5)
    .but(min_num_patches=1024, max_num_patches=13312, max_model_len=16384)
    .giving(image_grid_hw="grids"),
    "siglip2": _UNCROPPED.but("siglip2_budget patches normalize", _FLAT, **_BILINEAR, patch_size=16)
    .but(max_num_patches=256)
    .giving("by_image_to_patches", pixel_attention_mask="piece_mask", spatial_shapes="grids"),
    "gemma4": _GEMMA4,
    "gemma4unified": _GEMMA4.but("gemma4_budget pooled_patches normalize"),
}

_LLAVA = _UNPADDED.but("llava_tiles normalize", **_OPENAI, **_RGB, **_BY_SHORTER, do_pad=True)
_INTERNVL = _UNCROPPED.but("internvl_tiles normalize", **_OPENAI, **_RGB, min_patches=1, max_patches=12).giving(
    num_patches="counts"
)
_IDEFICS3 = (
    _UNCROPPED.but("idefics3_size idefics3_tiles normalize", **_RGB, resample="lanczos", size={"longest_edge": 4 * 364})
    .but(max_image_size={"longest_edge": 364}, do_image_splitting=True, do_pad=True, return_row_col_info=False)
    .giving("by_sample", pixel_attention_mask="pixel_mask", rows="tile_rows", cols="tile_columns")
)
_UP_TO_SIX = range(384, 2305, 384)

_TILED = {
    "llavanext": _LLAVA.but(**_CROP_224, size=224)
    .but(image_grid_pinpoints=[[336, 672], [672, 336], [672, 672], [1008, 336], [336, 1008]])
    .giving("by_image", image_sizes="original_sizes"),
    "llavaonevision": _LLAVA.but("onevision_tiles normalize", size=(384, 384))
    .but(image_grid_pinpoints=[[height, width] for height in _UP_TO_SIX for width in _UP_TO_SIX])
    .giving("by_image", image_sizes="original_sizes", batch_num_images="image_counts"),
    "gotocr2": _INTERNVL.but(size=(384, 384), crop_to_patches=False),
    "cohere2vision": _INTERNVL.but("cohere_tiles normalize", size=(512, 512), crop_to_patches=True, patch_size=16),
    "gemma3": _UNCROPPED.but("pan_and_scan normalize", **_BILINEAR, **_RGB, do_pan_and_scan=False)
    .but(pan_and_scan_min_crop_size=None, pan_and_scan_max_num_crops=None, pan_and_scan_min_ratio_to_activate=None)
    .giving(num_crops="crop_counts"),
    "llama4": _UNCROPPED.but("llama4_tiles normalized_in_bfloat16", **_BILINEAR, **_RGB, size=(336, 336))
    .but(max_patches=16, resize_to_max_canvas=False)
    .giving(aspect_ratios="grids"),
    "mllama": _UNCROPPED.but("mllama_tiles normalize", **_BILINEAR, **_RGB, do_pad=True, max_image_tiles=4).giving(
        "by_sample_and_image", aspect_ratio_ids="grid_numbers", aspect_ratio_mask="tile_mask", num_tiles="listed_counts"
    ),
    "idefics3": _IDEFICS3,
    "smolvlm": _IDEFICS3,
}

FAMILIES = ARRAY_FAMILIES | _SIZED | _PATCHED | _TILED

# Models that use the processor of another.
MODELS = {"resnet": "convnext", "dinov2": "bit", "internvl": "gotocr2", "qwen25vl": "qwen2vl", "qwen3vl": "qwen2vl"}
