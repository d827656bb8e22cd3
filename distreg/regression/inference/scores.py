"""What every sandwich is made of: the rows' scores, and each target's direction among them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.regression.inference.wanted import Wanted
from distreg.regression.sample.loss import Loss
from distreg.regression.sample.own_rows import Batch, OwnRows, RowWeights
from distreg.regression.sample.whitening import whitening
from distreg.regression.stages.debias import Debiased, Recentring
from distreg.solvers.linear import Basis
from distreg.solvers.matrix.tiles import power_sums_along, row_squares, with_column
from distreg.solvers.row_matrix import RowMatrix, for_products, with_own_column

EXACTLY_FITTED = 1e-6
# Choosing the support from the data chases rows of high leverage, so a row of four times the mean
# leverage gets this much more power on 1 - h, in the manner of HC4. It is the least that held the
# level on real columns with a noisy outlying row, which otherwise cost 3% of coverage.
EXTRA_POWER = 0.6


class Spread(NamedTuple):
    """The first three are sums over rows, which therefore add over sites."""

    variance: Floats  # of the targets
    covariance: Floats  # of the joint terms
    influence: Floats  # of the rows on the fragile terms: its squares, cubes and fourth powers
    df: Floats | None = None  # of the targets, with clusters; NaN where they show no variance

    @classmethod
    def zero(cls, wanted: Wanted) -> "Spread":
        targets, joint, fragile = map(len, (wanted.targets, wanted.joint, wanted.fragile))
        return cls(np.zeros(targets), np.zeros((joint, joint)), np.zeros((3, fragile)))


@dataclass(frozen=True)
class Scores:
    """All that a rank needs to work out its rows' scores, corrected for their leverage."""

    coef: Floats
    loss: Loss
    noise: float
    unit: float  # keeps the scores within single precision
    support: Indices
    whitener: Floats
    weigh: RowWeights | None
    fragile: RowMatrix  # the directions whose influence is summed on the way
    chosen: bool  # whether the support was chosen from the data
    recentring: Recentring | None  # its score comes in a last column

    def tiles(self, rows: OwnRows, influence: Floats, kind: type) -> Iterator[Floats]:
        """Pass over the rows, each times its score, and fill in `influence`."""
        influence[:] = 0
        for batch in rows.batches():
            eta, weights = batch.eta(self.coef), batch.weights / self.unit
            slack = self._slack(batch, rows.units.size)
            # A row that is fitted exactly says nothing of its own variance.
            informative, kept = slack > EXACTLY_FITTED, np.sqrt(slack.clip(EXACTLY_FITTED))
            scores = np.where(informative, self.loss.score(batch.y, eta) / kept, self.noise)
            tile = batch.matrix.lean_tile(weights * scores, kind=kind)
            if self.recentring:
                own = self.recentring.loss.score(batch.y, eta + self.recentring.shift)
                own = weights * np.where(informative, own / kept, scores)
                tile = with_column(tile, own)
            if influence.size:
                influence += self.influence(batch, np.where(informative, 1 / kept**2, 1))
            yield tile

    def influence(self, batch: Batch, inflation: Floats) -> Floats:
        spread = np.sqrt(self.weigh(batch)) if self.weigh and self.loss.is_smooth else 1
        tile = batch.matrix.lean_tile(batch.weights * spread)
        return power_sums_along(tile, self.fragile, inflation)

    def curved_weights(self, batch: Batch) -> Floats:
        """The rows' weights in the Hessian."""
        return batch.weights * self.weigh(batch) if self.weigh else batch.weights

    def _slack(self, batch: Batch, size: float) -> Floats:
        """The share of its error's variance that each residual keeps: 1 - h, as in HC2."""
        support = batch.matrix.lean_tile(np.sqrt(self.curved_weights(batch)), self.support)
        leverage = row_squares(support, self.whitener)
        slack = 1 - leverage - batch.extras.get("leverage", 0)  # that on any absorbed effects
        if not self.chosen:
            return slack
        excess = leverage * size / (2 * len(self.support)) - 1
        return slack.clip(min=0) ** (1 + EXTRA_POWER * excess.clip(0, 1))


def scores_along(
    debiased: Debiased, combinations: RowMatrix, wanted: Wanted
) -> tuple[Scores, RowMatrix]:
    """Also return the directions: each combination's error is its own times the mean score."""
    recentred = debiased.recentring is not None and debiased.targets[0] == 0
    rows = with_own_column(debiased.rows) if recentred else debiased.rows
    rows = for_products(combinations[:, debiased.targets] @ rows)
    fragile = rows[wanted.place(wanted.fragile)][:, : debiased.sample.width]
    return _scores(debiased, fragile, recentred), rows


def _scores(debiased: Debiased, fragile: RowMatrix, recentred: bool) -> Scores:
    sample, fit, gram = debiased.sample, debiased.selection.fit, debiased.precision.gram
    if fit.full_rank:
        columns, whitener = fit.columns, whitening(sample, gram).matrix
    else:
        basis = Basis.of(gram.block(fit.columns))
        columns, whitener = fit.columns[basis.kept], basis.whitener()
    return Scores(
        coef=fit.point.coef,
        loss=fit.point.loss,
        noise=fit.point.scale * math.sqrt(sample.size / max(sample.size - fit.rank, 1)),
        unit=fit.point.noise / sample.size,
        support=columns,
        whitener=whitener,
        weigh=gram.weigh,
        fragile=fragile,
        chosen=not fit.full_rank and not sample.free[columns].all(),
        recentring=debiased.recentring if recentred else None,
    )
