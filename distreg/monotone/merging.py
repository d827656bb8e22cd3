"""Federated jobs: bins that have no rows, or at least `min_count`, outside every rank.

A rank can subtract its own part from a total, so the rows outside it are what count. The root
broadcasts pooled counts, and learns from a masked sum only how many ranks object to each candidate.
No response is read.
"""

from functools import partial

import numpy as np

from distreg.arrays import Floats, Indices, Mask, is_small
from distreg.disclosure.policy import DisclosurePolicy
from distreg.monotone.bins import Bins
from distreg.monotone.local import LocalRows
from distreg.monotone.runs import counts_in_runs, runs
from distreg.network import Network


def merge_unsafe_bins(
    net: Network, role: str, bins: Bins, has_entry: bool, policy: DisclosurePolicy
) -> Indices:
    """Return the first index of each merged bin. Delayed entries are counted separately."""
    [counts] = net.ask("counts by bin", partial(_count_bins, role, bins, has_entry), rows=1)
    spans = runs(len(bins))
    is_unsafe = find_unsafe_runs(net, counts, spans, policy.min_count)
    if is_unsafe[np.argmax(spans[1] - spans[0])]:
        raise policy.make_refusal(
            f"fewer than {policy.min_count} rows of the curve"
            f"{', or of its delayed entries,' * has_entry} lie outside one rank, or in all",
            "merge small groups of by",
            "leave those few rows out",
        )
    return _choose_runs(counts[0], spans, is_unsafe)


def find_unsafe_runs(net: Network, counts: Floats, spans: Indices, min_count: int) -> Mask:
    """Return whether some row of `counts` is too small in each run, pooled or outside a rank.

    `counts` is the total of the ranks' `LocalRows.counts`.
    """
    [objections] = net.ask("objections", partial(_object, counts, spans, min_count), rows=1)
    return (objections > 0) | _has_small_count(counts, spans, min_count)


def _count_bins(role: str, bins: Bins, has_entry: bool, local: LocalRows) -> list[Indices]:
    counts = [local.count(role, bins.high)]
    if has_entry:  # an entry at the start subtracts no exposure, so it conceals no other entry
        counts.append(local.count("entry", np.append(bins.low[0], bins.high))[1:])
    local.counts = np.array(counts)
    return [local.counts]


def _object(counts: Floats, spans: Indices, min_count: int, local: LocalRows) -> list[Mask]:
    return [_has_small_count(counts - local.counts, spans, min_count)]


def _has_small_count(counts: Floats, spans: Indices, min_count: int) -> Mask:
    totals = counts_in_runs(counts, spans)
    return np.logical_or.reduce(is_small(totals, min_count))


def _choose_runs(counts: Floats, spans: Indices, is_unsafe: Mask) -> Indices:
    """Return the starts of safe runs that cover the bins, at the least sum of squared sizes."""
    # Only a run that contains an unsafe bin is worth merging. The first runs are the single bins.
    is_candidate = counts_in_runs(is_unsafe[: len(counts)].astype(np.intp), spans) > 0
    is_candidate[: len(counts)] = True
    spans = spans[:, is_candidate & ~is_unsafe]
    spans = spans[:, np.argsort(spans[1], kind="stable")]
    costs = counts_in_runs(counts + 1, spans) ** 2  # the 1 keeps empty bins separate
    min_costs, previous = [0.0] + [np.inf] * len(counts), [0] * (len(counts) + 1)
    for start, stop, cost in zip(*spans.tolist(), costs.tolist(), strict=True):
        if min_costs[start] + cost < min_costs[stop]:
            min_costs[stop], previous[stop] = min_costs[start] + cost, start
    starts = [previous[-1]]
    while starts[-1]:
        starts.append(previous[starts[-1]])
    return np.array(starts[::-1])
