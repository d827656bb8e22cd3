"""Responses of two labels, frequency weights, and what a result says of its adjustments."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import distreg
from distreg.cli import main
from distreg.report import write_report

RNG, ROW = np.random.default_rng(0), np.arange(900)
TABLE = pd.DataFrame({"x": RNG.normal(size=900), "arm": RNG.choice(["a", "b", "c"], 900)})
TABLE = TABLE.assign(
    y=TABLE.x + RNG.standard_t(4, 900),
    event=(RNG.random(900) < 1 / (1 + np.exp(-TABLE.x))).astype(int),
    count=RNG.poisson(np.exp(TABLE.x / 2)),
    copies=RNG.integers(0, 5, 900),
    site=ROW % 3,
    ward=ROW % 30,
)
EXPECTED_SLOPE = smf.logit("event ~ x", TABLE).fit(disp=False).params.x
SPELLINGS = {
    "text": (np.where(TABLE.event, "yes", "no"), ["no", "yes"]),
    "1 and 2": (TABLE.event + 1, ["1", "2"]),
    "-1 and 1": (2 * TABLE.event - 1, ["-1", "1"]),
    "categorical": (pd.Categorical.from_codes(TABLE.event, ["well", "ill"]), ["well", "ill"]),
}


@pytest.mark.parametrize("form", ["arrays", "frame", "formula", "file"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_response_of_two_labels_is_fitted(spelling, form, tmp_path):
    values, labels = SPELLINGS[spelling]
    table = TABLE[["x", "site"]].assign(died=values)
    table.to_parquet(tmp_path / "rows.parquet")
    arguments, options = {
        "arrays": ((table.x, table.died, table.site), {}),
        "frame": ((["x"], "died", "site"), {"data": table}),
        "formula": (("died ~ x", None, "site"), {"data": table}),
        "file": ((["x"], "died", "site"), {"data": tmp_path / "rows.parquet"}),
    }[form]
    fit = distreg.fit(*arguments, family="logistic", **options)
    assert fit.estimate[1] == pytest.approx(EXPECTED_SLOPE, abs=1e-4)
    assert f"The event is died = {labels[1]}, against {labels[0]}." in fit.summary()
    opposite = distreg.fit(*arguments, family="logistic", event_label=labels[0], **options)
    assert_allclose(opposite.predict(table[["x"]]), 1 - fit.predict(table[["x"]]), atol=1e-4)


def test_command_takes_the_event_label_and_frequency_weights(tmp_path, capsys):
    table = TABLE.assign(died=SPELLINGS["text"][0])
    table.to_csv(tmp_path / "rows.csv", index=False)
    options = [
        "--family=logistic",
        "--event-label=no",
        "--weights=copies",
        "--weight-type=frequency",
    ]
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(tmp_path / "rows.csv"), "--formula", "died ~ x", *options])
    output = capsys.readouterr().out
    assert "The event is died = no" in output and f"{TABLE.copies.sum():,} rows" in output


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["no", "yes", "unsure"], {}, "'unsure'.*for a logistic fit, two labels"),
        (["yes", "yes", "yes"], {}, "needs two labels.*it has 'yes'"),
        (["no", "yes", "Yes"], {}, "'Yes'"),
        (["no", "yes", "no"], {"event_label": "ill"}, "event_label is 'ill'.*'no', 'yes'"),
        ([0, 1, 2], {}, "row 2, column 'y' holds 2"),
        (["no", "yes", "no"], {"family": "linear"}, "holds labels.*family='logistic'"),
        ([0, 1, 0], {"family": "poisson", "event_label": 1}, "belongs to the logistic"),
    ],
)
def test_unusable_response_is_refused(values, options, message):
    with pytest.raises(distreg.InputError, match=message):
        distreg.fit(TABLE.x, values * 300, **{"family": "logistic"} | options)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ bs(x, df=4) + arm", {}),
        ("y ~ x + arm | ward", {"cluster": "ward"}),
        ("y ~ x + arm", {"method": "sadl", "lam": "cv"}),
        ("event ~ x + arm", {"family": "logistic"}),
        ("count ~ x + arm", {"family": "poisson"}),
    ],
)
def test_frequency_weights_give_the_fit_of_the_expanded_table(formula, options):
    options = options | {"sites": "site"}
    fit = distreg.fit(formula, data=TABLE, weights="copies", weight_type="frequency", **options)
    expected = distreg.fit(formula, data=TABLE.loc[TABLE.index.repeat(TABLE.copies)], **options)
    assert_allclose([fit.ci_low, fit.ci_high], [expected.ci_low, expected.ci_high], atol=1e-7)


@pytest.mark.parametrize(
    ("weights", "message"),
    [(None, "needs weights"), (1 + ROW / 2, "row 1.*1.5.*whole number"), (ROW * 1e9, "limit")],
)
def test_unusable_frequency_weights_are_refused(weights, message):
    with pytest.raises(distreg.InputError, match=message):
        distreg.fit(TABLE.x, TABLE.y, weights=weights, weight_type="frequency")


def test_every_output_states_the_adjustments_and_the_degrees_of_freedom(tmp_path):
    table = TABLE[:120].assign(flag=ROW[:120] < 8)
    table["event"] = table.event.mask(table.flag, ROW[:120] == 0)
    options = {"data": table, "family": "logistic", "tests": ["arm"], "contrasts": {"x": 2}}
    fit = distreg.fit("event ~ x + arm + flag", **options)
    plain = distreg.fit("event ~ x + arm + flag", variance="sandwich", **options)
    assert_allclose(fit.floor_factor, fit.std_error / plain.std_error)
    fit.save(tmp_path)
    write_report(fit, tmp_path / "report.html")
    saved, (test,) = json.loads((tmp_path / "result.json").read_text()), fit.tests
    assert saved["uses_firth"] and saved["contrasts"][0]["df"] == pytest.approx(fit.df[1])
    ratio = test["statistic"] * test["denominator_df"] / (2 * (test["denominator_df"] + 1))
    assert test["p_value"] == pytest.approx(
        stats.f.sf(ratio, 2, saved["tests"][0]["denominator_df"])
    )
    assert f"on 2 and {test['denominator_df']:.4g} df" in fit.summary()
    for text in (fit.summary(), (tmp_path / "report.html").read_text()):
        assert "Firth" in text
    assert not distreg.fit("event ~ x", data=TABLE, family="logistic").describe_adjustments()


def test_summary_and_report_name_the_errors_that_a_floor_raised(tmp_path):
    table = TABLE.assign(flag=ROW < 6, y=TABLE.y.mask(ROW < 6, 1.0))
    fit = distreg.fit("y ~ arm + flag", data=table)
    write_report(fit, tmp_path / "report.html")
    for text in (fit.summary(), (tmp_path / "report.html").read_text().replace("&#39;", "'")):
        assert "A floor raised the standard errors of 'flag' by over 10%" in text
