import gzip
import subprocess
import sys
import tracemalloc
from importlib import import_module

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distreg
from distreg import InputError
from distreg.cli.simulate import FORMATS
from distreg.io.read import budget, parquet, table
from tests.io.files import read, records, set_up, write_shard

MATRIX = np.arange(900.0).reshape(300, 3)


@pytest.fixture(autouse=True)
def in_small_batches(monkeypatch, tmp_path):
    import_module("distreg.io.read.text")  # a later import would copy the patched value for good
    monkeypatch.setattr(table, "BATCH_BYTES", 1)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(**files):
        for name, text in files.items():
            (tmp_path / f"{name}.csv").write_text(text)
        return [f"{name}.csv" for name in files]

    return write


def cells(rows, role):
    return np.concatenate([block[role] for block in rows.blocks()])


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "f4", "i2"])
@pytest.mark.parametrize("order", "CF")
def test_npy_matrix(dtype, order):
    np.save("a.npy", MATRIX.astype(dtype, order=order))
    rows = read("a.npy", vectors={"y": "x2"})
    assert rows.columns == {"X": ("x1", "x3"), "y": ("x2",)}
    assert np.array_equal(cells(rows, "X"), MATRIX[:, [0, 2]])
    assert np.array_equal(cells(rows, "y"), MATRIX[:, 1])


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_npy_records():
    np.save("a.npy", np.array([("b", 1, 0.5)], [("at", "U1"), ("量", "i4"), ("y", "f8")]))
    assert records(read("a.npy", site="at")) == [{"site": "b", "量": 1, "y": 0.5}]


def test_npy_that_cannot_be_read(tmp_path):
    np.save("objects.npy", np.array([{}, {}]))
    np.save("short.npy", MATRIX)
    (tmp_path / "short.npy").write_bytes((tmp_path / "short.npy").read_bytes()[:-8])
    (tmp_path / "text.npy").write_text("x,y\n1,2\n3,4\n")
    for name, message in {"objects": "no Python", "short": "cut short", "text": "magic"}.items():
        with pytest.raises(InputError, match=rf"{name}\.npy.*{message}"):
            read(f"{name}.npy")


def test_parquet_from_pandas():
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None], "Int16"),
            "a.b": [True, False],
            "c": pd.Categorical([None, "v"]),
            "s": ["u", None],
            "y": np.float32([0.5, 2]),
        },
        index=[9, 4],
    )
    frame.to_parquet("a.parquet", index=True)
    assert records(read("a.parquet")) == [
        {"site": "a", "n": 1, "a.b": 1, "c": None, "s": "u", "y": 0.5},
        {"site": "a", "n": None, "a.b": 0, "c": "v", "s": None, "y": 2},
    ]


@pytest.mark.parametrize(("by_columns", "room"), [(False, None), (True, None), (True, 0)])
def test_parquet_row_groups(monkeypatch, by_columns, room):
    if by_columns:
        monkeypatch.setattr(parquet, "FEW_COLUMNS", 0)
        monkeypatch.setattr(parquet, "BATCH_BYTES", 1000)
        monkeypatch.setattr(parquet, "WINDOW_BYTES", 500)
        monkeypatch.setattr(parquet, "LEAST_ROOM", 0)
    pq.write_table(pa.table(list(MATRIX.T), ["a", "y", "b"]), "a.parquet", row_group_size=70)
    assert np.array_equal(cells(read("a.parquet"), "X"), MATRIX[:, [0, 2]])
    request = table.Request([2, 0], room=room)
    part = parquet.ParquetTable("a.parquet").batches(table.Span(65, 215), request)
    found = [np.column_stack([batch.row_numbers, *batch.columns()]) for batch in part]
    assert np.array_equal(np.vstack(found), np.c_[66:216, MATRIX[65:215, [2, 0]]])


def test_columns_are_matched_by_name_and_levels_by_label(write):
    files = write(a="Age,arm,y\n1,u,2\n", b="y,ARM,age\n3,v,4\n5,u,6\n", c="arm,age,y\n,7,8\n")
    assert [list(row.values()) for row in records(read(*files))] == [
        ["a", 1, "u", 2],
        ["b", 4, "v", 3],
        ["b", 6, "u", 5],
        ["c", 7, None, 8],
    ]


def test_choosing_and_dropping(write):
    files = write(a="id,g1,g2,h,y\n1,2,3,4,5\n", b="id,g1,g2,h,note,y\n1,2,3,4,5,6\n")
    assert read(*files, chosen=["h", "g*"]).columns["X"] == ("h", "g1", "g2")
    assert read(*files, dropped=["ID", "note", "g?"]).columns["X"] == ("h",)
    for selection, message in [
        ({}, "a.csv has no column 'note', but b.csv has"),
        ({"dropped": ["note", "idd"]}, "No file has the column 'idd'"),
        ({"chosen": ["g11"]}, "no column 'g11'. Is it 'g1'"),
        ({"chosen": ["h"], "categorical": ["g1"]}, "no column 'g1'"),
        ({"chosen": ["h"], "site": "y"}, "'y' is given for two purposes"),
    ]:
        with pytest.raises(InputError, match=message):
            read(*files, **selection)


def test_text_at_one_site_and_numbers_at_another(write):
    with pytest.raises(InputError, match=r"b.csv, row 2 \(site 'b'\), column 'x'.*a.csv, row 3"):
        read(*write(a="x,y\n,1\n1,2\n", b="x,y\nlow,2\n"))


