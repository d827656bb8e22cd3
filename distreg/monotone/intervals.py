"""Pointwise bounds on an isotonised curve, from the totals of its bins."""

import numpy as np

from distreg.arrays import Floats, Mask
from distreg.monotone.ends import EndZones
from distreg.monotone.families import POISSON, SUPPORTS, unit_variance
from distreg.monotone.likelihood import likelihood_bounds
from distreg.monotone.limits import chernoff_quantile, likelihood_quantile, normal_quantile
from distreg.monotone.polyline import just_above, just_below
from distreg.monotone.ratios import Blocks, Ratios
from distreg.monotone.settings import CurveSettings

COARSE = 1 / 8  # of the rows; across a larger bin, real curves bend more than their noise hides
CLIFF = 3  # the steps of a smooth curve's fit are seldom wider than one interval


def pointwise_bounds(
    ratios: Ratios,
    blocks: Blocks,
    dispersion: Floats,
    zones: EndZones,
    settings: CurveSettings,
    shared: Floats | None = None,
) -> Floats:
    """Return rows x, low and high, to be joined by straight lines. See `Dependence.shared`."""
    rising = slice(None, None, 1 if settings.increasing else -1)
    if settings.interval == "chernoff":
        bounds = _chernoff_bounds(ratios, blocks, dispersion, settings.level)
    else:
        critical = blocks.by_bin(dispersion) * _critical_values(ratios, blocks, zones, settings)
        columns = (column[rising] for column in (ratios.mean, ratios.weight, blocks.fit, critical))
        bounds = likelihood_bounds(ratios.family, *columns)[:, rising]
    # Within an end zone the fit is biased outwards, so its inner bound is taken from the interior.
    last, first = bounds[rising]
    first[: zones.first] = first[zones.first - 1]
    last[len(ratios) - zones.last :] = last[-zones.last]
    if shared is not None:
        bounds = _with_shared_error(ratios.family, blocks.fit, bounds, shared, settings.level)
    coarse = (ratios.rows > COARSE * ratios.rows.sum()) & settings.automatic
    if ratios.family == POISSON and settings.automatic and not ratios.exact and len(ratios) > 2:
        _widen_end_rates(bounds[:, rising])
        coarse[[0, -1]] = True
    cliffs = _cliffs(blocks.fit, bounds)
    _widen_split_bins(bounds, cliffs, ratios)
    unknown = ratios.gaps | cliffs | coarse[1:] | coarse[:-1]
    open_ends = np.full(2, ratios.family == POISSON)  # a rate can vanish or soar within half a bin
    if ratios.unresolved is not None:
        unknown |= ratios.unresolved[1:-1]
        open_ends |= ratios.unresolved[[0, -1]]
    knots = np.vstack([ratios.x, bounds])
    if ratios.coarse is not None:
        knots, unknown = _span_coarse_bins(knots, unknown, ratios, ratios.coarse, rising)
    knots = _open_ends(_bridge_gaps(knots, unknown), open_ends, bool(settings.increasing))
    return np.vstack([knots[0], ratios.in_units(np.clip(knots[1:], *SUPPORTS[ratios.family]))])


def _with_shared_error(
    family: int, fit: Floats, bounds: Floats, shared: Floats, level: float
) -> Floats:
    """Add the margin of an error that neighbouring bins share, as variances add."""
    # Wilson's bounds, whose variance is that at the bound: a quadratic in the margin.
    reach, sides = shared * normal_quantile(level) ** 2, np.array([[-1], [1]])
    slope, bend = ((0, 0), (1 - 2 * fit, 1), (1, 0))[family]
    half = sides * reach * slope / 2
    root = np.sqrt(half**2 + (1 + reach * bend) * reach * unit_variance(family, fit))
    margins = (half + root) / (1 + reach * bend)
    return np.clip(fit + sides * np.hypot(bounds - fit, margins), *SUPPORTS[family])


def _critical_values(
    ratios: Ratios, blocks: Blocks, zones: EndZones, settings: CurveSettings
) -> Floats:
    """Move from the monotone limit to chi-squared as nearby blocks shrink to single bins.

    Where bins are coarse, or x takes few values, each is estimated on its own, like any mean. So
    is the outer side of an end zone.
    """
    first, stop = blocks.window(1)
    bins_per_block = (blocks.starts[stop] - blocks.starts[first]) / (stop - first)
    alone = blocks.by_bin(1 / bins_per_block)
    alone[: zones.first] = alone[len(ratios) - zones.last :] = 1
    fine, coarse = likelihood_quantile(settings.level), normal_quantile(settings.level) ** 2
    return fine + (coarse - fine) * alone


