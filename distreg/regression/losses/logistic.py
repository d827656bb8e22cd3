"""The logistic loss, for a response between 0 and 1."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from distreg.arrays import Floats
from distreg.regression.losses.likelihood import Likelihood
from distreg.solvers.compiled import kernel


@dataclass(frozen=True)
class Logistic(Likelihood):
    max_response: ClassVar[float] = 1.0

    def link(self, mean: float) -> float:
        return float(special.logit(min(max(mean, 1e-15), 1 - 1e-15)))

    def score(self, y: Floats, eta: Floats) -> Floats:
        return y - special.expit(eta)

    def curvature(self, y: Floats, eta: Floats, damping: float) -> Floats:
        odds = np.exp(-np.abs(eta))
        return odds / (1 + odds) ** 2

    def compute_deviance(self, y: Floats, eta: Floats) -> Floats:
        return 2 * (np.logaddexp(0, eta) - y * eta - special.entr(y) - special.entr(1 - y))

    def with_leverage(self, y: Floats, leverage: Floats) -> tuple[Floats, Floats]:
        return (y + leverage / 2) / (1 + leverage), 1 + leverage

    def row_terms(self, y: Floats, eta: Floats, move: Floats, out: Floats) -> None:
        _row_terms(y, eta, move, out)


LOSS = Logistic()


@kernel
def _row_terms(y: Floats, eta: Floats, move: Floats, out: Floats) -> None:
    for i in range(len(y)):
        odds = math.exp(-abs(eta[i]))
        mean = (1.0 if eta[i] > 0 else odds) / (1 + odds)
        softplus = max(eta[i], 0.0) + math.log1p(odds)
        if abs(move[i]) < 1:  # where a difference of two losses would have no digits
            growth = -math.log1p(mean * math.expm1(-move[i]))
        else:
            before = eta[i] - move[i]
            growth = softplus - max(before, 0.0) - math.log1p(math.exp(-abs(before)))
        out[0, i], out[1, i] = y[i] - mean, odds / (1 + odds) ** 2
        out[2, i], out[3, i] = softplus - y[i] * eta[i], growth - y[i] * move[i]
