import os
import platform

# The last bit of a warped float64 box depends on which kernels NumPy's BLAS picks for the processor. The released
# digests were made with these.
if platform.machine() == "x86_64":
    os.environ.setdefault("OPENBLAS_CORETYPE", "Haswell")
