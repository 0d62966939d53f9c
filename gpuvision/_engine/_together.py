"""A batch of like samples, taken apart, computed and put together again without an object for each sample."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from .._decode._files import Files
from .._engines import steps_for_cvcuda
from ..backends._started import Started, done
from ..interop._dtypes import UINT8
from ..interop._gpu import HOST
from ..plan._columns import Columns, Unsuited
from ..plan._groups import Group, Plan, lay_out
from ..plan._sources import Source
from ._assemble import home_of, stack_other
from ._call import Call
from ._collate import batch_form
from ._execute import Output, allocate, cpu_backend, framework_for, present, queue_for, working_on
from ._given import Given
from ._pending import Kind, Pending, kind_of, lift
from ._sample import Sample, unflatten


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

    def __init__(self, given: Given, call: Call) -> None:
        self.call, self._columns, self._structure = call, given.columns, given.structure
        if not given.is_split:
            raise Unsuited
        kinds = list(map(_kinds_in, self._columns))
        places = [k for k, each in enumerate(kinds) if self._structure is None or each - {Kind.ARRAY, Kind.OTHER}]
        if len(places) != 1 or not (
            kinds[places[0]] == {Kind.IMAGE} or (self._structure is None and kinds == [{Kind.ARRAY}])
        ):
            raise Unsuited
        self._place, column = places[0], self._columns[places[0]]
        if type(column) is Files:
            self._take_files(column)
        else:
            self._take_images(list(map(lift, column)))
        self._plan, self.rows = Plan(len(column)), np.arange(len(column))
        self._outputs: list[tuple[Output, list[Group]]] = []

    def _take_files(self, files: Files) -> None:
        self._images = [Pending.of_file(files.file_of(0))]  # One stands for all, since none is on a device.
        self._sources: Files | list[Source] = files
        self._sizes = files.displayed_sizes()
        if (files.table["channels"] != self._images[0].channels).any():
            raise Unsuited

    def _take_images(self, images: list[Pending]) -> None:
        self._images, self._sources, first = images, [image.source for image in images], images[0]
        self._sizes = np.array([[image.height for image in images], [image.width for image in images]])
        traits = {(id(i.form), i.channels, i.dtype, len(i.steps), i.device, i.source.lead) for i in images}
        is_plain = traits == {(id(first.form), first.channels, UINT8, 0, None, ())} and first.form.rank >= 2
        is_special = first.form.pil_mode or first.form.is_mask or not (first.channels and self._sizes.all())
        if not is_plain or is_special or len(set(self._sources)) < len(images):
            raise Unsuited

    def may_run_on_gpu(self) -> bool:
        return self.call.device_for(self._images) != HOST

    def new_view(self) -> View:
        return View(Columns(self._plan, self._sizes, self._images[0].channels), self._images[0])

    def finish(self, view: View, layout: str | None) -> None:
        """Make it the next of the results."""
        call, like = self.call, view.like
        groups = view.columns.finish(self.rows, like.channels, like.dtype)
        device = call.device_for([like, *self._images])
        if {image.source.device for image in self._images} - {None, device}:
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

    def start(self) -> Started[dict[int, Exception]]:
        """The result is the errors of the files that prove bad, by row."""
        call, framework = self.call, framework_for(self._outputs[0][0], self.call)
        queue, memory = queue_for(framework, self._outputs[0][0].device), np.zeros((self._plan.slots, 4), np.int64)
        with working_on(queue):
            for output, groups in self._outputs:
                output.queue = queue
                output.buffer, output.targets = allocate(output.images, output.form, output.stacked, framework, queue)
                for group in groups:
                    lay_out(memory, group.writes, group.rows, output.targets[0])
            if queue is None:
                started = done(cpu_backend().run_together(self._plan, self._sources, self._images[0].channels, memory))
            else:
                from ..backends import _cuda

                started = _cuda.start_together(self._plan, self._sources, memory, queue, call.decoder_options())

        def finish() -> dict[int, Exception]:
            with working_on(queue):
                errors = started.finish()
                for output, _ in () if errors else self._outputs:
                    output.result = present(framework.publish(output.buffer, queue), output.form)
            return errors

        return Started(finish, started.is_late)

    def assemble(self, leaves: Sequence[Any], has_views: bool) -> Any:
        results = [output.result for output, _ in self._outputs]
        return self._tree(leaves, results if has_views else results[0])

    def computed_trees(self, has_views: bool) -> list[Any]:
        """Each sample, with its images as they have been made."""
        trees = []
        for row in range(len(self.rows)):
            images = []
            for output, _ in self._outputs:
                (target,), (like,) = output.targets, output.images
                images.append(output.computed(target._replace(origin=target.origin + row * target.frames.step), like))  # type: ignore[attr-defined]
            leaves = [None if k == self._place else column[row] for k, column in enumerate(self._columns)]
            trees.append(self._tree(leaves, images if has_views else images[0]))
        return trees

    def _tree(self, leaves: Sequence[Any], images: Any) -> Any:
        return unflatten([images if k == self._place else leaf for k, leaf in enumerate(leaves)], self._structure)


def _kinds_in(column: Any) -> set[Kind]:
    if type(column) is Files:
        return {Kind.IMAGE}
    return set(map(kind_of, dict(zip(map(type, column), column, strict=True)).values()))
