"""No rank of a federated curve reconstructs another's row, although it does without the check."""

import pytest

from tests.support import run_reconstructions

MIN_ERROR = 0.01  # a reconstruction with a smaller error counts as a disclosure
FITTED = [
    *(f"lone {value}" for value in ("response", "status", "weight", "time", "entry")),
    "result less own rows",
    "sparse pairs",
    "sparse pairs of statuses",
    "row beside a cluster",
    "extreme x",
    *(f"average {model}" for model in ("isotonic", "current_status", "grenander", "hazard")),
]
REFUSED = {
    "lone row of a group": "merge small groups",
    "only pair": "leave cluster unset",
    "shared cluster": "make the labels unique",
}


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    return run_reconstructions("curve_reconstructions.py", tmp_path_factory.mktemp("curves"))


@pytest.mark.parametrize("case", FITTED)
def test_the_curve_is_fitted_and_the_reconstruction_fails(errors, case):
    assert errors[case]["protected"] > MIN_ERROR


@pytest.mark.parametrize("case", REFUSED)
def test_the_curve_is_refused_with_a_remedy(errors, case):
    assert REFUSED[case] in errors[case]["protected"]


@pytest.mark.parametrize("case", [*FITTED, *REFUSED])
def test_the_reconstruction_succeeds_with_the_check_off(errors, case):
    assert errors[case]["control"] < 1e-9
