"""The band for a whole curve, and the survival that a hazard gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight

import distreg
from benchmarks.monotone.band import holds_everywhere, published_band
from benchmarks.monotone.scenarios import MODELS, SCENARIOS
from distreg import InputError

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", [*MODELS, "heteroskedastic", "weighted binary"])
def test_the_band_holds_the_whole_curve(name):
    scenario = SCENARIOS[name]
    curves = (scenario.fit(seed, 1000, sites=1 + seed % 3) for seed in range(40))
    assert sum(holds_everywhere(scenario, curve) for curve in curves) >= 38


@pytest.mark.parametrize("increasing", [True, False])
def test_it_is_as_narrow_as_the_published_band_on_the_pooled_rows(increasing):
    rng = np.random.default_rng(0)
    x = np.sort(rng.random(400))
    y, sign = rng.random(400) < x, 1 if increasing else -1
    low, high = distreg.isotonic(sign * x, y, np.arange(400) % 2).band(sign * x)
    assert np.mean(high - low) < 1.2 * np.mean(np.diff(published_band(y, 0.95), axis=0))


def test_at_one_value_it_is_clopper_and_pearsons_interval():
    curve = distreg.isotonic(np.ones(50), np.arange(50) < 7)
    assert_allclose(curve.band(1), stats.binomtest(7, 50).proportion_ci())
    assert_allclose(curve.band([0, 2]), [[0, curve.band(1)[0]], [curve.band(1)[1], 1]])
    assert np.isnan(curve.band(np.nan)).all()


def test_survival_agrees_with_kaplan_and_meier():
    given = SCENARIOS["rising hazard"].draw(np.random.default_rng(0), 5000)
    curve, theirs = distreg.hazard(**given), SurvfuncRight(given["time"], given["event"])
    at = np.searchsorted(theirs.surv_times, [0.3, 0.8, 1.5])
    t, value, error = theirs.surv_times[at], theirs.surv_prob[at], theirs.surv_prob_se[at]
    assert (np.abs(curve.survival(t) - value) < 0.6 * error).all()
    expected = value + np.outer([-1.96, 1.96], error)
    assert (np.abs(curve.survival_interval(t) - expected) < 0.25 * error).all()
    assert curve.survival(-1) == 1 and curve.survival_interval(0) == (1, 1)
    assert curve.survival_interval(99)[0] == 0 and np.isnan(curve.survival(np.nan))


@pytest.mark.parametrize(
    ("name", "shape", "method"),
    [
        ("weighted hazard", 2, "binned"),
        ("falling hazard", 0.6, "binned"),
        ("rising hazard", 2, "average"),
    ],
)
def test_survival_intervals_hold(name, shape, method):
    t = np.array([0.4, 0.8, 1.3])
    curves = (SCENARIOS[name].fit(seed, 2000, sites=3, method=method) for seed in range(80))
    low, high = np.swapaxes([curve.survival_interval(t) for curve in curves], 0, 1)
    assert 0.91 < np.mean((low <= np.exp(-(t**shape))) & (np.exp(-(t**shape)) <= high)) < 0.99


def test_curves_that_have_no_band_or_survival():
    curve = SCENARIOS["regression"].fit(0, 200, sites=2, method="average")
    with pytest.raises(InputError, match="band needs pooled totals"):
        curve.band(0.5)
    with pytest.raises(InputError, match="Only a hazard has a survival"):
        curve.survival(0.5)
