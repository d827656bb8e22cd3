"""A matrix with few nonzero cells in each row: CSR when large, and dense when that is quicker."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from distreg.arrays import Floats, Indices

RowMatrix = Any  # an ndarray or a csr_array

NARROW = 128  # up to this width, building a sparse matrix costs more than it saves
CROWDED = 0.08  # from this share of nonzero cells, BLAS beats a sparse product


def compact(rows: Floats) -> RowMatrix:
    return rows if rows.shape[1] <= NARROW else sparse.csr_array(rows)


def dense(rows: RowMatrix) -> Floats:
    return rows.toarray() if sparse.issparse(rows) else rows


def for_products(rows: RowMatrix) -> RowMatrix:
    return dense(rows) if rows.size > CROWDED * rows.shape[0] * rows.shape[1] else rows


def stacked(parts: Sequence[RowMatrix]) -> RowMatrix:
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.vstack(parts)


def scaled(rows: RowMatrix, factors: Floats) -> RowMatrix:
    """Multiply each row by its factor."""
    if not sparse.issparse(rows):
        return rows * factors[:, None]
    values = rows.data * np.repeat(factors, np.diff(rows.indptr))
    return sparse.csr_array((values, rows.indices, rows.indptr), shape=rows.shape)


def plus_columns(rows: RowMatrix, columns: Indices, values: Floats) -> RowMatrix:
    if not sparse.issparse(rows):
        total = rows.copy()
        total[:, columns] += values
        return total
    cells = values.ravel(), np.tile(columns, len(values)), len(columns) * np.arange(len(values) + 1)
    return rows + sparse.csr_array(cells, shape=rows.shape)


def with_own_column(rows: RowMatrix) -> RowMatrix:
    """Replace the first row by a 1 in a new last column."""
    if sparse.issparse(rows):
        return sparse.block_array([[None, np.ones((1, 1))], [rows[1:], None]], format="csr")
    wider = np.zeros((len(rows), rows.shape[1] + 1))
    wider[1:, :-1], wider[0, -1] = rows[1:], 1
    return wider


def diagonal_with(diagonal: Floats, places: Indices, rows: Floats) -> RowMatrix:
    """A diagonal matrix with some rows replaced."""
    if len(diagonal) <= NARROW:
        matrix = np.diag(diagonal)
        matrix[places] = rows
        return matrix
    others, (row, column) = np.delete(np.arange(len(diagonal)), places), rows.nonzero()
    cells = np.append(others, places[row]), np.append(others, column)
    values = np.append(diagonal[others], rows[row, column])
    return sparse.csr_array((values, cells), shape=(len(diagonal),) * 2)
