"""Stage 1 and the support that follows from it, by any method.

The paper chooses lambda by cross-validation. The default here is the scaled lasso's.
"""

import math
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from distreg.arrays import Indices
from distreg.regression.sample.absorb import follow_scores
from distreg.regression.sample.gram import Gram
from distreg.regression.sample.loss import Loss, Point
from distreg.regression.sample.sample import Sample
from distreg.regression.settings import Settings
from distreg.regression.stages.descent import Descent, Surrogate, descend
from distreg.regression.stages.full_fit import allows_full_fit, full_fit, misses_signal
from distreg.regression.stages.precision import Precision
from distreg.regression.stages.support import Support, independent, refit
from distreg.solvers.iteration_limits import IterativeSolver, report_limit

# A lambda that is taken from the refit's noise gets a margin, because a refit on chosen columns
# understates the noise. It replaces the old one only if it is well below, so that the loop ends.
REFIT_MARGIN, WELL_BELOW = 1.3, 0.65
EFFECT_STEPS, MOST_EFFECT_FITS = 10, 300


class Solver(Protocol):
    """What a method brings to the fit of one sample."""

    sample: Sample
    settings: Settings
    gram: Gram
    rounds: int | None  # the most that the user allows

    def on(self, sample: Sample) -> "Solver":
        """Return a solver of the same kind for other rows."""

    def start(self, loss: Loss) -> Point: ...

    def move_to(self, point: Point) -> None:
        """Make `gram` fit for choosing columns near this point."""

    def surrogate(self) -> Surrogate: ...

    def precision(self, support: Support) -> Precision: ...

    def site_loss(self, loss: Loss) -> tuple[Loss, float]:
        """Return the loss as a working site tunes it alone, and that site's share of the rows."""


@dataclass(frozen=True)
class Selection:
    solver: Solver
    lasso: Descent
    support: Support  # the lasso's, completed
    fit: Support  # where stage 2 starts: the same, or a wider one
    misses_signal: bool = False  # whether the support has failed its test against all columns

    @property
    def candidates(self) -> Indices:
        """The columns that may matter."""
        return (self.fit if self.misses_signal else self.support).columns

    def again(self, loss: Loss, lam: float | None = None) -> "Selection":
        """Go on from here with another loss or penalty."""
        # A limit on the rounds holds for the fit that is given, so that one starts afresh.
        sample, coef = self.solver.sample, self.lasso.point.coef
        start = None if self.solver.rounds else sample.evaluate(coef, loss)
        later = select(self.solver, loss, start, lam)
        return later if self.solver.rounds else replace(later, lasso=later.lasso.after(self.lasso))

    def with_settled_effects(self) -> "Selection":
        """Absorbed effects begin as least squares'. Move them to the loss's own, and fit again."""
        sample, found = self.solver.sample, self
        for _ in range(MOST_EFFECT_FITS):
            point, steps = found.fit.point, 0
            while point.flat_share and steps < EFFECT_STEPS and follow_scores(sample, point):
                steps += 1
            if not steps:
                return found
            found = found.again(point.loss, found.lasso.lam)
        report_limit(IterativeSolver.ABSORBED_EFFECTS)
        return found


def select(
    solver: Solver, loss: Loss, start: Point | None = None, lam: float | None = None
) -> Selection:
    start = start or solver.start(loss)
    sample, given, surrogate = solver.sample, solver.settings.lam, solver.surrogate()
    if lam is None and not isinstance(given, str):
        lam = given
    lasso = descend(sample, surrogate, start, loss, lam, rounds=solver.rounds)
    support = _support(solver, lasso)
    # With strong effects on correlated columns, the lasso's own shrinkage can pass for noise and
    # hold lambda up. The refit shows the true noise.
    may_lower = lam is None and not solver.rounds and not loss.is_smooth
    while may_lower and len(support.columns) < sample.size / 2:
        noise = support.point.noise / math.sqrt(1 - len(support.columns) / sample.size)
        lower = REFIT_MARGIN * sample.chance_correlation * noise
        if lower > WELL_BELOW * lasso.lam:
            break
        lasso = descend(sample, surrogate, support.point, loss, lower).after(lasso)
        support = _support(solver, lasso)
    if solver.settings.nodewise != "auto" or not allows_full_fit(sample, solver.gram):
        return Selection(solver, lasso, support, support)
    missed = misses_signal(sample, solver.gram, support)
    is_dense = support.rank - 1 > sample.slopes / 2
    if not (missed or is_dense or len(support.correction.separated)):
        return Selection(solver, lasso, support, support)
    fit = full_fit(sample, solver.gram, support.point, lasso.lam == 0)
    return Selection(solver, lasso, support, fit, missed)


def _support(solver: Solver, lasso: Descent) -> Support:
    solver.move_to(lasso.point)
    sample, free = solver.sample, solver.sample.penalty(lasso.lam) == 0
    if solver.settings.nodewise != "auto":  # the paper's way: debias the lasso as it stands
        return independent(solver.gram, lasso.point, free)
    # Stopped early, a surrogate leaves many small coefficients that later rounds would remove.
    least = 0 if lasso.converged else lasso.lam
    return refit(
        sample, solver.gram, lasso.point, free | (np.abs(lasso.point.coef) > least), lasso.lam == 0
    )
