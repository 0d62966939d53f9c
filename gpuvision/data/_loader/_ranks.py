"""The other processes of a training run: who they are, and agreeing with them."""

import math
import operator
import sys
import weakref
from typing import Any

import numpy as np

from .._adapters import _lightning

_groups: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


def _torch_distributed() -> Any:
    distributed = sys.modules.get("torch.distributed")
    is_started = distributed is not None and distributed.is_available() and distributed.is_initialized()
    return distributed if is_started else None


def detected_shard() -> tuple[int, int]:
    """This process's rank and their number, from torch.distributed or JAX, whichever has been started."""
    if (distributed := _torch_distributed()) is not None:
        return distributed.get_rank(), distributed.get_world_size()
    jax = sys.modules.get("jax")
    if jax is not None and getattr(jax.distributed, "is_initialized", lambda: True)():
        return jax.process_index(), jax.process_count()
    return 0, 1


def data_parallel_shard() -> tuple[int, int]:
    """As `detected_shard`, but the ranks of one tensor- or context-parallel group count as one."""
    rank, world = detected_shard()
    if world == 1:
        return rank, world
    state = getattr(sys.modules.get("accelerate.state"), "AcceleratorState", None)
    if state is not None and (mesh := state._shared_state.get("device_mesh")) is not None:
        group = math.prod(mesh[name].size() for name in ("tp", "cp") if name in mesh.mesh_dim_names)
        return rank // group, world // group
    return _lightning.data_parallel_shard(_lightning.running_trainer()) or (rank, world)


def from_every_rank(number: int) -> list[int]:
    """Each one's number, which has up to 64 bits. They must all call it."""
    halves = np.array([number % 2**64], np.uint64).view(np.int32)  # JAX would cut 64 bits to 32.
    if (distributed := _torch_distributed()) is None:
        from jax.experimental import multihost_utils

        gathered = np.array(multihost_utils.process_allgather(halves))
    else:
        torch, everyone = sys.modules["torch"], distributed.group.WORLD
        if everyone not in _groups:  # On the CPU, so that it never waits for a GPU's queue.
            _groups[everyone] = distributed.new_group(backend="gloo")
        parts = [torch.from_numpy(halves.copy()) for _ in range(distributed.get_world_size())]
        distributed.all_gather(parts, torch.from_numpy(halves), _groups[everyone])
        gathered = np.stack([part.numpy() for part in parts])
    return gathered.view(np.uint64).ravel().tolist()


def shards_for(shard: Any, own_shard: tuple[int, int] | None) -> tuple[int, int, tuple[int, int]]:
    """Our rank and world, and those by which a sampler or the source has already cut the data, its `own_shard`."""
    if isinstance(shard, str) and shard == "auto":
        # An own shard only keeps the ranks from repeating each other's draws.
        return (*data_parallel_shard(), (0, 1)) if own_shard is None else (0, 1, own_shard)
    if shard is None:
        return 0, 1, (0, 1)
    is_pair = isinstance(shard, tuple | list) and len(shard) == 2
    if not is_pair or not 0 <= operator.index(shard[0]) < operator.index(shard[1]):
        raise ValueError(f"shard must be (rank, world) with 0 <= rank < world, None or 'auto'; got {shard!r}")
    return int(shard[0]), int(shard[1]), (0, 1)
