"""The two ends of an isotonic fit, where it is biased outwards.

The first value of a rising fit is the least mean of any leading run, so it often rests on one
row. An end zone is the run that best trades the bias of pooling against that noise: the one whose
mean has the least upper bound. Where the curve is steep beside the noise, it is a single bin.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.monotone.bins import quartile_cells
from distreg.monotone.families import one_sided_bound
from distreg.monotone.ratios import Blocks, Ratios

CHANCE = 0.001  # of the bound that chooses a zone, and so of a lone row passing for a steep end
DEGREES = 3  # beyond a run's rows, in Student's bound: the tails of one row's noise may be heavy
NARROWEST = 1e-150  # a slope over a shorter run may overflow
GREATEST_SHARE = 0.25  # of the rows in a zone, so that a level curve keeps an interior


@dataclass(frozen=True)
class EndZones:
    first: int  # the bins in each zone
    last: int

    @classmethod
    def of(
        cls, ratios: Ratios, blocks: Blocks, dispersion: Floats, increasing: bool, slope: float = 0
    ) -> Self:
        """With `slope`, a run's bound also grows by what that slope would add over its length."""
        by_bin = np.array(
            [
                ratios.rows,
                ratios.weight,
                ratios.weight * blocks.fit,
                ratios.weight * blocks.by_bin(dispersion),
                ratios.x,
            ]
        )
        inwards, stops = 1 if increasing else -1, blocks.starts[1:]
        return cls(
            _zone(ratios.family, by_bin, stops, inwards, slope),
            _zone(
                ratios.family, by_bin[:, ::-1], len(ratios) - blocks.starts[-2::-1], -inwards, slope
            ),
        )

    def pooled(self, fit: Floats, weight: Floats) -> Floats:
        """Return the fit with each zone at its mean, which keeps it monotone and keeps its sum."""
        pooled = fit.copy()
        for zone in (slice(self.first), slice(len(fit) - self.last, None)):
            mean = np.average(fit[zone], weights=weight[zone])
            pooled[zone] = np.clip(mean, fit[zone].min(), fit[zone].max())
        return pooled


def _zone(family: int, by_bin: Floats, stops: Indices, inwards: int, slope: float) -> int:
    """Return the bins in the best leading run. It stops with a block, or is as long as may be."""
    ends = by_bin[0].cumsum()
    longest = max(1, int(np.searchsorted(ends, GREATEST_SHARE * ends[-1], side="right")))
    lengths = np.append(stops[stops < longest], longest)
    rows, weight, total, noise = by_bin[:4, :longest].cumsum(axis=1)[:, lengths - 1]
    with np.errstate(divide="ignore"):
        size = weight / (noise / weight)
    bounds = one_sided_bound(family, total / weight, size, rows + DEGREES, CHANCE, inwards)
    with np.errstate(over="ignore"):
        drift = slope * np.abs(by_bin[4, lengths - 1] - by_bin[4, 0]) / 2
    return int(lengths[np.argmin(inwards * bounds + drift)])


def bulk_slope(ratios: Ratios, blocks: Blocks) -> float:
    """Return the size of the fit's slope between the quartiles of x."""
    lower, _, upper = quartile_cells(ratios.rows)
    run = float(ratios.x[upper] - ratios.x[lower])
    return abs(float(blocks.fit[upper] - blocks.fit[lower])) / run if run > NARROWEST else 0.0
