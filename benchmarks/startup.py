"""Seconds from a new interpreter's first line to `import gpuvision`, and to the first batch."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from ._harness import arguments, load_jpegs, print_table

PROGRAM = """
import sys, time
start = time.perf_counter()
import gpuvision
imported = time.perf_counter()
from gpuvision import io
from gpuvision.transforms import v2
ready = time.perf_counter()
steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToDtype("float32", True), v2.Normalize([.5], [.2])]
v2.Compose(steps).batch([io.EncodedImage(sys.argv[1])], device="cpu")
print(imported - start, ready - start, time.perf_counter() - start)
"""


def run(photo: Path, cache: Path) -> list[float]:
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache)}
    return list(map(float, subprocess.check_output([sys.executable, "-c", PROGRAM, photo], env=environment).split()))


def main() -> None:
    options = arguments(__doc__, rounds=3)
    with tempfile.TemporaryDirectory() as folder:
        photo = Path(folder, "photo.jpg")
        photo.write_bytes(load_jpegs(options.folder, most=1)[0])
        runs = [[run(photo, Path(folder, str(i))) for _ in ("cold", "warm")] for i in range(options.rounds)]
    rows = [
        [name, *map(statistics.median, zip(*column, strict=True))]
        for name, column in zip(("cold", "warm"), zip(*runs, strict=True), strict=True)
    ]
    print_table("seconds", ["Numba's cache", "import gpuvision", "and its transforms", "first batch"], rows)


if __name__ == "__main__":
    main()
