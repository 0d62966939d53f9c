"""What a fused step is, and its view of a group."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._record._group import Group
from ..._record._pending import Pending
from ..._record._rules import holds
from ...interop._dtypes import FLOAT32, UINT8
from ._object_tables import BoxRules, Move, ObjectTable, PerObject, PointRules

# OpenCV's numbers for interpolations and borders.
NEAREST, LINEAR, CUBIC = 0, 1, 2
CONSTANT, REPLICATE, REFLECT, WRAP, REFLECT_101 = range(5)

Edit = Callable[[np.ndarray, PerObject], np.ndarray | None]


class Samples:
    """A group whose leaves are its images and masks, the main image first, with the batch's boxes and keypoints.

    Recording pixels may split the group and start the step again, so changes to the tables wait for `commit`.
    """

    def __init__(self, group: Group, tables: list[ObjectTable]) -> None:
        self.group, self.stream, self.leaves, self._tables = group, group.stream, group.leaves, tables
        self._edits: list[tuple[ObjectTable, Edit]] = []

    @property
    def size(self) -> tuple[Any, Any]:
        return self.leaves[0].height, self.leaves[0].width

    @property
    def images(self) -> list[Pending]:
        return [leaf for leaf in self.leaves if not leaf.form.is_mask]

    @property
    def masks(self) -> list[Pending]:
        return [leaf for leaf in self.leaves if leaf.form.is_mask]

    @property
    def boxes(self) -> list[ObjectTable]:
        return [table for table in self._tables if type(table.rules) is BoxRules]

    @property
    def points(self) -> list[ObjectTable]:
        return [table for table in self._tables if type(table.rules) is PointRules]

    @property
    def has_angles(self) -> bool:
        return any("a" in table.rules.format for table in self.points)

    def has_one_size(self) -> bool:
        height, width = self.size
        return all(holds((leaf.height == height) & (leaf.width == width)) for leaf in self.leaves[1:])

    def change_all(self, change: Callable[[Pending], Pending]) -> None:
        self.leaves[:] = map(change, self.leaves)

    def change_images(self, change: Callable[[Pending], Pending]) -> None:
        self.change_all(lambda leaf: leaf if leaf.form.is_mask else change(leaf))

    def edit(self, table: ObjectTable, edit: Edit) -> None:
        self._edits.append((table, edit))

    def move(self, move: Move) -> None:
        for table in self._tables:
            self.edit(table, lambda data, each, rules=table.rules: rules.move(data, move, each))  # type: ignore[misc]

    def commit(self) -> None:
        for table, edit in self._edits:
            table.edit(self.group.rows, edit)


class FusedTransform:
    """Our equivalent of one of Albumentations' transforms, which it keeps as `settings`.

    The two questions must not depend on what is drawn, or they would change the distribution.
    """

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def unfused_setting(self) -> str | None:
        """The name of an argument whose value we have no equivalent of, if there is one."""
        return None

    def unfused_input(self, samples: Samples) -> str | None:
        """What in these samples we have no equivalent for, if anything."""
        for image in samples.images:
            if image.dtype not in (UINT8, FLOAT32):
                return f"an image of {image.dtype}"
        return None

    def record(self, samples: Samples) -> None:
        raise NotImplementedError


def either(condition: Any, if_true: Any, if_false: Any) -> Any:
    if type(condition) is np.ndarray:
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false


def uniform(stream: Any, bounds: Any) -> Any:
    return stream.uniform(float(bounds[0]), float(bounds[1]))


def integer(stream: Any, bounds: Any) -> Any:
    """Both bounds are included."""
    return stream.integers(int(bounds[0]), int(bounds[1]) + 1)


def fill_for(leaf: Pending, settings: Any) -> tuple[float, ...]:
    """The value of new pixels as OpenCV makes it: zero for the channels that a tuple leaves out, and saturated."""
    fill = settings.fill_mask if leaf.form.is_mask else settings.fill
    values = np.zeros(leaf.channels)
    if isinstance(fill, float):
        values[:] = fill
    else:
        given = np.ravel(fill)[: leaf.channels]
        values[: len(given)] = given
    if leaf.dtype.kind in "iu":
        limits = np.iinfo(leaf.dtype)
        return tuple(min(max(round(value), limits.min), limits.max) for value in values.tolist())
    return tuple(values.tolist())
