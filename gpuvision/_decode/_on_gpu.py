"""Taking a batch's files down the list of decoders, until each is on the GPU or has an error."""

from collections.abc import Callable

import numpy as np

from ..interop._gpu import Queue
from ._choice import gpu_decoders
from ._decoder import Decoded, GpuDecoder
from ._files import Files
from ._options import DecoderOptions
from ._windows import seen_upright, stored_window


class Decoding:
    """`windows` has four lines, of displayed tops, lefts, bottoms and rights. `queue` is active for both steps.

    It has two steps because a decoder may leave its statuses on the GPU. Then it `is_late`, and the caller does well
    to queue other work before it calls `finish`.
    """

    def __init__(self, files: Files, windows: np.ndarray, queue: Queue, options: DecoderOptions) -> None:
        self._files, self._queue, self._decoders = files, queue, gpu_decoders(files, options, queue.gpu)
        orientations, table = files.orientations, files.table
        self._turns = (orientations, table["height"], table["width"]) if orientations.max() > 1 else None
        self._windows = windows if self._turns is None else np.array(stored_window(windows, *self._turns))
        self._is_done = np.zeros(len(table), bool)
        self._releases: list[Callable[[], object]] = []
        self._started = self._start_next() if self._decoders[0].is_late else None
        self.is_late = self._started is not None

    def _start_next(self) -> tuple[np.ndarray, Decoded] | None:
        decoder, files = self._decoders.pop(0), self._files
        (rows,) = (~self._is_done & decoder.accepts(files)).nonzero()
        if not len(rows):
            return None
        files, windows = (
            (files, self._windows) if len(rows) == len(self._is_done) else (files.take(rows), self._windows[:, rows])
        )
        if decoder.is_late and (stream := self._queue.gpu.next_decode_queue()) is not None:
            return rows, _decode_beside(self._queue, stream, decoder, files, windows)
        return rows, decoder.decode(files, windows, self._queue)

    def finish(self) -> tuple[np.ndarray, dict[int, Exception]]:
        """Each displayed image's origin and y, x and channel strides, as four lines, and the errors by row.

        A row with an error is all zeros. Read the pixels on the queue, and then call `release`, even if this raised.
        """
        memory, errors = np.zeros((4, len(self._is_done)), np.int64), {}
        started, self._started = self._started, None
        while started is not None or (self._decoders and not self._is_done.all()):
            if (started := started or self._start_next()) is not None:
                (rows, decoded), started = started, None
                self._releases.append(decoded.release)
                succeeded = decoded.succeeded()
                memory[:, rows], self._is_done[rows] = decoded.memory * succeeded, succeeded
                if decoded.errors:
                    errors.update({int(rows[k]): error for k, error in decoded.errors.items()})
        if self._turns is not None:
            memory[:3] = seen_upright(memory[0], memory[1], memory[2], *self._turns)
        return memory, errors

    def release(self) -> None:
        while self._releases:
            self._releases.pop(0)()


def _decode_beside(reader: Queue, stream: Queue, decoder: GpuDecoder, files: Files, windows: np.ndarray) -> Decoded:
    """Decode on `stream`, for kernels on `reader`. Only the pixels cross between the two."""
    with stream.active():
        decoded = decoder.decode(files, windows, stream)

    def succeeded() -> np.ndarray:
        reader.wait_for(stream)
        return decoded.succeeded()

    def release() -> None:
        stream.wait_for(reader)  # The pixels' memory goes back to this stream.
        decoded.release()

    return Decoded(decoded.memory, succeeded, release, decoded.errors)
