"""Pooled-by-averaging: each site fits its own curve, and the curves are averaged."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from distreg.arrays import Floats
from distreg.data import Sites
from distreg.disclosure.policy import DisclosurePolicy
from distreg.errors import InputError
from distreg.monotone.binned import Isotonised
from distreg.monotone.bins import Bins
from distreg.monotone.families import NAMES, NORMAL
from distreg.monotone.local import LocalRows
from distreg.monotone.models import Model
from distreg.monotone.ratios import Ratios
from distreg.monotone.settings import CurveSettings
from distreg.monotone.shape import RESOLUTIONS, Misfit
from distreg.network import Network

LEAST_ROWS = 10
UNBINNED_ROWS = 4096  # a site of up to this size is fitted with one bin for each value
TABLE_ROWS = 201
CHECK_BINS = 20
RANGE_BINS = 3  # with fewer, like sites can have their points apart by chance
# Sites are plainly unlike if their distributions of x differ by this much, beyond what chance
# would give like sites once in a million jobs.
PLAIN_DISTANCE = 0.2
CHANCE = 1e-6


@dataclass(frozen=True)
class SiteCurve:
    """What a site reveals."""

    site: int
    knots: Floats
    span: list[float]
    outer: list[float]  # its first and last points
    interior: list[float]  # between its end zones
    bins: int
    exact: bool
    withheld: int
    distance: float  # of its distribution of x from the other sites', by Kolmogorov and Smirnov


@dataclass(frozen=True)
class SiteTotals:
    """What a site keeps to itself."""

    site: int
    model: Model
    ratios: Ratios
    counts: Floats  # of rows, in bins that all sites share


def fit_average(model: Model) -> dict[str, Any]:
    """Return the fields of a `Curve` that the method works out. This runs at the root."""
    net, sites, settings = model.net, model.sites, model.settings
    sizes = np.array(sites.sizes)
    for site in np.flatnonzero(sizes).tolist():
        sites.home(site, "average", max(LEAST_ROWS, model.policy.min_count))
    if np.count_nonzero(sizes) < 2:
        raise InputError(
            "Method 'average' needs at least 2 sites, as its interval comes from their spread. "
            "Label the rows by site, or use the default method."
        )
    if isinstance(settings.bins, int):  # equal bins span the pooled range at every site
        settings = replace(settings, bins=np.linspace(*model.span, settings.bins + 1).tolist())
    common = model.axis.bins(CHECK_BINS)
    # A site may see its own rows, so it fits them as a job with one owner does.
    task = partial(
        _total_sites, type(model), settings, replace(model.policy, federated=False), common
    )
    counts, sums = net.ask("misfit of the sites' curves", task, rows=1)
    misfit = Misfit(*sums)
    increasing = not misfit.falls if settings.increasing is None else settings.increasing
    reveal = partial(_reveal_curves, increasing, counts)
    by_rank = net.collect("the sites' curves", reveal, rows=model.policy.min_count)
    curves = sorted((curve for held in by_rank for curve in held), key=lambda curve: curve.site)
    fields = {"increasing": increasing, "monotone_p_value": misfit.p_value(increasing)}
    return fields | _combine(curves, sites)


def _total_sites(
    kind: type[Model],
    settings: CurveSettings,
    policy: DisclosurePolicy,
    common: Bins,
    local: LocalRows,
) -> list[Floats]:
    counts, misfit, locator = (
        np.zeros(len(common)),
        np.zeros((2, 2, len(RESOLUTIONS))),
        common.locator(),
    )
    local.kept = []
    for site, name, size in zip(local.sites, local.rows.sites, local.rows.sizes, strict=True):
        if size:
            alone = LocalRows(local.rows.of_site(name), np.zeros(1, np.int32), local.weighted, [])
            model, ratios = _fit_alone(kind, settings, policy, alone)
            slots = (locator.locate(chunk[kind.needs[0]]) for chunk in alone.chunks())
            own = np.sum([np.bincount(s, minlength=len(common)) for s in slots], axis=0)
            local.kept.append(SiteTotals(site, model, ratios, own))
            model.net.local = None  # lets go of the site's rows
            found = Misfit.of(ratios)
            counts += own
            misfit += found.deviance, found.degrees
    return [counts, misfit]


def _fit_alone(
    kind: type[Model], settings: CurveSettings, policy: DisclosurePolicy, site: LocalRows
) -> tuple[Model, Ratios]:
    (name,), size = site.rows.sites, len(site.rows)
    if settings.automatic and not settings.max_bins and size <= UNBINNED_ROWS:
        settings = replace(settings, max_bins=size)
    net = Network(alone=True)
    net.local = site
    try:
        sites = Sites((name,), (size,), (0,), ({0: size},))
        model = kind.survey(net, sites, size, settings, policy, "entry" in site.rows.columns)
        return model, model.ratios()
    except InputError as error:
        start = f"Site {name!r} cannot be fitted on its own. "
        raise InputError(start + str(error), start + error.public) from None


def _reveal_curves(increasing: bool, pooled: Floats, local: LocalRows) -> list[SiteCurve]:
    curves = []
    for kept in local.kept:
        ratios, own = kept.ratios, kept.counts.cumsum()
        fit, rest = Isotonised(kept.model.directed(increasing), ratios), pooled.cumsum() - own
        withheld = 0
        if kept.model.policy.min_count > 1:
            fit, release = fit.suppress()
            ratios, withheld = fit.ratios, release.withheld
        curves.append(
            SiteCurve(
                site=kept.site,
                knots=fit.knots(),
                span=ratios.edges[[0, -1]].tolist(),
                outer=ratios.x[[0, -1]].tolist(),
                interior=ratios.x[[fit.zones.first - 1, -fit.zones.last]].tolist(),
                bins=len(ratios),
                exact=ratios.exact,
                withheld=withheld,
                distance=float(np.abs(own / own[-1] - rest / rest[-1]).max()),
            )
        )
    return curves


def _combine(curves: list[SiteCurve], sites: Sites) -> dict[str, Any]:
    names = [sites.names[curve.site] for curve in curves]
    sizes = np.array([sites.sizes[curve.site] for curve in curves])
    starts, ends = np.array([curve.span for curve in curves]).T
    _refuse_disjoint_ranges(curves, names)
    _refuse_unlike_distributions(np.array([curve.distance for curve in curves]), sizes, names)
    # In their end zones all the curves are biased alike, which their spread does not show.
    interior = np.median([curve.interior for curve in curves], axis=0)
    start, end = np.clip(interior, starts.max(), ends.min()).tolist()
    precision = sizes ** (2 / 3)
    return {
        "interval_type": "student",
        "bins": max(curve.bins for curve in curves),
        "exact": all(curve.exact for curve in curves),
        "rows": int(sizes.sum()),
        "withheld": sum(curve.withheld for curve in curves),
        "x_range": [start, end],
        "x": _table_points(curves, start, end),
        "knots": np.hstack([curve.knots for curve in curves]),
        "starts": np.cumsum([0, *(curve.knots.shape[1] for curve in curves[:-1])]),
        "shares": precision / precision.sum(),
        "bounds": None,
        "noise": NAMES[NORMAL],
    }


def _table_points(curves: list[SiteCurve], start: float, end: float) -> Floats:
    """Spread the points as the sites' knots are spread, which follows a skewed x."""
    x = np.unique(np.clip(np.concatenate([curve.knots[0] for curve in curves]), start, end))
    return x[np.unique(np.linspace(0, len(x) - 1, TABLE_ROWS).round().astype(int))]


def _refuse_disjoint_ranges(curves: list[SiteCurve], names: list[str]) -> None:
    """Rounding outward can join ranges that are apart, so the outer points count where they can."""
    starts, ends = np.array([c.outer if c.bins >= RANGE_BINS else c.span for c in curves]).T
    if starts.max() > ends.min():
        raise _unlike(
            f"x ends at {ends.min():.6g} at site {names[ends.argmin()]!r} and starts only at "
            f"{starts.max():.6g} at site {names[starts.argmax()]!r}"
        )


def _refuse_unlike_distributions(distance: Floats, sizes: Floats, names: list[str]) -> None:
    chance = np.sqrt(np.log(2 * len(names) / CHANCE) / 2 * (1 / sizes + 1 / (sizes.sum() - sizes)))
    worst = int(np.argmax(distance - chance))
    if distance[worst] > PLAIN_DISTANCE + chance[worst]:
        raise _unlike(
            f"the distribution function of x at site {names[worst]!r} differs from that at the "
            f"other sites by {distance[worst]:.2f}"
        )


def _unlike(reason: str) -> InputError:
    return InputError(
        f"Method 'average' presumes that the sites are alike, but {reason}. "
        "The default method, 'binned', takes any split."
    )
