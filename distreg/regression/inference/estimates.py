"""Stages 1 and 2 in the data's own units, as every method gives them."""

from dataclasses import dataclass, field, replace

import numpy as np

from distreg.arrays import Floats, Indices, Mask
from distreg.regression.inference.sandwich import Spread, sandwich
from distreg.regression.inference.wanted import Wanted
from distreg.regression.sample.gram import Gram, WholeGram
from distreg.regression.sample.loss import Point
from distreg.regression.sample.sample import Sample
from distreg.regression.stages.debias import Debiased
from distreg.regression.stages.short_models import Quadratic

LEAST_ROOM = 30


@dataclass(frozen=True)
class Estimates:
    """Vectors have a place for every term."""

    sample: Sample
    gram: Gram  # stands for the Hessian
    start: Point  # of stage 2, in the sample's standard units
    quadratic: Quadratic  # about the support's refit, for the short models
    candidates: Mask  # of the sparse model
    misses_signal: bool  # whether the support has failed its test against all columns
    full_rank: int  # if `start` is the fit of every column
    shift: float  # of the intercept, by its recentring
    information: Floats  # a row's, on each standard coefficient, if the scores have variance 1
    lasso: Floats
    debiased: Floats  # for a term that is not a target or not identified, some value that fits
    known: Mask  # identified
    spread: Spread | None  # of the targets
    fragile: Indices  # the terms whose influence `spread` has
    nodewise: Floats
    lam: float
    fitted_terms: float
    converged: bool
    precision: str  # where stage 2's rows came from
    history: list[dict[str, float]]
    separated: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    # The terms of absorbed levels whose response is all 0 or all 1.
    constant_levels: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    uses_firth: bool = False  # whether stage 2 started from a fit with Firth's correction


def in_data_units(debiased: Debiased, wanted: Wanted | None) -> Estimates:
    sample, selection = debiased.sample, debiased.selection
    fit, lasso = selection.fit, selection.lasso
    wanted = wanted and wanted.in_view_of(sample)
    if wanted and len(fit.correction.separated):
        wanted = replace(wanted, fragile=wanted.targets)
    sample.crew.guard.check_scores(sample, fit.point)
    return Estimates(
        sample=sample,
        gram=debiased.precision.gram,
        start=fit.point,
        quadratic=_quadratic(debiased),
        candidates=sample.mask(selection.candidates),
        misses_signal=selection.misses_signal,
        full_rank=fit.full_rank,
        shift=debiased.shift,
        information=scatter(debiased.efficiency, debiased.targets, sample.width, 0),
        lasso=sample.to_units(debiased.lasso),
        debiased=sample.to_units(debiased.coef),
        known=without_copied(sample, identified_terms(debiased)),
        spread=sandwich(debiased, sample.unit_map()[wanted.targets], wanted) if wanted else None,
        fragile=wanted.fragile if wanted else np.empty(0, np.intp),
        nodewise=scatter(debiased.precision.penalties, debiased.targets, sample.width),
        lam=lasso.lam,
        fitted_terms=fit.rank,
        converged=lasso.converged and fit.converged,
        precision=debiased.precision.source,
        history=lasso.history,
        separated=fit.correction.separated,
        constant_levels=fit.correction.constant_levels,
        uses_firth=fit.correction.uses_firth,
    )


def _quadratic(debiased: Debiased) -> Quadratic:
    """Along all columns if the Gram matrix is at hand, and otherwise along the likeliest."""
    sample, support, gram = debiased.sample, debiased.selection.support, debiased.precision.gram
    point, columns = support.point, np.flatnonzero(sample.active)
    if not isinstance(gram, WholeGram):
        columns = likeliest_columns(sample, support.columns, np.abs(point.gradient))
    block = gram.block(columns)
    hessian = block * point.curvature
    return Quadratic(point, columns, hessian, point.curvature)


def likeliest_columns(sample: Sample, support: Indices, promise: Floats) -> Indices:
    """Return a support with twice as many more columns, but never a large part of all."""
    room = min(max(LEAST_ROOM, 2 * len(support)), max(sample.width // 3, LEAST_ROOM // 2))
    promise = np.where(sample.mask(support) | ~sample.active, -1, promise)
    best = np.argsort(-promise, kind="stable")[:room]
    return np.union1d(support, best[promise[best] >= 0])


def identified_terms(debiased: Debiased) -> Mask:
    """Which terms no vanishing combination of columns can change."""
    sample, null = debiased.sample, debiased.null[debiased.null.any(axis=1)]
    if not len(null):
        return sample.active
    terms, null = sample.unit_map(), null / np.abs(null).max(axis=1, keepdims=True)
    return sample.active & (np.abs(terms @ null.T).max(axis=1) <= 1e-6 * abs(terms).sum(axis=1))


def without_copied(sample: Sample, known: Mask) -> Mask:
    """A column that stood in for its copies has their effects too, so its own is unknown."""
    known = known.copy()
    known[sample.repeats[sample.copies]] = False
    known[0] &= not sample.copies_hide_intercept()
    return known


def scatter(values: Floats, places: Indices, width: int, fill: float = np.nan) -> Floats:
    out = np.full(width, fill, dtype=float)
    out[places] = values
    return out
