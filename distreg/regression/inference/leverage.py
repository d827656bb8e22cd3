"""Each cluster's score along each target, corrected for the cluster's leverage.

A fit shrinks a cluster's residuals by I - H, where H is the cluster's block of the hat matrix. Bell
and McCaffrey's CR2 undoes that with (I - H)^(-1/2), and takes its degrees of freedom from
Satterthwaite's rule. Here both come from sums by cluster, so no matrix grows with a cluster's rows.

Z is the support's columns made orthonormal, and `a` a target's influence by row, of length 1.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.regression.inference.scores import Scores
from distreg.regression.inference.shortfall import FITTED, Means
from distreg.regression.sample.clusters import placed_batches
from distreg.regression.sample.own_rows import Batch, OwnRows
from distreg.solvers.compiled import kernel
from distreg.solvers.products import gram_of, packed
from distreg.solvers.row_matrix import RowMatrix

SLIGHT = 0.01  # up to this leverage, three terms of its series give (1 - h)^(-1/2) to 3e-9
ROW = 2.0**-36  # what a row counts for, so that a count is below 1 too


class Pieces(NamedTuple):
    """Each has a row for each cluster and a column for each target."""

    scores: Floats
    whole: Floats  # the variance of a cluster's part in the error, if rows were independent
    seen: Floats  # as much of it as the residuals can show
    doubt: Floats  # its square is the cluster's part in the variance's own variance

    def reduce(self, joint: Indices) -> list[Floats]:
        """Return the covariance, four totals, and no terms for the doubt between clusters."""
        squares = (np.einsum("ij,ij->j", each, each) for each in (self.scores, self.doubt))
        totals = [*squares, self.whole.sum(axis=0), self.seen.sum(axis=0)]
        tiles = [self.scores[:, joint]] if len(self.scores) else []
        return [packed(gram_of(tiles, len(joint))), np.array(totals), np.empty((len(totals[0]), 0))]


@dataclass(frozen=True)
class _Tally:
    """A cluster's sums begin with two for a recentring, then its weight and its score."""

    scores: Scores
    noise: float
    recentred: Floats  # each target's part in the recentring
    joint: Indices

    def add(self, rows: OwnRows, places: Indices, sums: Floats) -> Floats:
        fit, influence = self.scores, np.zeros((3, self.scores.fragile.shape[0]))
        for batch, found in placed_batches(rows, places):
            eta, weights = batch.eta(fit.coef), batch.weights / self.noise
            scores = weights * fit.loss.score(batch.y, eta)
            self._add_batch(batch, found, fit.curved_weights(batch), scores, sums)
            if fit.recentring:
                own = weights * fit.recentring.loss.score(batch.y, eta + fit.recentring.shift)
                np.add.at(sums[:, 0], found, batch.weights)
                np.add.at(sums[:, 1], found, own - scores)
            if influence.size:
                influence += fit.influence(batch, np.ones(len(eta)))
        return influence

    def _add_batch(
        self, batch: Batch, found: Indices, weights: Floats, scores: Floats, sums: Floats
    ) -> None:
        raise NotImplementedError

    def _recentring(self, sums: Floats) -> Floats:
        return np.outer(sums[:, 1] * _inverse_root(1 - sums[:, 0]), self.recentred)


@dataclass(frozen=True)
class Exact(_Tally):
    """CR2 itself, from each cluster's Gram matrix of some columns, the first of which are Z."""

    basis: Floats  # makes those columns of the standard ones
    directions: Floats  # makes the targets' influences of those columns

    @property
    def width(self) -> int:
        columns = self.basis.shape[1]
        return 4 + columns * (columns + 5) // 2

    def _add_batch(
        self, batch: Batch, found: Indices, weights: Floats, scores: Floats, sums: Floats
    ) -> None:
        used = np.flatnonzero(self.basis.any(axis=1))
        tile = batch.matrix.lean_tile(np.ones(len(found)), used) @ self.basis[used]
        _add_grams(found, tile, weights, scores, sums)

    def reduce(self, sums: Floats) -> list[Floats]:
        """With M = Z'Z in a cluster, (I - H)^(-1/2) is I + Z f(M) Z', and f is `_correction`."""
        columns, rank = self.basis.shape[1], self.scores.whitener.shape[1]
        row, column = np.tril_indices(columns)
        cells = np.empty((columns, columns), np.intp)
        cells[row, column] = cells[column, row] = 4 + 2 * columns + np.arange(len(row))
        (score, total), gram = np.split(sums[:, 4 : 4 + 2 * columns], 2, axis=1), sums[:, cells]
        crossed = gram @ self.directions
        leverage, loadings = np.ascontiguousarray(gram[:, :rank, :rank]), crossed[:, :rank]
        correction, fitted = _correction(leverage, loadings)
        scores = score @ self.directions + np.einsum("gk,gkt->gt", score[:, :rank], correction)
        whole = np.einsum("gkt,kt->gt", crossed, self.directions)
        seen = (whole - fitted).clip(min=0)
        # Two clusters' corrected scores have the covariance -b'b, with one b from each.
        b = (loadings + leverage @ correction).transpose(2, 0, 1).copy()
        pieces = Pieces(scores + self._recentring(sums), whole, seen, seen)
        covariance, totals, _ = pieces.reduce(self.joint)
        totals[1] -= np.sum(np.einsum("tgk,tgk->tg", b, b) ** 2, axis=1)
        between = (b.transpose(0, 2, 1) @ b)[:, *np.triu_indices(rank)]
        between *= np.where(np.equal(*np.triu_indices(rank)), 1, np.sqrt(2))
        means = Means(sums[:, 2], sums[:, 3], total[:, :rank], total @ self.directions)
        return [covariance, totals, between, *means.reduce()]


