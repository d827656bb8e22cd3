"""What every fitted curve does, under each model and method."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import distreg
from benchmarks.monotone.scenarios import MODELS, SCENARIOS

WAYS = [{}, {"interval": "chernoff"}, {"bins": 40}, {"method": "average"}]


@pytest.fixture(
    scope="module", params=[(name, way) for name in MODELS for way in WAYS], ids=lambda p: str(p)
)
def curve(request):
    name, way = request.param
    return SCENARIOS[name].fit(0, 3000, sites=4, **way)


def test_the_curve_is_monotone_and_inside_its_bounds(curve):
    t = np.linspace(*curve.x_range, 2000)
    value, (low, high) = curve.predict(t), curve.interval(t)
    assert (np.diff(value if curve.increasing else -value) >= -1e-12).all()
    assert (low <= value).all() and (value <= high).all()
    assert curve.model == "isotonic" or (low >= 0).all()


def test_the_table(curve):
    table = curve.table()
    assert list(table) == ["x", "estimate", "ci_low", "ci_high"]
    assert (np.diff(table["x"]) > 0).all()
    assert_allclose(table["estimate"], curve.predict(table["x"]))
    assert "3,000 rows at 4 sites" in curve.summary()


def test_shapes_are_kept(curve):
    for call in (curve.predict, curve.inverse):
        assert np.ndim(call(0.5)) == 0
        assert call(np.full((2, 3), 0.5)).shape == (2, 3)
        assert call([]).shape == (0,)
        assert np.isnan(call(np.nan))
    for call in (curve.interval, curve.inverse_interval):
        assert np.shape(call([0.4, 0.5, 0.6])) == (2, 3)
        assert np.isnan(call(np.nan)).all()


def test_outside_the_data_one_side_is_open(curve):
    start, end = curve.x_range
    before, after = curve.interval(start - 1), curve.interval(end + 1)
    lower, upper = (before, after) if curve.increasing else (after, before)
    assert (lower[0], upper[1]) == (-np.inf, np.inf)
    assert curve.predict(1e3) == curve.predict(np.inf)


def test_a_level_that_is_never_reached(curve):
    levels = np.array([-1e9, 1e9])[:: 1 if curve.increasing else -1]
    low, high = curve.inverse_interval(levels)
    assert np.isnan(curve.inverse(levels)).all()
    assert (low[0], high[1]) == (-np.inf, np.inf)


def test_the_inverse_is_the_first_point_to_reach_a_level(curve):
    levels = np.linspace(*np.sort(curve.predict([0.3, 0.8])), 50)[1:-1]
    t, (low, high) = curve.inverse(levels), curve.inverse_interval(levels)
    assert (low <= t).all() and (t <= high).all()
    if curve.method == "binned":
        sign = 1 if curve.increasing else -1
        assert (sign * (curve.predict(t) - levels) > -1e-9).all()
        assert (sign * (curve.predict(t - 1e-6) - levels) < 0).all()


def test_text_is_refused_as_a_point():
    with pytest.raises(distreg.InputError, match="t must hold numbers"):
        distreg.isotonic([0, 1], [0, 1]).predict("high")


def test_reading_a_curve_loads_no_compiler():
    code = "import sys, distreg; distreg.Curve; assert not {'numba', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
