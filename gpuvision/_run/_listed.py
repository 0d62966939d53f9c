"""Computing a group's images into an array for each row, as `collate="list"` gives them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from .._plan._sources import Pixels
from .._plan._tape import Job
from .._record._columns import Values
from .._record._cut import is_cut
from .._record._group import Group
from .._record._pending import Form, Pending
from ..interop._framework import Framework
from ..interop._gpu import Queue
from ._execute import Output, allocate, in_form


class ListedOutput(Output):
    """The image of each of a group's `count` rows, which are its places. Its `result` is a list of arrays."""

    __slots__ = ("targets",)

    def __init__(self, image: Pending, form: Form, device: int, count: int) -> None:
        super().__init__((image,), form, device, (count,))

    def allocate(self, framework: Framework, queue: Queue | None) -> None:
        (image,), sizes = self.images, np.empty((2, *self.stack), np.int64)
        sizes[0], sizes[1] = image.height, image.width
        self.buffer, self.targets = [], list[Pixels]()
        for height, width in sizes.T.tolist():
            buffer, target = allocate(image.but(height=height, width=width), self.form, (), framework, queue)
            self.buffer.append(buffer)
            self.targets.append(target)

    def target(self, place: int) -> Pixels:
        return self.targets[place]

    def jobs(self) -> Iterator[tuple[Job, Sequence[int]]]:
        (image,), (count,) = self.images, self.stack
        origins, *strides = np.array([target[:4] for target in self.targets]).T
        yield Job(image.source, image.steps, Pixels(0, *strides)._replace(frames=origins), count), range(count)

    def publish(self, framework: Framework) -> None:
        self.result = [in_form(framework.publish(buffer, self.queue), self.form) for buffer in self.buffer]


def can_list_together(group: Group) -> bool:
    """False if it has a stack or an image in pieces, whose number may differ from row to row, or an unlifted image."""
    for leaf in group.leaves:
        if type(leaf) is Pending and (leaf.source.lead or is_cut(leaf)):
            return False
        if type(leaf) is Values and Pending in map(type, leaf.each):
            return False
    return True
