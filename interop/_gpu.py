"""The device seam: GPU memory, streams, events and launches, through CuPy."""

from __future__ import annotations

import contextlib
import ctypes
import math
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache, cached_property, lru_cache, partial
from typing import Any, ClassVar

import numpy as np

from ._driver import Driver, compile_error
from ._held import HeldMemory, Lease
from ._host_memory import address_of

# Devices are integers: a GPU's number, or this.
HOST = -1

OUT_OF_MEMORY_ADVICE = (
    "Use a smaller batch, or leave gpuvision more memory: JAX takes 75% of the GPU unless "
    "XLA_PYTHON_CLIENT_PREALLOCATE=false or XLA_PYTHON_CLIENT_MEM_FRACTION is set, and TensorFlow takes all of it "
    "unless TF_FORCE_GPU_ALLOW_GROWTH=true is set or tf.config.experimental.set_memory_growth is called."
)

_RELAXED_CAPTURE = 2
_NO_SWITCH = contextlib.nullcontext()


class _ThreadRole(threading.local):
    works_ahead = False  # whether it is a loader's, whose results go to a consumer on another stream


_thread = _ThreadRole()


def device_name(device: int) -> str:
    return "cpu" if device == HOST else f"cuda:{device}"


def current_gpu() -> int:
    return int(Driver.load().cuda.runtime.getDevice())


