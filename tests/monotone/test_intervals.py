import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import isotonic_regression
from scipy.special import rel_entr

import distreg
from benchmarks.monotone.scenarios import MODELS, SCENARIOS
from distreg.monotone.likelihood import BERNOULLI, NORMAL, POISSON, likelihood_bounds
from distreg.monotone.limits import chernoff_quantile, likelihood_quantile

pytestmark = pytest.mark.slow

DEVIANCES = {
    NORMAL: lambda y, fit: (y - fit) ** 2,
    BERNOULLI: lambda y, fit: 2 * (rel_entr(y, fit) + rel_entr(1 - y, 1 - fit)),
    POISSON: lambda y, fit: 2 * (rel_entr(y, fit) - y + fit),
}


def isotonic(y, weight):
    return isotonic_regression(y, weights=weight).x if len(y) else y


@pytest.mark.parametrize("family", DEVIANCES)
@pytest.mark.parametrize("seed", range(6))
def test_bounds_are_where_a_refit_reaches_the_critical_value(family, seed):
    rng = np.random.default_rng(seed)
    weight = rng.integers(1, [4, 50, 100_000][seed % 3], 60).astype(float)
    truth = np.linspace(0, 1, 60) if seed < 3 else np.linspace(0, 3, 60) % 1  # a saw: long chains
    mean = rng.binomial(weight.astype(int), truth) / weight
    fit = isotonic(mean, weight)
    bounds = likelihood_bounds(family, mean, weight, fit, np.full(60, 2.5))
    assert (bounds[0] <= fit).all() and (fit <= bounds[1]).all()
    for (_, k), theta in np.ndenumerate(bounds):
        if family != NORMAL and theta == fit[k] in (0, 1):
            continue
        left, right = isotonic(mean[:k], weight[:k]), isotonic(mean[k + 1 :], weight[k + 1 :])
        held = np.concatenate([np.minimum(left, theta), [theta], np.maximum(right, theta)])
        rise = weight @ (DEVIANCES[family](mean, held) - DEVIANCES[family](mean, fit))
        assert rise == pytest.approx(2.5, rel=1e-6)


def test_quantiles_match_the_published_tables():
    levels = (0.9, 0.95, 0.99)
    assert_allclose([*map(chernoff_quantile, levels)], [0.845081, 0.998181, 1.286659], atol=2e-6)
    assert_allclose([*map(likelihood_quantile, levels)], [1.60246, 2.26916, 3.83630])


def test_well_parted_values_get_students_interval():
    rng = np.random.default_rng(0)
    x = np.repeat([0, 1, 2], 25)
    y = 100 * x + (1 + x) * rng.normal(size=75)
    low, high = distreg.isotonic(x, y, level=0.9).interval([0, 1, 2])
    expected = stats.ttest_1samp(y.reshape(3, 25), 0, axis=1).confidence_interval(0.9)
    assert_allclose([low, high], expected)


def test_between_distinct_values_only_monotony_is_claimed():
    x = np.repeat([0, 1], 50)
    curve = distreg.isotonic(x, 10 * x + np.random.default_rng(0).normal(size=100))
    assert curve.interval(0.1) == (curve.interval(0)[0], curve.interval(1)[1])
    assert curve.inverse_interval(5) == pytest.approx((0, 1))


def coverage(name, repetitions, **settings):
    scenario = SCENARIOS[name]
    runs = [scenario.covered(scenario.fit(seed, **settings)) for seed in range(repetitions)]
    return [np.mean([run[of] for run in runs]) for of in ("curve", "inverse")]


# Three points in each of 300 runs give a standard error of 0.7 in a hundred.
@pytest.mark.parametrize(
    "name", [*MODELS, "heteroskedastic", "weighted binary", "5 values of x, heteroskedastic"]
)
def test_likelihood_intervals_hold_their_level(name):
    curve, inverse = coverage(name, 300, rows=2000)
    assert 0.93 <= curve <= 0.97
    assert 0.93 <= inverse <= 0.97 or not SCENARIOS[name].continuous


@pytest.mark.parametrize("settings", [{"interval": "chernoff"}, {"method": "average", "sites": 4}])
def test_the_papers_intervals_hold_their_level(settings):
    for share in coverage("regression", 300, rows=4000, **settings):
        assert 0.93 <= share <= 0.97


def test_a_level_outside_the_tables():
    assert coverage("regression", 400, rows=2000, level=0.7)[0] == pytest.approx(0.7, abs=0.04)
