"""The sparse model and the predictive one, in the data's own units."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from distreg.arrays import Floats, Indices, Mask
from distreg.regression.inference.estimates import Estimates
from distreg.regression.inference.intervals import Intervals
from distreg.regression.sample.gram import PartialGram
from distreg.regression.settings import Settings
from distreg.regression.stages.newton import AMPLE_EVENTS
from distreg.regression.stages.short_models import (
    LOST_SHARE,
    corrected_aic,
    lasso_path,
    likelihood_path,
    pruned,
)
from distreg.regression.stages.support import refit_of
from distreg.regression.stages.thresholding import FALSE_TERMS


def pruned_refit(found: Estimates, intervals: Intervals) -> Floats:
    sample, tail = found.sample, FALSE_TERMS / found.sample.slopes / 2
    freedom = max(sample.size - found.fitted_terms, 1)
    # How much more it takes for each term to be significant than under equal, normal errors.
    inflation, places = np.ones(sample.width), np.flatnonzero(found.candidates & found.known)
    errors = intervals.std_error[places] / sample.unit[places] / found.start.noise
    quantiles = special.stdtrit(intervals.df[places], tail) / special.stdtrit(freedom, tail)
    inflation[places] = np.fmax((errors * quantiles) ** 2 * freedom * found.information[places], 1)
    lasso = sample.from_units(found.lasso)
    lasso[0] -= found.shift
    coef, point = pruned(sample, found.quadratic, found.candidates, lasso, inflation), found.start
    if _needs_the_rows(found, found.candidates) and coef.any():
        refit = refit_of(sample, PartialGram(sample), point, np.flatnonzero(coef)).point
        # Near separation, Wald's test misses even the terms that matter most.
        excess = refit.value - sample.evaluate(lasso, point.loss).value
        coef = refit.coef if excess < LOST_SHARE * refit.dispersion else found.quadratic.point.coef
    return _in_units(found, coef)


def _needs_the_rows(found: Estimates, terms: Mask) -> bool:
    """Whether the loss is far from its quadratic, in a method that may take further rounds."""
    point = found.start
    if not point.loss.is_smooth or not found.history:
        return False
    rows = point.loss.informative_rows(point, found.sample)
    return bool(len(found.separated)) or rows < AMPLE_EVENTS * int(terms.sum())


@dataclass(frozen=True)
class Predictions:
    """The lasso's path, and the coefficients on it that predict best."""

    best: Floats
    lam: Floats
    criterion: Floats
    terms: Indices  # those that are not zero all along
    coef: Floats  # a row for each penalty

    @classmethod
    def of(cls, found: Estimates, settings: Settings) -> "Predictions":
        sample, start = found.sample, found.start
        refit = start if found.misses_signal else found.quadratic.point
        path = lasso_path(sample, found.quadratic, refit.scale**2)
        terms_used = found.candidates | (path.coef[path.criterion.argmin()] != 0)
        if exact := _needs_the_rows(found, terms_used):
            dispersion = sample.evaluate(sample.from_units(found.lasso), start.loss)
            least = start.value if len(found.separated) else -np.inf
            path = likelihood_path(sample, found.quadratic, path.lam[0], dispersion, least)
        lam, criterion, coefs = path.lam, path.criterion, path.coef
        if (
            found.full_rank and not exact
        ):  # it reaches directions that are too weak for a Gram matrix
            last = corrected_aic(start.noise**2, found.full_rank, sample.size)
            lam, criterion = np.append(lam, 0), np.append(criterion, last)
            coefs = np.vstack([coefs, start.coef])
        coefs = _in_units(found, coefs)
        # A penalty that the user has chosen, or cross-validated, is the one to predict with.
        best = coefs[criterion.argmin()] if settings.lam == "auto" else found.lasso
        terms = np.flatnonzero(coefs.any(axis=0))
        return cls(best, lam, criterion, terms, coefs[:, terms])


def _in_units(found: Estimates, coef: Floats) -> Floats:
    out = found.sample.to_units(coef)
    out[..., 0] += found.shift
    return out
