"""Cases that the long sweep generates too rarely for the quick one to cover."""

import pytest

import distreg
from tests.sweep import properties
from tests.sweep.strategies import TIMEOUT_SECONDS, Case

pytestmark = pytest.mark.timeout(TIMEOUT_SECONDS)


def make_case(seed, row_count, column_kinds, site_count, **options):
    options = {"family": "linear", "method": "global", **options}
    return Case("fit", seed, row_count, column_kinds, "normal", "real", site_count, options)


@pytest.mark.parametrize("keyword", ["lam", "nodewise", "threshold"])
def test_sites_with_fewer_rows_than_folds_fill_every_fold(keyword):
    case = make_case(17, 12, ("year",), 4, **{keyword: "cv"})
    assert properties.check_invariance(case, properties.check_file_storage) is not None


def test_cross_validation_converges_when_a_fold_leaves_a_column_constant():
    options = {"absorb": ["family"], "cluster": "family", "offset": "known", "weights": "w"}
    case = make_case(0, 120, ("year",), 1, lam="cv", nodewise=0.0, **options)
    fit = properties.run_case(case, case.make_table())
    assert not [note for note in fit.warnings if "has not converged" in note]


def test_a_site_precision_with_unidentified_columns_is_invariant():
    kinds = "inflated", "skewed", "rare", "year", "rare", "normal"
    options = {"family": "linear", "method": "scdl", "nodewise": 0.0, "precision": "site"}
    options |= {"by_site": ["arm"], "drop_incomplete": True, "reference": {"arm": "b"}}
    case = Case("fit", 43329, 40, kinds, "gross", "rounded", 4, options)
    assert properties.check_invariance(case, properties.check_sites) is not None


def test_no_row_is_a_gross_error_when_absorbed_effects_fit_the_others_exactly():
    options = {"X": "y ~ x0 + bs(t, df=4) + arm + dose", "absorb": ["ward", "shift"]}
    options |= {"categorical": ["dose"], "intercept": False, "unpenalized": ["arm"]}
    case = make_case(1, 12, ("normal",), 1, method="scdl-all", centre=0, **options)
    assert properties.run_case(case, case.make_table()).gross_errors == 0


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("family", "value"), [("logistic", 0), ("logistic", 1), ("poisson", 0)])
def test_a_constant_response_is_refused(family, value, intercept):
    X = [[index % 5 - 2.0] for index in range(20)]
    with pytest.raises(distreg.InputError, match="is constant"):
        distreg.fit(X, [value] * 20, family=family, intercept=intercept)
