import numpy as np
import pytest
from mpi4py import MPI
from numpy.testing import assert_allclose
from sklearn.isotonic import IsotonicRegression

import distreg
from benchmarks.monotone.clusters import DESIGNS, POINTS, labels
from benchmarks.monotone.scenarios import MODELS, SCENARIOS
from distreg import InputError
from tests.monotone.survival_tables import TABLES, count_misses, load_table

pytestmark = pytest.mark.mpi(min_size=2)
RANK, SIZE = MPI.COMM_WORLD.Get_rank(), MPI.COMM_WORLD.Get_size()
LAST = RANK == SIZE - 1

SPLITS = {
    "at random": lambda x: np.random.default_rng(1).integers(0, SIZE, len(x)),
    "by range": lambda x: x.argsort().argsort() * SIZE // len(x),
    "one row, and the rest": lambda x: np.where(np.arange(len(x)), SIZE - 1, SIZE - 2),
}


def own(given, mine):
    return {role: v[mine] if np.ndim(v) else v for role, v in given.items()}


def assert_same(curve, alone):
    assert (curve.bins, curve.exact) == (alone.bins, alone.exact)
    t = np.linspace(0.1, 0.9, 41)
    for call in ("predict", "interval", "inverse", "inverse_interval"):
        assert_allclose(getattr(curve, call)(t), getattr(alone, call)(t), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("rows", [51, 4000])
@pytest.mark.parametrize("name", [*MODELS, "outliers in x", "weighted binary"])
def test_any_split_gives_the_one_process_fit(name, rows):
    fit = getattr(distreg, SCENARIOS[name].estimator)
    given = SCENARIOS[name].draw(np.random.default_rng(0), rows)
    given["min_count"] = 1
    alone = fit(**given, comm=MPI.COMM_SELF)
    for split in SPLITS.values():
        assert_same(fit(**own(given, split(next(iter(given.values()))) == RANK)), alone)


@pytest.mark.parametrize("name", [*MODELS, "outliers in x", "weighted binary"])
def test_with_one_owner_the_curve_does_not_depend_on_the_ranks(name):
    fit, rng = getattr(distreg, SCENARIOS[name].estimator), np.random.default_rng(0)
    given = SCENARIOS[name].draw(rng, 1500)
    sites = given["sites"] = np.append([0, 1, 1], rng.integers(2, 6, 1497))
    alone = fit(**given, comm=MPI.COMM_SELF)
    assert alone.min_count == 5
    for ranks in (sites % SIZE, np.where(sites < 4, sites, np.arange(1500)) % SIZE):
        assert_same(fit(**own(given, ranks == RANK)), alone)


@pytest.mark.parametrize("seed", range(8))
def test_a_federated_bin_has_no_rows_or_enough_outside_each_rank(seed):
    rng = np.random.default_rng(seed)
    x = np.sort(np.round(rng.lognormal(size=600), 1 + 5 * (seed % 3)) + 1)
    ranks = np.sort(rng.choice(SIZE, 600, p=rng.dirichlet(np.full(SIZE, 3))))
    ranks = np.where(rng.random(600) < [0.01, 1][seed // 4], rng.permutation(ranks), ranks)
    is_local, min_count = ranks == RANK, [5, 11, 2, 5][seed % 4]
    options = {"min_count": min_count, "federated": True, "bins": "auto" if seed % 5 else 30}
    fit = distreg.isotonic if seed % 2 else distreg.hazard
    curve = fit(x[is_local], (rng.random(600) < 0.5)[is_local], **options)
    _, high, rows = curve.totals[:3]
    assert list(np.bincount(np.searchsorted(high, x), minlength=len(rows))) == list(rows)
    outside = np.bincount(np.searchsorted(high, x[~is_local]))
    assert ((outside == 0) | (outside >= min_count)).all()


@pytest.mark.parametrize("increasing", [True, False])
def test_intervals_cover_a_bend_within_a_coarse_federated_bin(increasing):
    """Two rows of the last rank lie among the root's, so half of the range is one bin."""
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 4000)
    truth = np.tanh(20 * (x - 0.15)) * (1 if increasing else -1)
    y = truth + 0.05 * rng.normal(size=4000)
    is_local = np.where((x > 0.5) | np.isin(np.arange(4000), [200, 900]), SIZE - 1, 0) == RANK
    curve = distreg.isotonic(x[is_local], y[is_local], federated=True)
    low, high = curve.interval(x)
    assert curve.totals[2].max() > 1700
    assert ((low <= truth) & (truth <= high))[200:2000].all()


@pytest.mark.parametrize("name", TABLES)
def test_a_federated_survival_interval_contains_the_pooled_estimate(name):
    rows = load_table(name)
    sites = rows.level % 20
    rows = rows.assign(site=sites)[sites % SIZE == RANK]
    arguments = rows.time, rows.event, rows.get("entry")
    assert count_misses(distreg.hazard(*arguments, sites=rows.site, federated=True), name) == 0


def test_a_group_with_few_rows_outside_the_root_is_refused_only_if_federated():
    x = np.random.default_rng(RANK).random(100)
    group = np.arange(100) < (50 if RANK == 0 else 2 * LAST)
    with pytest.raises(InputError, match=r"Group 'True'.*fewer than 5 rows.*merge small groups"):
        distreg.isotonic(x, x, by=group, federated=True)
    assert distreg.isotonic(x, x, by=group)["True"].rows == 52


@pytest.mark.parametrize("name", MODELS)
def test_the_average_depends_on_sites_and_not_on_ranks(name):
    fit = getattr(distreg, SCENARIOS[name].estimator)
    given = SCENARIOS[name].draw(np.random.default_rng(0), 2000)
    given |= {"sites": np.arange(2000) % 5, "method": "average"}
    assert_same(fit(**own(given, given["sites"] % SIZE == RANK)), fit(**given, comm=MPI.COMM_SELF))


def test_groups_that_ranks_meet_in_another_order_or_not_at_all():
    rng = np.random.default_rng(0)
    x, sites = rng.random(900), np.arange(900) % 3
    arm = np.where(sites == 1, rng.choice(["c", "b"], 900), rng.choice(["a", "b", "c"], 900))
    y, mine = x * np.searchsorted(["a", "b", "c"], arm) + rng.normal(size=900), sites % SIZE == RANK
    curves = distreg.isotonic(x[mine], y[mine], sites[mine], by=arm[mine])
    for group, alone in distreg.isotonic(x, y, sites, by=arm, comm=MPI.COMM_SELF).items():
        assert_same(curves[group], alone)


def test_a_tie_split_over_two_ranks():
    x, y = {0: ([0, 1], [0, 0]), 1: ([1, 2, 3], [1, 0, 1])}.get(RANK, (None, None))
    curve = distreg.isotonic(x, y, min_count=1)
    assert_allclose(curve.predict([0, 1, 1, 2, 3]), [0, 1 / 3, 1 / 3, 1 / 3, 1])


def test_subnormal_values_on_different_ranks():
    x, y = np.array([0, 1e-320, 1e-314, 1]), np.arange(4)
    assert list(distreg.isotonic(x[RANK::SIZE], y[RANK::SIZE], min_count=1).predict(x)) == list(y)


@pytest.mark.parametrize("seed", range(8))
def test_ties_across_ranks_equal_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    x, weights = rng.choice(rng.standard_cauchy(40) ** 3, 500), rng.random(500)
    y = 1e9 * (seed % 2) + 5 + np.arctan(x) + rng.normal(size=500)
    mine = rng.integers(0, SIZE, 500) == RANK
    curve = distreg.isotonic(x[mine], y[mine], weights=weights[mine], min_count=1)
    pooled = IsotonicRegression().fit_transform(x, y, sample_weight=weights)
    assert_allclose(curve.predict(x), pooled, rtol=1e-12)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"level": 0.9}, "same settings, but level"),
        ({"bins": [0, 5, 30]}, "same settings, but bins"),
        ({"bins": -1}, "whole number"),
        ({"weights": np.ones(20)}, "No weights was given on rank 0"),
        ({"x": np.full(20, np.nan)}, f"site '{SIZE - 1}', row 0, column 'x' is empty.*20 missing"),
        ({"y": np.full(20, np.inf)}, "column 'y' is infinite"),
        ({"y": np.ones(3)}, "x has 20 rows but y has 3"),
    ],
)
def test_a_fault_on_one_rank_is_raised_on_all(odd, message):
    with pytest.raises(InputError, match=message):
        distreg.isotonic(
            **{"x": np.arange(20) + RANK / 10, "y": np.arange(20)} | (odd if LAST else {})
        )


