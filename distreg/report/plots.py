"""The main picture of each kind of result."""

from typing import TYPE_CHECKING, Any

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.errors import InputError
from distreg.extras import needing
from distreg.report.formats import number, short
from distreg.result import Result

with needing("plot"):
    from matplotlib.axes import Axes

if TYPE_CHECKING:
    from distreg.monotone.grouped import Curves
    from distreg.monotone.result import Curve
    from distreg.regression.result import HuberFit

BLUE, GREY, ORANGE = "#1d5fa8", "#7b8794", "#c2500f"
# Users' names are never read as mathematics or TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
WIDTH = 9.0  # inches
FOREST_TERMS = 40
SITE_CURVES = 50
NAMED_GROUPS = 10  # the colours of matplotlib's cycle; more groups are drawn as plain lines
GRID = 1500
QUANTITIES = {"current_status": "probability", "grenander": "density", "hazard": "hazard"}


def plot(result: Result, ax: Axes | None = None) -> Axes:
    """Draw a fit's forest plot, or a curve with its intervals; on a new figure without `ax`."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(WIDTH, height(result)), layout="constrained")
    painters: dict[str, Any] = {"huber": _forest, "curve": _curve, "curves": _curves}
    painters[result.kind](result, ax)
    return ax


def height(result: Any) -> float:
    return 1.1 + 0.25 * max(2, len(forest_terms(result))) if result.kind == "huber" else 4.6


def most_significant(p_values: Floats, most: int) -> Indices:
    """Return the places of the smallest p-values, in their own order; NaN counts as largest."""
    return np.sort(np.argsort(p_values, kind="stable")[:most])


def forest_terms(fit: "HuberFit") -> Indices:
    """Choose the terms to draw. An intercept is on another scale, and would dwarf the slopes."""
    known = np.isfinite(fit.ci_low) & np.isfinite(fit.ci_high)
    slopes = known.copy()
    slopes[: int(fit.settings["intercept"])] = False
    # Site effects come last; with an intercept, the first site has none.
    site_effects = max(0, len(fit.site_levels) - fit.settings["intercept"])
    slopes[len(slopes) - site_effects :] = False
    terms = np.flatnonzero(slopes if slopes.any() else known)
    return terms[most_significant(fit.p_value[terms], FOREST_TERMS)]


def _forest(fit: "HuberFit", ax: Axes) -> None:
    terms = forest_terms(fit)
    estimate, low, high = fit.estimate[terms], fit.ci_low[terms], fit.ci_high[terms]
    rows, clear = np.arange(len(terms)), (low > 0) | (high < 0)
    ax.axvline(0, color="#333333", linewidth=0.8)
    for chosen, colour, fill in ((clear, BLUE, BLUE), (~clear, GREY, "white")):
        ax.hlines(rows[chosen], low[chosen], high[chosen], color=colour, linewidth=1.6)
        ax.plot(estimate[chosen], rows[chosen], "o", color=colour, markerfacecolor=fill, ms=4.5)
    ax.set_yticks(rows, [short(fit.terms[term]) for term in terms], **LITERAL)
    ax.set_ylim(max(len(terms), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    response = short(fit.columns["y"][0])
    response = (
        f"log {fit.family.ratio.split('_')[0]} of {response}" if fit.family.ratio else response
    )
    ax.set_xlabel(f"change in {response} per unit, with {100 * fit.level:g}% interval", **LITERAL)


def _window(curve: "Curve") -> tuple[float, float]:
    """Return the range to draw: all of it, unless a few far points would squeeze the rest."""
    first, last = min(curve.x_range[0], curve.x[0]), max(curve.x_range[1], curve.x[-1])
    low, high = np.quantile(curve.x, [0.02, 0.98], method="nearest")
    if 0 < 20 * (high - low) < last - first:
        return max(first, 2 * low - high), min(last, 2 * high - low)
    return first, last


def curve_names(curve: "Curve | Curves") -> tuple[str, str]:
    """Name the curve's argument and its value."""
    argument = next(iter(curve.columns.values()))[0]
    return argument, QUANTITIES.get(curve.model) or curve.columns["y"][0]


