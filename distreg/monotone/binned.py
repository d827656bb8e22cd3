"""Smooth-and-isotonize: totals by bin at the sites, and isotonic regression at the root."""

from typing import Any

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.monotone.cells import cluster_products, count_clusters, merge_unsafe_parts
from distreg.monotone.dependence import Dependence, divided
from distreg.monotone.ends import EndZones, bulk_slope
from distreg.monotone.families import NAMES, NORMAL
from distreg.monotone.intervals import pointwise_bounds
from distreg.monotone.models import Model
from distreg.monotone.polyline import corners, just_above, just_below, steps
from distreg.monotone.ratios import Blocks, Ratios
from distreg.monotone.shape import Misfit
from distreg.monotone.suppression import Release
from distreg.monotone.totals import Totals
from distreg.monotone.variance import dispersion

BAND_SECTIONS = 512  # the band's runs span a few of these up to a billion rows
SECTION_ROWS = 8


def fit_binned(model: Model) -> dict[str, Any]:
    """Return the fields of a `Curve` that the method works out. This runs at the root."""
    ratios = model.ratios()
    if model.extent.rows < model.policy.min_count:  # a federated job has been refused
        return _suppress_curve(model)
    misfit = Misfit.of(ratios)
    if model.settings.increasing is None:
        model = model.directed(not (misfit.falls or _only_falls(ratios)))
        if model.bins_follow_events:
            ratios = model.ratios()
    increasing = bool(model.settings.increasing)
    fit = Isotonised(model, ratios)
    clusters, dependence = None, None
    if model.net.local.clusters is not None:
        clusters, dependence = fit.dependence()
        misfit = Misfit.of(ratios, dependence)
    withheld = 0
    if not model.policy.federated and model.policy.min_count > 1:
        fit, release = fit.suppress()
        if dependence is not None:
            dependence = dependence.merge(ratios.weight, release.firsts, release.is_shown)
        ratios, withheld = fit.ratios, release.withheld
    return {
        "clusters": clusters,
        "increasing": increasing,
        "monotone_p_value": misfit.p_value(increasing),
        "interval_type": model.settings.interval,
        "bins": len(ratios),
        "exact": ratios.exact,
        "rows": model.extent.rows,
        "withheld": withheld,
        "x_range": ratios.edges[[0, -1]].tolist(),
        "x": ratios.x,
        "knots": fit.knots(),
        "starts": np.zeros(1, np.intp),
        "shares": np.ones(1),
        "bounds": fit.bounds(dependence),
        "noise": NAMES[ratios.family],
        "two_values": list(ratios.two_values),
        "totals": fit.totals(dependence),
        "hazard_bounds": fit.bound_cumulative_hazard(dependence),
    }


def _suppress_curve(model: Model) -> dict[str, Any]:
    """Return the fields of a curve that has fewer than `min_count` rows in all."""
    return {
        "increasing": model.settings.increasing is not False,
        "interval_type": model.settings.interval,
        "bins": 0,
        "exact": False,
        "rows": model.extent.rows,
        "withheld": model.extent.rows,
        "x_range": [np.nan, np.nan],
        "x": np.full(1, np.nan),
        "knots": np.full((2, 1), np.nan),
        "starts": np.zeros(1, np.intp),
        "shares": np.ones(1),
        "bounds": np.full((3, 1), np.nan),
    }


def _only_falls(ratios: Ratios) -> bool:
    """Whether the rising fit is level and the falling one is not, however few the rows."""
    return len(Blocks.isotonise(ratios, True)) == 1 < len(Blocks.isotonise(ratios, False))


