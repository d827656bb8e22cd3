"""Absorbed factors, Booleans, `.` and exposures in formulas, against fits with explicit dummies."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import distreg
from distreg import DistregWarning, InputError
from distreg.data.matching import Matcher
from tests.formula.trial import PANEL, TRIAL, fit_least_squares, set_up, stack_columns
from tests.io.conftest import empty_folder, run  # noqa: F401

FLAGGED = TRIAL.assign(flag=TRIAL.visits > 1)


def fit_panel(formula, family, data=PANEL, **options):
    response, options = (
        ("y", options | {"tau": np.inf}) if family == "linear" else ("count", options)
    )
    return distreg.fit(f"{response} ~ {formula}", data=data, family=family, lam=0, **options)


def fit_reference(formula, family):
    if family == "linear":
        return smf.ols(f"y ~ {formula}", PANEL).fit()
    return smf.poisson(f"count ~ {formula}", PANEL).fit(disp=False)


@pytest.mark.parametrize("response", ["cost - age", "cost + age", "cost / age", "{-cost}"])
def test_the_response_is_arithmetic(response):
    expected = smf.ols(f"I({response.strip('{}')}) ~ dose", TRIAL).fit().params
    assert_allclose(fit_least_squares(f"{response} ~ dose").estimate, expected, rtol=1e-8)


@pytest.mark.parametrize("family", ["linear", "poisson"])
@pytest.mark.parametrize("data", ["frame", "panel.csv"])
def test_an_absorbed_column_stays_a_number_elsewhere(family, data):
    PANEL.to_csv("panel.csv", index=False)
    fit = fit_panel("treated:year | firm + year", family, PANEL if data == "frame" else data)
    reference = fit_reference("I(treated * (year - 2000)) + C(firm) + C(year)", family)
    assert fit.terms[1] == "treated:year"
    assert_allclose(fit.estimate[1], reference.params.iloc[-1], rtol=1e-5)
    assert_allclose(fit.predict(PANEL, stage="estimate"), reference.predict(PANEL), rtol=1e-5)


def test_a_number_is_not_taken_for_the_codes_of_its_factor():
    fit = fit_least_squares("cost ~ visits + age:C(visits)")
    assert fit.terms[:3] == ["intercept", "`visits`", "age:visits[1]"]
    assert_allclose(fit.estimate, smf.ols("cost ~ visits + age:C(visits)", TRIAL).fit().params)


@pytest.mark.parametrize("family", ["linear", "poisson"])
def test_absorbed_text_stays_a_factor_even_if_it_looks_like_numbers(family):
    table = PANEL.assign(region=PANEL.region.map({"N": "NA", "S": "01"}))
    fit = fit_panel("x:region | region", family, table, drop_incomplete=True)
    reference = fit_reference("x:region + region", family)
    assert_allclose(fit.predict(table, stage="estimate"), reference.predict(PANEL), rtol=1e-5)


def test_a_column_of_labels_is_one_factor_inside_and_outside_of_c():
    for options in ({"categorical": ["visits"]}, {"data": TRIAL.astype({"visits": "category"})}):
        fit = fit_least_squares("cost ~ C(visits) + C(arm) + age:visits + dose:arm", **options)
        assert {"age:visits[1]", "dose:arm[high]", "arm[low]"} <= set(fit.terms)


@pytest.mark.parametrize("family", ["linear", "poisson"])
def test_an_event_study_omits_the_reference_year(family):
    fit = fit_panel("treated:C(year) | firm + year", family, reference={"year": 2003})
    years = [2000, 2001, 2002, 2004]
    terms = [f"I(treated * (year == {year}))" for year in years]
    reference = fit_reference(f"{' + '.join(terms)} + C(firm) + C(year)", family)
    assert fit.terms[1:5] == [f"treated:year[{year}]" for year in years]
    assert_allclose(fit.estimate[1:5], reference.params[terms], atol=1e-5)


def test_slopes_of_a_column_that_varies_within_the_levels_are_all_kept():
    fit = fit_panel("x:C(year) | firm + year", "linear")
    reference = fit_reference("x:C(year) + C(firm) + C(year)", "linear")
    assert_allclose(fit.estimate[1:], reference.params.iloc[-5:], rtol=1e-6)


@pytest.mark.parametrize("family", ["linear", "poisson"])
@pytest.mark.parametrize("sign", "^:")
def test_an_interaction_is_absorbed(run, family, sign):  # noqa: F811
    fit = fit_panel(f"x | treated{sign}year + region", family)
    reference = fit_reference("x + C(treated):C(year) + region", family)
    assert_allclose(fit.estimate[1], reference.params["x"], rtol=1e-5)
    fit.save("r")
    PANEL.to_csv("new.csv", index=False)
    run("predict r new.csv --stage estimate --out p.csv")
    assert_allclose(pd.read_csv("p.csv").prediction, reference.predict(PANEL), rtol=1e-5)
    with pytest.warns(DistregWarning, match="1 in 'treated:year'"):
        assert np.isnan(fit.predict(PANEL[:1].assign(treated=2)))


def test_crossed_labels_that_hold_colons_stay_apart():
    table = PANEL.assign(
        a=np.where(PANEL.treated, "p:q", "p"), b=np.where(PANEL.treated, "r", "q:r")
    )
    assert len(fit_panel("x | a:b", "linear", table).effects()["a:b"]) == 2


@pytest.mark.parametrize("family", ["linear", "poisson"])
def test_the_absorb_keyword_joins_the_formula(family):
    expected = fit_panel("x | year + firm", family)
    assert_allclose(fit_panel("x | firm", family, absorb=["year"]).estimate, expected.estimate)


def test_a_formula_of_absorbed_effects_alone_has_no_columns():
    job = set_up("cost ~ 1 | arm", absorb=[])
    assert (job.columns["X"], job.columns["absorb"]) == ([], ["arm"])
    assert stack_columns(job).shape == (len(TRIAL), 0)
    matcher = Matcher.of([], {}, [], job.formula.record(), {"arm": ["high", "low"]})
    block = next(matcher.match({"arm": ["low", "unseen"]}).blocks())
    assert block["X"].shape == (2, 0) and block["absorbed 0"][0] == 1
    assert_allclose(block["offset"], [0, np.nan])


def test_the_intercept_keyword_keeps_every_cell_of_an_interaction():
    fit = fit_least_squares("cost ~ arm:sex", intercept=False)
    assert_allclose(fit.estimate, TRIAL.groupby(["arm", "sex"]).cost.mean())


@pytest.mark.parametrize(
    "storage", ["bool", "object", "text", "boolean", "flags.csv", "flags.parquet"]
)
def test_a_boolean_without_its_margin_keeps_both_levels(storage):
    FLAGGED.to_csv("flags.csv", index=False)
    FLAGGED.to_parquet("flags.parquet")
    dtype = {"text": str}.get(storage, storage)
    data = storage if "." in storage else FLAGGED.astype({"flag": dtype})
    fit = fit_least_squares("cost ~ age:flag", data)
    reference = smf.ols("cost ~ age:flag", FLAGGED).fit()
    assert fit.terms == ["intercept", "age:flag[False]", "age:flag[True]"]
    assert_allclose(fit.estimate, reference.params, rtol=1e-8)
    assert_allclose(fit.predict(FLAGGED, stage="estimate"), reference.fittedvalues, rtol=1e-8)


def test_a_boolean_with_its_margin_and_a_number_have_one_column():
    assert set_up("cost ~ age * flag", FLAGGED).columns["X"] == ["age", "flag", "age:flag"]
    assert set_up("cost ~ age:flag", FLAGGED.astype({"flag": int})).columns["X"] == ["age:flag"]


@pytest.mark.parametrize("data", ["frame", "trial.csv"])
@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("cost ~ . - id", "cost ~ age + dose + arm + sex + visits"),
        (
            "log(Cost) ~ . - id - dose + log(dose) | visits",
            "log(cost) ~ age + arm + sex + log(dose) | visits",
        ),
        ("cost ~ C(visits):(. - id - arm - sex - visits)", "cost ~ C(visits):(age + dose)"),
        ("cost ~ (. - id - visits - arm)^2 - age:sex", "cost ~ (age + dose + sex)^2 - age:sex"),
        (
            "cost ~ sex * (. - id - arm) + offset(visits)",
            "cost ~ sex * (age + dose) + offset(visits)",
        ),
    ],
)
def test_a_dot_stands_for_the_columns_that_have_no_other_role(data, formula, expected):
    table = TRIAL.assign(
        id=TRIAL.index.map("p{}".format), weight=TRIAL.visits, family=TRIAL.index // 3
    )
    table.to_csv("trial.csv", index=False)
    options = {"weights": "weight", "cluster": "family"}
    fit = fit_least_squares(formula, table if data == "frame" else data, **options)
    reference = fit_least_squares(expected, table, **options)
    assert fit.terms == reference.terms
    assert_allclose(fit.predict(TRIAL), reference.predict(TRIAL), rtol=1e-8)


def fit_rates(table, has_formula):
    if has_formula:
        return fit_panel("x + offset(log(time))", "poisson", table, sites="region")
    with np.errstate(divide="ignore"):
        offset = np.log(table.time)
    return distreg.fit(
        table[["x"]], table["count"], table.region, family="poisson", offset=offset, lam=0
    )


@pytest.mark.parametrize("has_formula", [True, False])
def test_rows_with_no_exposure_and_no_events_are_ignored(has_formula):
    table = PANEL.assign(time=np.where(PANEL.index % 7, 1 + PANEL.firm / 9, 0))
    with pytest.raises(InputError, match="row 0") as raised:
        fit_rates(table.assign(count=table["count"] + 1), has_formula)
    assert "log1p" not in str(raised.value)
    table["count"] *= table.time > 0
    exposed = table[table.time > 0]
    reference = smf.poisson("count ~ x", exposed, exposure=exposed.time).fit(disp=False)
    fit = fit_rates(table, has_formula)
    assert_allclose(fit.estimate, reference.params, rtol=1e-6)
    assert_allclose(fit.std_error, fit_rates(exposed, has_formula).std_error)
    assert sum(site["rows"] for site in fit.sites) == len(exposed)


def test_an_offset_of_minus_infinity_is_refused_in_a_linear_fit():
    with pytest.raises(InputError, match="no finite value of offset"):
        fit_panel("x + offset(log(count))", "linear")


@pytest.mark.parametrize("data", ["frame", "trial.csv"])
def test_a_curve_takes_the_site_column_as_by(data):
    TRIAL.to_csv("trial.csv", index=False)
    options = {"sites": "clinic", "by": "clinic", "data": TRIAL if data == "frame" else data}
    curves = distreg.isotonic("dose", "cost", increasing=True, **options)
    expected = distreg.isotonic(
        TRIAL.dose, TRIAL.cost, TRIAL.clinic, increasing=True, by=TRIAL.clinic
    )
    assert list(curves) == ["a", "b", "c"]
    assert_allclose(curves["b"].predict([0.5, 2]), expected["b"].predict([0.5, 2]))


@pytest.mark.filterwarnings("ignore::distreg.DistregWarning")  # of the suppressed levels
def test_rows_of_rare_levels_stay_in_an_interaction():
    table = TRIAL.assign(arm=["rare"] * 3 + ["odd"] * 2 + list(TRIAL.arm[5:]))
    fit = fit_least_squares("cost ~ sex + dose:arm", table)
    reference = smf.ols("cost ~ sex + dose:arm", table).fit()
    assert not any(label in json.dumps(fit.formula) for label in ("rare", "odd"))
    assert_allclose(fit.predict(table[5:]), reference.fittedvalues[5:], rtol=1e-7)
