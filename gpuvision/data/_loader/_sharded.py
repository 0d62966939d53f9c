"""Making a batch shard by shard, and joining the shards into global JAX arrays."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from ..._run._source_map import Geometry
from ...interop._framework import framework_of
from ...interop._gpu import Gpu


class ShardRows(NamedTuple):
    """Rows of this process's batch, and the devices that each hold them."""

    rows: slice
    devices: list[Any]

    @property
    def device(self) -> str:
        first = self.devices[0]
        is_cuda = first.platform in ("gpu", "cuda") and "cuda" in first.client.platform_version.lower()
        return f"cuda:{first.local_hardware_id}" if is_cuda else "cpu"


class Sharded:
    def __init__(self, sharding: Any, batch_size: int) -> None:
        if isinstance(sharding, jax.sharding.NamedSharding):
            if any(axis is not None for axis in sharding.spec[1:]):
                raise ValueError(f"sharding may split only the first axis, got {sharding.spec}")
            sharding = jax.sharding.NamedSharding(sharding.mesh, jax.sharding.PartitionSpec(*sharding.spec[:1]))
        self.sharding, self.rows = sharding, batch_size * len({device.process_index for device in sharding.device_set})
        try:
            (size,) = sharding.shard_shape((self.rows,))
        except ValueError as error:
            raise ValueError(f"{self.rows} rows do not divide among the devices; change batch_size") from error
        holders: dict[int, list[Any]] = {}
        for device, (rows,) in sharding.addressable_devices_indices_map((self.rows,)).items():
            holders.setdefault(rows.start or 0, []).append(device)
        if len(holders) * size != batch_size:
            raise ValueError("each process must hold rows of its own; split the first axis across all the processes")
        self.parts = [
            ShardRows(slice(k * size, (k + 1) * size), holders[start]) for k, start in enumerate(sorted(holders))
        ]

    def first_gpu(self) -> Gpu | None:
        first = self.parts[0]
        return None if first.device == "cpu" else Gpu.get(first.devices[0].local_hardware_id)

    def join(self, batches: Sequence[Any]) -> Any:
        def joined(*leaves: Any) -> Any:
            if isinstance(leaves[0], Geometry):
                fields = map(attrgetter("matrices", "sizes", "source_sizes"), leaves)
                return Geometry(*map(np.concatenate, zip(*fields, strict=True)))
            if isinstance(leaves[0], list):
                return [entry for leaf in leaves for entry in leaf]
            if len({leaf.shape for leaf in leaves}) > 1:
                raise ValueError("the shards came out in different shapes; give Padded a size and max_boxes")
            shards = [
                jax.device_put(leaf, d) for leaf, part in zip(leaves, self.parts, strict=True) for d in part.devices
            ]
            return jax.make_array_from_single_device_arrays((self.rows, *leaves[0].shape[1:]), self.sharding, shards)

        return jax.tree.map(joined, *batches, is_leaf=_is_metadata)


def _is_metadata(node: Any) -> bool:
    """Whether it is what stacking makes of strings and the like."""
    return isinstance(node, list) and not any(
        framework_of(each) or isinstance(each, list | tuple | dict) for each in node
    )
