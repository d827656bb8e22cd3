"""The ratios of a density and of a hazard: events over exposure in each bin."""

from dataclasses import replace
from functools import partial

import numpy as np

from distreg.arrays import Floats
from distreg.errors import InputError
from distreg.monotone.families import POISSON
from distreg.monotone.local import OVERFLOW, LocalRows, Placement
from distreg.monotone.ratios import Ratios
from distreg.monotone.responses import LocalTotals
from distreg.network import Network
from distreg.solvers.bin_totals import ROWS, WW, WWY, WX, WY, W
from distreg.solvers.binning import add_tie_counts

ROUNDING = 1e-13
NARROWEST = 1e-290  # a count over a smaller width overflows


def densities(net: Network, placement: Placement, origin: float, exact: bool) -> Ratios:
    [(rows, w, ww)] = net.ask("totals by bin", partial(_counts, placement))
    edges = np.maximum(np.append(origin, placement.bins.high), origin)
    sums = np.array([rows, w, ww, w, ww, np.diff(edges) * w.sum()])
    return _rates(edges, sums, rows * exact, exact, placement)


def hazards(net: Network, placement: Placement, exact: bool) -> Ratios:
    edges = np.append(placement.bins.low[0], placement.bins.high)
    sums, tied_rows, entering = net.ask("totals by bin", partial(_life_table, placement, edges))
    if not np.isfinite(sums).all():
        raise InputError(OVERFLOW)
    if not (sums[-1] > NARROWEST).any():
        raise InputError("No subject is at risk for any time: every time equals its entry.")
    increments = _bound_increments(sums, tied_rows, entering, np.diff(edges))
    return _rates(edges, sums, tied_rows, exact, placement, increments)


def compute_midpoints(ratios: Ratios) -> Floats:
    """Return the middle of each bin's exposure."""
    edges = ratios.edges
    x = edges[:-1] + np.diff(edges) / 2
    # No one outlives the last bin, so its exposure centres on the mean time lived there.
    if len(ratios) > 1 and ratios.w[-1] > 0 and not ratios.exact:
        x[-1] = min(x[-1], edges[-2] + ratios.weight[-1] / ratios.w[-1])
    return x


def _bound_increments(sums: Floats, tied_rows: Floats, entering: Floats, widths: Floats) -> Floats:
    """Return lower and upper bounds on each bin's Nelson-Aalen sum, in any order of its exits.

    Where rows enter within a bin, the upper bound takes the number at risk to be at least the
    lesser of its mean and its final value. `entering` has the entries' weights, or is empty.
    """
    rows, w, _, events, _, exposure = sums
    row_weight = np.divide(w, rows, out=np.ones(len(w)), where=rows > 0)
    reaching = w[::-1].cumsum()[::-1]
    if len(entering):
        reaching -= np.append(entering[:0:-1].cumsum()[::-1], 0)
    max_at_risk = np.maximum(reaching, w)
    others = max_at_risk - w + np.maximum(tied_rows * row_weight - events, 0)
    if len(entering):
        others = np.minimum(others, exposure / np.maximum(widths, NARROWEST))
    # For d events that leave no one at risk, log(1 + 2 d) is above the sum 1 + 1/2 + ... + 1/d.
    upper = np.log1p(events / np.maximum(others, row_weight / 2))
    return np.array([events / np.where(events > 0, max_at_risk, 1), upper])


def _rates(
    edges: Floats,
    sums: Floats,
    tied_rows: Floats,
    exact: bool,
    placement: Placement,
    increments: Floats | None = None,
) -> Ratios:
    """Return events over exposure. A bin with no exposure joins the next that has some.

    The rows of `sums` count the rows, their weights and squared weights, the same two for the
    events, and the exposure.
    """
    exposed = sums[-1] > NARROWEST
    # Rows that tie with the start, to rounding, would have an infinite rate.
    tie = edges[1] - edges[0] < ROUNDING * min(abs(edges[0]), edges[-1] - edges[0])
    exposed[0] &= not (tie and exposed[1:].any())
    firsts = np.append(0, np.flatnonzero(exposed)[:-1] + 1)
    rows, w, ww, events, event_ww, exposure = np.add.reduceat(sums, firsts, axis=1)
    edges = np.append(edges[firsts], edges[-1])
    ratios = Ratios(
        family=POISSON,
        mean=events / exposure,
        weight=exposure,
        rows=rows,
        w=w,
        ww=ww,
        x=np.empty(0),
        low=edges[:-1],
        high=edges[1:],
        edges=edges,
        joined=False,
        exact=exact,
        tied_rows=tied_rows[np.append(firsts[1:], 0) - 1],
        event_ww=event_ww,
        increments=None if increments is None else np.add.reduceat(increments, firsts, axis=1),
        placement=placement,
    )
    return replace(ratios, x=compute_midpoints(ratios))


def _counts(placement: Placement, local: LocalRows) -> list[Floats]:
    totals = LocalTotals.empty(placement.bins, local.weighted)
    for chunk, slots in placement.chunks(local):
        totals.add(slots, chunk["x"], None, chunk.get("weights"))
    return [np.array([*map(totals.column, (ROWS, W, WW))])]


def _life_table(placement: Placement, edges: Floats, local: LocalRows) -> list[Floats]:
    exits, entries = (LocalTotals.empty(placement.bins, local.weighted) for _ in range(2))
    exits.centres[:, 1] = 0
    if delayed := "entry" in local.rows.columns:
        locator = placement.bins.locator()
    tied_rows = np.zeros(len(placement.bins))
    for chunk, slots in placement.chunks(local):
        weights = chunk.get("weights")
        exits.add(slots, chunk["time"], chunk["event"], weights)
        add_tie_counts(slots, chunk["time"], edges[1:], tied_rows)
        if delayed:
            entries.add(locator.locate(chunk["entry"]), chunk["entry"], None, weights)
    until_exit = _time_lived(exits, edges)
    exposure = until_exit - _time_lived(entries, edges)
    exposure[exposure <= ROUNDING * until_exit] = 0
    sums = np.array([*map(exits.column, (ROWS, W, WW, WY, WWY)), exposure])
    return [sums, tied_rows, entries.column(W) if delayed else np.empty(0)]


def _time_lived(totals: LocalTotals, edges: Floats) -> Floats:
    """Return the weighted time spent in each bin on the way to each row's x."""
    reaching = totals.column(W)[::-1].cumsum()[::-1]
    return reaching * np.diff(edges) + totals.column(WX)
