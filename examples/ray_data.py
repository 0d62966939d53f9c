"""Preprocessing with Ray Data, for jobs that outgrow one machine.

    python -m examples.ray_data FOLDER

Ray looks for cloud metadata services when it starts.
"""

import sys
from typing import Any

import ray

import gpuvision as gv


def preprocessed(folder: str, batch_size: int = 256, blocks: int | None = None) -> Any:
    """A data set with the columns "path" and "image". To decode on GPUs, give `map_batches` `num_gpus=1`."""
    files = ray.data.read_binary_files(folder, include_paths=True, override_num_blocks=blocks)
    return files.map_batches(
        gv.data.ray.Preprocess(gv.recipes.imagenet_train(), seed=0, layout="CHW"), batch_size=batch_size
    )


if __name__ == "__main__":
    for batch in preprocessed(sys.argv[1]).iter_batches(batch_size=256):
        print(batch["image"].shape)
