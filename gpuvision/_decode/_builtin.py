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
        sent: list[Any] = []  # pinned memory that is on its way to the GPU
        try:
            return _start(files, np.ascontiguousarray(windows, np.int64), queue, sent)
        except BaseException:
            queue.hold(sent)
            raise


def _start(files: Files, windows: np.ndarray, queue: Queue, sent: list[Any]) -> Decoded:
    """Kernels get bare pointers here, since making an array for each would take longer than launching them."""
    compiled, count = _compiled(), len(files.table)
    uploads, places = _upload(files, queue, sent)
    rows, memory = np.empty(count * JPEG.itemsize, np.uint8), np.empty((4, count), np.int64)
    sizes = compiled.lay_out(address_of(files.table), windows, places, address_of(rows), memory)
    clean_bytes, segment_count, block_count, pixel_count, parts, groups, tiles = sizes

    # One upload has the rows, the file that each block works on for the three sizes of grid, and zeroed statuses.
    statuses_at = len(rows) + 4 * (parts + groups + tiles)
    staged = queue.staging((statuses_at + 4 * count,))
    staged[: len(rows)], staged[statuses_at:] = rows, 0
    compiled.list_owners(address_of(staged), count, parts, groups, tiles)

    lengths = dict.fromkeys(("parts", "pieces", "exits", "settled"), parts)
    lengths.update(jpegs=len(staged), tables=count, clean=clean_bytes, bounds=segment_count)
    lengths.update(starts=block_count, planes=block_count, pixels=pixel_count)
    pointers = allocate_scratch(queue, lengths)
    table, pixels = pointers["jpegs"], pointers["pixels"]
    sent.append(staged)
    queue.send(staged, table)
    owners = table + len(rows)
    pointers.update(part_owners=owners, group_owners=owners + 4 * parts, tile_owners=owners + 4 * (parts + groups))
    pointers["statuses"] = table + statuses_at
    grids = 3 * count, parts, parts, parts, count, parts, groups, tiles  # as jpeg.cu lists them
    *checking, colouring = zip(KERNELS.values(), grids, strict=True)
    launch_in_order(queue, checking, pointers)
    # The last kernel changes no status, so the host can go on beside it.
    verdicts = queue.start_download(queue.gpu.cupy.ndarray((count,), np.int32, pointers["statuses"]), sent)
    launch_in_order(queue, [colouring], pointers)
    del uploads  # The stream's next allocation may reuse it, which is safe only now.
    memory[0] += pixels.ptr
    return Decoded(memory, lambda: verdicts() == 0, lambda: pixels)


def allocate_scratch(queue: Queue, lengths: dict[str, int]) -> dict[str, Any]:
    """A pointer for each array, into one allocation. The length of one that is not in `SCRATCH` is in bytes."""
    starts, end = [], 0
    for name, length in lengths.items():
        starts.append(end + 255 & -256)  # as aligned as an allocation of its own
        end = starts[-1] + length * SCRATCH.get(name, 1)
    return dict(zip(lengths, map(queue.allocate(size_class(end)).__add__, starts), strict=True))


def _upload(files: Files, queue: Queue, sent: list[Any]) -> tuple[list[Any], np.ndarray]:
    """The memory that holds the files on the GPU, and each file's address there."""
    addresses, sizes, pinned = files.table["address"], files.table["end"], files.pinned
    uploads: list[Any] = []

    def send(staged: np.ndarray) -> int:
        uploads.append(queue.allocate(size_class(len(staged))))
        sent.append(staged)
        queue.send(staged, uploads[-1])
        return int(uploads[-1].ptr)

    places, strays = np.empty(len(sizes), np.int64), np.arange(len(sizes))
    if pinned is not None:
        offsets = addresses - address_of(pinned)
        is_inside = offsets.view(np.uint64) < len(pinned)
        if 2 * sizes.dot(is_inside) >= len(pinned):  # Otherwise most of it is not ours, and packing is cheaper.
            places, strays = offsets + send(pinned), strays[~is_inside]
    if len(strays):
        addresses, sizes = addresses[strays], sizes[strays]
        ends = (sizes + ALIGNMENT - 1 & -ALIGNMENT).cumsum()
        offsets, staged = np.concatenate([[0], ends[:-1]]), queue.staging((int(ends[-1]),))
        targets = offsets + address_of(staged)
        compiled_reading().copy_all(*map(address_of, (targets, addresses, sizes)), len(strays))
        places[strays] = offsets + send(staged)
    return uploads, places
