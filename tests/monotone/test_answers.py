"""Intervals hold, and the direction is right, where a plain isotonic fit would mislead."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import distreg
from benchmarks.monotone.scenarios import MODELS, SCENARIOS
from distreg import DistregWarning

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:The fitted curve is flat"),
]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def trials(rng, rows, points, truth=np.positive, weights=None, deviation=None, runs=150, **options):
    """Return coverage, root mean squared error and median width, at each point."""
    found = []
    for _ in range(runs):
        x = np.append([0, 0.5, 1], rng.random(rows - 3))
        w = weights and weights(rows)
        y = truth(x) + (deviation(w) if deviation else 0.3) * rng.normal(size=rows)
        curve, value = distreg.isotonic(x, y, weights=w, **options), truth(np.array(points))
        low, high = curve.interval(points)
        found.append([(low <= value) & (value <= high), curve.predict(points) - value, high - low])
    held, errors, widths = np.swapaxes(found, 0, 1)
    return held.mean(axis=0), np.sqrt(np.mean(errors**2, axis=0)), np.median(widths, axis=0)


@pytest.mark.parametrize("truth", [np.positive, np.zeros_like])
def test_the_two_ends(rng, truth):
    coverage, error, _ = trials(rng, 2000, [0, 0.01, 0.99, 1], truth)
    assert coverage.min() > 0.9
    assert error.max() < 0.08  # one row's is 0.3


@pytest.mark.parametrize(
    "options", [{}, {"sites": np.arange(150) % 3, "method": "average", "min_count": 1}]
)
def test_the_ends_of_few_rows(rng, options):
    assert trials(rng, 150, [0, 1], **options)[0].min() > 0.9


@pytest.mark.parametrize("name", ["density", "rising hazard"])
def test_the_start_of_a_rate(name):
    scenario = SCENARIOS[name]
    curves = [scenario.fit(seed, 2000) for seed in range(100)]
    t = np.array([[0, curve.x[0]] for curve in curves])
    low, high = np.swapaxes([curve.interval(at) for curve, at in zip(curves, t, strict=True)], 0, 1)
    assert np.mean((low <= scenario.truth(t)) & (scenario.truth(t) <= high), axis=0).min() > 0.9
    assert np.std([curve.predict(0) for curve in curves]) < 0.2


def test_a_steep_end_is_not_pooled(rng):
    x = rng.lognormal(size=2000)
    curve = distreg.isotonic(x, x + 0.1 * rng.normal(size=2000))
    assert curve.predict(x.max()) == pytest.approx(x.max(), abs=0.4)


def test_a_row_far_out_in_x_is_not_pooled(rng):
    x = np.append(rng.random(999), 1e6)
    y = np.arctan(x) + np.append(0.2 * rng.normal(size=999), 0)
    assert distreg.isotonic(x, y).predict(1e6) == pytest.approx(y[-1])


def test_the_average_of_many_sites_holds_at_the_ends_of_its_range(rng):
    held = []
    for _ in range(20):
        x, sites = rng.random(4000), np.arange(4000) % 20
        curve = distreg.isotonic(x, x + 0.3 * rng.normal(size=4000), sites, "average", min_count=1)
        low, high = curve.interval(ends := np.array(curve.x_range))
        held.append((low <= ends) & (ends <= high))
    assert np.mean(held) > 0.8


def test_weights_that_undo_a_case_control_sample_cost_no_width(rng):
    x = rng.random(200_000)
    y = rng.random(200_000) < 0.02 * (1 + x)
    drawn = y | (rng.random(200_000) < 0.05)
    curves = (
        distreg.isotonic(x, y),
        distreg.isotonic(x[drawn], y[drawn], weights=20 - 19 * y[drawn]),
    )
    whole, sampled = (np.diff(c.interval(np.linspace(0.1, 0.9, 50)), axis=0).mean() for c in curves)
    assert sampled < 1.6 * whole


@pytest.mark.parametrize("heavy", [100, 1e4])
def test_one_heavy_row(rng, heavy):
    def weights(rows):
        return np.where(np.arange(rows) == 1, heavy, 1)

    assert trials(rng, 2000, [0.45, 0.5], weights=weights)[0].min() > 0.92


def test_log_normal_weights(rng):
    coverage = trials(rng, 2000, [0.25, 0.5, 0.75], weights=lambda n: rng.lognormal(0, 2.5, n))[0]
    assert coverage.mean() > 0.93


def test_precision_weights_keep_their_gain(rng):
    coverage, error, width = trials(
        rng, 2000, [0.25, 0.5], np.positive, lambda n: rng.lognormal(size=n), lambda w: 0.3 / w**0.5
    )
    assert coverage.mean() > 0.93
    assert (width < 5 * error).all()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("factor", [1e-170, 1e153])
def test_only_the_ratios_of_weights_matter(rng, name, factor):
    given, fit = SCENARIOS[name].draw(rng, 1000), getattr(distreg, SCENARIOS[name].estimator)
    weights = rng.lognormal(size=1000)
    plain, scaled = (fit(**given | {"weights": weights * f}).table() for f in (1, factor))
    for column in plain:
        assert_allclose(scaled[column], plain[column], rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("sites", [None, np.arange(40) % 2])
def test_no_events_leave_some_doubt(rng, sites):
    x = rng.random(40)
    assert 0.03 < distreg.isotonic(x, np.zeros(40), sites).interval(0.5)[1] < 0.3
    assert 0.7 < distreg.isotonic(x, np.ones(40), sites).interval(0.5)[0] < 0.97
    assert distreg.isotonic(x, np.full(40, 0.1), sites).interval(0.5) == (-np.inf, np.inf)


def test_no_events_at_any_site_leave_the_average_in_doubt(rng):
    curve = distreg.current_status(rng.random(90), np.zeros(90), np.arange(90) % 3, "average")
    assert curve.interval(0.5) == (0, 1)


def test_any_two_values_are_a_binary_response_at_any_site(rng):
    x, sites = rng.random(900), np.arange(900) % 3
    y = rng.random(900) < 0.05 * x
    plain, coded = (distreg.isotonic(x, v, sites) for v in (y, np.where(y, 2.3, 0.7)))
    assert (coded.noise, coded.two_values) == ("bernoulli", [0.7, 2.3])
    assert_allclose(coded.bounds[1:], 0.7 + 1.6 * plain.bounds[1:])


def test_a_vast_jump(rng):
    points = [0.25, 0.499, 0.501, 0.75]
    coverage, _, width = trials(rng, 2000, points, lambda x: x + 1e7 * (x > 0.5))
    assert coverage.min() > 0.9
    assert width[3] == pytest.approx(width[0], rel=0.1)


@pytest.mark.parametrize("options", [{}, {"sites": np.arange(1000) % 4, "method": "average"}])
def test_an_unstated_direction_is_the_one_that_fits(rng, options):
    x = rng.random(1000)
    y = -x + rng.normal(size=1000)
    found, stated = (distreg.isotonic(x, y, increasing=i, **options) for i in (None, False))
    assert_allclose(found.knots, stated.knots)
    assert "chose a falling curve" in found.summary() and "chose" not in stated.summary()


def test_a_falling_hazard_and_three_falling_rows(rng):
    given = SCENARIOS["falling hazard"].draw(rng, 1000)
    found = distreg.hazard(**given | {"increasing": None})
    assert_allclose(found.knots, distreg.hazard(**given).knots)
    assert list(distreg.isotonic([1, 2, 3], [3, 2, 1]).estimate) == [3, 2, 1]


def test_a_weak_rise_is_seldom_taken_for_a_fall(rng):
    x = rng.random((200, 100))
    assert (
        np.mean([distreg.isotonic(v, 0.3 * v + rng.normal(size=100)).increasing for v in x]) > 0.93
    )


@pytest.mark.parametrize("options", [{}, {"sites": np.arange(3000) % 3, "method": "average"}])
def test_a_curve_that_the_bins_reject_says_so(rng, options):
    x = rng.random(3000)
    y = x - 0.4 * (np.abs(x - 0.5) < 0.1) + 0.3 * rng.normal(size=3000)
    with pytest.warns(DistregWarning, match="do not rise throughout"):
        curve = distreg.isotonic(x, y, **options)
    assert f"Test that a rising curve fits: p = {curve.monotone_p_value:.2g}" in curve.summary()


def test_a_value_that_missed_the_rare_large_costs_is_no_fall(rng):
    x, costs = np.repeat(np.arange(8), 40), 0.01 * rng.random(320)
    costs[:280:12] = 1  # by a chance of 3%, none falls to the last value
    assert distreg.isotonic(x, costs, increasing=True).monotone_p_value > 0.05


@pytest.mark.parametrize("kind", ["skewed", "uneven", "rare", "hazard"])
def test_a_level_curve_is_seldom_rejected(rng, kind):
    def p_value():
        x = rng.random(600)
        if kind == "hazard":
            return distreg.hazard(-np.log(x.clip(0.1)), x > 0.1, increasing=False).monotone_p_value
        noise = {
            "skewed": rng.lognormal(0, 2.5, 600),
            "uneven": rng.normal(size=600) * np.where(x < 0.1, 10, 1),
            "rare": rng.random(600) < 0.02,
        }
        return distreg.isotonic(x, noise[kind], increasing=True).monotone_p_value

    assert np.mean([p_value() < 0.05 for _ in range(120)]) <= 0.05
