"""The support that stage 2 starts from: the lasso's, completed, and refitted with no penalty.

Among correlated columns the lasso takes stand-ins for some true terms and misses others. A column
that is significant beside those already chosen would bias its neighbours, so it is added.
The paper has no such step: it debiases the lasso as it stands.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from distreg.arrays import Floats, Indices, Mask
from distreg.regression.sample.gram import Gram, informative_rows
from distreg.regression.sample.loss import Point
from distreg.regression.sample.sample import Sample
from distreg.regression.stages.descent import Descent, descend
from distreg.regression.stages.newton import Correction, newton_refit
from distreg.regression.stages.quadratic import QuadraticSurrogate
from distreg.solvers.linear import DEPENDENT, Basis

ROUGH = 0.02  # of a standard error; the debiasing step goes the rest of the way


@dataclass(frozen=True)
class Support:
    columns: Indices  # independent, unless they are all the columns
    point: Point
    null: Floats  # vanishing combinations found among the chosen columns
    converged: bool
    full_rank: int = 0  # if it is the fit of every column
    correction: Correction = field(default_factory=Correction)

    @property
    def rank(self) -> int:
        return self.full_rank or len(self.columns)


def independent(gram: Gram, point: Point, chosen: Mask) -> Support:
    """Reduce the chosen columns to independent ones."""
    columns = np.flatnonzero(chosen)
    basis = Basis.of(gram.columns(columns)[columns])
    null = np.zeros((len(basis.null), len(chosen)))
    null[:, columns] = basis.null
    return Support(np.sort(columns[basis.kept]), point, null, True)


def refit(
    sample: Sample, gram: Gram, point: Point, chosen: Mask, as_given: bool = False
) -> Support:
    first = independent(gram, point, chosen)
    fit = refit_of(sample, gram, point, first.columns, as_given)
    while missed := _missed_columns(sample, gram, fit.point, fit.columns):
        fit = refit_of(sample, gram, fit.point, np.union1d(fit.columns, missed), as_given)
    return replace(fit, null=first.null)


def refit_of(
    sample: Sample, gram: Gram, point: Point, columns: Indices, as_given: bool = False
) -> Support:
    """Fit independent columns with no penalty."""
    null = np.empty((0, sample.width))
    if not point.loss.is_smooth or not len(columns):
        descent = unpenalised(sample, gram, point, columns)
        return Support(columns, descent.point, null, descent.converged)
    basis = Basis.of(gram.block(columns))
    if point.coef[~sample.mask(columns)].any():
        # Among collinear columns, dropping one can leave a start where the loss is flat.
        masked = sample.evaluate(point.coef * sample.mask(columns), point.loss)
        point = min(masked, sample.at_mean(point.loss), key=lambda start: start.value)
    fit = newton_refit(sample, point, columns[basis.kept], basis.whitener(), as_given)
    return Support(columns, fit.point, null, fit.converged, correction=fit.correction)


def unpenalised(sample: Sample, gram: Gram, point: Point, columns: Indices) -> Descent:
    within, loss = sample.mask(columns), point.loss.held()
    if point.coef[~within].any():
        point = sample.evaluate(point.coef * within, loss)
    surrogate = QuadraticSurrogate(sample, gram)
    return descend(sample, surrogate, point, loss, 0.0, accuracy=ROUGH, within=within)


def _missed_columns(sample: Sample, gram: Gram, point: Point, columns: Indices) -> list[int]:
    """Choose columns one by one, while one has more partial correlation than chance gives."""
    cross = gram.columns(columns)
    loadings = cross @ Basis.of(cross[columns]).whitener()
    unexplained = gram.diagonal() - np.einsum("ij,ij->i", loadings, loadings)
    unexplained[columns] = 0
    gradient, square = point.gradient.copy(), point.noise**2
    missed: list[int] = []
    while len(columns) + len(missed) < informative_rows(sample, gram) / 2:
        gain = gradient**2 / np.where(unexplained > 100 * DEPENDENT, unexplained, np.inf)
        best = int(gain.argmax())
        if gain[best] <= sample.chance_correlation**2 * square:
            break
        missed.append(best)
        column = gram.columns(np.array([best]))[:, 0] - loadings @ loadings[best]
        gradient -= column * gradient[best] / column[best]
        column /= np.sqrt(column[best])
        loadings = np.column_stack([loadings, column])
        unexplained -= column**2
        unexplained[best] = 0
        if gain[best] > 0.9 * square:  # too little is left to judge the next without a refit
            break
        square -= gain[best]
    return missed
