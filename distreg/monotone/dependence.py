"""What clusters add to the noise of a curve, in two parts.

The covariance of a cluster's rows is estimated within blocks of the fit, and between neighbouring
blocks. What neighbours share moves the curve as a whole, and no pooling of bins lessens it. The
rest is independent from block to block, as if there were fewer rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distreg.arrays import Floats, Indices, Mask
from distreg.errors import InputError
from distreg.monotone.cells import Products
from distreg.monotone.families import POISSON, unit_variance
from distreg.monotone.limits import student_factor
from distreg.monotone.ratios import Blocks, Ratios

ENOUGH_CELLS = 60  # behind a local covariance: twice the usual 30, as cells are unequal
LEAST_CORRELATION = 0.05  # for the degrees of freedom, as few clusters can show none by chance
MOST_DEGREES = 1e9
CLUSTERS_PER_PART, MOST_PARTS = 5, 12  # each part of a block spends a cluster on its own mean


@dataclass(frozen=True)
class Dependence:
    """By bin, and over the family's unit variance."""

    local: Floats  # adds to the dispersion
    shared: Floats  # the variance of the error that a bin shares with its neighbours
    degrees: Floats  # of freedom, behind the whole variance

    @classmethod
    def of(
        cls, ratios: Ratios, blocks: Blocks, dispersion: Floats, sums: Products, min_count: int
    ) -> Self:
        if not sums.base.any() and sums.pairs.any():
            raise InputError(
                "The fit follows each cluster, so nothing shows how much clusters differ. "
                "Intervals by cluster need more clusters, or fewer bins."
            )
        sums = sums.suppress(min_count)
        radius, weight = _radius(sums.freedom), blocks.sum_near(ratios.weight)
        variance = unit_variance(ratios.family, blocks.fit[blocks.starts[:-1]])
        lag_variance = np.sqrt(variance) * np.sqrt(np.roll(variance, -1))

        def ratio(above: Floats, below: Floats) -> Floats:
            above, below = _near(above, radius), _near(below, radius)
            return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)

        # A block counts by its weight, since a small one's residuals are mostly noise.
        size = weight / weight.max()
        lag_size = np.sqrt(size * np.roll(size, -1))
        within = np.maximum(ratio(size * sums.products, size * sums.base * variance), 0)
        between = ratio(lag_size * sums.lag_products, lag_size * sums.lag_base * lag_variance)
        within = np.where(_near(sums.base, radius) > 0, within, np.maximum(between, 0))
        sides = np.maximum(2 - np.isin(np.arange(len(blocks)), [0, len(blocks) - 1]), 1)
        overlap = (sums.lag_pairs + np.roll(sums.lag_pairs, 1)) / sides
        shared = np.clip(between, 0, within) * overlap
        local = np.maximum(within * sums.pairs - shared, 0) * weight
        if ratios.family == POISSON:  # events that come together do so in a block of any width
            local = ratio(local * variance, variance)
        # Satterthwaite's rule: only the clusters' part of the variance is in doubt.
        least = LEAST_CORRELATION * (variance if ratios.family == POISSON else 1)
        least *= ratios.rows.sum() / ratios.w.sum()
        effect = ratio(size * sums.pairs * weight, size)
        with np.errstate(divide="ignore", invalid="ignore"):
            effect *= np.fmax(within / dispersion, least)
            degrees = _degrees(sums, size, lag_size, radius) * (1 + 1 / np.nan_to_num(effect)) ** 2
        return cls(*map(blocks.by_bin, (local, shared, degrees.clip(max=MOST_DEGREES))))

    def merge(self, weight: Floats, firsts: Indices, is_kept: Mask) -> Self:
        """Return the weighted means over some of the runs of bins that begin at `firsts`."""
        by_bin = np.array([np.ones(len(weight)), self.local, self.shared, 1 / self.degrees])
        total, *sums = np.add.reduceat(weight * by_bin, firsts, axis=1)[:, is_kept]
        return type(self)(sums[0] / total, sums[1] / total, total / sums[2])

    def student(self, level: float) -> Floats:
        """Return what widens a variance as Student's quantile is over the normal one."""
        return student_factor(self.degrees, (1 - level) / 2)


def divided(ratios: Ratios, blocks: Blocks, clusters: int) -> Blocks:
    """Cut up wide blocks, in which clusters that rise and clusters that fall would look alike."""
    count = int(np.clip(clusters // CLUSTERS_PER_PART, 2, MOST_PARTS))
    is_wide = blocks.by_bin(blocks.sum_near(ratios.rows) * count > ratios.rows.sum())
    cuts = ratios.sections(count)
    return Blocks.average(ratios, np.union1d(blocks.starts, cuts[is_wide[cuts]]))


def _near(by_block: Floats, radius: Indices) -> Floats:
    return Blocks(by_block, np.arange(len(by_block) + 1)).sum_near(by_block, radius)


def _radius(freedom: Floats) -> Indices:
    """Return how many blocks on each side a block's covariances take."""
    radius = np.full(len(freedom), 2)
    while (short := (_near(freedom, radius) < ENOUGH_CELLS - 0.5) & (radius < len(radius))).any():
        radius[short] *= 2
    return radius


def _degrees(sums: Products, size: Floats, lag_size: Floats, radius: Indices) -> Floats:
    """Satterthwaite's, taking a cluster that is in neighbouring blocks to be in all nearby."""
    base, squares, lagged, cells, freedom, blocks = (
        _near(by_block, radius)
        for by_block in (
            size * sums.base,
            size**2 * sums.base_squares,
            lag_size**2 * sums.lag_base_squares,
            sums.cells,
            sums.freedom,
            np.ones(len(size)),
        )
    )
    with np.errstate(invalid="ignore"):
        degrees = base**2 / (squares + (blocks - 1) * lagged) * freedom / cells
    return np.where(base > 0, np.maximum(degrees, 1), np.inf)
