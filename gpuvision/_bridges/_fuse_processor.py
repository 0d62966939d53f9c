"""Putting our pipeline behind the call of a Hugging Face processor."""

import copy
import functools
import inspect
import json
from typing import Any, TypeVar

import numpy as np

from .._base._devices import parse_device
from .._base._threads import in_dataloader_worker
from .._run._pieces import PieceTable
from ..interop._dtypes import FLOATS, as_dtype
from ..transforms.v2._container import Compose
from ..transforms.v2._values import ToDtype
from ._processors._families import FAMILIES
from ._processors._settings import blends_on_white, described, settings_of
from ._processors._steps import steps_of
from ._processors._transforms import ModelInputs

Processor = TypeVar("Processor")


def fuse_processor(processor: Processor, *, device: Any = None, dtype: Any = None) -> Processor:
    """A copy of a Hugging Face processor, whose images go through a fused pipeline. Call it as you call the original.

    `processor = v2.fuse_processor(processor)` is all that existing code needs. It takes PIL images and arrays, and it
    is fastest with files: paths, bytes and `EncodedImage`s. It raises `ValueError` where `from_transformers` would.

    Args:
        processor: an image processor, or a processor that holds one.
        device: where the pixels are made, unless a call says otherwise. By default that is the CPU, or the GPU that
            the images are on. In a `DataLoader` worker it is always the CPU.
        dtype: of the pixels, such as "bfloat16". By default it is the processor's.
    """
    images = getattr(processor, "image_processor", processor)
    if not hasattr(images, "preprocess"):
        raise TypeError(f"expected a processor of transformers that takes images, got {type(processor).__name__}")
    parse_device(device)
    if dtype is not None and as_dtype(dtype) not in FLOATS:
        raise ValueError(f"dtype must be a type of floats, got {dtype}")
    cls, options = getattr(images, "_unfused", type(images)), (device and str(device), dtype and as_dtype(dtype).name)
    fused = _fused(cls, *options, copy.deepcopy(vars(images)))
    fused._pipeline({})  # What cannot be followed is refused now.
    if images is processor:
        return fused
    processor = copy.copy(processor)
    processor.image_processor = fused  # type: ignore[attr-defined]
    return processor


def _fused(cls: type, device: str | None, dtype: str | None, state: dict[str, Any]) -> Any:
    """Pickles name this function."""
    processor: Any = object.__new__(_fused_class(cls, device, dtype))
    vars(processor).update(state)
    return processor


@functools.cache
def _fused_class(cls: type, device: str | None, dtype: str | None) -> type:
    """It has the name of `cls`, and our options are not in its instances, so it is saved as the original is."""
    return type(cls.__name__, (_Fused, cls), {"_unfused": cls, "_device": device, "_dtype": dtype})


class _InputsWithNumbersOnHost(ModelInputs):
    """The rest of a processor reads sizes and counts one by one, which on a GPU would wait for it each time."""

    def _arrange(self, table: PieceTable | None) -> dict[str, Any]:
        import torch

        entries = super()._arrange(table)
        arrays = [key for key, value in entries.items() if isinstance(value, np.ndarray | np.generic)]
        return entries | {key: torch.as_tensor(entries[key]) for key in arrays}


@functools.lru_cache(maxsize=32)
def _pipeline_for(family: str, settings: str, uses_pillow: bool, blends: bool, dtype: str | None) -> Compose:
    *steps, _ = steps_of(family, json.loads(settings), uses_pillow, gives_mapping=True, blends=blends)
    steps.append(_InputsWithNumbersOnHost(family, json.loads(settings)))
    return Compose(steps if dtype is None else [*steps, ToDtype(dtype)])


class _Fused:
    """What replaces the methods of an image processor. The others, such as those for post-processing, stay its own."""

    _unfused: Any
    _device: str | None
    _dtype: str | None

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _fused, (self._unfused, self._device, self._dtype, vars(self))

    def _pipeline(self, changes: dict[str, Any]) -> tuple[Compose, str]:
        """For its settings as they are now, and its family."""
        family, given, uses_pillow = described(self, None)
        settings = json.dumps(settings_of(family, given | changes))
        return _pipeline_for(family, settings, uses_pillow, blends_on_white(self), self._dtype), family

    def fetch_images(self, images: Any) -> Any:
        """Files stay encoded. Whatever is no file here, such as a URL, is left to transformers."""
        from ._processors._inputs import unopened

        return unopened(images, functools.partial(self._unfused.fetch_images, self))

    def preprocess(self, images: Any, *arguments: Any, **settings: Any) -> Any:
        from transformers import BatchFeature

        from ._processors._inputs import are_on_gpu, samples_of

        # Those are what a processor takes beside its settings, such as annotations and segmentation maps.
        _, _, *named = inspect.signature(self._unfused.preprocess).parameters.values()
        others = [*arguments, *(settings.pop(each.name, None) for each in named)]
        if any(other is not None for other in others):
            raise ValueError(
                "a fused processor takes only images, and no annotations or masks. Give those to the original "
                "processor, or put them in the samples of a pipeline from v2.from_transformers"
            )
        tensor_type, device = settings.pop("return_tensors", None), settings.pop("device", None) or self._device
        pipeline, family = self._pipeline(settings)
        channel_place = settings.get("input_data_format") or getattr(self, "input_data_format", None)
        samples = samples_of(self.fetch_images(images), FAMILIES[family], channel_place)
        if in_dataloader_worker() or (device is None and not are_on_gpu(samples)):
            device = "cpu"
        batch = pipeline.batch(samples, seed=0, to="torch", device=device and str(device))
        result = BatchFeature({key: value for key, value in batch.items() if type(value) is not list}, tensor_type)
        result.update({key: value for key, value in batch.items() if type(value) is list})
        return result
