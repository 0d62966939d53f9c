"""Handing a transform only the images of a sample."""

from collections.abc import Callable, Sequence
from typing import Any

from ..._record._group import Group
from ..._record._regroup import branch
from ..._run._call import Call
from ..._run._splitting import join_versions, lifted
from ._container import _Container
from ._conversion import ToPILImage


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

    def _record(self, groups: list[Group], call: Call) -> list[Group]:
        def record_leaves(positions: tuple[int, ...], groups: list[Group]) -> list[Group]:
            # One position after the other, since a sample's images draw from one stream.
            results = [self._record_all([_only(group, i) for group in groups], call) for i in positions]
            return join_versions(lambda group, parts: _put_back(group, positions, parts), groups, results, call)

        unpacks, call.unpacks = call.unpacks, False
        groups = branch(
            lifted(groups, call, layout=self._input_layout), lambda group: (*(group.images or ()),), record_leaves
        )
        call.unpacks = unpacks
        return groups


def _only(group: Group, position: int) -> Group:
    """The samples that consist of this image alone."""
    return group.but(leaves=[group.leaves[position]], structure=None, images=[0], targets=())


def _put_back(group: Group, positions: Sequence[int], parts: Sequence[Group]) -> None:
    for i, part in zip(positions, parts, strict=True):
        if part.computed:  # Users' code has made real arrays, which must stay images.
            part.has_views = True
            part.lift(required=False)
        group.leaves[i] = part.tree
        group.is_traceable = group.is_traceable and part.is_traceable
    group.replace(group.tree)
