"""The CPU kernels use raw addresses, so their inputs and outputs are put right against unreadable pages."""

from .support import run_python


def test_no_access_strays_past_either_end():
    run_python(
        """
        import ctypes, math, mmap, random
        import numpy as np
        from gpuvision import tv_tensors
        from gpuvision.interop import _framework
        from tests.support import noise
        from tests.test_fusion import Steps, one_by_one

        draw, PAGE = random.Random(0), mmap.PAGESIZE

        def fenced(shape, dtype):
            size = math.prod(shape) * dtype.itemsize
            room = -(-size // PAGE) * PAGE
            memory = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE), np.uint8)
            for fence in (0, PAGE + room):
                assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), PAGE, 0) == 0
            array = np.ndarray(shape, dtype, memory, PAGE + draw.choice([0, room - size]))
            return array, array.ctypes.data

        _framework.aligned_empty = fenced
        for _ in range(1500):
            layout, dtype = draw.choice(["HWC", "CHW"]), np.dtype(draw.choice(["uint8", "uint8", "float32", "uint16"]))
            size, channels = [draw.randint(1, 70), draw.randint(1, 70)], [draw.choice([1, 3, 3, 4])]
            array, _ = fenced(size + channels if layout == "HWC" else channels + size, dtype)
            array[...] = noise(*array.shape, dtype=dtype)
            view = array[tuple(slice(None, None, draw.choice([1, 1, 1, -1, 2])) for _ in range(3))]
            image = tv_tensors.Image(view, layout=layout)
            steps, expected = one_by_one(draw, tv_tensors.Image(view.copy(), layout=layout))
            np.testing.assert_array_equal(Steps(steps)(image).data.astype(float), expected.data.astype(float))
    """,
        MALLOC_CHECK_="3",
    )
