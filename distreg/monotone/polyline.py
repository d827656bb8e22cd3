"""Piecewise linear functions. A jump is two knots at neighbouring floats."""

import numpy as np

from distreg.arrays import Floats


def just_above(x: Floats) -> Floats:
    return np.nextafter(x, np.inf)


def just_below(x: Floats) -> Floats:
    return np.nextafter(x, -np.inf)


def steps(edges: Floats, values: Floats) -> Floats:
    """Return the knots of the function that is `values[k]` on (edges[k], edges[k + 1]]."""
    knots = np.empty((2, 2 * len(values)))
    knots[0, ::2], knots[0, 1::2] = just_above(edges[:-1]), edges[1:]
    knots[0, 0] = edges[0]
    knots[1, ::2] = knots[1, 1::2] = values
    return knots


def corners(knots: Floats) -> Floats:
    """Drop the knots inside the level stretches of a monotone function."""
    keep = np.ones(knots.shape[1], dtype=bool)
    keep[1:-1] = knots[1, :-2] != knots[1, 2:]
    return knots[:, keep]


def evaluate(x: Floats, values: Floats, at: Floats) -> Floats:
    """Interpolate between the knots, and hold the end values beyond them."""
    found = np.interp(at, x, values)
    # The slope overflows between knots that lie a subnormal distance apart.
    if (steep := np.isinf(found)).any() and np.isfinite(values).all():
        found[steep] = values[np.searchsorted(x, at[steep]) - 1]
    return np.where(np.isnan(at), np.nan, found)


def integral(x: Floats, values: Floats, at: Floats) -> Floats:
    """Integrate from the first knot to each point, holding the last value beyond the last knot."""
    areas = np.append(0, np.cumsum(np.diff(x) * (values[1:] + values[:-1]) / 2))
    at = np.maximum(at, x[0])
    left = np.searchsorted(x, at, side="right") - 1
    height = (values[left] + evaluate(x, values, at)) / 2
    return areas[left] + height * np.where(height == 0, 0, at - x[left])


def first_reach(x: Floats, values: Floats, levels: Floats) -> Floats:
    """Return the least point at which the function is at least each level.

    It is -inf if that holds at the first knot already, and inf if it never holds.
    """
    after = np.searchsorted(np.maximum.accumulate(values), levels)
    right = np.minimum(after, len(x) - 1)
    left = np.maximum(right - 1, 0)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        share = (levels - values[left]) / (values[right] - values[left])
        point = x[left] + np.clip(np.nan_to_num(share), 0, 1) * (x[right] - x[left])
    point = np.minimum(np.maximum(point, just_above(x[left])), x[right])
    return np.select(
        [np.isnan(levels), after == 0, after == len(x)], [np.nan, -np.inf, np.inf], point
    )
