"""The part of CuPy that gpuvision calls, on the recording device. A test holds its signatures to CuPy's own."""

import contextlib
import ctypes
import math
import re
import weakref
from types import SimpleNamespace

import numpy as np

from gpuvision.raw_kernels._table import ROW

from . import machine
from .build import build
from .machine import Fault, History, Timeline, merge

_FIRST_CONTEXT = 4096


def _stack(name):
    return vars(machine.current.local).setdefault(name, [])


def ctxGetCurrent():
    return getattr(machine.current.local, "context", 0)


def ctxSetCurrent(ctx):
    machine.current.local.context = ctx


def getDevice():
    return max(ctxGetCurrent() - _FIRST_CONTEXT, 0)


def setDevice(device):
    """As since CUDA 12, it opens the device's context."""
    machine.current.open_context(device)
    ctxSetCurrent(_FIRST_CONTEXT + device)


def free(ptr):
    """Like every call that does some work, it gives a thread that has no context the one of device 0."""
    setDevice(getDevice())


def cuThreadExchangeStreamCaptureMode(mode):
    machine.current.local.is_relaxed = mode._obj.value == 2
    return 0


def getDeviceCount():
    return machine.current.devices


def getDeviceProperties(device):
    major, minor = machine.current.compute_capability
    return {"name": b"emulated GPU", "major": major, "minor": minor}


def memGetInfo():
    free(0)
    total = machine.current.memory_limit or 1 << 40
    return total - machine.current.bytes_in_use() - machine.current.cached_by_frameworks, total


def pointerGetAttributes(ptr):
    return SimpleNamespace(device=machine.current.history_at(ptr).timeline.device)


def deviceSynchronize():
    machine.current.device_syncs += 1
    if machine.current.capturing is not None:
        machine.current.faults.append("the device was synchronized during a capture")
    machine.current.wait_on_host(*(timeline.clock for timeline in machine.current.timelines))


class Device:
    def __init__(self, device=None):
        self.id = getDevice() if device is None else device

    def __enter__(self):
        _stack("devices").append(getDevice())
        setDevice(self.id)

    def __exit__(self, *error):
        setDevice(_stack("devices").pop())


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        free(0)
        self.clock, self.device = {}, getDevice()

    @property
    def done(self):
        machine.current.unsafe_call()
        return all(machine.current.host.get(stream, 0) >= time for stream, time in self.clock.items())

    def synchronize(self):
        machine.current.wait_on_host(self.clock)


def get_elapsed_time(start_event, end_event):
    """Emulation says nothing about speed, so each operation takes a millisecond."""
    assert end_event.done
    return float(sum(end_event.clock.values()) - sum(start_event.clock.values()))


def _streams_of(device):
    """The current stream, and then those of the open blocks."""
    return vars(machine.current.local).setdefault(("streams", device), [Stream.null, Stream.null])


class Stream:
    """The null stream belongs to no device: each call takes it for the current device's."""

    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        self._timeline, self.ptr, self.device_id = None, 0, -1
        if not null:
            free(0)
            self._timeline, self.device_id = Timeline(machine.current), getDevice()
            self.ptr, self._timeline.device = self._timeline.handle, getDevice()

    @property
    def timeline(self):
        return self._timeline or machine.current.default_timeline(getDevice())

    @classmethod
    def from_external(cls, obj):
        version, handle = obj.__cuda_stream__()
        assert version == 0
        return stream_with_handle(handle)

    def use(self):
        assert self.device_id in (-1, getDevice()), "a stream was made current on another device"
        _streams_of(getDevice())[0] = self
        return self

    def __enter__(self):
        _streams_of(getDevice()).append(self.use())
        _stack("entered").append(getDevice())
        return self

    def __exit__(self, *error):
        streams = _streams_of(_stack("entered").pop())
        streams.pop()
        streams[0] = streams[-1]  # What `use` chose before the block is forgotten.

    def record(self, event=None):
        event = event or Event()
        assert event.device == self.timeline.device, "an event was recorded on another device's stream"
        event.clock = dict(self.timeline.known())
        return event

    def wait_event(self, event):
        free(0)
        merge(self.timeline.clock, event.clock)

    def is_capturing(self):
        return machine.current.capturing is self.timeline


Stream.null = Stream(null=True)


