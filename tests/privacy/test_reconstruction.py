"""No reconstruction succeeds against a federated regression, and each does with min_count=1."""

import pytest

from tests.support import run_reconstructions

MIN_ERROR = 0.01  # a reconstruction with a smaller error is a disclosure
# For each reconstruction, the cause in the refusal, or None if the job sends less and goes on.
CAUSES = {
    "gross error": "extreme value of 'y'",
    "gross error, root with no rows": "extreme value of 'y'",
    "clipped row, global": "would clip",
    "clipped row, scdl": "would clip",
    "clipped row, scdl-all": "would clip",
    "wide design": "products of 101 terms",
    "indicator difference": "combination of 'a', 'b'",
    "indicator difference, logistic": "combination of 'a', 'b'",
    "indicator difference, Poisson": "combination of 'a', 'b'",
    "reference cell": "combination of 'intercept', 'a', 'b', 'ab'",
    "continuous twin": "combination of 'x1', 'twin'",
    "level with one row outside the root": "too few rows of 'a'",
    "absorbed level with one row outside the root": "1 level(s) of 'a'",
    "extreme value": "extreme value of 'x1'",
    "extreme value, sadl": "extreme value of 'x1'",
    "large residual": "one residual",
    "tiny rate": "sum of reciprocals",
    "fold": "in a fold",
    "indicator overlap": None,
    "excluded row, sadl": None,
    "site test": None,
    "overshoot, Poisson": "one residual",  # which comes after the steps
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    outcomes = run_reconstructions("reconstructions.py", tmp_path_factory.mktemp("reconstructions"))
    assert outcomes.keys() == CAUSES.keys()
    return outcomes


@pytest.mark.parametrize(("name", "cause"), CAUSES.items(), ids=list(CAUSES))
def test_reconstruction_fails_even_from_the_sums_before_a_refusal(outcomes, name, cause):
    protected, _ = outcomes[name]
    assert protected["error"] > MIN_ERROR
    assert cause in protected["refusal"] if cause else protected["refusal"] is None


@pytest.mark.parametrize("name", CAUSES)
def test_reconstruction_succeeds_with_the_checks_off(outcomes, name):
    _, control = outcomes[name]
    assert control["error"] < MIN_ERROR
