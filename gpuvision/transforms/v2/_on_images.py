"""Handing a transform only the images of a sample."""

from collections.abc import Callable, Sequence
from typing import Any

from ..._record._batch import Batch
from ..._record._rules import Diverged
from ..._record._sample import Sample
from ..._run._call import Call
from ._container import _Container
from ._conversion import ToPILImage
from ._transform import record, record_batch
from ._user_code import for_each_sample


class OnImages(_Container):
    """Call a transform on each image of a sample by itself, as a data set's `transform=` does.

    Labels, boxes and masks stay as they are.

    Args:
        transform: any callable that takes one image. gpuvision's own transforms stay fused.
        pil: whether it gets PIL images.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(self, transform: Callable[[Any], Any], pil: bool = False, *, device: Any = None) -> None:
        super().__init__([ToPILImage(), transform] if pil else [transform], device)
        self.pil = pil

    def _stated_arguments(self) -> dict[str, Any]:
        return super()._stated_arguments() | {"transform": self.transforms[-1]}

    def _record(self, samples: Sequence[Sample], call: Call) -> None:
        for_each_sample(lambda sample: sample.images or sample.lift(layout=self._input_layout), samples, call)
        good = [sample for sample in samples if sample.error is None]
        parts = {sample: {i: _alone(sample, i) for i in sample.images or ()} for sample in good}
        unpacks, call.unpacks = call.unpacks, False
        try:
            # One image of each sample at a time, since a sample's images draw from one stream.
            for i in sorted({i for own in parts.values() for i in own}):
                for step in self.transforms:
                    record(step, [own[i] for own in parts.values() if i in own], call)
        finally:
            call.unpacks = unpacks
        _join_each(parts, call)

    def _record_batch(self, batch: Batch, call: Call) -> None:
        if self._input_layout or not batch.gather() or not batch.images:
            self._record(batch.apart(), call)
            return
        parts = {i: _alone(batch, i) for i in batch.images}
        for part in parts.values():
            for step in self.transforms:
                record_batch(step, part, call)
        if all(part.samples is None for part in parts.values()):
            _join(batch, parts)
        else:
            rows = zip(batch.apart(), *(part.apart() for part in parts.values()), strict=True)
            _join_each({sample: dict(zip(parts, own, strict=True)) for sample, *own in rows}, call)

    def _record_columns(self, batch: Batch) -> None:
        parts = {i: _alone(batch, i) for i in batch.images or batch.lift()}
        for part in parts.values():
            self._record_all(part)
            if part.structure is not None:
                raise Diverged
        _join(batch, parts)


def _alone(sample: Any, position: int) -> Any:
    part = sample.branch()
    part.leaves, part.structure, part.images, part.targets, part.earlier = [part.leaves[position]], None, [0], (), {}
    return part


def _join_each(parts: dict[Sample, dict[int, Sample]], call: Call) -> None:
    for sample, own in parts.items():
        sample.error = next((part.error for part in own.values() if part.error is not None), None)
    for_each_sample(lambda sample: _join(sample, parts[sample]), list(parts), call)


def _join(sample: Sample, parts: dict[int, Any]) -> None:
    for i, part in parts.items():
        if part.images is None and part.earlier:  # Users' code has made real arrays, which must stay images.
            part.has_views = True
            part.lift(required=False)
        sample.leaves[i] = part.tree
        sample.is_traceable = sample.is_traceable and part.is_traceable
    sample.replace(sample.tree)
