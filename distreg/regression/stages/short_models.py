"""Two models that the paper does not have: a pruned refit, and the lasso that predicts best.

Both come from one quadratic, so neither takes a pass over the rows, unless the loss is a
likelihood with few events.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from distreg.arrays import Floats, Indices, Mask
from distreg.regression.path import LassoPath
from distreg.regression.sample.gram import Curvature, PartialGram
from distreg.regression.sample.loss import Point
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.sample import Sample
from distreg.regression.sample.units import Units
from distreg.regression.stages.descent import descend
from distreg.regression.stages.quadratic import QuadraticSurrogate
from distreg.regression.stages.thresholding import FALSE_TERMS
from distreg.solvers.gram_lasso import lasso
from distreg.solvers.linear import Basis
from distreg.solvers.matrix.tiles import row_squares

LOST_SHARE = 0.02  # of the response's variance: what pruning may lose to the lasso
PATH_RATIO, PATH_LENGTH = 10 ** (-1 / 8), 65  # eight decades
PAST_THE_BEST = 10  # a rise in AIC that leaves a model no support (Burnham and Anderson)
# Across a wide margin the held-out deviance follows the penalty, which a step multiplies by 0.65.
FAST = 0.9
MIN_SLACK = 0.01  # of 1 - leverage, which is 0 for a row that has a term of its own


@dataclass(frozen=True)
class Quadratic:
    """The loss about `point`, along some columns, which include those that `point` uses."""

    point: Point
    columns: Indices
    hessian: Floats
    curvature: float  # the Hessian over the Gram matrix

    @property
    def coef(self) -> Floats:
        return self.point.coef[self.columns]

    @property
    def gradient(self) -> Floats:
        return self.point.gradient[self.columns]

    def square(self, coef: Floats, gradient: Floats | None = None) -> float:
        """The scores' mean square at other coefficients; for least squares it is exact."""
        step = coef - self.coef
        gradient = self.gradient + self.hessian @ step if gradient is None else gradient
        square = self.point.scale**2 + self.curvature * float(step @ (self.gradient + gradient))
        return max(square, 1e-14 * self.point.scale**2, self.point.rounding**2)

    def widened(self, coef: Floats) -> Floats:
        out = np.zeros(len(self.point.coef))
        out[self.columns] = coef
        return out


def pruned(
    units: Units, model: Quadratic, start: Mask, lasso_coef: Floats, inflation: Floats
) -> Floats:
    """From the columns `start`, drop the least significant and refit, until all left are.

    `inflation` is each term's sandwich variance over its equal-variance one. Pruning also stops
    before the fit falls well behind the lasso's, as it would where many small effects add up.
    """
    places = np.flatnonzero(start[model.columns])
    unit = model.point.gradient_unit
    basis = Basis.of(model.hessian[np.ix_(places, places)] / unit)
    places, inverse = places[basis.kept], basis.inverse() / unit
    columns, coef = model.columns[places], np.zeros(len(model.columns))
    coef[places] = values = inverse @ (model.hessian @ model.coef - model.gradient)[places]
    square, intercept_only = model.square(coef), coef * 0
    intercept_only[model.columns == 0] = model.coef[model.columns == 0]
    worst = model.square(lasso_coef[model.columns]) + LOST_SHARE * model.square(intercept_only)
    kept, may_go, inflation = np.ones(len(places), bool), ~units.free[columns], inflation[columns]
    while (candidates := np.flatnonzero(kept & may_go)).size:
        rises = model.curvature * values[candidates] ** 2 / inverse.diagonal()[candidates]
        weakest = int(np.argmin(rises / inflation[candidates]))
        gone, rise = candidates[weakest], rises[weakest]
        freedom = max(units.size - kept.sum(), 1)
        critical = special.stdtrit(freedom, FALSE_TERMS / units.slopes / 2) ** 2
        if units.model.clustered:  # the lasso has fitted the clusters' errors too
            worst += rise * (1 - 1 / inflation[gone])
        if rise * freedom > critical * inflation[gone] * square or square + rise > worst:
            break
        column = inverse[gone] / inverse[gone, gone]
        values = values - values[gone] * column
        inverse -= np.outer(inverse[gone], column)
        kept[gone], square = False, square + rise
    coef[places] = values * kept
    return model.widened(coef)


