"""The fit of every column, for where the rows allow it and sparsity fails. The paper has none.

A signal in a difference of correlated columns, or spread over many levels, escapes the lasso.
"""

import math

import numpy as np
from scipy import special

from distreg.regression.sample.gram import Gram, WholeGram, informative_rows
from distreg.regression.sample.loss import Point
from distreg.regression.sample.sample import Sample
from distreg.regression.sample.whitening import whitening
from distreg.regression.stages.descent import MOST_ROUNDS
from distreg.regression.stages.newton import newton_refit
from distreg.regression.stages.support import ROUGH, Support, unpenalised

LEAST_FREEDOM = 5  # residual degrees of freedom; Student's t has a finite kurtosis from here
LEVEL = 0.01  # of the F test


def allows_full_fit(sample: Sample, gram: Gram) -> bool:
    rows = informative_rows(sample, gram)
    return isinstance(gram, WholeGram) and rows >= sample.active.sum() + LEAST_FREEDOM


def misses_signal(sample: Sample, gram: Gram, support: Support) -> bool:
    """An F test of the support against all columns."""
    white, point = whitening(sample, gram), support.point
    others, freedom = white.rank - len(support.columns), sample.size - white.rank
    explained = float(np.sum((point.gradient[white.columns] @ white.matrix) ** 2))
    left = max(point.noise**2 - explained, point.rounding**2)
    return (
        others > 0 and special.fdtrc(others, freedom, explained / others / (left / freedom)) < LEVEL
    )


def full_fit(sample: Sample, gram: Gram, point: Point, as_given: bool) -> Support:
    """Take steps in whitened columns, where a weak direction counts as much as any."""
    white, loss = whitening(sample, gram), point.loss.held()
    if loss.is_smooth:
        fit = newton_refit(sample, point, white.columns, white.matrix, as_given)
        return Support(
            white.columns, fit.point, white.null, fit.converged, white.rank, fit.correction
        )
    for _ in range(MOST_ROUNDS):
        slope = point.gradient[white.columns] @ white.matrix
        converged = np.abs(slope).max() <= point.tolerance(sample, ROUGH) + _rounding(point)
        if converged:
            break
        coef = point.coef.copy()
        coef[white.columns] -= white.matrix @ slope
        point = sample.evaluate(coef, loss)
        if loss.has_own_curvature(point, sample):  # the Gram matrix's steps would be too short
            descent = unpenalised(sample, gram, point, white.columns)
            point, converged = descent.point, descent.converged
            break
    return Support(white.columns, point, white.null, bool(converged), white.rank)


def _rounding(point: Point) -> float:
    return point.rounding / 1000 * math.sqrt(len(point.coef))
