"""A spline's knots, interpolated in a pooled histogram."""

import math
from dataclasses import dataclass

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.data.formula.factors import Factor
from distreg.data.formula.histogram import Histogram
from distreg.errors import InputError

# The fraction of rows beyond each outer knot. A natural spline's is Harrell's usual choice. Those
# of a B-spline change its basis but not its curves, as the end pieces continue.
OUTER_FRACTION = {"ns": 0.05, "bs": 0.01}
# Knots rest on this many rows, the default min_count, so that a lower setting does not move them.
MIN_KNOT_ROWS = 5
MAX_BIN_FRACTION = 1 / 200  # of the rows, in a bin that holds a knot
MIN_BIN_WIDTH = 1 / 200  # of the range, for a bin of fewer than `min_count` rows
# A fraction of a row. It is irrational, so that no knot lands on a round number that a row holds.
ROW_OFFSET = math.sqrt(2) / math.pi


@dataclass(frozen=True)
class KnotRule:
    factor: Factor
    min_count: int  # the rows beyond an outer knot, and at a value that is itself a knot

    def select_bins(self, histogram: Histogram) -> Indices:
        """Return the bins that hold a knot and are still too coarse."""
        if _count_differing(histogram) < MIN_KNOT_ROWS:
            return np.empty(0, np.intp)
        weights, positions = self._compute_positions(histogram)
        bins = np.unique(weights.cumsum().searchsorted(positions)).clip(max=len(weights) - 1)
        total = weights.sum()
        # In a small table, the bins must still tell the knots apart.
        max_count = min(2 * self.min_count, total / (self.factor.inner_knot_count + 3))
        counts, widths = histogram.counts[bins], (histogram.high - histogram.low)[bins]
        min_width = MIN_BIN_WIDTH * histogram.low[-1] - MIN_BIN_WIDTH * histogram.high[0]
        is_coarse = counts > max(max_count, MAX_BIN_FRACTION * total, 1)
        is_coarse |= np.isin(bins, [0, len(weights) - 1]) & (counts > self.min_count)  # outer bins
        return bins[is_coarse & ((counts >= self.min_count) | (widths > min_width))]

    def place_knots(self, histogram: Histogram) -> list[float]:
        """Return all knots in order. There are fewer than df asks for if few values differ."""
        factor, knots = self.factor, self._interpolate(histogram)
        is_linear = factor.kind == "ns" and factor.df > 1 and len(knots) == 2
        if len(knots) < 2 or is_linear or not math.isfinite(knots[-1] - knots[0]):
            raise InputError(
                f"{factor.text} has too few rows, or too few that differ, to place knots. Use the "
                "column as it is, or as a factor with C()."
            )
        if not factor.knots:
            return knots
        first, last, inner = knots[0], knots[-1], factor.knots
        spacing = (last - first) / (len(inner) + 1)
        first = first if first < inner[0] else inner[0] - spacing
        return [first, *inner, last if last > inner[-1] else inner[-1] + spacing]

    def _compute_positions(self, histogram: Histogram) -> tuple[Floats, Floats]:
        """Return each bin's weight, and the weight below each knot.

        A bin weighs its rows, but a tie no more than lies between two knots. It then takes one
        knot, and the others spread over the remaining values.
        """
        interval_count = self.factor.inner_knot_count + 1
        weights, is_tie = histogram.counts.astype(float), histogram.is_tie
        while True:
            total = weights.sum()
            outer = max(OUTER_FRACTION[self.factor.kind], self.min_count / total)
            outer = min(outer, 0.5 / interval_count, 0.25)
            max_weight = max(math.floor((1 / max(interval_count, 2) - outer) * total), 1)
            if weights[is_tie].max(initial=0) <= max_weight:
                break
            weights[is_tie] = weights[is_tie].clip(max=max_weight)
        inner = np.arange(1, 1 if self.factor.knots else interval_count) / interval_count
        below = np.array([outer, *inner, 1 - outer]) * total
        below[[0, -1]] += [-1, 0.5] if total > 1 else 0  # a tie of `min_count` rows can be an end
        return weights, np.floor(below).clip(0, total - 1) + ROW_OFFSET

    def _interpolate(self, histogram: Histogram) -> list[float]:
        # A knot stays within the rows' range, so it avoids the outer bins unless they are ties.
        # A tie of few rows would show their value.
        is_usable = np.ones(len(histogram.counts), dtype=bool)
        is_usable[:1] = is_usable[-1:] = False
        is_usable = np.where(histogram.is_tie, histogram.counts >= self.min_count, is_usable)
        if not is_usable.any() or _count_differing(histogram) < MIN_KNOT_ROWS:
            return []
        weights, positions = self._compute_positions(histogram)
        starts, weights = (weights.cumsum() - weights)[is_usable], weights[is_usable]
        bins = (starts.searchsorted(positions) - 1).clip(min=0)
        fractions = (positions - starts[bins]).clip(ROW_OFFSET, weights[bins] - 1 + ROW_OFFSET)
        low = histogram.low[is_usable][bins]
        widths = np.where(histogram.is_tie, 0, histogram.high - histogram.low)[is_usable][bins]
        return np.unique(low + widths * (fractions / weights[bins])).tolist()


def _count_differing(histogram: Histogram) -> int:
    """Return the number of rows outside the largest tie."""
    return int(histogram.counts.sum() - histogram.counts[histogram.is_tie].max(initial=0))
