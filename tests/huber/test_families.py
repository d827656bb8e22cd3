"""Logistic and Poisson fits."""

import warnings

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special

import distreg
from tests.support import data_file

METHODS = ["global", "scdl", "scdl-all", "sadl"]
THEIRS = {"logistic": sm.families.Binomial(), "poisson": sm.families.Poisson()}
every_family = pytest.mark.parametrize("family", THEIRS)
every_method = pytest.mark.parametrize("method", METHODS)
pytestmark = pytest.mark.filterwarnings("error::distreg.DistregWarning", "error::RuntimeWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw(rng, family, rows, columns, design="ar"):
    X = distreg.simulate(rows, 1, columns, design=design, seed=rng.integers(1000)).X
    offset = rng.normal(-1, 0.5, rows)
    eta = 0.5 + X[:, :3] @ [0.6, -0.4, 0.5] + offset
    y = rng.random(rows) < special.expit(eta) if family == "logistic" else rng.poisson(np.exp(eta))
    return X, y.astype(float), np.arange(rows) % 3, offset


@every_family
@pytest.mark.parametrize("method", METHODS[:3])
@pytest.mark.parametrize("shape", [(300, 20), (90, 120)])
def test_stage_one_matches_cvxpy(rng, family, method, shape):
    X, y, sites, offset = draw(rng, family, *shape)
    fit = distreg.fit(X, y, sites, method, family=family, offset=offset, lam=0.05, targets=[0])
    coef = cp.Variable(shape[1] + 1)
    eta = coef[0] + X @ coef[1:] + offset
    loss = (cp.logistic if family == "logistic" else cp.exp)(eta) - cp.multiply(y, eta)
    objective = cp.mean(loss) + 0.05 * X.std(axis=0) @ cp.abs(coef[1:])
    best = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    coef.value = fit.lasso
    assert objective.value == pytest.approx(best, rel=1e-6)


@every_family
@pytest.mark.parametrize("intercept", [True, False])
def test_with_no_penalty_it_is_statsmodels_glm(rng, family, intercept):
    X, y, sites, offset = draw(rng, family, 3000, 6)
    weights, options = rng.uniform(0.5, 2, 3000), {"lam": 0, "intercept": intercept}
    fit = distreg.fit(X, y, sites, family=family, offset=offset, weights=weights, **options)
    design = sm.add_constant(X) if intercept else X
    theirs = sm.GLM(y, design, THEIRS[family], offset=offset, var_weights=weights).fit(
        cov_type="HC0"
    )
    assert fit.estimate == pytest.approx(theirs.params, abs=1e-6)
    assert fit.std_error == pytest.approx(theirs.bse, rel=0.02)
    assert fit.predict(X, offset=offset) == pytest.approx(theirs.fittedvalues, rel=1e-5)


@every_family
@every_method
def test_the_default_is_near_the_glm_on_many_rows(rng, family, method):
    X, y, sites, offset = draw(rng, family, 9000, 25)
    fit = distreg.fit(X, y, sites, method, family=family, offset=offset)
    theirs = sm.GLM(y, sm.add_constant(X), THEIRS[family], offset=offset).fit(cov_type="HC0")
    assert np.abs((fit.estimate - theirs.params) / theirs.bse).max() < (
        0.15 if method == "global" else 0.8
    )
    assert fit.std_error == pytest.approx(theirs.bse, rel=0.1)
    assert np.flatnonzero(fit.sparse).tolist() == [0, 1, 2, 3]


@every_family
def test_relapses_of_wilms_tumour(family):
    table = pd.read_csv(data_file("nwtco.csv"))
    X, offset = table.drop(columns=["rel", "edrel"]), np.log(table.edrel) * (family == "poisson")
    X = X.select_dtypes("number")
    fit = distreg.fit(X, table.rel, family=family, offset=offset)
    theirs = sm.GLM(table.rel, sm.add_constant(X), THEIRS[family], offset=offset).fit(
        cov_type="HC0"
    )
    assert np.abs((fit.estimate - theirs.params) / theirs.bse).max() < 0.05
    assert fit.std_error == pytest.approx(theirs.bse, rel=0.03)
    ratio = "odds_ratio" if family == "logistic" else "rate_ratio"
    assert fit.table()[f"{ratio}_low"] == pytest.approx(np.exp(fit.ci_low))


@every_method
@pytest.mark.parametrize("lam", ["auto", 0])
def test_separation_is_named_and_gives_haldanes_odds_ratio(method, lam):
    exposed = np.repeat([0.0, 0, 1], [60, 140, 20])
    y, X = np.repeat([1.0, 0, 0], [60, 140, 20]), pd.DataFrame({"exposed": exposed})
    with pytest.warns(distreg.DistregWarning, match="perfectly predicted.*'exposed'"):
        fit = distreg.fit(X, y, method=method, family="logistic", lam=lam)
    assert fit.ci_low[1] == -np.inf < fit.ci_high[1] < 1
    assert fit.estimate[1] == pytest.approx(np.log(0.5 / 20.5 / (60.5 / 140.5)), abs=0.02)
    assert fit.std_error[1] == pytest.approx(
        np.sqrt(1 / 0.5 + 1 / 20.5 + 1 / 60.5 + 1 / 140.5), rel=0.2
    )


@every_family
def test_complete_separation_and_a_level_with_no_counts_stay_finite(rng, family):
    X = rng.normal(size=(200, 3))
    X[:, 0] = X[:, 0] if family == "logistic" else X[:, 0] < 1
    y = (X[:, 0] > 0) * (1 if family == "logistic" else rng.poisson(3, 200))
    with pytest.warns(distreg.DistregWarning, match="perfectly predicted.*'x1'"):
        fit = distreg.fit(X, y, family=family)
    assert np.isfinite(fit.std_error).all()
    # A fit that had run off would leave no doubt of any row without events.
    for stage in ("estimate", "sparse", "predictive"):
        assert fit.predict(X, stage=stage)[y == 0].max() > 0.005
    assert fit.sparse[1] > 0


def test_overdispersed_counts_keep_their_level(rng):
    hits = []
    for _ in range(60):
        X = rng.normal(size=(600, 4))
        y = rng.poisson(np.exp(2 + 0.4 * X[:, 0]) * rng.gamma(1, 1, 600))
        fit = distreg.fit(X, y, family="poisson")
        hits.append(np.abs(fit.estimate - [2, 0.4, 0, 0, 0]) < fit.ci_high - fit.estimate)
    assert 0.91 < np.mean(hits) < 0.98


@every_family
@every_method
def test_more_columns_than_rows(rng, family, method):
    X, y, sites, offset = draw(rng, family, 300, 400, "independent")
    fit = distreg.fit(X, y, sites, method, family=family, offset=offset)
    assert fit.converged
    assert np.mean(fit.p_value[4:] < 0.05) < 0.08
    assert np.corrcoef(fit.predict(X, offset=0), X[:, :3] @ [0.6, -0.4, 0.5])[0, 1] > 0.5


def test_a_linear_offset_is_taken_from_the_response(rng):
    X, y, sites, offset = draw(rng, "poisson", 300, 5)
    fit, plain = distreg.fit(X, y, sites, offset=offset), distreg.fit(X, y - offset, sites)
    assert fit.predict(X, offset=offset) == pytest.approx(plain.predict(X) + offset)
    with pytest.raises(distreg.InputError, match="has an offset"):
        fit.predict(X)


@every_family
def test_a_saved_fit_predicts_and_reports(rng, family, tmp_path):
    from distreg.report import write_report

    X, y, sites, _ = draw(rng, family, 300, 5)
    fit = distreg.fit(X, y, sites, family=family)
    fit.save(tmp_path)
    again = distreg.load(tmp_path)
    assert again.predict(X) == pytest.approx(fit.predict(X))
    write_report(again, tmp_path / "report.html")
    assert " ratios</h2>" in (tmp_path / "report.html").read_text()
    assert "_ratio" in again.summary() and "tau" not in again.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "logistic"}, "row 2, column 'y' holds 2, but a logistic fit needs 0 or 1"),
        ({"family": "poisson"}, "row 3, column 'y' holds -1, but a Poisson fit needs a count"),
        ({"family": "probit"}, "family must be one of"),
        ({"family": "poisson", "tau": 2.0}, "tau belongs to the linear family"),
        (
            {"family": "poisson", "y": [0, 1, 2, 1], "offset": [0, 0, np.nan, 0]},
            "row 2, column 'offset'",
        ),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(distreg.InputError, match=message):
        distreg.fit(**{"X": np.arange(4.0), "y": [0, 1, 2, -1]} | options)


