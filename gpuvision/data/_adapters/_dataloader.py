"""A loader as a real `DataLoader`, for code that takes one apart and builds another from the parts.

The batch sampler's "indices" are calls that each give a whole batch, so any loader made of these parts gives ours.
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch.utils import data

from .._loader._index_views import Indices


class Samples(data.Dataset):
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __len__(self) -> int:
        return len(self.loader.source)

    def __getitem__(self, index: int) -> Any:
        return self.loader._builder.source[index]

    def __getitems__(self, take: Callable[[], Any]) -> Any:
        return take()


class _Steps:
    def __init__(self, sampler: Any, batch_size: int | None, drop_last: bool) -> None:
        """As a `BatchSampler`'s, since Lightning calls it. What it builds so, `DataLoader` throws away."""
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last

    @property
    def _loader(self) -> Any:
        return self.sampler._loader

    def _changes(self) -> dict[str, Any]:
        """Changes to the schedule, since gathering the ranks' results needs equal batches, with any fillers last."""
        schedule = self._loader._current_schedule()
        if schedule.world == 1 or schedule.equal_steps:
            return {}
        return {"equal_steps": True, "in_blocks": not self._loader._epochs.is_stream}

    def __len__(self) -> int:
        return self._loader._length(**self._changes())

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[Callable[[], Any]]:
        loader, changes, passes = self._loader, self._changes(), list[Any]()
        builder = loader._builder._replace(to=loader._builder.to or "torch")
        builder = builder._replace(keeps_size=True) if loader._current_schedule().world > 1 else builder

        def take(step: int) -> Any:
            if not passes:
                if step:  # Those before were skipped.
                    loader._place.next, loader._place.may_roll_over = (loader._place.next[0], step), False
                passes.append(loader._pass(builder, endless=False, **changes))
            return next(passes[0])

        return (partial(take, step) for step in itertools.count())


def _on_accelerators_device(batch: Any) -> Any:
    accelerate = sys.modules.get("accelerate")
    if accelerate is None or not accelerate.state.is_initialized():
        return batch
    return accelerate.utils.send_to_device(batch, accelerate.PartialState().device)


class DataLoader(data.DataLoader):
    _is_accelerate_prepared = True  # It is sharded already.
    use_stateful_dataloader = True  # Accelerate's `save_state` then keeps its place.

    def __init__(self, dataset: Samples, **_: Any) -> None:
        """Lightning builds another with a sampler of its own, which is not needed."""
        loader = self._gpuvision_loader = dataset.loader
        steps = _Steps(Indices(loader), loader.batch_size, loader.drop_last)
        super().__init__(dataset, batch_sampler=steps, collate_fn=_on_accelerators_device)
        self.set_epoch = loader.set_epoch
        self.state_dict, self.load_state_dict = loader.state_dict, loader.load_state_dict
