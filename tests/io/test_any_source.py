"""One table gives one fit, or one refusal, in whatever form it comes."""

import uuid

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import distreg
from distreg import InputError, Source
from tests.io.tables import WRITERS, assert_same_fit, random_table, table

FORMS = ["frame", "polars", "t.csv", "t.parquet", "t.feather"]
each_form = pytest.mark.parametrize("form", FORMS)
typed_forms = pytest.mark.parametrize("form", [form for form in FORMS if form != "t.csv"])


def fit_as(form, frame, reading=None, **options):
    if form in WRITERS:
        WRITERS[form](frame, form)
    data = form if form in WRITERS else pl.from_pandas(frame) if form == "polars" else frame
    return distreg.fit(y="y", data=Source(data, **reading or {}), **options)


@pytest.mark.parametrize("seed", range(3))
def test_random_tables_give_the_frames_own_fit_in_every_format(seed):
    frame, codes = random_table(seed)
    options = {"categorical": codes, "drop_incomplete": True}
    X = frame.drop(columns=["y", "clinic"])
    expected = distreg.fit(X, frame.y, frame.clinic, **options)
    assert len(expected.terms) == 17 and 0 < sum(site["dropped"] for site in expected.sites) < 60
    for form in ["frame", "polars", *WRITERS]:
        assert_same_fit(fit_as(form, frame, sites="clinic", **options), expected)
    for data in (pa.table(frame), duckdb.sql("select * from frame")):
        assert_same_fit(distreg.fit(None, "y", "clinic", data=data, **options), expected)
    streamed = fit_as("t.csv", frame, {"memory": 100}, sites="clinic", **options)
    assert_same_fit(streamed, expected)


@each_form
@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "str"])
def test_a_numeric_code_for_missing(form, dtype):
    frame = table().assign(a=lambda d: (d.a * 100).round().mask(d.index < 5, -999).astype(dtype))
    fit = fit_as(form, frame, {"missing": [-999]}, drop_incomplete=True)
    whole = distreg.fit(frame[5:][["a", "b"]].astype(float), frame.y[5:])
    np.testing.assert_allclose(fit.estimate, whole.estimate)


@typed_forms
@pytest.mark.parametrize(
    ("arm", "terms"),
    [
        (pd.Categorical(["1", "2", "3"] * 40), ["arm[2]", "arm[3]"]),
        (pd.Categorical(["drug", "placebo"] * 60, ["placebo", "drug"], True), ["arm[drug]"]),
        (pd.Categorical(["b", "a"] * 60), ["arm[b]"]),
    ],
)
def test_categoricals_and_their_order(form, arm, terms):
    frame = table().assign(arm=arm)
    if form == "polars" and arm.ordered:  # polars' own type for an order
        data = pl.from_pandas(frame).cast({"arm": pl.String}).cast({"arm": pl.Enum(arm.categories)})
        assert distreg.fit(y="y", data=data).terms[3:] == terms
    else:
        assert fit_as(form, frame).terms[3:] == terms


def test_the_order_in_which_polars_met_the_levels_means_nothing():
    frame = pl.from_pandas(table()).with_columns(
        arm=pl.Series(["zz", "yy"] * 60, dtype=pl.Categorical)
    )
    frame.write_parquet("t.parquet")
    for data in (frame, "t.parquet"):
        assert distreg.fit(y="y", data=data).terms[3:] == ["arm[zz]"]


def test_a_categorical_in_one_file_declares_the_column_in_all():
    table(1).assign(arm=[1, 2] * 60).to_csv("a.csv", index=False)
    table(2).assign(arm=pd.Categorical([2, 3] * 60)).to_parquet("b.parquet")
    assert distreg.fit(y="y", data=["a.csv", "b.parquet"]).terms[3:] == ["arm[2]", "arm[3]"]


def test_intervals_as_levels():
    frame = table().assign(b=lambda d: pd.cut(d.b, [-9, -1, 0, 9]))
    assert fit_as("frame", frame).terms[2:] == ["b[(-1, 0]]", "b[(0, 9]]"]


@pytest.mark.parametrize("declared", [[], ["smoker"]])
def test_booleans_in_any_spelling(declared):
    spellings = [["TRUE", "FALSE"], [True, False], ["true", "false"], [True, False]]
    for seed, values in enumerate(spellings):
        name = f"{seed}.{'parquet' if seed == 3 else 'csv'}"
        WRITERS[f"t{name[1:]}"](table(seed).assign(smoker=values * 60), name)
    fit = distreg.fit(y="y", data="?.*", categorical=declared)
    pooled = pd.concat(map(table, range(4))).assign(smoker=[1, 0] * 240)
    assert fit.terms[3:] == ["smoker[True]" if declared else "smoker"]
    np.testing.assert_allclose(fit.estimate, distreg.fit(y="y", data=pooled).estimate, rtol=1e-6)


