"""Transforms made of other transforms."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..._devices import merge_devices
from ..._engine._call import Call
from ..._engine._force import stack_now
from ..._engine._sample import Sample
from ..._random import Stream, current
from ...tv_tensors import Video
from ._transform import Transform, record


class _Container(Transform):
    fusable = True
    _is_container = True

    def __init__(self, transforms: Sequence[Callable[..., Any]], device: Any) -> None:
        if not (isinstance(transforms, Sequence) or type(transforms).__name__ == "ModuleList"):
            raise TypeError(f"transforms must be a list of callables, got {type(transforms).__name__}")
        if len(transforms) == 0:
            raise ValueError("transforms is empty; give at least one")
        for step in transforms:
            if not callable(step) or isinstance(step, type):
                raise TypeError(f"each step must be a transform object or a function, got {step!r}")
        self.transforms = transforms
        self._input_layout = getattr(transforms[0], "_input_layout", None)
        devices = [step._device for step in transforms if isinstance(step, Transform)]
        super().__init__(device=functools.reduce(merge_devices, devices, device))

    def extra_repr(self) -> str:
        lines = [line for step in self.transforms for line in repr(step).splitlines()]
        return "".join(f"\n    {line}" for line in lines) + "\n"


class Compose(_Container):
    """Run `transforms` in order, fused into as few passes over the pixels as give the same result.

    With `batch_size`, a 4-D input is a batch of independent samples, of any length, each with its own draw.
    """

    def __init__(
        self, transforms: Sequence[Callable[..., Any]], *, batch_size: int | None = None, device: Any = None
    ) -> None:
        if batch_size is not None and operator.index(batch_size) < 1:
            raise ValueError(f"batch_size must be at least 1, got {batch_size}")
        super().__init__(transforms, device)
        self.batch_size = batch_size

    def _record(self, samples: Sequence[Sample], call: Call) -> None:
        if self.batch_size is not None:
            samples = [sample for sample in samples if sample.error is None and not self._ran_as_batch(sample, call)]
        for step in self.transforms:
            record(step, samples, call)

    def _ran_as_batch(self, sample: Sample, call: Call) -> bool:
        try:
            positions = sample.images or sample.lift(required=False, layout=self._input_layout)
            images = [sample.leaves[i] for i in positions]
            leads = {image.source.lead for image in images}
            if len(leads) != 1 or len(lead := leads.pop()) != 1 or not lead[0] or isinstance(images[0], Video):
                return False
            self._run_as_batch(sample, positions, call)
        except Exception as error:
            call.fail(sample, error)
        return True

    def _run_as_batch(self, sample: Sample, positions: list[int], call: Call) -> None:
        parts = []
        for index, entries in enumerate(zip(*(sample.leaves[i].entries() for i in positions), strict=True)):
            part = Sample(sample.tree, Stream(sample.stream.bits()), index)
            for i, entry in zip(positions, entries, strict=True):
                part.leaves[i] = entry
            part.images = positions
            parts.append(part)
        inner = Call(call.device)
        inner.unpacks, inner.count, inner.log = call.unpacks, len(parts), call.log
        try:
            for step in self.transforms:
                record(step, parts, inner)
        finally:
            current.stream = sample.stream
        for part in parts:
            if part.images is None:
                part.lift()
        first = parts[0]
        for i in first.images or ():
            first.leaves[i] = stack_now([part.leaves[i] for part in parts], inner)
        sample.replace(first.tree)
