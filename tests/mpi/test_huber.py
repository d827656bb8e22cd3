import numpy as np
import pandas as pd
import pytest
from mpi4py import MPI

import distreg
from tests.huber.reference import assert_same_fit

pytestmark = pytest.mark.mpi(min_size=2)

RANK, RANKS = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
DATA = distreg.simulate([90, 120, 60, 70, 80], columns=50, design="ar", unlike=True)
MINE = DATA.sites % RANKS == RANK  # on nine ranks, four hold no site


def alone(*arrays, **options):
    """The one-process fit, made at the root."""
    fit = distreg.fit(*arrays, comm=MPI.COMM_SELF, **options) if RANK == 0 else None
    return MPI.COMM_WORLD.bcast(fit)


@pytest.mark.parametrize("method", ["global", "scdl", "scdl-all", "sadl"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"site_effects": True, "tau": "efficient", "simultaneous": True},
        {"targets": [1, 30], "lam": "cv"},
    ],
)
def test_results_depend_on_the_sites_and_not_the_ranks(method, options):
    X = np.asfortranarray(DATA.X[MINE]) if RANK % 2 else DATA.X[MINE]
    fit = distreg.fit(X, DATA.y[MINE], DATA.sites[MINE], method, **options)
    expected = alone(DATA.X, DATA.y, DATA.sites, method, **options)
    assert_same_fit(fit, expected)
    pd.testing.assert_frame_equal(pd.DataFrame(fit.sites), pd.DataFrame(expected.sites), rtol=1e-4)
    assert (fit.precision, fit.ranks) == (expected.precision, RANKS)


@pytest.mark.parametrize("options", [{}, {"nodewise": "cv", "threshold": "cv", "lam": "cv"}])
def test_sites_may_span_ranks_under_global(options):
    rows, X = np.array_split(np.arange(420), RANKS)[RANK], DATA.X[:, :12]
    fit = distreg.fit(X[rows], DATA.y[rows], DATA.sites[rows], **options)
    assert_same_fit(fit, alone(X, DATA.y, DATA.sites, **options))
    with pytest.raises(distreg.InputError, match="has rows on ranks"):
        distreg.fit(X[rows], DATA.y[rows], "one", "sadl")


def test_ranks_with_no_rows_or_one():
    rows = {0: slice(0, 1), RANKS - 1: slice(1, 51)}.get(RANK)
    fit = distreg.fit(*((DATA.X[rows], DATA.y[rows]) if rows else (None, None)), min_count=1)
    assert_same_fit(fit, alone(DATA.X[:51], DATA.y[:51]))


def frame():
    X = pd.DataFrame(DATA.X[:, :3], columns=["a", "b", "c"])
    return X.assign(ward=[f"w{row % 2 + site}" for row, site in enumerate(DATA.sites)])


def test_columns_are_matched_by_name_and_levels_agreed():
    X = frame()[MINE].iloc[:, :: -1 if RANK else 1]
    fit = distreg.fit(X, DATA.y[MINE], DATA.sites[MINE])
    assert fit.terms[1:5] == ["a", "b", "c", "ward[w1]"]
    assert_same_fit(fit, alone(frame(), DATA.y, DATA.sites))


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda X: X.drop(columns="b"), {}, "Site '1' has no column 'b'"),
        (lambda X: X.assign(c=np.inf), {}, "site '1', row 0, column 'c' is infinite"),
        (lambda X: X.assign(c=np.nan), {}, "missing cell"),
        (lambda X: X.iloc[:3], {}, "has 3 rows"),
        (lambda X: X, {"level": 0.9}, "level is 0.95 on rank 0 and 0.9 on rank 1"),
        (lambda X: X, {"tau": -1}, "tau must be"),
        (lambda X: X, {"weights": np.ones(MINE.sum())}, "Some ranks give weights"),
    ],
)
def test_bad_input_on_one_rank_is_raised_on_all(spoil, options, message):
    X, options = (spoil(frame()[MINE]), options) if RANK == 1 else (frame()[MINE], {})
    with pytest.raises(distreg.InputError, match=message):
        distreg.fit(X, DATA.y[MINE], DATA.sites[MINE], **options)


@pytest.mark.parametrize("options", [{}, {"tau": 1.0}, {"site_effects": True}])
def test_absorbed_levels_may_cross_ranks(options):
    rows, sites = np.array_split(np.arange(420), RANKS)[RANK], DATA.sites.copy()
    sites[-1] = 9  # a tiny site, whose effect is absorbed too
    X = np.column_stack([DATA.X[:, :6], np.arange(420) % 7, np.arange(420) // 30])
    y = np.where(np.arange(420) % 50 == 9, -999, DATA.y + X[:, 6] * X[:, 7] / 30)
    options |= {"absorb": [6, 7], "min_count": 2}
    fit = distreg.fit(X[rows], y[rows], sites[rows], **options)
    expected = alone(X, y, sites, **options)
    assert_same_fit(fit, expected)
    assert fit.absorbed_effects == pytest.approx(expected.absorbed_effects, abs=1e-5)


@pytest.mark.parametrize("family", ["logistic", "poisson"])
@pytest.mark.parametrize("method", ["global", "scdl", "sadl"])
def test_the_families_do_not_depend_on_the_ranks(family, method):
    X, y, offset = DATA.X[:, :20], (DATA.y > np.quantile(DATA.y, 0.7)) * 1.0, DATA.X[:, 30] / 3
    fit = distreg.fit(
        X[MINE], y[MINE], DATA.sites[MINE], method, family=family, offset=offset[MINE]
    )
    assert_same_fit(fit, alone(X, y, DATA.sites, method, family=family, offset=offset))


def test_a_response_outside_its_range_is_raised_on_all_ranks():
    y = np.where(DATA.sites == 1, 2.0, DATA.y > 0)
    with pytest.raises(distreg.InputError, match="logistic fit needs 0 or 1"):
        distreg.fit(DATA.X[MINE], y[MINE], DATA.sites[MINE], family="logistic")


@pytest.mark.parametrize("federated", [False, True])
@pytest.mark.parametrize("labels", [("no", "yes"), (1, 2)])
def test_ranks_agree_on_a_response_of_two_labels(labels, federated):
    rng = np.random.default_rng(RANK)
    x = rng.normal(size=100)
    event = (rng.random(100) < 0.5) & (RANK != 1)  # one rank has only the first label
    options = {"family": "logistic", "federated": federated, "min_count": 1}
    fit, expected = (distreg.fit(x, y, **options) for y in (np.array(labels)[1 * event], event))
    assert fit.response_labels == list(map(str, labels))
    np.testing.assert_allclose(fit.estimate, expected.estimate)
    with pytest.raises(distreg.InputError, match="two labels"):
        distreg.fit(x, np.array(["no", "yes" if RANK else "ja"])[np.arange(100) % 2], **options)


def test_levels_are_connected_through_other_ranks():
    firm, year = np.divmod(np.arange(960) // 3, 8)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"firm": firm, "year": year}).assign(
        x=rng.normal(size=960), y=rng.normal(size=960)
    )
    is_fitted = (firm < 20) == (year < 4)
    is_local = (year + firm % 2) % MPI.COMM_WORLD.size == RANK
    fit = distreg.fit("y ~ x | firm + year", data=table[is_fitted & is_local])
    with pytest.warns(distreg.DistregWarning, match="no chain"):
        assert np.array_equal(np.isfinite(fit.predict(table)), is_fitted)
