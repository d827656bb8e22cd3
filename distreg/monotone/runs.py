"""Runs of neighbouring bins at every scale, about five for each bin."""

import numpy as np

from distreg.arrays import Floats, Indices


def runs(count: int) -> Indices:
    """Return the starts and stops of runs of 1, 2, 3, 4, 6, 8, 12, ... bins, in that order."""
    shapes = [(1, 1)] + [(1 << k, n << k) for k in range(count.bit_length()) for n in (2, 3)]
    pairs = [np.add.outer([0, length], np.arange(0, count, stride)) for stride, length in shapes]
    return np.minimum(np.hstack(pairs), count)


def counts_in_runs(counts: Indices | Floats, runs: Indices) -> Floats:
    """Add whole numbers along the last axis."""
    before = np.zeros((*counts.shape[:-1], counts.shape[-1] + 1))
    np.cumsum(counts, axis=-1, out=before[..., 1:])
    return before[..., runs[1]] - before[..., runs[0]]


def sums_in_runs(values: Floats, runs: Indices) -> Floats:
    """Add any numbers, with no running total for one vast value to swamp."""
    return np.add.reduceat(np.append(values, 0), np.ravel(runs, order="F"))[::2]
