import inspect
import io
import sys

import click
import numpy as np
import pandas as pd
import pytest

import distreg
from distreg.cli import distreg as group
from distreg.cli import main
from distreg.cli.simulate import FORMATS


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Run a command in an empty folder, check its status, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return run


@pytest.fixture
def trial(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(0.5, 2, (300, 3)), columns=["a", "b", "w"]).assign(
        at=rng.choice(["north", "south"], 300),
        arm=rng.choice(["ctl", "low", "high"], 300),
        code=rng.integers(1, 4, 300),
        event=rng.integers(0, 2, 300),
    )
    frame = frame.assign(y=frame.a + rng.normal(0, 0.3, 300), entry=frame.a / 2)
    frame.to_csv("trial.csv", index=False)
    return frame


def table(text):
    return pd.read_csv(io.StringIO(text))


@pytest.mark.parametrize("name", ["fit", "isotonic", "current-status", "grenander", "hazard"])
def test_every_keyword_is_an_option_with_the_same_default(name):
    options = {each.name: each.default for each in group.get_command(None, name).params}
    keywords = inspect.signature(getattr(distreg, name.replace("-", "_"))).parameters
    for keyword in keywords.keys() - {"X", "y", "sites", "comm", "data"}:
        assert keyword in options
        if isinstance(default := keywords[keyword].default, str | float) or default is True:
            assert options[keyword] == default


@pytest.mark.parametrize("suffix", FORMATS)
def test_simulated_files_give_the_fit_of_the_arrays(run, suffix):
    run(f"simulate --rows 50,90 --columns 6 --errors chi2 --seed 3 --format {suffix} --out d")
    printed = run(f"fit d/site-*.{suffix} --response y --truth d/truth.csv --out r")
    data = distreg.simulate([50, 90], columns=6, errors="chi2", seed=3)
    fit, saved = distreg.fit(data.X, data.y, data.sites), distreg.load("r")
    np.testing.assert_allclose(saved.estimate, fit.estimate, rtol=1e-8)
    assert [(site["name"], site["rows"]) for site in saved.sites] == [
        ("site-0", 50),
        ("site-1", 90),
    ]
    covered = np.sum((fit.ci_low <= data.truth) & (data.truth <= fit.ci_high))
    assert f"{covered} of 7 95% intervals hold" in printed.out


def test_simulate_keeps_earlier_files(run):
    run("simulate --sites 3 --rows 5 --out d")
    assert "--overwrite" in run("simulate --sites 3 --out d", 2).err
    assert "site-2.csv would be taken" in run("simulate --sites 2 --out d --overwrite", 2).err
    assert len(pd.read_csv("d/site-0.csv")) == 5


def test_fit_and_predict_with_options(run, trial):
    run(
        "fit trial.csv --response y --columns a,b --columns arm,code --categorical code "
        "--weights w --site-column at --site-effects --tau 2 --lambda 0.01 --unpenalized a "
        "--adjust holm,bh --test arm --test a,b --contrast a=1,b=-1 --simultaneous --level 0.9 "
        "--out r"
    )
    X = trial[["a", "b", "arm", "code"]]
    model = {
        "categorical": ["code"],
        "weights": trial.w,
        "site_effects": True,
        "unpenalized": ["a"],
    }
    asked = {"adjust": ["holm", "bh"], "tests": [["arm"], ["a", "b"]], "simultaneous": True}
    asked |= {"contrasts": [{"a": 1, "b": -1}], "level": 0.9}
    fit = distreg.fit(X, trial.y, trial["at"], tau=2, lam=0.01, **model, **asked)
    assert distreg.load("r").settings == fit.settings
    pd.testing.assert_frame_equal(pd.read_csv("r/coefficients.csv"), pd.DataFrame(fit.table()))
    trial.iloc[:, ::-1].drop(columns="y").to_parquet("new.parquet")
    run("predict r new.parquet --stage sparse --out p.csv")
    expected = fit.predict(X, trial["at"], stage="sparse")
    np.testing.assert_allclose(pd.read_csv("p.csv").prediction, expected)
    assert "--overwrite" in run("predict r new.parquet --out p.csv", 2).err


def test_predict_keeps_a_row_for_each_row(run, trial, tmp_path):
    run("fit trial.csv --response y --columns a,arm --out r")
    (tmp_path / "new.csv").write_text("a,arm\n1,low\n,low\n2,ctl\n")
    assert table(run("predict r new.csv").out).prediction.isna().tolist() == [False, True, False]
    (tmp_path / "new.csv").write_text("a,arm\none,low\n")
    assert "new.csv, row 2 (site 'new'), column 'a'" in run("predict r new.csv", 2).err
    assert "does not apply" in run("predict r --at 1", 2).err


@pytest.mark.parametrize(
    ("line", "call"),
    [
        (
            "isotonic --x a --y y --weights w --bins 12",
            lambda d: distreg.isotonic(d.a, d.y, weights=d.w, bins=12),
        ),
        (
            "isotonic --x a --y y --site-column at --method average",
            lambda d: distreg.isotonic(d.a, d.y, d["at"], "average"),
        ),
        (
            "current-status --time a --status event --bins 0,1,1.5,2",
            lambda d: distreg.current_status(d.a, d.event, bins=[0, 1, 1.5, 2]),
        ),
        ("grenander --x a --origin 0.5", lambda d: distreg.grenander(d.a, origin=0.5)),
        (
            "hazard --time a --event event --entry entry --decreasing",
            lambda d: distreg.hazard(d.a, d.event, d.entry, increasing=False),
        ),
    ],
)
def test_curves_and_their_predictions(run, trial, line, call):
    run(f"{line} trial.csv --out r")
    curve = call(trial)
    np.testing.assert_allclose(pd.read_csv("r/curve.csv"), pd.DataFrame(curve.table()))
    expected = np.c_[trial.a, curve.predict(trial.a), *curve.interval(trial.a)]
    np.testing.assert_allclose(table(run("predict r trial.csv").out), expected)
    levels = np.array([curve.estimate.mean(), 1e9])
    found = table(run(f"predict r --inverse --at {levels[0]},1e9").out)
    expected = np.c_[levels, curve.inverse(levels), *curve.inverse_interval(levels)]
    np.testing.assert_allclose(found, expected)


