"""The checks on tables of counts, against direct counts of the rows."""

from itertools import product

import numpy as np
import pytest

from distreg.disclosure import counts


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("coding", [0, 1], ids=["0 and 1", "1 and 2"])
def test_small_cell_of_an_interaction_is_found_among_other_indicators(seed, coding):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(5, 80, 4)
    sizes[rng.integers(4)] = rng.integers(1, 9)
    cell = np.repeat(np.arange(4), sizes)
    a, b = np.array(list(product([0, 1], repeat=2)))[cell].T + coding
    others = rng.random((len(cell), 4)) < rng.uniform(0.3, 0.7, 4)
    design = np.column_stack([np.ones(len(cell)), a, b, a * b, others])
    selected = design @ counts.find_small_combinations(design.T @ design, 5).T != 0
    expected = [cell == sizes.argmin()] * bool(sizes.min() < 5)
    np.testing.assert_array_equal(selected.T, np.reshape(expected, (-1, len(cell))))


def test_difference_of_two_indicators_is_found_among_many():
    design = np.random.default_rng(0).random((3000, 400)) < 0.3
    design[:, 7] = design[:, 300] ^ (np.arange(3000) < 4)
    (combination,) = counts.find_small_combinations(1.0 * design.T @ design, 5)
    assert np.flatnonzero(combination).tolist() == [7, 300]


@pytest.mark.parametrize("small_cell", range(5))
def test_each_cell_of_a_cross_table_counts_as_an_overlap(small_cell):
    sizes = np.where(np.arange(4) == small_cell, 4, 5)
    design = np.repeat([[1, 0, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1]], sizes, axis=0)
    assert counts.has_small_overlap(design.T @ design, 5) == (small_cell < 4)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_extreme_value_is_flagged_before_the_fourth_moment_gives_it_to_half_a_percent(unit):
    values = np.tile(np.random.default_rng(0).normal(size=(400, 1)), 60)
    values[0] = np.geomspace(1, 100, 60)
    is_dominated = counts.find_dominated(counts.count_magnitudes(values * unit), 4, 5)
    error = (values**4).sum(axis=0) ** 0.25 / np.abs(values).max(axis=0) - 1
    assert is_dominated[error < 0.005].all() and not is_dominated[error > 0.08].any()
    assert 10 < is_dominated.sum() < 50