@every_family
def test_a_response_that_equals_a_column_converges_with_haldanes_error(rng, family):
    """The residuals vanish, and so would lambda and the sandwich."""
    X = np.column_stack([np.arange(400) % 2, rng.normal(size=400)])
    with pytest.warns(distreg.DistregWarning, match="perfectly predicted.*'x1'"):
        fit = distreg.fit(X, X[:, 0], family=family)
    assert fit.converged and fit.rounds < 100
    # With no other term, each empty cell gains 1/2 and so adds 2 to the variance.
    assert fit.std_error[1] == pytest.approx(2 if family == "logistic" else 2**0.5, rel=0.25)
    assert fit.predict(X) == pytest.approx(X[:, 0], abs=1e-3)


def test_the_sparse_model_of_nearly_collinear_columns_fits_like_the_glm(rng):
    """The fit of every column has coefficients of 1e5, which must not start a smaller fit."""
    X = rng.choice([-1.0, 1], (600, 6))
    y = rng.random(600) < special.expit(X[:, :4] @ [1, 1, 1, 1])
    X[:, 5] = X[:, 0] + X[:, 4] + 1e-6 * rng.normal(size=600)
    fit = distreg.fit(X, y, family="logistic")
    expected = sm.Logit(y, sm.add_constant(X[:, :4])).fit(disp=0).predict()
    assert np.abs(fit.predict(X, stage="sparse") - expected).mean() < 0.02


def test_overdispersed_counts_that_one_outlying_row_dominates_keep_their_level(rng):
    """The few other rows with events are fitted exactly, so the sandwich alone collapses."""
    slopes, hits = np.append([0.5] * 4, np.zeros(20)), []
    for _ in range(12):
        X = 0.7 * rng.normal(size=(120, 24))
        X[0] += 4.5
        means = 360 * special.softmax(X @ slopes)
        with warnings.catch_warnings(action="ignore", category=distreg.DistregWarning):
            fit = distreg.fit(X, rng.poisson(rng.gamma(means)), family="poisson")  # most separate
        half_width = special.stdtrit(fit.df, 0.975) * fit.std_error  # bounded on both sides
        hits.append(np.abs(fit.estimate[1:] - slopes) < half_width[1:])
    assert np.mean(hits) > 0.93
