"""The pooled Gram matrix: summed whole where it is needed whole, and otherwise in parts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.errors import InputError
from distreg.regression.sample.loss import Loss
from distreg.regression.sample.own_rows import Batch, OwnRows, RowWeights
from distreg.regression.sample.sample import Sample
from distreg.solvers.gram_lasso import kkt_residuals, lasso, working_set
from distreg.solvers.iteration_limits import IterativeSolver, report_limit
from distreg.solvers.matrix.tiles import column_squares, paired_products
from distreg.solvers.products import gram_of, packed, quick_gram_of, unpacked
from distreg.solvers.row_matrix import RowMatrix

MOST_SETS = 200
FIRST_SET = 20
SHARED_BLOCK = 1000  # columns
SQUARE_MATRICES = 4  # at the peak of a fit
QUICK_CONDITION = 300  # single precision then moves an estimate by up to 3e-5 standard errors


@dataclass(frozen=True)
class Curvature:
    """Row weights that make the Gram matrix a loss's Hessian over `mean`, blended with 1."""

    coef: Floats
    loss: Loss
    damping: float = 0.0
    blend: float = 0.0
    mean: float = 1.0
    rows: float = math.inf  # that bear on it

    def __call__(self, batch: Batch) -> Floats:
        own = self.loss.curvature(batch.y, batch.eta(self.coef), self.damping)
        return (1 - self.blend) * own / self.mean + self.blend


@dataclass(frozen=True)
class WholeGram:
    matrix: Floats
    weigh: RowWeights | None
    derived: dict[str, Any] = field(default_factory=dict)  # what has been worked out from it

    def block(self, columns: Indices) -> Floats:
        if np.array_equal(columns, np.arange(len(self.matrix))):
            return self.matrix
        return self.matrix[columns[:, None], columns]

    def columns(self, columns: Indices) -> Floats:
        return self.matrix[columns].T

    def diagonal(self) -> Floats:
        return self.matrix.diagonal()

    def times(self, vectors: Floats) -> Floats:
        return self.matrix @ vectors

    def paired(self, rows: RowMatrix, columns: Indices) -> Floats:
        """Multiply each of `rows` by the Gram matrix's column in the same place of `columns`."""
        row, column = rows.nonzero()
        products = rows[row, column] * self.matrix[columns[row], column]
        return np.bincount(row, products, minlength=len(columns)).astype(float)

    def lassos(self, gradients: Floats, coefs: Floats, penalties: Floats, tolerance: float) -> None:
        """Solve one lasso problem per row, in place, as `solvers.gram_lasso.lasso` does."""
        lasso(self.matrix, gradients, coefs, penalties, tolerance)


class PartialGram:
    """The same methods, each by a pass over the rows. It remembers the parts that it has summed."""

    def __init__(self, sample: Sample, weigh: RowWeights | None = None) -> None:
        self.sample, self.weigh = sample, weigh
        self.derived: dict[str, Any] = {}
        self._columns = np.empty(0, np.intp), np.empty((sample.width, 0))
        self._block = np.empty(0, np.intp), np.empty((0, 0))

    def with_block(self, columns: Indices, block: Floats) -> "PartialGram":
        """Cache a block that was summed elsewhere, for `columns` in rising order."""
        self._block = columns, block
        return self

    def block(self, columns: Indices) -> Floats:
        known, block = self._block
        if not np.isin(columns, known).all():
            refuse_too_wide(self.sample, len(columns))
            known = np.sort(columns)
            block = unpacked(*self.sample.total("Gram block", block_sums, known, self.weigh))
            self._block = known, block
        places = np.searchsorted(known, columns)
        return block[np.ix_(places, places)]

    def columns(self, columns: Indices) -> Floats:
        known, values = self._columns
        if len(new := np.setdiff1d(columns, known)):
            (found,) = self.sample.total("Gram columns", _column_sums, new, self.weigh)
            order = np.argsort(np.append(known, new))
            known, values = np.append(known, new)[order], np.hstack([values, found])[:, order]
            self._columns, self._block = (known, values), (known, values[known])
        return values[:, np.searchsorted(known, columns)]

    def diagonal(self) -> Floats:
        if self.weigh is None:
            return self.sample.active.astype(float)
        return self.sample.total("Gram products", _diagonal_sums, self.weigh)[0]

    def times(self, vectors: Floats) -> Floats:
        return self.sample.total("Gram products", _product_sums, vectors, self.weigh)[0]

    def paired(self, rows: RowMatrix, columns: Indices) -> Floats:
        return self.sample.total("Gram products", _paired_sums, rows, columns, self.weigh)[0]

    def lassos(self, gradients: Floats, coefs: Floats, penalties: Floats, tolerance: float) -> None:
        for _ in range(MOST_SETS):
            violations = kkt_residuals(gradients, coefs, penalties)
            if violations.max() <= 2 * tolerance:
                return
            problems = zip(violations, coefs, penalties, strict=True)
            sets = [working_set(*problem, tolerance, FIRST_SET) for problem in problems]
            steps = np.zeros_like(coefs)
            for chosen, columns, block in self._blocks(sets):
                cells = np.ix_(chosen, columns)
                solved = coefs[cells]
                lasso(block, gradients[cells], solved, penalties[cells], tolerance)
                steps[cells], coefs[cells] = solved - coefs[cells], solved
            gradients += self.times(steps.T).T
        report_limit(IterativeSolver.LASSO)

    def _blocks(self, sets: list[Indices]) -> Iterator[tuple[Indices, Indices, Floats]]:
        """Give problems with their columns and block: all on one, unless their sets lie apart."""
        columns, problems = np.unique(np.concatenate(sets)), np.arange(len(sets))
        if (
            len(columns) <= SHARED_BLOCK
            or 4 * sum(len(own) ** 2 for own in sets) > len(columns) ** 2
        ):
            yield problems, columns, self.block(columns)
            return
        places = [np.searchsorted(columns, own) for own in sets]
        blocks = self.sample.total("Gram block", _sums_of_blocks, columns, places, self.weigh)
        for problem in (each for each in problems if len(sets[each])):
            yield problems[problem : problem + 1], sets[problem], unpacked(blocks[problem])


