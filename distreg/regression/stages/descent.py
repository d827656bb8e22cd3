"""Stage 1, the one loop of every method: the penalised fit of the paper's sections 2.1 and 3.1.

Each round the sites' gradients are summed, a penalised surrogate of the pooled loss is minimised,
and the minimiser is broadcast. The step stands only if the pooled objective falls; the surrogate
is damped more when it fails to, and less when it does well. The paper has neither safeguard, and
fixes its tuning values ahead; here they can follow the residuals in the same rounds.
"""

import logging
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from distreg.arrays import Floats, Mask
from distreg.regression.sample.loss import Loss, Point
from distreg.regression.sample.sample import Sample
from distreg.solvers.gram_lasso import penalty_change

MOST_ROUNDS = 3000
EXACT = 2e-6  # of a standard error
MOST_REVERSALS = 20  # of the tuning values; on few rows their rules can cycle for ever
DAMPING = 1e-6, 1e6

log = logging.getLogger("distreg")


class Surrogate(Protocol):
    first_damping: float

    def minimise(self, point: Point, penalty: Floats, damping: float, enough: float) -> Floats: ...

    def with_final_noise(self, point: Point) -> Point:
        """Return the point with the residuals' scale that the fit will have, as far as known."""

    def learn(self, point: Point, trial: Point, promised: float) -> bool:
        """Take note of a step; return whether the surrogate has corrected itself."""


@dataclass(frozen=True)
class Descent:
    point: Point
    lam: float
    converged: bool
    history: list[dict[str, float]]  # the start, then each round

    @property
    def rounds(self) -> int:
        return len(self.history) - 1

    def after(self, earlier: "Descent") -> "Descent":
        return replace(self, history=earlier.history + self.history[1:])


class _Swings:
    """Counts how often the tuning values have turned back."""

    def __init__(self) -> None:
        self.count = 0
        self._values: list[float] = []
        self._rising: dict[int, bool] = {}

    def note(self, values: list[float]) -> None:
        moves = enumerate(zip(self._values, values, strict=False))
        rising = {place: new > old for place, (old, new) in moves if new != old}
        self.count += any(self._rising.get(place, up) != up for place, up in rising.items())
        self._values, self._rising = values, self._rising | rising


def descend(
    sample: Sample,
    surrogate: Surrogate,
    point: Point,
    loss: Loss,
    given_lam: float | None,
    *,
    rounds: int | None = None,
    accuracy: float = EXACT,
    within: Mask | None = None,
) -> Descent:
    """Go on from `point` until the pooled KKT conditions hold, moving only columns `within`.

    With no `given_lam`, lambda is the noise times the correlation that chance gives.
    It takes one round at least, so a rough `accuracy` does not let the start through unimproved.
    """
    damping, lam = surrogate.first_damping, 0.0
    history: list[dict[str, float]] = []
    swings = _Swings()
    while True:
        if swings.count > MOST_REVERSALS:
            loss, given_lam = loss.held(), lam
        if given_lam is None:
            loss, expected = loss.retune(surrogate.with_final_noise(point), sample)
            lam = expected.settle(lam, sample.chance_correlation * expected.noise)
        else:
            loss, lam = loss.retune(point, sample)[0], given_lam
        swings.note([lam, *loss.tuning.values()])
        penalty = sample.penalty(lam)
        if within is not None:
            penalty[~within] = np.inf
        kkt = float(point.compute_kkt_residuals(penalty).max())
        enough = point.tolerance(sample, accuracy)
        objective = point.value + penalty_change(penalty, np.zeros(sample.width), point.coef)
        history.append({"objective": objective, "kkt": kkt, **point.loss.tuning, "lam": lam})
        if kkt <= enough and loss == point.loss and len(history) > 1:
            # An average over sites can leave traces where the optimum has zeros.
            proximal_step = point.gradient_unit * point.coef - point.gradient
            coef = np.where(np.abs(proximal_step) <= penalty, 0, point.coef)
            return Descent(replace(point, coef=coef), lam, True, history)
        if len(history) > (rounds or MOST_ROUNDS):
            return Descent(point, lam, False, history)
        if len(history) % 50 == 0:
            log.info("round %d: KKT residual %.1e, going to %.1e", len(history), kkt, enough)

        coef = surrogate.minimise(point, penalty, damping, point.tolerance(sample, EXACT / 4))
        trial = sample.evaluate(coef, loss, since=point)
        extra = penalty_change(penalty, point.coef, coef)
        fall, promised = -(trial.rise + extra), float(point.gradient @ (point.coef - coef)) - extra
        # A surrogate with the true curvature falls by half of what the gradient promises.
        if surrogate.learn(point, trial, promised):
            factor = 2.0 if fall < 0 else 1.0
        else:
            factor = 4 if fall < 0 else 2 if fall < promised / 4 else 0.5
        damping = min(max(damping * factor, DAMPING[0]), DAMPING[1])
        if fall >= 0 or kkt <= enough:
            point = trial
