"""Converting Hugging Face's image processors, or their saved settings."""

from typing import Any

from ..transforms.v2._container import Compose
from ._processors._families import ARRAY_FAMILIES
from ._processors._settings import blends_on_white, described, settings_of
from ._processors._steps import steps_of


def from_transformers(processor: Any, *, model_type: str | None = None) -> Compose:
    """The preprocessing of a Hugging Face model, as a fused pipeline for any device and framework.

    For ViT, DeiT, BEiT, ConvNeXt, ResNet, BiT, DINOv2, CLIP, SigLIP, SegFormer, DPT, DETR, RT-DETR and SAM, a batch is
    the images' array. For the others, such as Qwen2-VL, LLaVA-NeXT and SigLIP 2, it is a dict with the processor's own
    keys, and a sample may have any number of images. A processor or a setting that it does not know raises
    `ValueError`.

    Args:
        processor: an image processor, a processor that holds one, or the dict in a `preprocessor_config.json`.
        model_type: the model's family, such as "vit", for an old file that does not name its processor.
    """
    family, given, uses_pillow = described(processor, model_type)
    gives_mapping = family not in ARRAY_FAMILIES
    blends = gives_mapping and blends_on_white(processor)
    return Compose(steps_of(family, settings_of(family, given), uses_pillow, gives_mapping, blends))