@each_form
@pytest.mark.parametrize("cells", [["TRUE", "FALSE", "unknown"], ["unknown", "true", "False"]])
def test_booleans_beside_another_label_are_levels(form, cells):
    frame = table().assign(c=cells * 40)
    fit, declared = fit_as(form, frame), fit_as(form, frame, categorical=["c"])
    assert fit.terms[3:] == ["c[True]", "c[unknown]"]
    assert_same_fit(fit, declared)


@each_form
def test_long_codes_beside_a_null(form):
    codes = pd.array([1234567890123456789, 1234567890123456790] * 60, dtype="Int64")
    codes[3] = pd.NA
    fit = fit_as(form, table().assign(clinic=codes), sites="clinic", drop_incomplete=True)
    found = {site["name"]: site["rows"] for site in fit.sites if site["rows"]}
    assert found == {"1234567890123456789": 60, "1234567890123456790": 59}


@each_form
@pytest.mark.parametrize("unit", ["D", "h", "date"])
def test_durations_and_dates_are_refused_unless_declared(form, unit):
    stay = pd.to_timedelta([1, 2] * 60, unit.replace("date", "D"))
    frame = table().assign(stay=stay + pd.Timestamp("2024-01-01") if unit == "date" else stay)
    with pytest.raises(InputError, match=r"'stay' holds .*Write numbers plainly.*--categorical"):
        fit_as(form, frame)
    level = {"D": "2 days", "h": "0 days 02:00:00", "date": "2024-01-03"}[unit]
    assert fit_as(form, frame, categorical=["stay"]).terms[3:] == [f"stay[{level}]"]


@each_form
def test_na_as_a_label(form):
    frame = table().assign(region=["AS", "EU", "NA"] * 40)
    with pytest.raises(InputError, match=r"'region' is empty or NA.*--missing ''"):
        fit_as(form, frame)
    assert "region[NA]" in fit_as(form, frame, {"missing": ""}).terms
    if form != "t.csv":  # where R writes NA for a missing code too
        assert "region[NA]" in fit_as(form, frame, categorical=["region"]).terms


@each_form
def test_row_labels_saved_twice_are_no_predictor(form):
    table().sort_values("y", ignore_index=True).to_csv("first.csv")
    pd.read_csv("first.csv").to_csv("second.csv")
    assert fit_as(form, pd.read_csv("second.csv")).terms == ["intercept", "a", "b"]
    assert fit_as(form, table().reset_index(names="")).terms == ["intercept", "a", "b"]


@pytest.mark.parametrize("other", ["y", "weights", "sites"])
def test_indexes_that_differ_are_refused(other):
    frame = table().assign(weights=lambda d: 1 + abs(d.b), sites=["p", "q"] * 60)
    X = frame[["a"]].sort_values("a")
    given = {role: frame[role].loc[X.index] for role in ("y", "weights", "sites")}
    with pytest.raises(InputError, match=rf"different indexes.*{other}.loc\[X.index\]"):
        distreg.fit(X, **given | {other: frame[other]})
    assert distreg.fit(X, **given).estimate[1] == pytest.approx(2, abs=0.4)


@pytest.mark.parametrize("values", [[uuid.UUID(int=n + 200) for n in range(120)], [None] * 120])
@pytest.mark.parametrize("form", ["frame", "t.csv", "t.parquet"])
def test_a_column_of_uuids_or_nulls_is_named_with_its_remedy(form, values):
    if form == "t.parquet" and values[0]:  # pyarrow 21 does not infer the type
        values = pd.arrays.ArrowExtensionArray(pa.array([each.bytes for each in values], pa.uuid()))
    frame = table().assign(key=values)
    with pytest.raises(InputError, match=r"'key'.*leave it out with --drop"):
        fit_as(form, frame, drop_incomplete=True)
    assert fit_as(form, frame, {"drop": "key"}).terms == ["intercept", "a", "b"]


def test_what_is_not_a_table_in_memory_is_refused():
    with pytest.raises(InputError, match="collect it first"):
        distreg.fit(pl.from_pandas(table()).lazy(), table().y)
    for data in (table().y, np.ones(9), 3):
        with pytest.raises(InputError, match="not a table"):
            distreg.fit(y="y", data=data)