def test_rows_without_a_site(write):
    files = write(a="at,x,y\n1,1,2\n,3,4\n1.0,NA,6\n2,7,8\n")
    with pytest.raises(InputError, match="row 3, column 'at' is empty"):
        read(*files, site="at")
    job = set_up(None, "y", "at", data=files, drop_incomplete=True)
    assert job.rows.dropped == {"1": 1, "2": 0, "(no site)": 1}
    assert cells(job.rows, "y").tolist() == [2, 8]


def test_site_names_tell_files_apart(tmp_path):
    for name in ("p/d.csv", "q/d.csv", "q/d.tsv", "q/s10.csv", "q/s2.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x,y\n1,2\n")
    assert read("p/d.csv", "q/s*").sites == ("d", "s2", "s10")
    assert read(tmp_path / "*/d.csv").sites == ("p/d", "q/d")
    assert read("q/d.*").sites == ("d.csv", "d.tsv")
    for paths, message in [
        (["p/d.csv", "q/../p/d.csv"], "given twice"),
        (["p/d.csv", "r/*.csv"], r"No file matches r/\*.csv"),
        (["/dev/null"], "not a plain file"),
    ]:
        with pytest.raises(InputError, match=message):
            read(*paths)


@pytest.mark.parametrize("suffix", ["parquet", "npy", "feather", "csv", "csv.gz"])
def test_streamed_fits_equal_those_of_the_arrays(tmp_path, suffix):
    data = distreg.simulate(rows=400, sites=2, columns=4)
    columns = dict(zip("abcd", data.X.T, strict=True), y=data.y, at=data.sites)
    write_shard(tmp_path / f"a.{suffix}", columns)
    rows = read(f"a.{suffix}", site="at", source={"memory": 1000})
    assert next(rows.blocks()) is not next(rows.blocks())
    streamed, whole = distreg.fit(rows), distreg.fit(data.X, data.y, data.sites)
    np.testing.assert_allclose(streamed.estimate, whole.estimate, rtol=1e-9)
    np.testing.assert_allclose(streamed.std_error, whole.std_error, rtol=1e-9)
    rows = read(f"a.{suffix}", vectors={"x": "a", "y": "y"}, chosen=(), source={"memory": 1000})
    expected = distreg.isotonic(data.X[:, 0], data.y).estimate
    np.testing.assert_allclose(distreg.isotonic(rows).estimate, expected, rtol=1e-9)


@pytest.mark.parametrize(("memory", "least", "most"), [(None, 1, 1.2), (1000, 0, 0.1)])
def test_peak_memory(memory, least, most):
    shard = np.ones((20_000, 40))
    np.save("a.npy", shard)
    tracemalloc.start()
    read("a.npy", vectors={"y": "x40"}, source={"memory": memory})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert least < peak / shard.nbytes < most


@pytest.mark.parametrize("suffix", ["parquet", "npy", "feather", "csv"])
@pytest.mark.parametrize("row_count", [100, 900])
def test_a_file_that_changes_between_passes_is_refused(tmp_path, suffix, row_count):
    path, values = tmp_path / f"a.{suffix}", np.random.default_rng(0).normal(size=(2, 900))
    write_shard(path, dict(zip("xy", values[:, :300], strict=True)))
    rows = read(path, source={"memory": 1000})
    write_shard(path, dict(zip("xy", values[:, :row_count], strict=True)))
    with pytest.raises(InputError, match="changed while"):
        next(rows.blocks())


def test_by_site_over_the_memory_limit_is_named():
    np.save("a.npy", MATRIX)
    with pytest.raises(InputError, match="Without by_site, the default method streams"):
        distreg.fit(["x1"], "x3", by_site=["x1"], data=distreg.Source("a.npy", memory="1K"))


def test_a_column_of_identifiers_is_refused_early(write):
    files = write(a="id,y\n" + "".join(f"p{row},1\n" for row in range(12_000)))
    with pytest.raises(InputError, match=r"row 10002 .*'id' has passed 10,000 distinct"):
        read(*files)


def test_the_hosts_memory_decides_by_default(monkeypatch):
    np.save("a.npy", MATRIX)
    for memory, is_held in [(3 * MATRIX.nbytes, True), (MATRIX.nbytes, False)]:
        monkeypatch.setattr(budget, "host_memory", lambda memory=memory: memory)
        rows = read("a.npy", vectors={"y": "x3"})
        assert (next(rows.blocks()) is next(rows.blocks())) == is_held


def test_whole_sites_that_cannot_be_held_are_refused(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"x,y\n" + b"1,2\n" * 1000))
    np.save("a.npy", MATRIX)
    small = {"source": {"memory": 1000}, "whole_sites": True}
    with pytest.raises(InputError, match=r"need more than 16 kB .* may use 1 kB"):
        read("a.csv.gz", **small)
    with pytest.raises(InputError, match=r"need about 7\.2 kB.*default method streams"):
        read("a.npy", vectors={"y": "x3"}, **small)


def test_reading_does_not_import_pandas(tmp_path):
    for suffix in FORMATS:
        write_shard(tmp_path / f"a.{suffix}", {"x": np.ones(2), "y": np.ones(2)})
    code = """import sys
from distreg.io.read.rows import Network, Selection, Source, read_rows
read_rows(Network(alone=True), Source.of("a.*"), Selection({"y": "y"}, site="x"))
sys.exit("pandas" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
