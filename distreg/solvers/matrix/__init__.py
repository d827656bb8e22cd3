"""Passes over rows in standard units. This package alone knows how the columns are stored.

`dense` takes arrays of any numeric type, and `sparse` the indicators of factors and sparse
matrices. `tiles` has what can be done with a `lean_tile` of either.
"""

from typing import Any

import numpy as np

from distreg.arrays import Floats
from distreg.solvers.matrix.dense import Matrix, add_site_totals
from distreg.solvers.matrix.sparse import SparseMatrix

__all__ = ["Matrix", "add_site_totals", "matrix_of"]


def matrix_of(x: Any, start: int, stop: int, mean: Floats, scaling: Floats) -> Matrix:
    """Return rows `start:stop` of `[1, x - mean] * scaling`, for an array or `SparseRows`."""
    kind = Matrix if isinstance(x, np.ndarray) else SparseMatrix
    return kind(x, start, stop, mean, scaling)
