"""The lasso's whole path on one process's rows."""

import numpy as np

from distreg.regression.path import LassoPath
from distreg.regression.sample.gram import pooled_gram
from distreg.regression.sample.loss import Loss
from distreg.regression.sample.runs import Run
from distreg.regression.sample.standardise import private_sample
from distreg.regression.sample.units import Model
from distreg.regression.stages.descent import descend
from distreg.regression.stages.quadratic import QuadraticSurrogate
from distreg.regression.stages.short_models import Quadratic, corrected_aic
from distreg.solvers.gram_lasso import lasso

LEAST_SHARE = 0.01  # of the penalty at which the first slope enters, as is usual for such paths
ACCURACY = 1e-3  # of a standard error


def solve_path(run: Run, loss: Loss, count: int, is_quadratic: bool) -> LassoPath | None:
    """Return None if some cell is not finite. A quadratic loss takes no pass after the first."""
    sample = private_sample([run], Model(True, np.arange(run.x.shape[1] + 1) == 0))
    if not sample.moments.finite:
        return None
    gram = pooled_gram(sample, whole=sample.size >= sample.width, quick=True)
    surrogate, every = QuadraticSurrogate(sample, gram), np.arange(sample.width)
    point = sample.at_mean(loss)
    if not is_quadratic:
        point = descend(sample, surrogate, point, loss, 0.0, within=sample.free).point
    lams = np.abs(point.gradient[1:]).max() * np.geomspace(1, LEAST_SHARE, count)
    coefs, squares = np.empty((count, sample.width)), np.empty(count)
    if is_quadratic and sample.size >= sample.width:
        model = Quadratic(point, every, gram.block(every), 1.0)
        coef, gradient = point.coef.copy(), point.gradient.copy()
        for place, lam in enumerate(lams):
            lasso(
                model.hessian,
                gradient,
                coef,
                sample.penalty(lam),
                point.tolerance(sample, ACCURACY),
            )
            coefs[place], squares[place] = coef, model.square(coef, gradient)
    else:
        for place, lam in enumerate(lams):
            point = descend(sample, surrogate, point, loss, lam, accuracy=ACCURACY).point
            coefs[place], squares[place] = point.coef, point.noise**2
    terms = np.count_nonzero(coefs, axis=1)
    criterion = [corrected_aic(*each, sample.size) for each in zip(squares, terms, strict=True)]
    return LassoPath(lams, sample.to_units(coefs), np.array(criterion))
