"""How a block's "X" is stored: as float64, in a smaller type, or as a CSR matrix of SciPy."""

from typing import Any

import numpy as np

from distreg.arrays import Floats, Indices, Mask
from distreg.errors import InputError

# Each further type of array costs a compilation, which only large ones repay.
LARGE_CELLS = 1 << 22
SMALL_TYPES = tuple(map(np.dtype, ("int8", "float32", "uint8", "int16", "int32")))


def is_sparse(matrix: Any) -> bool:
    return hasattr(type(matrix), "tocsr")


def as_csr(matrix: Any) -> Any:
    """Return a sparse matrix as float64 CSR with each cell once, and the caller's unchanged."""
    from scipy import sparse

    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise InputError(f"A sparse X must be a matrix of real numbers, not {matrix.dtype}.")
    csr = sparse.csr_array(matrix)
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()  # in the matrix's own type, in which True + True is True
    return csr.astype(np.float64, copy=False)


def contiguous(array: Any) -> Any:
    """Return an array in the order nearest to its own. Only a matrix may keep a small type."""
    if is_sparse(array):
        return array
    kind = array.dtype if array.ndim == 2 and array.dtype in SMALL_TYPES else np.float64
    is_contiguous = array.flags.c_contiguous or array.flags.f_contiguous
    return array.astype(kind, order="K", copy=not is_contiguous)


def narrowed(matrix: Any) -> Any:
    """Return a matrix as int8 or float32, if that changes no cell."""
    with np.errstate(all="ignore"):
        for kind in () if is_sparse(matrix) else SMALL_TYPES[:2]:
            if np.array_equal(matrix[:1].astype(kind), matrix[:1], equal_nan=kind.kind == "f"):
                small = matrix.astype(kind)
                if np.array_equal(small, matrix, equal_nan=kind.kind == "f"):
                    return small
    return matrix


def size_of(array: Any) -> int:
    parts = (array.data, array.indices, array.indptr) if is_sparse(array) else (array,)
    return sum(part.nbytes for part in parts)


def as_table(values: Any) -> Any:
    return values[:, None] if values.ndim == 1 else values


def dense_part(
    values: Any, rows: slice | Indices, columns: slice | Indices = slice(None)
) -> Floats:
    part = as_table(values)[rows][:, columns]
    return part.toarray() if is_sparse(part) else part.astype(np.float64, copy=False)


def cells_where(test: np.ufunc, values: Any) -> tuple[Indices, Indices]:
    """Return the rows and columns of the cells that pass a test, which 0 must fail."""
    if not is_sparse(values):
        found = test(as_table(values)) if values.dtype.kind == "f" else np.zeros((0, 0))
        return np.nonzero(found if found.any() else np.zeros((0, 0)))  # type: ignore[return-value]
    cells = np.flatnonzero(test(values.data))
    return np.searchsorted(values.indptr, cells, side="right") - 1, values.indices[cells]


def with_missing(matrix: Any, rows: Mask) -> Any:
    """Make some rows missing. An array, which must be of floats, is changed in place."""
    if not is_sparse(matrix):
        matrix[rows] = np.nan
        return matrix
    cells = np.flatnonzero(rows), np.zeros(np.count_nonzero(rows), np.intp)
    return matrix + type(matrix)((np.full(len(cells[0]), np.nan), cells), matrix.shape)