@dataclass(frozen=True)
class TwoParts(_Tally):
    """CR2 as if H had one leverage for a cluster's mean, and another for a target within it.

    The first is exact. The second is the target's own share of information, plus a mean row's.
    """

    directions: RowMatrix

    @property
    def width(self) -> int:
        return 6 + self.scores.whitener.shape[1] + 3 * self.directions.shape[0]

    def _add_batch(
        self, batch: Batch, found: Indices, weights: Floats, scores: Floats, sums: Floats
    ) -> None:
        tile, fit = batch.matrix.lean_tile(np.ones(len(found))), self.scores
        white = (tile if len(fit.support) == tile.shape[1] else tile[:, fit.support]) @ fit.whitener
        along = np.ascontiguousarray(tile @ self.directions.T)
        _add_moments(found, white, along, weights, scores, sums)

    def reduce(self, sums: Floats) -> list[Floats]:
        return [*self.pieces(sums).reduce(self.joint), *self.means(sums).reduce()]

    def means(self, sums: Floats) -> Means:
        white = sums[:, 6 : 6 + self.scores.whitener.shape[1]]
        return Means(sums[:, 2], sums[:, 3], white, sums[:, -self.directions.shape[0] :])

    def pieces(self, sums: Floats) -> Pieces:
        means, (trace, rows) = self.means(sums), sums.T[4:6, :, None]
        product, whole, total = np.split(sums[:, 6 + means.white.shape[1] :], 3, axis=1)
        of_mean, between = means.leverage(), means.over_weight(total**2)
        within = (whole - between).clip(min=0)
        others = (trace - of_mean - within).clip(min=0) / (rows / ROW - 1).clip(min=1)
        outer, inner = _inverse_root(1 - of_mean), _inverse_root((1 - within) * (1 - others))
        mean_part = means.over_weight(total * means.score[:, None])
        return Pieces(
            scores=outer * mean_part + inner * (product - mean_part) + self._recentring(sums),
            whole=whole,
            seen=between * (outer > 0) + within * (inner > 0),
            doubt=between * outer + within * inner,
        )


def _inverse_root(slack: Floats) -> Floats:
    """Zero for what is fitted exactly, which says nothing of its own variance."""
    return (slack > FITTED) / np.sqrt(slack.clip(min=FITTED))


def _correction(leverage: Floats, loadings: Floats) -> tuple[Floats, Floats]:
    """Multiply by f(M) = ((1 - M)^(-1/2) - 1) / M. Also return the squares fitted exactly."""
    inner = loadings * 3 / 8 + leverage @ (loadings * 5 / 16)
    corrected = loadings / 2 + leverage @ inner
    fitted = np.zeros((len(loadings), loadings.shape[2]))
    large = np.flatnonzero(np.einsum("gkk->g", leverage) > SLIGHT)
    values, vectors = np.linalg.eigh(leverage[large])
    values, turned = values[:, :, None], vectors.transpose(0, 2, 1) @ loadings[large]
    gone, root = 1 - values <= FITTED, np.sqrt((1 - values).clip(min=FITTED))
    corrected[large] = vectors @ (turned * np.where(gone, -1, 1 / (root * (1 + root))))
    fitted[large] = np.sum(gone * turned**2, axis=1)
    return corrected, fitted


@kernel
def _add_grams(found: Indices, tile: Floats, weights: Floats, scores: Floats, sums: Floats) -> None:
    columns = tile.shape[1]
    for i in range(len(found)):
        row, out, cell = tile[i], sums[found[i]], 4 + 2 * columns
        out[2] += weights[i]
        out[3] += scores[i]
        for j in range(columns):
            factor, line = weights[i] * row[j], out[cell:]
            out[4 + j] += scores[i] * row[j]
            out[4 + columns + j] += factor
            for k in range(j + 1):
                line[k] += factor * row[k]
            cell += j + 1


@kernel
def _add_moments(
    found: Indices, white: Floats, along: Floats, weights: Floats, scores: Floats, sums: Floats
) -> None:
    rank, targets = white.shape[1], along.shape[1]
    for i in range(len(found)):
        out, weight, leverage = sums[found[i]], weights[i], 0.0
        for k in range(rank):
            out[6 + k] += weight * white[i, k]
            leverage += white[i, k] ** 2
        out[2] += weight
        out[3] += scores[i]
        out[4] += weight * leverage
        out[5] += ROW * (weight > 0)
        products = out[6 + rank :]
        squares, totals = products[targets:], products[2 * targets :]
        for j in range(targets):
            products[j] += scores[i] * along[i, j]
            squares[j] += weight * along[i, j] ** 2
            totals[j] += weight * along[i, j]
