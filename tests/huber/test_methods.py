"""The estimators against independent calculations, the pooled fit and the paper."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize
from sklearn.linear_model import Lasso

import distreg
from benchmarks.huber.published import TABLE_2
from tests.huber.reference import assert_same_fit, cvxpy_solution
from tests.support import data_file

METHODS = ["global", "scdl", "scdl-all", "sadl"]

pytestmark = pytest.mark.filterwarnings("error::distreg.DistregWarning")


@pytest.fixture(scope="module")
def crime():
    table = pd.read_csv(data_file("crime.csv"))
    division = table.pop("division")
    table /= table.std()
    return table, table.pop("ViolentCrimesPerPop"), division


@pytest.mark.parametrize("shape", [(600, 30), (240, 80), (90, 150)])
@pytest.mark.parametrize("tau", ["auto", "efficient"])
def test_global_does_not_depend_on_the_split(shape, tau):
    data = distreg.simulate(shape[0], 1, shape[1], design="ar", signal=1.0)
    pooled = distreg.fit(data.X, data.y, tau=tau)
    rng = np.random.default_rng(1)
    for order in (rng.permutation(shape[0]), np.argsort(data.y)):
        sites = np.sort(rng.integers(0, 7, shape[0]))
        assert_same_fit(distreg.fit(data.X[order], data.y[order], sites, tau=tau), pooled)


@pytest.mark.parametrize("method", METHODS[:3])
@pytest.mark.parametrize("tau", [0.05, 1.5, np.inf])
def test_stage_one_matches_cvxpy(method, tau):
    data = distreg.simulate([60, 40, 25], columns=70, design="ar", unlike=True)
    lam = 0.15 * min(tau, 1)
    fit = distreg.fit(data.X, data.y, data.sites, method, tau=tau, lam=lam, unpenalized=[40])
    penalty = np.append(0, lam * data.X.std(axis=0))
    penalty[41] = 0
    assert fit.converged
    assert fit.lasso == pytest.approx(cvxpy_solution(data.X, data.y, tau, penalty), abs=1e-4)


@pytest.mark.parametrize("tau", [0.3, 2.0])
def test_unpenalised_fit_matches_cvxpy(tau):
    data = distreg.simulate(80, 3, 30, "lognormal", "ar")
    weights = np.random.default_rng(0).uniform(0.5, 2, 240)
    fit = distreg.fit(data.X + 3, data.y, data.sites, tau=tau, lam=0, weights=weights)
    best = cvxpy_solution(data.X + 3, data.y, tau, np.zeros(31), weights=weights)
    assert fit.estimate == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("columns", [6, 40])
@pytest.mark.parametrize("method", METHODS[:3])
def test_least_squares_matches_statsmodels(method, columns, intercept):
    data = distreg.simulate(70, 3, columns, design="factor", unlike=True, heteroskedastic=True)
    X, weights = data.X * 7 + 2, np.random.default_rng(0).uniform(0.5, 2, 210)
    options = {"tau": np.inf, "lam": 0, "weights": weights, "intercept": intercept}
    options["variance"] = "sandwich"
    fit = distreg.fit(X, data.y, data.sites, method, covariance=True, **options)
    theirs = sm.WLS(data.y, sm.add_constant(X) if intercept else X, weights).fit(cov_type="HC2")
    assert fit.estimate == pytest.approx(theirs.params, rel=1e-8)
    assert fit.std_error == pytest.approx(theirs.bse, rel=1e-8)
    assert fit.covariance == pytest.approx(theirs.cov_params(), rel=1e-6)


@pytest.mark.parametrize("tau", ["auto", "efficient"])
@pytest.mark.parametrize("trouble", [None, "a near copy", "a late outlying row"])
def test_single_precision_is_used_only_where_it_is_harmless(monkeypatch, tau, trouble):
    data = distreg.simulate(40_000, 1, 60, design="ar")
    if trouble == "a near copy":
        data.X[:, 9] = data.X[:, 8] + 1e-3 * data.X[:, 9]
    if trouble == "a late outlying row":
        data.X[-1, 8:10] = 1e5
    double = distreg.fit(data.X, data.y * 1e-30, tau=tau)
    monkeypatch.setattr("distreg.solvers.products.LARGE", 0)
    quick = distreg.fit(data.X, data.y * 1e-30, tau=tau)
    gaps = np.array([quick.estimate - double.estimate, quick.std_error - double.std_error])
    gap = np.abs(gaps / double.std_error).max()
    assert gap == 0 if trouble else 0 < gap < 1e-5


def paper_estimate(X, y, lasso, tau, omega):
    """The debiased slopes of the paper's section 2.2, with scikit-learn's nodewise lasso."""
    residuals = y - lasso[0] - X @ lasso[1:]
    scores, inside = residuals.clip(-tau, tau), np.mean(np.abs(residuals) <= tau)
    standard, slopes = X / X.std(axis=0), []
    for j, column in enumerate(standard.T):
        others = np.delete(standard, j, axis=1)
        z = column - Lasso(omega, tol=1e-12).fit(others, column).predict(others)
        slopes.append(lasso[j + 1] + z @ scores / (z @ X[:, j] * inside))
    return np.array(slopes)


def test_given_penalties_follow_the_papers_formula():
    data = distreg.simulate(80, 1, 25, design="ar")
    fit = distreg.fit(data.X, data.y, tau=4.0, lam=0.3, nodewise=0.1, threshold=0.5)
    expected = paper_estimate(data.X, data.y, fit.lasso, 4.0, 0.1)
    assert fit.estimate[1:] == pytest.approx(expected, abs=1e-6)
    kept = np.abs(expected) * data.X.std(axis=0) >= 0.5
    assert fit.sparse[1:] == pytest.approx(expected * kept, abs=1e-6)


def test_sadl_averages_the_local_fits():
    data = distreg.simulate([300, 200], columns=4, unlike=True)
    fit = distreg.fit(data.X, data.y, data.sites, "sadl", tau=np.inf, lam=0)
    designs = [sm.add_constant(data.X[data.sites == site]) for site in (0, 1)]
    local = [sm.OLS(data.y[data.sites == k], X).fit(cov_type="HC2") for k, X in enumerate(designs)]
    weights = 1 / np.array([np.diag(site.normalized_cov_params) for site in local])
    weights /= weights.sum(axis=0)
    slopes = np.sum(weights * [site.params for site in local], axis=0)
    errors = np.sqrt(np.sum((weights * [site.bse for site in local]) ** 2, axis=0))
    assert fit.estimate[1:] == pytest.approx(slopes[1:])
    assert fit.std_error[1:] == pytest.approx(errors[1:])
    assert np.mean(data.y - fit.predict(data.X, stage="estimate")) == pytest.approx(0, abs=1e-9)


def test_default_tau_solves_the_tuning_free_equation():
    data = distreg.simulate(250, 2, 40)
    fit = distreg.fit(data.X, data.y, data.sites)
    squares = (data.y - fit.predict(data.X, stage="lasso")) ** 2
    root = optimize.brentq(lambda t: np.minimum(squares / t**2, 1).sum() - np.log(500 * 41), 1, 99)
    assert fit.tau == pytest.approx(root, rel=2e-3)


def test_scdl_converges_from_every_centre_of_the_crime_data(crime):
    pooled = distreg.fit(*crime)
    for centre in crime[2].unique():
        fit = distreg.fit(*crime, "scdl", centre=centre, tau=pooled.tau, lam=pooled.lam)
        assert (fit.converged, fit.centre, fit.precision) == (True, centre, "pooled")
        assert fit.lasso == pytest.approx(pooled.lasso, abs=1e-5)


@pytest.mark.parametrize(("method", "least"), [*zip(METHODS, [12, 11, 11, 10], strict=True)])
def test_crime_estimates_lie_in_the_papers_intervals(crime, method, least):
    fit = distreg.fit(*crime, method)
    estimates = dict(zip(fit.terms, fit.estimate, strict=True))
    inside = [
        row["global"][1] < estimates[term] < row["global"][2] for term, row in TABLE_2.items()
    ]
    assert sum(inside) >= least


@pytest.mark.parametrize(("unlike", "precision"), [(False, "site"), (True, "pooled")])
def test_scdl_checks_the_centres_precision_rows(unlike, precision):
    data = distreg.simulate(150, 6, 100, unlike=unlike)
    assert distreg.fit(data.X, data.y, data.sites, "scdl").precision == precision
    assert distreg.fit(data.X, data.y, data.sites, "scdl", precision="site").precision == "site"


def test_sadls_intercept_is_unbiased_under_skew():
    errors = []
    for seed in range(20):
        data = distreg.simulate(100, 30, 3, "lognormal", nonzero=1, seed=seed)
        fit = distreg.fit(data.X, data.y, data.sites, "sadl")
        errors.append((fit.estimate[0] - data.truth[0]) / fit.std_error[0])
    assert abs(np.mean(errors)) < 3 / np.sqrt(len(errors))


def test_scdl_traffic_grows_as_p_and_not_its_square():
    def per_exchange(columns):
        data = distreg.simulate(200, 4, columns)
        fit = distreg.fit(data.X, data.y, data.sites, "scdl")
        return fit.bytes_sent / fit.exchanges

    assert per_exchange(400) < 6 * per_exchange(100)


def test_a_limit_on_rounds_is_kept_and_reported():
    data = distreg.simulate(60, 5, 80)
    with pytest.warns(distreg.ConvergenceWarning, match="limit of 2 round"):
        fit = distreg.fit(data.X, data.y, data.sites, "scdl", rounds=2)
    assert (fit.rounds, fit.converged) == (2, False)


@pytest.mark.parametrize("method", METHODS)
def test_intervals_cover_the_truth(method):
    runs = [distreg.simulate(100, 4, 60, design="ar", seed=seed) for seed in range(25)]
    fits = [distreg.fit(data.X, data.y, data.sites, method) for data in runs]
    truth = runs[0].truth
    assert 0.93 <= np.mean([(fit.ci_low < truth) & (truth < fit.ci_high) for fit in fits]) <= 0.97


@pytest.mark.parametrize("method", METHODS)
def test_the_papers_tuning_recovers_the_model(method):
    data = distreg.simulate(80, 3, 30)
    rules = {"tau": "validated", "lam": "cv", "nodewise": "cv", "threshold": "cv"}
    fit = distreg.fit(data.X, data.y, data.sites, method, **rules)
    assert fit.sparse == pytest.approx(data.truth, abs=0.5)
    assert np.count_nonzero(fit.sparse) <= 8


def test_strong_effects_on_correlated_columns_do_not_pass_for_noise():
    X = pd.read_csv(data_file("eyedata.csv")).to_numpy()[:, 1:]
    X /= X.std(axis=0)
    y = 1e3 * X[:, ::40].sum(axis=1) + np.random.default_rng(0).normal(size=len(X))
    fit = distreg.fit(X, y)
    assert np.median(fit.std_error) < 0.5
    assert fit.lasso[1::40] == pytest.approx(1e3, abs=5)


@pytest.mark.parametrize("method", METHODS)
def test_targets_get_the_same_intervals(method):
    data = distreg.simulate(60, 2, 300, design="ar")
    options = {"precision": "site"} if "scdl" in method else {}
    every = distreg.fit(data.X, data.y, data.sites, method, **options)
    few = distreg.fit(data.X, data.y, data.sites, method, targets=["x2", 200], **options)
    assert np.flatnonzero(~np.isnan(few.std_error)).tolist() == [2, 201]
    assert few.ci_low[[2, 201]] == pytest.approx(every.ci_low[[2, 201]], abs=1e-5)


def test_targets_need_no_square_matrix():
    data = distreg.simulate(100, 1, 5000)
    assert distreg.fit(data.X, data.y, targets=[0, 9]).bytes_sent < 8 * 5000**2 / 50
