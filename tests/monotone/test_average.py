import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.isotonic import IsotonicRegression

import distreg
from distreg import InputError


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x = rng.random(3000)
    return x, x + 0.2 * rng.normal(size=3000), np.arange(3000) % 6


def test_it_is_the_mean_of_the_sites_fits_with_students_interval(data):
    x, y, sites = data
    curve = distreg.isotonic(x, y, sites, "average", level=0.9, min_count=1)
    fits = [IsotonicRegression().fit(x[sites == s], y[sites == s]) for s in range(6)]
    t = np.linspace(0.2, 0.8, 9)
    direct = np.array([fit.predict(t) for fit in fits])
    inverse = np.array([np.interp(t, fit.y_thresholds_, fit.X_thresholds_) for fit in fits])
    assert_allclose(curve.predict(t), direct.mean(axis=0))
    assert_allclose(curve.interval(t), stats.ttest_1samp(direct, 0).confidence_interval(0.9))
    assert_allclose(curve.inverse(t), inverse.mean(axis=0))
    assert_allclose(
        curve.inverse_interval(t), stats.ttest_1samp(inverse, 0).confidence_interval(0.9)
    )


def test_sites_count_by_their_precision(data):
    x, y, _ = data
    curve = distreg.isotonic(x[:900], y[:900], np.arange(900) < 100, "average")
    assert_allclose(curve.shares, [0.8, 0.2])


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (lambda x: x > 0.5, "presumes that the sites are alike, but x ends at 0.49"),
        (lambda x: (x > 0.5) ^ (np.arange(3000) % 9 == 0), "differs from that at the other sites"),
        (lambda x: None, "needs at least 2 sites"),
        (lambda x: np.where(np.arange(3000), "big", "tiny"), "Site 'tiny' has 1 row"),
    ],
)
def test_unsuitable_sites_are_refused(data, split, message):
    x, y, _ = data
    with pytest.raises(InputError, match=message):
        distreg.isotonic(x, y, split(x), "average")


def test_densities_on_disjoint_ranges_are_refused(data):
    with pytest.raises(InputError, match="presumes that the sites are alike"):
        distreg.grenander(data[0], data[0] > 0.5, "average")


def test_a_site_with_no_weight_is_left_out(data):
    assert len(distreg.isotonic(*data, "average", weights=data[2] != 2).curves()) == 5


def test_a_site_that_cannot_be_fitted_is_named(data):
    x, _, sites = data
    with pytest.raises(InputError, match=r"Site '2' cannot be fitted.*No subject is at risk"):
        distreg.hazard(x, x < 0.5, x * (sites == 2), sites=sites, method="average", min_count=1)
