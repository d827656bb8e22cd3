"""With several sites, a curve keeps the one-site steps that `min_count` rows determine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import isotonic_regression

import distreg
from distreg import DistregWarning, InputError
from distreg.network import recording
from distreg.report import write_report

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::distreg.DistregWarning")
BOTH_KINDS = pytest.mark.parametrize("federated", [False, True])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assign_sites(row_count, site_count=2):
    return np.arange(row_count) % site_count


def count_rows_by_step(values):
    _, indexes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[indexes]


@pytest.mark.parametrize("seed", range(20))
def test_steps_with_enough_rows_equal_isotonic_regression_on_the_pooled_rows(seed):
    rng = np.random.default_rng(seed)
    x = np.sort(np.round(rng.lognormal(2, 0.6, 150)))
    weights, min_count = rng.uniform(1, 2, 150), [2, 5, 11][seed % 3]
    y = np.log(x) + 0.3 * rng.normal(size=150)
    indexes = np.unique(x, return_inverse=True)[1]
    totals = np.bincount(indexes, weights)
    expected = isotonic_regression(np.bincount(indexes, weights * y) / totals, weights=totals).x
    expected = expected[indexes]
    curve = distreg.isotonic(x, y, assign_sites(150, 7), weights=weights, min_count=min_count)
    is_large = count_rows_by_step(expected) >= min_count
    assert_allclose(curve.predict(x[is_large]), expected[is_large], rtol=1e-12)
    assert not np.isclose(curve.knots[1][:, None], expected[~is_large], rtol=1e-12).any()
    assert (curve.rows, curve.withheld) == (150, np.sum(~is_large))
    assert curve.totals[2].min() >= min_count
    low, high = curve.interval(x)
    assert ((low <= expected) & (expected <= high)).all()


@pytest.mark.parametrize("seed", range(6))
def test_the_steps_of_a_binned_regression_are_those_of_one_site(seed):
    rng = np.random.default_rng(seed)
    x = rng.random(3000)
    y = x + 0.3 * rng.normal(size=3000)
    pooled = distreg.isotonic(x, y, interpolate=False)
    curve = distreg.isotonic(x, y, assign_sites(3000), interpolate=False)
    values = pooled.predict(x)
    large_steps = np.unique(values[count_rows_by_step(values) >= 5])
    assert np.isclose(large_steps[:, None], curve.knots[1], rtol=1e-12).any(axis=1).all()
    assert np.isclose(curve.predict(x), values, rtol=1e-12).mean() > 0.98
    assert curve.monotone_p_value == pooled.monotone_p_value


def test_sites_do_not_change_the_result_or_the_exchanges(rng):
    x = rng.random(6000)
    y = x + rng.normal(size=6000)
    with recording() as pooled_exchanges:
        distreg.isotonic(x, y)
    with recording() as exchanges:
        curve = distreg.isotonic(x, y, assign_sites(6000, 2000))
    assert [e.bytes_sent for e in exchanges[1:-1]] == [e.bytes_sent for e in pooled_exchanges[1:-1]]
    other = distreg.isotonic(x, y, np.arange(6000) == 7)
    for name in ("knots", "bounds", "totals"):
        assert_array_equal(getattr(curve, name), getattr(other, name))


@BOTH_KINDS
def test_no_row_is_left_out(rng, federated):
    """One row is far out, and is a site of its own."""
    x, sites = np.append(rng.random(499), 1e6), np.arange(500) == 499
    y, options = rng.normal(size=500) - 9 * sites, {"sites": sites, "federated": federated}
    rows, weight, total = distreg.isotonic(x, y, increasing=True, **options).totals[2:5].sum(axis=1)
    assert_allclose([rows, weight, total], [500, 500, y.sum()])
    rows, exposure, events = distreg.hazard(x, y < 1, **options).totals[2:5].sum(axis=1)
    assert_allclose([rows, exposure, events], [500, x.sum(), np.sum(y < 1)])
    knots = distreg.grenander(x, **options).knots
    assert knots[0, -1] > 1e6 and np.trapezoid(knots[1], knots[0]) == pytest.approx(1)


def test_a_step_of_one_row_leaves_no_trace_and_moves_no_other(rng):
    x = np.append(np.repeat([0, 1, 2], 50), 50.123)
    y = x + 0.1 * rng.normal(size=151)
    curve, changed = (distreg.isotonic(x, v, assign_sites(151)) for v in (y, y + 1e6 * (x > 2)))
    for name in ("knots", "bounds", "totals", "x_range"):
        assert_array_equal(getattr(curve, name), getattr(changed, name))
    assert_allclose(curve.predict([0, 1, 2]), y[:150].reshape(3, 50).mean(axis=1))
    assert curve.x_range == [0, 64] and curve.interval(50.123)[1] == np.inf
    assert curve.withheld == 1 and "they hold 1 of the rows" in curve.summary()


def test_fewer_rows_than_min_count_give_nan_or_a_refusal(tmp_path):
    rows = {"x": [0.5, 1.5, 2.5, 3.5], "y": [1.5, 2.5, 3.5, 9.5], "sites": [0, 0, 1, 1]}
    with pytest.warns(DistregWarning, match="The curve is suppressed"):
        distreg.isotonic(**rows).save(tmp_path / "curve")
    curve = distreg.load(tmp_path / "curve")
    assert np.isnan([curve.predict(1), *curve.interval(1), curve.inverse(2)]).all()
    assert curve.withheld == 4 and "nan" in curve.summary()
    write_report(curve, tmp_path / "report.html")
    with pytest.raises(InputError, match=r"fewer than 5 rows of the curve.*federated=False"):
        distreg.isotonic(**rows, federated=True)


def test_a_federated_job_sends_only_the_set_up_and_the_curve_in_the_clear(rng, monkeypatch):
    monkeypatch.delattr(distreg.network.Network, "collect")
    with recording() as exchanges:
        distreg.isotonic(x := rng.random(500), x, assign_sites(500), federated=True)
    names = [exchange.name for exchange in exchanges]
    assert names.index("objections") < names.index("totals by bin")


@BOTH_KINDS
def test_each_step_of_a_sites_curve_is_a_mean_of_enough_rows(rng, federated):
    x, sites = rng.random(600), assign_sites(600, 3)
    options = {"interpolate": False, "min_count": 8, "federated": federated}
    curve = distreg.isotonic(x, x**9, sites, "average", **options)
    for site, (_, values) in enumerate(curve.curves()):
        expected = np.sort(x[sites == site] ** 9).reshape(-1, 8).mean(axis=1)
        assert_allclose(np.unique(values), expected)


@BOTH_KINDS
@pytest.mark.parametrize(
    "values", [[0, 0.1, 0.25, 1, 30], np.log([2, 3, 5, 7]), [-7.5], [1e9, 1e9 + 1]]
)
def test_values_that_many_rows_share_give_the_pooled_fit(rng, values, federated):
    x = rng.choice(values, 2000)
    y = x.argsort().argsort() / 2000 + rng.normal(size=2000)
    options = {"sites": assign_sites(2000, 4), "federated": federated}
    curve, pooled = distreg.isotonic(x, y, **options), distreg.isotonic(x, y)
    assert curve.exact and list(curve.x) == list(values)
    assert_allclose(curve.interval(values), pooled.interval(values))
    curve, pooled = distreg.grenander(x + 8, **options), distreg.grenander(x + 8)
    assert_allclose(curve.knots, pooled.knots)


@BOTH_KINDS
@pytest.mark.parametrize(("scale", "shift"), [(1e-100, 0), (1e100, 0), (1, 1e9), (-1e3, -5)])
def test_rows_are_resolved_at_any_scale(rng, scale, shift, federated):
    x = rng.random(3000)
    y = x + 0.02 * rng.normal(size=3000)
    curve = distreg.isotonic(x * scale + shift, y, assign_sites(3000), federated=federated)
    assert curve.bins > 100 and np.std(curve.predict(x * scale + shift) - x) < 0.01


@BOTH_KINDS
@pytest.mark.parametrize("distribution", ["random", "standard_normal"])
def test_merging_costs_no_coverage_and_no_accuracy_within_the_end_bins(
    rng, distribution, federated
):
    """The four outermost rows at each end may have values that are suppressed."""
    errors, is_covered = [], []
    for _ in range(30):
        x = np.sort(getattr(rng, distribution)(1000))
        y = x + 0.2 * rng.normal(size=1000)
        curve = distreg.isotonic(x, y, assign_sites(1000, 8), federated=federated)
        fits = curve.predict(x), isotonic_regression(y).x
        errors.append([np.sum((fit - x)[4:-4] ** 2) for fit in fits])
        low, high = curve.interval(x)
        is_covered.append((low <= x) & (x <= high))
    error, unbinned_error = np.sum(errors, axis=0)
    assert error < 1.1 * unbinned_error
    assert np.mean(is_covered) > 0.94 and np.mean(is_covered, axis=0)[[0, -1]].mean() > 0.9


@BOTH_KINDS
def test_a_few_coarse_bins_still_cover_a_curve_that_bends(rng, federated):
    x, is_covered = rng.lognormal(0, 3, 80), []
    truth = 4 * x.argsort().argsort() / 80
    for _ in range(40):
        y = truth + rng.normal(size=80)
        low, high = distreg.isotonic(x, y, assign_sites(80), federated=federated).interval(x)
        is_covered.append((low <= truth) & (truth <= high))
    assert np.mean(is_covered) > 0.93


@BOTH_KINDS
@pytest.mark.parametrize("shape", [0.6, 2])
def test_the_wide_end_bins_of_a_hazard_cover_it(rng, shape, federated):
    is_covered = []
    for _ in range(60):
        options = {"increasing": shape > 1, "sites": assign_sites(1000), "federated": federated}
        curve = distreg.hazard(rng.weibull(shape, 1000), np.ones(1000), **options)
        truth = shape * curve.x[[0, -1]] ** (shape - 1)
        is_covered.append((curve.ci_low[[0, -1]] <= truth) & (truth <= curve.ci_high[[0, -1]]))
    assert np.mean(is_covered, axis=0).min() >= 0.9


@BOTH_KINDS
@pytest.mark.parametrize("model", ["density", "falling hazard", "delayed entry"])
def test_rates_agree_with_those_of_one_site(rng, model, federated):
    time, event = rng.weibull(0.8, 20_000), rng.random(20_000) < 0.8
    fit, arguments = {
        "density": (distreg.grenander, [time]),
        "falling hazard": (distreg.hazard, [time, event, None, False]),
        "delayed entry": (distreg.hazard, [time, event, time * rng.random(20_000)]),
    }[model]
    curve = fit(*arguments, sites=assign_sites(20_000), federated=federated)
    pooled, points = fit(*arguments), np.linspace(0.05, 1.2, 200)
    errors = np.abs(curve.predict(points) - pooled.predict(points))
    errors /= np.ptp(pooled.interval(points), axis=0)
    assert errors.mean() < 0.06
    assert federated or model == "density" or np.median(errors) < 1e-9
