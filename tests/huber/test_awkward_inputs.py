import numpy as np
import pandas as pd
import pytest

import distreg
from distreg.network import Network
from tests.huber.reference import assert_same_fit

every_method = pytest.mark.parametrize("method", ["global", "scdl", "scdl-all", "sadl"])
pytestmark = pytest.mark.filterwarnings("error")

DATA = distreg.simulate(70, 3, 25, design="ar", signal=2.0)
X, y, SITES = DATA.X, DATA.y, DATA.sites


@every_method
@pytest.mark.parametrize("factor", [1e-8, 1e8])
def test_units_do_not_matter(method, factor):
    units = np.ones(25)
    units[[1, 7]] = factor, 1 / factor
    plain, fit = distreg.fit(X, y, SITES, method), distreg.fit(X * units, y * factor, SITES, method)
    back = np.append(1, units) / factor
    for name in ("lasso", "estimate", "sparse", "std_error"):
        assert getattr(fit, name) * back == pytest.approx(getattr(plain, name), abs=1e-6)
    assert fit.tau == pytest.approx(plain.tau * factor)


@every_method
def test_a_huge_mean_does_not_matter(method):
    shifted = X + np.eye(25)[2] * 1e9
    plain, fit = distreg.fit(X, y, SITES, method), distreg.fit(shifted, y + 1e9, SITES, method)
    assert fit.ci_low[1:] == pytest.approx(plain.ci_low[1:], abs=1e-5)
    assert fit.predict(shifted) - 1e9 == pytest.approx(plain.predict(X), abs=1e-4)


@every_method
@pytest.mark.parametrize("outlier", [0, 50, 1e12])
def test_an_exact_fit_but_for_one_outlier(method, outlier):
    exact = 2 + X @ DATA.truth[1:]
    exact[3] += outlier
    fit = distreg.fit(X, exact, SITES, method)
    assert fit.converged
    assert np.isfinite([fit.std_error, fit.p_value]).all()
    assert fit.estimate[1:] == pytest.approx(DATA.truth[1:], abs=1e-6 + outlier * 1e-14)


@every_method
@pytest.mark.parametrize("others", [1, 4, 30])
def test_a_response_that_is_mostly_one_value(method, others):
    fit = distreg.fit(X, np.where(np.arange(210) < others, y, 3.0), SITES, method, min_count=1)
    assert fit.converged
    assert np.isfinite([fit.estimate, fit.std_error, fit.p_value]).all()
    assert fit.predict(X).mean() == pytest.approx(3, abs=1)


@every_method
@pytest.mark.parametrize("usual", [0.0, -3.0])
def test_rare_events_are_not_clipped_away(method, usual):
    events = usual + np.where(np.arange(210) % 35 == 0, 1 + np.abs(y), 0)
    fit = distreg.fit(X, events, SITES, method, min_count=1)
    least_squares = distreg.fit(X, events, SITES, method, min_count=1, tau=np.inf)
    assert fit.predict(X).mean() == pytest.approx(events.mean(), abs=1e-4)
    assert fit.std_error == pytest.approx(least_squares.std_error)


@every_method
def test_constant_and_repeated_columns_leave_the_others_alone(method):
    padded = np.column_stack([X, np.full(210, 0.1), X[:, 1]])
    with pytest.warns(distreg.DistregWarning) as caught:
        fit = distreg.fit(padded, y, SITES, method)
    assert ["'x26'" in str(caught[0].message), "'x2', 'x27'" in str(caught[1].message)] == [
        True
    ] * 2
    unknown = np.isnan(fit.std_error)
    assert np.flatnonzero(unknown).tolist() == [2, 26, 27]
    assert np.isnan([fit.estimate[unknown], fit.ci_low[unknown], fit.p_value[unknown]]).all()
    plain = distreg.fit(X, y, SITES, method)
    assert fit.ci_low[~unknown] == pytest.approx(np.delete(plain.ci_low, 2), abs=1e-4)
    assert fit.predict(padded) == pytest.approx(plain.predict(X), abs=1e-4)


@every_method
@pytest.mark.parametrize("columns", [8, 25])
def test_collinear_terms_get_no_interval(method, columns):
    indicators = np.eye(4)[np.arange(210) % 4]
    with pytest.warns(
        distreg.DistregWarning, match="Collinear.*'intercept', 'x1', 'x2', 'x3', 'x4'"
    ):
        fit = distreg.fit(
            np.hstack([indicators, X[:, :columns]]), y + indicators[:, 3], SITES, method
        )
    assert np.flatnonzero(np.isnan(fit.std_error)).tolist() == [0, 1, 2, 3, 4]
    assert fit.estimate[5:10] == pytest.approx(2, abs=0.7)


def test_an_indicator_and_its_complement_hide_the_intercept():
    male = np.arange(210) % 2
    with pytest.warns(distreg.DistregWarning):
        fit = distreg.fit(np.column_stack([male, 1 - male, X]), y)
    assert np.flatnonzero(np.isnan(fit.std_error)).tolist() == [0, 1, 2]


@every_method
@pytest.mark.parametrize("lam", ["auto", "cv"])
def test_an_indicator_that_is_absent_at_the_centre(method, lam):
    present, once = (SITES > 0) & (np.arange(210) % 2 == 0), np.arange(210) == 100
    wider = np.column_stack([X[:, :8], present, once])
    fit = distreg.fit(wider, y + 3 * present, SITES, method, lam=lam, min_count=1)
    assert fit.ci_low[9] < 3 < fit.ci_high[9] < fit.ci_low[9] + 2
    assert fit.ci_low[10] < 0 < fit.ci_high[10]


