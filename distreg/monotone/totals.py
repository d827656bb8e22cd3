"""Bounds that come straight from the pooled totals, with no isotonic fit."""

from typing import NamedTuple

import numpy as np

from distreg.arrays import Floats
from distreg.monotone.families import NORMAL, POISSON, one_sided_bound
from distreg.monotone.limits import student_factor
from distreg.monotone.runs import runs, sums_in_runs

NORMAL_ROWS = 20  # the fewest for a run's mean to be taken as normal
LOCAL_DEGREES = 30  # behind a local variance, at the least
CLUMPS = 40  # of events in a run; with 20, log-normal clumps left the band no margin


class Totals(NamedTuple):
    """Sums over a few hundred sections of neighbouring bins, as a `Curve` keeps them."""

    low: Floats  # a section's rows lie from `low` to `high`
    high: Floats
    rows: Floats
    weight: Floats  # for a rate, the exposure
    total: Floats  # of the weighted responses or events
    noise: Floats  # the variance of that total, over the family's unit variance
    squares: Floats  # of the weighted residuals; 0 where the family gives the variance
    # Only with clusters, and each times the weight: see `Dependence`.
    local: Floats | None = None
    shared: Floats | None = None  # as a standard deviation
    doubt: Floats | None = None  # one over the degrees of freedom

    def band(self, family: int, increasing: bool, level: float, at: Floats) -> Floats:
        """Return bounds that hold at all points at once, or infinite ones where there are none.

        As in Dimitriadis, Dümbgen, Henzi, Puke and Ziegel's band, each run's mean is bounded,
        with Bonferroni's correction. A rising curve lies below the bound of any run to its right.
        """
        spans = np.unique(runs(len(self.rows)), axis=1)
        enough = NORMAL_ROWS * float(family == NORMAL)
        if family == POISSON and self.local is not None:  # clumps of events may be very unequal
            enough = CLUMPS * np.average(self.local / self.noise, weights=self.rows)
        spans = spans[:, sums_in_runs(self.rows, spans) >= min(enough, self.rows.sum())]
        rows, weight, total, noise, squares = (sums_in_runs(sums, spans) for sums in self[2:7])
        degrees = np.clip(rows, LOCAL_DEGREES, None).clip(None, max(self.rows.sum() - 1, 1))
        chance, found = (1 - level) / (2 * len(rows)), []
        noise = np.maximum(noise, squares)
        if self.local is not None:
            local, shared, doubt = (sums_in_runs(sums, spans) for sums in np.array(self[7:]))
            noise = (noise + local + shared**2) * student_factor(weight / doubt, chance)
        with np.errstate(divide="ignore"):
            size = weight / (noise / weight)
        for side in (-1, 1):
            bounds = side * one_sided_bound(family, total / weight, size, degrees, chance, side)
            rightwards = (side > 0) == increasing
            reach = self.low[spans[0]] if rightwards else -self.high[spans[1] - 1]
            found.append(side * _least_from(reach, bounds, at if rightwards else -at))
        return np.array(found)

    def cumulative_hazard(
        self, increasing: bool, level: float, at: Floats, increments: Floats | None = None
    ) -> Floats:
        """Return pointwise bounds: Nelson and Aalen's sum is a weighted Poisson count.

        Without the sections' `increments`, the hazard is taken to be constant within each.
        """
        from scipy.optimize import isotonic_regression

        step = (self.high - self.low) / self.weight  # one over the number at risk
        if increments is not None:
            np.divide(increments, self.total, out=step, where=self.total > 0)
        jump = step * self.noise / self.weight  # what an event adds, with its dispersion
        edges, rise = np.append(self.low[0], self.high), self.total * step

        def until(by_section: Floats) -> Floats:
            return np.interp(at, edges, np.append(0, by_section.cumsum()))

        chance, mean, variance = (1 - level) / 2, until(rise), until(rise * jump)
        if self.local is not None:
            local, shared, doubt = np.array(self[7:]) / self.weight
            student, width = student_factor(1 / doubt, chance), self.high - self.low
            # A section's own events are too few to give its rate under a square root.
            rate = isotonic_regression(
                self.total / self.weight, weights=self.weight, increasing=increasing
            ).x
            variance = until(rise * (jump + step * local) * student)
            variance += until(width * shared * np.sqrt(rate * student)) ** 2
        first = jump[np.searchsorted(self.high[:-1], at)]
        size = np.divide(mean, variance, out=1 / first, where=variance > 0)
        return np.array([one_sided_bound(POISSON, mean, size, 0, chance, side) for side in (-1, 1)])


def _least_from(places: Floats, values: Floats, at: Floats) -> Floats:
    """Return the least of the values whose places are at or after each point."""
    order = np.argsort(places)
    least = np.minimum.accumulate(np.append(values[order], np.inf)[::-1])[::-1]
    return least[np.searchsorted(places[order], at)]
