"""Stage 2 where sparsity fails, and variances that rest on few rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import distreg
from tests.huber.reference import assert_same_fit
from tests.support import data_file

METHODS = ["global", "scdl", "scdl-all", "sadl"]
every_method = pytest.mark.parametrize("method", METHODS)
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error")]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def covered(fit, slopes):
    return (fit.ci_low[1:] <= slopes) & (slopes <= fit.ci_high[1:])


def assert_as_least_squares(fit, X, y, terms=slice(None), width=0.1):
    centred = (X - X.mean(axis=0)) / X.std(axis=0)
    theirs = sm.OLS(y, sm.add_constant(centred)).fit(cov_type="HC2")
    estimate, error = (values[1:] / X.std(axis=0) for values in (theirs.params, theirs.bse))
    assert np.abs((fit.estimate[1:] - estimate) / error)[terms].max() < 0.3
    assert fit.std_error[1:][terms] == pytest.approx(error[terms], rel=width)


@every_method
def test_real_spectra(rng, method):
    X = pd.read_csv(data_file("meats.csv")).filter(like="x_").to_numpy()
    y = X[:, [13, 40, 70]] @ [-150, 170, -30] + 3 * rng.normal(size=215)
    assert_as_least_squares(distreg.fit(X, y, np.arange(215) % 2, method), X, y)


@every_method
def test_a_year_beside_its_square(rng, method):
    year, others = rng.integers(2000, 2021, 400), rng.normal(size=(400, 50))
    X = np.column_stack([year, year**2, others])
    y = 0.05 * (year - 2010) ** 2 + others[:, 0] + rng.normal(size=400)
    assert_as_least_squares(distreg.fit(X, y, np.arange(400) % 2, method), X, y, slice(2))


@every_method
@pytest.mark.parametrize("degree", [3, 4])
def test_a_polynomial_in_the_year_is_that_of_the_centred_year(rng, method, degree):
    year = rng.integers(2000, 2021, 2000).astype(float)
    idle = (year - 2010) ** degree / 7**degree + rng.normal(size=2000)
    y = 3 * (year - 2010) ** degree / 7**degree + rng.normal(size=2000)
    powers = np.arange(1, degree + 1)
    raw, centred = (np.column_stack([idle, t[:, None] ** powers]) for t in (year, year - 2010))
    fit = distreg.fit(raw, y, np.arange(2000) % 2, method)
    assert_as_least_squares(fit, centred, y, [0, -1])
    assert np.std(fit.predict(raw) - y) < 1.1


@pytest.mark.parametrize("seconds", [60, 0.06])
def test_a_signal_in_the_difference_of_two_timestamps(rng, seconds):
    start, length, z = rng.uniform(1.7e9, 1.73e9, 5000), *rng.normal(size=(2, 5000))
    X = np.column_stack([start, start + 10 * seconds * length, z])
    fit = distreg.fit(X, 10 * length + 0.1 * z + rng.normal(size=5000))
    assert fit.std_error[3] == pytest.approx(5000**-0.5, rel=0.05)
    assert fit.estimate[2] == pytest.approx(1 / seconds, rel=0.01)


@every_method
def test_a_factor_whose_levels_all_differ(rng, method):
    level = np.repeat(np.arange(40), 10)
    y = 5 * rng.normal(size=40)[level] + rng.normal(size=400)
    fit = distreg.fit(level[:, None], y, np.arange(400) % 2, method, categorical=["x1"])
    assert_as_least_squares(fit, np.eye(40)[level][:, 1:], y, width=0.3)


def test_a_dense_signal_on_uncorrelated_columns(rng):
    X = rng.normal(size=(300, 100))
    y = X @ rng.normal(size=100) + rng.normal(size=300)
    assert_as_least_squares(distreg.fit(X, y), X, y)


def test_a_row_that_is_not_sparse_is_replaced_by_the_exact_one(rng):
    X = rng.normal(size=(400, 300))
    X[:, 0] = X[:, 1:].sum(axis=1) / 17 + 0.05 * X[:, 0]
    assert distreg.fit(X, rng.normal(size=400)).nodewise[1] == 0


@pytest.mark.parametrize(
    ("method", "rows", "columns"), [("scdl-all", 200, 50), ("global", 100, 150)]
)
def test_a_pair_that_matters_only_together(rng, method, rows, columns):
    hits, slopes = [], np.append([-5, 5, 1], np.zeros(columns - 3))
    for _ in range(40):
        X = rng.normal(size=(rows, columns))
        X[:, 1] = 0.98 * X[:, 0] + 0.2 * X[:, 1]
        fit = distreg.fit(X, X @ slopes + rng.normal(size=rows), np.arange(rows) % 4, method)
        hits.append(covered(fit, slopes)[:2])
    assert np.mean(hits) > 0.85


def test_the_support_gains_the_terms_that_the_lasso_misses(rng):
    """Opposite slopes side by side hide each other, and would pass for noise."""
    data = distreg.simulate(150, 1, 200, design="ar")
    X, noise = data.X, rng.normal(size=150)
    fit = distreg.fit(X, X[:, :6] @ [3, -1.2, 0, 0, 3, -1.2] + noise, targets=[100], lam=0.6)
    assert fit.sites[0]["residual_scale"] < 1.03 * noise.std()


def test_a_chosen_support_gives_outlying_rows_more_than_hc2(rng):
    X = rng.normal(size=(100, 150))
    X[0, 0] = 12
    y = 3 * X[:, 0] + rng.normal(size=100) * np.append(10, np.ones(99))
    options = {"targets": [0], "tau": np.inf, "variance": "sandwich"}
    theirs = sm.OLS(y, sm.add_constant(X[:, 0])).fit()
    assert theirs.HC2_se[1] * 1.15 < distreg.fit(X, y, **options).std_error[1] < theirs.HC3_se[1]


def test_sadl_pools_small_sites_of_correlated_columns():
    like, correlated = (distreg.simulate(60, 4, 100, design=name) for name in ("independent", "ar"))
    assert distreg.fit(like.X, like.y, like.sites, "sadl").precision == "site"
    rows = correlated.X, correlated.y, correlated.sites
    assert_same_fit(distreg.fit(*rows, "sadl"), distreg.fit(*rows))
    assert distreg.fit(*rows, "sadl", precision="site").precision == "site"


def test_rare_indicators_and_a_rare_response_hold_the_far_tail(rng):
    genotypes = rng.binomial(2, rng.uniform(0.002, 0.02, 150), (8000, 150))
    fit = distreg.fit(genotypes, (rng.random(8000) < 0.01) * 1.0)
    assert fit.p_value[1:].min() > 1e-4


def test_a_level_whose_few_responses_are_equal_is_no_discovery():
    level = np.append(np.zeros(2000), np.repeat(np.arange(1, 13), 4))
    y = np.append(np.arange(2000) % 2, np.repeat(np.arange(12) % 2, 4))
    fit = distreg.fit(level[:, None], y, categorical=["x1"])
    assert fit.adjusted_p_values("holm")[1:].min() > 0.05


def test_many_quiet_rows_prove_their_small_variance(rng):
    quiet = np.arange(4000) < 2000
    y = rng.lognormal(size=4000) * np.where(quiet, 0.01, 1)
    fit = distreg.fit(np.column_stack([quiet, ~quiet]), y, intercept=False)
    assert fit.std_error[0] < fit.std_error[1] / 3


def test_the_intercept_of_a_mostly_zero_response(rng):
    hits = []
    for _ in range(200):
        y = (rng.random(1000) < 0.008) * rng.lognormal(size=1000)
        fit = distreg.fit(rng.normal(size=(1000, 2)), y)
        hits.append(fit.ci_low[0] < 0.008 * np.exp(0.5) < fit.ci_high[0])
    assert np.mean(hits) > 0.9


def test_two_small_groups_get_students_test(rng):
    arm, y = np.repeat([0, 1], 4), rng.normal(size=8)
    fit = distreg.fit(
        np.append(arm, np.full(30, 2))[:, None],
        np.append(y, rng.normal(size=30)),
        categorical=["x1"],
        tau=np.inf,
        variance="sandwich",
    )
    assert fit.p_value[1] == pytest.approx(stats.ttest_ind(y[:4], y[4:]).pvalue)


@pytest.mark.parametrize(("levels", "rows"), [(5, 4), (10, 5)])
def test_wald_tests_on_small_levels_are_near_their_level(rng, levels, rows):
    X = np.repeat(np.arange(levels), rows)[:, None]
    fits = (distreg.fit(X, rng.normal(size=len(X)), categorical=["x1"]) for _ in range(300))
    assert 0.03 < np.mean([fit.wald_test("x1").p_value < 0.1 for fit in fits]) < 0.13


@every_method
@pytest.mark.parametrize("row", [0, 700])
def test_one_huge_x_converges_soon(method, row):
    data = distreg.simulate(200, 4, 30)
    data.X[row, [2, 9]] = 999_999
    assert distreg.fit(data.X, data.y, data.sites, method).rounds < 300


def test_many_tiny_sites_converge():
    data = distreg.simulate(20, 600, 5)
    assert distreg.fit(data.X, data.y, data.sites, "sadl", precision="site").converged


def test_the_validated_tau_does_not_depend_on_the_split():
    data = distreg.simulate(400, 1, 10)
    one = distreg.fit(data.X, data.y, tau="validated")
    for rows in (20, 5):
        assert_same_fit(
            distreg.fit(data.X, data.y, np.arange(400) % (400 // rows), tau="validated"), one
        )


@pytest.mark.parametrize("factor", [1e-170, 1e153])
def test_only_the_ratios_of_weights_matter(rng, factor):
    data, weights = distreg.simulate(100, 2, 5), rng.uniform(0.5, 2, 200)
    fits = (distreg.fit(data.X, data.y, weights=weights * size) for size in (factor, 1))
    assert_same_fit(*fits)


def test_a_level_of_weight_zero_is_as_if_absent(rng):
    X = pd.DataFrame({"x": rng.normal(size=300), "g": list("ABC") * 100})
    y, weights = 2.0 * (X.g == "C") + rng.normal(size=300), np.tile([0, 1, 2.0], 100)
    rest = weights > 0
    fit = distreg.fit(X, y, weights=weights)
    assert_same_fit(fit, distreg.fit(X[rest], y[rest], weights=weights[rest]))


def test_the_summary_speaks_of_unlike_levels_and_of_lost_sites():
    data = distreg.simulate(100, 4, 3)
    y = np.where(data.sites == 3, np.nan, data.y + 3 * data.sites)
    summary = distreg.fit(data.X, y, data.sites, drop_incomplete=True).summary()
    assert "300 rows at 3 sites" in summary and "all those of site '3'" in summary
    assert "levels differ. This is the pooled answer" in summary


def test_a_clipped_row_alone_in_its_column_converges_soon():
    rng = np.random.default_rng(0)
    X, y = np.column_stack([np.arange(40) == 0, rng.normal(size=40)]), rng.normal(size=40)
    y[0] = 1e3
    # The penalty all but balances the row's clipped score, so the objective is nearly flat.
    assert distreg.fit(X, y, tau=2.0, lam=0.999 * 2 / np.sqrt(39)).rounds < 100


def test_a_few_columns_get_the_exact_rows(rng):
    X = rng.normal(size=(60, 20))
    y = X[:, 0] + rng.normal(size=60)
    assert_as_least_squares(distreg.fit(X, y), X, y)
    assert not distreg.fit(X, y).nodewise.any()


def test_a_centre_that_is_very_unlike_the_rest_hands_over(monkeypatch):
    data = distreg.simulate([30, 200, 200], columns=60, design="ar", unlike=True)
    monkeypatch.setattr("distreg.regression.methods.centre_surrogate.PATIENCE", 3)
    assert distreg.fit(data.X, data.y, data.sites, "scdl", centre=0).rounds < 20
