"""The rules for tau."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from scipy import special

from distreg.regression.losses.efficient import efficient_tau, mean_shift
from distreg.regression.losses.gross_errors import (
    LEAST_TO_DESCRIBE,
    are_explained,
    find_gross_errors,
    without,
)
from distreg.regression.losses.huber import Huber, usual_clipping
from distreg.regression.losses.tails import Tails
from distreg.regression.losses.ties import is_mostly_tied
from distreg.regression.sample.folds import holdout
from distreg.regression.sample.sample import Sample
from distreg.regression.stages.debias import Recentring
from distreg.regression.stages.selection import Selection, Solver, select
from distreg.regression.stages.validation import TrainingFit

ETAS = (1.0, 2.0, 0.5, 0.25)
# Clipping a skewed tail biases the mean, and the slopes too if the scale follows x. With z = 2, a
# residual is clipped only if it holds half of the sum of squares. Sites that are averaged share it.
SKEWED_Z = 2.0
# A small tau costs a second Gram matrix, so it must do more than it does for Student's t with three
# degrees of freedom, where it divides the variance by 1.9. After gross errors of all sizes, it
# serves to clip the smaller ones.
GAIN, SMEARED_GAIN = 2.2, 1.1
LEAST_ROWS, ROWS_PER_TERM = 100, 10
PLAINLY_SKEWED = 3**2 * 6  # three standard errors, as normal rows would have them
MOST_CUTS = 12  # each takes the outermost cluster of gross errors that is left
EXACT = 1e-7  # of the response's deviation


@dataclass
class HuberTuning:
    """It tunes one fit."""

    rule: str | float
    share: float
    default_tau: float = math.inf

    @property
    def loss(self) -> Huber:
        return Huber()

    def select(self, solver: Solver) -> Selection:
        if not isinstance(self.rule, str):
            return select(solver, Huber(self.rule))
        if self.rule in ("auto", "efficient"):
            found = _default(solver, SKEWED_Z * self.share if self.rule == "auto" else None)
        else:
            found = select(solver, _adaptive(solver.sample))
        self.default_tau = found.lasso.point.loss.tuning["tau"]
        if self.default_tau == math.inf:
            return found
        if self.rule == "validated":
            return found.again(Huber(_validated_tau(found)))
        if self.rule == "efficient":
            for _ in range(2):  # the second choice is made on more accurate residuals
                tau = efficient_tau(found.solver.sample, found.fit.point, self.default_tau)
                found = found.again(Huber(tau))
        return found

    def recentre(self, selection: Selection) -> Recentring | None:
        # Under skew, clipping biases the intercept. An average keeps that bias while its standard
        # error falls, so each site's intercept takes the tau of all the rows.
        sample, point = selection.solver.sample, selection.fit.point
        averaged = self.share < 1 and self.rule in ("auto", "adaptive") and sample.intercept
        averaged &= not point.loss.has_own_curvature(point, sample)  # as only symmetry allows
        if point.flat_share and (averaged or self.rule == "efficient"):
            return mean_shift(sample, point, self.default_tau / math.sqrt(self.share))
        return None


def _adaptive(sample: Sample, z: float | None = None) -> Huber:
    if is_mostly_tied(sample):
        return Huber()
    usual = usual_clipping(sample)
    return Huber(clipping=min(z / sample.size, usual) if z else usual)


def _default(solver: Solver, skewed_z: float | None) -> Selection:
    """Set gross errors aside, and clip the other rows as far as their skew allows."""
    (found, tails, guess), smeared = _without_gross_errors(solver, skewed_z)
    sample, tau = found.solver.sample, found.fit.point.loss.tuning["tau"]
    if not skewed_z or tau == math.inf:
        return found
    skewed = tails.is_skewed(tau)
    # Symmetric errors can take any tau, if there are rows enough for the curvature.
    may_clip = not skewed and sample.size >= max(LEAST_ROWS, ROWS_PER_TERM * found.fit.rank)
    if may_clip and (small := tails.far_smaller_tau(tau, SMEARED_GAIN if smeared else GAIN)):
        clipped = found.again(Huber(small))
        if _agree(found, clipped):
            return clipped
    return found if skewed == guess else found.again(_adaptive(sample, skewed_z * skewed))


def _agree(usual: Selection, clipped: Selection) -> bool:
    """Hausman's test: skew that cancels over the rows would still part the two fits."""
    sample, point = usual.solver.sample, usual.fit.point
    rise = sample.evaluate(clipped.fit.point.coef, point.loss, since=point).rise
    return special.chdtrc(usual.fit.rank, 2 * sample.size * max(rise, 0) / point.noise**2) > 0.05


class FirstFit(NamedTuple):
    selection: Selection
    tails: Tails
    as_skewed: bool


def _without_gross_errors(solver: Solver, skewed_z: float | None) -> tuple[FirstFit, bool]:
    """Also return whether they were of all sizes, so that smaller ones may be left."""
    fit = beyond_doubt = _first_fit(solver, skewed_z)
    smeared = False
    for _ in range(MOST_CUTS):
        every = fit.selection.solver.sample
        if (cut := find_gross_errors(fit.selection, fit.tails, proven=smeared)) is None:
            break
        remaining = without(every, cut)
        if remaining.size < 2:  # absorbed effects leave no residual to compare the cut rows with
            break
        rest = _first_fit(solver.on(remaining), skewed_z)
        sample, point = rest.selection.solver.sample, rest.selection.fit.point
        coef = every.from_units(sample.to_units(point.coef))
        if not cut.is_code and are_explained(cut, every, coef):
            break
        fit, smeared = rest, smeared or (cut.rows >= LEAST_TO_DESCRIBE and not cut.is_code)
        if cut.is_code or cut.rows <= usual_clipping(sample) * sample.size:
            beyond_doubt = fit
        elif point.scale < EXACT * sample.moments.scale[0]:
            # They were far only as the rest fit exactly, like two records that seldom differ.
            return beyond_doubt, False
    return fit, smeared


def _first_fit(solver: Solver, skewed_z: float | None) -> FirstFit:
    """Guess from the response whether the errors are skewed, which often spares a second fit."""
    sample = solver.sample
    skewed = bool(skewed_z and sample.moments.skewness[0] ** 2 * sample.size > PLAINLY_SKEWED)
    found = select(solver, _adaptive(sample, skewed_z if skewed else None))
    point = found.fit.point
    return FirstFit(found, Tails.of(sample, point.coef, point.noise), skewed)


def _validated_tau(default: Selection) -> float:
    """Choose eta in tau_N = eta * sqrt(M) * tau_n on a held-out fifth, as in the paper."""
    solver, lasso = default.solver, default.lasso
    local, share = solver.site_loss(lasso.point.loss)
    training, held = holdout(solver.sample, solver.settings.seed)
    fit = TrainingFit(training)

    def error(tau: float) -> float:
        coef = fit.solve(training.evaluate(lasso.point.coef, Huber(tau)), lasso.lam).coef
        # Rounded, so that a tie goes to the earlier eta on any number of ranks.
        return float(f"{held.evaluate(coef, local).value:.6e}")

    return min((eta * local.tuning["tau"] / math.sqrt(share) for eta in ETAS), key=error)