class Isotonised:
    """The fit to one set of ratios, with its noise and its end zones."""

    def __init__(self, model: Model, ratios: Ratios, pooled_zones: EndZones | None = None) -> None:
        self.model, self.ratios = model, ratios
        self.increasing = bool(model.settings.increasing)
        self.blocks = Blocks.isotonise(ratios, self.increasing)
        self.dispersion = dispersion(ratios, self.blocks, model.settings.level)
        self.zones = EndZones.of(ratios, self.blocks, self.dispersion, self.increasing)
        self.pooled_zones = pooled_zones or self._choose_pooled_zones()

    def _choose_pooled_zones(self) -> EndZones:
        """Return the zones over which the estimate is pooled."""
        ratios, blocks = self.ratios, self.blocks
        # On distinct values, or on the user's bins, the fit is isotonic regression and no more.
        if ratios.exact or not self.model.settings.automatic:
            return EndZones(1, 1)
        # In a sparse tail the rows may truly differ, and the local variance is mostly trend.
        noise = np.minimum(self.dispersion, np.median(blocks.by_bin(self.dispersion)))
        return EndZones.of(ratios, blocks, noise, self.increasing, bulk_slope(ratios, blocks))

    def suppress(self) -> tuple["Isotonised", Release]:
        """Return the same fit on bins of at least `min_count` rows, and how they were merged."""
        model, starts, zones = self.model, self.blocks.starts, self.pooled_zones
        # The blocks that lie wholly within an end zone make one step.
        last_start = len(self.ratios) - zones.last
        first, last = starts[starts <= zones.first][-1], starts[starts >= last_start][0]
        step_starts = np.union1d(starts[[0, -1]], starts[(first <= starts) & (starts <= last)])
        release = Release.choose(self.ratios, step_starts, model.policy.min_count)
        ratios = release.apply(self.ratios, model.settings.automatic, model.ends_at_zero)
        in_zones = np.array([release.lasts < zones.first, release.firsts >= last_start])
        zones = EndZones(*np.maximum(in_zones[:, release.is_shown].sum(axis=1), 1).tolist())
        return Isotonised(model, ratios, zones), release

    def knots(self) -> Floats:
        """Return the rows x and value of the curve's corners."""
        ratios = self.ratios
        fit = self.pooled_zones.pooled(self.blocks.fit, ratios.weight)
        if ratios.joined:
            points = np.atleast_2d(ratios.x if ratios.plateaus is None else ratios.plateaus)
            x = np.concatenate([ratios.edges[:1], points.ravel("F"), ratios.edges[-1:]])
            knots = np.array([x, np.pad(np.repeat(fit, len(points)), 1, mode="edge")])
        else:
            knots = steps(ratios.edges, fit)
        if self.model.ends_at_zero:
            knots = np.hstack([knots, [just_above(ratios.edges[-1:]), [0.0]]])
        np.maximum.accumulate(knots[0], out=knots[0])  # the narrowest bins can cross by rounding
        knots[1] = ratios.in_units(knots[1])
        return corners(knots)

    def dependence(self) -> tuple[int, Dependence]:
        """Return the number of clusters and what they add to the noise. This asks the ranks."""
        model, ratios = self.model, self.ratios
        response = model.needs[1] if len(model.needs) > 1 else None
        count = count_clusters(model.net)
        parts = divided(ratios, self.blocks, count)
        if model.policy.exchange_min_count > 1:
            parts = merge_unsafe_parts(model.net, ratios, parts, response, count, model.policy)
        products = cluster_products(model.net, ratios, parts, response, count)
        noise = self.blocks.by_bin(self.dispersion)[parts.starts[:-1]]
        return count, Dependence.of(ratios, parts, noise, products, model.policy.min_count)

    def bounds(self, dependence: Dependence | None) -> Floats:
        ratios, blocks, settings = self.ratios, self.blocks, self.model.settings
        if dependence is None:
            return pointwise_bounds(ratios, blocks, self.dispersion, self.zones, settings)
        student, shares = dependence.student(settings.level), blocks.shares(ratios.weight)
        noise = self.dispersion + blocks.sum_near(shares * dependence.local)
        noise *= blocks.sum_near(shares * student)
        zones = EndZones.of(ratios, blocks, noise, self.increasing)
        return pointwise_bounds(ratios, blocks, noise, zones, settings, dependence.shared * student)

    def totals(self, dependence: Dependence | None) -> Floats:
        """Return the table that `band` and `survival` are worked out from; see `Totals`."""
        ratios = self.ratios
        # Small bins are merged, so that a saved curve is not a copy of a small table.
        is_fine = self.model.policy.min_count == 1
        count = int(ratios.rows.sum()) // SECTION_ROWS + 1 if is_fine else len(ratios)
        return self._sum_sections(ratios.sections(min(count, BAND_SECTIONS)), dependence)

    def bound_cumulative_hazard(self, dependence: Dependence | None) -> Floats | None:
        """Return `Curve.hazard_bounds`, which allow for the bins that `min_count` merges."""
        ratios = self.ratios
        if ratios.increments is None or self.model.policy.min_count == 1:
            return None
        totals = Totals(*self._sum_sections(np.arange(len(ratios)), dependence))
        level = self.model.settings.level
        low, high = (
            totals.cumulative_hazard(self.increasing, level, totals.high, increments)[side]
            for side, increments in enumerate(ratios.increments)
        )
        # The cumulative hazard is 0 before the start, and at the start unless rows exit there.
        start = ratios.low[:1]
        start = start if self.model.extent.low > start[0] else just_below(start)
        high_times = np.concatenate([start, ratios.low[1:], ratios.high[-1:]])
        return np.array([[*start, *ratios.high], [0, *low], high_times, [0, *high]])

    def _sum_sections(self, firsts: Indices, dependence: Dependence | None) -> Floats:
        ratios, blocks = self.ratios, self.blocks
        lasts = np.append(firsts[1:], len(ratios)) - 1
        noise = blocks.by_bin(self.dispersion) * ratios.weight
        squares = ratios.squares_about(blocks.fit)[1] * (ratios.family == NORMAL)
        sums = [ratios.rows, ratios.weight, ratios.weight * ratios.mean, noise, squares]
        if dependence is not None:
            by_weight = dependence.local, np.sqrt(dependence.shared), 1 / dependence.degrees
            sums += [ratios.weight * each for each in by_weight]
        return np.vstack(
            [ratios.low[firsts], ratios.high[lasts], np.add.reduceat(sums, firsts, axis=1)]
        )
