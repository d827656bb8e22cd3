import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Lasso

import distreg
from distreg import InputError, Source
from distreg.regression.sample import design, gram, runs
from tests.io.conftest import empty_folder, run  # noqa: F401
from tests.io.files import read, write_shard
from tests.storage.forms import assert_one_fit, coded_table

pytestmark = pytest.mark.filterwarnings("ignore::distreg.DistregWarning")


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr("distreg.data.memory.LARGE_CELLS", 0)
    monkeypatch.setattr("distreg.io.read.rows.LARGE_CELLS", 0)
    monkeypatch.setattr(runs, "LONGEST_BATCH", 700)


OPTIONS = [
    {},
    {"family": "logistic"},
    {"family": "poisson", "method": "scdl"},
    {"method": "scdl-all", "site_effects": True},
    {"method": "sadl", "weights": np.arange(1800) % 7},
    {"lam": "cv", "intercept": False, "tau": 3.0},
    {"cluster": np.arange(1800) % 90},
    {"cluster": np.arange(1800) % 12, "method": "scdl-all"},
    {"method": "scdl", "targets": [1, 2], "precision": "pooled"},
]


@pytest.mark.parametrize(("seed", "options"), list(enumerate(OPTIONS)))
def test_every_form_of_a_table_gives_one_fit(seed, options, monkeypatch):
    forms, y, sites = coded_table(seed, options.get("family", "linear"))
    if seed:
        del forms["float32 by columns"]  # each type of array has to be compiled for
    fits = {name: distreg.fit(X, y, sites, **options) for name, X in forms.items()}
    # A fit treats levels with more care than columns that it knows nothing of, so the factors'
    # intervals are compared with those of the same factors as dense indicators.
    monkeypatch.setattr(design, "FEW_INDICATORS", 1000)
    assert_one_fit(fits["factors"], distreg.fit(forms["factors"], y, sites, **options))
    expected = fits["dense"].predict(forms["dense"], sites)
    for name, fit in fits.items():
        if name != "factors":
            assert_one_fit(fit, fits["dense"])
        if name != "factors" or options.get("intercept", True):  # or else they have a level more
            assert_allclose(fit.estimate, fits["dense"].estimate, atol=1e-5)
            assert_allclose(fit.predict(forms[name], sites), expected, atol=1e-4)


def wide(seed=0, rows=300, columns=900):
    rng = np.random.default_rng(seed)
    X = sparse.random_array(
        (rows, columns), density=0.06, rng=rng, data_sampler=rng.standard_normal
    )
    return X.tocsr(), 5 + X @ (np.arange(columns) < 4) * 4 + rng.normal(size=rows)


@pytest.mark.parametrize(
    "options", [{"targets": list(range(0, 900, 45))}, {"family": "poisson", "targets": [0]}]
)
def test_more_columns_than_rows(options, monkeypatch):
    X, y = wide()
    y = y if "family" not in options else np.round(np.exp(y / 8))
    expected = distreg.fit(X.toarray(), y, **options)
    monkeypatch.setattr(gram, "SHARED_BLOCK", 0)
    assert_allclose(distreg.fit(X, y, **options).ci_low, expected.ci_low, atol=1e-5)


def test_copies_of_a_column_are_found_as_in_dense_rows():
    X, y = wide(columns=400)
    flag = X[:, [5]].toarray() != 0
    X = np.c_[X.toarray(), -2 * X[:, [0]].toarray(), flag, ~flag]
    fits = [distreg.fit(each, y, targets=[0, 1, -3, -2, -1]) for each in (X, sparse.csr_array(X))]
    assert fits[0].warnings == fits[1].warnings != []
    assert_allclose(fits[1].ci_low, fits[0].ci_low, atol=1e-5)


@pytest.mark.parametrize("tau", [np.inf, 1.0])
def test_huber_lasso(tau):
    X, y = wide()
    X = sparse.hstack([X, 1e6 + np.arange(300.0)[:, None]], format="csc")
    found = distreg.huber_lasso(X, y, tau, 0.02)
    if tau == np.inf:
        theirs = Lasso(0.02, tol=1e-12, max_iter=10**5).fit(X.toarray(), y)
        assert_allclose(found[1:], theirs.coef_, atol=1e-4)
    assert_allclose(found[1:], distreg.huber_lasso(X.toarray(), y, tau, 0.02)[1:], atol=1e-4)


