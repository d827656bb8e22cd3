"""The pooled means and standard deviations for `center`, `scale` and `poly`."""

from collections.abc import Callable, Sequence

import numpy as np

from distreg.arrays import Floats, Indices, is_small
from distreg.data.formula.histogram import Histogram, Passes, refine_histograms
from distreg.errors import InputError
from distreg.network import Network


def compute_moments(
    net: Network, passes: Passes, names: Sequence[str], min_count: int, federated: bool
) -> list[list[float]]:
    """Return each variable's mean and standard deviation. Collective.

    Where fewer than `min_count` rows differ from the rest, those two would show them. Such a
    variable gets the value of the rest, and 1.
    """

    def select_dominant_bin(histogram: Histogram) -> Indices:
        counts, total = histogram.counts, histogram.counts.sum()
        return np.flatnonzero((total - counts < min_count) & (counts >= min_count))

    histograms = refine_histograms(net, passes, [select_dominant_bin] * len(names), min_count)
    counts = np.array([histogram.counts.sum() for histogram in histograms])
    means, is_summed = np.zeros(len(names)), counts >= max(min_count, 2)
    for index, histogram in enumerate(histograms):
        if len(dominant := select_dominant_bin(histogram)):
            means[index], is_summed[index] = histogram.low[dominant[0]], False
        elif federated and is_summed[index] and _exposes_other_ranks(histogram, min_count):
            raise InputError(
                f"The mean of {names[index]} would rest on fewer than min_count={min_count} rows "
                "outside one rank, which could then compute their sum. Use the column as it is."
            )

    def sum_locally(transform: Callable[[int, Floats], Floats]) -> Floats:
        totals = np.zeros(len(names))
        for block in passes():
            for index in np.flatnonzero(is_summed).tolist():
                totals[index] += transform(index, block[index]).sum()
        return totals

    counts = counts.clip(min=2)
    means = np.where(is_summed, net.sum("centres", sum_locally(lambda _, x: x)) / counts, means)
    squares = net.sum("spreads", sum_locally(lambda index, x: np.square(x - means[index])))
    stds = np.sqrt(squares / (counts - 1))
    return np.column_stack([means, np.where(stds > 0, stds, 1)]).tolist()


def _exposes_other_ranks(histogram: Histogram, min_count: int) -> bool:
    """Whether the other ranks have few rows in all, or few that differ from a known value."""
    others = histogram.counts - histogram.local_counts
    differing = others.sum() - np.append(others[histogram.is_tie], 0)
    return bool(is_small(differing, min_count).any())
