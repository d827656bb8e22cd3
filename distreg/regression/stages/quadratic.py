"""The surrogate of method `global`: a quadratic with the pooled Gram matrix.

It lies above a loss whose curvature is at most 1, so every round descends. Where the loss is far
flatter, the sites sum the working set's Hessian anew each round. A smooth loss has no such bound,
so it takes damped Newton steps, with a Hessian that is kept while it serves.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from distreg.arrays import Floats
from distreg.regression.sample.gram import Curvature, Gram, PartialGram, WholeGram
from distreg.regression.sample.loss import SETTLED, Point
from distreg.regression.sample.sample import Sample
from distreg.regression.stages.newton import SLOW
from distreg.solvers.gram_lasso import lasso, working_set

FIRST_SET = 100
MOST_SECANT_STEPS = 50  # what they leave is done in later rounds
# Damping halves with each step that was too short. After twenty, some flat row has a leverage that
# the Gram matrix must not count, so it counts less after each step that holds.
CRAWLING = 2e-6
EXACT = 1e-9  # of a standard error; it costs no more than a rough solution, and spares a round


class QuadraticSurrogate:
    first_damping = 1.0

    def __init__(self, sample: Sample, gram: Gram) -> None:
        self.sample, self.gram = sample, gram
        self._hessian, self._violation = PartialGram(sample), 0.0
        self._flat_weight, self._has_failed = 1.0, False

    def with_final_noise(self, point: Point) -> Point:
        """Solve for the noise level on the quadratic alone, which takes no pass over the rows."""
        sample, gram = self.sample, self.gram
        if not isinstance(gram, WholeGram) or point.loss.has_own_curvature(point, sample):
            return point

        coef, gradient, square = point.coef.copy(), point.gradient.copy(), point.noise**2
        loadings, exact = sample.penalty(sample.chance_correlation), point.tolerance(sample, EXACT)
        # Flat rows are outside the quadratic, so with any it is trusted less far.
        least = square - point.curved_square * (0.5 if point.flat_share else 1 - 1e-12)

        def square_after(guess: float) -> float:
            lasso(gram.matrix, gradient, coef, loadings * math.sqrt(guess), exact)
            return max(square - float((point.coef - coef) @ (point.gradient + gradient)), least)

        fall = square - _fixed_point(square_after, square)
        return replace(point, curved_square=max(point.curved_square - fall, 0))

    def learn(self, point: Point, trial: Point, promised: float) -> bool:
        self._has_failed = trial.rise - float(point.gradient @ (trial.coef - point.coef)) > promised
        return False

    def minimise(self, point: Point, penalty: Floats, damping: float, enough: float) -> Floats:
        sample, gram, stiffness = self.sample, self.gram, 1.0
        violations = point.compute_kkt_residuals(penalty)
        if point.loss.is_smooth:
            gram, stiffness = self._recent_hessian(point, violations.max()), 1 + damping**2 / 4
        elif point.loss.has_own_curvature(point, sample):
            gram = PartialGram(sample, Curvature(point.coef, point.loss, min(damping, 1)))
        elif point.flat_share and (damping < CRAWLING or self._flat_weight < 1):
            factor = 8 if self._has_failed else 1 / 4
            self._flat_weight = min(max(factor * self._flat_weight, 1e-10), 1.0)
            gram = PartialGram(sample, Curvature(point.coef, point.loss, self._flat_weight))
        columns = np.arange(sample.width)
        if isinstance(gram, PartialGram):
            columns = working_set(violations, point.coef, penalty, enough, FIRST_SET)
        coef, moved = np.zeros(sample.width), point.coef[columns]
        exact = point.tolerance(sample, EXACT)
        model = gram.block(columns) if stiffness == 1 else stiffness * gram.block(columns)
        lasso(model, point.gradient[columns], moved, penalty[columns], exact, point.gradient_unit)
        coef[columns] = moved
        return coef

    def _recent_hessian(self, point: Point, violation: float) -> Gram:
        if violation > SLOW * self._violation:
            self._hessian = PartialGram(self.sample, Curvature(point.coef, point.loss))
        self._violation = violation
        return self._hessian


def _fixed_point(function: Callable[[float], float], value: float) -> float:
    """Iterate with secant steps, which are exact while the lasso's support stays the same."""
    outcome, slope = function(value), 0.0
    for _ in range(MOST_SECANT_STEPS):
        if abs(outcome - value) <= SETTLED / 10 * value:
            break
        guess = max((outcome - slope * value) / (1 - slope), outcome / 2)
        before, outcome = outcome, function(guess)
        slope, value = min(max((outcome - before) / (guess - value), 0), 0.9), guess
    return outcome
