"""Generated formulas, against least squares on patsy's matrix."""

import re

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

from distreg import InputError
from tests.formula.trial import fit_least_squares
from tests.support import ROOT

FORMULA_COUNT, ROW_COUNT = 200, 400
# Our spelling and patsy's. A basis is defined here, as its span without a constant differs.
FACTORS = {
    **{name: name for name in ("x", "z", "w", "a", "b", "flag", "C(k)", "k", "I(x ** 2)")},
    **{name: name for name in ("np.log(w)", "center(z)", "I(x * z - 1)", "np.maximum(x, z)")},
    "`dose (mg)`": "Q('dose (mg)')",
    "sqrt(`dose (mg)`)": "np.sqrt(Q('dose (mg)'))",
    "scale(w)": "scale(w, ddof=1)",
    "I(z > 0)": "I(1.0 * (z > 0))",
    "poly(z, 2)": "powers(z)",
    "bs(x, knots=[0], degree=1)": "hinge(x)",
}
RESPONSES = {"y": "y", "log(y)": "np.log(y)", "y - x": "I(y - x)"}
ABSORBED = {"g": "g", "g + b": "g + b", "g^b": "g:b", "k": "C(k)"}
# The reasons for a refusal: what the message says, and what docs/formulas.md does.
REASONS = {
    "with itself": "crossed with itself",
    "removes": "Removing a term that is absent",
    "no terms left": "An operand with no terms",
    "no predictor": "No predictor",
}


def make_table(rng):
    table = pd.DataFrame({name: rng.normal(size=ROW_COUNT) for name in "xz"})
    table["w"], table["dose (mg)"] = rng.uniform(1, 5, (2, ROW_COUNT))
    for name, levels in {"a": "pqr", "b": "uv", "g": "ABCD"}.items():
        table[name] = rng.choice(list(levels), ROW_COUNT).astype(object)
    table["flag"], table["k"] = rng.random(ROW_COUNT) < 0.5, rng.integers(1, 4, ROW_COUNT)
    return table.assign(y=20 + table.x * (table.a == "q") + table.w + rng.normal(size=ROW_COUNT))


def generate_terms(rng, depth):
    """Return a sum of terms in both spellings."""
    if depth == 0 or rng.random() < 0.15:
        return list(FACTORS.items())[rng.integers(len(FACTORS))]
    template = rng.choice(
        ["{} + {}", "({}):({})", "({}) * ({})", "({}) / ({})", "({} + {}) ** 2", "({}) - ({})"],
        p=[0.36, 0.22, 0.22, 0.08, 0.08, 0.04],
    )
    operands = generate_terms(rng, depth - 1), generate_terms(rng, depth - 1)
    return tuple(template.format(*spellings) for spellings in zip(*operands, strict=True))


def choose_pair(rng, spellings):
    return list(spellings.items())[rng.integers(len(spellings))]


def compute_expected(formula, table, knots):
    def make_linear_spline(x):
        """The piecewise linear functions that are 0 at the first knot."""
        return np.column_stack([x - knots[0], np.maximum(x, 0)])

    def make_powers(x):
        return np.column_stack([x - x.mean(), (x - x.mean()) ** 2])

    namespace = patsy.EvalEnvironment(
        [{"np": np, "hinge": make_linear_spline, "powers": make_powers}]
    )
    response, matrix = map(np.asarray, patsy.dmatrices(formula, table, namespace))
    return matrix @ np.linalg.lstsq(matrix, response[:, 0], rcond=1e-10)[0]


@pytest.mark.filterwarnings("ignore::distreg.DistregWarning")  # of aliased columns
def test_fitted_values_equal_patsys_or_the_refusal_is_documented():
    rng = np.random.default_rng(0)
    table, docs = make_table(rng), (ROOT / "docs" / "formulas.md").read_text(encoding="utf-8")
    refusal_count = 0
    for _ in range(FORMULA_COUNT):
        ours, theirs = map(
            " ~ ".join, zip(choose_pair(rng, RESPONSES), generate_terms(rng, 2), strict=True)
        )
        if (draw := rng.random()) < 0.2:
            ours, theirs = f"{ours} - 1", f"{theirs} - 1"
        elif draw < 0.4:
            absorbed, dummies = choose_pair(rng, ABSORBED)
            ours, theirs = f"{ours} | {absorbed}", f"{theirs} + {dummies}"
        try:
            fit = fit_least_squares(ours, table, None)
        except InputError as error:
            reason = re.search("|".join(REASONS), str(error))
            assert reason and REASONS[reason[0]] in docs, (ours, error)
            refusal_count += 1
            continue
        knots = fit.formula["constants"].get("bs(x, knots=[0], degree=1)")
        expected = compute_expected(theirs, table, knots)
        # With aliased columns there are no debiased estimates. At lam=0 the lasso is least squares.
        stage = "lasso" if np.isnan(fit.estimate).any() else "estimate"
        assert_allclose(fit.predict(table, stage=stage), expected, 0, 1e-8, err_msg=ours)
    assert refusal_count < FORMULA_COUNT / 4
