"""Working ahead on a stream of our own, and handing the result to the consumer's.

JAX's and TensorFlow's arrays need nothing here: they are already made on our own stream and handed over safely.
"""

import enum
import sys
import types
from typing import Any

from ..._record._pending import plain_array
from ..._record._sample import flatten, unflatten
from ...interop._framework import Framework, framework_named, framework_of
from ...interop._gpu import HOST, Gpu, Queue
from ...tv_tensors._wrappers import with_metadata


class SideStream:
    def __init__(self, gpu: Gpu, to: str | None) -> None:
        self.gpu, self.queue = gpu, gpu.side_queue
        uses_torch = to == "torch" or (to is None and sys.modules.get("torch") is not None)
        self.torch = framework_named("torch") if uses_torch and not framework_named("torch").gpu_problem() else None

    def catch_up(self) -> None:
        """With the consumer, who may have just written arrays that the source holds."""
        with self.gpu.current():
            for framework in filter(None, (framework_named("cupy"), self.torch)):
                self.queue.wait_for(framework.queue(self.gpu))

    def start_thread(self) -> None:
        """Make our stream this thread's current one, in torch too. To enter it for each batch would cost far more."""
        self.gpu.start_thread()
        self.queue.stream.use()
        if self.torch is not None:
            self.torch.use_queue(self.queue)

    def hand_over(self, batch: Any, ready: Any) -> Any:
        """On the consumer's thread. Its streams wait for `ready`, and no memory is reused while they may read it."""
        return self._adopted(batch, ready, {}, set())

    def _adopted(self, batch: Any, ready: Any, waiting: dict[tuple[Framework, int], Queue], seen: set[int]) -> Any:
        """`waiting` has the consumer's queues that already wait, by framework and device."""
        leaves, structure = flatten(batch)
        for k, leaf in enumerate(leaves):
            framework = framework_of(array := plain_array(leaf))
            if framework is None and _is_container(leaf) and id(leaf) not in seen:
                seen.add(id(leaf))
                vars(leaf).update(self._adopted(vars(leaf), ready, waiting, seen))
            if framework is None or framework.name not in ("torch", "cupy"):
                continue
            if (device := framework.device_of(array)) == HOST:
                continue
            if (queue := waiting.get((framework, device))) is None:
                gpu = self.gpu if device == self.gpu.index else Gpu.get(device)
                queue = waiting[framework, device] = framework.queue(gpu)
                with gpu.current():  # Arrays on another GPU were worked on there, in its default stream.
                    queue.stream.wait_event(ready if gpu is self.gpu else gpu.foreign_queue(0).record())
            if (safe := framework.adopt(array, queue)) is not array:
                leaves[k] = safe if array is leaf else with_metadata(safe, type(leaf), vars(leaf))
        return unflatten(leaves, structure)


def _is_container(leaf: Any) -> bool:
    """Whether it is an object such as a user's `collate` puts arrays in."""
    is_plain_object = type(leaf) not in (str, int, float) and type(getattr(leaf, "__dict__", None)) is dict
    return is_plain_object and not callable(leaf) and not isinstance(leaf, types.ModuleType | enum.Enum)