def test_cells_given_twice_are_added_and_the_callers_matrix_is_unchanged():
    X, y = wide(columns=20)
    halves = sparse.csr_array((np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr))
    assert_allclose(distreg.fit(halves, y).estimate, distreg.fit(X, y).estimate)
    assert halves.nnz == 2 * X.nnz


def test_missing_cells_thin_columns_and_unseen_sites_in_a_sparse_matrix():
    forms, y, sites = coded_table(0)
    X = np.c_[forms["dense"], np.arange(1800) == 9, (sites == 0) | (np.arange(1800) == 1)]
    X[4, 2] = np.nan
    with pytest.raises(InputError, match="row 4, column 'x3' is empty"):
        distreg.fit(sparse.csr_array(X), y, sites)
    fit, expected = (
        distreg.fit(each, y, sites, drop_incomplete=True) for each in (sparse.csr_array(X), X)
    )
    assert (fit.thin_columns, fit.rare_levels) == (["x63"], {})
    assert_one_fit(fit, expected)
    fit = distreg.fit(forms["csr"], y, sites, site_effects=True)
    assert np.isnan(fit.predict(forms["csr"][:3], [0, 7, 1])).tolist() == [False, True, False]
    with pytest.raises(InputError, match="numbers only"):
        distreg.fit(forms["csr"], y, categorical=["x1"])


def test_a_missing_level_of_a_large_factor():
    forms, y, _ = coded_table(0)
    X = forms["factors"].assign(f1=lambda d: d.f1.mask(d.index == 2))
    with pytest.raises(InputError, match="row 2, column 'f1' is empty"):
        distreg.fit(X, y)
    assert np.isnan(distreg.fit(forms["factors"], y).predict(X[:4])).tolist() == [0, 0, 1, 0]


def test_npz_files(run):  # noqa: F811
    forms, y, sites = coded_table(1)
    for site in range(3):
        sparse.save_npz(f"{site}.npz", sparse.csc_array(np.c_[forms["dense"], y][sites == site]))
    run("fit ?.npz --response x63 --out r")
    expected = distreg.fit(forms["dense"], y, sites)
    assert_one_fit(distreg.load("r"), expected)
    assert_one_fit(distreg.fit(y="x63", data=Source("?.npz", memory=1000)), expected)
    run("predict r 0.npz --keep x63,x1 --out p.csv")
    wanted = np.c_[y, forms["dense"][:, 0], expected.predict(forms["dense"])][sites == 0]
    assert_allclose(pd.read_csv("p.csv"), wanted, atol=1e-4)
    np.savez("dense.npz", X=np.ones((3, 3)))
    assert "scipy.sparse.save_npz" in run("fit dense.npz --response x3", 2).err


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npy"])
def test_files_are_held_in_the_smallest_type_that_changes_no_cell(suffix):
    for cell, kind in {2: "int8", 200: "float32", np.nan: "float32", 0.1: "float64"}.items():
        write_shard(path := Path(f"a.{suffix}"), {"x": np.array([1.0, cell]), "y": np.ones(2)})
        (block,) = read(path).blocks()
        assert block["X"].dtype == kind
        np.testing.assert_equal(block["X"][:, 0], [1, cell])


@pytest.mark.parametrize("form", ["int8", "sparse", "factor"])
def test_no_form_is_copied_as_floats(form, monkeypatch):
    monkeypatch.setattr(runs, "BATCH_CELLS", 1 << 16)
    rng, rows, columns = np.random.default_rng(0), 30_000, 150
    codes, y = np.arange(rows) % columns, rng.normal(size=rows)
    X = np.eye(columns, dtype=np.int8)[codes][:, 1:].copy()
    X = {
        "int8": X,
        "sparse": sparse.csr_array(X),
        "factor": pd.DataFrame({"f": pd.Categorical(codes)}),
    }[form]
    distreg.fit(X[:3000], y[:3000])
    tracemalloc.start()
    distreg.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * rows * columns / 4
