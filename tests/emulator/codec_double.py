"""nvImageCodec's GPU decoder, played by its real CPU decoder, which so checks every argument that we pass.

It has the GPU's known vices: a window's edge pixels are wrong, and its writes do not wait for the stream.
"""

import numpy as np

from . import cupy_double, machine


class Library:
    def __init__(self, real):
        self.real = real

    def __getattr__(self, name):
        return getattr(self.real, name)

    def Decoder(self, **arguments):
        on_cpu = arguments["device_id"] == self.real.NVIMGCODEC_DEVICE_CPU_ONLY
        return self.real.Decoder(**arguments) if on_cpu else GpuDecoder(self.real, arguments)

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
        self.real, self.arguments = real, arguments
        on_cpu = {"device_id": real.NVIMGCODEC_DEVICE_CPU_ONLY, "max_num_cpu_threads": 1}
        self.decoder = real.Decoder(**{**arguments, **on_cpu, "backends": arguments["backends"][-1:]})
        machine.current.decoders.append(arguments)

    def decode(self, srcs, *, images, params, cuda_stream):
        state = machine.current
        assert cupy_double.getDevice() == self.arguments["device_id"]
        results = self.decoder.decode(srcs, images=self.real.as_images(images), params=params)
        for stream, pixels in zip(srcs, images, strict=True):
            region = stream.view and stream.view.region
            if region:
                (top, left), (bottom, right) = region.start, region.end
                inner_edges = (top > 0, bottom < stream.height, left > 0, right < stream.width)
                for edge, is_inner in zip(
                    (pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]), inner_edges, strict=True
                ):
                    edge[...] = edge + 85 if is_inner else edge
        written = {state.history_at(pixels.ctypes.data) for pixels in images}
        state.access(cupy_double.stream_with_handle(cuda_stream).timeline, writes=written, ignores_stream_order=True)
        state.decodes.append([pixels.shape for pixels in images])
        return results