def _curve(curve: "Curve", ax: Axes) -> None:
    if not curve.bins:
        raise InputError("The curve is suppressed: it has fewer than min_count rows.")
    first, last = _window(curve)
    points = curve.x[(first <= curve.x) & (curve.x <= last)][:: 1 + len(curve.x) // GRID]
    even = np.linspace(first, last, GRID)
    x = np.union1d(even, points)
    value, (low, high) = curve.predict(x), curve.interval(x)
    floor, ceiling = _value_range(curve, even)
    # An unbounded side is drawn out past the frame.
    bounds = np.clip([low, high], 2 * floor - ceiling, 2 * ceiling - floor)
    interval = f"{100 * curve.level:g}% pointwise interval"
    if len(x) == 1:
        ax.vlines(x, *bounds, color=BLUE, alpha=0.25, linewidth=8, label=interval)
    else:
        ax.fill_between(x, *bounds, color=BLUE, alpha=0.2, linewidth=0, label=interval)
    if curve.method == "average":
        for site, knots in enumerate(curve.curves()[:SITE_CURVES]):
            thinned = knots[:, :: 1 + knots.shape[1] // GRID]
            ax.plot(*thinned, color=GREY, alpha=0.5, linewidth=0.6, label="" if site else "sites")
    ax.plot(x, value, "o" if len(x) == 1 else "-", color=BLUE, linewidth=1.8, label="estimate")
    if first < last:
        ax.set_xlim(first, last)
    ax.set_ylim(floor, ceiling)
    if curve.x[0] < first or curve.x[-1] > last or value.min() < floor or value.max() > ceiling:
        ends = (f"{number(curve.predict(at))} at {number(at)}" for at in curve.x[[0, -1]])
        ax.set_title("Cut to the bulk; runs from {} to {}".format(*ends), fontsize="small")
    argument, quantity = curve_names(curve)
    ax.set_xlabel(short(argument, 70), **LITERAL)
    ax.set_ylabel(short(quantity, 44), **LITERAL)
    ax.legend(loc="lower right" if curve.increasing else "upper right", frameon=False)


def _curves(curves: "Curves", ax: Axes) -> None:
    lines, frames = [], []
    for _, curve in curves.items():
        x = np.linspace(*_window(curve), GRID)
        frames.append(_value_range(curve, x))
        lines += ax.plot(x, curve.predict(x), "o" if x[0] == x[-1] else "-", linewidth=1.6)
    floor, ceiling = np.min(frames), np.max(frames)
    if len(curves) <= NAMED_GROUPS:
        for line, (_, curve) in zip(lines, curves.items(), strict=True):
            x = np.asarray(line.get_xdata())
            bounds = np.clip(curve.interval(x), 2 * floor - ceiling, 2 * ceiling - floor)
            ax.fill_between(x, *bounds, color=line.get_color(), alpha=0.15, linewidth=0)
        title = short(curves.columns["by"][0])
        # A label that starts with an underscore would be left out, so each starts with a space.
        legend = ax.legend(lines, [f" {short(g)}" for g in curves], title=title, frameon=False)
        for text in (legend.get_title(), *legend.get_texts()):
            text.set(**LITERAL)
    ax.set_ylim(floor, ceiling)
    argument, quantity = curve_names(curve)
    ax.set_xlabel(short(argument, 70), **LITERAL)
    ax.set_ylabel(short(quantity, 44), **LITERAL)


def _value_range(curve: "Curve", even: Floats) -> tuple[float, float]:
    """Frame the curve and its band, but not a flare or a spike at the very ends."""
    inner = even[GRID // 100 : -GRID // 100]
    bulk = np.concatenate([curve.predict(inner), *curve.interval(inner)])
    floor, ceiling = np.quantile(bulk[np.isfinite(bulk)], [0, 1])
    least, greatest = np.sort(curve.predict(even[[0, -1]]))
    reach = 2 * (ceiling - floor) or np.inf
    floor, ceiling = (
        np.clip(least, floor - reach, floor),
        np.clip(greatest, ceiling, ceiling + reach),
    )
    margin = 0.05 * (ceiling - floor or abs(ceiling) or 1)
    return floor - margin, ceiling + margin
