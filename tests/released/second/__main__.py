import contextlib
import json
import pickle
import tempfile

import numpy as np
import PIL.Image

from ...support import encode, jpeg
from ...writers import cell, write, write_parquet, write_records, write_tar
from ..cases import digest
from .cases import FOLDER, LOADERS, STORED, TRANSFORMS, copy_files, run_transforms, taken, two_epochs


def write_files(folder):
    photos, rows = [jpeg(16 + k, 24 - k, k, quality=30, optimize=True) for k in range(8)], range(8)
    masks = [encode(PIL.Image.fromarray(np.tri(16 + k, 24 - k, dtype="u1") * (k + 1)), "PNG") for k in rows]
    names = [f"{'ab'[k % 2]}/{k}" for k in rows]
    objects = [
        {"image_id": k // 2, "category_id": k % 3 + 1, "bbox": [k % 4, 2, 9, 8], "keypoints": [3, k, 2, 5, 5, 1]}
        | {"segmentation": [[1, 2, 12, 3, k % 9, 11]], "iscrowd": int(k == 5)}
        for k in range(14)
    ]
    images = [{"id": k, "file_name": f"{names[k]}.jpg"} for k in rows]
    write(folder, {"coco.json": json.dumps({"images": images, "annotations": objects}).encode()})
    write(
        folder, {f"photos/{names[k]}.jpg": photos[k] for k in rows} | {f"masks/{names[k]}.png": masks[k] for k in rows}
    )
    for number, part in enumerate([rows[:5], rows[5:]]):
        members = [(f"{k}.{end}", data) for k in part for end, data in [("jpg", photos[k]), ("cls", b"%d" % k)]]
        write_tar(folder / f"{number}.tar", members)
        write_records(folder / f"{number}.tfrecord", [{"image": [photos[k]], "label": [k]} for k in part])
        write_parquet(folder / f"{number}.parquet", [{"image": cell(photos[k]), "label": k} for k in part], 3)


def write_json(name, entries):
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    (FOLDER / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


(FOLDER / "pickles").mkdir()
write_files(FOLDER / "files")
with tempfile.TemporaryDirectory() as place, contextlib.chdir(copy_files(place)):
    digests, configs, checkpoints = {}, {}, {}
    for name, (make, use) in STORED.items():
        (FOLDER / "pickles" / f"{name.replace(' ', '_')}.pickle").write_bytes(data := pickle.dumps(make()))
        digests[f"pickled {name}"] = digest(use(pickle.loads(data)))
    for name, (make, _) in TRANSFORMS.items():
        configs[name] = [each.to_config() for each in make()]
        digests[name] = digest(run_transforms(name, make()))
    for name, make in LOADERS.items():
        checkpoints[name], resumed = taken(make()).state_dict(), make()
        resumed.load_state_dict(checkpoints[name])
        digests[f"resumed {name}"] = digest(two_epochs(resumed))
        digests[f"loader {name}"] = digest(two_epochs(make()))
for name, entries in {"digests": digests, "configs": configs, "checkpoints": checkpoints}.items():
    write_json(f"{name}.json", entries)
