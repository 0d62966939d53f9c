"""Working ahead on a stream of our own, and handing the result to the consumer's.

JAX's and TensorFlow's arrays need nothing here: they are already made on our own stream and handed over safely.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from .._internal import (
    HOST,
    Framework,
    Gpu,
    flatten,
    framework_named,
    framework_of,
    plain_array,
    unflatten,
    with_metadata,
)


class SideStream:
    def __init__(self, gpu: Gpu, to: str | None) -> None:
        self.gpu, self.queue = gpu, gpu.side_queue
        uses_torch = to == "torch" or (to is None and sys.modules.get("torch") is not None)
        self.torch = framework_named("torch") if uses_torch and not framework_named("torch").gpu_problem() else None

    def catch_up(self) -> None:
        """With the consumer, who may have just written arrays that the source holds."""
        for framework in filter(None, (framework_named("cupy"), self.torch)):
            self.queue.wait_for(framework.queue(self.gpu))

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with self.queue.active(), contextlib.nullcontext() if self.torch is None else self.torch.working_on(self.queue):
            yield

    def hand_over(self, batch: Any, ready: Any) -> Any:
        """On the consumer's thread. Its streams wait for `ready`, and no memory is reused while they may read it."""
        leaves, structure = flatten(batch)
        waiting: set[Framework] = set()
        for k, leaf in enumerate(leaves):
            framework = framework_of(array := plain_array(leaf))
            if framework is None or framework.name not in ("torch", "cupy") or framework.device_of(array) == HOST:
                continue
            if framework not in waiting:
                framework.queue(self.gpu).wait_until(ready)
                waiting.add(framework)
            if (safe := framework.adopt(array, self.gpu)) is not array:
                leaves[k] = safe if array is leaf else with_metadata(safe, type(leaf), vars(leaf))
        return unflatten(leaves, structure)
