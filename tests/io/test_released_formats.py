"""Results as each released format version saved them. Never regenerate these folders."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import distreg

RELEASED = Path(__file__).parent / "released"


def folders(kind):
    return sorted(path for path in RELEASED.glob(f"format-*/{kind}") if path.is_dir())


@pytest.mark.parametrize("folder", folders("*"), ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_saved_result_gives_its_own_table_again(folder, tmp_path):
    result = distreg.load(folder)
    result.save(tmp_path)
    then, now = (pd.read_csv(place / result.table_name) for place in (folder, tmp_path))
    pd.testing.assert_frame_equal(now, then, rtol=1e-9)
    assert "rows" in result.summary()


@pytest.mark.parametrize("folder", [RELEASED / "format-1" / "huber"])
def test_a_saved_regression_predicts_and_tests(folder):
    fit, table = distreg.load(folder), pd.read_csv(folder / "coefficients.csv", index_col="term")
    row = pd.DataFrame(np.ones((1, 10))).add_prefix("x").assign(arm="b")
    expected = table["lasso"].drop("site[1]").sum()
    assert_allclose(fit.predict(row, sites=[0]), [expected])
    assert_allclose(fit.contrast({"x1": 1}).std_error, table["std_error"]["x1"])


@pytest.mark.parametrize("folder", folders("binned") + folders("average"))
def test_a_saved_curve_predicts(folder):
    # The default parser of pandas 3.0 may move the first x one ulp outside the curve's range.
    curve, table = distreg.load(folder), pd.read_csv(folder / "curve.csv", converters={"x": float})
    assert_allclose(curve.predict(table["x"]), table["estimate"])
    assert_allclose(curve.interval(table["x"]), table[["ci_low", "ci_high"]].T)


FORMAT_2 = RELEASED / "format-2"


@pytest.mark.parametrize("name", pd.read_csv(FORMAT_2 / "predictions.csv").columns)
def test_format_2_result_gives_the_predictions_of_its_release(name):
    rows, expected = (pd.read_csv(FORMAT_2 / file) for file in ("rows.csv", "predictions.csv"))
    result = distreg.load(FORMAT_2 / ("hazard" if name == "survival" else name))
    if isinstance(result, distreg.HuberFit):
        actual = result.predict(rows, sites=rows.clinic)
    else:
        curve = result["b"] if name == "curves" else result
        x = rows[curve.columns["x" if "x" in curve.columns else "time"][0]].to_numpy()
        actual = curve.survival(x) if name == "survival" else curve.predict(x)
    assert_allclose(actual, expected[name], rtol=1e-9)
