"""The sparse model, the path and the default predictions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import Lasso

import distreg
from tests.huber.reference import cvxpy_solution
from tests.support import data_file

every_method = pytest.mark.parametrize("method", ["global", "scdl", "scdl-all", "sadl"])
pytestmark = pytest.mark.filterwarnings("error")


@every_method
def test_the_sparse_model_of_the_crime_data_is_short_and_fits(method):
    X = pd.read_csv(data_file("crime.csv"))
    sites, y = X.pop("division"), X.pop("ViolentCrimesPerPop")
    fit = distreg.fit(X, y, sites, method, min_count=1)
    assert np.count_nonzero(fit.sparse) <= 25
    assert np.mean((fit.predict(X, stage="sparse") - y) ** 2) < 0.38 * y.var()


@every_method
def test_the_sparse_model_is_the_refit_of_its_terms(method):
    data = distreg.simulate(600, 3, 40, design="ar", signal=0.5)
    fit = distreg.fit(data.X, data.y, data.sites, method, tau=np.inf)
    theirs = sm.OLS(data.y, sm.add_constant(data.X[:, :5])).fit()
    assert fit.sparse == pytest.approx(np.append(theirs.params, np.zeros(35)), abs=1e-6)


def test_pruning_keeps_small_effects_that_add_up():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 6))
    X[:8] *= 10  # so that each slope rests on few rows, and none is significant
    y = X.sum(axis=1) + rng.normal(size=300) * np.abs(X).max(axis=1)
    fit = distreg.fit(X, y, tau=np.inf)
    sparse, lasso = (np.var(fit.predict(X, stage=stage) - y) for stage in ("sparse", "lasso"))
    assert sparse < lasso + 0.03 * y.var()


def test_thresholding_by_significance_stays_as_an_option():
    data = distreg.simulate(200, 2, 30, design="ar", signal=0.6)
    fit = distreg.fit(data.X, data.y, threshold="significant")
    assert fit.sparse[1:] == pytest.approx((fit.estimate * (fit.p_value < 0.05 / 30))[1:])


def test_the_path_is_scikit_learns_and_predicts_at_its_least_criterion():
    data = distreg.simulate(150, 2, 30, design="ar", signal=0.5)
    fit, scale = distreg.fit(data.X, data.y, data.sites, tau=np.inf), data.X.std(axis=0)
    for lam, coef in list(zip(fit.path.lam, fit.path.coef, strict=True))[:12:3]:
        theirs = Lasso(lam, tol=1e-12).fit(data.X / scale, data.y)
        assert coef == pytest.approx(np.append(theirs.intercept_, theirs.coef_ / scale), abs=1e-4)
    best = fit.path.coef[fit.path.criterion.argmin()]
    assert fit.predict(data.X) == pytest.approx(best[0] + data.X @ best[1:])


@every_method
def test_default_predictions_follow_a_parabola(method):
    rng = np.random.default_rng(0)
    age = rng.uniform(40, 70, 2000)
    X, mean = np.column_stack([age, age**2]), 0.01 * (age - 55) ** 2
    fit = distreg.fit(X, mean + 0.5 * rng.normal(size=2000), np.arange(2000) % 2, method)
    assert np.std(fit.predict(X) - mean) < 0.06


def test_a_chosen_penalty_is_the_one_to_predict_with():
    data = distreg.simulate(100, 2, 10)
    fit = distreg.fit(data.X, data.y, lam=0.5)
    assert fit.predict(data.X) == pytest.approx(fit.predict(data.X, stage="lasso"))


@pytest.mark.parametrize("tau", [np.inf, 1.0])
@pytest.mark.parametrize("shape", [(200, 20), (40, 60)])
def test_lasso_path_solves_each_penalty(tau, shape):
    data = distreg.simulate(shape[0], 1, shape[1], design="ar", signal=1.0)
    path, scale = (
        distreg.lasso_path(3 * data.X + 5, data.y, tau, penalties=8),
        3 * data.X.std(axis=0),
    )
    assert np.abs(path.coef[0, 1:]).max() < 1e-6 < np.abs(path.coef[1, 1:]).max()
    for lam, coef in zip(path.lam[1::3], path.coef[1::3], strict=True):
        best = cvxpy_solution(3 * data.X + 5, data.y, tau, np.append(0, lam * scale))
        assert coef[1:] == pytest.approx(best[1:], abs=2e-3)


@pytest.mark.parametrize("family", ["linear", "logistic"])
def test_cross_validation_from_sums_chooses_as_that_from_the_rows(monkeypatch, family):
    data = distreg.simulate(3000, 2, 20, design="ar", signal=0.1)
    y = data.y if family == "linear" else data.y > 0
    quick = distreg.fit(data.X, y, data.sites, family=family, lam="cv")
    monkeypatch.setattr("distreg.regression.stages.validation.TALL", np.inf)
    slow = distreg.fit(data.X, y, data.sites, family=family, lam="cv")
    assert (quick.lam, quick.exchanges < slow.exchanges / 2) == (pytest.approx(slow.lam), True)


def test_the_path_goes_on_for_a_signal_that_enters_late():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 150))
    X[:, 1] = X[:, 0] + 0.01 * X[:, 1]
    fit = distreg.fit(X, 50 * (X[:, 1] - X[:, 0]) + rng.normal(size=3000))
    assert fit.path.coef[fit.path.lam > 0][-1, 2] > 40