def stream_with_handle(handle):
    if handle in (0, 1, None):
        return Stream.null
    stream = Stream(null=True)
    (stream._timeline,) = [timeline for timeline in machine.current.timelines if timeline.handle == handle]
    stream.ptr = handle
    return stream


def get_current_stream(device_id=-1):
    return _streams_of(getDevice() if device_id < 0 else device_id)[0]


class MemoryPool:
    def __init__(self, allocator=None):
        pass

    def malloc(self, size):
        free(0)
        machine.current.unsafe_call()  # It may have to grow.
        return new_memory(size)

    def free_all_blocks(self, stream=None):
        machine.current.launches.append("the user's pool was emptied" if self is _DEFAULT_POOL else "free_all_blocks")


class PinnedMemoryPool(MemoryPool):
    def malloc(self, size):
        free(0)
        machine.current.unsafe_call()
        memory = np.full(size, machine.POISON, np.uint8)
        history = machine.current.pinned[memory.ctypes.data] = History(memory.ctypes.data, size, None)
        weakref.finalize(memory, machine.current.free_pinned, history).atexit = False
        return memory

    def free_all_blocks(self):
        pass


_DEFAULT_POOL = MemoryPool()


def get_default_memory_pool():
    return _DEFAULT_POOL


def new_memory(size):
    block = machine.current.allocate(size, get_current_stream().timeline) if size else None
    return MemoryPointer(SimpleNamespace(ptr=block.address if size else 0, owner=block, device_id=getDevice()), 0)


@contextlib.contextmanager
def using_allocator(allocator=None):
    _stack("allocators").append(allocator)
    try:
        yield
    finally:
        _stack("allocators").pop()


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        if ptr:
            history = machine.current.history_at(ptr)
            assert ptr + size <= history.address + history.size
        if device_id < 0:
            free(0)
            device_id = pointerGetAttributes(ptr).device
        self.ptr, self.owner, self.device_id = ptr, owner, device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        assert type(offset) is int
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def copy_from_host_async(self, mem, size, stream=None):
        state = machine.current
        pinned, history = state.history_at(mem, state.pinned), state.history_at(self.ptr)
        assert mem + size <= pinned.address + pinned.size and self.ptr + size <= history.address + history.size
        state.access((stream or get_current_stream()).timeline, [pinned], [history])
        state.uploads.append(size)
        ctypes.memmove(self.ptr, mem, size)

    def memset_async(self, value, size, stream=None):
        history = machine.current.history_at(self.ptr)
        assert self.ptr + size <= history.address + history.size
        machine.current.access((stream or get_current_stream()).timeline, writes=[history])
        ctypes.memset(self.ptr, value, size)


class Capsule:
    """What `__dlpack__` returns."""

    def __init__(self, array):
        self.array = array


class ndarray:
    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        dtype = np.dtype(dtype)
        if memptr is None:
            memptr = (_stack("allocators") or [_DEFAULT_POOL.malloc])[-1](math.prod(shape) * dtype.itemsize)
        interface = {"shape": tuple(shape), "typestr": f"V{dtype.itemsize}", "strides": strides, "version": 3}
        exporter = SimpleNamespace(__array_interface__={**interface, "data": (memptr.ptr or 64, False)})
        self.host = np.asarray(exporter).view(dtype)  # The emulated memory itself, with no ordering recorded.
        self.data, self.device = memptr, Device(memptr.mem.device_id)
        for name in ("shape", "strides", "dtype", "size", "nbytes", "ndim", "flags"):
            setattr(self, name, getattr(self.host, name))

    @property
    def histories(self):
        return [machine.current.history_at(self.data.ptr)] if self.size else []

    def _viewing(self, view):
        pointer = MemoryPointer(self.data.mem, view.ctypes.data - self.data.mem.ptr if view.size else 0)
        return ndarray(view.shape, view.dtype, pointer, view.strides)

    def __getitem__(self, index):
        return self._viewing(self.host[(*index, ...) if type(index) is tuple and ... not in index else index])

    def __len__(self):
        return self.shape[0]

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array cannot be read on the host")

    def view(self, dtype=None, type=None):
        return self._viewing(self.host.view(dtype))

    def transpose(self, *axes):
        return self._viewing(self.host.transpose(*axes))

    def reshape(self, *shape, order="C"):
        reshaped = self.host.reshape(*shape) if self.flags.c_contiguous else self.copy().reshape(*shape)
        return reshaped if isinstance(reshaped, ndarray) else self._viewing(reshaped)

    def __setitem__(self, index, values):
        machine.current.access(get_current_stream().timeline, getattr(values, "histories", ()), self.histories)
        self.host[index] = getattr(values, "host", values)

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        if not copy and self.dtype == dtype:
            return self
        result = ndarray(self.shape, dtype)
        machine.current.access(get_current_stream().timeline, self.histories, result.histories)
        result.host[...] = self.host
        return result

    def copy(self, order="C"):
        return self.astype(self.dtype)

    def min(self, axis=None, out=None, keepdims=False):
        return self.get().min()

    def max(self, axis=None, out=None, keepdims=False):
        return self.get().max()

    def get(self, stream=None, order="C", out=None, blocking=True):
        timeline = (stream or get_current_stream(self.device.id))._timeline
        timeline = timeline or machine.current.default_timeline(self.device.id)
        if blocking:
            machine.current.access(timeline, self.histories)
            machine.current.wait_on_host(timeline.clock)
            return self.host.copy()
        assert (out.shape, out.dtype) == (self.shape, self.dtype) and self.flags.c_contiguous
        machine.current.copy_later(timeline, self.histories, self.host.copy(), out)
        return out

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if stream != -1:
            stream_with_handle(stream).wait_event(get_current_stream().record())
        return Capsule(self)

    def __dlpack_device__(self):
        return 2, self.device.id


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype)