def lasso_path(units: Units, model: Quadratic, attainable: float) -> LassoPath:
    """Lower the penalty until the corrected AIC is well past its best.

    A signal in a difference of columns enters late, so it goes on at least until the mean square
    is down to that of a refit, `attainable`.
    """
    penalised = ~units.free[model.columns]
    coef = model.coef * ~penalised
    gradient = model.gradient + model.hessian @ (coef - model.coef)
    tolerance, unit = model.point.tolerance(units, 1e-4), model.point.gradient_unit
    lasso(model.hessian, gradient, coef, np.where(penalised, np.inf, 0), tolerance, unit)
    largest = float(np.abs(gradient[penalised]).max(initial=0))
    lams: list[float] = []
    coefs, criteria = [], []
    for lam in largest * PATH_RATIO ** np.arange(PATH_LENGTH):
        if lams:
            lasso(model.hessian, gradient, coef, lam * penalised, max(tolerance, lam / 1e6), unit)
        square, terms = model.square(coef, gradient), int(np.count_nonzero(coef))
        lams.append(lam)
        coefs.append(model.widened(coef))
        criteria.append(corrected_aic(square, terms, units.size))
        past = criteria[-1] > min(criteria) + PAST_THE_BEST and square <= attainable
        # From here on, the penalty moves no coefficient by more than a tenth of its error.
        penalty_term = unit * lam * np.abs(coef[penalised]).sum()
        negligible = terms == len(coef) and penalty_term < square / units.size / 10
        if past or negligible or criteria[-1] == math.inf or lam <= tolerance:
            break
    return LassoPath(np.array(lams), np.array(coefs), np.array(criteria))


def likelihood_path(
    sample: Sample, model: Quadratic, largest: float, usual: Point, least: float
) -> LassoPath:
    """The same for a smooth loss, from the rows. The `usual` fit shows how dispersed they are.

    Under separation the criterion would fall for ever. So below a loss of `least`, the path goes on
    only while the leave-one-out deviance falls fast, as it does across a wide margin.
    """
    dispersion, within = usual.dispersion, sample.mask(model.columns)
    loss, surrogate = usual.loss, QuadraticSurrogate(sample, PartialGram(sample))
    point, lams = sample.at_mean(loss), largest * PATH_RATIO ** np.arange(0, PATH_LENGTH / 2, 1.5)
    coefs, criteria, deviance = [], [], math.inf
    for lam in lams:
        point = descend(sample, surrogate, point, loss, lam, accuracy=0.05, within=within).point
        if point.value < least:
            previous, deviance = deviance, _estimate_leave_one_out_deviance(sample, point)
            if deviance > FAST * previous:
                break
        terms = int(np.count_nonzero(point.coef))
        coefs.append(point.coef)
        criteria.append(
            2 * sample.size * point.value / dispersion + corrected_aic(1, terms, sample.size)
        )
        if criteria[-1] > min(criteria) + PAST_THE_BEST or not largest:
            break
    return LassoPath(lams[: len(coefs)], np.array(coefs), np.array(criteria))


def _estimate_leave_one_out_deviance(sample: Sample, point: Point) -> float:
    """Leave each row out by one Newton step on the support: Rad and Maleki's approximation."""
    columns = np.flatnonzero(point.coef)
    weigh = Curvature(point.coef, point.loss, mean=point.curvature)
    basis = Basis.of(PartialGram(sample, weigh).block(columns))
    arguments = point, columns[basis.kept], basis.whitener() / math.sqrt(point.curvature)
    return float(sample.total("leave-one-out deviance", _sum_leave_one_out_deviance, *arguments)[0])


def _sum_leave_one_out_deviance(
    rows: OwnRows, point: Point, columns: Indices, whitener: Floats
) -> list[float]:
    loss, total = point.loss, 0.0
    for batch in rows.batches():
        eta = batch.eta(point.coef)
        influence = row_squares(batch.matrix.lean_tile(np.sqrt(batch.weights), columns), whitener)
        slack = (1 - influence * loss.curvature(batch.y, eta, 0.0)).clip(min=MIN_SLACK)
        eta -= loss.score(batch.y, eta) * influence / slack
        total += float(batch.weights @ loss.compute_deviance(batch.y, eta))
    return [total]


def corrected_aic(square: float, terms: float, rows: float) -> float:
    """Hurvich and Tsai's, with the variance as one more parameter."""
    if rows <= terms + 2:
        return math.inf
    return rows * math.log(square) + 2 * (terms + 1) * rows / (rows - terms - 2)
