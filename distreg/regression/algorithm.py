"""The estimator of Ma, Gao, Wang and Lian, on one page. It runs at the root.

1. Fit the l1-penalised loss, and refit its support with no penalty.
2. Debias: one Newton step along each term's row of the precision matrix, with a sandwich variance.
3. Keep the terms that matter.

A method says whose rows lend the curvature in stages 1 and 2. docs/regression-method.md has the
formulas, and where they depart from the paper's.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from distreg.arrays import Floats
from distreg.regression.inference.estimates import Estimates
from distreg.regression.inference.intervals import Intervals
from distreg.regression.inference.models import Predictions, pruned_refit
from distreg.regression.inference.wanted import Wanted
from distreg.regression.losses import tuning_of
from distreg.regression.methods.pooled import Method
from distreg.regression.sample.events import bound_event_size
from distreg.regression.sample.loss import Loss
from distreg.regression.sample.sample import Sample
from distreg.regression.settings import Settings
from distreg.regression.stages import thresholding
from distreg.regression.stages.debias import Debiased, debias
from distreg.regression.stages.selection import Solver
from distreg.regression.stages.validation import cross_validated_lambda, cross_validated_threshold

log = logging.getLogger("distreg")


@dataclass(frozen=True)
class Answer:
    estimates: Estimates
    intervals: Intervals
    threshold: Floats
    sparse: Floats
    predictions: Predictions


def solve(sample: Sample, method: Method, wanted: Wanted) -> Answer:
    settings, stages = method.settings, StagesOneAndTwo(method.settings)
    if stages.loss.is_smooth:
        sample = bound_event_size(sample, stages.loss.max_response)
    found = method.estimate(sample, stages, wanted.targets, wanted)
    intervals = Intervals.of(found, wanted, settings.level, floored=settings.variance == "auto")
    threshold, sparse = stage_three(found, intervals, method, wanted)
    return Answer(found, intervals, threshold, sparse, Predictions.of(found, settings))


@dataclass(frozen=True)
class StagesOneAndTwo:
    """They run on all the rows or, in an average, at each site on its `share` of them."""

    settings: Settings
    quiet: bool = False

    def __call__(self, solver: Solver, share: float) -> Debiased:
        tuning = tuning_of(self.settings, share)
        selection = tuning.select(solver)  # its solver may have set gross errors aside
        solver, lasso = selection.solver, selection.lasso
        if self.settings.lam == "cv":
            lam = cross_validated_lambda(solver.sample, solver.gram, lasso, self.settings.seed)
            selection = selection.again(lasso.point.loss.held(), lam)
        if solver.sample.model.absorbed:
            selection = selection.with_settled_effects()
        if share == 1 and not self.quiet:
            log.info("stage 1 took %d rounds; finding the precision rows", lasso.rounds)
        debiased = debias(selection, solver.precision(selection.fit))
        return debiased.recentred(tuning.recentre(debiased.selection))

    @property
    def loss(self) -> Loss:
        return tuning_of(self.settings).loss


def stage_three(
    found: Estimates, intervals: Intervals, method: Method, wanted: Wanted
) -> tuple[Floats, Floats]:
    """Return each term's hard threshold, if there is one, and the sparse coefficients."""
    sample, rule, targeted = (
        found.sample,
        method.settings.threshold,
        found.sample.mask(wanted.targets),
    )
    if rule == "auto":
        return np.full(sample.width, np.nan), pruned_refit(found, intervals)

    def cut(fit: Estimates, threshold: Floats) -> Floats:
        return thresholding.apply(sample, fit.debiased, fit.known & targeted, threshold)

    def cuts_of_fold(training: Sample, sizes: Sequence[float]) -> list[Floats]:
        # The training rows keep the absorbed effects that all rows gave.
        training = replace(training, model=replace(training.model, absorbed=(), absorbed_rank=0))
        again = method.for_folds(found)
        fold = again.estimate(training, StagesOneAndTwo(again.settings), wanted.targets, None)
        return [cut(fold, thresholding.of_size(sample, size)) for size in sizes]

    if rule == "significant":
        threshold = thresholding.significant(sample, intervals.std_error, intervals.df)
    elif rule == "cv":
        size = cross_validated_threshold(sample, found.start, cuts_of_fold, method.settings.seed)
        threshold = thresholding.of_size(sample, size)
    else:
        threshold = thresholding.of_size(sample, float(rule))
    return threshold, cut(found, threshold)
