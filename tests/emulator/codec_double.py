"""nvImageCodec's GPU decoder, played by its real CPU decoder, which so checks every argument that we pass.

It has the GPU's known vices: a window's edge pixels are wrong, and its writes do not wait for the stream. As in the
library's source, the hardware engine's share is fixed by a decoder's first batch, what no GPU back end takes goes to
the CPU if that is allowed, and the worker threads are not safe during a graph capture.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from . import cupy_double, machine


@dataclasses.dataclass
class Conditions:
    """What the library meets on this machine. `spoil` changes the pixels that a back end of some kind has decoded."""

    starts: bool = True
    nvjpeg: tuple[int, int] = (12, 4)
    has_engine: bool = True
    takes_windows: bool = True
    spoil: Callable[[str, np.ndarray], object] = lambda kind, pixels: None
    backends_used: list[list[str | None]] = dataclasses.field(default_factory=list)  # for each file of each batch


class Library:
    def __init__(self, real):
        self.real, self.is_imported = real, False

    def imported(self):
        """The import asks nvJPEG what the current device can do."""
        if not self.is_imported:
            self.is_imported = True
            cupy_double.free(0)
        return self

    def __getattr__(self, name):
        return getattr(self.real, name)

    def Decoder(self, **arguments):
        return GpuDecoder(self.real, arguments)

    def as_images(self, sources, cuda_stream=0):
        images = []
        for source in sources:
            interface = source.__cuda_array_interface__
            assert interface["stream"] == cuda_stream != 0, "a second stream costs a host sync for each image"
            (address, read_only), size = interface["data"], int(np.prod(interface["shape"]))
            assert not read_only and interface["typestr"] == "|u1" and interface["strides"] is None
            assert machine.current.history_at(address) is machine.current.history_at(address + size - 1)
            images.append(machine.bytes_at(address, size).reshape(interface["shape"]))
        return images


class GpuDecoder:
    def __init__(self, real, arguments):
        self.real, self.arguments, conditions = real, arguments, machine.current.nvimgcodec
        has_nvjpeg = conditions.nvjpeg >= (12, 1)
        present = {"HW_GPU_ONLY": has_nvjpeg and conditions.has_engine, "HYBRID_CPU_GPU": has_nvjpeg, "CPU_ONLY": True}
        loads = {backend.backend_kind.name: backend.load_hint for backend in arguments["backends"]}
        self.loads, self.engine_share = {kind: load for kind, load in loads.items() if present[kind]}, None
        if not (conditions.starts and self.loads):
            raise RuntimeError("Internal error - Could not create decoder. Code: 8")
        on_cpu = {"device_id": real.NVIMGCODEC_DEVICE_CPU_ONLY, "max_num_cpu_threads": 1}
        self.decoder = real.Decoder(**{**arguments, **on_cpu, "backends": [real.Backend(real.BackendKind.CPU_ONLY)]})
        machine.current.decoders.append(arguments)

    def _backends_for(self, regions):
        others = [kind for kind in self.loads if kind != "HW_GPU_ONLY"]
        if self.engine_share is None:
            self.engine_share = round(self.loads.get("HW_GPU_ONLY", 0) * len(regions))
        for k, region in enumerate(regions):
            if region and not machine.current.nvimgcodec.takes_windows:
                yield "CPU_ONLY" if "CPU_ONLY" in others else None
            else:
                yield "HW_GPU_ONLY" if k < self.engine_share or not others else others[0]

    def decode(self, srcs, *, images, params, cuda_stream):
        state = machine.current
        assert cupy_double.getDevice() == self.arguments["device_id"]
        if len(srcs) > 1 and self.arguments["max_num_cpu_threads"] > 1:
            state.unsafe_call(on_new_thread=True)
        results = self.decoder.decode(srcs, images=self.real.as_images(images), params=params)
        regions = [stream.view and stream.view.region for stream in srcs]
        kinds = list(self._backends_for(regions))
        for stream, region, kind, pixels in zip(srcs, regions, kinds, images, strict=True):
            if region and kind != "CPU_ONLY":
                (top, left), (bottom, right) = region.start, region.end
                inner_edges = (top > 0, bottom < stream.height, left > 0, right < stream.width)
                for edge, is_inner in zip(
                    (pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]), inner_edges, strict=True
                ):
                    edge[...] = edge + 85 if is_inner else edge
            state.nvimgcodec.spoil(kind if region else "whole", pixels)
        written = {state.history_at(pixels.ctypes.data) for pixels in images}
        state.access(cupy_double.stream_with_handle(cuda_stream).timeline, writes=written, ignores_stream_order=True)
        state.decodes.append([pixels.shape for pixels in images])
        state.nvimgcodec.backends_used.append(kinds)
        return [result if kind else None for result, kind in zip(results, kinds, strict=True)]
