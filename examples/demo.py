"""The main job: JPEG files to normalized batches. Prints the speed and writes a contact sheet.

python examples/demo.py [FOLDER]
"""

import argparse
import time
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

import gpuvision as gv
from gpuvision import io
from gpuvision.transforms import v2

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
BATCH, MOST_FILES, SECONDS = 128, 1024, 3

train = v2.Compose(
    [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToDtype("float32", scale=True), v2.Normalize(MEAN, STD)]
)


def generated_jpeg(seed: int) -> bytes:
    """Soft colour with some grain, in ImageNet's usual size."""
    draw, file = np.random.default_rng(seed), BytesIO()
    colours = Image.fromarray(draw.integers(40, 216, (6, 8, 3), np.uint8)).resize((500, 375))
    pixels = np.asarray(colours) + draw.integers(-14, 15, (375, 500, 1))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=92)
    return file.getvalue()


def find_images(folder: Path | None) -> list[io.EncodedImage]:
    if folder is None:
        return [io.EncodedImage(generated_jpeg(seed)) for seed in range(BATCH)]
    found = (path for path in folder.rglob("[!.]*") if path.suffix.lower() in Image.registered_extensions())
    paths = sorted(map(str, found))[:MOST_FILES]
    loader = gv.data.Loader(paths, train, BATCH, on_error="skip")
    for _ in loader:  # It warns of each bad file.
        pass
    bad = {getattr(error, "path", None) for error in loader.skipped}
    if len(bad) == len(paths):
        raise SystemExit(f"found no readable images in {folder}")
    return [io.EncodedImage(path) for path in paths if path not in bad]


def images_per_second(images: list[io.EncodedImage]) -> float:
    done, start = 0, time.perf_counter()
    for batch in gv.data.Loader(images, train, BATCH, shuffle=True, layout="CHW").repeat():
        done += len(batch)
        if time.perf_counter() - start > SECONDS:
            break
    gv.interop.convert(batch[0, 0], "numpy")  # A GPU is still working until something is read back.
    return done / (time.perf_counter() - start)


def write_contact_sheet(images: list[io.EncodedImage], path: Path) -> None:
    """A row for each file, and a column for each epoch's draw."""
    columns = [gv.interop.convert(train.batch(images[:5], seed=0, epoch=epoch), "numpy") for epoch in range(6)]
    sheet = np.hstack([np.vstack(list(column)) for column in columns])
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(((sheet * STD + MEAN) * 255).round().clip(0, 255).astype(np.uint8)).save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of photos; without it, JPEGs are generated")
    parser.add_argument("--sheet", type=Path, default=Path("out/contact-sheet.jpg"))
    options = parser.parse_args()

    print("The first run compiles the kernels, which takes a few seconds.")
    images = find_images(options.folder)
    print(train.explain(images[0]))
    write_contact_sheet(images, options.sheet)
    print(f"{images_per_second(images):,.0f} images per second, on {len(images)} files")
    print(f"wrote {options.sheet}")


if __name__ == "__main__":
    main()
