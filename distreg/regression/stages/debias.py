"""Stage 2: one Newton step along each term's decorrelated score, as in the paper's section 2.2.

Beyond the paper, each direction is first made orthogonal to the support, and the support gains the
columns that the steps themselves show to matter.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from distreg.arrays import Floats, Indices
from distreg.regression.sample.loss import Loss
from distreg.regression.sample.sample import Sample
from distreg.regression.stages.full_fit import full_fit
from distreg.regression.stages.precision import Precision, inverse
from distreg.regression.stages.selection import Selection
from distreg.regression.stages.support import refit
from distreg.solvers.linear import DEPENDENT, Basis
from distreg.solvers.row_matrix import RowMatrix, dense, plus_columns, scaled

MISSED_LEVEL = 0.001  # over all columns
PARTNER = 0.5  # a column that explains this much of another enters the support with it


@dataclass(frozen=True)
class Recentring:
    """A shift of the intercept alone, which another loss has found."""

    shift: float
    loss: Loss


@dataclass(frozen=True)
class Debiased:
    """In standard units. The error of `coef[targets]` is `rows` times the mean score."""

    selection: Selection
    precision: Precision
    coef: Floats  # terms that are not targets keep the support's fit
    rows: RowMatrix
    information: Floats  # the variance left in each target's column
    null: Floats
    recentring: Recentring | None = None

    def recentred(self, recentring: Recentring | None) -> "Debiased":
        if recentring is None:
            return self
        coef = np.append(self.selection.fit.point.coef[0] + recentring.shift, self.coef[1:])
        return replace(self, coef=coef, recentring=recentring)

    @property
    def sample(self) -> Sample:
        return self.selection.solver.sample

    @property
    def shift(self) -> float:
        return self.recentring.shift if self.recentring else 0.0

    @property
    def efficiency(self) -> Floats:
        """A row's information on each target, if the scores have variance 1."""
        return self.information * self.selection.fit.point.curvature**2

    @property
    def lasso(self) -> Floats:
        coef = self.selection.lasso.point.coef
        return np.append(self.coef[0], coef[1:]) if self.recentring else coef

    @property
    def targets(self) -> Indices:
        return self.precision.targets


def debias(selection: Selection, precision: Precision) -> Debiased:
    if selection.solver.settings.nodewise != "auto":
        return _step(selection, precision)
    if precision.exact:
        wider = _widened(selection)
        return _step(wider, precision if wider is selection else _kept_up(wider, precision))
    if selection.fit.full_rank:  # the rows have not been checked against it, so it stands alone
        return _step(selection, inverse(selection.solver.sample, precision.gram, precision.targets))
    while len(missed := _significant_outside(debiased := _step(selection, precision))):
        solver, support = selection.solver, selection.fit
        chosen = solver.sample.mask(np.append(support.columns, missed))
        support = refit(solver.sample, solver.gram, support.point, chosen)
        if support.rank <= selection.fit.rank:
            break
        selection = replace(selection, support=support, fit=support)
        precision = _kept_up(selection, precision)
    return debiased


def _kept_up(selection: Selection, precision: Precision) -> Precision:
    """A smooth loss has another Hessian at a new fit."""
    is_stale = selection.fit.point.loss.is_smooth
    return selection.solver.precision(selection.fit) if is_stale else precision


def _widened(selection: Selection) -> Selection:
    """With exact rows, fit every column if any residual could otherwise hold its own effect."""
    solver, fit = selection.solver, selection.fit
    # An effect that is small for a row can be large for a cluster.
    matters = solver.sample.model.clustered or solver.sample.rests_on_few_rows()[1:].any()
    if fit.full_rank or not matters:
        return selection
    return replace(
        selection, fit=full_fit(solver.sample, solver.gram, fit.point, solver.settings.lam == 0)
    )


def _significant_outside(debiased: Debiased) -> Indices:
    """Return the most significant target that the support lacks, with the columns of its row."""
    sample, support, targets = debiased.sample, debiased.selection.fit, debiased.targets
    sizes = np.abs(debiased.coef[targets]) * np.sqrt(debiased.efficiency)
    sizes[sample.mask(support.columns)[targets]] = 0
    best = int(sizes.argmax())
    chance = -special.ndtri(MISSED_LEVEL / sample.slopes / 2) / np.sqrt(sample.size)
    if sizes[best] <= chance * support.point.noise or support.rank >= sample.size / 2:
        return np.empty(0, np.intp)
    row = np.abs(dense(debiased.precision.rows[[best]])[0])
    return np.flatnonzero(row >= PARTNER * row[targets[best]])


def _step(selection: Selection, precision: Precision) -> Debiased:
    sample, support, targets = selection.solver.sample, selection.fit, precision.targets
    point, null = support.point, [support.null, precision.null]
    if precision.exact:
        rows, diagonal = precision.rows, precision.rows[np.arange(len(targets)), targets]
        information = np.divide(1, diagonal, out=np.zeros(len(targets)), where=diagonal > 0)
        factors = np.ones(len(targets))
    else:
        rows, information = _clear_of_support(support.columns, precision)
        usable = np.abs(information) > 10 * DEPENDENT
        null.append(dense(rows[np.flatnonzero(~usable & sample.active[targets])]))
        factors = usable / np.where(usable, information, 1)
    rows = scaled(rows, factors / point.curvature)
    coef = point.coef.copy()
    coef[targets] -= rows @ point.gradient
    return Debiased(selection, precision, coef, rows, np.abs(information), np.vstack(null))


def _clear_of_support(support: Indices, precision: Precision) -> tuple[RowMatrix, Floats]:
    """Make each row orthogonal to the support's other columns, whose errors then cannot bias it.

    Returns the rows, and each one's product with its own column.
    """
    gram, targets = precision.gram, precision.targets
    cross = gram.columns(support)
    basis = Basis.of(cross[support])
    support, cross, inverted = support[basis.kept], cross[:, basis.kept], basis.inverse()
    correction = -(precision.rows @ cross) @ inverted
    _, own, place = np.intersect1d(targets, support, return_indices=True)
    correction[own] -= (correction[own, place] / inverted[place, place])[:, None] * inverted[place]
    products = precision.products
    if products is None:
        products = gram.paired(precision.rows, targets)
    rows = plus_columns(precision.rows, support, correction)
    return rows, products + np.einsum("ij,ij->i", correction, cross[targets])
