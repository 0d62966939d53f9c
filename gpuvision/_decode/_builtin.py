"""Our own JPEG decoder on CUDA cores: one upload of the compressed bytes, and the same launches for any batch."""

from functools import cache
from typing import Any

import numpy as np

from ..interop._gpu import Queue, size_class
from ..interop._host_memory import address_of
from ..raw_kernels._jpeg import JPEG, KERNELS, SCRATCH
from ..raw_kernels._kernel import launch_in_order
from ._buffer import compiled_reading
from ._decoder import Decoded
from ._files import Files
from ._request import ALIGNMENT
from ._sequential import is_sequential


@cache
def _compiled() -> Any:
    from . import _builtin_layout  # Importing Numba takes longer than all the rest.

    return _builtin_layout


class BuiltinDecoder:
    name, is_late, is_packed = "the builtin decoder", True, False

    def accepts(self, files: Files) -> np.ndarray:
        return is_sequential(files)

    def decode(self, files: Files, windows: np.ndarray, queue: Queue) -> Decoded:
        compiled, count, windows = _compiled(), len(files), np.ascontiguousarray(windows, np.int64)
        uploads, places = _upload(files, queue)
        rows, memory = np.empty(count, JPEG), np.empty((4, count), np.int64)
        sizes = compiled.lay_out(address_of(files.table), windows, places, address_of(rows), memory)
        clean_bytes, segment_count, block_count, pixel_count, parts, groups, tiles = sizes

        # One upload has the rows, the file that each block works on for the three sizes of grid, and zeroed statuses.
        owner_count = parts + groups + tiles
        staged = queue.staging((rows.nbytes + 4 * (owner_count + count),))
        staged[: rows.nbytes], staged[-4 * count :] = rows.view(np.uint8), 0
        compiled.list_owners(address_of(staged), count, parts, groups, tiles)
        table = queue.upload(staged)
        words = table[rows.nbytes :].view(np.int32)
        statuses = words[owner_count:]

        lengths = dict.fromkeys(("parts", "pieces", "exits", "settled"), parts)
        lengths.update(tables=count, clean=clean_bytes, bounds=segment_count)
        lengths.update(starts=block_count, planes=block_count, pixels=pixel_count)
        arguments = allocate_scratch(queue, lengths)
        arguments.update(jpegs=table[: rows.nbytes], statuses=statuses)
        arguments.update(part_owners=words, group_owners=words[parts:], tile_owners=words[parts + groups :])
        grids = 3 * count, parts, parts, parts, count, parts, groups, tiles  # as jpeg.cu lists them
        *checking, colouring = zip(KERNELS.values(), grids, strict=True)
        launch_in_order(queue, checking, arguments)
        verdicts = queue.start_download(statuses)  # The last kernel changes none, so the host can go on beside it.
        launch_in_order(queue, [colouring], arguments)
        del uploads  # The stream's next allocation may reuse it, which is safe only now.
        pixels = arguments["pixels"]
        memory[0] += pixels.data.ptr
        return Decoded(memory, lambda: verdicts() == 0, lambda: pixels)


def allocate_scratch(queue: Queue, lengths: dict[str, int]) -> dict[str, Any]:
    """The arrays of `SCRATCH`, as slices of one allocation."""
    spans, end = {}, 0
    for name, length in lengths.items():
        dtype, size = SCRATCH[name]
        start = end + 255 & -256  # as aligned as an allocation of its own
        end = start + length * size
        spans[name] = start, end, dtype
    arena = queue.empty((size_class(end),))
    return {name: arena[start:end].view(dtype) for name, (start, end, dtype) in spans.items()}


def _upload(files: Files, queue: Queue) -> tuple[list[Any], np.ndarray]:
    """The arrays that hold the files on the GPU, and each file's address there."""
    addresses, sizes, pinned = files.table["address"], files.table["end"], files.pinned
    uploads, places, strays = [], np.empty(len(sizes), np.int64), np.arange(len(sizes))
    if pinned is not None:
        offsets = addresses - address_of(pinned)
        is_inside = (offsets >= 0) & (offsets < len(pinned))
        if 2 * sizes.sum(where=is_inside) >= len(pinned):  # Otherwise most of it is not ours, and packing is cheaper.
            uploads.append(_send(pinned, queue))
            places[:], strays = offsets + uploads[0].data.ptr, strays[~is_inside]
    if len(strays):
        addresses, sizes = addresses[strays], sizes[strays]
        ends = (sizes + ALIGNMENT - 1 & -ALIGNMENT).cumsum()
        offsets, staged = np.concatenate([[0], ends[:-1]]), queue.staging((int(ends[-1]),))
        targets = offsets + address_of(staged)
        compiled_reading().copy_all(*map(address_of, (targets, addresses, sizes)), len(strays))
        uploads.append(_send(staged, queue))
        places[strays] = offsets + uploads[-1].data.ptr
    return uploads, places


def _send(staged: np.ndarray, queue: Queue) -> Any:
    return queue.upload(staged, queue.empty((size_class(len(staged)),))[: len(staged)])