def _chernoff_bounds(ratios: Ratios, blocks: Blocks, dispersion: Floats, level: float) -> Floats:
    """Return the fit ± z (4 σ² μ' / (N f))^(1/3), with z from Chernoff's distribution.

    The slope against cumulative weight is μ' / (N f). It is taken across a window of order
    N^(-1/5), which is the 0.4th power of the number of blocks.
    """
    value = blocks.fit[blocks.starts[:-1]]
    weight = blocks.sum_near(ratios.weight)
    radius = max(2, round(len(blocks) ** 0.4))
    first, stop = blocks.window(radius)
    run = blocks.sum_near(ratios.weight, radius) - (weight[first] + weight[stop - 1]) / 2
    variance = dispersion * unit_variance(ratios.family, value)
    with np.errstate(invalid="ignore"):
        slope = np.abs(value[stop - 1] - value[first]) / run
        margin = chernoff_quantile(level) * np.cbrt(4 * variance) * np.cbrt(slope)
    margin = blocks.by_bin(np.where(margin > 0, margin, np.inf))  # the limit does not apply
    return np.clip([blocks.fit - margin, blocks.fit + margin], *SUPPORTS[ratios.family])


def _widen_end_rates(rising_bounds: Floats) -> None:
    """An end bin can be wide, and its mean rate far from the rate at its middle."""
    low, high = rising_bounds
    low[0], low[-1] = 0, min(low[-2:])
    high[0] = max(high[:2])


def _widen_split_bins(bounds: Floats, cliffs: Mask, ratios: Ratios) -> None:
    """A bin with a cliff on each side holds a jump, and its point may lie on either side of it."""
    split = 1 + np.flatnonzero(cliffs[:-1] & cliffs[1:] & (ratios.low < ratios.high)[1:-1])
    low, high = bounds[:, [split - 1, split + 1]]
    bounds[:, split] = low.min(axis=0), high.max(axis=0)


def _cliffs(fit: Floats, bounds: Floats) -> Mask:
    """Return whether each step dwarfs both the noise and the steps two bins away."""
    steps = np.abs(np.diff(fit))
    padded = np.pad(steps, 2)
    beside = np.maximum(padded[:-4], padded[4:])
    return steps > CLIFF * np.maximum(beside, np.median(bounds[1] - bounds[0]))


def _span_coarse_bins(
    knots: Floats, gaps: Mask, ratios: Ratios, coarse: Mask, rising: slice
) -> tuple[Floats, Mask]:
    """Replace a coarse bin's point by knots at its edges, and return them with their gaps.

    A bin's mean bounds the curve only at its two edges, so its neighbours bound the inside.
    """
    low, high = knots[1:, rising]
    outer = np.array([np.append(-np.inf, low[:-1]), np.append(high[1:], np.inf)])[:, rising]
    at_edges = np.array([[outer[0], knots[2]], [knots[1], outer[1]]])[rising]
    x = [ratios.low, just_above(ratios.low), just_below(ratios.high), ratios.high]
    expanded = np.concatenate([np.array(x)[:, None], [at_edges[0], outer, outer, at_edges[1]]], 1)
    expanded[-1] = np.where(coarse, expanded[-1], knots)
    is_kept = np.column_stack([coarse, coarse, coarse, np.ones(len(coarse), bool)])
    precedes_gap = np.zeros(is_kept.shape, bool)
    precedes_gap[:-1, -1] = gaps | coarse[1:] | coarse[:-1]
    knots = expanded.transpose(1, 2, 0)[:, is_kept]
    np.maximum.accumulate(knots[0], out=knots[0])
    return knots, precedes_gap[is_kept][:-1]


def _bridge_gaps(knots: Floats, gaps: Mask) -> Floats:
    """Across each gap, claim only that the curve lies between its neighbours' bounds."""
    x, low, high = knots
    left = np.flatnonzero(gaps & (just_above(x[:-1]) < just_below(x[1:])))
    bounds = [np.minimum(low[left], low[left + 1]), np.maximum(high[left], high[left + 1])]
    added = np.hstack([[just_above(x[left]), *bounds], [just_below(x[left + 1]), *bounds]])
    return np.insert(knots, np.tile(left + 1, 2), added, axis=1)


def _open_ends(knots: Floats, open_ends: Mask, increasing: bool) -> Floats:
    """Make the outer bound infinite before the first point and after the last, where marked."""
    ends = knots[:, [0, -1]]
    low_end = 0 if increasing else 1
    ends[0] = just_below(ends[0, 0]), just_above(ends[0, 1])
    ends[1, low_end], ends[2, 1 - low_end] = -np.inf, np.inf
    return np.hstack([ends[:, : int(open_ends[0])], knots, ends[:, 2 - int(open_ends[1]) :]])