def size_class(length: int) -> int:
    """Rounded up to one of eight sizes in each octave, so that the next batch can reuse the memory pool's block."""
    step = 1 << max(length.bit_length() - 4, 0)
    return -(-length // step) * step


class HighWater:
    """Tells when memory that was needed once, for something huge, has long been idle."""

    LEAST_BYTES = 1 << 28

    def __init__(self, patience: int) -> None:
        self.patience, self.peak, self.idle = patience, 0, 0

    def should_shrink(self, size: int) -> bool:
        """Note a size that is asked for. True once the last `patience` sizes were all far below the peak."""
        self.peak = max(self.peak, size)
        self.idle = self.idle + 1 if self.peak >= self.LEAST_BYTES and 4 * size < self.peak else 0
        if self.idle < self.patience:
            return False
        self.peak, self.idle = size, 0
        return True


class Gpu:
    """One GPU: its compiled kernels, our own stream on it, and the memory that must outlive queued work."""

    instances: ClassVar[dict[int, Gpu]] = {}

    @classmethod
    def get(cls, index: int) -> Gpu:
        if index not in cls.instances or Driver.problem:
            cupy = Driver.load()
            count = cupy.cuda.runtime.getDeviceCount()
            if index >= count:
                raise RuntimeError(f"there is no GPU cuda:{index}: this process sees {count}")
            cls.instances.setdefault(index, cls(cupy, index))
        return cls.instances[index]

    def __init__(self, cupy: Any, index: int) -> None:
        self.cupy = cupy
        self.index = index
        with ThreadPoolExecutor(1) as thread:  # The caller's own device must not change.
            self.context = thread.submit(self._open).result()
        self.pool, self.pinned_pool = cupy.cuda.MemoryPool(), cupy.cuda.PinnedMemoryPool()  # not the user's
        self.own_queue = self.new_queue()
        # The queue of a stream that another library owns, by its handle.
        self.foreign_queue = lru_cache(maxsize=256)(self._wrap_stream)
        self.function = cache(self._compile)  # a kernel, by its source, name and options
        self._modules: dict[str, Any] = {}
        self.held = HeldMemory()
        self.high_water = HighWater(patience=256)
        self.checks: dict[tuple[Any, ...], Any] = {}  # what was tried on it once, and the problem found or None

    def _open(self) -> int:
        self.cupy.cuda.runtime.setDevice(self.index)
        self.cupy.cuda.runtime.free(0)  # The customary way to have the context made.
        return int(self.cupy.cuda.driver.ctxGetCurrent())

    def current(self) -> AbstractContextManager[None]:
        """Make it this thread's device. CuPy's own block would, on leaving, open a context on the one before."""
        return _NO_SWITCH if self.cupy.cuda.driver.ctxGetCurrent() == self.context else _Switch(self)

    def start_thread(self) -> None:
        """For a loader's thread: it stays on this GPU, and its calls do not end another thread's graph capture."""
        _thread.works_ahead = True
        self.cupy.cuda.runtime.setDevice(self.index)
        Driver.library().cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_RELAXED_CAPTURE)))

    @property
    def name(self) -> str:
        return str(self.cupy.cuda.runtime.getDeviceProperties(self.index)["name"].decode())

    @cached_property
    def side_queue(self) -> Queue:
        """Where loaders work ahead of their consumers. It lasts, since allocators keep their blocks by stream."""
        return self.new_queue()

    @cached_property
    def decode_queues(self) -> deque[Queue]:
        return deque([self.new_queue(), self.new_queue()])

    def next_decode_queue(self) -> Queue | None:
        """A loader's batches are decoded on two streams in turn, so that one slow file does not leave the GPU idle."""
        if not _thread.works_ahead:
            return None
        self.decode_queues.rotate()
        return self.decode_queues[0]

    def free_unused_blocks(self) -> None:
        with self.current():
            self.pool.free_all_blocks()
            self.pinned_pool.free_all_blocks()

    def free_bytes(self) -> int:
        with self.current():
            return int(self.cupy.cuda.runtime.memGetInfo()[0])

    def malloc(self, size: int) -> Any:
        """Memory from our pool, for the current stream."""
        if max(size, self.high_water.peak) >= HighWater.LEAST_BYTES and self.high_water.should_shrink(size):
            self.free_unused_blocks()
        try:
            return self.pool.malloc(size)
        except MemoryError:
            self.make_room()
        try:
            return self.pool.malloc(size)
        except MemoryError as error:
            raise MemoryError(f"{device_name(self.index)}: {error} {OUT_OF_MEMORY_ADVICE}") from error

    def make_room(self) -> None:
        """Give back to CUDA all that we, CuPy and torch keep only for later use. It waits for the whole device."""
        self.release()
        self.free_unused_blocks()
        with self.current():
            self.cupy.get_default_memory_pool().free_all_blocks()
            if (torch := sys.modules.get("torch")) is not None:
                torch.cuda.empty_cache()

    def pinned(self, size: int) -> np.ndarray:
        """Host bytes that can be copied to and from the GPU while the host goes on."""
        with self.current():
            return np.frombuffer(self.pinned_pool.malloc(max(size, 1)), np.uint8, size)

    def new_queue(self) -> Queue:
        with self.current():
            return Queue(self, self.cupy.cuda.Stream(non_blocking=True))

    def current_queue(self) -> Queue:
        """CuPy's current stream."""
        return Queue(self, self.cupy.cuda.get_current_stream(self.index))

    def _wrap_stream(self, handle: int) -> Queue:
        streams = self.cupy.cuda.Stream
        with self.current():
            return Queue(self, streams.from_external(_StreamHandle(handle)) if handle else streams.null)

    def _compile(self, source: str, name: str, options: tuple[str, ...]) -> Any:
        with self.current():
            if source not in self._modules:
                self._modules[source] = self.cupy.RawModule(code=source, options=options)
            try:
                return self._modules[source].get_function(name)
            except MemoryError:
                raise
            except Exception as error:  # CuPy's compiler errors have no other base.
                raise compile_error(error, name, self.index) from error

    def lend(self, array: Any) -> Any:
        """The same memory, safe to hand to a framework whose streams we cannot see.

        Allocators reuse a block as soon as it is dropped, though the consumer's queued kernels may not have read it
        yet. So when the consumer lets go, the block goes into quarantine instead.
        """
        if self.held.is_quarantine_full():
            self.release()
        return self.leased(array, self.held.for_quarantine.append)

    def leased(self, array: Any, give_back: Callable[[Any], object]) -> Any:
        """A view of `array`. Once nobody uses the view, `give_back` is called with `array`, on any thread."""
        return self.array_at(array.data.ptr, array.shape, array.strides, array.dtype, Lease(array, give_back))

    def array_at(self, address: int, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype, owner: Any) -> Any:
        """A CuPy array over memory that `owner` keeps alive."""
        before, after = 0, 0
        if all(shape):
            after = dtype.itemsize
            for size, stride in zip(shape, strides, strict=True):
                before, after = before - (size - 1) * min(stride, 0), after + (size - 1) * max(stride, 0)
        memory = self.cupy.cuda.UnownedMemory(address - before, before + after, owner, self.index)
        return self.cupy.ndarray(shape, dtype, self.cupy.cuda.MemoryPointer(memory, before), tuple(strides))

    def release(self) -> None:
        """Wait for the whole device, then let go of all that was kept for its sake."""
        self.held.release_after(self.synchronize)

    def synchronize(self) -> None:
        with self.current():
            self.cupy.cuda.runtime.deviceSynchronize()


