"""Bins, passes, memory and messages as the rows grow."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import distreg
from benchmarks.monotone.scenarios import DESIGNS, MODELS, SCENARIOS
from distreg.data.memory import as_rows
from distreg.network import recording
from distreg.solvers.binning import Edges, Runs, locator
from distreg.solvers.grids import CentredGrid, EndGrid

pytestmark = pytest.mark.slow

SHAPES = DESIGNS | {
    "Cauchy": lambda rng, rows: rng.standard_cauchy(rows),
    "mostly zero": lambda rng, rows: rng.exponential(size=rows) * (rng.random(rows) < 0.3),
    "far clusters": lambda rng, rows: rng.normal(size=rows) + 1e9 * rng.integers(0, 5, rows),
    "hundreds of octaves": lambda rng, rows: rng.lognormal(sigma=40, size=rows),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("count", [1, 2, 1000])
def test_lookups_agree_with_bisection(shape, count):
    x = SHAPES[shape](np.random.default_rng(0), 20_000)
    upper = np.unique(x[:count])
    assert_array_equal(Edges(upper).locate(x), np.searchsorted(upper[:-1], x))
    low, high, slack = x.min(), x.max(), 1e-15 * np.ptp(x)
    for grid in (EndGrid(low, high, 6), CentredGrid(low, high, x[count], 1.0, 6)):
        cells = grid.locate(x).astype(int)
        assert (grid.boundaries(cells) - slack <= x).all()
        assert (x <= grid.boundaries(cells + 1) + slack).all()


@pytest.mark.parametrize("seed", range(20))
def test_round_edges_are_looked_up_as_bisection_would(seed):
    rng = np.random.default_rng(seed)
    upper = np.unique(rng.integers(-40 * (seed % 2), 40, 1 + 3 * seed) / 2.0 ** (seed - 8))
    x = np.concatenate(
        [upper, *(np.nextafter(upper, end) for end in (-1e9, 1e9)), [-0.0, 1e99, -1e99]]
    )
    assert isinstance(locator(upper), Runs)
    assert_array_equal(locator(upper).locate(x), np.searchsorted(upper[:-1], x))


@pytest.mark.parametrize("shape", SHAPES)
def test_bins_follow_any_distribution_in_any_order(shape):
    x = SHAPES[shape](np.random.default_rng(0), 100_000)
    curve = distreg.isotonic(x, np.arctan(x), max_bins=500)
    between = np.diff(np.searchsorted(np.sort(x[x != 0]), curve.x))
    assert 100 < curve.bins <= 500
    assert between.max() < 5 * len(x) / 500
    x.sort()
    assert_allclose(distreg.isotonic(x, np.arctan(x), max_bins=500).x, curve.x, atol=1e-9)


@pytest.mark.parametrize("design", ["uniform", "log-normal", "one outlier at 1e12"])
def test_rows_in_blocks_are_read_three_times(design):
    rng = np.random.default_rng(0)
    x = DESIGNS[design](rng, 100_000)
    y = np.arctan(x) + rng.normal(size=len(x))
    whole, passes = as_rows({"x": x, "y": y}), []

    def blocks():
        yield from map(next(whole.blocks()).take, np.array_split(np.arange(len(x)), 13))
        passes.append("finished")

    streamed = distreg.isotonic(replace(whole, blocks=blocks))
    assert len(passes) == 3
    assert_allclose(streamed.bounds, distreg.isotonic(x, y).bounds, rtol=1e-9)


@pytest.mark.parametrize("name", [*MODELS, "weighted"])
def test_no_array_as_long_as_the_rows_is_made(name):
    scenario = SCENARIOS[name]
    scenario.fit(0, 5000)  # compiles
    given = scenario.draw(np.random.default_rng(0), 3_000_000)
    given = {role: v.astype(float) if np.ndim(v) else v for role, v in given.items()}
    tracemalloc.start()
    getattr(distreg, scenario.estimator)(**given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.4 * 8 * 3_000_000


def messages(name, rows, **settings):
    """Return the size of each message of a fit."""
    with recording() as exchanges:
        SCENARIOS[name].fit(0, rows, sites=3, **settings)
    return np.array([exchange.bytes_sent for exchange in exchanges])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("method", ["binned", "average"])
@pytest.mark.parametrize("settings", [{"bins": 20, "min_count": 1}, {"max_bins": 20}])
def test_at_fixed_bins_no_message_grows_with_the_rows(name, method, settings):
    few, many = (messages(name, rows, method=method, **settings) for rows in (6000, 300_000))
    # A curve has up to one step for each bin, and more rows fill more of them.
    assert many.sum() <= 1.25 * few.sum()


def test_bytes_grow_as_the_bins_do():
    few, many = (messages("regression", 200_000, max_bins=k).sum() for k in (1000, 10_000))
    assert 7 < many / few <= 10


@pytest.mark.parametrize("name", [*MODELS, "outliers in x", "21 values of x, binary"])
def test_a_federated_fit_takes_at_most_ten_exchanges(name):
    assert SCENARIOS[name].fit(0, 1500, sites=5, federated=True).exchanges <= 10


@pytest.mark.parametrize("bits", range(7, 16))
def test_the_middle_cell_is_no_wider_than_its_neighbours(bits):
    grid = EndGrid(-1.0, 1.0, bits)
    before, middle, after = np.diff(grid.boundaries(grid.size // 2 + np.arange(-1, 3)))
    assert 0 < middle <= min(before, after)