def _computed_by(function):
    """A kernel of CuPy's own. It takes device arrays and numbers, and NumPy does its work."""

    def call(*arguments, **options):
        reads = []

        def on_host(value):
            assert not isinstance(value, np.ndarray), "CuPy refuses host arrays"
            assert not isinstance(value, ndarray) or value.device.id == getDevice(), "the array is on another device"
            reads.extend(getattr(value, "histories", ()))
            return [on_host(each) for each in value] if isinstance(value, list) else getattr(value, "host", value)

        values = np.asarray(function(*map(on_host, arguments), **options))
        result = ndarray(values.shape, values.dtype)
        machine.current.access(get_current_stream().timeline, reads, result.histories)
        result.host[...] = values
        return result

    return call


LIKE_NUMPYS = [
    "amax",
    "any",
    "arange",
    "arctan",
    "arctan2",
    "clip",
    "concatenate",
    "cos",
    "exp",
    "flatnonzero",
    "log",
    "logaddexp",
    "maximum",
    "minimum",
    "round",
    "sin",
    "sqrt",
    "stack",
    "take_along_axis",
    "where",
    "zeros_like",
]
globals().update({name: _computed_by(getattr(np, name)) for name in LIKE_NUMPYS})
_matmul = _computed_by(np.matmul)


def matmul(x1, x2):
    if not machine.current.has_cublas:
        raise ImportError("libcublas.so.12: cannot open shared object file: No such file or directory")
    return _matmul(x1, x2)


ndarray.__matmul__ = matmul
for _name in [
    "add",
    "radd",
    "sub",
    "rsub",
    "mul",
    "rmul",
    "floordiv",
    "truediv",
    "rtruediv",
    "pow",
    "neg",
    "and",
    "gt",
    "ge",
    "lt",
    "le",
    "eq",
    "ne",
]:
    setattr(ndarray, f"__{_name}__", _computed_by(getattr(np.ndarray, f"__{_name}__")))


def ascontiguousarray(a, dtype=None):
    return a if a.flags.c_contiguous else a.copy()


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    interface = getattr(a, "__cuda_array_interface__", None)
    if interface is not None:
        if interface["version"] > 2:  # Earlier versions name no stream, and order nothing.
            machine.current.wait_on_host(stream_with_handle(interface.get("stream")).timeline.clock)
        pointer = MemoryPointer(UnownedMemory(interface["data"][0], 0, a), 0)
        array = ndarray(interface["shape"], interface["typestr"], pointer, interface.get("strides"))
        return array if array.device.id == getDevice() else array.copy()
    result = ndarray(a.shape, a.dtype)
    machine.current.access(get_current_stream().timeline, writes=result.histories)
    result.host[...] = a
    return result