def test_a_broken_rule_on_one_rank_is_raised_on_all():
    with pytest.raises(
        InputError,
        match=f"site '{SIZE - 1}', row 1, column 'event' holds {2 if LAST else 'a value'},",
    ):
        distreg.hazard([1, 2], [0, 1 + LAST])


def test_the_average_refuses_disjoint_and_divided_sites():
    x = np.linspace(0, 0.9, 20)
    with pytest.raises(InputError, match="presumes that the sites are alike"):
        distreg.isotonic(x + RANK, x, method="average")
    with pytest.raises(InputError, match="Site 'all' has rows on ranks 0 and 1"):
        distreg.isotonic(x, x + RANK, "all", "average")


@pytest.mark.parametrize("design", ["x is partly by cluster", "density", "hazard"])
def test_clusters_give_the_same_intervals_on_any_ranks(design):
    rng = np.random.default_rng(0)
    cluster = labels(rng, 40)
    fit, given, _ = DESIGNS[design](rng, cluster)
    given["cluster"], anywhere = cluster, rng.integers(0, 6, len(cluster))
    for sites, ranks in (
        (cluster % 6, cluster % 6),
        (cluster % 6, np.where(cluster % 6 < 4, cluster % 6, anywhere)),
        (anywhere, anywhere),
    ):
        given["sites"] = sites
        curve, alone = fit(**own(given, ranks % SIZE == RANK)), fit(**given, comm=MPI.COMM_SELF)
        assert curve.clusters == alone.clusters
        assert_allclose(curve.monotone_p_value, alone.monotone_p_value, rtol=1e-6)
        for call in ("interval", "band"):
            assert_allclose(getattr(curve, call)(POINTS), getattr(alone, call)(POINTS), rtol=1e-6)


def test_one_cluster_and_federated_clusters_across_ranks_are_refused_on_every_rank():
    x = np.random.default_rng(RANK).random(100)
    with pytest.raises(InputError, match="one cluster"):
        distreg.isotonic(x, x, cluster=np.zeros(100))
    with pytest.raises(InputError, match=r"on several ranks.*make the labels unique"):
        distreg.isotonic(x, x, cluster=np.arange(100) % 10, federated=True)
    unique_labels = np.arange(100) % 10 + 10 * RANK
    assert distreg.isotonic(x, x, cluster=unique_labels, federated=True).clusters == 10 * SIZE
