import io
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import distreg
from distreg import DistregWarning, InputError
from distreg.data.matching import Matcher
from distreg.io.read import table as batches
from distreg.io.read import text
from tests.io.files import records
from tests.io.tables import WRITERS, table

FRAME = table().assign(arm=["01", "02", "ctl"] * 40, clinic=["p", "q"] * 60)
NEW = FRAME.drop(columns="y").assign(id=[f"{row:05}" for row in range(120)])


@pytest.fixture(scope="module")
def fit():
    return distreg.fit(None, "y", "clinic", data=FRAME, categorical=["arm"], site_effects=True)


@pytest.fixture
def expected(fit):
    fit.save("r")
    columns = [1, NEW.a, NEW.b, NEW.arm == "02", NEW.arm == "ctl", NEW.clinic == "q"]
    return sum(slope * column for slope, column in zip(fit.lasso, columns, strict=True)).to_numpy()


def test_columns_are_found_by_name_in_anything_that_has_names(fit, expected):
    shuffled = NEW.iloc[:, ::-1].rename(columns=str.upper).assign(on=pd.Timestamp("2024-01-01"))
    forms = [shuffled, pl.from_pandas(shuffled), pa.table(shuffled), shuffled.to_dict("list")]
    for X in [*forms, shuffled.to_records(index=False), NEW[["a", "b", "arm"]].to_numpy()]:
        np.testing.assert_allclose(fit.predict(X, NEW.clinic, "lasso"), expected)
    for row in (shuffled.iloc[1], shuffled.iloc[1].to_dict()):
        np.testing.assert_allclose(fit.predict(row, "q", "lasso"), expected[1:2])
    with pytest.raises(InputError, match="X has no column 'b'"):
        fit.predict(NEW.rename(columns={"b": "c"}), NEW.clinic)
    with pytest.raises(InputError, match="different indexes"):
        fit.predict(NEW[::-1], NEW.clinic)


def test_a_series_of_another_name_is_refused():
    fit = distreg.fit(FRAME[["a"]], FRAME.y)
    np.testing.assert_allclose(fit.predict(FRAME.a), fit.predict(FRAME))
    with pytest.raises(InputError, match="no column 'a'"):
        fit.predict(FRAME.b)


def test_levels_that_lost_their_zeros_or_case_are_found(fit, expected):
    new = NEW.assign(arm=[1, 2, "CTL"] * 40)
    np.testing.assert_allclose(fit.predict(new, NEW.clinic, "lasso"), expected)


@pytest.mark.parametrize(
    ("level", "cell"),
    [
        ("TRUE", True),
        ("1", True),
        ("2024-01-31T10:00:00.000000", pd.Timestamp("2024-01-31 10:00")),
        ("90000000000 microseconds", pd.Timedelta(hours=25)),
    ],
)
def test_levels_are_found_as_format_1_spelt_them(level, cell):
    rows = Matcher(["c"], {"c": ["other", level]}).match(pd.DataFrame({"c": [cell]}))
    assert records(rows) == [{"site": "0", "c": level}]


def test_unseen_levels_give_counted_nans(run, fit, expected):
    new = NEW.assign(arm=NEW.arm.mask(NEW.index < 2, "new"), clinic=NEW.clinic.replace("q", "r"))
    expected = np.where((NEW.index < 2) | (NEW.clinic == "q"), np.nan, expected)
    note = "61 row(s) have a level that the fit has not seen (2 in 'arm', 60 in 'site')"
    with pytest.warns(DistregWarning) as caught:
        np.testing.assert_allclose(fit.predict(new, new.clinic, "lasso"), expected)
    assert note in str(caught[0].message) and caught[0].filename == __file__
    new.to_csv("new.csv", index=False)
    printed = run("predict r new.csv --stage lasso")
    np.testing.assert_allclose(pd.read_csv(io.StringIO(printed.out)).prediction, expected)
    assert printed.err.count(note) == 1


@pytest.mark.parametrize("form", WRITERS)
def test_columns_are_kept_from_any_format(run, expected, monkeypatch, form):
    monkeypatch.setattr(text, "BATCH_BYTES", 500)
    monkeypatch.setattr(text, "LEAST_BATCH_ROWS", 1)
    WRITERS[form](NEW, form)
    run(f"predict r {form} --keep ID,a,cl* --keep arm --stage lasso --out p.parquet")
    found = pd.read_parquet("p.parquet").sort_values("id", ignore_index=True)
    wanted = NEW[["id", "a", "clinic", "arm"]].assign(prediction=expected)
    pd.testing.assert_frame_equal(found, wanted)


READERS = {
    "p.csv": lambda path: pd.read_csv(path, dtype={"id": str}),
    "p.tsv.xz": lambda path: pd.read_csv(path, sep="\t", dtype={"id": str}),
    "p.csv.zst": lambda path: pd.read_csv(pa.input_stream(path), dtype={"id": str}),
    "p.parquet": pd.read_parquet,
    "p.feather": pd.read_feather,
    "p.npy": lambda path: pd.DataFrame(np.load(path)),
}


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("rows", [0, 120])
def test_the_format_is_that_of_the_name(run, expected, name, rows):
    NEW[:rows].to_csv("new.csv", index=False)
    run(f"predict r new.csv --keep id --stage lasso --out {name}")
    found = READERS[name](name)
    assert (list(found), list(found.id)) == (["id", "prediction"], list(NEW.id[:rows]))
    np.testing.assert_allclose(found.prediction.astype(float), expected[:rows])


def test_kept_text_stays_text_in_a_spreadsheet(run, expected):
    NEW[:3].assign(id=["=1+1", "-5", "NA"]).to_csv("new.csv", index=False)
    lines = run("predict r new.csv --keep id").out.splitlines()
    assert [line.split(",")[0] for line in lines] == ["id", "'=1+1", "-5", "NA"]


def test_what_cannot_be_written_leaves_no_file(run, expected):
    NEW.assign(prediction=1).to_csv("new.csv", index=False)
    NEW.assign(id=1.5).to_parquet("first.parquet")
    NEW.assign(id="p1").to_parquet("second.parquet")
    assert "Name it .csv" in run("predict r new.csv --out p.xlsx", 2).err
    assert "out of --keep" in run("predict r new.csv --keep prediction --out p.csv", 2).err
    line = "predict r first.parquet second.parquet --keep id --out"
    assert "Write .csv" in run(f"{line} p.parquet", 2).err
    assert not list(Path().glob("p.*"))
    run(f"{line} p.csv")


def test_predictions_are_streamed(run, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 1 << 16)
    distreg.fit(table().to_numpy()[:, :2], table().y).save("r")
    np.save("new.npy", np.ones((500_000, 2)))
    run("predict r new.npy --out warm.parquet")
    tracemalloc.start()
    run("predict r new.npy --out p.parquet")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 500_000 / 4 and len(pd.read_parquet("p.parquet")) == 500_000
