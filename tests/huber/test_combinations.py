"""Cross-validation beside other features, and the reporting of iteration limits."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

import distreg
from distreg.regression.sample import effects, gram
from distreg.regression.stages import selection


@pytest.fixture
def table():
    """y has slope 1 on a, heavy tails, and six gross errors."""
    rng, index = np.random.default_rng(0), np.arange(240)
    table = pd.DataFrame(rng.normal(size=(240, 3)), columns=list("abc"))
    table = table.assign(ward=rng.integers(8, size=240), year=rng.integers(5, size=240))
    y = np.where(index < 6, -999, table.a + 0.4 * rng.standard_t(2, 240))
    return table.assign(y=y, site=index % 2, household=index % 60)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "sadl", "lam": "cv"},
        {"method": "sadl", "tau": "validated"},
        {"method": "sadl", "nodewise": "cv"},
        {"method": "scdl", "nodewise": "cv", "precision": "site"},
    ],
    ids=str,
)
def test_cross_validation_at_a_site_keeps_clusters(table, options):
    fit = distreg.fit("y ~ a + b + c", sites="site", cluster="household", data=table[6:], **options)
    assert (fit.clusters, fit.estimate[1]) == (60, pytest.approx(1, abs=0.15))


@pytest.mark.parametrize("method", ["global", "scdl", "sadl"])
@pytest.mark.parametrize("cluster", [None, "household"])
def test_cross_validated_threshold_with_absorbed_effects(table, method, cluster):
    options = {"method": method, "cluster": cluster, "threshold": "cv"}
    fit = distreg.fit("y ~ a + b + c | ward", sites="site", data=table, **options)
    assert fit.sparse[1:] == pytest.approx([1, 0, 0], abs=0.15)


def test_a_constant_sparse_column_has_no_variance():
    """At each site, the site's own indicator is such a column."""
    rng = np.random.default_rng(0)
    X, sites = rng.normal(size=(450, 60)), np.arange(450) % 3
    y = rng.random(450) < special.expit(3 * X[:, 0] - 2)
    options = {"family": "logistic", "site_effects": True, "by_site": ["x1"]}
    options["weights"] = rng.lognormal(size=450)
    fit, expected = (distreg.fit(x, y, sites, **options) for x in (sparse.csr_array(X), X))
    estimates = [[record["estimate"] for record in each.by_site] for each in (fit, expected)]
    assert estimates[0] == pytest.approx(estimates[1], rel=1e-4, nan_ok=True)
    assert np.isfinite(estimates[0]).any()


@pytest.mark.parametrize(
    ("module", "limit", "formula", "options", "message"),
    [
        (effects, "MOST_STEPS", "y ~ a | ward + year", {"tau": np.inf}, "absorbed effects"),
        (selection, "MOST_EFFECT_FITS", "y ~ a | ward", {"tau": 0.3}, "absorbed effects"),
        (gram, "MOST_SETS", "y ~ a + b + c", {"nodewise": "cv", "targets": ["a"]}, "a lasso"),
    ],
)
def test_iteration_limits_reach_the_result(
    table, monkeypatch, module, limit, formula, options, message
):
    monkeypatch.setattr(module, limit, 1)
    monkeypatch.setattr("distreg.regression.stages.precision.WIDEST_UNASKED", 0)
    with pytest.warns(distreg.ConvergenceWarning, match=f"{message}.*iteration limit"):
        fit = distreg.fit(formula, data=table, **options)
    assert not fit.converged
    assert sum(message in warning for warning in fit.warnings) == 1
