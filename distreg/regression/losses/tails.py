"""What the pooled counts of the residuals say of their tails: skew, and gross errors.

A heavy tail thins out at a steady or rising rate, as Pareto's and the log-normal do. Gross errors
make it fall steeply and then level off. So rows are too far out when more of them get there than a
power law, fitted to the rows just inside, would allow.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from distreg.arrays import Floats
from distreg.regression.sample.own_rows import Batch, OwnRows
from distreg.regression.sample.sample import Sample

PER_OCTAVE, LOWEST, HIGHEST = 4, -44, 20  # in octaves of the unit; smaller residuals count as zero
EDGES = 2 ** np.arange(LOWEST, HIGHEST, 1 / PER_OCTAVE)
CENTRES = EDGES * 2 ** (0.5 / PER_OCTAVE)
NORMAL_MEDIAN, NORMAL_DENSITY = 0.6745, 0.3989  # of the absolute value, and at zero
CLIPPING_DEVIATIONS = 1.345  # Huber's own choice, with 95% efficiency under normal errors

MOST_SHARE = 0.1  # of gross errors; a sample may pass it by three of its standard errors
LEAST_HARM = 0.5  # rows that add less to the variance lengthen intervals by under a quarter
INSIDE_ROWS = 10  # the fewest from which a tail's index is estimated
# The index may be three standard errors, and at least a quarter, less than those rows show. No tail
# is taken to be lighter than one that just lacks a fourth moment.
INDEX_SHARE, GREATEST_INDEX = 0.75, 4.0
LEAST_INDEX = 0.5  # where too few rows are inside: far heavier than any tail that has a mean

Fit = Floats | float  # coefficients, or one value for every response


@dataclass(frozen=True)
class FarRows:
    beyond: float  # the size of residual at which they begin
    rows: int
    harm: float  # their sum of squares, at the least, over that of all nearer rows


@dataclass(frozen=True)
class Tails:
    counts: Floats  # of negative and of positive residuals, by size
    rows: float  # with the residuals of zero
    unit: float

    @classmethod
    def of(cls, sample: Sample, coef: Fit, unit: float) -> "Tails":
        (counts,) = sample.total("residual counts", _count, coef, unit)
        return cls(counts[:, 1:], counts.sum(), unit)

    @cached_property
    def both(self) -> Floats:
        return self.counts.sum(axis=0)

    @cached_property
    def _squares(self) -> Floats:
        """The sum of squares up to the end of each bin."""
        return (self.both * CENTRES**2).cumsum() + EDGES[0] ** 2

    @cached_property
    def deviation(self) -> float:
        """A standard deviation from the median size, which gross errors hardly move."""
        ends = self.both.cumsum()
        return self.unit * CENTRES[np.searchsorted(ends, ends[-1] / 2)] / NORMAL_MEDIAN

    def is_skewed(self, tau: float) -> bool:
        """A sign test about the fitted location, at two standard errors of both together."""
        below, above = self.counts.sum(axis=1)
        shares, scores = self.both / max(above + below, 1), np.minimum(CENTRES, tau / self.unit)
        pull = 2 * NORMAL_DENSITY * self.unit / self.deviation  # of the location on the signs
        variance = max(shares @ (1 - pull * scores) ** 2, 1.0)
        return abs(above - below) > 2 * math.sqrt((above + below) * variance)

    def far_smaller_tau(self, tau: float, gain: float) -> float | None:
        """Return a tau that divides the variance by `gain`, if it clips both sides alike."""
        if not self.both.any():
            return None
        small = CLIPPING_DEVIATIONS * self.deviation
        inside = self.both @ (self.unit * CENTRES < small) / self.both.sum()
        usual, robust = (np.minimum(self.unit * CENTRES, size) for size in (tau, small))
        if self.both @ usual**2 < gain * (self.both @ robust**2) / inside**2:
            return None
        lost = usual - robust
        return (
            small
            if abs(np.diff(self.counts @ lost)[0]) < 2 * math.sqrt(self.both @ lost**2)
            else None
        )

    def reaches(self, deviations: float) -> bool:
        """Whether the rows beyond some deviations hold enough of the squares to do harm."""
        nearer = self._squares[np.searchsorted(EDGES, deviations * self.deviation / self.unit) - 1]
        return self._squares[-1] > (1 + LEAST_HARM / 2) * nearer

    def far_rows(self, counts: Floats, chance: float, deviations: float) -> FarRows | None:
        """Find the outermost cluster, on one side, that the tail inside cannot explain.

        It must lie at least `deviations` out. The more harm it would do, the less proof it needs:
        its p-value over its harm must be below `chance`.
        """
        beyond, sizes = counts[::-1].cumsum()[::-1], self.unit * EDGES
        most = min(MOST_SHARE * self.rows + math.sqrt(self.rows), self.both.sum() / 2)
        bins = np.flatnonzero((beyond > 0) & (beyond <= most))
        within = self._squares[bins - 1]
        reach = beyond[bins] * EDGES[bins] ** 2 * (sizes[bins] > deviations * self.deviation)
        if not len(bins) or reach.max() <= LEAST_HARM * within[0]:
            return None
        inner, outer = np.nonzero(np.triu(reach > LEAST_HARM * within[:, None], k=1))
        if not len(inner):
            return None
        index = _tail_indices(counts, bins)
        if (unknown := np.isnan(index)).any():  # a shifted bulk can leave a side to the far rows
            index[unknown] = np.nan_to_num(_tail_indices(self.both, bins[unknown]), nan=LEAST_INDEX)
        index = index[inner] * (self.both.cumsum()[bins - 1] >= 2)[inner]
        harm, inner, outer = (reach / within)[outer], bins[inner], bins[outer]
        onward = (EDGES[inner] / EDGES[outer]) ** index
        p_values = special.betainc(beyond[outer], beyond[inner] - beyond[outer] + 1, onward)
        found = np.flatnonzero((p_values < chance * harm.clip(min=1)) & (index > 0))
        if not len(found):
            return None
        end = outer[found[(beyond * EDGES**2)[outer[found]].argmax()]]
        found = found[outer[found] == end]
        best = found[p_values[found].argmin()]
        cut = inner[best] + _emptiest(counts[inner[best] : end])
        return FarRows(self.unit * EDGES[cut], round(beyond[cut]), float(harm[best]))


def _tail_indices(counts: Floats, bins: np.ndarray) -> Floats:
    """Hill's estimate from the rows just inside each bin, with its margin; NaN if too few are."""
    inside = np.append(0, counts.cumsum())
    beyond = inside[-1] - inside
    exposure = np.append(0, (beyond[1:] + counts / 2).cumsum()) * math.log(2) / PER_OCTAVE
    wanted = np.clip(beyond[bins], INSIDE_ROWS, inside[bins].clip(min=INSIDE_ROWS))
    first = np.searchsorted(inside, inside[bins] - wanted, side="right") - 1
    share = np.minimum(1 / (1 + 3 / np.sqrt(wanted)), INDEX_SHARE)
    with np.errstate(all="ignore"):
        index = (inside[bins] - inside[first]) / (exposure[bins] - exposure[first])
    return np.where(first < 0, np.nan, np.minimum(share * index, GREATEST_INDEX))


def _emptiest(counts: Floats) -> int:
    """Return the middle of the outermost stretch that holds the fewest rows in an octave."""
    width = min(PER_OCTAVE, len(counts))
    octaves = np.convolve(counts, np.ones(width), "valid")
    fewest = np.flatnonzero(octaves == octaves.min())
    start = fewest[np.flatnonzero(np.diff(fewest, prepend=-2) > 1)[-1]]
    return int(start + fewest[-1] + width) // 2


def residuals_of(batch: Batch, fit: Fit) -> Floats:
    return batch.response - fit if isinstance(fit, float) else batch.y - batch.eta(fit)


def _count(rows: OwnRows, coef: Fit, unit: float) -> list[Floats]:
    width = len(EDGES) + 1
    counts = np.zeros(2 * width)
    for batch in rows.batches():
        residuals = residuals_of(batch, coef)
        octaves = np.log2(np.abs(residuals).clip(min=1e-300)) - (math.log2(unit) + LOWEST)
        bins = (octaves * PER_OCTAVE + 1).clip(0, width - 1).astype(np.intp)
        counts += np.bincount(bins + width * (residuals > 0), batch.weights > 0, 2 * width)
    return [counts.reshape(2, width)]
