"""Working ahead on a stream of our own, and handing the result to the consumer's.

JAX's and TensorFlow's arrays need nothing here: they are already made on our own stream and handed over safely.
"""

import contextlib
import enum
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from ..._record._pending import plain_array
from ..._record._sample import flatten, unflatten
from ...interop._framework import Framework, framework_named, framework_of
from ...interop._gpu import HOST, Gpu
from ...tv_tensors._wrappers import with_metadata


class SideStream:
    def __init__(self, gpu: Gpu, to: str | None) -> None:
        self.gpu, self.queue = gpu, gpu.side_queue
        uses_torch = to == "torch" or (to is None and sys.modules.get("torch") is not None)
        self.torch = framework_named("torch") if uses_torch and not framework_named("torch").gpu_problem() else None

    def catch_up(self) -> None:
        """With the consumer, who may have just written arrays that the source holds."""
        for framework in filter(None, (framework_named("cupy"), self.torch)):
            self.queue.wait_for(framework.queue(self.gpu))

    def run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Call `work` with our stream as the current one, of torch too."""
        with self.queue.active():
            if self.torch is None:
                return work(*arguments)
            with self.torch.working_on(self.queue):
                return work(*arguments)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """The same as a block, for a thread that stays on our stream."""
        with self.queue.active(), contextlib.nullcontext() if self.torch is None else self.torch.working_on(self.queue):
            yield

    def hand_over(self, batch: Any, ready: Any) -> Any:
        """On the consumer's thread. Its streams wait for `ready`, and no memory is reused while they may read it."""
        return self._adopted(batch, ready, set(), set())

    def _adopted(self, batch: Any, ready: Any, waiting: set[tuple[Framework, int]], seen: set[int]) -> Any:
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
            gpu = self.gpu if device == self.gpu.index else Gpu.get(device)
            if (framework, device) not in waiting:
                # Arrays that the source holds on another GPU were worked on there, in its default stream.
                framework.queue(gpu).wait_until(ready if gpu is self.gpu else gpu.foreign_queue(0).record())
                waiting.add((framework, device))
            if (safe := framework.adopt(array, gpu)) is not array:
                leaves[k] = safe if array is leaf else with_metadata(safe, type(leaf), vars(leaf))
        return unflatten(leaves, structure)


def _is_container(leaf: Any) -> bool:
    """Whether it is an object such as a user's `collate` puts arrays in."""
    is_plain_object = type(leaf) not in (str, int, float) and type(getattr(leaf, "__dict__", None)) is dict
    return is_plain_object and not callable(leaf) and not isinstance(leaf, types.ModuleType | enum.Enum)
