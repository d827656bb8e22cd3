"""Grids whose cells are read from the bits of a value, with no search."""

import numpy as np
from numpy.typing import NDArray

from distreg.arrays import Floats, Indices
from distreg.solvers.compiled import kernel

Slots = NDArray[np.uint32]  # unsigned, so that compiled loops skip the test for a negative index

MANTISSA_BITS = 52
BITS_OF_ONE = 1023 << MANTISSA_BITS
MAGNITUDE = (1 << 63) - 1  # every bit but the sign
OCTAVES = 44
# Keeps the boundaries of cells off round numbers, where a change of units would move tied rows.
OFF_ROUND = 0.9817477042468103
GREATEST_SCALE = 1e300
FLOAT_OCTAVES = 1 << 12  # one for each sign and exponent


class EndGrid:
    """Cells from `low` to `high` that halve in width with each octave towards either end.

    They resolve even, skewed and outlier-ridden values alike, and depend on the range alone.
    A value's cell is read from the bits of its distance to the nearer end.
    """

    def __init__(self, low: float, high: float, bits: int) -> None:
        """Give each octave 2**bits cells."""
        self.low, self.high, self.per_octave = low, high, 1 << bits
        self._shift = MANTISSA_BITS - bits
        # The middle cell is reached from both ends, so each side takes only about half a cell.
        steps = 2 * self.per_octave
        reach = (int(OFF_ROUND * steps) + OFF_ROUND / 2) / steps
        self._scale = _scale((high - low) / 2 ** (OCTAVES + 1) / reach)
        self._middle = _octaves((high - low) / 2, self._scale) >> self._shift
        self.size: int = 2 * self._middle + 1

    def locate(self, x: Floats) -> Slots:
        return _end_cells(x, self.low, self.high, self._scale, self._shift, self._middle)

    def boundaries(self, cells: Indices) -> Floats:
        """Return where each cell starts, to rounding. Cell `size` starts at `high`."""
        left = cells <= self._middle
        distance = _distance(np.where(left, cells, self.size - cells), self._shift, self._scale)
        return np.where(left, self.low + distance, self.high - distance)


class CentredGrid:
    """Cells from `low` to `high`: even within `unit` of a centre, then doubling by octaves.

    The two ends have a cell each, so that the extreme rows can stand alone.
    """

    def __init__(self, low: float, high: float, centre: float, unit: float, bits: int) -> None:
        self.low, self.high, self.per_octave = low, high, 1 << bits
        self._centre, self._shift = centre, MANTISSA_BITS - bits
        self._scale = _scale(max(unit, (high - low) / 2 ** (2 * OCTAVES)))
        self._before = _octaves(centre - low, self._scale) >> self._shift
        self._after = _octaves(high - centre, self._scale) >> self._shift
        self.size: int = self._before + self._after + 3

    def locate(self, x: Floats) -> Slots:
        form = (self._centre, self._scale, self._shift, self._before, self._after)
        return _centred_cells(x, self.low, self.high, *form)

    def boundaries(self, cells: Indices) -> Floats:
        left = cells <= self._before + 1
        steps = np.where(left, self._before + 2 - cells, cells - self._before - 1)
        distance = _distance(steps, self._shift, self._scale)
        return np.clip(self._centre + np.where(left, -distance, distance), self.low, self.high)


class FloatGrid:
    """The coarsest grid of floats with short mantissas that has some given edges among its own."""

    def __init__(self, edges: Floats) -> None:
        sizes = np.abs(edges[edges != 0]).view(np.int64)
        used = int(np.bitwise_or.reduce(sizes, initial=1 << MANTISSA_BITS))
        self._shift = (used & -used).bit_length() - 1
        least, greatest = (int(sizes.min()), int(sizes.max())) if len(sizes) else (BITS_OF_ONE,) * 2
        self._least = (least >> self._shift) - 1
        self._side = (greatest >> self._shift) - self._least
        self.size: int = 2 * self._side + 2

    def locate(self, x: Floats) -> Slots:
        return _float_cells(x, self._shift, self._least, self._side)


Grid = EndGrid | CentredGrid


def _distance(steps: Indices, shift: int, scale: float) -> Floats:
    """Undo `_octaves` and the shift that follows it."""
    return (((steps.astype(np.int64) << shift) + BITS_OF_ONE).view(np.float64) - 1) / scale


def _scale(unit: float) -> float:
    return 1 / max(unit, 1 / GREATEST_SCALE)


@kernel
def _octaves(distance: float, scale: float) -> int:
    """Return about log2(1 + scale * distance), in units of 2**-52."""
    return np.float64(distance * scale + 1).view(np.int64) - BITS_OF_ONE  # type: ignore[return-value]


@kernel
def _end_cells(x: Floats, low: float, high: float, scale: float, shift: int, middle: int) -> Slots:
    cells = np.empty(len(x), np.uint32)
    for row in range(len(x)):
        left, right = x[row] - low, high - x[row]
        octaves = np.uint64(_octaves(min(left, right), scale))
        step = min(np.uint32(octaves >> np.uint64(shift)), np.uint32(middle))
        cells[row] = step if left < right else 2 * middle - step
    return cells


@kernel
def _centred_cells(
    x: Floats,
    low: float,
    high: float,
    centre: float,
    scale: float,
    shift: int,
    before: int,
    after: int,
) -> Slots:
    cells = np.empty(len(x), np.uint32)
    for row in range(len(x)):
        distance = x[row] - centre
        step = np.uint32(np.uint64(_octaves(abs(distance), scale)) >> np.uint64(shift))
        left, right = min(step, np.uint32(before)), min(step, np.uint32(after))
        inner = np.uint32(1 + before - left if distance < 0 else 1 + before + right)
        cells[row] = 0 if x[row] <= low else before + after + 2 if x[row] >= high else inner
    return cells


@kernel
def float_octaves(x: Floats) -> Slots:
    """Return the place of each value among the intervals (a, b] between powers of two."""
    bits, cells = x.view(np.int64), np.empty(len(x), np.uint32)
    for row in range(len(x)):
        size = bits[row] & MAGNITUDE
        cells[row] = ((-size if bits[row] < 0 else size) - 1 >> MANTISSA_BITS) + FLOAT_OCTAVES // 2
    return cells


def octave_ends(octaves: Indices) -> Floats:
    """Return the greatest value in each of the octaves that `float_octaves` gives."""
    exponents = octaves.astype(np.int64) + 1 - FLOAT_OCTAVES // 2
    return np.sign(exponents) * (np.abs(exponents) << MANTISSA_BITS).view(np.float64)


@kernel
def _float_cells(x: Floats, shift: int, least: int, side: int) -> Slots:
    bits, cells = x.view(np.int64), np.empty(len(x), np.uint32)
    for row in range(len(x)):
        size, positive = bits[row] & MAGNITUDE, bits[row] > 0
        step = min(max(((size - positive) >> shift) - least, 0), side)  # an edge closes its cell
        cells[row] = side + 1 + step if positive else side - step
    return cells
