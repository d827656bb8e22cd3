"""Sums over cells: the rows of one cluster in one block of the fit.

The ranks total their cells and reduce them, so the root gets only totals over all clusters.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from distreg.arrays import Floats, Indices, Mask
from distreg.data.cluster_sums import MOST_CELLS, ROLE, ClusterSums, refuse_one_cluster
from distreg.disclosure.policy import DisclosurePolicy
from distreg.monotone.local import Chunk, LocalRows, Placement, select
from distreg.monotone.merging import find_unsafe_runs
from distreg.monotone.ratios import Blocks, Ratios
from distreg.network import Network

COLUMNS = 5  # of a cell: rows, weight, squared weights, residual, and its rows' squared residuals
ROUNDING = 1e-9  # of a share, which has travelled as a whole number
LEAST_SHARE = 0.25  # of the mean share; an event in a tiny exposure would otherwise decide alone


class Products(NamedTuple):
    """Totals over the clusters, by block. A `lag` is between a block and the next.

    A cell's *share* is of its block's weight, and its *pairs* are the square of that, less what
    each row makes with itself. A covariance between rows is estimated as products over their base.
    """

    pairs: Floats
    lag_pairs: Floats
    products: Floats  # of the residuals of different rows
    lag_products: Floats
    base: Floats
    lag_base: Floats
    base_squares: Floats  # these two show how few clusters the base rests on
    lag_base_squares: Floats
    cells: Floats  # that hold a pair
    freedom: Floats  # the same, less what the block's own mean takes
    paired_rows: Floats  # behind `products`
    lag_rows: Floats  # behind `lag_products`

    def suppress(self, min_count: int) -> "Products":
        """Drop the covariances of the blocks where fewer than `min_count` rows determine them."""
        if min_count == 1:
            return self
        within, lag = self.paired_rows >= min_count, self.lag_rows >= min_count
        names = ("products", "base", "base_squares", "cells", "freedom")
        lag_names = ("lag_products", "lag_base", "lag_base_squares")
        masks = dict.fromkeys(names, within) | dict.fromkeys(lag_names, lag)
        return self._replace(**{name: getattr(self, name) * mask for name, mask in masks.items()})


def count_clusters(net: Network) -> int:
    """Return the number of clusters among the rows that are being fitted, or refuse one."""
    count = net.local.clusters.count
    if net.local.group is not None:
        whole, shared = net.ask("clusters of a group", _count_present, rows=1)
        count = int(whole) + np.count_nonzero(shared)
    refuse_one_cluster(count)
    return int(count)


def _present(local: LocalRows) -> Mask:
    assert local.clusters is not None
    present = np.zeros(len(local.clusters.labels), bool)
    for chunk in local.chunks():
        present[chunk[ROLE].astype(np.intp)] = True
    return present


def _count_present(local: LocalRows) -> list[np.ndarray]:
    assert local.clusters is not None
    slots = local.clusters.slots[_present(local)]
    shared = np.bincount(slots[slots >= 0], minlength=local.clusters.shared)
    return [(slots < 0).sum(), shared]


def merge_unsafe_parts(
    net: Network,
    ratios: Ratios,
    parts: Blocks,
    response: str | None,
    count: int,
    policy: DisclosurePolicy,
) -> Blocks:
    """Merge `parts` until each product has no clusters, or `min_count`, outside every rank.

    Clusters are counted, not rows: the products of a few large clusters, with the bins' totals,
    can be solved for a small cluster beside them. No cluster may cross ranks.
    """
    while True:
        cells = Cells.of(ratios, parts, response, count)
        task = partial(cells.count_pairs, _count_passes(net.local.clusters.count, parts))
        [counts] = net.ask("clusters by step", task, rows=1)
        spans = np.arange(len(parts)) + np.array([[0], [1]])
        unsafe = np.flatnonzero(find_unsafe_runs(net, counts, spans, policy.min_count))
        if not len(unsafe):
            return parts
        if len(parts) == 1:
            raise policy.make_refusal(
                f"fewer than {policy.min_count} clusters of two or more rows lie outside one rank, "
                "or in all, so the products by cluster would reveal their sums",
                "name a column with more clusters",
                "leave cluster unset",
            )
        # Each round merges disjoint pairs, so that no part grows more than it must.
        cuts = np.minimum(unsafe + 1, len(parts) - 1)
        parts = Blocks.average(ratios, np.delete(parts.starts, cuts[cuts % 2 == cuts[0] % 2]))


def _count_passes(cluster_count: int, blocks: Blocks) -> int:
    return math.ceil(cluster_count * COLUMNS * len(blocks) / MOST_CELLS)


def cluster_products(
    net: Network, ratios: Ratios, blocks: Blocks, response: str | None, count: int
) -> Products:
    """Return the products of `count` clusters. A density has no `response`."""
    groups, cells = net.local.clusters, Cells.of(ratios, blocks, response, count)
    parts = _count_passes(groups.count, blocks)
    totals = np.zeros((len(Products._fields), len(blocks)))
    for part in range(parts):
        task = partial(cells.reduce_alone, part, parts)
        if groups.shared:
            [padded] = net.ask("shared clusters", partial(cells.total, part, parts))
            task = partial(cells.reduce, padded)
        totals += net.ask("products by cluster", task)[0]
    return Products(*totals)


@dataclass(frozen=True)
class Cells:
    """Tells a rank how to total its cells."""

    placement: Placement
    response: str | None
    is_rate: bool
    edges: Floats  # of the blocks
    fit: Floats  # in the units of the response
    unit: float  # the gap between a response's two values, or 1
    scales: Floats  # by column and block, a size that no cell exceeds
    clusters: int

    @classmethod
    def of(cls, ratios: Ratios, blocks: Blocks, response: str | None, count: int) -> "Cells":
        assert ratios.placement is not None
        wrr, wwrr = map(blocks.sum_near, ratios.squares_about(blocks.fit))
        rows, weight, ww = map(blocks.sum_near, (ratios.rows, ratios.weight, ratios.ww))
        is_rate = ratios.is_rate
        residual = wrr if is_rate else np.sqrt(weight) * np.sqrt(wrr)
        scales = np.array([rows, weight, ww, residual, wwrr])
        return cls(
            ratios.placement,
            response,
            is_rate,
            np.append(ratios.low[0], ratios.high[blocks.starts[1:] - 1]),
            ratios.in_units(blocks.fit[blocks.starts[:-1]]),
            ratios.two_values[1] - ratios.two_values[0],
            np.where(scales > 0, scales, 1),
            count,
        )

    def total(self, part: int, parts: int, local: LocalRows) -> list[Floats]:
        assert local.clusters is not None
        local.cells = sums = ClusterSums(local.clusters, self.scales.size, part, parts)
        table = sums.sums.reshape(-1, *self.scales.shape)
        block_of = np.searchsorted(self.edges[1:-1], self.placement.bins.high)
        for chunk, slots in self.placement.chunks(local):
            lines = sums.places[chunk[ROLE].astype(np.intp)]
            chunk = chunk | {"line": lines, "block": block_of[slots]}
            if lines.min() < 0:
                chunk = select(chunk, lines >= 0)
            (self._add_events if self.is_rate else self._add_responses)(chunk, table)
        if self.is_rate:
            self._finish_rates(table)
        table /= self.scales
        return [sums.message()]

    def count_pairs(self, pass_count: int, local: LocalRows) -> list[Floats]:
        """Count, by block, the clusters behind `Products.products` and behind its lag."""
        local.counts = np.zeros((2, len(self.fit)))
        for index in range(pass_count):
            self.total(index, pass_count, local)
            rows, weight = local.cells.sums.reshape(-1, *self.scales.shape).transpose(1, 0, 2)[:2]
            is_present, is_paired = self._classify(rows * self.scales[0], weight)
            local.counts += is_paired.sum(axis=0), _lagged(is_present).sum(axis=0)
        return [local.counts]

    def _classify(self, rows: Floats, share: Floats) -> tuple[Mask, Mask]:
        """Return whether each cell has any weight, and whether it holds a pair."""
        # Events are counted over time at risk, of which any two moments make a pair.
        if self.is_rate:
            return share > ROUNDING, share > ROUNDING
        return rows > 0.5, rows > 1.5

    def reduce_alone(self, part: int, parts: int, local: LocalRows) -> list[Floats]:
        return self.reduce(self.total(part, parts, local)[0], local)

    def reduce(self, padded: Floats, local: LocalRows) -> list[Floats]:
        table = local.cells.whole(padded).reshape(-1, *self.scales.shape) * self.scales
        rows, weight, ww, residual, own = table.transpose(1, 0, 2)
        total = self.scales[1]
        share, residual, own = weight / total, residual / total, own / total / total
        is_present, paired = self._classify(rows, share)
        pairs = paired * (share**2 - (0 if self.is_rate else ww / total / total))
        rest = np.where(share < 1 - ROUNDING, 1 - share, 0)
        # As in the analysis of variance, so that the largest clusters do not decide alone.
        say = 1 / np.maximum(share, LEAST_SHARE / self.clusters)
        lag_say, base = np.sqrt(_lagged(say)), say * pairs * rest
        found = Products(
            pairs,
            _lagged(share),
            paired * say * (residual**2 - own * rest),
            lag_say * _lagged(residual),
            base,
            lag_say * _lagged(share * np.sqrt(rest)),
            base**2,
            _lagged(base),
            1.0 * (base > 0),
            np.where(paired, rest, 0),
            paired * rows.round(),
            _lagged(is_present) * (rows + np.roll(rows, -1, axis=1)).round(),
        )
        return [np.array([each.sum(axis=0) for each in found])]

    def _add_responses(self, chunk: Chunk, table: Floats) -> None:
        assert self.response is not None
        w = chunk.get("weights", 1.0)
        residual = w * (chunk[self.response] - self.fit[chunk["block"]]) / self.unit
        for column, values in enumerate((1.0, w, w * w, residual, residual**2)):
            _add(table, chunk["line"], column, chunk["block"], values)

    def _add_events(self, chunk: Chunk, table: Floats) -> None:
        """Until `_finish_rates`, column 2 has the weight that leaves in a block, less entries."""
        lines, block, w = chunk["line"], chunk["block"], chunk.get("weights", 1.0)
        events = w * chunk[self.response] if self.response else w
        for column, values in ((0, 1.0), (3, events), (4, events * events)):
            _add(table, lines, column, block, values)
        if self.response is None:  # a density's rows are at risk over its whole range
            _add(table, lines, 2, len(self.fit) - 1, w)
            return
        for role, sign in (("time", 1), ("entry", -1)):
            if role in chunk:
                at = np.clip(chunk[role], self.edges[0], self.edges[-1])
                block = np.searchsorted(self.edges[1:-1], at)
                _add(table, lines, 2, block, sign * w)
                _add(table, lines, 1, block, sign * w * (at - self.edges[block + 1]))

    def _finish_rates(self, table: Floats) -> None:
        reaching = table[:, 2, ::-1].cumsum(axis=1)[:, ::-1]
        table[:, 1] = np.maximum(table[:, 1] + reaching * np.diff(self.edges), 0)
        table[:, 2] = 0
        table[:, 3] -= self.fit * table[:, 1]


def _add(
    table: Floats, lines: Indices, column: int, block: Indices | int, values: Floats | float
) -> None:
    np.add.at(table.reshape(-1), (lines * COLUMNS + column) * table.shape[2] + block, values)


def _lagged(by_cell: np.ndarray) -> Floats:
    """Return each cell times the same cluster's in the next block, and 0 for the last."""
    return by_cell * np.pad(by_cell[:, 1:], [(0, 0), (0, 1)])
