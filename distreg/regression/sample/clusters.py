"""The regression's sums by cluster, which stay hidden as `data.cluster_sums` describes."""

import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.data.cluster_sums import MOST_CELLS, ROLE, ClusterSums
from distreg.data.groups import Groups
from distreg.regression.sample.own_rows import Batch, OwnRows
from distreg.regression.sample.sample import Sample


class Tally(Protocol):
    """Some sums for each cluster, of size 1 at most, and what is made of them."""

    @property
    def width(self) -> int: ...

    def add(self, rows: OwnRows, places: Indices, sums: Floats) -> Floats:
        """Add each row to the line of `sums` that `places` has for its cluster, unless that is -1.

        Returns any plain sums over the same rows.
        """

    def reduce(self, sums: Floats) -> list[Floats]:
        """Return sums over whole clusters."""


def clusters_of(sample: Sample) -> Groups:
    """The root's own record of the clusters, whose counts are those of all ranks."""
    return sample.crew.own_rows(0).placement.groups[ROLE]


def over_clusters(sample: Sample, tally: Tally) -> list[Floats]:
    """Return the tally's plain sums and then its reductions, added over all ranks."""
    clusters = clusters_of(sample)
    parts = math.ceil(clusters.count * tally.width / MOST_CELLS)
    for part in range(parts):
        if clusters.shared:
            (padded,) = sample.total("shared clusters", _own_parts, tally, part, parts)
            sample.crew.instruct(sample.view, _reduce_whole, tally, padded)
        else:
            sample.crew.instruct(sample.view, _reduce_alone, tally, part, parts)
    return sample.total("sandwich", _hand_in)


def placed_batches(rows: OwnRows, places: Indices) -> Iterator[tuple[Batch, Indices]]:
    """Pass over the rows whose cluster has a place, and give those places."""
    for run in rows.iterate_short_runs():
        found = places[run.extras[ROLE].astype(np.intp)]
        if found.min() >= 0:
            yield rows.batch(run), found
        elif len(chosen := np.flatnonzero(found >= 0)):
            yield rows.batch(run.take(chosen)), found[chosen]


def _own_parts(rows: OwnRows, tally: Tally, part: int, parts: int) -> list[Floats]:
    """Sum one part of the rank's clusters. Return the shared ones, padded if they begin here."""
    sums = ClusterSums(rows.placement.groups[ROLE], tally.width, part, parts)
    rows.kept["cluster sums"] = tally.add(rows, sums.places, sums.sums), sums
    return [sums.message()]


def _reduce_whole(rows: OwnRows, tally: Tally, padded: Floats) -> None:
    plain, sums = rows.kept.pop("cluster sums")
    found = [plain, *tally.reduce(sums.whole(padded))]
    earlier = rows.kept.get("cluster totals", [0] * len(found))
    rows.kept["cluster totals"] = [old + new for old, new in zip(earlier, found, strict=True)]


def _reduce_alone(rows: OwnRows, tally: Tally, part: int, parts: int) -> None:
    _reduce_whole(rows, tally, *_own_parts(rows, tally, part, parts))


def _hand_in(rows: OwnRows) -> list[Floats]:
    return rows.kept.pop("cluster totals")
