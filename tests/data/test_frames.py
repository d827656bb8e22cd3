import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from distreg import InputError
from distreg.data.memory import as_rows


def read(X, **options):
    """Return X's columns by name, with labels in place of their indices."""
    rows = as_rows({"X": X}, **options)
    matrix = np.vstack([block["X"] for block in rows.blocks()])
    return {
        name: [
            None
            if np.isnan(cell)
            else rows.levels[name][int(cell)]
            if name in rows.levels
            else cell
            for cell in column
        ]
        for name, column in zip(rows.columns["X"], matrix.T, strict=True)
    }


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.array([1, None, 3], "Int64"), [1, None, 3]),
        (pd.array([1.5, None, 3], "Float32"), [1.5, None, 3]),
        (pd.array([True, None, False], "boolean"), [1, None, 0]),
        (pd.array([1, None, 3], "int64[pyarrow]"), [1, None, 3]),
        (pd.Series([1, pd.NA, 0.1], dtype=object), [1, None, 0.1]),
        (pd.Series(["1", "NA", " 2.5e1"], dtype=object), [1, None, 25]),
        (pd.Series(["a", None, " b"], dtype=object), ["a", None, "b"]),
        (pd.array(["a", None, "b"], "string"), ["a", None, "b"]),
        (pd.Categorical([2, None, 1], categories=[1, 2, 3]), ["2", None, "1"]),
        (pd.Categorical(["NA", "Aa", "AA"]), ["NA", "Aa", "AA"]),
        (pd.period_range("2024-01", periods=3, freq="M"), ["2024-01", "2024-02", "2024-03"]),
        (pd.arrays.SparseArray([0, 1.5, np.nan]), [0, 1.5, None]),
        ([b"a", b"\xff", None], ["a", "\\xff", None]),
        (["caf\u00e9", "cafe\u0301", "18-25"], ["caf\u00e9", "caf\u00e9", "18-25"]),
    ],
)
def test_pandas_columns(column, expected):
    assert read(pd.DataFrame({"c": column, 7: [1, 2, 3]})) == {"c": expected, "7": [1, 2, 3]}


def test_polars_columns():
    frame = pl.DataFrame({"n": [1, None], "b": [None, True], "s": ["x", None], "c": ["2", "1"]})
    assert read(frame.with_columns(pl.col("c").cast(pl.Categorical))) == {
        "n": [1, None],
        "b": [None, 1],
        "s": ["x", None],
        "c": ["2", "1"],
    }


def test_declared_columns_of_an_array_become_labels():
    X = np.array([[1.0, 5.0], [2.0, np.nan]])
    assert read(X, categorical=["x2"]) == {"x1": [1, 2], "x2": ["5", None]}


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "two"], r"site 'b', row 2, column 'c' holds 'two'.*first at site 'a', row 0"),
        ([1.0, "n.d.", 3.0], r"site 'a', row 1, column 'c' holds 'n.d.'"),
        (["1,200", "1,300", "2,000"], r"site 'a', row 0, column 'c' holds '1,200'.*thousands"),
        (["low", "high", "Low"], r"row 2, column 'c' holds 'Low', and an earlier row 'low'"),
        ([[1], [2], [3]], "'c' holds objects that are not numbers or text"),
        (["a b", "c", "a  b"], "looks like another of its labels"),
        (pd.to_datetime(["2020-01-01"] * 3), "column 'c' holds '2020-01-01 00:00:00'"),
    ],
)
def test_errors_name_site_column_and_row(cells, message):
    with pytest.raises(InputError, match=message):
        read(pd.DataFrame({"c": cells}), sites=["a", "a", "b"])


def test_text_in_a_response_is_refused():
    with pytest.raises(InputError, match="site '0', row 1, column 'price' holds 'free'"):
        as_rows({"X": np.ones((2, 1)), "y": pd.Series(["1", "free"], name="price")})


def test_repeated_and_unknown_names_are_refused():
    with pytest.raises(InputError, match="more than one column named 'a'"):
        read(pd.DataFrame([[1, 2]], columns=["a", "a"]))
    with pytest.raises(InputError, match="'b', which is not a column"):
        read(pd.DataFrame({"a": [1]}), categorical=["b"])


def test_a_float64_array_is_not_copied():
    X = np.arange(6.0).reshape(3, 2)
    (block,) = as_rows({"X": X}).blocks()
    assert np.shares_memory(block["X"], X)


CODES = pa.array([3, 1, 3]).dictionary_encode()


@pytest.mark.parametrize(
    "frame",
    [
        pa.table({"c": CODES}).to_pandas(types_mapper=pd.ArrowDtype),
        {"c": CODES},
        {"c": pl.Series(["3", "1", "3"], dtype=pl.Categorical)},
    ],
    ids=["pandas", "dict of Arrow", "dict of polars"],
)
def test_dictionary_columns_of_numbers_are_factors(frame):
    assert read(frame) == {"c": ["3", "1", "3"]}


@pytest.mark.parametrize("kind", ["dok_array", "dok_matrix", "lil_array", "coo_array", "csc_array"])
def test_any_sparse_format_equals_the_dense_matrix(kind):
    dense = np.array([[0, 1.5], [2, 0], [0, 0]])
    (block,) = as_rows({"X": getattr(sparse, kind)(dense)}).blocks()
    np.testing.assert_array_equal(block["X"].toarray(), dense)


@pytest.mark.parametrize("dtype", [bool, float])
def test_duplicate_sparse_entries_are_summed_in_their_own_type(dtype):
    matrix = sparse.csr_array((np.ones(3, dtype), [1, 1, 0], [0, 2, 3]), shape=(2, 2))
    (block,) = as_rows({"X": matrix}).blocks()
    assert matrix.nnz == 3
    np.testing.assert_array_equal(block["X"].toarray(), matrix.toarray())