def from_dlpack(array, *, device=None, copy=None):
    capsule = array if isinstance(array, Capsule) else array.__dlpack__(stream=get_current_stream().ptr or 1)
    return capsule.array[...]


class CompileException(Exception):
    pass


class RawModule:
    def __init__(self, code=None, *, path=None, options=()):
        assert "--fmad=false" in options, "the emulator never contracts, so the GPU must not either"
        self.code = code

    def get_function(self, name):
        state = machine.current
        if state.nvrtc_version >= (13, 0) and state.compute_capability < (7, 5):
            raise CompileException("nvrtc: error: invalid value for --gpu-architecture (-arch)")
        if state.compute_capability < (7, 0) and re.search(r"\(.*BY_VALUE", self.code):
            raise CompileException("error: __grid_constant__ annotation is only allowed for architecture compute_70")
        return RawKernel(self.code, name)


class RawKernel:
    def __init__(self, code, name):
        self.name, self.launch, self.device = name, build(code, name), getDevice()
        self.parameters = re.search(rf"\b{name}\(([^)]*)\) {{", code)[1].split(",")

    def __call__(self, grid, block, args, **kwargs):
        state, (blocks,), (threads,) = machine.current, grid, block
        assert self.device == getDevice() and type(blocks) is int and 0 < blocks < 2**31 and 0 < threads <= 1024
        # As CuPy packs them: an array is its pointer, a Python number is 8 bytes wide, and a NumPy scalar is itself.
        values = [np.array(getattr(a.data if isinstance(a, ndarray) else a, "ptr", a)) for a in args]
        with state.lock:
            live = sorted(state.blocks.values(), key=lambda history: history.address)
            regions = np.array([(h.address, h.address + h.size, 0) for h in live], np.uint64)
            reads, writes = self._declared_accesses(args, blocks)
            fault = self.launch(
                *(blocks, threads, state.reverse),
                (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)),
                (ctypes.c_int * len(values))(*(value.itemsize for value in values)),
                *(len(values), ctypes.c_void_p(regions.ctypes.data), len(live)),
            )
            if fault:
                raise Fault(f"{self.name}: {fault.decode()}")
            for history in writes:
                if history.address in state.blocks:
                    state.check_margins(history)
            reads |= {history for history, region in zip(live, regions, strict=True) if region[2]}
            state.access(get_current_stream().timeline, reads, writes)
            state.launches.append(self.name)

    def _declared_accesses(self, args, blocks):
        reads, writes = set(), set()
        for parameter, argument in zip(self.parameters, args, strict=False):
            if isinstance(argument, ndarray):
                (reads if "const" in parameter else writes).update(argument.histories)
            elif isinstance(argument, MemoryPointer):
                assert argument.mem.device_id == getDevice(), "the memory is on another device"
                (reads if "const" in parameter else writes).add(machine.current.history_at(argument.ptr))
                if "Row*" in parameter and self.name != "weigh":
                    rows = machine.bytes_at(argument.ptr, blocks // int(args[2]) * ROW.itemsize).view(ROW)
                    writes.update(map(machine.current.history_at, rows["target"].tolist()))
            elif isinstance(argument, np.void) and parameter.split()[-1].startswith("out"):
                tensors = argument["level"] if "level" in argument.dtype.names else argument
                writes.update(machine.current.history_at(address) for address in tensors["address"].flat if address)
        return reads, writes


cuda = SimpleNamespace(
    Device=Device,
    Event=Event,
    MemoryPointer=MemoryPointer,
    MemoryPool=MemoryPool,
    PinnedMemoryPool=PinnedMemoryPool,
    Stream=Stream,
    using_allocator=using_allocator,
    driver=SimpleNamespace(ctxGetCurrent=ctxGetCurrent, ctxSetCurrent=ctxSetCurrent),
    UnownedMemory=UnownedMemory,
    get_elapsed_time=get_elapsed_time,
    get_current_stream=get_current_stream,
    nvrtc=SimpleNamespace(getVersion=lambda: machine.current.nvrtc_version),
    runtime=SimpleNamespace(
        deviceSynchronize=deviceSynchronize,
        free=free,
        setDevice=setDevice,
        getDevice=getDevice,
        getDeviceCount=getDeviceCount,
        getDeviceProperties=getDeviceProperties,
        memGetInfo=memGetInfo,
        pointerGetAttributes=pointerGetAttributes,
    ),
)
