"""Cells found from masked counts alone, so that no edge is one row's value.

The first cells lie between powers of two, so they depend on no row. A cell is divided only if it
holds many rows, and into no more parts than would hold half of `min_count` each, unless its rows
huddle in one part. Every edge is a round number.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from distreg.arrays import Floats, Mask
from distreg.monotone.bins import (
    CELLS_PER_BIN,
    Bins,
    heavy_cells,
    locate_points,
    merge_cells,
    round_range,
)
from distreg.monotone.local import Extent, LocalRows, Variable
from distreg.monotone.polyline import just_above, just_below
from distreg.network import Network
from distreg.solvers.binning import add_counts
from distreg.solvers.grids import FLOAT_OCTAVES, float_octaves, octave_ends

HUDDLE_PARTS = 1 << 10  # six rounds then part any two floats
MOST_HUDDLE_CUTS = 1 << 17  # in one round


@dataclass(frozen=True)
class CountedAxis:
    """One column of the pooled rows, as the root knows it."""

    cells: Bins
    counts: Floats
    extent: Extent  # rounded outward
    unrounded_cells: Bins

    @classmethod
    def survey(cls, net: Network, columns: list[Variable], most: int, min_count: int) -> list[Self]:
        """Count each column in cells that are fine enough for `most` bins."""
        octaves = net.ask("counts by octave", partial(_count_octaves, columns), rows=1)
        return [
            cls._round(*_refine(net, column, counts, most, min_count), min_count)
            for column, counts in zip(columns, octaves, strict=True)
        ]

    @classmethod
    def _round(cls, cells: Bins, counts: Floats, min_count: int) -> Self:
        start, end = round_range(cells.low, cells.high, counts, min_count)
        rounded = Bins(np.append(start, cells.low[1:]), np.append(cells.high[:-1], end))
        return cls(rounded, counts, Extent(int(counts.sum()), start, end), cells)

    def bins(self, most: int) -> Bins:
        return merge_cells(self.cells, self.counts, most)

    def estimate_points(self, low: Floats, high: Floats) -> Floats:
        """Estimate each bin's mean x from the cells. A sum of x would reveal an outlier."""
        cells = self.unrounded_cells
        middles = (cells.low + cells.high) / 2
        indexes = np.searchsorted(high[:-1], middles)
        offsets = np.clip(middles, low[indexes], high[indexes]) - low[indexes]
        sums = [np.bincount(indexes, self.counts * values, len(high)) for values in (1, offsets)]
        rows, totals = np.array(sums, float)
        means = low + np.divide(totals, rows, out=(high - low) / 2, where=rows > 0)
        return locate_points(means, rows, middles, self.counts * (cells.low == cells.high), indexes)


def _refine(
    net: Network, column: Variable, by_octave: Floats, most: int, min_count: int
) -> tuple[Bins, Floats]:
    """Return the cells that hold rows, and their counts. A cell of one value has no width."""
    held = np.flatnonzero(by_octave)
    high = octave_ends(held)
    cells, counts = Bins(np.where(high == 0, 0, octave_ends(held - 1)), high), by_octave[held]
    huddled = np.zeros(len(cells), bool)
    divide = (counts >= min_count) & (cells.low < cells.high)
    guesses = np.empty(0)
    while divide.any():
        cuts = _cuts(cells, counts * divide, huddled & divide, most, min_count)
        upper = np.unique(np.concatenate([cells.high, cuts, guesses, just_below(guesses)]))
        parent = np.searchsorted(cells.high, upper)
        low = np.maximum(np.append(-np.inf, upper[:-1]), cells.low[parent])
        task = partial(_count_cells, column, upper)
        [found] = net.ask("counts by cell", task, rows=1)

        held = np.flatnonzero(found)
        huddled, counts = (found == counts[parent])[held], found[held]
        cells = Bins(np.where(just_above(low) < upper, low, upper)[held], upper[held])
        divide = heavy_cells(counts, most) & (counts >= 2 * min_count) & (cells.low < cells.high)
        apart = np.pad(cells.low[1:] > cells.high[:-1], 1, constant_values=True)
        guesses = _likely_ties(cells, divide & apart[1:] & apart[:-1])
    return cells, counts


def _cuts(cells: Bins, counts: Floats, huddled: Mask, most: int, min_count: int) -> Floats:
    """Cut each cell that has a count into a power of two of equal parts."""
    claims = np.cbrt(counts)  # as the steps of an isotonic fit are shared out
    parts = np.minimum(CELLS_PER_BIN * most * claims / claims.sum(), 2 * counts / min_count)
    finest = min(HUDDLE_PARTS, MOST_HUDDLE_CUTS // max(1, huddled.sum()))
    parts = np.maximum(parts, np.where(huddled, finest, 0))
    parts = np.where(counts > 0, 2 ** np.floor(np.log2(np.maximum(parts, 2))), 0).astype(np.intp)
    cell = np.repeat(np.arange(len(cells)), parts)
    step = 1 + np.arange(len(cell)) - np.repeat(parts.cumsum() - parts, parts)
    low, high = cells.low[cell], cells.high[cell]
    return np.clip(low + (high - low) * (step / parts[cell]), just_above(low), high)


def _likely_ties(cells: Bins, chosen: Mask) -> Floats:
    """Return the shortest decimal in each chosen cell. If it is a tie, one round shows so."""
    guesses = []
    for low, high in zip(cells.low[chosen].tolist(), cells.high[chosen].tolist(), strict=True):
        decimal = round((low + high) / 2, math.floor(-math.log10(high - low)))
        guesses.append(decimal if low < just_below(np.array(decimal)) < high else high)
    return np.array(guesses)


def _count_octaves(columns: list[Variable], local: LocalRows) -> list[Any]:
    counts = np.zeros((len(columns), FLOAT_OCTAVES), np.uint64)
    for found in local.checked(columns):
        for row, (values, _) in zip(counts, found, strict=True):
            add_counts(float_octaves(values), row)
    return list(counts)


def _count_cells(column: Variable, upper: Floats, local: LocalRows) -> list[Any]:
    return [local.count(column.role, upper)]
