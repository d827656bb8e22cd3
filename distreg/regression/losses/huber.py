"""Huber's loss: the square of a residual up to tau, and its absolute value beyond."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from distreg.arrays import Floats
from distreg.regression.sample.loss import Point
from distreg.regression.sample.units import Units
from distreg.solvers.compiled import kernel

# The tuning-free rule never clips more than its own share, so a fit that clips half as much again
# has a tau from elsewhere, or one that has not settled.
HEAVY_CLIPPING = 1.5


def usual_clipping(units: Units) -> float:
    """The share z / N of the tuning-free rule, with z = log(N p)."""
    return min(math.log(units.size * (units.slopes + 1)) / units.size, 0.25)


@dataclass(frozen=True)
class Huber:
    tau: float = math.inf
    clipping: float = 0.0  # z / N, if tau follows the residuals by the tuning-free rule

    is_smooth: ClassVar[bool] = False
    max_response: ClassVar[float] = math.inf

    def link(self, mean: float) -> float:
        return mean

    def compute_deviance(self, y: Floats, eta: Floats) -> Floats:
        score = self.score(y, eta)
        return score * (2 * (y - eta) - score)

    def informative_rows(self, point: Point, units: Units) -> float:
        return units.size

    def with_leverage(self, y: Floats, leverage: Floats) -> tuple[Floats, Floats]:
        return y, np.ones(len(y))  # it has no such bias

    def score(self, y: Floats, eta: Floats) -> Floats:
        return (y - eta).clip(-self.tau, self.tau)

    def curvature(self, y: Floats, eta: Floats, damping: float) -> Floats:
        size, beyond = np.abs(y - eta), damping and damping * self.tau
        return np.divide(beyond, size, out=np.ones(len(size)), where=size > self.tau)

    def sums(
        self, y: Floats, eta: Floats, weights: Floats, move: Floats, before: "Huber"
    ) -> tuple[Floats, Floats]:
        return _sums(y, eta, weights, self.tau, move, before.tau)

    @property
    def tuning(self) -> dict[str, float]:
        return {"tau": self.tau}

    def held(self, **tuning: float) -> "Huber":
        return Huber(tuning.get("tau", self.tau))

    def retune(self, point: Point, units: Units) -> tuple["Huber", Point]:
        """Take a step towards the root of mean(min(r**2, tau**2)) / tau**2 = z / N.

        While few residuals are clipped, the step is exact as long as the same ones stay clipped.
        Where the equation has no root, tau falls until it reaches the rounding error of the fit.
        """
        if not self.clipping:
            return self, point
        share = self.clipping
        few = point.flat_share < share
        square = (
            point.curved_square / (share - point.flat_share) if few else 2 * point.scale**2 / share
        )
        target = max(math.sqrt(square), point.rounding / math.sqrt(share))
        tau = point.settle(point.loss.tuning["tau"], target)
        if few:
            point = replace(point, flat_square=point.flat_share * tau**2)
        return Huber(tau, share), point

    def for_share(self, share: float) -> "Huber":
        """The rule's tau grows as the root of the rows, as in the paper's section 3.1."""
        return Huber(self.tau * math.sqrt(share)) if self.clipping else self

    def for_site(self, units: Units) -> "Huber":
        return Huber(clipping=usual_clipping(units)) if self.clipping else self

    def has_own_curvature(self, point: Point, units: Units) -> bool:
        return point.flat_share > HEAVY_CLIPPING * usual_clipping(units)


@kernel
def _sums(
    y: Floats, eta: Floats, weights: Floats, tau: float, move: Floats, old_tau: float
) -> tuple[Floats, Floats]:
    scores = np.empty(len(y))
    loss = rise = inner = clipped = cube = curved = 0.0
    for i in range(len(y)):
        residual, weight = y[i] - eta[i], weights[i]
        score = min(max(residual, -tau), tau)
        scores[i] = weight * score
        loss += scores[i] * (residual - score / 2)
        inner += scores[i] * score if score == residual else 0.0
        curved += weight if score == residual else 0.0
        cube += scores[i] * score * score
        clipped += 0.0 if score == residual else weight
        # Row by row, and in this form, the rise stays accurate beside a huge outlier.
        before = residual + move[i]
        old, new = min(max(before, -old_tau), old_tau), min(max(residual, -old_tau), old_tau)
        rise += weight * ((new - old) * (before - (new + old) / 2) - new * move[i])
    outer = clipped * tau**2 if clipped else 0.0
    return scores, np.array([loss, rise, inner, outer, clipped, cube, curved])
