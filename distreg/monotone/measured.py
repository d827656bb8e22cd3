"""Cells measured from the extremes of x, which are sent in the clear.

They do not depend on the units of x, and they part any two distinct values.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.monotone.bins import (
    CELLS_PER_BIN,
    Bins,
    crowded_cells,
    heavy_cells,
    merge_cells,
    quartile_cells,
)
from distreg.monotone.local import Extent, LocalRows, Variable
from distreg.monotone.polyline import just_below
from distreg.network import Network
from distreg.solvers.binning import add_counts, add_extents
from distreg.solvers.grids import OFF_ROUND, CentredGrid, EndGrid, Grid

COARSEST_BITS, FINEST_BITS = 7, 15  # an octave of a grid has 2**bits cells
RECENTRINGS = 2


@dataclass(frozen=True)
class MeasuredAxis:
    """One column of the pooled rows, as the root knows it."""

    net: Network
    column: Variable
    extent: Extent

    @classmethod
    def survey(cls, net: Network, columns: list[Variable]) -> list[Self]:
        found = net.collect("extremes", partial(_survey, columns), _join_extents, rows=1)
        extents = (Extent(int(rows), -low, high) for rows, low, high in found.tolist())
        return [cls(net, *pair) for pair in zip(columns, extents, strict=True)]

    def bins(self, most: int) -> Bins:
        """Return at most `most` bins: one for each distinct value, if there are that few."""
        low, high = self.extent.low, self.extent.high
        if low == high:
            return Bins.between(np.array([low, high]))
        if self.extent.rows <= most:  # the same bins, found sooner
            task = partial(_values, self.column)
            values = np.unique(self.net.collect("values", task, np.concatenate, rows=1))
            return Bins(values, values)
        cells, counts = self._count_on_grids(most)
        if crowded_cells(cells, counts, most).any():
            cells, counts = self._measure(cells)
            while (crowded := crowded_cells(cells, counts, most)).any():
                cuts = _divisions(cells, np.cbrt(counts) * crowded, most)
                upper = np.unique(np.concatenate([cells.high, *cuts]))
                cells, counts = self._measure(Bins.between(np.append(low, upper)))
        return merge_cells(cells, counts, most)

    def _count_on_grids(self, most: int) -> tuple[Bins, Floats]:
        """Resolve what the quick grids can, which is all of most distributions."""
        low, high = self.extent.low, self.extent.high
        bits = int(np.clip((most // 2).bit_length(), COARSEST_BITS, FINEST_BITS))
        cells, counts = self._count(EndGrid(low, high, bits), most)
        # With long tails on both sides, the bulk is far from either end: count again about it.
        for _ in range(RECENTRINGS):
            lower, middle, upper = quartile_cells(counts)
            if not heavy_cells(counts, most)[middle]:
                break
            if not np.pad(cells.low[1:] == cells.high[:-1], 1)[middle : middle + 2].any():
                cells, counts = self._measure(cells)  # a cell on its own may be one value
                if cells.low[middle] == cells.high[middle]:
                    break
            centre = (cells.low[middle] + cells.high[middle]) / 2
            unit = (cells.high[upper] - cells.low[lower]) * OFF_ROUND / 16
            cells, counts = self._count(CentredGrid(low, high, centre, unit, bits), most)
        return cells, counts

    def _count(self, grid: Grid, most: int) -> tuple[Bins, Floats]:
        """Return the cells that hold rows, and their counts."""
        # Most of the grid is empty, so each octave is sent only as finely as its rows warrant.
        octaves = np.append(np.arange(0, grid.size, grid.per_octave), grid.size)
        task = partial(_count_on_grid, self.column, grid, octaves)
        claims = np.cbrt(self.net.ask("counts by octave", task, rows=1)[0])
        parts = np.round(CELLS_PER_BIN * most * claims / claims.sum())
        marks = np.append(0, np.clip(parts, 1, np.diff(octaves)).cumsum())
        starts = np.interp(np.arange(marks[-1] + 1), marks, octaves).round().astype(np.intp)
        inner = starts[(starts > 1) & (starts < grid.size - 1)]
        ends = sorted({0, 1, grid.size - 1, grid.size})  # the extreme rows stand alone
        starts = np.insert(ends, 2, inner)
        [counts] = self.net.ask("counts by cell", partial(_kept_counts, starts), rows=1)

        held = np.flatnonzero(counts)
        bounds = grid.boundaries(starts)
        # A cell is taken to be wider than one float, until its own extremes show otherwise.
        low = np.minimum(bounds[held], just_below(bounds[held + 1]))
        return Bins(low, bounds[held + 1], (grid, starts[held])), counts[held]

    def _measure(self, cells: Bins) -> tuple[Bins, Floats]:
        """Return the cells that hold rows, shrunk to their extremes, and their counts."""
        task = partial(_extents, self.column, cells)
        found = self.net.collect("extremes by cell", task, _join_extents, rows=1)
        counts, low, high = found[found[:, 0] > 0].T.copy()
        return Bins(-low, high, cells.runs), counts  # no run is empty


def _divisions(cells: Bins, crowding: Floats, most: int) -> list[Floats]:
    """Cut each crowded cell evenly, and ever more finely towards its ends."""
    chosen = np.flatnonzero(crowding)
    cuts = np.ceil(CELLS_PER_BIN * most * crowding[chosen] / crowding.sum()).astype(np.intp)
    cell = np.repeat(chosen, cuts)
    step = np.arange(len(cell)) - np.repeat(cuts.cumsum() - cuts, cuts)
    low, high = cells.low[cell], cells.high[cell]
    even = low + (high - low) * ((step + OFF_ROUND / 2) / np.repeat(cuts, cuts))
    rung = step % 32 == 31
    near = (high - low)[rung] * (OFF_ROUND / 2) ** (step[rung] // 32 + 6)
    # A cut at the low end parts even two neighbouring floats, so every round makes progress.
    return [cells.low[chosen], even, low[rung] + near, high[rung] - near]


def _no_extents(count: int) -> Floats:
    """Return a table of counts, negated least values and greatest values."""
    return np.tile([0, -np.inf, -np.inf], (count, 1))


def _join_extents(tables: list[Floats]) -> Floats:
    return np.column_stack([np.sum(tables, axis=0)[:, 0], np.max(tables, axis=0)[:, 1:]])


def _survey(columns: list[Variable], local: LocalRows) -> Floats:
    table = _no_extents(len(columns))
    for found in local.checked(columns):
        for row, (values, (low, high)) in zip(table, found, strict=True):
            if len(values):
                row[:] = row[0] + len(values), max(row[1], -low), max(row[2], high)
    return table


def _values(column: Variable, local: LocalRows) -> Floats:
    return np.unique(np.concatenate([np.empty(0), *map(column.values, local.chunks())]))


def _count_on_grid(column: Variable, grid: Grid, starts: Indices, local: LocalRows) -> list[Floats]:
    local.kept = np.zeros(grid.size, np.uint32 if len(local.rows) < 2**32 else np.uint64)
    for chunk in local.chunks():
        add_counts(grid.locate(column.values(chunk)), local.kept)
    return _kept_counts(starts, local)


def _kept_counts(starts: Indices, local: LocalRows) -> list[Floats]:
    return [np.add.reduceat(local.kept, starts[:-1], dtype=local.kept.dtype)]


def _extents(column: Variable, cells: Bins, local: LocalRows) -> Floats:
    table, locator = _no_extents(len(cells)), cells.locator()
    for values in map(column.values, local.chunks()):
        add_extents(locator.locate(values), values, table)
    return table
