"""Pooled histograms from masked counts, refined where a quantile or a tie is to be located.

The first round counts the rows by octave, and each later one divides the selected bins. Counts add
up exactly, so the result does not depend on how the rows are split.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from distreg.arrays import Floats, Indices, Mask
from distreg.network import Network

POWERS_OF_TWO = np.ldexp(1.0, np.arange(-1074, 1024))
COMMON_VALUES = np.array([0.0, 1.0])  # each has a bin to itself from the start
PART_LIMITS = (2, 64)
UNDIVIDED_PART_LIMITS = (8, 4096)  # for a bin whose rows the last round did not separate

Passes = Callable[[], Iterator[list[Floats]]]  # by block, the finite values of some variables


@dataclass(frozen=True)
class Histogram:
    """The bins that have rows, in order. Each holds the values with `low` <= x < `high`."""

    low: Floats
    high: Floats
    counts: Indices
    local_counts: Indices  # this rank's part
    is_undivided: Mask  # whether the bin has all rows of the one that it was cut from

    @property
    def is_tie(self) -> Mask:
        """Whether each bin holds a single float."""
        return np.nextafter(self.low, np.inf) >= self.high

    def divide(self, selected: Indices, min_count: int) -> Floats:
        """Return edges that cut the `selected` bins into parts of about `min_count` rows."""
        edges = [self.low, self.high]
        for index in selected:
            low, high, is_undivided = self.low[index], self.high[index], self.is_undivided[index]
            limits = UNDIVIDED_PART_LIMITS if is_undivided else PART_LIMITS
            part_count = int(np.clip(self.counts[index] // min_count, *limits))
            edges.append(np.linspace(low, high, part_count + 1).clip(low, high))
            if is_undivided:  # a tie is usually at a round number, which saves many rounds
                edges.append(_isolate(np.array([_find_roundest(low, high)])))
        return np.unique(np.concatenate(edges))


def refine_histograms(
    net: Network,
    passes: Passes,
    selectors: Sequence[Callable[[Histogram], Indices]],
    min_count: int,
) -> list[Histogram]:
    """Divide each variable's bins until its selector picks none. Collective."""
    octaves = [-POWERS_OF_TWO, POWERS_OF_TWO, _isolate(COMMON_VALUES)]
    initial = np.unique(np.concatenate([*octaves, np.finfo(float).max * np.array([-1, 1])]))
    pending = dict.fromkeys(range(len(selectors)), initial)
    histograms: dict[int, Histogram] = {}
    while pending:
        local = {variable: np.zeros(len(edges) - 1) for variable, edges in pending.items()}
        for block in passes():
            for variable, edges in pending.items():
                local[variable] += np.diff(np.sort(block[variable]).searchsorted(edges))
        totals = net.sum_each("counts near knots", *local.values(), rows=1)
        for (variable, edges), total in zip(list(pending.items()), totals, strict=True):
            histogram = _make_histogram(edges, total, local[variable], histograms.get(variable))
            histograms[variable] = histogram
            selected = selectors[variable](histogram) if len(histogram.counts) else np.empty(0, int)
            if len(selected := selected[~histogram.is_tie[selected]]):
                pending[variable] = histogram.divide(selected, min_count)
            else:
                del pending[variable]
    return list(histograms.values())


def _make_histogram(
    edges: Floats, totals: Floats, local: Floats, previous: Histogram | None
) -> Histogram:
    occupied = np.flatnonzero(totals > 0.5)
    low, high, counts = edges[occupied], edges[occupied + 1], np.rint(totals[occupied]).astype(int)
    is_undivided = np.zeros(len(low), dtype=bool)
    if previous is not None:
        parents = previous.low.searchsorted(low, side="right") - 1
        was_cut = (low != previous.low[parents]) | (high != previous.high[parents])
        has_all_rows = counts == previous.counts[parents]
        is_undivided = np.where(was_cut, has_all_rows, previous.is_undivided[parents])
    return Histogram(low, high, counts, local[occupied].astype(int), is_undivided)


def _isolate(values: Floats) -> Floats:
    """Return the edges that give each of `values` a bin to itself."""
    return np.append(values, np.nextafter(values, np.inf))


def _find_roundest(low: float, high: float) -> float:
    """Return the number with the fewest digits from `low` up to, but without, `high`."""
    middle = min(low + (high - low) / 2, np.nextafter(high, -np.inf))
    candidates = (float(f"{middle:.{digits}e}") for digits in count())
    return next(number for number in candidates if low <= number < high)
