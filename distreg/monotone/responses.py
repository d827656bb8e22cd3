"""The ratios of a regression: the mean response in each bin, and the spread about it.

The ranks total their rows once. A first exchange gives the pooled means. For the second, each rank
moves its own squares to those means, so that no digits are lost and no centre is sent.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from distreg.arrays import Floats
from distreg.errors import InputError
from distreg.monotone.bins import Bins
from distreg.monotone.families import BERNOULLI, NORMAL
from distreg.monotone.local import LARGEST, OVERFLOW, LocalRows, Placement
from distreg.monotone.ratios import MEAN_ROUNDING, Ratios, Spread
from distreg.network import Network
from distreg.solvers.bin_totals import ROWS, WW, WWY, WWYY, WX, WY, WYY, W, add_totals, empty_totals
from distreg.solvers.grids import Slots

GLANCE = 64  # rows enough to see that a response is not binary
ROUNDING = 1e-13
TWO_VALUES = 1e-12  # the share of the fourth moment that may be left to rounding
DIGITS = 12  # to which two values are known from their moments


@dataclass
class LocalTotals:
    """One rank's sums by bin, about centres of its own."""

    table: Floats
    centres: Floats
    values: Counter[float] | None = field(default_factory=Counter)  # of y, unless it has many

    @classmethod
    def empty(cls, bins: Bins, weighted: bool) -> "LocalTotals":
        centres = np.column_stack([bins.high, np.full(len(bins), np.nan)])
        return cls(empty_totals(len(bins), weighted), centres)

    def add(self, slots: Slots, x: Floats, y: Floats | None, weights: Floats | None) -> None:
        add_totals(slots, x, y, weights, self.centres, self.table)

    def column(self, index: int) -> Floats:
        """Return a column of the table, which without weights holds only the first four."""
        if index >= self.table.shape[1]:
            index = {ROWS: W, WW: W, WWY: WY, WWYY: WYY}[index]
        return self.table[:, index]

    def about(self, mean: Floats) -> list[Floats]:
        """Return the sums of w r, w r², w² r and w² r², where r is y less `mean`."""
        shift, sums = np.nan_to_num(self.centres[:, 1] - mean), []
        for columns in ((W, WY, WYY), (WW, WWY, WWYY)):
            weight, linear, square = map(self.column, columns)
            moved = linear + shift * weight
            sums += [moved, square + shift * (linear + moved)]
        return sums


def mean_responses(
    net: Network, placement: Placement, role: str, sums_x: bool, min_count: int
) -> Ratios:
    """Return the ratios of the bins that hold rows.

    The caller gives them their edges, and their points too unless `sums_x`.
    """
    bins = placement.bins
    task = partial(_totals, placement, role, sums_x)
    (rows, w, ww, wx, wy), many_values = net.ask("totals by bin", task)
    held = w > 0
    divisor = np.where(held, w, 1)
    x, mean = np.clip(bins.high + wx / divisor, bins.low, bins.high), wy / divisor
    overall, unit = wy.sum() / w.sum(), np.ptp(mean[held]) or 1.0
    task = partial(_spread, mean, None if many_values else (overall, unit))
    sums, moments = net.ask("spread by bin", task)
    if not np.isfinite(sums).all():
        raise InputError(OVERFLOW)

    wr, wrr, wwr, wwrr = sums[:, held]
    rows, w, ww, x, mean = rows[held], w[held], ww[held], x[held], mean[held]
    varies = wrr > w * (MEAN_ROUNDING * mean) ** 2
    two_values = None if many_values else _two_values(moments, overall, unit, min_count)
    least, greatest = two_values or (0.0, 1.0)
    scale = greatest - least
    if two_values:
        mean = (mean - least + (wr / w if least else 0)) / scale  # restores digits that cancel
        mean = np.where(np.abs(mean - 0.5) < 0.5 - TWO_VALUES, mean, mean > 0.5)
    wrr, wwr, wwrr = varies * np.array([wrr / scale, wwr, wwrr / scale]) / scale
    return Ratios(
        family=BERNOULLI if two_values else NORMAL,
        mean=mean,
        weight=w,
        rows=rows,
        w=w,
        ww=ww,
        x=x,
        low=bins.low[held],
        high=bins.high[held],
        edges=np.empty(0),
        joined=False,
        exact=bins.exact,
        tied_rows=rows * (bins.low == bins.high)[held],
        spread=Spread(wrr, wwr, wwrr),
        two_values=(least, greatest),
        placement=placement,
    )


def _two_values(
    moments: Floats, centre: float, unit: float, min_count: int
) -> tuple[float, float] | None:
    """Return the values of a response that has just two, from its moments up to the fourth.

    They are the roots of r² = a + b r, a regression that leaves no residual for two values alone.
    A response that is always 0 or always 1 is taken for an indicator. A value of fewer than
    `min_count` rows is not returned, unless the two values are codes that differ by 1.
    """
    with np.errstate(all="ignore"):
        _, mean, m2, m3, m4 = moments / moments[0]
        variance = m2 - mean**2
        if variance <= ROUNDING * m2:
            return (0.0, 1.0) if centre + unit * mean in (0, 1) else None
        b = (m3 - mean * m2) / variance
        a = m2 - b * mean
        if not abs(m4 - a * m2 - b * m3) <= TWO_VALUES * m4 < np.inf:
            return None
    gap = math.sqrt(b**2 + 4 * a)
    digits = DIGITS - math.ceil(math.log10(gap * unit))
    least, greatest = (
        round(float(centre + unit * (b + side * gap) / 2), digits) for side in (-1, 1)
    )
    rarer_count = moments[0] * (0.5 - abs(mean - b / 2) / gap)
    is_suppressed = round(rarer_count) < min_count > 1 and greatest - least != 1
    return None if is_suppressed else (least + 0.0, greatest + 0.0)


def _totals(placement: Placement, role: str, sums_x: bool, local: LocalRows) -> list[Floats]:
    totals = LocalTotals.empty(placement.bins, local.weighted)
    for chunk, slots in placement.chunks(local):
        totals.add(slots, chunk[placement.role], chunk[role], chunk.get("weights"))
        if totals.values is not None:
            totals.values = _count_values(totals.values, chunk[role])
    centre = np.where(totals.column(ROWS) > 0, totals.centres[:, 1], 0)
    if not (np.isfinite(totals.table).all() and (np.abs(centre) <= LARGEST).all()):
        local.refuse()
    local.totals = totals
    wx, wy = totals.column(WX) * sums_x, totals.column(WY) + centre * totals.column(W)
    return [np.array([*map(totals.column, (ROWS, W, WW)), wx, wy]), np.array(totals.values is None)]


def _count_values(seen: Counter[float], y: Floats) -> Counter[float] | None:
    values = set(seen)
    if len(values) < 2:
        values |= {*y[:GLANCE].tolist(), float(y.min()), float(y.max())}
    if len(values) > 2:
        return None
    counts = Counter({value: int(np.count_nonzero(y == value)) for value in values})
    return seen + counts if counts.total() == len(y) else None


def _spread(mean: Floats, scaling: tuple[float, float] | None, local: LocalRows) -> list[Floats]:
    totals: LocalTotals = local.totals
    moments = np.zeros(5)
    with np.errstate(over="ignore", invalid="ignore"):  # the root sees to what is not finite
        if scaling and totals.values:
            for value, count in totals.values.items():
                moments += count * ((value - scaling[0]) / scaling[1]) ** np.arange(5)
        return [np.array(totals.about(mean)), moments]