class Queue:
    """A stream of one GPU. Allocate, copy and launch inside `with queue.active():`.

    Its other methods need only that its GPU is current, since the null stream and new events are the current GPU's.
    """

    def __init__(self, gpu: Gpu, stream: Any, allocate: Callable[[int], Any] | None = None) -> None:
        self.gpu = gpu
        self.stream = stream
        self.handle = int(stream.ptr)
        self.allocate = allocate or gpu.malloc  # It takes a size in bytes, and gives a `MemoryPointer`.

    def active(self) -> AbstractContextManager[None]:
        """Make its GPU and its stream current. Inside another such block, this costs next to nothing."""
        gpu, cuda = self.gpu, self.gpu.cupy.cuda
        if cuda.driver.ctxGetCurrent() == gpu.context and cuda.get_current_stream(gpu.index).ptr == self.handle:
            return _NO_SWITCH
        return _Switch(gpu, self.stream)

    def is_capturing(self) -> bool:
        """Whether its work would now go into a CUDA graph, or would end the capture of one."""
        try:
            return bool(self.stream.is_capturing())
        except RuntimeError:  # CUDA's answer for the null stream, while a stream that it waits for is captured.
            return True

    def refuse_capture(self, advice: str) -> None:
        if self.handle and self.stream.is_capturing():
            raise RuntimeError(f"a CUDA graph is being captured, and this call cannot be part of one; {advice}")

    def empty(self, shape: Sequence[int], dtype: Any = np.uint8) -> Any:
        return self.gpu.cupy.ndarray(shape, dtype, self.allocate(math.prod(shape) * np.dtype(dtype).itemsize))

    def zeros(self, shape: Sequence[int]) -> Any:
        array = self.empty(shape)
        array.data.memset_async(0, array.nbytes, self.stream)
        return array

    def staging(self, shape: Sequence[int], dtype: Any = np.uint8) -> np.ndarray:
        """Pinned host memory to fill and then `upload`."""
        self.refuse_capture("transform outside the capture, and copy the result into the graph's input")
        memory = self.gpu.pinned_pool.malloc(math.prod(shape) * np.dtype(dtype).itemsize or 1)
        return np.ndarray(shape, dtype, memory)

    def upload(self, staged: np.ndarray, target: Any = None) -> Any:
        """Start copying pinned memory to the GPU, by default into a new array. The host does not wait."""
        array = self.empty(staged.shape, staged.dtype) if target is None else target
        if staged.size:
            self.send(staged, array.data)
            self.hold(staged)
        return array

    def send(self, staged: np.ndarray, pointer: Any) -> None:
        """Start copying pinned memory to a `MemoryPointer`. The caller must then `hold` that memory."""
        pointer.copy_from_host_async(address_of(staged), staged.nbytes, self.stream)

    def download(self, array: Any) -> np.ndarray:
        return array.get(stream=self.stream)

    def start_download(self, array: Any, held: object = None) -> Callable[[], np.ndarray]:
        """Queue a copy to the host, and `hold` `held`. The function returned sleeps until it is done, and gives it."""
        staged = self.staging(array.shape, array.dtype)
        array.get(stream=self.stream, out=staged, blocking=False)
        done = self.stream.record(self.gpu.cupy.cuda.Event(block=True, disable_timing=True))
        self.gpu.held.until(self.handle, done, (staged, held))

        def wait() -> np.ndarray:
            done.synchronize()
            return staged

        return wait

    def launch(self, function: Any, blocks: int, threads: int, arguments: tuple[Any, ...]) -> None:
        function((blocks,), (threads,), arguments)

    def record(self) -> Any:
        """An event that happens when all that is queued so far has run."""
        return self.stream.record(self.gpu.cupy.cuda.Event(disable_timing=True))

    def wait_for(self, other: Queue) -> None:
        """Order later work on this stream after all that `other` has queued."""
        if other.gpu is not self.gpu:
            with other.gpu.current():
                event = other.record()
            self.stream.wait_event(event)
        elif other.handle != self.handle:
            self.stream.wait_event(other.record())

    def hold(self, objects: object) -> None:
        """Keep `objects` alive until all that is queued so far has run. The queue must be active."""
        self.gpu.held.until(self.handle, self.stream.record(self.gpu.cupy.cuda.Event(disable_timing=True)), objects)

    def borrow(self, array: Any, owner: Queue | None = None) -> Any:
        """The same memory, for work on this stream: once dropped, it is not reused before that work has run.

        Args:
            array: a CuPy array.
            owner: the stream on which its allocator will reuse it, if that is known and may wait for this one.
        """
        if not array.size:
            return array
        if _thread.works_ahead:  # The stream that will read it in the end is not known yet.
            return self.gpu.lend(array)
        if owner is not None and owner.handle == self.handle:
            return array
        return self.gpu.leased(array, partial(self._give_back, owner))

    def _give_back(self, owner: Queue | None, array: Any, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        gpu = self.gpu
        if is_exiting() or Driver.problem or gpu.instances.get(gpu.index) is not gpu:
            return  # CUDA is gone, as after a fork.
        with gpu.current():
            if self.is_capturing() or (owner is not None and owner.is_capturing()):
                gpu.held.for_quarantine.append(array)
            elif owner is None:
                gpu.held.for_event.append((self.handle, self.record(), array))
            else:
                owner.wait_for(self)


class _Switch:
    """A block in which a GPU, and perhaps one of its streams, is this thread's current one."""

    def __init__(self, gpu: Gpu, stream: Any = None) -> None:
        self._gpu, self._stream = gpu, stream

    def __enter__(self) -> None:
        cuda = self._gpu.cupy.cuda
        self._outer_context = cuda.driver.ctxGetCurrent()
        if self._outer_context != self._gpu.context:
            cuda.driver.ctxSetCurrent(self._gpu.context)
        if self._stream is not None:
            self._outer_stream = cuda.get_current_stream(self._gpu.index)
            self._stream.__enter__()

    def __exit__(self, *error: object) -> None:
        try:
            if self._stream is not None:
                self._stream.__exit__(*error)
                self._outer_stream.use()  # CuPy goes back to the last block's stream, not to one that `use` chose.
        finally:
            if self._outer_context != self._gpu.context:
                self._gpu.cupy.cuda.driver.ctxSetCurrent(self._outer_context)


class _StreamHandle:
    def __init__(self, handle: int) -> None:
        self.handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle
