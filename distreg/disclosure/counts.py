"""What tables of counts reveal: small groups of rows, and sums that one row dominates."""

import numpy as np

from distreg.arrays import Floats, Mask, is_small
from distreg.solvers.compiled import kernel

MAX_LATTICE_DIMENSION = 200  # beyond this, only differences of two columns are searched
RIDGE = 1e-6  # keeps the Gram matrix of dependent columns positive definite
LOVASZ_CONSTANT = 0.99
BINS_PER_OCTAVE, OCTAVE_RANGE = 2, 64
BIN_COUNT = 2 * OCTAVE_RANGE * BINS_PER_OCTAVE
# A value whose fourth power is this many times that of all others together is within 2% of the
# fourth root of the sum. It is the p% rule for magnitude tables, with p = 2.
DOMINANCE_RATIO = 12


def find_small_combinations(gram: Floats, min_count: int) -> Floats:
    """Return combinations of integer columns that are zero in all but fewer than `min_count` rows.

    An integer combination's sum of squares bounds its nonzero rows, so these are short vectors of
    the lattice with this `gram` matrix. They include differences of indicators, and every cell of
    an interaction.
    """
    columns, previous_count = np.flatnonzero(gram.diagonal()), -1
    while len(columns) != previous_count:
        # A combination's sum of squares is at least each of its columns' residual sum of squares.
        block = gram[np.ix_(columns, columns)] + RIDGE * np.eye(len(columns))
        previous_count = len(columns)
        columns = columns[np.linalg.inv(block).diagonal() * min_count > 1]
    block, identity = gram[np.ix_(columns, columns)], np.eye(len(gram))[columns]
    if len(columns) <= MAX_LATTICE_DIMENSION:
        basis = _reduce_lattice(np.linalg.cholesky(block + RIDGE * np.eye(len(block))).T)
        return basis[is_small(np.sum(basis @ block * basis, axis=1), min_count)] @ identity
    differences = block.diagonal() + block.diagonal()[:, None] - 2 * block
    first, second = np.nonzero(np.triu(is_small(differences, min_count)))
    _, unique = np.unique(second, return_index=True)  # a spanning set, not every pair
    return identity[first[unique]] - identity[second[unique]]


def _reduce_lattice(factor: np.ndarray) -> Floats:
    """Return the rows of an LLL-reduced basis, for a Gram matrix with this upper Cholesky factor.

    The algorithm is Lenstra, Lenstra and Lovász's (1982), with Givens rotations.
    """
    basis, k = np.eye(len(factor)), 1
    while k < len(factor):
        while len(large := np.flatnonzero(np.abs(factor[:k, k] / factor.diagonal()[:k]) > 0.501)):
            j = large[-1]
            step = np.rint(factor[j, k] / factor[j, j])
            factor[:, k] -= step * factor[:, j]
            basis[k] -= step * basis[j]
        above, below = factor[k - 1, k], factor[k, k]
        if above**2 + below**2 >= LOVASZ_CONSTANT * factor[k - 1, k - 1] ** 2:
            k += 1
            continue
        factor[:, [k - 1, k]], basis[[k - 1, k]] = factor[:, [k, k - 1]], basis[[k, k - 1]]
        rotation = np.array([[above, below], [-below, above]]) / np.hypot(above, below)
        factor[k - 1 : k + 1] = rotation @ factor[k - 1 : k + 1]
        k = max(k - 1, 1)
    return basis


def has_small_overlap(gram: Floats, min_count: int) -> bool:
    """Whether the 2 x 2 table of two indicators has a small cell. Column 0 is the constant."""
    first_only = gram[0][:, None] - gram
    neither = gram[0, 0] - gram[0] - first_only
    return bool(is_small(np.array([gram, first_only, neither]), min_count).any())


@kernel
def count_magnitudes(values: Floats) -> Floats:
    """Return, for each column, a histogram of the logarithms of its nonzero finite values."""
    counts = np.zeros((values.shape[1], BIN_COUNT))
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            value = values[row, column]
            if 0 < abs(value) < np.inf:
                # The binary exponent, read from the bits of an IEEE 754 double.
                bits = int(np.float64(abs(value) ** BINS_PER_OCTAVE).view(np.int64))
                exponent = (bits >> 52) - 1023
                counts[column, min(max(exponent + BIN_COUNT // 2, 0), BIN_COUNT - 1)] += 1
    return counts


def find_dominated(histograms: Floats, power: int, min_count: int) -> Mask:
    """Return the columns in whose sum of `power`s the few rows of the top bin dominate."""
    top_bins = BIN_COUNT - 1 - (histograms[:, ::-1] > 0).argmax(axis=1)
    top_counts = histograms[np.arange(len(histograms)), top_bins]
    octaves = (np.arange(BIN_COUNT) - top_bins[:, None]).clip(max=0) / BINS_PER_OCTAVE
    others = np.sum(histograms * 2 ** (power * octaves), axis=1) - top_counts
    return is_small(top_counts, min_count) & (top_counts > DOMINANCE_RATIO * others)