Gram = WholeGram | PartialGram


def pooled_gram(
    sample: Sample, whole: bool, weigh: RowWeights | None = None, quick: bool = False
) -> Gram:
    """A `quick` one may be summed in single precision, so no fine choice should rest on it."""
    if not whole:
        return PartialGram(sample, weigh)
    refuse_too_wide(sample, sample.width)
    return WholeGram(unpacked(*sample.total("Gram matrix", _whole_sums, weigh, quick)), weigh)


def informative_rows(sample: Sample, gram: Gram) -> float:
    return min(sample.size, gram.weigh.rows) if isinstance(gram.weigh, Curvature) else sample.size


def refuse_too_wide(sample: Sample, width: int) -> None:
    needed = SQUARE_MATRICES * 8 * width**2
    if needed > 1 << 28 and needed > (available := sample.crew.net.memory):
        raise InputError(
            f"Intervals for {width - 1:,} terms need about {needed / 1e9:,.1f} GB on each rank, "
            f"and the first has {available / 1e9:,.1f} GB. Name the terms of interest with "
            "--targets (in Python, targets=), which needs no p x p matrix."
        )


def block_sums(rows: OwnRows, columns: Indices, weigh: RowWeights | None) -> list[Floats]:
    return [packed(gram_of(rows.lean_tiles(columns, weigh), len(columns)))]


def _sums_of_blocks(
    rows: OwnRows, columns: Indices, places: list[Indices], weigh: RowWeights | None
) -> list[Floats]:
    totals = [np.zeros(len(own) * (len(own) + 1) // 2) for own in places]
    for tile in rows.lean_tiles(columns, weigh):
        for total, own in zip(totals, places, strict=True):
            total += packed(gram_of([tile[:, own]], len(own)))
    return totals


def _whole_sums(rows: OwnRows, weigh: RowWeights | None, quick: bool) -> list[Floats]:
    units, tiles = rows.units, partial(rows.lean_tiles, None, weigh)
    if quick:
        return [packed(quick_gram_of(tiles, units.width, units.size, QUICK_CONDITION))]
    return [packed(gram_of(tiles(), units.width))]


def _column_sums(rows: OwnRows, columns: Indices, weigh: RowWeights | None) -> list[Floats]:
    total = np.zeros((rows.units.width, len(columns)))
    for tile in rows.lean_tiles(None, weigh):
        total += tile.T @ tile[:, columns]
    return [total]


def _diagonal_sums(rows: OwnRows, weigh: RowWeights) -> list[Floats]:
    squares = map(column_squares, rows.lean_tiles(None, weigh))
    return [sum(squares, np.zeros(rows.units.width))]


def _product_sums(rows: OwnRows, vectors: Floats, weigh: RowWeights | None) -> list[Floats]:
    total, used = np.zeros(vectors.shape), np.flatnonzero(vectors.any(axis=1))
    narrow = 4 * len(used) < len(vectors)
    for tile in rows.lean_tiles(None, weigh):
        total += tile.T @ (tile[:, used] @ vectors[used] if narrow else tile @ vectors)
    return [total]


def _paired_sums(
    rows: OwnRows, directions: RowMatrix, columns: Indices, weigh: RowWeights | None
) -> list[Floats]:
    total = np.zeros(len(columns))
    for tile in rows.lean_tiles(None, weigh):
        total += paired_products(tile, directions, columns)
    return [total]
