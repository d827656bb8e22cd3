"""The bins that a result may show, given the steps of the fit to all rows.

Bins are merged within a step until each has `min_count` rows, which leaves the step's value as it
is. Adjacent smaller steps are merged with each other. If they are still too small, a regression
omits their totals, since any total with them would reveal them by subtraction; a rate must keep its
integral, so it merges them into the next bin. Every x that could be one row's is rounded.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from distreg.arrays import Floats, Indices, Mask, is_small
from distreg.monotone.bins import locate_points, round_range
from distreg.monotone.polyline import just_below
from distreg.monotone.rates import compute_midpoints
from distreg.monotone.ratios import Ratios

ROUNDING_FRACTION = 0.25  # of the span of `min_count` rows; under 1/2, so edges keep their order
MIN_UNIT = 1e-300  # the inverse of a smaller one may overflow


@dataclass(frozen=True)
class Release:
    """The bins of a result, as runs of the bins that were fitted."""

    firsts: Indices
    lasts: Indices
    is_shown: Mask
    has_small_steps: Mask
    withheld: int  # the rows in steps of fewer than `min_count` rows
    min_count: int

    @classmethod
    def choose(cls, ratios: Ratios, step_starts: Indices, min_count: int) -> Self:
        """`step_starts` has each step's first bin, and then the number of bins."""
        step_rows = np.add.reduceat(ratios.rows, step_starts[:-1])
        in_small_step = np.repeat(is_small(step_rows, min_count), np.diff(step_starts))
        starts_step = np.isin(np.arange(len(ratios)), step_starts)
        must_cut = starts_step & ~(in_small_step & np.append(False, in_small_step[:-1]))
        firsts = _cut_greedily(ratios.rows, must_cut, starts_step | ~in_small_step, min_count)
        rows = np.add.reduceat(ratios.rows, firsts)
        is_shown = (rows == 0) | (rows >= min_count)
        if ratios.is_rate:
            may_cut = np.isin(np.arange(len(ratios)), firsts)
            firsts = _cut_greedily(ratios.rows, np.arange(len(ratios)) == 0, may_cut, min_count)
            is_shown = np.ones(len(firsts), bool)
        lasts = np.append(firsts[1:], len(ratios)) - 1
        withheld = int(ratios.rows[in_small_step].sum())
        return cls(firsts, lasts, is_shown, in_small_step[firsts], withheld, min_count)

    def apply(self, ratios: Ratios, automatic: bool, is_density: bool) -> Ratios:
        """Return the bins to show. Unless they are `automatic`, their edges are no row's x."""
        merged, is_merged = ratios.merge(self.firsts), self.firsts < self.lasts
        start, end = ratios.edges[[0, -1]].tolist()
        if automatic:
            rounded_start, rounded_end = round_range(
                ratios.low, ratios.high, ratios.rows, self.min_count
            )
            start = start if ratios.is_rate else rounded_start
            end = end if ratios.tied_rows[-1] >= self.min_count else rounded_end
            merged = self._round(ratios, merged)
        # Between these points the bounds rely on monotonicity alone.
        is_uncertain = self.has_small_steps.copy()  # which includes every bin that is not shown
        is_uncertain[[0, -1]] |= is_merged[[0, -1]]
        is_uncertain = np.pad(is_uncertain, 1)
        shown = np.flatnonzero(self.is_shown)
        unresolved = is_uncertain[1:] | is_uncertain[:-1]
        merged = merged.select(shown)
        inner = just_below(merged.low[1:]) if automatic and not ratios.is_rate else merged.high[:-1]
        edges = np.concatenate([[start], inner, [end]])
        merged = replace(
            merged,
            low=np.append(start, merged.low[1:]),
            high=np.append(merged.high[:-1], end),
            edges=edges,
            exact=ratios.exact and len(shown) == len(ratios),
            unresolved=unresolved[np.append(shown, shown[-1] + 1)],
        )
        if is_density:  # its exposure is a width, which would reveal the edges before rounding
            exposure = np.diff(edges) * merged.w.sum()
            merged = replace(merged, weight=exposure, mean=merged.w / exposure)
        return replace(merged, x=compute_midpoints(merged)) if ratios.is_rate else merged

    def _round(self, ratios: Ratios, merged: Ratios) -> Ratios:
        """Round each bin's edges outward, and its point, unless `min_count` rows determine them."""
        firsts, lasts, min_count = self.firsts, self.lasts, self.min_count
        width = merged.high - merged.low
        span = width * min_count / np.maximum(merged.rows, min_count)
        low_span = np.minimum(span, np.diff(merged.low, prepend=-np.inf))
        high_span = np.minimum(span, np.diff(merged.high, append=np.inf))
        is_tie = ratios.tied_rows >= min_count
        high = np.where(is_tie[lasts], merged.high, _round_up(merged.high, high_span))
        is_low_tie = is_tie[firsts - ratios.is_rate]  # a rate's bin starts at the previous edge
        low = np.where(is_low_tie, merged.low, 0.0 - _round_up(-merged.low, low_span))
        if ratios.is_rate:
            return replace(merged, low=low, high=high)
        bin_indexes = np.repeat(np.arange(len(merged)), lasts - firsts + 1)
        # A mean could reveal an extreme x, or one x among ties. Small steps need it for their line.
        is_rounded = (firsts < lasts) & ~self.has_small_steps
        is_rounded[[0, -1]] = (firsts < lasts)[[0, -1]]
        means = np.where(is_rounded, _round_nearest(merged.x, merged.low, span), merged.x)
        x = locate_points(means, merged.rows, ratios.x, ratios.rows * is_tie, bin_indexes)
        # The line of a step is level from its first bin's point to its last bin's.
        is_common = ratios.rows >= min_count
        left, right = ratios.x[firsts], ratios.x[lasts]
        left = np.where(is_common[firsts], left, 0.0 - _round_up(-left, low_span))
        right = np.where(is_common[lasts], right, _round_up(right, high_span))
        plateaus = np.where(self.has_small_steps, x, [left, right])
        return replace(merged, low=low, high=high, x=x, plateaus=plateaus)


