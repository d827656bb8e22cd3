"""A federated fit is the pooled one or is refused, and each remedy that a refusal names works."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import distreg

RNG, ROW = np.random.default_rng(0), np.arange(600)
TABLE = pd.DataFrame(RNG.normal(size=(600, 3))).add_prefix("x")
TABLE = TABLE.assign(
    y=1 + 5 * TABLE.x0 + RNG.normal(size=600),
    site=ROW % 4,
    a=1.0 * ((ROW < 60) | (ROW == 599)),
    b=1.0 * (ROW >= 540),
    arm=RNG.choice(["u", "v", "w"], 600),
    count=RNG.poisson(np.exp(TABLE.x0)),
    event=RNG.random(600) < 1 / (1 + np.exp(-TABLE.x0)),
)


def fit_both(formula, table=TABLE, **options):
    return [
        distreg.fit(formula, data=table, sites="site", federated=f, **options)
        for f in (True, False)
    ]


@pytest.mark.parametrize("method", ["global", "scdl", "scdl-all", "sadl"])
@pytest.mark.parametrize(
    ("response", "family"), [("y", "linear"), ("event", "logistic"), ("count", "poisson")]
)
def test_federated_fit_equals_that_of_one_owner(method, response, family):
    federated, expected = fit_both(f"{response} ~ x0 + x1 + arm", method=method, family=family)
    for name in ("estimate", "std_error", "sparse", "lasso"):
        gap = (getattr(federated, name) - getattr(expected, name)) / expected.std_error
        assert np.abs(gap).max() < 1e-4


@pytest.mark.parametrize("options", [{"tau": np.inf}, {"method": "sadl", "precision": "site"}])
def test_remedies_for_a_clipped_residual_work(options):
    table = TABLE.assign(y=TABLE.y + 12 * (ROW == 6))
    with pytest.raises(distreg.InputError, match=r"would clip.*tau=inf.*'sadl'.*federated=False"):
        fit_both("y ~ x0 + x1", table)
    federated, expected = fit_both("y ~ x0 + x1", table, **options)
    assert_allclose(federated.estimate, expected.estimate, atol=1e-8)


def test_sadl_fits_a_gross_error_and_a_wide_design():
    table = TABLE.assign(y=TABLE.y.mask(ROW == 6, -999))
    with pytest.raises(distreg.InputError, match=r"extreme value of 'y'.*'sadl'"):
        fit_both("y ~ x0 + x1", table)
    federated, expected = fit_both("y ~ x0 + x1", table, method="sadl", precision="site")
    assert federated.gross_errors == 1
    assert_allclose(federated.estimate, expected.estimate, atol=1e-8)
    data = distreg.simulate(50, 3, 200)
    with pytest.raises(distreg.InputError, match=r"products of 201 terms.*'sadl'"):
        distreg.fit(data.X, data.y, data.sites, federated=True)
    assert distreg.fit(
        data.X, data.y, data.sites, "sadl", precision="site", federated=True
    ).federated


def test_small_overlap_keeps_only_the_requested_covariance():
    federated, expected = fit_both("y ~ x0 + x1 + a + b", contrasts={"x0": 1, "x1": -1})
    assert federated.joint.tolist() == [1, 2] and len(expected.joint) == 5
    assert_allclose(federated.std_error, expected.std_error)
    assert federated.contrasts[0]["std_error"] == pytest.approx(expected.contrasts[0]["std_error"])
    for formula, options in [("y ~ a + b", {}), ("y ~ x0 + a + b", {"covariance": True})]:
        with pytest.raises(distreg.InputError, match="overlap in too few rows"):
            fit_both(formula, **options)


@pytest.mark.parametrize(
    ("formula", "columns", "options", "message"),
    [
        ("y ~ x0 + arm", {"arm": TABLE.arm.mask(ROW < 4, "secret")}, {}, "'arm' has levels of"),
        ("y ~ x0", {"y": 1.0 * (ROW < 4)}, {}, "too few rows of 'y'"),
        ("y ~ x0", {"w": np.where(ROW == 6, 1e6, 1)}, {"weights": "w"}, "one weight"),
        ("event ~ x0", {"event": TABLE.x0 > 0}, {"family": "logistic"}, "separate the response"),
        ("y ~ x0", {"x0": TABLE.x0.mask(ROW == 6)}, {}, "row 6, column 'x0' is empty"),
    ],
)
def test_refusal_names_its_cause(formula, columns, options, message):
    with pytest.raises(distreg.InputError, match=message) as refusal:
        fit_both(formula, TABLE.assign(**columns), **options)
    assert "secret" not in str(refusal.value)
