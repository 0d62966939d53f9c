"""A batch of like samples, taken apart, computed and put together again without an object for each sample."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from .._codecs._gpu_decoder import DecoderOptions
from .._engines import steps_for_cvcuda
from ..interop._convert import gpu_queue
from ..interop._dtypes import UINT8
from ..interop._gpu import HOST, Gpu
from ..plan._columns import Columns, Unsuited
from ..plan._groups import Group, Plan, lay_out
from ._assemble import home_of, stack_other
from ._call import Call
from ._collate import batch_form
from ._execute import Output, allocate, cpu_backend, framework_for, present
from ._pending import Kind, Pending, kind_of, lift
from ._sample import Sample, columns_of, unflatten


class View:
    """One result of every sample. `like` is any of them, but for its size and its steps."""

    def __init__(self, columns: Columns, like: Pending) -> None:
        self.columns, self.like = columns, like

    def images(self, rows: np.ndarray) -> list[Pending]:
        """An image with no steps for each row. Rows of one size share theirs."""
        sizes = self.columns.length[:, rows]
        of_size = cache(lambda height, width: self.like.but(height=height, width=width))
        if (sizes == sizes[:, :1]).all():
            return [of_size(*sizes[:, 0].tolist())] * len(rows)
        return list(map(of_size, *sizes.tolist()))


class Together:
    """Samples that are nested alike, each with one uint8 image of the same kind and any labels."""

    def __init__(self, trees: list[Any], call: Call) -> None:
        self.call, found = call, columns_of(trees)
        if found is None:
            raise Unsuited
        self._columns, self._structure = found
        kinds = [set(map(kind_of, dict(zip(map(type, each), each, strict=True)).values())) for each in self._columns]
        places = [k for k, each in enumerate(kinds) if self._structure is None or each - {Kind.ARRAY, Kind.OTHER}]
        if len(places) != 1 or not (
            kinds[places[0]] == {Kind.IMAGE} or (self._structure is None and kinds == [{Kind.ARRAY}])
        ):
            raise Unsuited
        self._place = places[0]
        self._images = images = list(map(lift, self._columns[self._place]))
        self._sources, first = [image.source for image in images], images[0]
        self._sizes = np.array([[image.height for image in images], [image.width for image in images]])
        traits = {(id(i.form), i.channels, i.dtype, len(i.steps), i.device, i.source.lead) for i in images}
        is_plain = traits == {(id(first.form), first.channels, UINT8, 0, None, ())} and first.form.rank >= 2
        is_special = first.form.pil_mode or first.form.is_mask or not (first.channels and self._sizes.all())
        if not is_plain or is_special or len(set(self._sources)) < len(images):
            raise Unsuited
        self._plan, self.rows = Plan(len(images)), np.arange(len(images))
        self._outputs: list[tuple[Output, list[Group]]] = []

    def may_run_on_gpu(self) -> bool:
        return self.call.device_for(self._images) != HOST

    def new_view(self) -> View:
        return View(Columns(self._plan, self._sizes, self._images[0].channels), self._images[0])

    def finish(self, view: View, layout: str | None) -> None:
        """Make it the next of the results."""
        call, like = self.call, view.like
        groups = view.columns.finish(self.rows, like.channels, like.dtype)
        device = call.device_for([like, *self._images])
        if {source.device for source in self._sources} - {None, device}:
            raise Unsuited
        if steps_for_cvcuda(call.engine) if device != HOST else len(groups) > 1:
            raise Unsuited
        image = like.but(height=groups[0].like.y.length, width=groups[0].like.x.length)
        output = Output((image,), batch_form(like.form, call.to, layout, stacked=True), device, (len(self.rows),))
        self._outputs.append((output, groups))

    def stack_labels(self) -> list[Any]:
        """The batch's leaves, but for its images."""
        outputs = [output for output, _ in self._outputs]
        if len({(output.device, framework_for(output, self.call)) for output in outputs}) > 1:
            raise Unsuited
        home, nameless = home_of(outputs, self.call), [Sample.of_leaf(None)] * len(self.rows)
        return [
            None if k == self._place else stack_other(nameless, column, *home, self.call)
            for k, column in enumerate(self._columns)
        ]

    def compute(self) -> list[Any] | None:
        """The results, or None if a file proves bad."""
        call, first = self.call, self._outputs[0][0]
        framework = framework_for(first, call)
        queue = None if first.device == HOST else gpu_queue(framework, Gpu.get(first.device))
        memory, buffers = np.zeros((self._plan.slots, 4), np.int64), []
        with contextlib.nullcontext() if queue is None else queue.active():
            for output, groups in self._outputs:
                buffer, (target,) = allocate(output.images, output.form, output.stacked, framework, queue)
                buffers.append(buffer)
                for group in groups:
                    lay_out(memory, group.writes, group.rows, target)
            if queue is None:
                is_done = cpu_backend().run_together(self._plan, self._sources, memory)
            else:
                from ..backends import _cuda

                is_done = _cuda.run_together(
                    self._plan, self._sources, memory, queue, call.decoder or DecoderOptions.default
                )
            if not is_done:
                return None
            pairs = zip(self._outputs, buffers, strict=True)
            return [present(framework.publish(buffer, queue), output.form) for (output, _), buffer in pairs]

    def assemble(self, leaves: Sequence[Any], result: Any) -> Any:
        return unflatten([result if k == self._place else leaf for k, leaf in enumerate(leaves)], self._structure)
