"""Modules that have moved since a release. Pickles name a class by its module, so the old names must still import."""

import importlib
import importlib.machinery
import sys
import types
from typing import Any

# Each old module or package, and the modules that hold its classes now.
_MOVED = {
    **{name: (f"_base.{name}",) for name in ("_errors", "_limits", "_random")},
    "_codecs": (),
    "_codecs._encoded": ("_decode._encoded", "_decode._disk"),
    "_codecs._header": ("_decode._header",),
    "_codecs._modes": ("_decode._modes",),
    **{
        f"data._{name}": ("data._loader._old_pickles",)
        for name in (
            "batches",
            "cache",
            "checkpoint",
            "indexed",
            "items",
            "order",
            "record_items",
            "runner",
            "samplers",
            "sharded",
            "stream_source",
            "streamed",
        )
    },
    **{
        f"data._{name}": (f"data._sources._{name}",)
        for name in ("coco", "parquet", "tar_keys", "tfrecord", "webdataset")
    },
    "data._folders": ("data._sources._image_folder", "data._sources._segmentation_folder"),
    "data._remote": ("data._storage._remote",),
    "_engine": (),
    "_engine._padded": ("_run._padded",),
    "_record._padded": ("_run._padded",),
    **{
        f"transforms.v2._{name}": (f"_bridges._{name}",)
        for name in ("config", "fitting", "from_timm", "from_torchvision", "from_transformers", "tf_data", "timm_ops")
    },
    "transforms.v2._targets": ("transforms.v2._objects",),
    "transforms.v2.functional._targets": ("transforms.v2.functional._boxes_and_points",),
}


class _OldNames:
    """An importer for the names in `_MOVED`."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package != "gpuvision" or rest not in _MOVED:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        for name in _MOVED[module.__name__.partition(".")[2]]:
            present = vars(importlib.import_module(f"gpuvision.{name}"))
            vars(module).update({key: value for key, value in present.items() if not key.startswith("__")})


def keep_old_names() -> None:
    sys.meta_path.append(_OldNames())
