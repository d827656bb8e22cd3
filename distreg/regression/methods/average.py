"""Method `sadl`, of the paper's section 2: the sites' own debiased fits, averaged.

The paper weights sites equally. Here a slope is weighted by the information that its site has on
it: the site's size if the sites are alike, and zero where the term is absent. The intercepts then
follow from the sites' mean levels and the combined slopes.
"""

import logging
from collections.abc import Callable, Iterator
from typing import ClassVar, Self

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.data import Sites
from distreg.errors import InputError
from distreg.regression.inference.averaged import AcrossSites, SitePieces, own_rows
from distreg.regression.inference.clustered import spread_of, with_absorbed
from distreg.regression.inference.estimates import (
    Estimates,
    likeliest_columns,
    without_copied,
)
from distreg.regression.inference.sandwich import Spread, sandwich
from distreg.regression.inference.wanted import Wanted
from distreg.regression.methods.local_sites import held_here, local_sites
from distreg.regression.methods.pooled import Method, Stages
from distreg.regression.methods.site_fits import Plan, Sums, added, fit_sites, local_fits
from distreg.regression.sample.clusters import over_clusters
from distreg.regression.sample.crew import Crew
from distreg.regression.sample.design import Design
from distreg.regression.sample.gram import PartialGram, block_sums
from distreg.regression.sample.loss import Loss, Point
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.sample import Sample, gradient_sums, sum_unclipped_gradient
from distreg.regression.sample.units import Model
from distreg.regression.settings import Settings
from distreg.regression.stages.debias import Debiased
from distreg.regression.stages.short_models import Quadratic
from distreg.solvers.products import unpacked
from distreg.solvers.row_matrix import RowMatrix, diagonal_with

log = logging.getLogger("distreg")


class Average(Method):
    name = "sadl"
    needs_whole_sites = True
    keeps_covariance = False
    refused_precision: ClassVar[str | None] = "pooled"
    collinear_where = " within every site"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.total_weight = 0.0  # of all rows, once `select_view` has left some out
        if settings.rounds not in (None, 1):
            raise InputError(f"Method {self.name!r} always takes one round; leave rounds unset.")

    def prepare(self, sites: Sites, design: Design) -> None:
        self.sites, self.design = local_sites(sites, self.name), design

    def for_folds(self, found: Estimates) -> Self:
        return self  # each site tunes for itself

    def select_view(self, crew: Crew, model: Model, stages: Stages, targets: Indices) -> int:
        """Fit the sites first, so that no sum includes the gross errors that they exclude."""
        # Absorbed effects are needed first, and a likelihood excludes no rows.
        if model.absorbed or stages.loss.is_smooth:
            return 0
        (total_weight,) = crew.net.ask("total weight", crew.task(0, _sum_weights))
        self.total_weight = float(total_weight)
        return crew.new_view(
            0,
            _fit_first,
            self._make_plan(stages, targets, len(model.free)),
            model,
            self.total_weight,
        )

    def _make_plan(self, stages: Stages, targets: Indices, width: int) -> Plan:
        intercepts = self.design.intercepts
        if np.isin(intercepts, targets).any():  # each is a combination of all slopes
            targets = np.arange(width)
        return Plan(self.sites, stages, self.settings, targets, intercepts, self.design.site_levels)

    def _fit_pooled(
        self, sample: Sample, stages: Stages, targets: Indices, wanted: Wanted | None
    ) -> Estimates:
        if sample.moments.weight < self.total_weight * (1 - 1e-12) and wanted:
            raise sample.crew.policy.make_refusal(
                "the sites are too small to fit alone, and the pooled fit would show the gross "
                "errors that they have excluded",
                "pass precision='site', to average their fits all the same",
            )
        return super().estimate(sample, stages, targets, wanted)

    def estimate(
        self, sample: Sample, stages: Stages, targets: Indices, wanted: Wanted | None
    ) -> Estimates:
        plan = self._make_plan(stages, targets, sample.width)
        sums = Sums(*sample.total("sites' fits", local_fits, plan))
        checked = self.settings.precision == "auto" and self.settings.nodewise == "auto"
        # Absorbed effects would keep the gross errors that the sites have set aside.
        tainted = sample.model.absorbed and sums.rows[0] < sample.moments.weight * (1 - 1e-12)
        if checked and (sums.in_doubt() or tainted):
            log.info("the sites are too small to fit alone; using the pooled Gram matrix")
            return self._fit_pooled(sample, stages, targets, wanted)
        found = _combine(sample, sums, plan, wanted and wanted.in_view_of(sample))
        df = found.spread and found.spread.df
        if checked and df is not None and np.isnan(df[found.known[targets]]).any():
            log.info("a term rests on one cluster of some site; using the pooled Gram matrix")
            return self._fit_pooled(sample, stages, targets, wanted)
        return found


