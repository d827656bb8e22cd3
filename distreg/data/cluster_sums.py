"""Sums by cluster, which no rank sees unless it holds the cluster.

A cluster on one rank stays there. One that crosses ranks is summed under a pad that only its first
rank knows, so the root and the others see noise, and that rank does the rest of its arithmetic.
"""

import os

import numpy as np

from distreg.arrays import Floats
from distreg.data.groups import Groups
from distreg.errors import InputError

ROLE = "cluster"
MOST_CELLS = 1 << 23  # of the sums at one time; beyond it, the clusters take several passes
# Sums travel as whole numbers of this step, which add exactly. One of size 1 has 42 bits, and the
# pad has 52. That of a small cluster is smaller, and so is hidden the better.
STEP, PAD_BITS = 2.0**-42, 52


class ClusterSums:
    """A line of sums, each of size 1 at most, for one of several parts of a rank's clusters."""

    def __init__(self, clusters: Groups, width: int, part: int, parts: int) -> None:
        count, slots = len(clusters.slots), clusters.slots
        low, high = (clusters.shared * end // parts for end in (part, part + 1))
        whole = (slots < 0) & (np.arange(count) * parts // max(count, 1) == part)
        shared = (low <= slots) & (slots < high)
        chosen = np.flatnonzero(whole | shared)
        self.places = np.full(count, -1)  # each cluster's line, or -1 if it is in another part
        self.places[chosen] = np.arange(len(chosen))
        self.sums = np.zeros((len(chosen), width))
        self._is_shared, self._lines, self._length = shared[chosen], slots[shared] - low, high - low
        self._begun = slots[shared & clusters.first] - low
        noise = np.frombuffer(os.urandom(8 * len(self._begun) * width), np.int64)
        self._pads = (noise >> (64 - PAD_BITS)).reshape(-1, width)

    def message(self) -> Floats:
        """Return the sums of the shared clusters, padded if they begin here."""
        message = np.zeros((self._length, self.sums.shape[1]))
        message[self._lines] = np.round(self.sums[self._is_shared] / STEP)
        message[self._begun] += self._pads
        return message

    def whole(self, padded: Floats) -> Floats:
        """Return the lines of the clusters that begin here, given the total of all messages."""
        return np.vstack([self.sums[~self._is_shared], (padded[self._begun] - self._pads) * STEP])


def refuse_one_cluster(count: int) -> None:
    if count < 2:
        raise InputError(
            "All rows are in one cluster, and errors by cluster need at least two. Name a column "
            "with more clusters, or leave cluster unset."
        )
