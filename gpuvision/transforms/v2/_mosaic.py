"""Four samples as one."""

import operator
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ..._plan._linked import Operand, Overlay
from ..._record._batch import Batch
from ..._record._columns import Values, rows_column
from ..._record._host_targets import ON_HOST, Home, Rows, host_array
from ..._record._pending import Kind, Pending, kind_of, lift
from ..._record._rules import Diverged, alone, holds, larger, smaller
from ..._record._sample import Sample, unflatten
from ..._run._call import Call
from ..._run._force import finish
from ...raw_kernels._table import Op
from ...tv_tensors._wrappers import with_metadata
from . import functional as F
from ._container import Compose, _Container
from ._detection import Letterbox, fill_for
from ._geometry import FillByType, check_fill
from ._transform import record, takes_columns
from ._user_code import for_each_sample
from .functional._arguments import parse_fill

Place = tuple[int, int]


class Mosaic(_Container):
    """Join four samples into one large image, as YOLO does. Its input is a list of four samples.

    The images meet at a random point in the middle half of the result. Boxes, keypoints, instance masks and plain
    arrays are concatenated, and any other leaf is taken from the first sample. Boxes are clamped to the result, so
    follow it with `SanitizeBoundingBoxes`.

    Args:
        size: half the side of the square result.
        fill: the value of uncovered pixels, on the image's own scale. Masks get 0, unless you give a dict by type.
        transform: applied to each of the four first, with its own random parameters. By default it resizes the longer
            side to `size`.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    _takes_columns = False  # in a branch

    def __init__(
        self,
        size: int = 640,
        fill: FillByType = 114,
        transform: Callable[..., Any] | None = None,
        *,
        device: Any = None,
    ) -> None:
        if operator.index(size) < 1:
            raise ValueError(f"size must be positive, got {size}")
        check_fill(fill)
        super().__init__([transform or Letterbox(size, stride=1)], device)
        self.size = size
        self.fill = fill

    def _stated_arguments(self) -> dict[str, Any]:
        return super()._stated_arguments() | {"transform": self.transforms[0]}

    def _record(self, samples: Sequence[Sample], call: Call) -> None:
        tiles: dict[Sample, list[Sample]] = {}

        def split(sample: Sample) -> None:
            if not isinstance(sample.tree, list | tuple) or len(sample.tree) != 4:
                raise ValueError(
                    "Mosaic takes a list of four samples, so put it first in its pipeline and give it such lists"
                )
            tiles[sample] = [Sample(tree, sample.stream, sample.index) for tree in sample.tree]

        for_each_sample(split, samples, call)
        everyone, unpacks = [tile for four in tiles.values() for tile in four], call.unpacks
        call.unpacks = False
        record(self.transforms[0], everyone, call)
        for_each_sample(lambda tile: tile.images or tile.lift(), everyone, call)
        for sample, four in tiles.items():
            sample.error = next((tile.error for tile in four if tile.error is not None), None)
        for_each_sample(lambda sample: self._join(sample, tiles[sample]), samples, call)
        call.unpacks = unpacks and tiles[samples[0]][0].structure is not None

    def _record_batch(self, batch: Batch, call: Call) -> None:
        if not (batch.samples is None and takes_columns(self.transforms[0]) and batch.attempt(self._record_columns)):
            self._record(batch.apart(), call)

    def _record_columns(self, batch: Batch) -> None:
        if not isinstance(batch.tree, list | tuple) or len(batch.tree) != 4:
            raise Diverged
        tiles = [batch.branch() for _ in range(4)]
        for tile, tree in zip(tiles, batch.tree, strict=True):
            tile.replace(tree)
        for step in _steps_in(self.transforms[0]):
            for tile in tiles:  # They draw from one stream, in turn.
                step._record_columns(tile)
        for tile in tiles:
            if not tile.images:
                tile.lift()
        self._join(batch, tiles)
        batch.was_lifted = True

    def _join(self, sample: Sample, tiles: Sequence[Sample]) -> None:
        structure, images = tiles[0].structure, [tile.leaves[i] for tile in tiles for i in tile.images or ()]
        try:
            rows = [
                tile.leaves if tile.structure == structure else structure.flatten_up_to(tile.tree) for tile in tiles
            ]
        except (ValueError, AttributeError):
            raise ValueError("the four samples of a mosaic must be nested alike, with the same keys") from None
        if (
            len(images) != 4
            or len({(image.channels, image.dtype, image.source.lead) for image in images}) > 1
            or images[0].source.lead
        ):
            raise ValueError(
                f"each sample of a mosaic needs one image, all of one dtype and channel count; got {images}"
            )
        y, x = (self.size // 2 + sample.stream.integers(self.size + 1) for _ in range(2))
        places = [(y - image.height * (k < 2), x - image.width * (k % 2 == 0)) for k, image in enumerate(images)]
        sample.replace(unflatten([self._merged(column, places) for column in zip(*rows, strict=True)], structure))

    def _merged(self, column: Sequence[Any], places: list[Place]) -> Any:
        first, side = column[0], 2 * self.size
        if type(first) is Values and Kind.ARRAY in first.kinds() and any(map(attrgetter("ndim"), first.each)):
            first = rows_column(first)
        if type(first) is Rows:
            return _joined_rows(list(map(rows_column, column)))
        if type(first) is Pending:
            return self._pasted(column, places) if not first.form.is_mask else self._merged_masks(column, places)
        if type(first) in ON_HOST:
            moved = [F.crop(leaf, -top, -left, side, side) for leaf, (top, left) in zip(column, places, strict=True)]
            if len({getattr(leaf, "format", None) for leaf in column}) > 1:
                raise ValueError("the boxes of a mosaic's four samples must have one format")
            return moved[0].but(_concatenated(moved)) if first.owners is None else _joined_rows(moved)
        if kind_of(first) is Kind.ARRAY and len(first.shape):
            return Home.of(first).array(_concatenated(column))
        return first

    def _visible(self, tile: Pending, place: Place) -> tuple[Pending | None, int, int]:
        (top, left), side = place, 2 * self.size
        y, x = larger(top, 0), larger(left, 0)
        height, width = smaller(top + tile.height, side) - y, smaller(left + tile.width, side) - x
        return F.crop(tile, y - top, x - left, height, width) if holds((height > 0) & (width > 0)) else None, y, x

    def _pasted(self, tiles: Sequence[Pending], places: list[Place]) -> Pending:
        first, devices = tiles[0], {tile.source.device for tile in tiles} - {None}
        if len(devices) > 1:
            raise ValueError("the images of a mosaic are on different devices; bring them to one")
        fill = parse_fill(fill_for(first, self.fill), first.channels, first.dtype)
        canvas = Pending.canvas(2 * self.size, 2 * self.size, first.channels, first.dtype, fill)
        canvas.source.device = next(iter(devices), None)
        for tile, top, left in filter(lambda found: found[0] is not None, map(self._visible, tiles, places)):
            paste = Overlay("paste", Op.PASTE, Operand(tile.source, tile.steps), 0, first.channels, (), top, left)  # type: ignore[union-attr]
            canvas = canvas.mapped(paste, first.channels, first.dtype)
        return canvas.but(form=first.form, device=first.device)

    def _merged_masks(self, masks: Sequence[Pending], places: list[Place]) -> Pending:
        """On the host, since a chain's frames come from one array."""
        alone()
        first, side = masks[0], 2 * self.size
        if len({mask.source.lead[1:] for mask in masks}) > 1 or len({mask.ndim for mask in masks}) > 1:
            raise ValueError(
                f"the masks of a mosaic must be all (H, W) or all (N, H, W), got {[mask.shape for mask in masks]}"
            )
        counts = np.cumsum([0, *(mask.shape[0] for mask in masks)])
        lead = (counts[-1], *first.source.lead[1:]) if first.source.lead else ()
        merged = np.full((*lead, side, side), parse_fill(fill_for(first, self.fill), 1, first.dtype)[0], first.dtype)
        for k, (tile, top, left) in enumerate(map(self._visible, masks, places)):
            if tile is not None:
                own = merged[counts[k] : counts[k + 1]] if lead else merged
                own[..., top : top + tile.height, left : left + tile.width] = host_array(finish(tile, Call()))
        array = Home(first.form.framework, first.source.device or 0, object).array(merged)
        return lift(with_metadata(array, first.form.wrapper, {})).but(device=first.device)


def takes_four(chain: Any) -> bool:
    """Whether each of its samples is a list of four."""
    return isinstance(chain, Mosaic) or (isinstance(chain, Compose) and takes_four(chain.transforms[0]))


def _concatenated(leaves: Sequence[Any]) -> np.ndarray:
    arrays = [host_array(leaf) for leaf in leaves]
    return np.concatenate([array for array in arrays if len(array)] or arrays[:1])  # An empty list has the wrong dtype.


def _joined_rows(columns: Sequence[Any]) -> Any:
    """For each sample of a batch, its rows of all the columns."""
    if len({column.data.dtype for column in columns}) > 1:
        raise Diverged
    owners = np.concatenate([column.owners for column in columns])
    order = owners.argsort(kind="stable")
    return columns[0].but(np.concatenate([column.data for column in columns]).take(order, 0), owners=owners[order])


def _steps_in(chain: Any) -> list[Any]:
    if type(chain) is Compose:
        return [step for each in chain.transforms for step in _steps_in(each)]
    if chain._is_container:  # It would draw for all four tiles before any of its steps did.
        raise Diverged
    return [chain]
