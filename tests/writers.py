"""Data sets written in each format."""

import io
import tarfile

from .support import require


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def write_tar(path, files, format=tarfile.PAX_FORMAT):
    """`files` is a dict, or pairs. In place of bytes, ("hard" or "soft", a name) is a link."""
    with tarfile.open(path, "w", format=format) as archive:
        for name, data in files.items() if isinstance(files, dict) else files:
            member = tarfile.TarInfo(name)
            if isinstance(data, tuple):
                member.type, member.linkname = tarfile.LNKTYPE if data[0] == "hard" else tarfile.SYMTYPE, data[1]
                data = b""
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def write_records(path, examples, compression=""):
    tf = require("tensorflow")
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for features in examples:
            example = tf.train.Example()
            for key, values in features.items():
                kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
                getattr(example.features.feature[key], kind).value.extend(values)
            writer.write(example.SerializeToString())
    return path


def write_parquet(path, rows, rows_per_group=4):
    table = require("pyarrow").Table.from_pylist(rows)
    require("pyarrow.parquet").write_table(table, path, row_group_size=rows_per_group)
    return path


def cell(data):
    """As Hugging Face stores an image."""
    return {"bytes": data, "path": None}
