"""Rows of totals are refused, and coincidences in ordinary data are not."""

import numpy as np
import pandas as pd
import pytest

from distreg import InputError
from distreg.data.source import Source
from distreg.io.read import text
from distreg.io.read.table import Request, join_cuts
from distreg.io.read.totals import find_total_row
from tests.io.files import read

GENERATOR = np.random.default_rng(5)
ROWS = pd.DataFrame(
    {
        "ward": np.repeat(list("ABCDEF"), 20),
        "x": GENERATOR.random(120),
        "y": GENERATOR.gamma(2, size=120),
    }
)
FOOTNOTE = pd.DataFrame({"ward": ["Source: ward register"]})


def sum_rows(rows, label=None):
    return pd.DataFrame({"ward": [label], "x": rows.x.sum(), "y": rows.y.sum()})


WITH_SUBTOTALS = [part for _, rows in ROWS.groupby("ward") for part in (rows, sum_rows(rows))]
# The parts of each table, and the line of the row to be reported.
LAYOUTS = {
    "unlabelled": ([ROWS, sum_rows(ROWS)], 122),
    "in another language": ([ROWS, sum_rows(ROWS, "Yhteensä")], 122),
    "above a footnote": ([ROWS, sum_rows(ROWS, "Total"), FOOTNOTE], 122),
    "beside a mean": ([ROWS, sum_rows(ROWS).assign(x=ROWS.x.mean())], 122),
    "first": ([sum_rows(ROWS, "All wards"), ROWS], 2),
    "subtotals": (WITH_SUBTOTALS, 22),
    "subtotals and a total": ([*WITH_SUBTOTALS, sum_rows(ROWS)], 22),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_total_is_refused_with_its_row(layout):
    parts, line = LAYOUTS[layout]
    frame = pd.concat(parts)
    frame.to_csv("exact.csv", index=False)
    frame.to_csv("rounded.csv", index=False, float_format="%.2f")
    frame.to_excel("book.xlsx", index=False)
    for path in ("exact.csv", "rounded.csv", "book.xlsx"):
        with pytest.raises(InputError, match=rf"{path}, row {line} looks like a total: in .*'y'"):
            read(path, chosen=["x"])
    frame.to_parquet("a.parquet", index=False)
    assert len(read("a.parquet", chosen=["x"])) == len(frame)


@pytest.mark.parametrize("small_table_rows", [10, 10_000])
@pytest.mark.parametrize("part_count", [1, 3])
def test_a_total_is_found_in_any_parts_and_chunks(monkeypatch, part_count, small_table_rows):
    monkeypatch.setattr(text, "BATCH_BYTES", 500)
    monkeypatch.setattr(text, "LEAST_BATCH_ROWS", 1)
    monkeypatch.setattr(text, "SMALL_TABLE_ROWS", small_table_rows)
    pd.concat(LAYOUTS["above a footnote"][0]).to_csv("a.csv", index=False)
    table = text.TextTable("a.csv", ["y"], Source(()))
    last_span = join_cuts([table.cut(index, part_count) for index in range(part_count)])[-1]
    with pytest.raises(InputError, match="row 122 looks like a total"):
        list(table.batches(last_span, Request([1, 2])))


def test_a_large_file_without_an_outlier_at_its_end_is_not_searched(monkeypatch):
    monkeypatch.setattr(text, "find_total_row", pytest.fail)
    pd.concat([ROWS] * 100).to_csv("a.csv", index=False)
    assert len(read("a.csv")) == 12_000


@pytest.mark.parametrize(
    "column",
    [
        2.0 ** np.arange(20),
        (100 / 2.0 ** np.arange(12)).round(2),
        np.r_[0.5, 0.5 * 2.0 ** np.arange(12)],
        np.tile([1.0, 2, 3], 50),
        np.tile([10.0, 20, 30, 60], 50),
        np.arange(200.0),
        np.zeros(50),
        np.full(50, np.nan),
        np.ones(1),
    ],
    ids=["doubling", "dilution", "doses", "visits", "times", "index", "zeros", "empty", "one row"],
)
def test_designs_that_contain_sums_are_no_totals(column):
    assert find_total_row(column[:, None]) is None
    assert find_total_row(np.column_stack([column, column])) is None


def test_random_counts_and_rounded_values_are_no_totals():
    rng = np.random.default_rng(0)
    for _ in range(100):
        shape = rng.integers(3, 300), rng.integers(1, 5)
        counts = rng.poisson(rng.choice([0.05, 1, 20]), shape).astype(float)
        for values in (counts, rng.standard_t(2, shape).round(1), rng.lognormal(0, 2, shape)):
            assert find_total_row(values) is None


def test_a_last_row_labelled_as_a_summary_is_refused_unless_the_label_is_a_level():
    pd.concat([ROWS, sum_rows(ROWS[:1], "Average")]).to_csv("a.csv", index=False)
    with pytest.raises(InputError, match="row 122, column 'ward' holds 'Average'"):
        read("a.csv")
    ROWS.replace("F", "Average").to_csv("a.csv", index=False)
    assert len(read("a.csv")) == 120
