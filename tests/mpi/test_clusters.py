from itertools import product

import numpy as np
import pandas as pd
import pytest
from mpi4py import MPI

import distreg
from distreg.data.cluster_sums import STEP
from distreg.regression.inference import clustered
from distreg.regression.sample import clusters
from tests.huber.reference import assert_same_fit
from tests.mpi.test_huber import alone

pytestmark = pytest.mark.mpi(min_size=2)

RANK, RANKS = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
DATA = distreg.simulate([200, 240, 160, 200], columns=6)
ROW = np.arange(800)
LAYOUTS = {"sites": DATA.sites, "within": ROW // 8, "crossing": ROW % 20}
MINE = DATA.sites % RANKS == RANK


def with_shared_errors(group):
    return DATA.y + np.random.default_rng(0).normal(size=group.max() + 1)[group]


def assert_same(fit, expected):
    assert_same_fit(fit, expected)
    np.testing.assert_allclose(fit.df, expected.df, rtol=1e-5)
    assert (fit.clusters, fit.precision) == (expected.clusters, expected.precision)


@pytest.mark.parametrize(
    "method, layout",
    [*product(["global", "sadl"], LAYOUTS), ("scdl", "crossing"), ("scdl-all", "sites")],
)
def test_results_do_not_depend_on_the_ranks(method, layout):
    group = LAYOUTS[layout]
    y, options = with_shared_errors(group), {"by_site": ["x1"], "covariance": True}
    fit = distreg.fit(
        DATA.X[MINE], y[MINE], DATA.sites[MINE], method, cluster=group[MINE], **options
    )
    expected = alone(DATA.X, y, DATA.sites, method, cluster=group, **options)
    assert_same(fit, expected)
    np.testing.assert_allclose(fit.covariance, expected.covariance, atol=1e-7)
    pd.testing.assert_frame_equal(pd.DataFrame(fit.by_site), pd.DataFrame(expected.by_site))


@pytest.mark.parametrize("most", [64, 0])
def test_small_clusters_may_be_cut_anywhere_and_take_several_passes(monkeypatch, most):
    monkeypatch.setattr(clustered, "EXACT_COLUMNS", most)
    group, rows = ROW // 4, np.random.default_rng(0).integers(RANKS, size=800) == RANK
    y, options = with_shared_errors(group), {"lam": "cv", "tau": "efficient"}
    expected = alone(DATA.X, y, DATA.sites, cluster=group, **options)
    monkeypatch.setattr(clusters, "MOST_CELLS", 4000)
    fit = distreg.fit(DATA.X[rows], y[rows], DATA.sites[rows], cluster=group[rows], **options)
    assert_same(fit, expected)
    with pytest.raises(distreg.InputError, match="by_site needs them on one rank"):
        distreg.fit(DATA.X[rows], y[rows], DATA.sites[rows], by_site=["x1"])


def test_the_totals_of_shared_clusters_look_like_noise(monkeypatch):
    """They differ wholly between two runs, whose results have the same bits."""
    seen, total = [], clusters.Sample.total

    def spy(sample, name, *rest):
        found = total(sample, name, *rest)
        seen.extend(found if name == "shared clusters" else [])
        return found

    monkeypatch.setattr(clusters.Sample, "total", spy)
    rows = DATA.X[MINE], DATA.y[MINE], DATA.sites[MINE]
    first, second = (distreg.fit(*rows, cluster=LAYOUTS["crossing"][MINE]) for _ in range(2))
    np.testing.assert_array_equal(first.std_error, second.std_error)
    if RANK == 0:
        assert len(seen) == 2 and np.median(np.abs(seen[0] - seen[1])) * STEP > 50


def test_one_cluster_is_refused_on_every_rank():
    with pytest.raises(distreg.InputError, match="one cluster"):
        distreg.fit(DATA.X[MINE], DATA.y[MINE], DATA.sites[MINE], cluster=["a"] * MINE.sum())


def test_the_root_cannot_single_out_a_small_cluster_among_few():
    sites = np.minimum(ROW // 700, 1)
    mine, group = sites == RANK, np.where(sites == 0, ROW // 2, -1 - (ROW > 797))
    with pytest.raises(distreg.InputError, match="too few others to mask it"):
        distreg.fit(DATA.X[mine], DATA.y[mine], sites[mine], cluster=group[mine], federated=True)
    group[-20:] = -2
    fit = distreg.fit(
        DATA.X[mine], DATA.y[mine], sites[mine], cluster=group[mine], federated=True, tau=np.inf
    )
    assert fit.clusters == 352


@pytest.mark.parametrize(
    "level", [ROW % 100, ROW // 25, np.where(ROW % 20 < 9, ROW % 40, ROW // 25 + 40)]
)
def test_nested_levels_are_found_across_ranks(level):
    group, rows = LAYOUTS["crossing"], np.random.default_rng(0).integers(RANKS, size=800) == RANK
    X, y = pd.DataFrame({"x": DATA.X[:, 0], "level": level}), with_shared_errors(group)
    options = {"absorb": ["level"], "tau": np.inf}
    fit = distreg.fit(X[rows], y[rows], "one", cluster=group[rows], **options)
    assert_same(fit, alone(X, y, cluster=group, **options))
