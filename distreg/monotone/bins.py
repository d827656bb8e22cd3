"""Bins that follow the pooled distribution of x, whatever the split.

The ranks count their rows in fine cells, crowded cells are divided and counted again, and the root
merges cells into bins. Counts add up exactly, so the bins do not depend on who holds which row.
No response is read. `measured` and `counted` are the two ways to lay out the cells.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from distreg.arrays import Floats, Indices, Mask
from distreg.solvers.binning import Edges, Runs, locator
from distreg.solvers.grids import OFF_ROUND, Grid

CELLS_PER_BIN = 4
CROWDED_BINS = 3  # a cell with the rows of this many bins is divided
FEW_ROWS = 8  # counts and spans of fewer rows say little
TAIL_SHARE = 0.3  # of the bins go by the cube root of the distance from either end, in rank
SPARE_SHARE = 1 / 16  # of the bins are kept for cuts at gaps, and as many for cuts among outliers
WIDE_STRIDE = 0.25  # of a cell's remoteness; wider cells are divided


@dataclass(frozen=True)
class Bins:
    """Intervals in rising order. Bin k holds the rows in (high[k - 1], high[k]]."""

    low: Floats  # no row of the bin lies below this
    high: Floats
    runs: tuple[Grid, Indices] | None = None  # the first grid cell of each, if they follow a grid

    def __len__(self) -> int:
        return len(self.high)

    @classmethod
    def between(cls, edges: Floats) -> Self:
        return cls(edges[:-1], edges[1:])

    @property
    def exact(self) -> bool:
        return bool((self.low == self.high).all())

    def locator(self) -> Runs | Edges:
        return Runs(*self.runs) if self.runs else locator(self.high)

    def merged(self, firsts: Indices) -> "Bins":
        """Join the bins into runs that begin at `firsts`."""
        lasts = np.append(firsts[1:], len(self)) - 1
        runs = (self.runs[0], self.runs[1][firsts]) if self.runs else None
        return Bins(self.low[firsts], self.high[lasts], runs)


def merge_cells(cells: Bins, counts: Floats, most: int) -> Bins:
    return cells if len(cells) <= most else cells.merged(_first_cells(cells, counts, most))


def crowded_cells(cells: Bins, counts: Floats, most: int) -> Mask:
    divisible = cells.low < cells.high
    if len(cells) <= most:
        return divisible
    crowded = heavy_cells(counts, most)
    if SPARE_SHARE * most * WIDE_STRIDE >= 1:  # there are bins enough to spend on outliers
        wide = cells.high - cells.low > WIDE_STRIDE * _remoteness(cells, counts)
        crowded |= wide & (counts > 1)
    return divisible & crowded


def heavy_cells(counts: Floats, most: int) -> Mask:
    return counts > CROWDED_BINS * counts.sum() / most + FEW_ROWS


def quartile_cells(counts: Floats) -> Indices:
    ends = counts.cumsum()
    return np.searchsorted(ends, ends[-1] * np.array([0.25, 0.5, 0.75]))


def round_range(low: Floats, high: Floats, counts: Floats, min_count: int) -> tuple[float, float]:
    """Round the ends of some cells outward, as coarsely as `min_count` rows there are spread."""
    ends = counts.cumsum()
    row_count = min(min_count, ends[-1])
    first, last = np.searchsorted(ends, [row_count, ends[-1] - row_count + 1])
    return 0.0 - _round_up(-low[0], high[first] - low[0]), _round_up(high[-1], high[-1] - low[last])


def _round_up(value: float, spread: float) -> float:
    unit = 2.0 ** math.ceil(math.log2(spread)) if spread else 0
    return math.ceil(value / unit) * unit if unit else float(value)


def locate_points(
    means: Floats, rows: Floats, cell_x: Floats, cell_ties: Floats, bin_indexes: Indices
) -> Floats:
    """Return each bin's mean x, or the value of a cell whose tied rows are a majority of it."""
    is_majority = 2 * cell_ties > rows[bin_indexes]
    points = means.copy()
    points[bin_indexes[is_majority]] = cell_x[is_majority]
    return points


def _remoteness(cells: Bins, counts: Floats) -> Floats:
    """Return the width of the middle half of the rows, plus each cell's distance from it."""
    lower, _, upper = quartile_cells(counts)
    low, high = cells.low[lower], cells.high[upper]
    distance = np.maximum(np.maximum(low - cells.high, cells.low - high), 0)
    return (high - low or cells.high[-1] - cells.low[0]) + distance


def _first_cells(cells: Bins, counts: Floats, most: int) -> Indices:
    """Merge cells into bins of like counts, with smaller bins where the rows thin out.

    The unbinned fit has about f^(1/3) steps per unit of x, where f is the density. In an
    exponential tail that is the cube root of the share of rows beyond.
    """
    ends = counts.cumsum()
    rank = (ends - counts / 2) / ends[-1]
    tails = (1 + np.cbrt(rank) - np.cbrt(1 - rank)) / 2
    spare = int(SPARE_SHARE * most)
    label = np.floor((most - 2 * spare) * ((1 - TAIL_SHARE) * rank + TAIL_SHARE * tails))
    cut = np.diff(label) > 0
    # Outliers are few but span many scales, so some cuts go by the logarithm of remoteness.
    remoteness = _remoteness(cells, counts)[1:]
    strides = np.minimum(np.diff(cells.high), WIDE_STRIDE * remoteness) / remoteness
    walked = np.append(0, strides.cumsum()) * (OFF_ROUND * spare / (strides.sum() or 1))
    cut |= np.diff(np.floor(walked)) > 0
    # The cells beside a gap stand alone, so that no row is fitted by the line across it.
    gaps = _widest_gaps(cells, ends, max(ends[-1] / most, FEW_ROWS))[: spare // 3]
    cut[np.clip([gaps - 1, gaps, gaps + 1], 0, len(cut) - 1)] = True
    return np.append(0, np.flatnonzero(cut) + 1)


def _widest_gaps(cells: Bins, ends: Floats, rows: float) -> Indices:
    """Return the cells that are followed by a gap wider than the span of `rows` beside it."""
    cell = np.flatnonzero(cells.low[1:] > cells.high[:-1])
    before = np.searchsorted(ends, ends[cell] - rows, side="right")
    after = np.minimum(np.searchsorted(ends, ends[cell] + rows), len(ends) - 1)
    left, right = cells.high[cell], cells.low[cell + 1]
    with np.errstate(over="ignore"):
        span = np.minimum(left - cells.low[before], cells.high[after] - right) / (right - left)
    narrow = np.flatnonzero(span < OFF_ROUND / 2)
    return cell[narrow[np.argsort(span[narrow].round(4), kind="stable")]]
