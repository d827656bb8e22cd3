"""Knots, means and standard deviations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from distreg import InputError
from distreg.data.formula import Formula
from distreg.data.formula.learning import learn
from distreg.data.memory import as_rows
from distreg.network import Network, recording
from tests.formula.trial import TRIAL, fit_least_squares, set_up, stack_columns

SAMPLERS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, 3, n),
    "years": lambda rng, n: rng.uniform(1990, 2020, n),
    "timestamps": lambda rng, n: 1.7e9 + rng.uniform(0, 60, n),
    "tiny and negative": lambda rng, n: -1e-200 * rng.exponential(size=n),
    "an outlier": lambda rng, n: np.append(rng.uniform(size=n - 1), 999999),
}
TIED_SAMPLERS = {
    "integers": lambda rng, n: rng.integers(18, 90, n),
    "one decimal": lambda rng, n: rng.normal(size=n).round(1),
    "logarithms of counts": lambda rng, n: np.log1p(rng.poisson(9, n)),
}


def learn_constants(term, x, min_count=5):
    rows = as_rows({"X": pd.DataFrame({"x": x, "y": 1.0})})
    expansion = learn(Network(alone=True), Formula.parse(f"y ~ {term}"), rows, {}, min_count)
    return next(iter(expansion.constants.values()))


@pytest.mark.parametrize("row_count", [100, 5000])
@pytest.mark.parametrize("kind", SAMPLERS)
def test_knots_are_near_the_quantiles(kind, row_count):
    x = SAMPLERS[kind](np.random.default_rng(1), row_count)
    fractions = [np.mean(x < knot) for knot in learn_constants("ns(x, df=4)", x)]
    assert_allclose(fractions, [0.05, 0.25, 0.5, 0.75, 0.95], atol=max(0.006, 11 / row_count))


@pytest.mark.parametrize("min_count", [1, 5, 50])
@pytest.mark.parametrize("kind", SAMPLERS | TIED_SAMPLERS)
def test_knots_are_within_the_range_and_equal_no_rare_value(kind, min_count):
    rng = np.random.default_rng(2)
    for row_count in (20, 60, 120, 240, 500):
        for term in ("bs(x, df=5)", "ns(x, df=3)"):
            x = (SAMPLERS | TIED_SAMPLERS)[kind](rng, row_count)
            knots = learn_constants(term, x, min_count)
            assert len(knots) == 4 and x.min() <= knots[0] and knots[-1] <= x.max()
            assert not any(0 < np.sum(x == knot) < min_count for knot in knots)


@pytest.mark.parametrize("term", ["bs(x, df=5)", "ns(x, df=4)"])
def test_a_shift_of_x_moves_the_curve_by_a_fraction_of_its_standard_error(term):
    rng = np.random.default_rng(3)
    for row_count, max_fraction in {60: 0.5, 240: 0.2, 500: 0.1}.items():
        table = pd.DataFrame({"x": rng.normal(size=row_count)})
        table["y"] = np.sin(table.x) + 0.3 * rng.normal(size=row_count)
        original, shifted = (
            fit_least_squares(f"y ~ {term}", frame, None).predict(frame, stage="estimate")
            for frame in (table, table.assign(x=table.x + 100))
        )
        assert np.std(shifted - original) < max_fraction * 0.3 * np.sqrt(6 / row_count)


@pytest.mark.parametrize("zero_fraction", [0.5, 0.8, 0.97])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_tie_takes_one_knot_and_the_others_spread_over_the_rest(zero_fraction, sign):
    rng = np.random.default_rng(4)
    x = np.where(rng.random(3000) < zero_fraction, 0, rng.uniform(0, 40, 3000))
    knots = np.sort(sign * np.array(learn_constants("ns(x, df=4)", sign * x)))
    assert knots[0] == 0
    assert_allclose(knots[1:], [2.5, 15, 27.5, 37.5], atol=5)


def test_a_large_min_count_does_not_merge_the_knots_with_a_tie():
    x = np.append(np.full(800, 0.3), np.random.default_rng(5).normal(size=200))
    assert len(learn_constants("ns(x, df=3)", x, min_count=200)) == 4


def test_a_column_of_few_values_gets_a_knot_at_each():
    with recording() as exchanges:
        knots = learn_constants("ns(x, df=4)", np.repeat([0, 1, 2.5, 10], [600, 100, 200, 100]))
    assert knots == [0, 1, 2.5, 10]
    assert len(exchanges) < 8


@pytest.mark.parametrize("counts", [[100, 0, 0], [60, 40, 0], [98, 1, 1]])
def test_a_spline_that_could_only_be_linear_is_refused(counts):
    with pytest.raises(InputError, match="too few that differ"):
        learn_constants("ns(x, df=3)", np.repeat([0, 1, 7.0], counts))


def test_a_natural_spline_is_linear_beyond_its_knots():
    job = set_up("cost ~ ns(age, df=3)")
    beyond = TRIAL.age > job.formula.constants["ns(age, df=3)"][-1]
    slopes = np.diff(stack_columns(job)[beyond], axis=0) / np.diff(TRIAL.age[beyond])[:, None]
    assert_allclose(slopes, np.tile(slopes[0], (len(slopes), 1)), rtol=1e-6)


@pytest.mark.parametrize("common", [0, 1, -37.25, np.pi])
def test_a_centre_does_not_depend_on_fewer_than_min_count_differing_rows(common):
    x = np.append(np.full(200, common), common + np.array([1e-9, 0.3, 8.1, -60, 2]))
    assert learn_constants("scale(x)", x[:-1]) == [common, 1]
    assert_allclose(learn_constants("scale(x)", x), [x.mean(), x.std(ddof=1)])


def test_a_table_of_fewer_than_min_count_rows_is_not_centred():
    assert learn_constants("scale(x)", np.arange(9.0), min_count=10) == [0, 1]


def test_constants_do_not_depend_on_the_sites_or_the_row_order():
    formula = "cost ~ bs(age, df=6) + ns(log(dose), df=3) + scale(visits)"
    expected = set_up(formula).formula.constants
    actual = set_up(formula, TRIAL[::-1], None).formula.constants
    for key, values in expected.items():
        assert_allclose(actual[key], values, rtol=1e-14)
