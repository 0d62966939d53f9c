"""DALI's operator, as a transform."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..._base._random import Stream
from ..._record._group import Group
from ..._record._host_targets import is_target
from ..._record._rules import is_column, plain_number
from ..._record._streams import stream_from
from ..._run._call import Call
from ..._run._compute import stack_now
from ..._run._splitting import for_each_group
from ...tv_tensors import Video
from ._transform import Transform
from .functional._crop_mirror_normalize import PerSample, Settings


class CropMirrorNormalize(Transform):
    """Crop, mirror, normalize, transpose and cast in one kernel, as DALI's operator does.

    The result is `(x - mean) / std * scale + shift`. Random values are chosen for each sample of a batch, and for each
    image of a stack that is not a `Video`.

    Args:
        crop: the (height, width) to cut out, one number for a square, or None to keep the whole image.
        mean: the value to subtract from each channel, on the input's own scale, so 0 to 255 for uint8.
        std: the value to divide each channel by, on the same scale.
        mirror: whether to flip horizontally: a bool, a probability, "random", or a list with a bool for each sample.
        output_layout: "CHW" or "HWC".
        dtype: the result's dtype, as a string or any framework's dtype.
        crop_pos_x: the crop's place, from 0 at the left to 1 at the right; "random"; or a list with one for each
            sample.
        crop_pos_y: the same, from the top to the bottom.
        input_layout: "CHW" or "HWC" for plain arrays, if they are not in their framework's usual layout.
        scale: a factor that is applied after normalizing.
        shift: a number that is added last.
        pad_output: whether to add channels up to a power of two. They are zero, or `fill_values` if the policy is
            "pad".
        out_of_bounds_policy: what to do if the crop is larger than the image: "error", "trim_to_shape" or "pad".
        fill_values: what the policy "pad" pads with, as values of the output.
        rounding: how the crop's corner becomes a whole pixel: "round" (halves away from zero) or "truncate".
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    fusable = True

    def __init__(
        self,
        crop: int | Sequence[int] | None = None,
        mean: float | Sequence[float] = 0,
        std: float | Sequence[float] = 1,
        mirror: bool | float | str | Sequence[bool] = False,
        output_layout: str = "CHW",
        dtype: Any = "float32",
        *,
        crop_pos_x: float | str | Sequence[float] = 0.5,
        crop_pos_y: float | str | Sequence[float] = 0.5,
        input_layout: str | None = None,
        scale: float = 1,
        shift: float = 0,
        pad_output: bool = False,
        out_of_bounds_policy: str = "error",
        fill_values: float | Sequence[float] = 0,
        rounding: str = "round",
        device: Any = None,
    ) -> None:
        super().__init__(device=device)
        self._settings = Settings(
            *(crop, mean, std, output_layout, dtype, input_layout, scale, shift),
            *(pad_output, out_of_bounds_policy, fill_values, rounding),
        )
        self._input_layout = self._settings.input_layout
        self._each = PerSample(
            0.5 if isinstance(mirror, str) and mirror == "random" else mirror, crop_pos_y, crop_pos_x
        )
        for name, value in self._each.values.items():
            if value != "random" and not isinstance(value, tuple) and (isinstance(value, str) or not 0 <= value <= 1):
                raise ValueError(f"{name} must be between 0 and 1, 'random' or one value per sample, got {value!r}")

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        return CropMirrorNormalize(**self._arguments())(inpt)

    def _lifts_first(self) -> bool:
        return self.fusable and not self._overrides_call and self._input_layout is None

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        return for_each_group(partial(self._record_group, call=call), groups, call)

    def _record_group(self, group: Group, call: Call) -> None:
        key = group.stream.bits() if self._draws() else 0  # Each leaf draws anew from this key, so that they agree.
        leaves, images = group.leaves, group.images or group.lift(layout=self._input_layout)
        index = call.failures.names[group.rows] if group.count > 1 else call.failures.name_of(group) or 0
        stacks = [i for i in images if not call.is_batch and leaves[i].source.lead and not isinstance(leaves[i], Video)]
        for i in group.targets:
            if is_target(leaves[i]):
                if stacks:
                    raise ValueError("targets cannot follow a stack of images here; give batch() a list of samples")
                leaves[i] = self._settings.move(leaves[i], *self._draw(stream_from(key), index, call.count))
        for i in images:
            image, stream = leaves[i], stream_from(key)
            if i in stacks and (count := image.source.lead[0]) and (self._each.varies or self._draws()):
                draws = [self._draw(stream, k, count) for k in range(count)]
                entries = zip(image.entries(), draws, strict=True)
                leaves[i] = stack_now([self._settings.record(entry, *drawn) for entry, drawn in entries], call)
            else:
                leaves[i] = self._settings.record(image, *self._draw(stream, index, call.count))
        if group.left_behind:
            group.warn_if_moved()

    def _draws(self) -> bool:
        mirror, *position = self._each.values.values()
        return "random" in position or (not isinstance(mirror, tuple) and 0 < mirror < 1)

    def _draw(self, stream: Stream, index: Any, count: int) -> tuple[bool, float, float]:
        mirror, *position = self._each.of(index, count)
        y, x = (stream.chance() if isinstance(value, str) else value for value in position)
        return stream.chance() < (mirror if is_column(mirror) else plain_number(mirror)), y, x

    def _stated_arguments(self) -> dict[str, Any]:
        return super()._stated_arguments() | self._arguments()

    def _arguments(self) -> dict[str, Any]:
        settings = {name: value for name, value in vars(self._settings).items() if not name.startswith("_")}
        return {**settings, **self._each.values}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._arguments().items())
