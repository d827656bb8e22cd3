import numpy as np
import pandas as pd
import pytest
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import Lasso
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

import distreg
from distreg.sklearn import DebiasedHuberRegressor, MonotoneRegressor

TUNED_BY_SIZE = {
    f"check_sample_weight_equivalence_on_{form}_data": (
        "The automatic tau and lambda depend on the number of independent rows, which repeating "
        "rows raises and weighting them does not. With both fixed, the check passes."
    )
    for form in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore::distreg.DistregWarning")
@pytest.mark.parametrize(
    ("estimator", "exceptions"),
    [
        (DebiasedHuberRegressor(), TUNED_BY_SIZE),
        (DebiasedHuberRegressor(tau=2.0, lam=0.05), {}),
        (MonotoneRegressor(feature=0), {}),
    ],
    ids=["huber", "huber-fixed", "monotone"],
)
def test_scikit_learns_checks(estimator, exceptions):
    outcomes = check_estimator(estimator, expected_failed_checks=exceptions, on_skip=None)
    failed = {outcome["check_name"] for outcome in outcomes if outcome["status"] == "xfail"}
    assert failed == set(exceptions)
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.fixture(scope="module")
def data():
    return distreg.simulate(columns=8, nonzero=3)


@pytest.mark.parametrize("stage", ["lasso", "estimate", "sparse"])
def test_huber_equals_the_function(data, stage):
    X = pd.DataFrame(data.X, columns=list("abcdefgh"))
    model = DebiasedHuberRegressor(method="scdl", stage=stage).fit(X, data.y, sites=data.sites)
    fit = distreg.fit(X, data.y, data.sites, "scdl")
    assert model.result_.terms == fit.terms
    np.testing.assert_allclose(model.predict(X), fit.predict(X, stage=stage), atol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
def test_least_squares_equals_scikit_learns_lasso(data, intercept):
    X = StandardScaler().fit_transform(data.X)
    ours = DebiasedHuberRegressor(tau=np.inf, lam=0.1, fit_intercept=intercept).fit(X, data.y)
    theirs = Lasso(0.1, fit_intercept=intercept, tol=1e-12).fit(X, data.y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)


def test_sites_follow_the_folds_of_a_search(data):
    pipeline = make_pipeline(StandardScaler(), DebiasedHuberRegressor())
    search = GridSearchCV(pipeline, {"debiasedhuberregressor__lam": [0.05, 4.0]}, cv=3)
    search.fit(data.X, data.y, debiasedhuberregressor__sites=data.sites)
    assert search.best_params_ == {"debiasedhuberregressor__lam": 0.05}
    assert len(search.best_estimator_[-1].result_.sites) == 4


def test_monotone_equals_scikit_learns_isotonic(data):
    x = data.X[:, 0].round(1)
    theirs = IsotonicRegression().fit(x, data.y).predict(x)
    np.testing.assert_allclose(MonotoneRegressor().fit(x, data.y).predict(x), theirs)
    X = pd.DataFrame({"other": data.X[:, 1], "dose": x})
    model = MonotoneRegressor(feature=1).fit(X, data.y)
    np.testing.assert_allclose(model.predict(X), theirs)
    assert model.result_.columns["x"] == ["dose"]
    np.testing.assert_array_equal(model.predict_interval(X), model.result_.interval(x))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (MonotoneRegressor(), "8 columns; choose one"),
        (MonotoneRegressor(feature=8), "position of a column"),
        (DebiasedHuberRegressor(stage="best"), "stage must be"),
    ],
)
def test_bad_settings_are_named(data, estimator, message):
    with pytest.raises(distreg.InputError, match=message):
        estimator.fit(data.X, data.y)
