"""Absorbed effects, against the same fits with dummies."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import distreg
from tests.huber.reference import cvxpy_solution

pytestmark = pytest.mark.filterwarnings("error::distreg.DistregWarning", "error::RuntimeWarning")

LEAST_SQUARES = {"tau": np.inf, "lam": 0, "variance": "sandwich"}


def panel(rows=1200, firms=60, seed=0):
    rng = np.random.default_rng(seed)
    firm, year = rng.integers(0, firms, rows), rng.integers(0, 8, rows)
    level = 3 * rng.normal(size=firms)[firm] + rng.normal(size=8)[year]
    a, b = level + rng.normal(size=rows), rng.normal(size=rows) + 1e3
    y = 2 * a + level + rng.normal(size=rows) * (1 + (year > 4))
    return pd.DataFrame({"a": a, "b": b, "firm": firm, "year": year, "y": y})


@pytest.mark.parametrize("factors", [["firm"], ["firm", "year"]])
@pytest.mark.parametrize("intercept", [True, False])
def test_least_squares_is_that_with_dummies(factors, intercept):
    table = panel()
    weights, X = np.random.default_rng(1).uniform(0.5, 2, len(table)), table[["a", "b", *factors]]
    options = LEAST_SQUARES | {"weights": weights, "intercept": intercept}
    fit = distreg.fit(X, table.y, absorb=factors, **options)
    formula = "y ~ a + b + " + " + ".join(f"C({name})" for name in factors)
    theirs = smf.wls(formula, table, weights=weights).fit(cov_type="HC2")
    assert fit.estimate[-2:] == pytest.approx(theirs.params[["a", "b"]], abs=1e-8)
    assert fit.std_error[-2:] == pytest.approx(theirs.bse[["a", "b"]], rel=0.003)
    assert fit.predict(X, stage="estimate") == pytest.approx(theirs.fittedvalues, abs=1e-5)
    effects = fit.effects()["firm"]
    assert effects["7"] - effects["0"] == pytest.approx(theirs.params["C(firm)[T.7]"], abs=1e-5)


def test_the_loss_is_still_hubers():
    table = panel(400, 20)
    fit = distreg.fit(table[["a", "b", "firm"]], table.y, absorb=["firm"], tau=0.8, lam=0)
    X = np.column_stack([table.a, table.b - 1e3, np.eye(20)[table.firm][:, 1:]])
    best = cvxpy_solution(X, table.y.to_numpy(), 0.8, np.zeros(22))
    assert (np.abs(fit.estimate[1:] - best[1:3]) < 0.02 * fit.std_error[1:]).all()


@pytest.mark.parametrize("method", ["global", "scdl", "scdl-all", "sadl"])
def test_every_method_with_levels_that_cross_sites(method):
    table = panel(6000).assign(site=lambda rows: rows.index % 3)
    fit = distreg.fit("y ~ a + b | firm + year", sites="site", data=table, method=method)
    theirs = smf.ols("y ~ a + b + C(firm) + C(year)", table).fit(cov_type="HC2")
    assert fit.terms == ["intercept", "a", "b"]
    assert (np.abs(fit.estimate[1:] - theirs.params[["a", "b"]]) < 0.2 * fit.std_error[1:]).all()
    assert fit.std_error[1:] == pytest.approx(theirs.bse[["a", "b"]], rel=0.03)


def test_gross_errors_do_not_spread_through_their_levels():
    table = panel()
    X, y = table.drop(columns="y"), table.y.mask(table.index < 15, -999)
    fit, clean = (distreg.fit(X[at:], y[at:], absorb=["firm", "year"]) for at in (0, 15))
    assert fit.gross_errors == 15
    assert fit.ci_low == pytest.approx(clean.ci_low, abs=1e-4)


def test_rare_events_are_not_gross_errors():
    table = panel(3000, 300)
    events = np.random.default_rng(0).random(3000) < 0.02
    assert distreg.fit(table[["a", "b", "firm"]], events, absorb=["firm"]).gross_errors == 0


def test_pairs_of_rows_hold_the_level():
    rng, hits = np.random.default_rng(0), []
    for _ in range(60):
        pair, X = np.repeat(np.arange(150), 2), rng.normal(size=(300, 4))
        y = X[:, 0] + 5 * rng.normal(size=150)[pair] + rng.normal(size=300)
        fit = distreg.fit(np.column_stack([X, pair]), y, absorb=[4])
        hits.append((np.abs(fit.estimate - [0, 1, 0, 0, 0]) < fit.ci_high - fit.estimate)[1:])
    assert 0.92 < np.mean(hits) < 0.98


def test_a_column_that_the_levels_explain_is_named():
    table = panel().assign(size=lambda rows: np.sqrt(rows.firm) + rows.year)
    with pytest.warns(distreg.DistregWarning, match="Constant within the absorbed levels.*'size'"):
        fit = distreg.fit("y ~ a + size | firm + year", data=table)
    assert np.isnan(fit.std_error).tolist() == [False, False, True]


def test_columns_that_only_the_levels_make_collinear_are_named():
    table = panel().assign(c=lambda rows: rows.a + rows.b + np.sqrt(rows.firm) + rows.year)
    with pytest.warns(distreg.DistregWarning, match="Collinear.*'a', 'b', 'c'"):
        distreg.fit("y ~ a + b + c | firm + year", data=table)


def test_a_saved_fit_predicts_and_unseen_levels_are_counted(tmp_path):
    table = panel()
    fit = distreg.fit("y ~ a + b | firm", data=table)
    fit.save(tmp_path)
    assert distreg.load(tmp_path).predict(table) == pytest.approx(fit.predict(table))
    with pytest.warns(distreg.DistregWarning, match="1 in 'firm'"):
        assert np.isnan(fit.predict(table[:2].assign(firm=[99, 3]))).tolist() == [True, False]


@pytest.mark.parametrize("sizes", [[1, 150, 200], [6] * 250], ids=["a tiny site", "many sites"])
def test_site_effects_are_absorbed_where_terms_will_not_do(sizes):
    table = panel(sum(sizes)).assign(site=np.repeat(np.arange(len(sizes)), sizes))
    warnings.filterwarnings("ignore", "Suppressed.*'intercept'")
    fit = distreg.fit(table[["a", "b"]], table.y, table.site, site_effects=True, **LEAST_SQUARES)
    theirs = smf.ols("y ~ a + b + C(site)", table).fit()
    assert fit.estimate[1:] == pytest.approx(theirs.params[["a", "b"]])
    predicted = fit.predict(table[["a", "b"]][1:], table.site[1:], "estimate")
    assert predicted == pytest.approx(theirs.fittedvalues[1:])
    assert ("0" in fit.effects()["site"]) == (sizes[0] > 1)
    assert np.isnan(fit.sites[0]["residual_scale"]) == (sizes[0] == 1)


def test_other_families_keep_the_levels_as_terms():
    table = panel(2000, 10).assign(y=lambda rows: np.random.default_rng(0).poisson(1 + rows.firm))
    fit = distreg.fit(table[["b", "firm"]], table.y, family="poisson", absorb=["firm"], lam=0)
    theirs = smf.poisson("y ~ b + C(firm)", table).fit(disp=False)
    assert fit.estimate[1] == pytest.approx(theirs.params["b"], abs=1e-6)


def test_levels_that_spend_all_rows_are_refused():
    table = panel(100).assign(firm=np.arange(100))
    with pytest.raises(distreg.InputError, match="beside the absorbed effects"):
        distreg.fit("y ~ a | firm", data=table)


@pytest.mark.parametrize("family", ["linear", "poisson"])
@pytest.mark.parametrize("factors", ["firm + year", "firm + year + shift"])
def test_prediction_across_disconnected_levels_is_nan(family, factors, tmp_path):
    rng, firm, year = np.random.default_rng(0), *np.divmod(np.arange(960) // 3, 8)
    table = pd.DataFrame({"firm": firm, "year": year, "shift": rng.integers(3, size=960)})
    table = table.assign(x=rng.normal(size=960), y=rng.poisson(20, 960))
    is_fitted = (firm < 20) == (year < 4)
    with warnings.catch_warnings(action="ignore"):  # some effects are not identified
        fit = distreg.fit(f"y ~ x | {factors}", data=table[is_fitted], family=family)
    fit.save(tmp_path)
    with pytest.warns(distreg.DistregWarning, match="480 row.*no chain of fitted rows"):
        predictions = distreg.load(tmp_path).predict(table)
    assert np.array_equal(np.isfinite(predictions), is_fitted)


@pytest.mark.parametrize("family", ["linear", "poisson"])
@pytest.mark.parametrize("method", ["global", "scdl", "sadl"])
def test_model_of_absorbed_effects_alone_predicts_the_level_means(family, method):
    table = panel(600, 6).assign(y=lambda rows: np.random.default_rng(0).poisson(9 + rows.firm))
    table["site"] = np.arange(600) % 2
    fit = distreg.fit("y ~ 1 | firm", data=table, sites="site", family=family, method=method)
    expected = table.groupby("firm").y.transform("mean")
    assert fit.predict(table) == pytest.approx(expected, abs=0.1)
    assert "firm" in fit.summary()


def test_response_that_the_levels_explain_is_refused_by_that_cause():
    table = panel(600, 6).assign(y=lambda rows: np.sqrt(rows.firm))
    with pytest.raises(distreg.InputError, match="'y' is constant within the absorbed levels"):
        distreg.fit("y ~ a | firm", data=table)


def test_absorbed_column_named_site_keeps_its_effects_beside_the_sites():
    table = panel(600, 8).rename(columns={"firm": "site"}).assign(clinic=np.arange(600) % 3)
    fit = distreg.fit("y ~ a | site", sites="clinic", site_effects=True, data=table)
    assert {name: len(levels) for name, levels in fit.effects().items()} == {
        "site": 8,
        "(sites)": 3,
    }
