"""Compiled passes that put values into bins and count them.

Finding a row's bin and adding the row to it are separate loops, so that the first vectorises.
Every lookup is clamped, so that no value can index outside a table.
"""

import numpy as np
from numpy.typing import NDArray

from distreg.arrays import Floats, Indices
from distreg.solvers.compiled import kernel
from distreg.solvers.grids import MAGNITUDE, CentredGrid, FloatGrid, Grid, Slots

GUIDE_CELLS_PER_EDGE = 16
LARGEST_TABLE = 1 << 19  # cells; a larger one takes longer to fill than it saves on few rows


class Runs:
    """Bins that are runs of a grid's cells: the quickest kind to look up."""

    def __init__(self, grid: Grid | FloatGrid, starts: Indices) -> None:
        self._grid = grid
        lengths = np.diff(starts[1:], prepend=0, append=grid.size)
        self._bin_of_cell = np.repeat(np.arange(len(starts), dtype=np.uint32), lengths)

    def locate(self, x: Floats) -> Slots:
        return _look_up(self._grid.locate(x), self._bin_of_cell)


class Edges:
    """Any bins (upper[k - 1], upper[k]], the last of which takes whatever lies beyond.

    A guide table leads to a value's bin in one step, where bisection takes a dozen. Its cells
    widen away from the place where the edges are densest.
    """

    def __init__(self, upper: Floats) -> None:
        self._bounds = np.append(upper[:-1], np.inf)
        self._bounds.flags.writeable = False  # as the rows are, so that one compilation serves
        grids = [_guide_grid(upper, len(upper) // share) for share in (8, 2)]
        crowding = [np.bincount(g.locate(self._bounds[:-1]), minlength=g.size) for g in grids]
        best = np.argmin([edges @ edges for edges in crowding])
        self._grid = grids[best]
        self._guide = np.append(0, crowding[best].cumsum()).astype(np.uint32)

    def locate(self, x: Floats) -> Slots:
        return _search(x, self._grid.locate(x), self._guide, self._bounds)


def locator(upper: Floats) -> Runs | Edges:
    """Return the quicker way to find the bins that end at `upper`."""
    edges = upper[:-1]
    edges.flags.writeable = False  # as the rows are, so that one compilation serves
    grid = FloatGrid(edges)
    if grid.size > LARGEST_TABLE:
        return Edges(upper)
    return Runs(grid, np.append(0, grid.locate(edges).astype(np.intp) + 1))


def _guide_grid(edges: Floats, run: int) -> CentredGrid:
    """Return a grid about the narrowest run of edges."""
    first = int(np.argmin(edges[run:] - edges[: len(edges) - run]))
    low, high, start, centre, stop = edges[[0, -1, first, first + run // 2, first + run]].tolist()
    form = (low, high, centre, stop - start or high - low)
    per_octave = GUIDE_CELLS_PER_EDGE * len(edges) // CentredGrid(*form, bits=0).size
    return CentredGrid(*form, bits=(per_octave // 2).bit_length())


@kernel
def extremes(x: Floats) -> Floats:
    """Return the least and the greatest value; a NaN shows in one of them.

    Floats are compared as integers in the same order, which vectorises.
    """
    bits, least, greatest = x.view(np.int64), MAGNITUDE, ~MAGNITUDE
    for row in range(len(x)):
        ordered = bits[row] ^ (bits[row] >> 63 & MAGNITUDE)
        least, greatest = min(least, ordered), max(greatest, ordered)
    ends = np.empty(2, np.int64)
    ends[0], ends[1] = least ^ (least >> 63 & MAGNITUDE), greatest ^ (greatest >> 63 & MAGNITUDE)
    return ends.view(np.float64)


@kernel
def _look_up(cells: Slots, table: Slots) -> Slots:
    for row in range(len(cells)):
        cells[row] = table[cells[row]]
    return cells


@kernel
def _search(x: Floats, cells: Slots, guide: Slots, bounds: Floats) -> Slots:
    bins, unsure, count = np.empty(len(x), np.uint32), np.empty(len(x), np.uint32), np.uint64(0)
    for row in range(len(x)):  # with no branch to mispredict
        first = guide[cells[row]]
        found = np.uint32(first + (x[row] > bounds[first]))
        bins[row], unsure[count] = found, row
        count += np.uint64(x[row] > bounds[found])
    for row in unsure[:count]:  # the rare cell with several edges
        low, high = np.int64(bins[row]), np.int64(guide[cells[row] + 1])
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if x[row] > bounds[middle] else (low, middle)
        bins[row] = low
    return bins


@kernel
def add_counts(cells: Slots, counts: NDArray[np.unsignedinteger]) -> None:
    for row in range(len(cells)):
        counts[cells[row]] += 1


@kernel
def add_tie_counts(cells: Slots, x: Floats, upper: Floats, counts: Floats) -> None:
    """Count the values that equal the upper edge of their cell."""
    for row in range(len(x)):
        if x[row] == upper[cells[row]]:
            counts[cells[row]] += 1


@kernel
def add_extents(cells: Slots, x: Floats, extents: Floats) -> None:
    """Update each cell's count, the negative of its least value, and its greatest value."""
    for row in range(len(x)):
        cell, value = cells[row], x[row]
        extents[cell, 0] += 1
        extents[cell, 1] = max(extents[cell, 1], -value)
        extents[cell, 2] = max(extents[cell, 2], value)
