"""Factors, site effects, joint inference, the efficient tau and site diagnostics."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.multitest import multipletests

import distreg
from distreg.regression.inference.site_test import Steps, _step_down

every_method = pytest.mark.parametrize("method", ["global", "scdl", "scdl-all", "sadl"])
pytestmark = pytest.mark.filterwarnings("error::distreg.DistregWarning")

LEAST_SQUARES = {"tau": np.inf, "lam": 0, "variance": "sandwich"}


@pytest.fixture(scope="module")
def study():
    """Three clinics; the first has no patient in the reference arm."""
    rng = np.random.default_rng(0)
    clinic = np.repeat(["a", "b", "c"], [300, 250, 200])
    arm = np.where(clinic == "a", rng.choice(list("YZ"), 750), rng.choice(list("XYZ"), 750))
    X = pd.DataFrame({"age": rng.normal(50, 9, 750) + 5 * (clinic == "b"), "arm": arm})
    X["dose"] = rng.uniform(size=750)
    y = 1 + 0.1 * X.age + 0.6 * (arm == "Z") + 2 * (clinic == "b") + rng.normal(size=750)
    return X, y.rename("y"), clinic


def ols(study, formula):
    X, y, clinic = study
    return smf.ols(formula, X.assign(y=y, site=clinic)).fit(cov_type="HC2")


def in_our_order(values, terms):
    names = {
        name.replace("[T.", "[").replace("Intercept", "intercept"): name for name in values.index
    }
    return values[[names[term] for term in terms]].to_numpy()


@pytest.mark.parametrize(
    ("options", "formula"),
    [
        ({}, "y ~ age + arm + dose"),
        ({"intercept": False}, "y ~ 0 + age + arm + dose"),
        ({"site_effects": True}, "y ~ age + arm + dose + site"),
        ({"site_effects": True, "intercept": False}, "y ~ 0 + site + age + arm + dose"),
        ({"site_effects": True, "method": "scdl"}, "y ~ age + arm + dose + site"),
    ],
)
def test_factors_and_site_effects_match_statsmodels(study, options, formula):
    fit, theirs = distreg.fit(*study, **LEAST_SQUARES, **options), ols(study, formula)
    assert fit.estimate == pytest.approx(in_our_order(theirs.params, fit.terms))
    assert fit.std_error == pytest.approx(in_our_order(theirs.bse, fit.terms))
    reordered = study[0][["dose", "arm", "age"]]
    assert fit.predict(reordered, study[2], "estimate") == pytest.approx(theirs.fittedvalues)


@every_method
@pytest.mark.parametrize("intercept", [True, False])
def test_site_effects_under_every_method(study, method, intercept):
    X, y, clinic = study
    fit = distreg.fit(X[["age", "dose"]], y, clinic, method, site_effects=True, intercept=intercept)
    theirs = ols(study, f"y ~ {int(intercept)} + site + age + dose")
    errors = in_our_order(theirs.bse, fit.terms)
    assert fit.std_error == pytest.approx(errors, rel=0.05)
    assert (np.abs(fit.estimate - in_our_order(theirs.params, fit.terms)) < errors / 4).all()


@every_method
def test_a_level_that_is_absent_at_one_site(study, method):
    fit = distreg.fit(*study, method, site_effects=True)
    assert fit.terms[:5] == ["intercept", "age", "arm[Y]", "arm[Z]", "dose"]
    assert fit.estimate[2:4] == pytest.approx([0, 0.6], abs=0.3)
    assert fit.wald_test("arm").p_value < 1e-4


def test_a_level_that_goes_with_the_dropped_rows(study):
    X, y, _ = study
    fit = distreg.fit(X, y.mask(X.arm == "X"), drop_incomplete=True)
    assert fit.terms == ["intercept", "age", "arm[Z]", "dose"]


def test_prediction_refuses_what_it_cannot_use(study):
    X, y, clinic = study
    fit = distreg.fit(X, y, clinic, site_effects=True)
    for rows, sites, message in [
        (X, None, "needs `sites`"),
        (X[["age", "arm"]], clinic, "no column 'dose'"),
    ]:
        with pytest.raises(distreg.InputError, match=message):
            fit.predict(rows, sites)
    for rows, sites in [(X.assign(arm="W"), clinic), (X, "d")]:
        with pytest.warns(distreg.DistregWarning, match="750 row.* has not seen"):
            assert np.isnan(fit.predict(rows, sites)).all()


def test_wald_tests_and_contrasts_match_statsmodels(study):
    fit, theirs = distreg.fit(*study, **LEAST_SQUARES), ols(study, "y ~ age + arm + dose")
    expected = theirs.wald_test("arm[T.Y] = 0, dose = 0", scalar=True)
    test = fit.wald_test(["arm[Y]", "dose"])
    assert (test.statistic, test.df) == (pytest.approx(expected.statistic), 2)
    assert test.p_value == pytest.approx(expected.pvalue, abs=0.005)
    expected = theirs.t_test("arm[T.Z] - arm[T.Y] + 2 * dose = 0")
    contrast = fit.contrast({"arm[Z]": 1, "arm[Y]": -1, "dose": 2})
    assert contrast.std_error == pytest.approx(expected.sd.item())
    assert [contrast.ci_low, contrast.ci_high] == pytest.approx(expected.conf_int()[0], abs=0.005)
    assert fit.wald_test("dose").p_value == pytest.approx(fit.p_value[-1])


def test_joint_inference_needs_the_covariance(study):
    with pytest.raises(distreg.InputError, match="covariance=True"):
        distreg.fit(*study, "scdl").wald_test(["age", "dose"])
    fit = distreg.fit(*study, "scdl", tests=[["age", "dose"]], contrasts={"age": 10}, adjust="holm")
    assert fit.tests[0]["p_value"] < 1e-9
    assert fit.contrasts[0]["std_error"] == pytest.approx(10 * fit.std_error[1])
    assert all(words in fit.summary() for words in ("Wald test of age, dose", "+10*age", "p_holm"))


@pytest.mark.parametrize(("ours", "theirs"), [("holm", "holm"), ("bh", "fdr_bh"), ("by", "fdr_by")])
def test_adjusted_p_values_match_statsmodels(ours, theirs):
    data = distreg.simulate(200, 1, 40, nonzero=15, signal=0.3)
    fit = distreg.fit(data.X, data.y)
    expected = multipletests(fit.p_value[1:], method=theirs)[1]
    assert fit.adjusted_p_values(ours) == pytest.approx(np.append(np.nan, expected), nan_ok=True)


def test_simultaneous_intervals_match_a_bootstrap_on_the_rows():
    data = distreg.simulate(1500, 2, 8, "normal", "ar")
    fit = distreg.fit(data.X, data.y, data.sites, simultaneous=True, **LEAST_SQUARES)
    design = np.column_stack([np.ones(3000), data.X])
    scores = np.linalg.pinv(design)[1:] * (data.y - design @ fit.estimate)
    draws = scores @ np.random.default_rng(1).normal(size=(3000, 4000))
    critical = np.quantile(np.abs(draws / fit.std_error[1:, None]).max(axis=0), 0.95)
    high = fit.table()["simultaneous_high"]
    assert ((high - fit.estimate) / fit.std_error)[1:] == pytest.approx(critical, rel=0.03)
    assert critical > stats.norm.ppf(0.99)


@every_method
def test_efficient_tau_shortens_intervals_and_keeps_the_intercept(method):
    data = distreg.simulate(1000, 3, 10, "lognormal")
    default = distreg.fit(data.X, data.y, data.sites, method)
    fit = distreg.fit(data.X, data.y, data.sites, method, tau="efficient")
    assert fit.std_error[1:].mean() < 0.6 * default.std_error[1:].mean()
    assert (np.abs(fit.estimate - data.truth) < 3.5 * fit.std_error).all()
    assert fit.std_error[0] == pytest.approx(default.std_error[0], rel=0.05)
    assert fit.lasso[0] == pytest.approx(5, abs=0.15)


@every_method
def test_the_site_with_a_flipped_slope_is_named(method):
    data = distreg.simulate(150, 5, 20)
    flipped = data.y - 10 * data.X[:, 2] * (data.sites == 3)
    sites = distreg.fit(data.X, flipped, data.sites, method).sites
    assert [(site["name"], site["term"]) for site in sites if site["differs"]] == [("3", "x3")]


def test_a_small_site_among_many_is_named():
    data = distreg.simulate([20] + [60] * 100, columns=30)
    sites = distreg.fit(data.X, data.y - 10 * data.X[:, 0] * (data.sites == 0), data.sites).sites
    assert [site["name"] for site in sites if site["differs"]] == ["0"]


@pytest.mark.timeout(20)
def test_the_site_test_ends_when_the_largest_gap_is_not_the_significant_one():
    # The first site's gap is larger, but it rests on two degrees of freedom.
    score, ones = np.array([[5.0], [-4.0], [0.0], [0.0], [0.0]]), np.ones((5, 1))
    steps = Steps(np.arange(5), np.array([score, ones, ones]), np.array([2, 500, 500, 500, 500]))
    no_other_sites = SimpleNamespace(total=lambda *question: [np.zeros((3, 1))])
    p_values, _ = _step_down(no_other_sites, steps, np.zeros((3, 1)), np.ones(5, bool))
    assert (p_values < 0.05).tolist() == [False, True, False, False, False]


def test_site_diagnostics_describe_the_residuals():
    data = distreg.simulate([100, 60, 5], columns=4, unlike=True)
    fit = distreg.fit(data.X, data.y, data.sites, tau=2.0, lam=0)
    residuals = np.split(data.y - fit.predict(data.X), [100, 160])
    for site, own in zip(fit.sites, residuals, strict=True):
        assert site["clipped_share"] == pytest.approx(np.mean(np.abs(own) > 2))
        assert site["residual_scale"] == pytest.approx(np.sqrt(np.mean(own.clip(-2, 2) ** 2)))
        assert (site["rows"], site["differs"]) == (len(own), False)
    assert np.isnan(fit.sites[2]["p_value"])


@pytest.mark.parametrize("tau", ["efficient", 1.5])
def test_a_small_tau_still_gains_with_five_rows_a_column(tau):
    data = distreg.simulate(1000, 1, 199, "t3")
    default, fit = (distreg.fit(data.X, data.y, tau=rule) for rule in ("auto", tau))
    assert fit.std_error[1:].mean() < 0.85 * default.std_error[1:].mean()