def _cut_greedily(rows: Floats, must_cut: Mask, may_cut: Mask, min_count: int) -> Indices:
    """Cut where allowed, if both sides have 0 or `min_count` rows up to the next cuts."""
    rows_before = np.append(0, rows.cumsum())
    stops = np.append(np.flatnonzero(must_cut), len(rows))
    remaining = rows_before[stops[must_cut.cumsum()]] - rows_before[:-1]
    candidates = np.flatnonzero(must_cut | may_cut & ((remaining == 0) | (remaining >= min_count)))
    firsts, previous_total = [], 0.0
    columns = candidates, must_cut[candidates], rows_before[candidates]
    for index, is_forced, total in zip(*(column.tolist() for column in columns), strict=True):
        if is_forced or not 0 < total - previous_total < min_count:
            firsts.append(index)
            previous_total = total
    return np.array(firsts)


def _get_decimal_scale(spans: Floats) -> Floats:
    """Return the inverse of the greatest power of ten within a fraction of each span."""
    return 10.0 ** -np.floor(np.log10(np.maximum(ROUNDING_FRACTION * spans, MIN_UNIT)))


def _round_up(values: Floats, spans: Floats) -> Floats:
    scale = _get_decimal_scale(np.where(spans > 0, spans, 1))
    nearest = np.round(values * scale)
    rounded = (nearest + (nearest / scale < values)) / scale
    return np.where(spans > 0, np.maximum(rounded, values), values)


def _round_nearest(values: Floats, minimums: Floats, spans: Floats) -> Floats:
    scale = _get_decimal_scale(np.where(spans > 0, spans, 1))
    nearest = np.maximum(np.round(values * scale) / scale, _round_up(minimums, spans))
    return np.where(spans > 0, nearest, values)
