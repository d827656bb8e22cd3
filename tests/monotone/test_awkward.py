"""Awkward data and bad input."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import distreg
from benchmarks.monotone.scenarios import DESIGNS, MODELS, SCENARIOS, unbinned
from distreg import DistregWarning, InputError

T = np.array([0.2, 0.5, 0.8])
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x = rng.random(5000)
    return x, x + 0.2 * rng.normal(size=5000)


def answers(curve, t=T):
    return np.array([curve.predict(t), *curve.interval(t)])


def test_the_smallest_example():
    curve = distreg.isotonic([0, 1, 1, 2, 3], [0, 0, 1, 0, 1], sites=[0, 0, 1, 1, 1], min_count=1)
    assert_allclose(curve.predict([0, 1, 1, 2, 3]), [0, 1 / 3, 1 / 3, 1 / 3, 1])


@pytest.mark.parametrize("copies", [1, 500])
@pytest.mark.parametrize(
    "x", [[0, 1e-320, 1e-314, 1], [0, 5e-324, 1e-323, 2e-323], [-1e150, 1, 1 + 3e-16, 1e150]]
)
def test_values_at_the_limits_of_floats(x, copies):
    curve = distreg.isotonic(np.tile(x, copies), np.tile([0, 1, 2, 3], copies))
    assert list(curve.predict(x)) == [0, 1, 2, 3]
    assert np.isfinite(curve.predict(5e-321))


@pytest.mark.parametrize("bins", ["auto", 3])
def test_all_x_equal(data, bins):
    curve = distreg.isotonic(np.full(5000, 7), data[1], bins=bins)
    low, high = curve.interval(7)
    assert curve.predict(7) == pytest.approx(data[1].mean())
    assert high - low == pytest.approx(2 * 1.96 * data[1].std() / 5000**0.5, rel=1e-3)


def test_one_row():
    curve = distreg.isotonic([2], [3])
    assert (curve.predict(2), *curve.interval(2)) == (3, -np.inf, np.inf)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("mean", [np.positive, np.arctan])
@pytest.mark.parametrize("noise", [0.2, 0.02])
def test_default_bins_are_as_accurate_as_no_bins(design, mean, noise):
    rng = np.random.default_rng(0)
    x = np.sort(DESIGNS[design](rng, 1_000_000 if "1e12" in design else 50_000))
    y = mean(x) + noise * rng.normal(size=len(x))
    ours = distreg.isotonic(x, y).predict(x)
    assert np.sum((ours - mean(x)) ** 2) < 1.05 * np.sum((unbinned(x, y)[1] - mean(x)) ** 2)


def test_a_descending_zigzag_in_many_bins():
    """Quadratic work, in the fit or in its bounds, would pass the time limit of the tests."""
    x = np.arange(200_000.0)
    for y in (x % 2 * 3 - x, x % 100_000 - x / 4):
        with pytest.warns(DistregWarning, match="do not rise"):
            curve = distreg.isotonic(x, y, increasing=True, max_bins=len(x))
        assert_allclose(curve.predict(x), unbinned(x, y)[1])


@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e9)])
@pytest.mark.parametrize("kind", ["continuous", "rounded x", "binary y"])
def test_units_do_not_matter(data, kind, scale, shift):
    x, y = (np.round(v * 2**20) / 2**20 for v in data)  # so that the shift loses no digit
    x = np.round(x * 1024) / 1024 if kind == "rounded x" else x
    y = (y > 0.5) * 1.0 if kind == "binary y" else y
    expected = answers(distreg.isotonic(x, y))
    in_x = answers(distreg.isotonic(x * scale + shift, y), T * scale + shift)
    in_y = (answers(distreg.isotonic(x, y * scale + shift)) - shift) / scale
    for found in (in_x, in_y):
        assert_allclose(found, expected, rtol=1e-5 if shift else 1e-9)


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_units_do_not_matter_to_rates(data, scale):
    time, event = -np.log(data[0]), data[1] < 0.9
    for fit in (distreg.grenander, lambda t: distreg.hazard(t, event, t / 4, increasing=False)):
        assert_allclose(answers(fit(time * scale), T * scale) * scale, answers(fit(time)))


@pytest.mark.parametrize("name", MODELS)
def test_integer_weights_repeat_rows(name):
    scenario, rng = SCENARIOS[name], np.random.default_rng(0)
    given = scenario.draw(rng, 2000) | {"weights": None}
    counts = rng.integers(0, 4, 2000)
    repeated = {k: np.repeat(v, counts) if np.ndim(v) else v for k, v in given.items()}
    fit = getattr(distreg, scenario.estimator)
    for bins in ({"bins": 30}, {"max_bins": 2000}):
        weighted = fit(**given | {"weights": counts}, **bins)
        assert_allclose(weighted.predict(T), fit(**repeated, **bins).predict(T), rtol=1e-9)


@pytest.mark.parametrize("name", MODELS)
def test_equal_weights_change_nothing(name):
    scenario = SCENARIOS[name]
    given, fit = scenario.draw(np.random.default_rng(0), 2000), getattr(distreg, scenario.estimator)
    assert_allclose(answers(fit(**given | {"weights": np.full(2000, 1e-7)})), answers(fit(**given)))


@pytest.mark.parametrize(
    "form",
    [np.float32, np.int16, np.bool_, list, pd.Series, pl.Series, lambda v: v.repeat(2)[::2]],
)
def test_any_form_of_array_gives_the_float64_result(data, form):
    x, y = form(np.round(data[0] * 900) - 1), form(np.round(data[1] * 2))
    plain = [np.array(v, dtype=np.float64) for v in (x, y)]
    found = distreg.isotonic(x, y)
    assert_array_equal([x, y], plain)
    for array in plain:
        array.flags.writeable = False
    assert_array_equal(found.bounds, distreg.isotonic(*plain).bounds)


def test_a_response_that_is_mostly_one_value(data):
    y = np.where(data[0] > 0.98, data[1], 0)
    low, high = distreg.isotonic(data[0], y).interval(T)
    assert (low <= 0).all() and (high > 0).all() and np.isfinite([low, high]).all()


def test_no_events_give_a_zero_hazard_with_an_upper_bound():
    curve = distreg.hazard(np.full(100, 2.0), np.zeros(100), increasing=False)
    assert answers(curve, 1.0) == pytest.approx([0, 0, 1.96**2 / 2 / 200], rel=1e-4)


def test_the_wrong_direction_is_pointed_out(data):
    with pytest.warns(DistregWarning, match="do not fall"):
        assert "flat" in distreg.isotonic(data[0], data[0], increasing=False).warnings[0]


@pytest.mark.parametrize("column", ["x", "y", "weights"])
def test_missing_and_infinite_cells(data, column):
    given = {"x": data[0], "y": data[1], "weights": np.ones(5000)}
    expected = distreg.isotonic(**{role: np.delete(v, 7) for role, v in given.items()})
    for value, message in [(-np.inf, "is infinite"), (1e200, "holds"), (np.nan, "is empty.*drop")]:
        if (column, value) == ("weights", 1e200):
            continue  # only their ratios matter
        given[column][7] = value
        message = "holds -inf" if column == "weights" and value < 0 else message
        with pytest.raises(InputError, match=f"site '0', row 7, column '{column}' {message}"):
            distreg.isotonic(**given)
    dropped = distreg.isotonic(**given, drop_incomplete=True)
    assert dropped.sites == [{"name": "0", "rows": 4999, "dropped": 1}]
    assert_allclose(answers(dropped), answers(expected))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "global"}, "method must be one of 'binned', 'average'"),
        ({"interval": "wald"}, "interval must be"),
        ({"increasing": "no"}, "increasing must be one of True, False"),
        ({"level": 95}, "level must lie between 0.5 and 0.999"),
        ({"min_count": 0}, "min_count must be a whole number"),
        ({"bins": 0}, "whole number"),
        ({"bins": 2.5}, "whole number"),
        ({"bins": "many"}, "bins must be 'auto'"),
        ({"bins": 10**9}, "the limit is 1,000,000"),
        ({"max_bins": 10**9}, "the limit is 1,000,000"),
        ({"bins": 5, "max_bins": 5}, "give one of the two"),
        ({"bins": [0, 2, 1]}, "rise strictly"),
        ({"bins": [0, 2]}, "row 2, column 'x' holds 3, but the edges"),
        ({"weights": [1, -1, 1]}, "row 1, column 'weights' holds -1"),
        ({"weights": [0, 0, 0]}, "weight"),
        ({"y": None}, "No y was given"),
        ({"y": [1, 2]}, "x has 3 rows but y has 2"),
        ({"y": [1, "two", 3]}, "row 1.* holds 'two'"),
        ({"x": [], "y": []}, "no rows"),
    ],
)
def test_bad_settings_and_input(settings, message):
    with pytest.raises(InputError, match=message):
        distreg.isotonic(**{"x": [1, 2, 3], "y": [1, 2, 3]} | settings)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        (
            "current_status",
            ([1, 2], [1, 2]),
            "row 1, column 'status' holds 2, but it must be 0 or 1",
        ),
        ("current_status", ([1, 2], [1, np.nan]), "row 1, column 'status' is empty"),
        ("hazard", ([1, 2], [1, 2]), "must be 0 or 1"),
        ("hazard", ([1, -2], [1, 1]), "time starts at 0"),
        ("hazard", ([1, 2], [1, 1], [0, 3]), "cannot come before entry"),
        ("hazard", ([1, 2], [1, 1], [1, 2]), "No subject is at risk"),
        ("grenander", ([1, -2],), "set origin"),
        ("grenander", ([0, 0],), "Every x is at the origin"),
    ],
)
def test_data_that_does_not_suit_the_model(name, arguments, message):
    with pytest.raises(InputError, match=message):
        getattr(distreg, name)(*arguments)
