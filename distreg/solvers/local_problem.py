"""An l1-penalised loss on one matrix, with the extra terms of a centre's surrogate.

It minimises, over `coef`,

    sum(weights * loss(y, matrix @ coef)) + sum(penalty * abs(coef))
        + shift @ coef + sum(proximal * (coef - start)**2) / 2
        + sum((bends @ (coef - start))**2) / 2.

An outer loop picks a working set from the full gradient. On it, each step solves the lasso on a
local quadratic model and then searches exactly along the way there.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.solvers.gram_lasso import kkt_residuals, lasso, penalty_change, working_set
from distreg.solvers.iteration_limits import IterativeSolver, report_limit
from distreg.solvers.matrix import Matrix

MOST_SETS = 200
MOST_STEPS = 200
FIRST_SET = 30


class RowLoss(Protocol):
    """A convex loss of each row's response `y` and linear predictor `eta`."""

    def score(self, y: Floats, eta: Floats) -> Floats:
        """Return minus the derivative in eta."""

    def curvature(self, y: Floats, eta: Floats, damping: float) -> Floats:
        """Weigh rows for a quadratic model: Newton's at damping 0, and a safe one at 1."""


@dataclass(frozen=True)
class LocalProblem:
    matrix: Matrix
    y: Floats
    weights: Floats  # sum to 1
    loss: RowLoss
    penalty: Floats
    start: Floats
    shift: Floats
    proximal: Floats
    bends: Floats  # a row for each direction of added curvature
    offset: Floats | float = 0.0

    def pull(self, coef: Floats) -> Floats:
        """The gradient of the surrogate's extra terms."""
        moved = coef - self.start
        return self.shift + self.proximal * moved + (self.bends @ moved) @ self.bends

    def gradient(self, coef: Floats, eta: Floats) -> Floats:
        scores = self.weights * self.loss.score(self.y, eta)
        return self.pull(coef) - self.matrix.correlate(scores)


def solve(
    problem: LocalProblem,
    gradient: Floats,
    *,
    absolute: float = 0.0,
    relative: float = 0.0,
    unit: float = 1.0,
) -> Floats:
    """Return the minimiser, given the gradient at the start.

    The KKT residual ends below `absolute`, or below `relative` times the scores' size. `unit` is
    the typical size of the loss's curvature.
    """
    coef = problem.start.copy()
    eta = problem.matrix.times(coef) + problem.offset
    for _ in range(MOST_SETS):
        size = float(problem.weights @ np.abs(problem.loss.score(problem.y, eta)))
        rounding = 1e-15 * unit * float(np.abs(coef).sum())
        tolerance = max(absolute, relative * size, rounding)
        violations = kkt_residuals(gradient, unit * coef, problem.penalty)
        if violations.max() <= tolerance:
            return coef
        columns = working_set(violations, coef, problem.penalty, tolerance, FIRST_SET)
        # While violators wait outside the set, a rough solution is enough to choose the next.
        enough = max(tolerance / 2, np.delete(violations, columns).max(initial=0) / 100)
        coef[columns], eta = _solve_on(problem, columns, coef, eta, enough, unit)
        gradient = problem.gradient(coef, eta)
    report_limit(IterativeSolver.LASSO)
    return coef


def _solve_on(
    problem: LocalProblem,
    columns: Indices,
    coef: Floats,
    eta: Floats,
    tolerance: float,
    unit: float,
) -> tuple[Floats, Floats]:
    y, loss = problem.y, problem.loss
    root, penalty = np.sqrt(problem.weights), problem.penalty[columns]
    pull, coef, bends = problem.pull(coef)[columns], coef[columns], problem.bends[:, columns]
    stiffness = np.diag(problem.proximal[columns]) + bends.T @ bends
    tile = problem.matrix.lean_tile(root, columns)
    gram = tile.T @ tile
    damping, last, slow_steps = 1.0, np.inf, 0
    for _ in range(MOST_STEPS):
        gradient = pull - (root * loss.score(y, eta)) @ tile
        violation = kkt_residuals(gradient, unit * coef, penalty).max()
        if violation <= tolerance:
            break
        slow_steps, last = slow_steps + (violation > last / 3), violation
        weights = loss.curvature(y, eta, damping)
        # The Gram matrix, scaled, is close to the Hessian unless the loss is flat on most rows.
        if slow_steps < 2:
            model = (problem.weights @ weights) * gram
        else:
            scaled = tile * np.sqrt(weights)[:, None]
            model = scaled.T @ scaled
        goal = coef.copy()
        lasso(
            model + stiffness, gradient, goal, penalty, max(tolerance / 2, violation / 1000), unit
        )
        step = goal - coef
        change, stiff = (tile @ step) / root, stiffness @ step
        drift = float(pull @ step) + penalty_change(penalty, coef, goal)
        length = _step_length(problem, eta, change, drift, float(stiff @ step))
        coef = goal if length == 1 else coef + length * step
        eta, pull = eta + length * change, pull + length * stiff
        damping = max(damping / 10, 1e-8) if length > 0.5 else min(damping * 3, 1.0)
    return coef, eta


def _step_length(
    problem: LocalProblem, eta: Floats, change: Floats, drift: float, bend: float
) -> float:
    """Find where in (0, 1] the objective stops falling, taking the penalty as its chord."""
    weighted = problem.weights * change

    def slope(length: float) -> float:
        scores = problem.loss.score(problem.y, eta + length * change)
        return drift + length * bend - float(weighted @ scores)

    # A whole step keeps the model's exact zeros, so it is taken even if somewhat too long.
    last = slope(1)
    if last <= 0 or (first := slope(0)) >= 0 or last <= -first / 3:
        return 1.0
    low, high = 0.0, 1.0
    while high - low > low / 20 and high > 1e-14:
        middle = (low + high) / 2
        low, high = (middle, high) if slope(middle) < 0 else (low, middle)
    return low
