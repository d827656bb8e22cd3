"""Curves whose rows come in clusters."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import distreg
from benchmarks.monotone.clusters import DESIGNS, POINTS, errors, labels, study
from benchmarks.monotone.scenarios import MODELS, SCENARIOS
from distreg import InputError
from distreg.cli.curves import isotonic
from distreg.monotone import cells

pytestmark = pytest.mark.slow


def drawn(design="x varies within clusters", count=30):
    rng = np.random.default_rng(0)
    cluster = labels(rng, count)
    return DESIGNS[design](rng, cluster)[1] | {"cluster": cluster}


@pytest.mark.parametrize(
    ("design", "count"),
    [
        ("x varies within clusters", 10),
        ("x is constant within them", 50),
        ("binary, x is constant", 10),
        ("density", 30),
        ("hazard", 30),
    ],
)
def test_intervals_band_and_test_hold_where_those_by_row_do_not(design, count):
    (by_row, by_cluster, band, survival, rejected), refused = study(design, count, 60)
    assert by_row < 0.9 < by_cluster < 0.995
    assert band >= 0.95 and not survival < 0.9 and rejected <= 0.05 and not refused


def test_the_test_and_the_band_of_a_density_whose_rows_come_in_clumps():
    assert study("density, x is constant", 50, 60)[0][-1] <= 0.05
    assert study("density, x is constant", 500, 15)[0][2] > 0.9


def test_the_test_still_finds_a_curve_that_turns():
    given = drawn(count=100)
    given["y"] += 3 * np.sin(2 * np.pi * given["x"])
    with pytest.warns(distreg.DistregWarning, match="do not rise throughout"):
        distreg.isotonic(**given)


def test_at_two_doses_the_margin_is_that_of_least_squares_by_cluster():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(400), 10)
    x = cluster % 2
    y = 3 * x + errors(rng, cluster)
    theirs = sm.OLS(y, np.eye(2)[x]).fit(cov_type="cluster", cov_kwds={"groups": cluster})
    low, high = distreg.isotonic(x, y, cluster=cluster).interval([0, 1])
    assert_allclose(np.mean(high - low), np.mean(np.diff(theirs.conf_int())), rtol=0.03)


@pytest.mark.parametrize("name", [*MODELS, "weighted", "weighted binary", "weighted hazard"])
def test_the_estimate_stays_and_clusters_of_one_row_add_little(name):
    fit = getattr(distreg, SCENARIOS[name].estimator)
    given = SCENARIOS[name].draw(np.random.default_rng(0), 2000) | {"sites": np.arange(2000) % 3}
    plain, curve = fit(**given), fit(**given, cluster=np.arange(2000))
    assert_array_equal(curve.knots, plain.knots)
    assert_allclose(np.ptp(curve.interval(0.5)), np.ptp(plain.interval(0.5)), rtol=0.1)


@pytest.mark.parametrize("design", ["x varies within clusters", "density", "hazard"])
def test_passes_over_some_clusters_at_a_time_and_the_scale_of_weights(design, monkeypatch):
    fit = {"density": distreg.grenander, "hazard": distreg.hazard}.get(design, distreg.isotonic)
    given = drawn(design)
    weights = np.random.default_rng(0).uniform(1, 2, len(given["cluster"]))
    expected = fit(**given, weights=weights).interval(POINTS)
    monkeypatch.setattr(cells, "MOST_CELLS", 300)
    assert_allclose(fit(**given, weights=1000 * weights).interval(POINTS), expected, rtol=1e-6)


def test_the_command_with_groups_saves_what_python_gives(tmp_path):
    table = pd.DataFrame(drawn()).assign(arm=lambda t: t["cluster"] % 2)
    table.to_csv(tmp_path / "rows.csv", index=False)
    options = ["--x", "x", "--y", "y", "--by", "arm", "--cluster", "cluster"]
    run = CliRunner().invoke(
        isotonic, [str(tmp_path / "rows.csv"), *options, "--out", str(tmp_path / "out")]
    )
    assert "allow for 15 clusters" in run.output
    saved, arm = distreg.load(tmp_path / "out")[1], table[table["arm"] == 1]
    plain = distreg.isotonic(arm["x"], arm["y"])
    alone = distreg.isotonic("x", "y", cluster="cluster", data=arm)
    for call in ("interval", "band"):
        assert_allclose(getattr(saved, call)(POINTS), getattr(alone, call)(POINTS))
        assert np.ptp(getattr(saved, call)(0.5)) > np.ptp(getattr(plain, call)(0.5))


def test_one_owner_may_have_few_clusters_that_cross_sites():
    given = drawn()
    given["cluster"] %= 4
    pooled, curve = distreg.isotonic(**given), distreg.isotonic(**given, sites=given["x"] > 0.5)
    assert curve.clusters == 4
    assert_allclose(curve.interval(POINTS), pooled.interval(POINTS), atol=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda given: {"cluster": given["cluster"] * 0}, "one cluster"),
        (lambda given: {"by": given["cluster"] == 0}, "Group .* one cluster"),
        (lambda given: {"interval": "chernoff"}, "cluster needs"),
        (lambda given: {"method": "average", "sites": given["cluster"] % 2}, "cluster needs"),
        (lambda given: {"cluster": given["cluster"] % 4, "federated": True}, "fewer than 5"),
        (lambda given: {"x": given["cluster"], "y": 99 * given["cluster"] + given["y"]}, "follows"),
    ],
)
def test_refusals(change, message):
    given = drawn()
    with pytest.raises(InputError, match=message):
        distreg.isotonic(**given | change(given))