def test_a_band_and_a_survival_curve(run, trial):
    run("hazard trial.csv --time a --event event --out r")
    curve, at = distreg.load("r"), np.array([0.8, 1.5])
    expected = {
        "band": np.c_[at, curve.predict(at), *curve.band(at)],
        "survival": np.c_[at, curve.survival(at), *curve.survival_interval(at)],
    }
    for option, values in expected.items():
        np.testing.assert_allclose(table(run(f"predict r --at 0.8,1.5 --{option}").out), values)
    assert "do not go together" in run("predict r --at 1 --band --inverse", 2).err


def test_a_curve_for_each_group(run, trial):
    run("isotonic trial.csv --x a --y y --by arm --out r")
    assert "--group: 'ctl', 'high', 'low'" in run("predict r --at 1", 2).err
    expected = distreg.isotonic(trial.a, trial.y, by=trial.arm)["low"].predict(1.0)
    assert table(run("predict r --at 1 --group low").out).estimate[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    "model", ["--response code --columns a --offset b", "--formula code~a+offset(b)"]
)
def test_counts_with_an_offset(run, trial, model):
    run(f"fit trial.csv {model} --family poisson --out r")
    fit = distreg.fit(trial[["a"]], trial.code, family="poisson", offset=trial.b)
    expected = np.exp(fit.predictive[0] + fit.predictive[1] * trial.a + trial.b)
    np.testing.assert_allclose(table(run("predict r trial.csv").out).prediction, expected)
    if "--offset" in model:
        found = table(run("predict r trial.csv --offset w").out).prediction
        np.testing.assert_allclose(found, expected * np.exp(trial.w - trial.b))
    else:
        assert "applies only" in run("predict r trial.csv --offset w", 2).err


def test_reference_levels(run, trial):
    line = "fit trial.csv --response y --columns arm,code --categorical code --reference"
    run(f"{line} arm=low,code=3 --out r")
    assert distreg.load("r").terms[1:] == ["arm[ctl]", "arm[high]", "code[1]", "code[2]"]
    assert "such as arm=placebo" in run(f"{line} low", 2).err


def test_incomplete_rows_are_counted_by_site(run, trial):
    trial.assign(b=trial.b.mask(trial.index < 7)).to_csv("trial.csv", index=False)
    line = "fit trial.csv --response y --columns a,b --site-column at --out r"
    assert "7 row(s) incomplete. To drop those rows, use --drop-incomplete" in run(line, 2).err
    run(f"{line} --drop-incomplete")
    dropped = {site["name"]: site["dropped"] for site in distreg.load("r").sites}
    assert dropped == trial["at"][:7].value_counts().to_dict()


def test_the_folder_is_checked_before_any_file_is_read(run, trial):
    run("grenander trial.csv --x a --out r")
    assert "earlier result" in run("grenander absent.csv --x a --out r", 2).err
    assert "Cannot write to" in run("grenander absent.csv --x a --out trial.csv/r", 2).err


@pytest.mark.parametrize(
    "option", ["--tau big", "--level 95", "--contrast a", "--memory lots", "--encoding rot13"]
)
def test_bad_settings_are_found_before_any_file_is_read(run, option):
    message = run(f"fit absent.csv --response y {option}", 2).err
    assert option.split()[0].lstrip("-") in message and "absent" not in message


def test_progress_suits_where_it_goes(run, trial, monkeypatch):
    line = "grenander trial.csv --x a --bins 1"
    assert "s] read 300 rows from 1 file(s)\n" in run(line).err
    assert run(f"{line} --quiet") == ("", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown = run(line).err
    assert "read 300 rows" in shown and "\n" not in shown and shown.endswith("\r\x1b[K")


def test_quiet_still_warns(run, trial):
    trial.assign(b=1).to_csv("trial.csv", index=False)
    printed = run("fit trial.csv --response y --columns a,b -q")
    assert (printed.out, printed.err.count("Warning")) == ("", 1)


@pytest.mark.parametrize("name", group.list_commands(None))
def test_a_repeated_option_that_takes_one_value_is_refused(run, name):
    for option in group.get_command(None, name).params:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            message = run(f"{name} {option.opts[0]} 1 {option.opts[-1]}=2", 2).err
            assert f"{option.opts[0]} is given 2 times" in message
    run(f"{name} --help")


def test_list_options_and_flags_may_be_repeated(run, trial):
    run("fit trial.csv --response y --columns a --columns b -q -q --out r")
    assert distreg.load("r").terms == ["intercept", "a", "b"]


def test_labels_outside_the_locales_encoding_are_printed(run, trial, monkeypatch):
    trial.replace("low", "低").to_csv("trial.csv", index=False)
    output = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output, "latin-1", write_through=True))
    run("fit trial.csv --response y --columns arm --out r")
    assert rb"arm[\u4f4e]" in output.getvalue()
    run("predict r trial.csv --keep arm")
    assert "\n低,".encode() in output.getvalue()
