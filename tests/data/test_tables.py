"""pandas, Polars and Arrow tables as sources, and `root` and `columns`."""

import pickle

import numpy as np
import PIL.Image
import pytest

import gpuvision as gv
from gpuvision import cli, io, tv_tensors
from gpuvision._run._table_rows import TableRows
from gpuvision.transforms import v2

from ..support import assert_close, jpeg, noise, pillow_pixels, require

FILES = [jpeg(12, 16, k) for k in range(4)]
PIXELS = np.stack(list(map(pillow_pixels, FILES)))
MASKS = noise(4, 12, 16)
NAMES = [f"{k}.jpg" for k in range(4)]
HOST = {"to": "numpy", "device": "cpu"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for k, name in enumerate(NAMES):
        (folder / name).write_bytes(FILES[k])
        PIL.Image.fromarray(MASKS[k]).save(folder / f"{k}.png")
    return folder


@pytest.fixture(params=["pandas", "polars", "pyarrow"])
def table(request):
    library = require(request.param)

    def make(**columns):
        if request.param == "pandas":
            return library.DataFrame(columns).set_axis([9, 0, 0, 2][: len(next(iter(columns.values())))])
        if request.param == "polars":
            return library.DataFrame(columns)
        whole = library.table(columns)
        return library.concat_tables([whole.slice(0, 1), whole.slice(1)])

    return make


def test_a_table_is_read_by_position_and_a_batch_at_once(table, root, monkeypatch):
    frame = table(id=list("abcd"), file=NAMES, label=[5, 6, 7, 8], age=[1.5, None, 2.0, 3.0])
    monkeypatch.setattr(TableRows, "__getitem__", None)
    loader = gv.data.Loader(frame, None, 3, root=root, sampler=[3, 1, 0], **HOST)
    for (batch,) in loader, pickle.loads(pickle.dumps(loader)):
        assert_close(batch["file"], PIXELS[[3, 1, 0]])
        assert batch["label"].tolist() == [8, 6, 5] and batch["id"] == list("dba") and loader.source is frame
        np.testing.assert_array_equal(batch["age"], [3, np.nan, 1.5])
    assert_close(v2.Identity().batch(frame, root=root, **HOST)["file"], PIXELS)


def test_floats_keep_their_dtype_and_a_forgotten_root_is_named(table, root):
    frame = table(file=NAMES, score=np.float32([0.1, 0.2, 0.3, 0.4]))
    assert_close(v2.Identity().batch(frame, root=root, **HOST)["score"], np.float32([0.1, 0.2, 0.3, 0.4]))
    with pytest.warns(UserWarning, match="pass their folder as root="):
        gv.data.Loader(frame, None, 2)


def test_columns_say_which_are_images_and_masks(table, root):
    frame = table(photo=NAMES, truth=[f"{k}.png" for k in range(4)], kind=list("baab"))
    with pytest.raises(ValueError, match=r"any of \['photo', 'truth'\] could be the image"):
        gv.data.Loader(frame, None, 4, root=root)
    flip = v2.RandomHorizontalFlip(1)
    for columns in {"truth": tv_tensors.Mask}, {"truth": tv_tensors.Mask, "kind": "ab".index}:
        (batch,) = gv.data.Loader(frame, flip, 4, root=root, columns=columns, **HOST)
        for each in batch, flip.batch(frame, root=root, columns=columns, **HOST):
            assert_close(each["photo"], PIXELS[:, :, ::-1])
            assert_close(each["truth"], MASKS[:, :, ::-1])
    assert batch["kind"].tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize("wrap", [bytes, lambda data: {"bytes": data, "path": None}])
def test_cells_may_hold_the_files_themselves(table, wrap):
    data = gv.data.Table(table(image=list(map(wrap, FILES)), tags=[[1, 0]] * 4))
    ((batch),) = gv.data.Loader(data, None, 4, **HOST)
    assert_close(batch["image"], PIXELS)
    assert data[-1]["tags"] == [1, 0] and data.read_batch([0]) is not None


def test_a_missing_name_or_file_costs_only_its_row(table, root):
    frame = table(file=[None, "1.jpg", "gone.jpg", "3.jpg"], label=[0, 1, 2, 3])
    with pytest.raises(gv.DecodeError, match=r"sample 0: .* is null"):
        v2.Identity().batch(frame, root=root)
    batch, errors = v2.Identity().batch(frame, root=root, on_error="skip", **HOST)
    assert batch["label"].tolist() == [1, 3] and [error.index for error in errors] == [0, 2]
    loader = gv.data.Loader(frame, None, 2, root=root, on_error="skip", **HOST)
    with pytest.warns(UserWarning, match="skipping"):
        assert [batch["label"].tolist() for batch in loader] == [[1], [3]]


def test_a_table_without_usable_names_says_what_to_do(table, root):
    frame = table(id=["a", "b"], number=[1, 2])
    for options, problem in [
        ({}, "none of the columns .* with their extensions"),
        ({"columns": {"number": io.EncodedImage}}, "'number' holds numbers"),
        ({"columns": {"file": io.EncodedImage}}, r"names \['file'\], but the table has \['id', 'number'\]"),
        ({"root": root / "gone"}, "root must be the folder"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=problem):
            gv.data.Loader(frame, None, 2, **options)


def test_a_table_as_a_data_set_splits_and_pickles(root):
    frame = require("pandas").DataFrame({"photo": NAMES, "label_map": NAMES[::-1]}, index=list("wxyz"))
    data = pickle.loads(pickle.dumps(gv.data.Table(frame, root, dict.fromkeys(frame, io.EncodedImage))))
    for options in {}, {"cache": 1e6}:
        (batch,) = gv.data.Loader(require("torch.utils.data").Subset(data, [2, 0]), None, 2, **options, **HOST)
        assert_close(batch["label_map"], PIXELS[[1, 3]])
    with pytest.raises(ValueError, match="finds its own files"):
        gv.data.Loader(data, None, 2, root=root)
    with pytest.raises(ValueError, match="two columns of one name"):
        gv.data.Table(frame.set_axis(["a", "a"], axis=1))


def test_root_serves_lists_rows_and_single_columns(root):
    names = [NAMES[0], str(root / NAMES[1]), *NAMES[2:]]
    column = require("pandas").Series(names, index=[3, 2, 1, 0])
    for source in names, column, require("pyarrow").array(names), iter(names):
        assert_close(next(iter(gv.data.Loader(source, None, 4, root=root, **HOST))), PIXELS)
    assert_close(v2.Identity().batch(column, root=root, **HOST), PIXELS)
    pairs = [(name, f"{k}.png") for k, name in enumerate(names)]
    assert_close(v2.Identity().batch(pairs, root=root, columns={1: tv_tensors.Mask}, **HOST)[1], MASKS)


def test_root_may_be_a_url_for_a_loader_but_batch_fetches_nothing():
    require("fsspec").filesystem("memory").pipe(
        {f"/table/{name}": data for name, data in zip(NAMES, FILES, strict=True)}
    )
    frame = require("pandas").DataFrame({"file": NAMES})
    assert_close(next(iter(gv.data.Loader(frame, None, 4, root="memory://table", **HOST)))["file"], PIXELS)
    with pytest.raises(gv.DecodeError, match="instead of a URL"):
        v2.Identity().batch(frame, root="memory://table")


def test_check_reads_a_csv_table(root, tmp_path, capsys):
    require("pandas")
    (tmp_path / "train.csv").write_text("\ufefffile,truth\r\n0.jpg,0.png\r\n1.jpg,gone.png\r\n,2.png\r\n", "utf-8")
    assert cli.main(["check", str(tmp_path / "train.csv"), "--images", str(root), "--mask-column", "truth"]) == 1
    said = capsys.readouterr().out
    assert "gone.png: there is no such file" in said and "is null" in said and "3 samples: 2 unreadable" in said
