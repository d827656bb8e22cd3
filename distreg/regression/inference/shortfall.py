"""How far CR2 falls short when the rows of a cluster share an error.

CR2 is unbiased if the rows are independent. A fit takes up more of an error that they share: that
of a large cluster, or of any cluster if many columns vary by cluster. So each variance is raised by
the ratio of its true to its expected value, under one correlation that the residuals give.
"""

from typing import NamedTuple

import numpy as np

from distreg.arrays import Floats
from distreg.solvers.products import packed, unpacked

FITTED = 1e-4  # a smaller 1 - h may be the rounding of a Gram matrix in single precision


class Means(NamedTuple):
    """Each cluster's weighted sums, in the units of `leverage`."""

    weight: Floats
    score: Floats
    white: Floats  # of Z
    influence: Floats  # of each target's `a`

    def over_weight(self, values: Floats) -> Floats:
        return values / np.where(self.weight > 0, self.weight, np.inf)[:, None]

    def leverage(self) -> Floats:
        """That of each cluster's mean, as a column."""
        return self.over_weight(np.einsum("ij,ij->i", self.white, self.white)[:, None])

    def reduce(self) -> list[Floats]:
        weight, leverage, squares = self.weight, self.leverage()[:, 0], self.influence**2
        slack = 1 - leverage
        plain = self.score**2, weight * slack, (weight * slack) ** 2, (weight * leverage) ** 2
        sums = np.sum([*plain, weight * leverage * slack], axis=1)
        lent = (leverage * (slack > FITTED)) @ self.over_weight(squares)
        by_target = np.array([squares.sum(axis=0), slack @ squares, lent])
        return [sums, by_target, packed(self.white.T @ self.white)]


def shortfall(reduced: list[Floats], freedom: float) -> Floats:
    """Return each target's ratio, from the sum of `Means.reduce` over all clusters."""
    (squares, left, own, diagonal, spread), (true, kept, lent), crossed = reduced
    # A cluster's error reaches the others' residuals through the fit.
    passed = max(np.sum(unpacked(crossed) ** 2) - diagonal, 0)
    expected = kept.clip(min=0) + lent * passed / max(spread, 1e-300)
    # The rows' squares and the clusters' squared sums give the variances of the two errors.
    determinant = freedom * (own + passed) - left**2
    if left < FITTED or determinant <= FITTED * left**2:  # as with clusters of one row
        return np.ones(len(true))
    shared = np.clip((freedom * squares - left) / determinant, 0, (1 - FITTED) / left)
    single = (1 - shared * left) / freedom
    return np.maximum((single + shared * true) / (single + shared * expected), 1)
