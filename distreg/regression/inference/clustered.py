"""The sandwich whose independent units are clusters of rows."""

from dataclasses import dataclass

import numpy as np

from distreg.arrays import Floats
from distreg.regression.inference.leverage import Exact, TwoParts
from distreg.regression.inference.scores import Spread, scores_along
from distreg.regression.inference.shortfall import shortfall
from distreg.regression.inference.wanted import Wanted
from distreg.regression.sample.clusters import clusters_of, over_clusters
from distreg.regression.sample.loss import Point
from distreg.regression.sample.nesting import nested_levels
from distreg.regression.sample.sample import Sample
from distreg.regression.stages.debias import Debiased
from distreg.solvers.products import unpacked
from distreg.solvers.row_matrix import RowMatrix, dense, plus_columns, scaled

# CR2 needs a Gram matrix for each cluster. These bound its side, and the cells of all of them.
EXACT_COLUMNS, EXACT_CELLS = 64, 1 << 21
# A term whose clusters' residuals can show less of its variance, as when it marks one cluster, has
# no standard error. What they miss would grow with the correlation in that cluster.
LEAST_SEEN = 0.9


def clustered(debiased: Debiased, combinations: RowMatrix, wanted: Wanted) -> Spread:
    sample, clusters = debiased.sample, clusters_of(debiased.sample)
    aim = Aim.of(debiased, combinations, wanted)
    columns = aim.tally.scores.whitener.shape[1] + (0 if aim.spanned else len(wanted.targets))
    exact = columns <= EXACT_COLUMNS and clusters.count * columns**2 <= EXACT_CELLS
    tally = aim.exact() if exact else aim.tally
    sums = over_clusters(sample, tally)
    spread = spread_of(sums[:4], aim.units(sums[4:]), wanted)
    return with_absorbed(spread, sample, debiased.selection.fit.point, wanted)


def with_absorbed(spread: Spread, sample: Sample, point: Point, wanted: Wanted) -> Spread:
    """Absorbed levels take up some of the clusters' scores, unless each lies within one cluster.

    Those take up the whole of its mean error, which the intercept then gets from the rows.
    """
    if not sample.model.absorbed:
        return spread
    nested = nested_levels(sample)
    raised = 1 + max(sample.absorbed_rank - nested, 0) / sample.size
    variance = spread.variance * raised
    if nested and wanted.targets[0] == 0:
        variance[0] += (point.scale / point.curvature) ** 2 / sample.size
    return spread._replace(variance=variance, covariance=spread.covariance * raised)


def spread_of(sums: list[Floats], units: Floats, wanted: Wanted) -> Spread:
    """`units` are those in which the sums have each target's scores."""
    influence, covariance, totals, between = sums
    variance, doubt, whole, seen = totals
    doubt = doubt + np.einsum("ij,ij->i", between, between)
    shown = (seen > LEAST_SEEN * whole) & (doubt > 0)
    df = np.divide(seen**2, doubt, out=np.full(len(seen), np.nan), where=shown)
    joint = units[wanted.place(wanted.joint)]
    return Spread(variance * units**2, unpacked(covariance) * np.outer(joint, joint), influence, df)


@dataclass(frozen=True)
class Aim:
    """A fit's targets, each scaled so that its influence has length 1."""

    tally: TwoParts
    lengths: Floats
    spanned: bool  # whether the fit has every column, so that the influences are among them
    freedom: float
    plain: bool  # whether the variance is CR2's as it stands

    @classmethod
    def of(cls, debiased: Debiased, combinations: RowMatrix, wanted: Wanted) -> "Aim":
        fit, width = debiased.selection.fit, debiased.sample.width
        scores, rows = scores_along(debiased, combinations, wanted)
        lengths = _lengths(debiased, combinations)
        rows = scaled(rows, 1 / lengths)
        recentred = dense(rows[:, width:]).sum(axis=1)
        if scores.recentring:  # as the usual score's mean, and then the difference between them
            rows = plus_columns(rows[:, :width], np.zeros(1, np.intp), recentred[:, None])
        tally = TwoParts(scores, fit.point.noise, recentred, wanted.place(wanted.joint), rows)
        solver = debiased.selection.solver
        freedom, plain = max(solver.sample.size - fit.rank, 1), solver.settings.variance != "auto"
        return cls(tally, lengths, bool(fit.full_rank), freedom, plain)

    def units(self, means: list[Floats]) -> Floats:
        """What turns the tally's scores into the data's units, and makes up their shortfall."""
        raised = 1 if self.plain else np.sqrt(shortfall(means, self.freedom))
        return self.lengths * self.tally.noise * raised

    def exact(self) -> Exact:
        tally, directions = self.tally, dense(self.tally.directions).T
        support, whitener = tally.scores.support, tally.scores.whitener
        basis = np.zeros((len(directions), whitener.shape[1]))
        basis[support] = whitener
        if self.spanned:
            directions = np.asarray(
                np.linalg.lstsq(whitener, directions[support], rcond=0)[0], float
            )
        else:
            basis = np.hstack([basis, directions])
            directions = np.eye(basis.shape[1])[:, whitener.shape[1] :]
        return Exact(tally.scores, tally.noise, tally.recentred, tally.joint, basis, directions)


def _lengths(debiased: Debiased, combinations: RowMatrix) -> Floats:
    """The root mean square of each influence, as far as the rows invert the Hessian."""
    products = combinations * (combinations[:, debiased.targets] @ debiased.rows)
    lengths = np.sqrt(np.abs(products.sum(axis=1)) / debiased.selection.fit.point.curvature)
    return np.where(lengths > 0, lengths, 1)
