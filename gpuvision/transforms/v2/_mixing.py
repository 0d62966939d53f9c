"""Mixing each image of a batch with the one before it, and their labels alike."""

import math
import operator
from typing import Any

import numpy as np

from ..._base._random import rng
from ..._plan._linked import Operand, Overlay
from ..._plan._program import instruction, quantize
from ..._plan._sources import ArraySource
from ..._plan._steps import Crop, Pointwise
from ..._record._group import Group
from ..._record._image_leaves import find_images
from ..._record._pending import Kind, Pending, is_pil, kind_of, lift, plain_array
from ..._run._call import Call
from ..._run._compute import computed, final_result
from ...interop._convert import place
from ...interop._dtypes import FLOAT32, FLOATS
from ...interop._framework import framework_named, framework_of
from ...interop._gpu import HOST
from ...raw_kernels._table import Op
from ...tv_tensors import Video
from ._labels import LabelsGetter, parse_labels_getter, stated_getter
from ._ranges import probability
from ._transform import Transform
from ._utils import query_size


class _Mixing(Transform):
    def __init__(
        self,
        *,
        alpha: float = 1.0,
        num_classes: int | None = None,
        labels_getter: LabelsGetter = "default",
        label_smoothing: float = 0.0,
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        if not alpha > 0 or (num_classes is not None and operator.index(num_classes) < 1):
            raise ValueError(f"alpha and num_classes must be positive, got {alpha} and {num_classes}")
        self.alpha = float(alpha)
        self.num_classes = num_classes
        self.label_smoothing = probability(label_smoothing, "label_smoothing")
        self._labels_getter = parse_labels_getter(labels_getter)

    def _stated_arguments(self) -> dict[str, Any]:
        return super()._stated_arguments() | {"labels_getter": stated_getter(self._labels_getter)}

    def _apply_to_arrays(self, sample: Group, call: Call) -> None:
        leaves, name = sample.leaves, type(self).__name__
        if call.failures.name_of(sample) is not None:
            raise ValueError(f"{name} mixes a whole batch; call it on the result of batch(), as in mix(images, labels)")
        self.check_inputs(leaves)
        labels = self._labels_getter(sample.tree)
        if kind_of(labels) is not Kind.ARRAY or len(labels.shape) not in (1, 2):
            found = f"shape {tuple(labels.shape)}" if hasattr(labels, "shape") else type(labels).__name__
            raise ValueError(f"labels must be an array of (N,) classes or (N, num_classes) weights, got {found}")
        images = find_images([None if leaf is labels else leaf for leaf in leaves], sample.structure, sample.computed)
        params = {"labels": labels, "batch_size": labels.shape[0], **self.make_params([leaves[i] for i in images])}
        for i, leaf in enumerate(leaves):
            if i in images or leaf is labels:
                leaves[i] = self.transform(leaf, params)
            if i in images and kind_of(leaves[i]) is Kind.ARRAY:  # Beside 2-D labels, it must still be the image.
                image = lift(leaves[i])
                sample.computed[i] = image.but(form=image.form._replace(explicit=True))
        sample.replace(sample.tree)

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        for leaf in flat_inputs:
            if is_pil(leaf) or type(leaf).__name__ in ("BoundingBoxes", "KeyPoints", "Mask"):
                raise ValueError(
                    f"{type(self).__name__} takes batches of images and labels, not a {type(leaf).__name__}"
                )

    def _draw_share(self) -> float:
        return float(rng().beta(self.alpha, self.alpha))

    def _with_partner(self, inpt: Any, count: int) -> tuple[Pending, ArraySource]:
        """The batch on the device that will mix it, and the same batch rolled by one."""
        image = lift(inpt)
        lead = (count, *image.source.lead[1:2]) if isinstance(image, Video) else (count,)
        if image.source.lead != lead or len(lead) != 1 + isinstance(image, Video):
            raise ValueError(
                f"{type(self).__name__} needs a batch of {count} images, one for each label, got shape {image.shape}"
            )
        if self._device is not None:
            image = computed(image.but(device=self._device))
        assert isinstance(image.source, ArraySource)
        return image, image.source.take_frames(np.roll(range(count), 1).tolist())

    def _mix_labels(self, labels: Any, share: float) -> Any:
        """On the host, where classes can be checked."""
        framework = framework_of(labels)
        assert framework is not None
        given, count = framework.download(plain_array(labels)), self.num_classes
        if given.ndim == 2:
            if count not in (None, given.shape[1]):
                raise ValueError(f"the labels have {given.shape[1]} columns, but num_classes is {count}")
            weights = given.astype(np.result_type(given.dtype, FLOAT32) if given.dtype in FLOATS else FLOAT32)
            mixed = weights * share + np.roll(weights, 1, 0) * (1 - share)
        else:
            if count is None:
                raise ValueError("the labels are class numbers, so pass num_classes")
            if given.dtype.kind not in "iu" or (given.size and not 0 <= given.min() <= given.max() < count):
                raise ValueError(f"classes must be integers from 0 to {count - 1}, got {given}")
            mixed, rows = np.zeros((len(given), count), FLOAT32), np.arange(len(given))
            mixed[rows, given] = share
            mixed[rows, np.roll(given, 1)] += np.float32(1 - share)
        if self.label_smoothing:
            mixed = mixed * (1 - self.label_smoothing) + self.label_smoothing / mixed.shape[1]
        device = framework.device_of(labels)
        if framework.name == "dlpack":
            framework = framework_named("numpy" if device == HOST else "cupy")
        return place(mixed.astype(given.dtype, copy=False) if given.dtype in FLOATS else mixed, framework, device)


class MixUp(_Mixing):
    """Blend each float image of a batch with the image before it, and blend their labels alike.

    Call it on a batch's (images, labels), in any framework. Labels are (N,) classes or (N, num_classes) weights, and
    come out as weights.

    Args:
        alpha: the batch's one blending weight is chosen from Beta(alpha, alpha).
        num_classes: the number of classes. It is needed if the labels are classes.
        labels_getter: a function that finds the labels in the batch. "default" takes the second of a pair, or a dict's
            "labels".
        label_smoothing: the share of the weight that is spread over all classes.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return {"lam": self._draw_share()}

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        share = params["lam"]
        if inpt is params["labels"]:
            return self._mix_labels(inpt, share)
        image, partner = self._with_partner(inpt, params["batch_size"])
        dtype, channels = image.dtype, image.channels
        if dtype not in FLOATS:
            raise RuntimeError(f"MixUp needs float images, got {dtype}; put ToDtype('float32', scale=True) before it")
        steps = (
            Pointwise("scale", instruction(Op.MULTIPLY, share), dtype, channels),
            Overlay("mix", Op.ADD_OTHER, Operand(partner), 0, channels, (1 - share,)),
            Pointwise("round", quantize(dtype), dtype, channels),
        )
        return final_result(image.but(steps=steps), Call())


class CutMix(_Mixing):
    """Paste a random rectangle into each image of a batch from the image before it, and mix the labels by area.

    Call it on a batch's (images, labels), in any framework and dtype. Labels are (N,) classes or (N, num_classes)
    weights, and come out as weights.

    Args:
        alpha: the share of the area is chosen from Beta(alpha, alpha).
        num_classes: the number of classes. It is needed if the labels are classes.
        labels_getter: a function that finds the labels in the batch. "default" takes the second of a pair, or a dict's
            "labels".
        label_smoothing: the share of the weight that is spread over all classes.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        (height, width), stream = query_size(flat_inputs), rng()
        reach = math.sqrt(1 - self._draw_share()) / 2
        x, y, columns, rows = stream.integers(width), stream.integers(height), int(reach * width), int(reach * height)
        left, top, right, bottom = max(x - columns, 0), max(y - rows, 0), min(x + columns, width), min(y + rows, height)
        return {
            "box": (left, top, right, bottom),
            "lam_adjusted": 1 - (right - left) * (bottom - top) / (width * height),
        }

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if inpt is params["labels"]:
            return self._mix_labels(inpt, params["lam_adjusted"])
        (image, partner), (left, top, right, bottom) = self._with_partner(inpt, params["batch_size"]), params["box"]
        if left < right and top < bottom:
            patch = Operand(partner, (Crop(top, left, bottom - top, right - left),))
            image = image.but(steps=(Overlay("cut", Op.PASTE, patch, 0, image.channels, (), top, left),))
        return final_result(image, Call())
