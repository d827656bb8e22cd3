"""The independent columns of a Gram matrix, and its inverse."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

from distreg.arrays import Floats, Indices
from distreg.solvers.products import mirror

DEPENDENT = 1e-10  # a column with less residual variance than this repeats the others


@dataclass(frozen=True)
class Basis:
    """Independent columns of a Gram matrix that span them all."""

    kept: Indices
    factor: Floats  # upper Cholesky factor of the kept block
    null: Floats  # a row for each other column: a combination of columns that vanishes

    @classmethod
    def of(cls, gram: Floats) -> "Basis":
        factor, failed = lapack.dpotrf(gram.T) if len(gram) else (gram, False)
        if not failed and (factor.diagonal() ** 2 > DEPENDENT).all():
            return cls(np.arange(len(gram)), factor, np.empty((0, len(gram))))
        # Pivoting takes the largest column first; earlier ones should win a tie, not rounding.
        tilt = 1 + 0.1 / np.arange(1, len(gram) + 1)
        factor, order, rank, _ = lapack.dpstrf(gram * tilt * tilt[:, None], tol=DEPENDENT)
        order = order.astype(np.intp) - 1
        factor = np.triu(factor[:rank]) / tilt[order]
        null = np.zeros((len(gram) - rank, len(gram)))
        null[:, order[rank:]] = np.eye(len(null))
        null[:, order[:rank]] = -solve_triangular(factor[:, :rank], factor[:, rank:]).T
        return cls(order[:rank], factor[:, :rank], null)

    def inverse(self) -> Floats:
        return mirror(lapack.dpotri(self.factor)[0]) if len(self.kept) else self.factor

    def whitener(self) -> Floats:
        """Return the matrix that makes the kept columns orthonormal."""
        return lapack.dtrtri(self.factor)[0] if len(self.kept) else self.factor
