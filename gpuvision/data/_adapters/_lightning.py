"""Following a Lightning `Trainer`. All that it tells a loader is an epoch's number, which is not enough to resume."""

import gc
import math
import sys
import warnings
import weakref
from typing import Any

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_trainers: "weakref.WeakSet[Any]" = weakref.WeakSet()


def is_imported() -> bool:
    return any(name in sys.modules for name in _PACKAGES)


def running_trainer() -> Any:
    """The `Trainer` that is at work, if any. Lightning keeps no list of them, so this asks the garbage collector."""

    def known() -> Any:
        return next(
            (trainer for trainer in _trainers if getattr(trainer, "state", None) and trainer.state.status == "running"),
            None,
        )

    if known() is None and is_imported():
        classes = [sys.modules[name].Trainer for name in _PACKAGES if name in sys.modules]
        for cls in classes:
            classes += cls.__subclasses__()
        _trainers.update(each for each in gc.get_referrers(*classes) if type(each) in classes)
    return known()


def data_parallel_shard(trainer: Any) -> tuple[int, int] | None:
    """The (rank, world size) that it would give a `DistributedSampler`."""
    given = trainer and trainer.distributed_sampler_kwargs
    return (given["rank"], given["num_replicas"]) if given else None


def start_epoch(trainer: Any, loader: Any, epoch: int) -> None:
    """Put the loader where `trainer` expects it, as that starts or resumes this epoch."""
    loop, schedule, shard = trainer.fit_loop, loader._current_schedule(), data_parallel_shard(trainer)
    if (
        loader._arguments.shard == "auto"
        and not loader._epochs.own_shard()
        and shard not in (None, schedule.place_among_all)
    ):
        _warn(f"this loader was built before Lightning grouped its ranks; pass shard={shard}")
    combined = loop._combined_loader
    stateful = [each for each in combined.flattened if hasattr(each, "load_state_dict")] if combined is not None else []
    places = [k for k, each in enumerate(stateful) if getattr(each, "_gpuvision_loader", each) is loader]
    if trainer.overfit_batches:
        loader.set_epoch(0)
    elif not (places and trainer.training):
        loader.set_epoch(epoch)
    else:
        if combined._mode == "max_size_cycle" and loader._has_length() and len(loader) < loop.max_batches < math.inf:
            _warn(
                "Lightning restarts this loader within an epoch, so later epochs repeat its batches exactly; "
                f"pass steps_per_epoch={loop.max_batches}"
            )
        # Asking for `estimated_stepping_batches` makes Lightning start its loaders early, and never load their states.
        unloaded = getattr(loop, "_combined_loader_states_to_load", ())
        if getattr(loop, "is_resuming", loop.restarting):
            _resume(loop, loader, epoch, unloaded[places[0]] if unloaded else None)
        else:
            loader.set_epoch(epoch)


def _resume(loop: Any, loader: Any, epoch: int, unloaded_state: Any) -> None:
    progress = loop.epoch_loop.batch_progress
    is_interrupted = progress.current.ready > progress.current.processed  # That batch will be trained on again.
    is_part_way = getattr(loop, "restarted_mid_epoch", True) and (is_interrupted or not progress.is_last_batch)
    if not loader._has_length():  # Lightning has taken a batch of it already.
        if is_part_way or unloaded_state:
            _warn("this resume gives other batches than the saved run would have; give the loader steps_per_epoch")
        loader.set_epoch(epoch)
        return
    if unloaded_state:
        loader.load_state_dict(unloaded_state)
    place = loader._place
    if not is_part_way or (state := place.loaded) is None:
        if not is_part_way and not progress.is_last_batch and 0 < progress.current.ready < loop.max_batches:
            _warn(
                "Lightning stopped in mid-epoch and then counted that epoch as done, so the rest of it is left out; "
                "resume from a checkpoint that was saved with every_n_train_steps"
            )
        loader.set_epoch(epoch)
        place.next = place.consumed = epoch, 0
        return
    step, is_cycled = state.step, loop._combined_loader._mode == "max_size_cycle"
    if is_interrupted and state.step and (is_cycled or state.step > progress.current.processed):
        step -= 1
        place.loaded = state._replace(ended=False, notes={k: v for k, v in state.notes.items() if k != "bookmark"})
    # The state's epoch is not Lightning's if the loader is cycled beside a longer one.
    loader.set_epoch(state.epoch)
    place.next = place.consumed = state.epoch, step


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
