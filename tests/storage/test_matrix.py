"""Each pass over sparse rows, against the same sums on the plain standardised matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from distreg.solvers.matrix import matrix_of, tiles
from distreg.solvers.products import gram_of
from distreg.solvers.sparse_rows import SparseRows


def close(found, expected):
    assert_allclose(found, expected, atol=1e-9 * (1 + abs(expected).max()))


@pytest.fixture(params=range(4))
def case(request):
    rng = np.random.default_rng(request.param)
    x = rng.normal(size=(400, 12)) * (rng.random((400, 12)) < 0.2)
    full = [2, 7][: request.param % 3]
    x[:, full] = 1e9 + rng.normal(size=(400, len(full)))
    mean, scaling = x.mean(axis=0), np.append(request.param % 2, rng.uniform(0.5, 2, 12))
    scaling[4] = 0
    rows = SparseRows.of(sparse.csr_array(x))
    assert list(rows.places) == full and np.array_equal(rows[:], x)
    plain = np.c_[np.ones(400), x - mean][50:350]
    return rng, matrix_of(rows, 50, 350, mean, scaling), plain, plain * scaling


def test_passes(case):
    rng, matrix, gaps, plain = case
    coef, (weights, marks) = rng.normal(size=13), rng.random((2, 300))
    close(matrix.times(coef), plain @ coef)
    close(matrix.correlate(marks), marks @ plain)
    powers = [weights @ gaps**power for power in (1, 2, 3, 4)]
    close(matrix.power_sums(weights, marks), np.array([*powers, marks @ gaps])[:, 1:])
    site, found = rng.choice([0, 1, 3], 300).astype(np.int32), np.zeros((4, 3, 13))
    matrix.add_site_sums(site, marks, weights, found)
    terms = np.stack([marks * gaps.T, (marks * gaps.T) ** 2, weights * gaps.T**2])
    close(found[:, :, 1:], np.moveaxis(terms @ np.eye(4)[site], 2, 0)[:, :, 1:])


@pytest.mark.parametrize("columns", [None, np.array([0, 3, 5]), np.array([8, 1, 4, 1])])
def test_lean_tiles(case, columns):
    rng, matrix, _, plain = case
    factors, extra = rng.random((2, 300))
    plain = plain[:, slice(None) if columns is None else columns]
    tile, array = matrix.lean_tile(factors, columns), plain * factors[:, None]
    right, some = rng.normal(size=(array.shape[1], 5)), np.array([0, 2])
    close(matrix.tile(factors, columns), array)
    close(tile @ right, array @ right)
    close(extra @ tile, extra @ array)
    close(sparse.csr_array(right.T) @ tile.T, right.T @ array.T)
    close(tile.T @ tile[:, some], array.T @ array[:, some])
    close(gram_of([tile, tile * extra[:, None]], array.shape[1]), array.T * (1 + extra**2) @ array)
    close(tiles.column_squares(tile), np.sum(array**2, axis=0))
    close(tiles.row_squares(tile, right), np.sum((array @ right) ** 2, axis=1))
    along = array @ right
    powers = [np.sum(along**2, axis=0), np.sum(along**3, axis=0), extra @ along**4]
    close(tiles.power_sums_along(tile, right.T, extra), np.array(powers))
    close(tiles.with_column(tile, extra).toarray(), np.c_[array, extra])
    if columns is None:
        kept = np.round(factors)
        found = tiles.clipped(matrix.lean_tile(kept), 0.7).toarray()
        close(found, (plain * kept[:, None]).clip(-0.7, 0.7))
