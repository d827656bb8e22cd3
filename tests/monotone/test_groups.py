"""A curve for each group."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import distreg
from benchmarks.monotone.scenarios import MODELS, SCENARIOS
from distreg import DistregWarning, InputError


@pytest.fixture
def trial():
    rng = np.random.default_rng(0)
    dose, arm = rng.random(900), rng.choice(["drug", "placebo", "toxin"], 900)
    slope = pd.Series({"drug": 2, "placebo": 0.5, "toxin": -1})[arm].to_numpy()
    effect = slope * dose + 0.3 * rng.normal(size=900)
    return pd.DataFrame({"dose": dose, "effect": effect, "arm": arm, "at": np.arange(900) % 3})


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("sites", [1, 3])
def test_each_group_gets_the_curve_of_its_own_rows(name, sites):
    fit, rng = getattr(distreg, SCENARIOS[name].estimator), np.random.default_rng(0)
    given, group = SCENARIOS[name].draw(rng, 900), rng.choice([10, 2], 900)
    given["sites"] = np.arange(900) % sites
    curves = fit(**given, by=group)
    assert list(curves) == ["2", "10"] and 2 in curves
    for label in (2, 10):
        alone = fit(**{k: v[group == label] if np.ndim(v) else v for k, v in given.items()})
        assert_allclose(curves[label].knots, alone.knots)
        assert_allclose(curves[label].band([0.3, 0.7]), alone.band([0.3, 0.7]))


def test_names_directions_and_the_table(trial):
    curves = distreg.isotonic("dose", "effect", "at", by="arm", data=trial)
    assert curves.columns == {"x": ["dose"], "y": ["effect"], "site": ["at"], "by": ["arm"]}
    assert [curve.increasing for _, curve in curves.items()] == [True, True, False]
    table = pd.DataFrame(curves.table()).set_index("group")
    assert_allclose(table.loc["toxin", "estimate"], curves["toxin"].estimate)
    assert (
        f"arm = toxin\nDecreasing regression, method binned: {sum(trial.arm == 'toxin')} rows"
        in (curves.summary())
    )
    same = distreg.isotonic(trial.dose, trial.effect, trial["at"], by=trial.arm)
    assert same.parts == curves.parts and same.columns["by"] == ["arm"]
    with pytest.raises(InputError, match="no group 'x', only 'drug', 'placebo', 'toxin'"):
        curves["x"]


def test_a_warning_names_its_group(trial):
    with pytest.warns(DistregWarning, match="Group 'toxin': .*do not rise"):
        distreg.isotonic("dose", "effect", by="arm", increasing=True, data=trial)


def test_a_rare_group_is_suppressed(trial):
    trial.loc[5, "arm"] = "secret"
    curves = distreg.isotonic("dose", "effect", "at", by="arm", data=trial)
    assert "are suppressed: 1 row(s)" in curves.summary() and "secret" not in str(vars(curves))


def test_missing_labels_are_refused_or_dropped(trial):
    trial.loc[5, "arm"] = None
    with pytest.raises(InputError, match="row 5, column 'arm' is empty"):
        distreg.isotonic("dose", "effect", by="arm", data=trial)
    curves = distreg.isotonic("dose", "effect", by="arm", data=trial, drop_incomplete=True)
    assert sum(curve.rows for _, curve in curves.items()) == 899


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": np.arange(900) % 150}, "'by' has 150 groups, but the limit is 100"),
        ({"by": np.arange(900)}, "Every group of 'by' has fewer than min_count=5 rows"),
        ({"by": np.ones((900, 2))}, "by takes a label for each row"),
        ({"by": "arm"}, "by takes a label for each row"),
        ({"by": np.arange(900) % 2, "method": "average"}, "by needs the default method"),
    ],
)
def test_groups_that_cannot_be_fitted(trial, options, message):
    with pytest.raises(InputError, match=message):
        distreg.isotonic(trial.dose, trial.effect, trial["at"], **options)
