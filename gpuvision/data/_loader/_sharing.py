"""Checking that the ranks of a training run will share the data as their user expects."""

import warnings

from ..._base._errors import depth_of_caller
from ._indexed_epochs import IndexedEpochs
from ._order import Epochs, Schedule
from ._stream_epochs import StreamEpochs


def check_sharing(epochs: Epochs, schedule: Schedule, is_automatic: bool, started_ranks: int) -> None:
    """Warn if the ranks may get the same data, and raise if they cannot end an epoch together."""
    if epochs.ranks_must_agree(schedule) and started_ranks == 1:
        raise ValueError(
            "the ranks' shards may differ in size, and without torch.distributed or JAX they cannot agree on "
            "where an epoch ends; pass steps_per_epoch"
        )
    if not (is_automatic and started_ranks > 1 and schedule.place_among_all[1] > 1):
        return
    if isinstance(epochs, IndexedEpochs) and epochs.sampling and epochs.sampling.is_same_on_all_ranks():
        warnings.warn(
            "this sampler does not know of the ranks, so each may get the same data; use a DistributedSampler, "
            "or pass shard=(rank, world) to split what it gives, or shard=None if that is meant",
            stacklevel=depth_of_caller(),
        )
    if isinstance(epochs, StreamEpochs) and epochs.stream.may_split_itself:
        warnings.warn(
            "each rank reads this whole iterable and keeps its share, so it must give all of them the same "
            "samples; pass shard=(rank, world) if it does, or shard=None if it splits itself",
            stacklevel=depth_of_caller(),
        )
