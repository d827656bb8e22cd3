from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import distreg
from distreg import InputError
from tests.io.files import read, records, write_shard
from tests.io.tables import WRITERS, assert_same_fit, table

FRAME = table().assign(clinic=["A", "B c/d", "A"] * 40, year=[2023, 2024] * 60)


def as_spark(frame, path):
    for (clinic, year), rows in frame.groupby(["clinic", "year"]):
        folder = Path(path, f"clinic={clinic.replace('/', '%2F')}", f"year={year}")
        folder.mkdir(parents=True)
        rows[["a", "b", "y"]].to_csv(folder / "part-00000-1f2e.c000.csv", index=False)
        (folder / "part-00001-1f2e.c000.csv").touch()
        (folder / ".part-00000-1f2e.c000.csv.crc").write_bytes(b"crc\0")
    Path(path, "_SUCCESS").touch()


FOLDERS = {
    "Spark": as_spark,
    "pandas": lambda frame, path: frame.to_parquet(path, partition_cols=["clinic", "year"]),
    "polars": lambda frame, path: pl.from_pandas(frame).write_parquet(path, partition_by="clinic"),
    "DuckDB": lambda frame, path: duckdb.sql(
        f"copy frame to '{path}' (format parquet, partition_by (clinic, year))"
    ),
}


@pytest.mark.parametrize("writer", FOLDERS)
def test_a_folder_is_one_table_with_its_partition_columns(writer):
    FOLDERS[writer](FRAME, "d")
    for method in ("global", "sadl"):
        fit = distreg.fit(None, "y", "clinic", method, data="d")
        assert_same_fit(fit, distreg.fit(None, "y", "clinic", method, data=FRAME))
    one_site = distreg.fit(y="y", data=Path("d"))
    assert [(site["name"], site["rows"]) for site in one_site.sites] == [("d", 120)]
    assert set(one_site.terms) == {"intercept", "a", "b", "clinic[B c/d]", "year"}


def test_a_null_partition_and_a_categorical_one():
    arm = pd.Categorical(["1", "2", None] * 40)
    table().assign(arm=arm).to_parquet("d", partition_cols=["arm"])
    fit = distreg.fit(y="y", data="d", drop_incomplete=True)
    assert (fit.terms[3:], fit.sites[0]["dropped"]) == (["arm[2]"], 40)


def test_files_that_people_named_are_sites_and_folders_of_parts_are_too():
    Path("sites").mkdir()
    WRITERS["t.csv"](table(1), "sites/north.csv")
    WRITERS["parts"](table(2), "sites/south.parquet")
    for paths in ("sites", "sites/*"):
        rows = read(paths)
        assert (rows.sites, rows.sizes) == (("north", "south"), (120, 120))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("d/_SUCCESS", "has no file to read"),
        ("d/_delta_log/0.json", "Delta format"),
        ("d/~$a.xlsx", "has no file to read"),
        ("d/a.dta", r"a Stata file.*pandas.read_stata"),
        ("d/a.sas7bdat", "a SAS file"),
        ("d/a.sav", "an SPSS file"),
        ("d/a.xlsx", "Cannot read d/a.xlsx as a workbook"),
        ("d/a.feather", "Cannot read d/a.feather"),
        *((f"d/a.csv.{codec}", f"Cannot read d/a.csv.{codec}") for codec in ("xz", "bz2", "zst")),
    ],
)
def test_what_is_not_read_is_named(name, message):
    Path(name).parent.mkdir(parents=True)
    Path(name).write_text("x,y\n1,2\n3,4\n5,6\n")
    with pytest.raises(InputError, match=message):
        read("d")


@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/00001-1f2e.metadata.json"),
    ],
)
def test_a_table_with_a_transaction_log_is_refused_by_any_path(kind, log, monkeypatch):
    for name in (log, "site=a/rows.parquet"):
        Path("lake/t", name).parent.mkdir(parents=True)
        table().to_parquet(Path("lake/t", name))
    Path("link.parquet").symlink_to("lake/t/site=a/rows.parquet")
    for path in (
        "lake",
        "lake/t",
        "lake/t/*",
        "lake/t/site=a",
        "lake/**/*.parquet",
        "link.parquet",
    ):
        with pytest.raises(InputError, match=f"lake/t is a table in {kind} format"):
            read(path)
    table().to_parquet("lake/export.parquet")
    assert len(read("lake/export.parquet")) == 120
    monkeypatch.chdir("lake/t/site=a")
    with pytest.raises(InputError, match=kind):
        read("rows.parquet")


@pytest.mark.parametrize(
    ("names", "are_sites"),
    [
        (["050441", "330214"], True),
        (["20240101_north", "20240101_south"], True),
        (["data_2023", "data_2024"], True),
        (["data_0", "data_1"], False),
        (["part.0", "part.1"], False),
        (["000000_0", "000001_0"], False),
        (["00000000", "00000001"], False),
        (["part-00003-1f2e", "part-00007-1f2e"], False),
    ],
)
def test_numbered_files_are_parts_only_as_programs_number_them(names, are_sites):
    Path("d").mkdir()
    for name in names:
        table(rows=3).to_csv(f"d/{name}.csv", index=False)
    assert list(read("d").sites) == (names if are_sites else ["d"])


def test_a_partition_named_null_is_missing_by_default():
    FRAME.replace("A", "NULL").to_parquet("d", partition_cols=["clinic"])
    with pytest.raises(InputError, match=r"column 'clinic' is empty.*--missing ''"):
        read("d", site="clinic")
    assert read("d", site="clinic", source={"missing": ""}).sites == ("B c/d", "NULL")


@pytest.mark.parametrize("suffix", ["parquet", "feather", "csv", "csv.zst"])
def test_a_relative_path_may_hold_a_colon(suffix):
    path = Path(f"run-10:00/export-10:00.{suffix}")
    path.parent.mkdir()
    write_shard(path, {"x": np.arange(3.0), "y": np.ones(3)})
    assert [row["x"] for row in records(read(path))] == [0, 1, 2]
