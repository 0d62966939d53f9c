"""The shapes of a recorded sample's results, for which no pixel is needed."""

from typing import Any

from .._record._group import Group
from .._record._host_targets import ON_HOST
from .._record._pending import Pending
from .._record._sample import unflatten
from ._call import Call
from ._collate import batch_form
from ._pieces import shape_of


def shapes_in(single: Group, call: Call) -> Any:
    """The sample, with a shape in place of each image and target."""

    def shape(leaf: Any) -> Any:
        if type(leaf) is Pending:
            return shape_of(leaf, batch_form(leaf.form, call.to, call.layout, stacked=False))
        return tuple(leaf.shape) if type(leaf) in ON_HOST else leaf

    if single.images is None:
        single.lift(required=False)
    return unflatten(list(map(shape, single.leaves)), single.structure)
