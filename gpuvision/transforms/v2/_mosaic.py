"""Four samples as one."""

import operator
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from ..._plan._linked import Operand, Overlay
from ..._record._group import Group
from ..._record._host_targets import ON_HOST, host_array
from ..._record._pending import Pending
from ..._record._regroup import aligned, branch, singles
from ..._record._rules import holds, larger, require_single_row, smaller
from ..._record._sample import unflatten
from ..._run._call import Call
from ..._run._compute import final_result
from ..._run._failures import Failures
from ..._run._splitting import for_each_group, join_versions, lifted
from ...raw_kernels._table import Op
from . import functional as F
from ._container import Compose, _Container
from ._detection import Letterbox, fill_for
from ._geometry import FillByType, check_fill
from ._joining import check_masks_alike, entry_of, joined_labels, joined_objects, mask_like, matching_leaves
from ._ranges import probability
from ._transform import record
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

    _samples_needed = 4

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

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        return self._record_tiles(4, for_each_group(_check_four, groups, call), call)

    def _record_tiles(self, count: int, groups: list[Group], call: Call) -> list[Group]:
        corners = [[entry_of(group, k) for group in groups] for k in range(count)]
        unpacks, call.unpacks = call.unpacks, False
        # A sample's four tiles draw from one stream, so the order is fixed: step by step, and in each tile by tile.
        for step in _steps_in(self.transforms[0]):
            if getattr(step, "_is_container", False):
                corners = _record_fours(step, corners, call)
            else:
                corners = [record(step, tiles, call) for tiles in corners]
        groups = join_versions(self._join, groups, [lifted(tiles, call) for tiles in corners], call)
        call.unpacks = unpacks and groups[0].structure is not None
        return groups

    def _join(self, group: Group, tiles: Sequence[Group]) -> None:
        columns = matching_leaves(tiles, "a mosaic")
        images = [tile.leaves[i] for tile in tiles for i in tile.images or ()]
        if (
            len(images) != len(tiles)
            or len({(image.channels, image.dtype, image.source.lead) for image in images}) > 1
            or images[0].source.lead
        ):
            raise ValueError(
                f"each sample of a mosaic needs one image, all of one dtype and channel count; got {images}"
            )
        places = self._places(images, group.stream)
        group.replace(unflatten([self._merged(column, places) for column in columns], tiles[0].structure))

    def _places(self, images: Sequence[Pending], stream: Any) -> list[Place]:
        if len(images) == 1:
            return [((2 * self.size - images[0].height) // 2, (2 * self.size - images[0].width) // 2)]
        y, x = (self.size // 2 + stream.integers(self.size + 1) for _ in range(2))
        return [(y - image.height * (k < 2), x - image.width * (k % 2 == 0)) for k, image in enumerate(images)]

    def _merged(self, column: Sequence[Any], places: list[Place]) -> Any:
        first, side = column[0], 2 * self.size
        if type(first) is Pending:
            return self._pasted(column, places) if not first.form.is_mask else self._merged_masks(column, places)
        if type(first) in ON_HOST:
            moved = [F.crop(leaf, -top, -left, side, side) for leaf, (top, left) in zip(column, places, strict=True)]
            return joined_objects(moved, "a mosaic")
        return joined_labels(column)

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
        require_single_row()
        first, side = masks[0], 2 * self.size
        check_masks_alike(masks, "a mosaic")
        counts = np.cumsum([0, *(mask.shape[0] for mask in masks)])
        lead = (counts[-1], *first.source.lead[1:]) if first.source.lead else ()
        merged = np.full((*lead, side, side), parse_fill(fill_for(first, self.fill), 1, first.dtype)[0], first.dtype)
        for k, (tile, top, left) in enumerate(map(self._visible, masks, places)):
            if tile is not None:
                own = merged[counts[k] : counts[k + 1]] if lead else merged
                own[..., top : top + tile.height, left : left + tile.width] = host_array(final_result(tile, Call()))
        return mask_like(first, merged)


class RandomMosaic(Mosaic):
    """With probability `p`, a `Mosaic`. Otherwise the first sample lies alone in the middle of a result of that size.

    Its input is a list of four samples either way. Those that are not used are not decoded.

    Args:
        size: half the side of the square result.
        fill: the value of uncovered pixels, on the image's own scale. Masks get 0, unless you give a dict by type.
        transform: applied first to each sample that is used, with its own random parameters. By default it resizes the
            longer side to `size`.
        p: the probability of a mosaic.
        device: "cpu", "gpu" or a GPU such as "cuda:1". None leaves images where they are.
    """

    def __init__(
        self,
        size: int = 640,
        fill: FillByType = 114,
        transform: Callable[..., Any] | None = None,
        p: float = 0.5,
        *,
        device: Any = None,
    ) -> None:
        super().__init__(size, fill, transform, device=device)
        self.p = float(probability(p))

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        return branch(
            for_each_group(_check_four, groups, call),
            lambda group: group.stream.chance() < self.p,
            lambda is_mosaic, chosen: self._record_tiles(4 if is_mosaic else 1, chosen, call),
        )


def _check_four(group: Group) -> None:
    if not isinstance(group.tree, list | tuple) or len(group.tree) != 4:
        raise ValueError("Mosaic takes a list of four samples, so put it first in its pipeline and give it such lists")


def _steps_in(chain: Any) -> list[Any]:
    return [step for each in chain.transforms for step in _steps_in(each)] if type(chain) is Compose else [chain]


def _record_fours(container: Any, corners: list[list[Group]], call: Call) -> list[list[Group]]:
    """Sample by sample, since a container draws for all four tiles before any of its own steps does."""
    inner, results = copy(call), [list[Group]() for _ in corners]
    inner.failures, inner.counters = Failures(), None

    def record_four(four: Sequence[Group], first: Group) -> None:
        tiles = [tile.but(rows=np.array([corner])) for corner, tile in enumerate(four)]
        for own, tile in zip(results, record(container, tiles, inner), strict=True):
            own.append(tile.but(rows=first.rows))

    for four in aligned(list(map(singles, corners))):
        for_each_group(partial(record_four, four), [four[0]], call)
    call.has_users_code = inner.has_users_code
    return results
