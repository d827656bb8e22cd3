"""Formulas in whole fits. Least squares with no penalty is compared with statsmodels and patsy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import distreg
from distreg import DistregWarning, InputError
from tests.formula.trial import TRIAL, fit_least_squares
from tests.io.conftest import empty_folder, run  # noqa: F401
from tests.io.tables import WRITERS, assert_same_fit
from tests.support import data_file

NEW = TRIAL.assign(age=TRIAL.age[::-1].to_numpy(), dose=TRIAL.dose * 1.5)


@pytest.mark.parametrize(
    "formula",
    [
        "cost ~ arm * sex + age",
        "cost ~ arm * sex * age",
        "cost ~ (arm + sex + age) ** 2 - sex:age",
        "cost ~ arm:sex",
        "cost ~ arm / age",
        "cost ~ arm + arm:sex + age:dose + age:sex",
        "cost ~ arm:sex + arm:clinic",
        "cost ~ 0 + arm + sex + arm:age",
        "cost ~ C(visits) * age + I(dose > 1)",
        "np.log(cost) ~ np.sqrt(dose) + I(age ** 2 / 100) + center(age):center(dose)",
        "I(cost - age) ~ age + arm * clinic",
    ],
)
def test_the_model_is_the_one_that_patsy_makes(formula):
    ours, theirs = fit_least_squares(formula), smf.ols(formula, TRIAL).fit(cov_type="HC2")
    assert len(ours.terms) == theirs.df_model + theirs.k_constant
    assert_allclose(ours.predict(NEW, stage="estimate"), theirs.predict(NEW), rtol=1e-6)


def test_terms_are_named_and_estimated_as_by_statsmodels():
    formula = "cost ~ arm * sex + scale(age) + log(dose)"
    ours = fit_least_squares(formula, reference={"arm": "placebo"})
    theirs = smf.ols(
        "cost ~ C(arm, Treatment('placebo')) * sex + scale(age, ddof=1) + np.log(dose)", TRIAL
    ).fit()
    assert ours.terms == [
        *("intercept", "arm[high]", "arm[low]", "sex[M]", "scale(age)", "log(dose)"),
        *("arm[high]:sex[M]", "arm[low]:sex[M]"),
    ]
    assert_allclose(ours.estimate, theirs.params.iloc[[0, 1, 2, 3, 6, 7, 4, 5]], rtol=1e-6)
    assert ours.wald_test("arm:sex").terms == ours.terms[-2:]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("bs(age, df=6)", "bs(age, knots=inner)"),
        ("bs(age, knots=[21, 50], degree=2)", "bs(age, knots=[21, 50], degree=2)"),
        ("ns(age, 4)", "cr(age, knots=inner, lower_bound=first, upper_bound=last)"),
        ("poly(age, 3)", "age + I(age ** 2) + I(age ** 3)"),
    ],
)
def test_bases_give_the_curves_of_patsys(ours, theirs):
    fit = fit_least_squares(f"cost ~ {ours} * sex")
    first, *inner, last = fit.formula["constants"].get(ours, [0, 0])  # noqa: RUF059
    expected = smf.ols(f"cost ~ ({theirs}) * sex", TRIAL)
    matrix = np.asarray(expected.exog)
    fitted = matrix @ np.linalg.lstsq(matrix, TRIAL.cost)[0]
    assert len(fit.terms) == np.linalg.matrix_rank(matrix / matrix.std(0).clip(1))
    assert_allclose(fit.predict(TRIAL, stage="estimate"), fitted, rtol=1e-6)


def test_a_real_table():
    diamonds = pd.read_csv(data_file("diamonds.csv"))
    fit = fit_least_squares(
        "log(price) ~ bs(carat, df=6) + cut * clarity | color", diamonds, "color"
    )
    inner = fit.formula["constants"]["bs(carat, df=6)"][1:-1]
    assert_allclose(inner, diamonds.carat.quantile([0.25, 0.5, 0.75]), atol=0.011)
    formula = f"np.log(price) ~ bs(carat, knots={inner}) + cut * clarity + color"
    found = fit.predict(diamonds, diamonds.color, "estimate")
    assert_allclose(found, smf.ols(formula, diamonds).fit().fittedvalues, atol=1e-4)


def test_columns_after_the_bar_are_absorbed():
    fit = fit_least_squares("cost ~ age + arm | visits + clinic")
    theirs = smf.ols("cost ~ age + arm + C(visits) + clinic", TRIAL).fit()
    assert fit.terms == ["intercept", "age", "arm[low]", "arm[placebo]"]
    assert_allclose(fit.predict(NEW, NEW.clinic, "estimate"), theirs.predict(NEW), rtol=1e-6)


@pytest.mark.parametrize("form", ["t.csv", "t.parquet", "t.feather", "partitioned"])
def test_a_saved_fit_of_files_predicts_as_the_fit_of_the_frame(run, form):  # noqa: F811
    formula = "log(cost) ~ ns(`age (y)`, df=3) * sex + scale(dose):clinic + I(dose^2)"
    frame = TRIAL.rename(columns={"age": "age (y)"})
    WRITERS[form](frame, form)
    run(f"fit {form} --formula '{formula}' --site-column clinic --out r")
    expected = distreg.fit(formula, sites="clinic", data=frame)
    assert_same_fit(distreg.load("r"), expected)
    new = frame[:7].drop(columns="cost")
    new.assign(clinic=["unseen", *new.clinic[1:]]).to_csv("new.csv", index=False)
    assert "1 row(s) have a level" in run("predict r new.csv --out p.csv").err
    assert_allclose(pd.read_csv("p.csv").prediction, [np.nan, *expected.predict(frame)[1:7]], 1e-6)


def test_missing_cells_stay_missing():
    gaps = TRIAL.assign(arm=TRIAL.arm.mask(TRIAL.index == 0), age=TRIAL.age.mask(TRIAL.index == 1))
    formula = "cost ~ arm:dose + I(age > 50)"
    with pytest.raises(InputError, match=r"2 row\(s\) incomplete"):
        fit_least_squares(formula, gaps)
    fit = fit_least_squares(formula, gaps, drop_incomplete=True)
    assert_allclose(fit.estimate, fit_least_squares(formula, TRIAL[2:]).estimate)
    assert np.isnan(fit.predict(gaps[:3])).tolist() == [True, True, False]
    with pytest.warns(DistregWarning, match="has not seen"):
        assert np.isnan(fit.predict(TRIAL[:1].assign(arm="new")))
