"""The Poisson loss, for counts and rates. With sandwich variances it needs only the right mean."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from distreg.arrays import Floats
from distreg.regression.losses.likelihood import Likelihood
from distreg.solvers.compiled import kernel

LARGEST_ETA = 100.0  # a trial step beyond it is refused all the same, and nothing overflows


@dataclass(frozen=True)
class Poisson(Likelihood):
    max_response: ClassVar[float] = math.inf

    def link(self, mean: float) -> float:
        return math.log(mean) if mean > 0 else -LARGEST_ETA

    def score(self, y: Floats, eta: Floats) -> Floats:
        return y - self.curvature(y, eta, 0.0)

    def curvature(self, y: Floats, eta: Floats, damping: float) -> Floats:
        return np.exp(np.minimum(eta, LARGEST_ETA))

    def compute_deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * (special.xlogy(y, y) - y * eta - self.score(y, eta))

    def with_leverage(self, y: Floats, leverage: Floats) -> tuple[Floats, Floats]:
        return y + leverage / 2, np.ones(len(y))

    def row_terms(self, y: Floats, eta: Floats, move: Floats, out: Floats) -> None:
        _row_terms(y, eta, move, out)


LOSS = Poisson()


@kernel
def _row_terms(y: Floats, eta: Floats, move: Floats, out: Floats) -> None:
    for i in range(len(y)):
        mean = math.exp(min(eta[i], LARGEST_ETA))
        if abs(move[i]) < 1:  # where a difference of two means would have no digits
            growth = -mean * math.expm1(-move[i])
        else:
            growth = mean - math.exp(min(eta[i] - move[i], LARGEST_ETA))
        out[0, i], out[1, i] = y[i] - mean, mean
        out[2, i], out[3, i] = mean - y[i] * eta[i], growth - y[i] * move[i]
