"""Random tables under random combinations of keywords. `make sweep` runs many more cases."""

import pytest
from hypothesis import event, given
from hypothesis import strategies as st

from distreg.regression.families import FAMILIES
from tests.sweep import properties
from tests.sweep.strategies import (
    CURVE_ESTIMATORS,
    RESPONSES,
    TIMEOUT_SECONDS,
    configure_sweep,
    draw_cases,
    get_keyword_strategies,
)

REFERENCE_KEYWORDS = [
    "family",
    "weights",
    "weight_type",
    "offset",
    "cluster",
    "site_effects",
    "absorb",
    "drop_incomplete",
    "lam",
    "targets",
]

pytestmark = pytest.mark.timeout(TIMEOUT_SECONDS)


def test_every_family_estimator_and_keyword_has_a_strategy():
    assert RESPONSES.keys() == FAMILIES.keys()
    assert all(map(get_keyword_strategies, ["fit", *CURVE_ESTIMATORS]))


@configure_sweep(0.55)
@given(draw_cases(["fit"]), st.sampled_from(properties.INVARIANCES))
def test_regression_is_invariant(case, check):
    event("refused" if properties.check_invariance(case, check) is None else "fitted")


@configure_sweep(0.25)
@given(draw_cases(CURVE_ESTIMATORS), st.sampled_from(properties.INVARIANCES[:6]))
def test_curve_is_invariant(case, check):
    event("refused" if properties.check_invariance(case, check) is None else "fitted")


@configure_sweep(0.1)
@given(
    draw_cases(["fit"], [1500], REFERENCE_KEYWORDS).filter(
        lambda case: case.options.get("absorb") != ["family"]
    )
)
def test_regression_agrees_with_statsmodels(case):
    event("not compared" if properties.check_against_statsmodels(case) is None else "compared")
