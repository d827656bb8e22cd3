"""Compiled passes over a matrix that is centred and scaled on the fly, and so never copied.

Each pass has a kernel for either array order, so that both run at the speed of memory.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distreg.arrays import Codes, Floats, Indices
from distreg.solvers.compiled import kernel

STRIDED_ROWS = 128  # read down a column at once, so that their cache misses overlap


@dataclass(frozen=True)
class Matrix:
    """Rows `start:stop` of `[1, x - mean] * scaling`. Column 0 is the constant.

    The range is kept apart from `x` because a slice of a Fortran array is not contiguous. The
    array may have any numeric type.
    """

    x: Any
    start: int
    stop: int
    mean: Floats
    scaling: Floats  # 0 switches a column off

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def _by_rows(self) -> bool:
        return self.x.flags.c_contiguous

    def times(self, coef: Floats) -> Floats:
        scaled = coef * self.scaling
        out, times = np.full(len(self), scaled[0]), _times_by_rows if self._by_rows else _times
        times(self.x, self.start, self.mean, scaled[1:], scaled[1:].nonzero()[0], out)
        return out

    def correlate(self, values: Floats) -> Floats:
        """Multiply the transpose by a vector."""
        out = np.zeros(len(self.scaling))
        out[0] = values.sum()
        correlate = _correlate_by_rows if self._by_rows else _correlate
        correlate(self.x, self.start, self.mean, values, out[1:])
        return out * self.scaling

    def tile(self, factors: Floats, columns: Indices | None = None, kind: type = float) -> Floats:
        """Copy some columns, or all, with each row multiplied by its factor."""
        chosen = np.arange(len(self.scaling)) if columns is None else columns
        out: Floats = np.empty((len(self), len(chosen)), kind, "C" if self._by_rows else "F")
        rows = self.x, self.start, self.mean, self.scaling, factors
        if self._by_rows:
            _tile_by_rows(*rows, chosen, columns is None, out)
        else:
            _tile(*rows, chosen, out)
        return out

    def lean_tile(self, factors: Floats, columns: Indices | None = None, kind: type = float) -> Any:
        """Do the same in the form that suits the storage: see `tiles`."""
        return self.tile(factors, columns, kind)

    def power_sums(self, weights: Floats, marks: Floats) -> Floats:
        """Sum the first four weighted powers of `x - mean`, then its product with `marks`."""
        out = np.zeros((5, len(self.mean)))
        power_sums = _power_sums_by_rows if self._by_rows else _power_sums
        power_sums(self.x, self.start, self.mean, weights, marks, out)
        return out

    def add_site_sums(self, site: Codes, scores: Floats, weights: Floats, out: Floats) -> None:
        """Add `score * x`, its square and `weight * x**2` to `out[site]`, unscaled."""
        rows = self.x, self.start, self.mean, site, scores, weights
        if self._by_rows:
            _site_sums_by_rows(*rows, out)
        else:
            _site_sums(*rows, np.append(np.flatnonzero(site[1:] != site[:-1]) + 1, len(site)), out)


@kernel
def _times(x: Floats, start: int, mean: Floats, coef: Floats, used: Indices, out: Floats) -> None:
    for j in used:
        column = x[start:, j]
        for i in range(len(out)):
            out[i] += (column[i] - mean[j]) * coef[j]


@kernel
def _times_by_rows(
    x: Floats, start: int, mean: Floats, coef: Floats, used: Indices, out: Floats
) -> None:
    if 4 * len(used) > len(coef):
        for i in range(len(out)):
            row, total = x[start + i], 0.0
            for j in range(len(coef)):
                total += (row[j] - mean[j]) * coef[j]
            out[i] += total
        return
    for first in range(0, len(out), STRIDED_ROWS):
        rows, part = x[start + first :], out[first : first + STRIDED_ROWS]
        for j in used:
            centre, factor = mean[j], coef[j]
            for i in range(len(part)):
                part[i] += (rows[i, j] - centre) * factor


@kernel
def _correlate(x: Floats, start: int, mean: Floats, values: Floats, out: Floats) -> None:
    """Read four columns at once, which memory serves faster than one."""
    last = len(out) - 1
    for j in range(0, len(out), 4):
        j1, j2, j3 = min(j + 1, last), min(j + 2, last), min(j + 3, last)
        a, b, c, d = x[start:, j], x[start:, j1], x[start:, j2], x[start:, j3]
        ma, mb, mc, md = mean[j], mean[j1], mean[j2], mean[j3]
        sa = sb = sc = sd = 0.0
        for i in range(len(values)):
            sa += (a[i] - ma) * values[i]
            sb += (b[i] - mb) * values[i]
            sc += (c[i] - mc) * values[i]
            sd += (d[i] - md) * values[i]
        out[j], out[j1], out[j2], out[j3] = sa, sb, sc, sd


@kernel
def _correlate_by_rows(x: Floats, start: int, mean: Floats, values: Floats, out: Floats) -> None:
    last = len(values) - 1
    for i in range(0, len(values), 4):
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        a, b, c, d = x[start + i], x[start + i1], x[start + i2], x[start + i3]
        va, vb = values[i], values[i1] * (i1 > i)
        vc, vd = values[i2] * (i2 > i1), values[i3] * (i3 > i2)
        for j in range(len(out)):
            m = mean[j]
            out[j] += (a[j] - m) * va + (b[j] - m) * vb + (c[j] - m) * vc + (d[j] - m) * vd


@kernel
def _tile(
    x: Floats,
    start: int,
    mean: Floats,
    scaling: Floats,
    factors: Floats,
    columns: Indices,
    out: Floats,
) -> None:
    for k, j in enumerate(columns):
        column, centre, scale = x[start:, j - 1], mean[j - 1], scaling[j]
        for i in range(len(factors)):
            out[i, k] = (column[i] - centre if j else 1.0) * scale * factors[i]


@kernel
def _tile_by_rows(
    x: Floats,
    start: int,
    mean: Floats,
    scaling: Floats,
    factors: Floats,
    columns: Indices,
    every: bool,
    out: Floats,
) -> None:
    for i in range(len(factors)):
        row, factor = x[start + i], factors[i]
        if every:
            out[i, 0] = scaling[0] * factor
            for j in range(len(mean)):
                out[i, j + 1] = (row[j] - mean[j]) * scaling[j + 1] * factor
        else:
            for k, j in enumerate(columns):
                out[i, k] = (row[j - 1] - mean[j - 1] if j else 1.0) * scaling[j] * factor


@kernel
def _power_sums(
    x: Floats, start: int, mean: Floats, weights: Floats, marks: Floats, out: Floats
) -> None:
    for j in range(len(mean)):
        column, centre = x[start:, j], mean[j]
        first = second = third = fourth = marked = 0.0
        for i in range(len(weights)):
            gap = column[i] - centre
            square = weights[i] * gap * gap
            first += weights[i] * gap
            second += square
            third += square * gap
            fourth += square * gap * gap
            marked += marks[i] * gap
        out[0, j], out[1, j], out[2, j], out[3, j] = first, second, third, fourth
        out[4, j] = marked


@kernel
def _power_sums_by_rows(
    x: Floats, start: int, mean: Floats, weights: Floats, marks: Floats, out: Floats
) -> None:
    for i in range(len(weights)):
        row, weight, mark = x[start + i], weights[i], marks[i]
        for j in range(len(mean)):
            gap = row[j] - mean[j]
            square = weight * gap * gap
            out[0, j] += weight * gap
            out[1, j] += square
            out[2, j] += square * gap
            out[3, j] += square * gap * gap
            out[4, j] += mark * gap


@kernel
def _site_sums(
    x: Floats,
    start: int,
    mean: Floats,
    site: Codes,
    scores: Floats,
    weights: Floats,
    ends: Indices,
    out: Floats,
) -> None:
    """`ends` are those of the stretches of rows that belong to one site."""
    for j in range(len(mean)):
        begin = 0
        for end in ends:
            column, part, weight = x[start + begin :, j], scores[begin:], weights[begin:]
            first = second = third = 0.0
            for i in range(end - begin):
                gap = column[i] - mean[j]
                first += part[i] * gap
                second += (part[i] * gap) ** 2
                third += weight[i] * gap * gap
            out[site[begin], 0, j + 1] += first
            out[site[begin], 1, j + 1] += second
            out[site[begin], 2, j + 1] += third
            begin = end


@kernel
def _site_sums_by_rows(
    x: Floats, start: int, mean: Floats, site: Codes, scores: Floats, weights: Floats, out: Floats
) -> None:
    for i in range(len(site)):
        row, sums, score, weight = x[start + i], out[site[i]], scores[i], weights[i]
        for j in range(len(mean)):
            gap = row[j] - mean[j]
            sums[0, j + 1] += score * gap
            sums[1, j + 1] += (score * gap) ** 2
            sums[2, j + 1] += weight * gap * gap


@kernel
def add_site_totals(
    site: Codes, scores: Floats, curvature: Floats, weights: Floats, totals: Floats
) -> None:
    """Add seven sums to each site's row of `totals`.

    They are the weighted scores and their squares; the weights and their squares; weighted, the
    squares of the scores and the count of the rows with no curvature; and the rows with any weight.
    """
    for i in range(len(scores)):
        weight, score = weights[i], weights[i] * scores[i]
        flat = weight if curvature[i] == 0 else 0.0
        for k, term in enumerate((score, score**2, weight, weight**2, score * scores[i], flat)):
            totals[site[i], k] += term
        totals[site[i], 6] += weight > 0
