"""Tiles and patches, against the same cuts made by NumPy."""

import pytest

from gpuvision import tv_tensors
from gpuvision.transforms import v2
from gpuvision.transforms.v2._pieces import Patches

from ..support import MEAN, STD, assert_same_bits, noise


def patches_of(image, size, merge=1, frames=1, order="CTHW"):
    height, width, channels = image.shape
    blocks = image.reshape(height // size // merge, merge, size, width // size // merge, merge, size, channels)
    patches = blocks.transpose(0, 3, 1, 4, 6, 2, 5).reshape(-1, channels, 1, size, size).repeat(frames, 2)
    order = order if "T" in order else f"T{order}"
    return patches.transpose(0, *(1 + "CTHW".index(axis) for axis in order)).reshape(len(patches), -1)


BEFORE = {
    "crop": v2.CenterCrop((42, 84)),
    "resize": v2.Resize((42, 84)),
    "resize and pad": v2.Compose([v2.Resize((33, 71)), v2.Pad([6, 4, 7, 5], fill=9)]),
    "blur": v2.Compose([v2.CenterCrop((42, 84)), v2.GaussianBlur(3, 1.0)]),
}
LAYOUTS = [(7, 2, 2, "CTHW"), (21, 1, 1, "HWC"), (3, 2, 3, "HWCT"), (1, 1, 2, "TCHW"), (42, 1, 1, "CHW")]


@pytest.mark.parametrize("before", BEFORE)
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float16", "bfloat16"])
def test_patches_have_the_bits_of_the_whole_image(backend, before, dtype):
    image, values = noise(50, 91, 3), [v2.ToDtype("float32", scale=True), v2.Normalize(MEAN, STD), v2.ToDtype(dtype)]
    values = [] if dtype == "uint8" else values
    whole = v2.Compose([BEFORE[before], *values])(image)
    for size, merge, frames, order in LAYOUTS:
        chain = v2.Compose([BEFORE[before], Patches(size, merge=merge, frames=frames, order=order), *values])
        assert_same_bits(backend.get(chain(backend.put(image))), patches_of(whole, size, merge, frames, order))


@pytest.mark.parametrize("channels", [1, 6])
def test_patches_of_any_number_of_channels(backend, channels):
    image = noise(160, 80, channels, dtype="float32")
    for size in (8, 80):
        found = Patches(size)(tv_tensors.Image(backend.put(image), layout="HWC"))
        assert_same_bits(backend.get(found), patches_of(image, size))