def _combine(sample: Sample, sums: Sums, plan: Plan, wanted: Wanted | None) -> Estimates:
    intercepts, coefs, means, known = plan.intercepts, sums.coefs, sums.means, sums.information > 0
    coefs[2] = np.divide(coefs[2], sums.information, out=coefs[1].copy(), where=known)
    means[:, 0] = means[:, intercepts] = 0
    coefs[:, intercepts] = sums.levels - coefs @ means.T
    hidden = np.abs(means * sample.unit) * (sample.active & ~known) > 1e-9
    known[intercepts] = ~hidden.any(axis=1)
    lam, shift, *tuning = sums.tuning.tolist()
    loss = plan.stages.loss.held(**dict(zip(plan.stages.loss.tuning, tuning, strict=True)))

    # The short models are refitted on all rows, along the columns that the sites have found.
    sizes = np.abs(sample.from_units(coefs[2])) * np.sqrt(sums.information / sums.noise[0])
    sizes *= sums.curvature[0] if loss.is_smooth else 1
    chosen = sample.active & (
        sample.free | (sums.chosen > 0.25) | (sizes > sample.chance_correlation)
    )
    columns = likeliest_columns(sample, np.flatnonzero(chosen), sizes + sums.chosen)
    start = sample.from_units(coefs[1]) * sample.mask(columns)
    weight, squares = sums.rows
    kept = sample.subset(_rows_kept, weight=weight, size=weight**2 / squares)
    weighting = intercepts, sums.information, means
    by_rows = None if sample.model.clustered else wanted
    sample.crew.guard.check_products(len(columns))
    # With one site outside the root, the root knows its fit, and so its gradient but for clipping.
    outside_count = len(plan.sites) - len(list(held_here(sample.crew.own_rows(0), plan.sites)))
    sum_gradient = sum_unclipped_gradient if outside_count == 1 else gradient_sums
    gradient, totals, block, *parts = kept.total(
        "sandwich", _closing_sums, sum_gradient, start, loss, columns, by_rows, weighting
    )
    point = Point(start, loss, gradient, *totals.tolist())
    spread = Spread(*parts) if parts else None
    if wanted and not by_rows:
        kept.crew.instruct(kept.view, _keep_pieces, wanted, weighting)
        lengths = sample.unit / np.sqrt(np.where(sums.information > 0, sums.information, 1))
        lengths[intercepts] = np.sqrt(len(intercepts) + means**2 @ lengths**2)
        units = np.where(lengths > 0, lengths, 1)[wanted.targets] * np.sqrt(sums.noise[0])
        spread = spread_of(over_clusters(kept, AcrossSites(units, wanted)), units, wanted)
        spread = with_absorbed(spread, sample, point, wanted)
    return Estimates(
        sample=kept,
        gram=PartialGram(kept).with_block(columns, unpacked(block)),
        start=point,
        quadratic=Quadratic(point, columns, unpacked(block) * point.curvature, point.curvature),
        candidates=chosen,
        misses_signal=False,
        full_rank=0,
        shift=shift,
        information=sums.information * point.curvature**2,
        lasso=coefs[0],
        debiased=coefs[2],
        known=without_copied(sample, known),
        spread=spread,
        fragile=wanted.fragile if wanted else np.empty(0, np.intp),
        nodewise=sums.nodewise,
        lam=lam,
        fitted_terms=sums.counts[0],
        converged=not sums.counts[1],
        precision="site",
        history=[],
        uses_firth=bool(sums.firth_fits[0]),
    )


def _sum_weights(rows: OwnRows) -> list[float]:
    return [sum(float(run.weights.sum()) for run in rows.runs())]


def _fit_first(rows: OwnRows, plan: Plan, model: Model, total_weight: float) -> OwnRows:
    site_fits = fit_sites(rows, plan, model, total_weight)
    retained = _exclude_outliers(rows, [debiased for debiased, _, _ in site_fits])
    retained.kept["site fits"] = site_fits
    return retained


def _rows_kept(rows: OwnRows) -> OwnRows:
    retained = _exclude_outliers(rows, [fit.debiased for fit in rows.kept["fits"]])
    retained.kept["fits"] = rows.kept["fits"]
    return retained


def _exclude_outliers(rows: OwnRows, fits: list[Debiased]) -> OwnRows:
    """Return the rows without those that the sites' fits have excluded."""
    sites = list(map(own_rows, fits))
    return rows.with_runs(lambda: (run for site in sites for run in site.runs()))


def _closing_sums(
    rows: OwnRows,
    sum_gradient: Callable[[OwnRows, Floats, Loss], list[Floats]],
    coef: Floats,
    loss: Loss,
    columns: Indices,
    wanted: Wanted | None,
    weighting: tuple,
) -> list[Floats]:
    spread = _local_spreads(rows, wanted, weighting) if wanted else []
    return [*sum_gradient(rows, coef, loss), *block_sums(rows, columns, None), *spread]


def _local_spreads(rows: OwnRows, wanted: Wanted, weighting: tuple) -> list[Floats]:
    total = list(Spread.zero(wanted)[:3])
    for debiased, combinations in _parts(rows, wanted, *weighting):
        total = added(total, [sandwich(debiased, combinations, wanted)[:3]])
    return total


def _keep_pieces(rows: OwnRows, wanted: Wanted, weighting: tuple) -> None:
    rows.kept["pieces"] = [
        SitePieces.of(*part, wanted) for part in _parts(rows, wanted, *weighting)
    ]


def _parts(
    rows: OwnRows, wanted: Wanted, intercepts: Indices, information: Floats, means: Floats
) -> Iterator[tuple[Debiased, RowMatrix]]:
    """Give each site's fit, with the combination of its coefficients that each target takes."""
    for fit in rows.kept["fits"]:
        slopes = fit.debiased.sample.unit * fit.weights / information.clip(min=1e-300)
        between = -means * slopes
        between[:, 0] = fit.link
        yield fit.debiased, diagonal_with(slopes, intercepts, between)[wanted.targets]
