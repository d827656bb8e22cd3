"""Rates, proportions, and absorbed levels with no events."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, special

import distreg
from distreg.regression import run
from distreg.regression.algorithm import solve

GLM_FAMILIES = {"logistic": sm.families.Binomial(), "poisson": sm.families.Poisson()}
METHODS = ["global", "scdl", "scdl-all", "sadl"]
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("family", GLM_FAMILIES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("row_count", "rate"), [(300, 1e-3), (30, 1e-3), (1000, 5e-6)])
def test_small_rates_give_the_maximum_likelihood(rng, family, weighted, row_count, rate):
    x, population = rng.normal(size=row_count), rng.integers(50_000, 500_000, row_count)
    y = rng.poisson(population * rate * np.exp(0.5 * x)) / population
    weights = population if weighted else None
    fit = distreg.fit(x, y, weights=weights, family=family)
    glm = sm.GLM(y, sm.add_constant(x), GLM_FAMILIES[family], var_weights=weights)
    expected = glm.fit(cov_type="HC0", tol=1e-14)
    assert fit.estimate == pytest.approx(expected.params, abs=1e-5)
    assert fit.std_error == pytest.approx(expected.bse, rel=0.3 if row_count == 30 else 0.05)


def test_skewed_trial_counts_do_not_widen_intervals(rng):
    table = pd.DataFrame({"arm": rng.choice(["a", "b"], 4000)})
    trials = np.ceil(5 * rng.lognormal(0, 1.2, 4000))
    table["y"] = rng.binomial(trials.astype(int), 0.1 + 0.05 * (table.arm == "b")) / trials
    fit = distreg.fit(table[["arm"]], table.y, weights=trials, family="logistic")
    design = sm.add_constant((table.arm == "b").to_numpy(float))
    expected = sm.GLM(table.y, design, GLM_FAMILIES["logistic"], var_weights=trials).fit()
    assert fit.std_error == pytest.approx(expected.bse, rel=0.15)


def assert_unit_invariance(X, y, *args, **options):
    expected = distreg.fit(X, y, *args, family="poisson", **options)
    for unit in (1e-15, 1e9):
        fit = distreg.fit(X, unit * y, *args, family="poisson", **options)
        shift = np.log(unit) * np.eye(1, len(fit.terms))[0]
        for stage in ("estimate", "lasso", "sparse", "predictive"):
            difference = getattr(fit, stage) - shift - getattr(expected, stage)
            assert np.abs(difference / expected.std_error).max() < 0.01, (stage, unit)
        assert fit.std_error == pytest.approx(expected.std_error, rel=1e-3)
        assert ((fit.sparse != 0) == (expected.sparse != 0)).all()
        assert fit.lam == pytest.approx(unit * expected.lam, rel=1e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("shape", "mean"), [((240, 4), 0.1), ((240, 20), 5), ((90, 100), 2)])
def test_poisson_fit_is_invariant_to_the_response_unit(rng, method, shape, mean):
    X, offset = rng.normal(size=shape), rng.normal(0, 0.3, shape[0])
    y = rng.poisson(mean * np.exp(0.7 * X[:, 0] + offset))
    options = {"offset": offset, "weights": rng.uniform(1, 3, len(y))}
    assert_unit_invariance(X, y, np.arange(len(y)) % 2, method, **options)


@pytest.mark.parametrize("options", [{"lam": "cv"}, {"threshold": "cv"}], ids=str)
def test_cross_validation_is_invariant_to_the_response_unit(rng, options):
    """The mean loss is negative for large counts, and positive for small rates."""
    X = rng.normal(size=(300, 4))
    assert_unit_invariance(X, rng.poisson(20 * np.exp(0.3 * X[:, 0])), **options)


@pytest.mark.parametrize("unit", [1, 1e-6])
def test_few_events_gain_half_an_event_in_any_unit(unit):
    """Firth's estimate of a group's Poisson mean is (events + 1/2) / rows."""
    exposed, y = np.repeat([0.0, 1], 100), np.zeros(200)
    y[:3] = y[100:109] = unit
    fit = distreg.fit(exposed, y, family="poisson", unpenalized=[0])
    assert np.exp(fit.estimate) == pytest.approx([unit * 3.5 / 100, 9.5 / 3.5], rel=1e-3)


def test_separated_rates_gain_half_an_event(rng):
    exposed = np.repeat([0.0, 1], 200)
    with pytest.warns(distreg.DistregWarning, match="perfectly predicted"):
        fit = distreg.fit(exposed, rng.poisson(500 * (1 - exposed)) / 1e7, family="poisson")
    assert np.exp(fit.estimate.sum()) == pytest.approx(0.5 / 200 / 1e7, rel=0.3)


def make_sparse_panel(rng, family, level_count=80):
    table = pd.DataFrame({"group": np.repeat(np.arange(level_count), 5)})
    table["x"] = rng.normal(size=len(table))
    eta = table.x + 1.5 * rng.normal(size=level_count)[table.group] - 2.5
    is_poisson = family == "poisson"
    table["y"] = rng.poisson(np.exp(eta)) if is_poisson else rng.binomial(1, special.expit(eta))
    table.loc[table.group == 0, "y"] = 0  # the reference level
    table.loc[table.group == 1, "y"] = 1
    means = table.groupby("group").y.transform("mean")
    return table, (means > 0) & (is_poisson | (means < 1))


@pytest.mark.parametrize("family", GLM_FAMILIES)
@pytest.mark.parametrize("lam", ["auto", 0])
def test_constant_levels_do_not_affect_the_slope(rng, family, lam):
    table, is_informative = make_sparse_panel(rng, family)
    with pytest.warns(distreg.DistregWarning, match="levels have no events"):
        fit = distreg.fit("y ~ x | group", data=table, family=family, lam=lam)
    informative = table[is_informative]
    expected = distreg.fit("y ~ x | group", data=informative, family=family, lam=lam)
    assert fit.estimate[1] == pytest.approx(expected.estimate[1], abs=0.01 * fit.std_error[1])
    assert fit.std_error[1] == pytest.approx(expected.std_error[1], rel=0.02)
    assert fit.predict(table[~is_informative]) == pytest.approx(table.y[~is_informative], abs=0.01)
    if family == "poisson" or lam == 0:
        design = pd.get_dummies(informative.group, dtype=float).assign(x=informative.x)
        glm = sm.GLM(informative.y, design, GLM_FAMILIES[family]).fit()
        assert fit.estimate[1] == pytest.approx(glm.params["x"], abs=0.01 * glm.bse["x"])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("empty_site", [0, 2])
def test_a_site_with_no_events_converges(rng, method, empty_site):
    X, sites = rng.normal(size=(600, 3)), np.arange(600) % 3
    y = rng.poisson(np.exp(1 + 0.5 * X[:, 0])) * (sites != empty_site)
    with pytest.warns(distreg.DistregWarning, match="levels have no events"):
        fit = distreg.fit(X, y, sites, method, family="poisson", site_effects=True)
    design = np.column_stack([np.ones(600), X, sites == 1])[sites != empty_site]
    expected = sm.GLM(y[sites != empty_site], design, GLM_FAMILIES["poisson"]).fit(cov_type="HC0")
    assert fit.converged and fit.rounds < 150
    assert fit.estimate[1:4] == pytest.approx(expected.params[1:4], abs=1e-3)
    assert fit.std_error[1:4] == pytest.approx(expected.bse[1:4], rel=0.1)


@pytest.mark.parametrize("method", ["global", "sadl"])
@pytest.mark.parametrize(("mean", "uses_firth"), [(0.05, True), (50, False)])
def test_adjustments_are_recorded(rng, monkeypatch, method, mean, uses_firth):
    answers = []
    monkeypatch.setattr(run, "solve", lambda *args: answers.append(solve(*args)) or answers[-1])
    X, y = rng.choice([0.0, 1], (600, 2), p=[0.9, 0.1]), rng.poisson(mean, 600) / 1e4
    floored, plain = (
        distreg.fit(X, y, np.arange(600) % 2, method, family="poisson", variance=variance)
        for variance in ("auto", "sandwich")
    )
    assert answers[0].estimates.uses_firth == uses_firth
    assert answers[0].intervals.floor_factor == pytest.approx(floored.std_error / plain.std_error)
    assert answers[1].intervals.floor_factor == pytest.approx(1)


@pytest.mark.parametrize("method", ["global", "scdl", "scdl-all"])
@pytest.mark.parametrize("seed", range(3))
def test_a_separated_fit_maximises_firths_penalised_likelihood(seed, method):
    X = np.random.default_rng(seed).normal(size=(40, 6))
    y, design = 1.0 * (X[:, 0] + X[:, 1] > 0), np.column_stack([np.ones(40), X])

    def compute_objective(coef):
        eta = design @ coef
        information = design.T * (special.expit(eta) * special.expit(-eta)) @ design
        return np.sum(np.logaddexp(0, eta) - y * eta) - np.linalg.slogdet(information)[1] / 2

    options = {"family": "logistic", "lam": 0, "method": method, "min_count": 1}
    with pytest.warns(distreg.DistregWarning, match="perfectly predicted"):
        fit = distreg.fit(X, y, np.arange(40) % 2, **options)
    expected = optimize.minimize(compute_objective, np.zeros(7)).x
    assert fit.converged
    assert (np.abs(fit.estimate - expected) < 0.03 * fit.std_error).all()
