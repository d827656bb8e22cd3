"""Nodewise lasso: for each term, the part of its column that the other columns do not explain.

The rules `fixed` and `cross_validated` are those of the paper's section 2.2; `calibrated` is ours.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from distreg.arrays import Floats, Indices, Mask
from distreg.regression.sample.gram import Gram, WholeGram
from distreg.regression.sample.sample import Sample
from distreg.regression.sample.units import Units
from distreg.solvers.row_matrix import RowMatrix, compact, dense, stacked

TOLERANCE = 1e-9
BATCH_CELLS = 1 << 18
LEAST_SHARE = 0.4  # of the noise level, reached by columns that the others explain well
PATH_RATIO = 0.85
SHARED_FROM = 100  # targets; the root is done with fewer before it could hand them out


@dataclass(frozen=True)
class Directions:
    rows: RowMatrix  # per target: 1 for its own column, minus the regression on the others
    penalties: Floats


class Regressions:
    """A batch of columns, each regressed on the others; the last solution starts the next."""

    def __init__(self, gram: Gram, targets: Indices, allowed: Mask) -> None:
        self.gram, self.own = gram, (np.arange(len(targets)), targets)
        self.products = np.ascontiguousarray(gram.columns(targets).T)
        self.gradients, self.coefs = -self.products, np.zeros_like(self.products)
        self.barred = np.tile(~allowed, (len(targets), 1))
        self.barred[self.own] = True
        self.barred[~allowed[targets] | (targets == 0)] = True

    def solve(self, penalties: Floats) -> None:
        table = np.where(self.barred, np.inf, penalties[:, None])
        table[~self.barred[:, 0], 0] = 0
        self.gram.lassos(self.gradients, self.coefs, table, TOLERANCE)

    def refit(self) -> None:
        """Undo the shrinkage: least squares on the columns that each regression chose."""
        self.barred = self.coefs == 0
        self.solve(np.zeros(len(self.coefs)))

    def residual_squares(self) -> Floats:
        explained = np.einsum("ij,ij->i", self.coefs, self.products - self.gradients)
        return np.maximum(self.products[self.own] - explained, 0)

    def rows(self) -> RowMatrix:
        rows = -self.coefs
        rows[self.own] = 1
        return compact(rows)


PenaltyRule = Callable[[Regressions], Floats]  # solves a batch, and returns the penalties


def nodewise(
    sample: Sample, gram: Gram, targets: Indices, allowed: Mask, rule: PenaltyRule
) -> Directions:
    """Regress each target's column on the `allowed` others, with the work shared over ranks."""
    work = partial(_regress, gram, targets, allowed, rule)
    # A Gram matrix that is not whole needs every rank for every column.
    if isinstance(gram, WholeGram) and len(targets) >= SHARED_FROM:
        shares = sample.share_out("nodewise regressions", len(targets), work)
    else:
        shares = [work(slice(None))]
    batches = [batch for share in shares for batch in share]
    rows = stacked([batch.rows for batch in batches])
    return Directions(rows, np.concatenate([batch.penalties for batch in batches]))


def _regress(
    gram: Gram, targets: Indices, allowed: Mask, rule: PenaltyRule, share: slice
) -> list[Directions]:
    mine, step, found = targets[share], max(32, BATCH_CELLS // len(allowed)), []
    for start in range(0, len(mine), step):
        batch = Regressions(gram, mine[start : start + step], allowed)
        penalties = rule(batch)
        found.append(Directions(batch.rows(), penalties))
    return found


def calibrated(units: Units, batch: Regressions) -> Floats:
    """Scale each penalty by the column's own residual deviation, then refit.

    The less of a column is left, the larger the effects that its neighbours can hide, so its
    penalty falls faster than its deviation does. It stops where chance alone would choose a
    column for every fourth row.
    """
    level = units.chance_correlation
    crowded = -special.ndtri(min(units.size / (8 * units.slopes), 0.5)) / math.sqrt(units.size)
    least = min(max(LEAST_SHARE, crowded / level), 1)
    spread = np.sqrt(batch.products[batch.own]).clip(min=1e-100)
    penalties = level * spread
    while True:
        batch.solve(penalties)
        deviation = np.sqrt(batch.residual_squares()).clip(min=1e-4 * spread)
        target = level * deviation * np.maximum(deviation / spread, least)
        falling = target < 0.9 * penalties
        if not falling.any():
            batch.refit()
            return penalties
        penalties = np.where(falling, target, penalties)


def fixed(penalty: float, batch: Regressions) -> Floats:
    penalties = np.full(len(batch.coefs), penalty)
    batch.solve(penalties)
    return penalties


def cross_validated(
    folds: Sequence[tuple[Gram, Gram]], allowed: Mask, batch: Regressions
) -> Floats:
    """Lower each column's penalty until its error on held-out rows has risen three times."""
    targets = batch.own[1]
    fits = [(Regressions(training, targets, allowed), held) for training, held in folds]
    penalties = np.where(batch.barred, 0, np.abs(batch.products))[:, 1:].max(axis=1)
    best, least_error = penalties, np.full(len(targets), np.inf)
    floor, failures = penalties / 1000, np.zeros(len(targets))
    while (going := (failures < 3) & (penalties > floor)).any():
        penalties = np.where(going, PATH_RATIO * penalties, penalties)
        error = sum(_held_out_error(fit, held, penalties) for fit, held in fits)
        better = going & (error < least_error)
        best, least_error = np.where(better, penalties, best), np.minimum(error, least_error)
        failures = np.where(better, 0, failures + 1)
    batch.solve(best)
    return best


def _held_out_error(fit: Regressions, held: Gram, penalties: Floats) -> Floats:
    fit.solve(penalties)
    rows = fit.rows()
    products = rows @ held.matrix if isinstance(held, WholeGram) else held.times(dense(rows).T).T
    return (rows * products).sum(axis=1)