@every_method
@pytest.mark.parametrize(("rows", "columns"), [(30, 1), (40, 600)])
def test_one_predictor_or_far_more_than_rows(method, rows, columns):
    data = distreg.simulate(rows, 4, columns, nonzero=1)
    fit = distreg.fit(data.X[:, 0] if columns == 1 else data.X, data.y, data.sites, method)
    assert fit.sparse == pytest.approx(data.truth, abs=0.6)


def test_tiny_sites():
    sites = np.array(["lone"] + ["main"] * 50)
    assert_same_fit(distreg.fit(X[:51], y[:51], sites), distreg.fit(X[:51], y[:51]))
    assert distreg.fit(X[:51], y[:51], sites, "scdl").centre == "main"
    for method in ("sadl", "scdl-all"):
        with pytest.raises(distreg.InputError, match="Site 'lone' has 1 row"):
            distreg.fit(X[:51], y[:51], sites, method)


@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a.astype(np.float32),
        lambda a: (a * 10).astype(np.int16),
        lambda a: a > 0,
        np.asfortranarray,
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
        lambda a: np.broadcast_to(a, a.shape),
    ],
)
def test_other_kinds_of_array(convert):
    given = convert(X), convert(y)
    copies = [np.array(array, dtype=float, order="C") for array in given]
    assert_same_fit(distreg.fit(*given, SITES), distreg.fit(*copies, SITES), 1e-8)
    assert all(map(np.array_equal, given, copies))


@pytest.mark.parametrize("order", "CF")
@every_method
def test_rows_may_come_in_many_pieces(monkeypatch, method, order):
    data = distreg.simulate(300, 3, 10)
    whole = distreg.fit(data.X, data.y, data.sites, method)
    monkeypatch.setattr("distreg.regression.sample.runs.BATCH_CELLS", 1)
    rows = np.random.default_rng(0).permutation(900)
    fit = distreg.fit(np.asarray(data.X[rows], order=order), data.y[rows], data.sites[rows], method)
    assert_same_fit(fit, whole)
    assert fit.sites == [pytest.approx(site) for site in whole.sites]


@pytest.mark.parametrize("columns", [8, 25])
def test_integer_weights_are_repeated_rows(columns):
    counts = np.random.default_rng(0).integers(0, 4, 210)
    tuning = {"tau": 2.0, "lam": 0.1, "nodewise": 0.1, "threshold": 0.5}
    weighted = distreg.fit(X[:, :columns], y, weights=counts, **tuning)
    repeated = distreg.fit(
        np.repeat(X[:, :columns], counts, axis=0), np.repeat(y, counts), **tuning
    )
    for name in ("lasso", "estimate", "sparse"):
        assert getattr(weighted, name) == pytest.approx(getattr(repeated, name), abs=1e-5)


def test_the_scale_of_weights_does_not_matter():
    weights = np.random.default_rng(0).uniform(size=210)
    assert_same_fit(distreg.fit(X, y, weights=weights * 1e6), distreg.fit(X, y, weights=weights))


@every_method
def test_an_unpenalised_column_in_the_middle(method):
    fit = distreg.fit(X, y, SITES, method, lam=1e3, threshold=1e3, unpenalized=["x12"])
    assert np.flatnonzero(fit.lasso).tolist() == np.flatnonzero(fit.sparse).tolist() == [0, 12]


def spoiled(array, value):
    array = array.copy()
    array[(80, 3)[: array.ndim]] = value
    return array


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.full(210, 0.1)}, "'y' is constant"),
        ({"y": y[:5]}, "210 rows but y has 5"),
        ({"y": None}, "y is None"),
        ({"X": spoiled(X, np.inf)}, "site '1', row 80, column 'x4' is infinite"),
        ({"y": spoiled(y, np.nan)}, "1 missing cell.*drop_incomplete"),
        ({"X": X * 1e200}, "too large"),
        ({"X": pd.DataFrame({"intercept": y})}, "no column of ones"),
        ({"X": X[:2], "y": y[:2], "sites": None}, "at least 3 rows"),
        ({"weights": spoiled(y * 0 + 1, -1)}, "row 80, .* a negative weight"),
        ({"weights": spoiled(y * 0 + 1, np.nan)}, "row 80, column 'weights'"),
        ({"weights": y * 0}, "Every weight is zero"),
        ({"method": "ols"}, "method must be one of"),
        ({"level": 95}, "between 0 and 1"),
        ({"tau": 0}, "tau must be"),
        ({"lam": np.nan}, "lam must be"),
        ({"rounds": 0}, "rounds must be"),
        ({"targets": ["age"]}, "no term 'age'"),
        ({"unpenalized": [25]}, "no term 25"),
        ({"method": "scdl", "centre": "Paris"}, "no site 'Paris'"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(distreg.InputError, match=message):
        distreg.fit(**{"X": X, "y": y, "sites": SITES} | changes)


def test_incomplete_rows_are_dropped_on_request():
    fit = distreg.fit(spoiled(X, np.nan), y, SITES, drop_incomplete=True)
    assert [site["dropped"] for site in fit.sites] == [0, 1, 0]
    assert_same_fit(fit, distreg.fit(np.delete(X, 80, axis=0), np.delete(y, 80)))


def test_limits_are_refused_early(monkeypatch):
    frame = pd.DataFrame({"id": [f"row {row}" for row in range(2001)]})
    with pytest.raises(distreg.InputError, match="'id' has 2,001 levels"):
        distreg.fit(frame, np.arange(2001))
    monkeypatch.setattr(Network, "memory", 10**9)
    wide = distreg.simulate(10, 1, 20_000)
    with pytest.raises(distreg.InputError, match=r"20,000 terms need about 12\.8 GB.*--targets"):
        distreg.fit(wide.X, wide.y)
