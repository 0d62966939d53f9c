"""Boxes and keypoints inside a call. They are small, so they are NumPy arrays on the host, and move at once."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from .._base._devices import framework_on
from .._plan._sources import ArraySource
from ..interop._convert import place
from ..interop._framework import Framework, framework_of
from ..interop._gpu import HOST
from ..tv_tensors import BoundingBoxes, KeyPoints, Mask, TVTensor
from ..tv_tensors._targets import COLUMNS, checked_canvas, parse_format
from ..tv_tensors._wrappers import with_metadata
from ._pending import NUMPY, Pending, plain_array


class Destination(NamedTuple):
    """The framework, device and class that an array came in, and in which its result goes back."""

    framework: Framework
    device: int
    cls: type

    @staticmethod
    def of(leaf: Any) -> Destination:
        if type(array := plain_array(leaf)) is np.ndarray:
            return Destination(NUMPY, HOST, type(leaf))
        framework = framework_of(array)
        assert framework is not None
        return Destination(framework.placing_like(array), framework.device_of(array), type(leaf))

    def array(self, values: np.ndarray, device: int | None = None) -> Any:
        """`values` as the caller's kind of array, on their device unless another is given."""
        device = self.device if device is None else device
        framework = framework_on(device, self.framework)
        return framework.from_numpy(values) if device == HOST else place(values, framework, device)


def side_by_side(numbers: Sequence[Any], rank: int = 2) -> np.ndarray:
    """Stack numbers along a last axis. If any is a column, the result has `rank` axes, and the first is the rows."""
    types = list(map(type, numbers))
    if np.ndarray not in types:
        return np.array(numbers)
    table = np.empty((len(numbers[types.index(np.ndarray)]), *[1] * (rank - 2), len(numbers)), np.result_type(*numbers))
    for k, number in enumerate(numbers):
        table.T[k] = number
    return table


def per_row(numbers: Sequence[Any], owners: np.ndarray | None, rank: int = 2) -> np.ndarray:
    """The numbers, shaped to broadcast against boxes or keypoints of this rank. Each gets those of its own row."""
    table = np.array(numbers) if owners is None else side_by_side(numbers, rank)
    return table if owners is None or table.ndim == 1 else table.take(owners, 0)


class _OnHost:
    """Boxes or keypoints as a NumPy array. In a group it has those of all the rows, end to end.

    The sides of `canvas_size` may then be columns.
    """

    owners: np.ndarray | None = None  # in a column, the row of each entry of `data`, in rising order
    row_count = 1
    data: np.ndarray
    canvas_size: tuple[int, int]
    destination: Destination
    original: Any  # the caller's own object, for as long as nothing has changed

    stands_for = property(attrgetter("destination.cls"))  # the type that it counts as in `isinstance`

    def per_row(self, *numbers: Any) -> np.ndarray:
        return per_row(numbers, self.owners, self.data.ndim)

    def but(self, data: np.ndarray, **metadata: Any) -> Any:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), data=data, original=None, **metadata)
        return changed


class HostBoxes(_OnHost, BoundingBoxes, torch=False):
    pass


class HostPoints(_OnHost, KeyPoints, torch=False):
    pass


ON_HOST = (HostBoxes, HostPoints)
_OUR_ATTRIBUTES = ("data", "destination", "original", "owners", "row_count")


def host_array(leaf: Any) -> np.ndarray:
    """The values of any array or tv_tensor, as a NumPy array."""
    if type(array := plain_array(leaf)) is np.ndarray:
        return array
    framework = framework_of(array)
    return np.asarray(array) if framework is None else framework.download(array)


def to_host(leaf: Any) -> Any:
    """Boxes or keypoints of any framework, as `HostBoxes` or `HostPoints`."""
    if type(leaf) in ON_HOST:
        return leaf
    data, is_boxes = host_array(leaf), isinstance(leaf, BoundingBoxes)
    metadata = {"canvas_size": checked_canvas(leaf.canvas_size), "destination": Destination.of(leaf), "original": leaf}
    if is_boxes:
        metadata.update(format=parse_format(leaf.format), clamping_mode=getattr(leaf, "clamping_mode", "soft"))
    columns = COLUMNS[metadata["format"]] if is_boxes else 2
    if data.shape == (1, 0):  # what torchvision makes of an empty list
        data, metadata["original"] = data.reshape(0, columns), None
    if data.shape[-1:] != (columns,):
        what = f"{metadata['format'].name} boxes" if is_boxes else "keypoints"
        raise ValueError(f"{what} must have {columns} numbers in their last dimension, got shape {data.shape}")
    return with_metadata(data, HostBoxes if is_boxes else HostPoints, metadata)


def from_host(leaf: Any, device: int | None = None) -> Any:
    """The caller's kind of boxes or keypoints again, on their own device unless another is given."""
    destination, metadata = (
        leaf.destination,
        {name: value for name, value in vars(leaf).items() if name not in _OUR_ATTRIBUTES},
    )
    if leaf.original is not None and device in (None, destination.device):
        return leaf.original
    # Unchanged values may still be the caller's memory, which a result must not share.
    return with_metadata(
        destination.array(leaf.data if leaf.data.flags.owndata else leaf.data.copy(), device), destination.cls, metadata
    )


def is_target(leaf: Any) -> bool:
    """Whether it is a mask, boxes or keypoints."""
    if type(leaf) is Pending:
        return leaf.form.is_mask and leaf.form.wrapper is not None
    return type(leaf) in ON_HOST or isinstance(leaf, Mask | BoundingBoxes | KeyPoints)


def size_of(target: Any) -> tuple[int, int]:
    if type(target) is Pending:
        return target.height, target.width
    height, width = target.shape[-2:] if isinstance(target, Mask) else target.canvas_size
    return height, width


def take_entries(leaf: Any, indices: Sequence[int], axis: int = 0) -> Any:
    """These entries along an axis of any array, target or pending mask."""
    if type(leaf) is Pending:
        assert isinstance(leaf.source, ArraySource)
        return leaf.but(source=leaf.source.take_frames(indices, axis))
    values = host_array(leaf).take(np.asarray(indices, int), axis)
    if type(leaf) in ON_HOST:
        return leaf.but(values)
    array = Destination.of(leaf).array(values)
    return with_metadata(array, type(leaf), vars(leaf)) if isinstance(leaf, TVTensor) else array
