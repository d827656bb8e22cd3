"""With one bin for each distinct value, the fits equal independent ones on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression
from scipy.spatial import ConvexHull
from sklearn.isotonic import IsotonicRegression

import distreg
from tests.support import data_file

pytestmark = pytest.mark.filterwarnings("ignore::distreg.DistregWarning")


def majorant_slopes(run, rise):
    """The left slopes of the least concave majorant of (0, 0) and the points, from their hull."""
    run, rise = np.append(0, run), np.append(0, rise)
    points = np.column_stack([np.append(run, run[-1]) / run[-1], np.append(rise / rise[-1], -1)])
    corners = np.sort(ConvexHull(points).vertices)[:-1]
    slopes = np.diff(rise[corners]) / np.diff(run[corners])
    return slopes[np.searchsorted(corners, np.arange(1, len(run))) - 1]


def life_table(time, event, entry, weights):
    """Each distinct time, with the events and the time at risk up to it, row by row."""
    times = np.unique(time)
    events = np.array([weights @ (event * (time <= t)) for t in times])
    exposure = np.array([weights @ np.clip(np.minimum(time, t) - entry, 0, None) for t in times])
    return times, events, exposure


def test_diamonds():
    data = pd.read_csv(data_file("diamonds.csv"))
    curve = distreg.isotonic(data["carat"], data["price"], data["cut"], min_count=1)
    pooled = IsotonicRegression().fit(data["carat"], data["price"])
    at = np.append(data["carat"], np.linspace(0.2, 5.01, 500))
    assert (curve.exact, curve.bins) == (True, 273)
    assert curve.columns == {"x": ["carat"], "y": ["price"]}
    assert_allclose(curve.predict(at), pooled.predict(at), rtol=1e-9)


def test_hepatitis_by_default():
    data = pd.read_csv(data_file("hepatitis_a.csv"))
    curve = distreg.current_status(data["age"], data["positive"])
    pooled = IsotonicRegression().fit_transform(data["age"], data["positive"])
    assert curve.exact
    assert_allclose(curve.predict(data["age"]), pooled, rtol=1e-9)


def test_density_of_p_values():
    p = pd.read_csv(data_file("hedenfalk_pvalues.csv")).iloc[:, 0].to_numpy()
    values, counts = np.unique(p, return_counts=True)
    slopes = majorant_slopes(values, counts.cumsum() / len(p))
    assert_allclose(distreg.grenander(p, max_bins=len(values)).predict(values), slopes, rtol=1e-9)
    default = distreg.grenander(p)
    assert not default.exact
    assert np.abs(default.predict(values) - slopes) @ np.diff(values, prepend=0) < 0.01


def test_hazard_of_relapse_by_default():
    data = pd.read_csv(data_file("nwtco.csv"))
    time, event = data["edrel"].to_numpy(), data["rel"].to_numpy()
    times, events, exposure = life_table(time, event, 0, np.ones(len(time)))
    curve = distreg.hazard(time, event, increasing=False)
    assert_allclose(curve.predict(times), majorant_slopes(exposure, events), rtol=1e-9)


@pytest.mark.parametrize("seed", range(40))
def test_regression_with_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    rows, increasing = rng.integers(2, 3000), bool(seed % 2)
    values = rng.standard_cauchy(rng.integers(1, 60)) ** 3
    x, weights = rng.choice(values, rows), rng.random(rows) if seed % 3 else None
    y = 5 + np.arctan(x) * (2 * increasing - 1) + rng.normal(size=rows)
    curve = distreg.isotonic(
        x, y, rng.integers(0, 5, rows), increasing=increasing, weights=weights, min_count=1
    )
    pooled = IsotonicRegression(increasing=increasing).fit_transform(x, y, sample_weight=weights)
    assert curve.exact
    assert_allclose(curve.predict(x), pooled, rtol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_hazard_with_delayed_entry_and_weights(seed):
    rng = np.random.default_rng(seed)
    entry, weights = rng.random(600) * 5, rng.random(600)
    time, event = np.ceil(entry + 9 * rng.weibull(1.3, 600)), rng.random(600) < 0.7
    times, events, exposure = life_table(time, event, entry, weights)
    events, exposure = np.diff(events, prepend=0), np.diff(exposure, prepend=0)
    pooled = isotonic_regression(events / exposure, weights=exposure, increasing=seed % 2 == 0).x
    curve = distreg.hazard(time, event, entry, seed % 2 == 0, weights=weights)
    assert_allclose(curve.predict(times), pooled, rtol=1e-9, atol=1e-12)


def test_the_papers_equal_bins():
    rng = np.random.default_rng(0)
    x = np.append(rng.random(998), [0, 1])
    y = x + rng.normal(size=1000)
    k = np.maximum(np.ceil(x * 16).astype(int) - 1, 0)
    fit = isotonic_regression(np.bincount(k, y) / np.bincount(k), weights=np.bincount(k)).x
    for bins in (16, np.linspace(0, 1, 17)):
        curve = distreg.isotonic(x, y, bins=bins)
        assert_allclose(curve.predict(x), fit[k], rtol=1e-9)
        assert_allclose(curve.predict(np.arange(1, 17) / 16), fit, rtol=1e-9)


def test_empty_bins_take_the_next_value():
    curve = distreg.isotonic([0.5, 0.6, 3.5], [1, 2, 4], bins=[-1, 0, 1, 2, 3, 4, 5])
    assert curve.bins == 2
    assert_allclose(curve.predict([0, 1, 1.5, 4]), [1.5, 1.5, 4, 4])


def test_steps_keep_the_fit_at_the_last_row():
    curve = distreg.isotonic([1, 2, 4], [10, 20, 40], interpolate=False)
    assert list(curve.predict([1, 1.9, 2, 3.9, 4])) == [10, 10, 20, 20, 40]
    assert list(curve.inverse([10, 11, 20, 21])) == [1, 2, 2, 4]


@pytest.mark.parametrize("bins", ["auto", 7, [-1, 0.3, 2, 50]])
@pytest.mark.parametrize("zeros", [0, 40])
def test_a_density_integrates_to_one(bins, zeros):
    x = np.append(np.random.default_rng(0).exponential(size=3000), np.zeros(zeros)) + 0.25
    curve = distreg.grenander(x, bins=bins, origin=0.25)
    assert np.trapezoid(curve.knots[1], curve.knots[0]) == pytest.approx(1)
    assert curve.predict(0.25) < 1e4
    assert list(curve.predict([0.2, 60])) == [0, 0]
