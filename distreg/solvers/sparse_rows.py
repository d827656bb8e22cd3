"""Rows that are mostly zeros: the indicators of factors, or a sparse matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from distreg.arrays import Floats, Indices

CONVERTED_CELLS = 1 << 22


@dataclass(frozen=True)
class SparseRows:
    """Indexing gives dense rows.

    Columns that are mostly not zero are kept apart and dense. They can then be centred cell by
    cell, so that a large mean costs no digits; the others' means are small beside their spread.
    """

    cells: Any  # CSR, with an empty column 0 for the constant, and none of `dense`
    dense: Floats
    places: Indices  # of the dense columns, counted without the constant

    def __post_init__(self) -> None:
        self.dense.flags.writeable = False  # as all rows are, so that one compilation serves

    @classmethod
    def of(cls, matrix: Any) -> "SparseRows":
        rows, width = matrix.shape
        is_full = 2 * (np.ones(rows) @ pattern(matrix)) > rows
        places = np.flatnonzero(is_full)
        dense = matrix[:, places].toarray() if len(places) else np.empty((rows, 0))
        if len(places):
            matrix = with_values(matrix, np.where(is_full[matrix.indices], 0, matrix.data)).copy()
            matrix.eliminate_zeros()
        cells = sparse.csr_array(
            (matrix.data, matrix.indices + 1, matrix.indptr), (rows, width + 1)
        )
        return cls(cells, dense, places)

    @classmethod
    def of_terms(cls, dense: Floats, places: Indices, terms: Indices, width: int) -> "SparseRows":
        """`terms` gives each row's indicators that are 1, counted from 1.

        0 stands for none, and a negative number for an indicator that is missing.
        """
        is_set = terms != 0
        index = np.int32 if terms.size < 1 << 31 else np.int64
        starts = np.append(0, np.cumsum(is_set.sum(axis=1))).astype(index)
        chosen = terms[is_set]
        parts = np.where(chosen > 0, 1, np.nan), abs(chosen).astype(index), starts
        return cls(sparse.csr_array(parts, (len(terms), width + 1)), dense, places)

    @classmethod
    def joined(cls, parts: Sequence["SparseRows"]) -> "SparseRows":
        return cls.of(sparse.vstack([each.as_csr() for each in parts], format="csr"))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), self.cells.shape[1] - 1

    @property
    def size(self) -> int:
        return self.cells.nnz + self.dense.size

    def __getitem__(self, rows: int | slice | Indices) -> Floats:
        if isinstance(rows, int | np.integer):
            return self[rows : rows + 1][0]
        found = self.cells[rows][:, 1:].toarray()
        found[:, self.places] = self.dense[rows]
        return found

    def __matmul__(self, coef: Floats) -> Floats:
        return self.cells @ np.append(0, coef) + self.dense @ coef[self.places]

    def take(self, rows: slice | Indices) -> "SparseRows":
        return SparseRows(self.cells[rows], np.ascontiguousarray(self.dense[rows]), self.places)

    def moments(self) -> tuple[Floats, Floats]:
        """Return the columns' means and variances."""
        shares = np.full(len(self.dense), 1 / len(self.dense))
        mean = (shares @ self.cells)[1:]
        variance = (shares @ with_values(self.cells, self.cells.data**2))[1:] - mean**2
        mean[self.places], variance[self.places] = self.dense.mean(axis=0), self.dense.var(axis=0)
        return mean, variance

    def as_csr(self) -> Any:
        dense = sparse.csr_array(self.dense)
        moved = dense.data, self.places[dense.indices].astype(dense.indices.dtype), dense.indptr
        return self.cells[:, 1:] + sparse.csr_array(moved, self.shape)


def bits_times(x: Any, rows: slice, factors: np.ndarray) -> np.ndarray:
    """Multiply the rows' bits as float64 by whole numbers, modulo 2**64, in any storage."""
    if isinstance(x, SparseRows):
        cells = x.cells[rows]
        sums = with_values(cells, cells.data.view(np.uint64)) @ np.insert(factors, 0, 0)
        return sums + x.dense[rows].view(np.uint64) @ factors[x.places]
    pieces = np.array_split(x[rows], 1 + x[rows].size // CONVERTED_CELLS)
    return np.concatenate([np.asarray(each, float).view(np.uint64) @ factors for each in pieces])


def select_columns(x: Any, start: int, row_count: int, columns: Indices) -> Any:
    """Return some rows and columns of an array as an array, and of `SparseRows` as CSR."""
    rows = slice(start, start + row_count)
    return (x.take(rows).as_csr() if isinstance(x, SparseRows) else x[rows])[:, columns]


def row_range(matrix: Any, start: int, stop: int) -> Any:
    """Return some rows of a CSR matrix, without the scan that slicing takes."""
    if (start, stop) == (0, matrix.shape[0]):
        return matrix
    starts = matrix.indptr[start : stop + 1]
    cells = slice(starts[0], starts[-1])
    parts = matrix.data[cells], matrix.indices[cells], starts - starts[0]
    return sparse.csr_array(parts, (len(starts) - 1, matrix.shape[1]))


def with_values(matrix: Any, values: np.ndarray) -> Any:
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def pattern(matrix: Any) -> Any:
    return with_values(matrix, np.ones(matrix.nnz))
