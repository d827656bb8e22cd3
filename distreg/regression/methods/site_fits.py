"""The sites' own fits for method `sadl`, and what they add up to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.regression.inference.averaged import clusters_in, own_rows
from distreg.regression.inference.estimates import (
    identified_terms,
    scatter,
)
from distreg.regression.methods.local_sites import LocalSites, held_here
from distreg.regression.methods.pooled import PooledSolver, Stages
from distreg.regression.sample.guard import CLIPPING_CAUSE, CLIPPING_REMEDIES
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.runs import at_site
from distreg.regression.sample.units import Model, Units
from distreg.regression.sample.whitening import whitening
from distreg.regression.settings import Settings
from distreg.regression.stages.debias import Debiased
from distreg.regression.stages.precision import FEW_COLUMNS
from distreg.solvers.linear import DEPENDENT

# The pooled fit takes over if sites with a quarter of the rows are in doubt. It does so too if the
# sites' mean square noise is three times its geometric mean, as when a small site cannot tell its
# gross errors from the rest.
MOST_DOUBT, UNLIKE_NOISE = 0.25, 3.0
LEAST_INFORMATION = 0.5  # left in nine columns of ten, where they count as uncorrelated
MOST_SPENT = 0.25  # of a site's rows on its terms; intervals are then 15% longer than pooled ones
# A site's own residuals show nothing of what its clusters have in common, so it needs this many.
LEAST_CLUSTERS = 10


@dataclass(frozen=True)
class Plan:
    """What every site is asked to fit."""

    sites: LocalSites
    stages: Stages
    settings: Settings
    targets: Indices
    intercepts: Indices
    site_levels: list[str]

    def link(self, site: str, share: float) -> Floats:
        """The weight of a site's own intercept in each of the model's intercepts."""
        if not self.site_levels:
            return np.full(len(self.intercepts), share)
        link = np.eye(1, len(self.site_levels), self.site_levels.index(site))[0]
        if site == self.site_levels[0] and self.settings.intercept:
            link[1:] = -1
        return link


class Sums(NamedTuple):
    """What the sites' fits add up to."""

    information: Floats
    coefs: Floats  # the lasso, the support's refit and the debiased estimate
    levels: Floats  # each of those at the sites' means, for each intercept
    means: Floats
    nodewise: Floats
    chosen: Floats  # the share of the rows whose site has chosen each column
    tuning: Floats  # lambda, the recentring, and the loss's own values
    noise: Floats  # the mean square, and the mean of its logarithm
    rows: Floats  # the weights of those kept, and their squares
    counts: Floats  # terms fitted, unconverged fits, the share in doubt, sites of few clusters
    curvature: Floats
    firth_fits: Floats

    @classmethod
    def zero(cls, width: int, intercepts: int, tuning: int) -> "Sums":
        shapes: list[Any] = [width, (3, width), (3, intercepts), (intercepts, width), width, width]
        return cls(*(np.zeros(shape) for shape in [*shapes, 2 + tuning, 2, 2, 4, 1, 1]))

    def in_doubt(self) -> bool:
        square, logarithm = self.noise
        unfit = self.counts[2] > MOST_DOUBT or self.counts[3] > 0
        return unfit or square > UNLIKE_NOISE * np.exp(logarithm)


class LocalFit:
    def __init__(self, debiased: Debiased, share: float, link: Floats, pooled: Units) -> None:
        self.debiased, self.share, self.link = debiased, share, link
        sample = debiased.sample
        information = scatter(debiased.information, debiased.targets, sample.width, 0)
        relative = (sample.moments.scale * pooled.unit) ** 2
        self.weights = share * information * relative * identified_terms(debiased)
        copied_here_alone = sample.copies[pooled.active[sample.copies]]
        self.weights[0] = self.weights[sample.repeats[copied_here_alone]] = 0

    def sums(self) -> Sums:
        debiased, share = self.debiased, self.share
        sample, selection = debiased.sample, debiased.selection
        lasso, fit, moments = selection.lasso, selection.fit, sample.moments
        refit = (fit if selection.misses_signal else selection.support).point.coef
        stages = sample.to_units(np.array([debiased.lasso, refit, debiased.coef]))
        mean, square = np.append(1, moments.mean[1:]), fit.point.noise**2
        stopped = not (lasso.converged and fit.converged)
        few = sample.model.clustered and len(clusters_in(own_rows(debiased))) < LEAST_CLUSTERS
        return Sums(
            information=self.weights,
            coefs=stages * np.array(np.broadcast_arrays(share, share, self.weights)),
            levels=np.outer(stages @ mean, self.link),
            means=np.outer(self.link, mean),
            nodewise=share * scatter(debiased.precision.penalties, debiased.targets, sample.width),
            chosen=np.where(sample.mask(selection.candidates), share, 0.0),
            tuning=share * np.array([lasso.lam, debiased.shift, *fit.point.loss.tuning.values()]),
            noise=share * np.array([square, np.log(square)]),
            rows=np.array([moments.weight, moments.weight**2 / moments.size]),
            counts=np.array([fit.rank, stopped, share * self._doubt(), few]),
            curvature=np.array([share * fit.point.curvature]),
            firth_fits=np.array([float(fit.correction.uses_firth)]),
        )

    def _doubt(self) -> bool:
        """Whether the site is too small for the columns' correlations.

        Either it rests on sparsity, whose bias no average cures, or it spends many of its rows.
        Or they are so strong that an average of coefficients would lose their fine balance.
        """
        debiased, fit = self.debiased, self.debiased.selection.fit
        if len(fit.correction.separated) or len(fit.correction.constant_levels):
            return True
        if fit.full_rank or debiased.precision.exact:
            sample = debiased.sample
            weakest = np.abs(whitening(sample, debiased.precision.gram).matrix).max() ** -2.0
            return weakest < DEPENDENT or sample.slopes > max(FEW_COLUMNS, MOST_SPENT * sample.size)
        slopes = debiased.sample.active[debiased.targets] & (debiased.targets > 0)
        return bool(
            slopes.any() and np.quantile(debiased.information[slopes], 0.1) < LEAST_INFORMATION
        )


def fit_sites(
    rows: OwnRows, plan: Plan, model: Model, total_weight: float
) -> list[tuple[Debiased, float, Floats]]:
    """Return the fit of each of this rank's sites, with its share of the rows and its link."""
    fits = []
    for code, site in held_here(rows, plan.sites):
        own = site.sample(rows, model, at_site(rows.runs, code), intercept=len(plan.intercepts) > 0)
        share = own.moments.weight / total_weight
        debiased = plan.stages(PooledSolver(own, plan.settings, plan.targets, None), share)
        fits.append((debiased, share, plan.link(site.name, share)))
    return fits


def local_fits(rows: OwnRows, plan: Plan) -> list[Floats]:
    units, site_fits = rows.units, rows.kept.get("site fits")
    if site_fits is None:
        site_fits = fit_sites(rows, plan, units.model, units.moments.weight)
        has_outliers = any(debiased.sample.view > 0 for debiased, _, _ in site_fits)
        if has_outliers and rows.placement.policy.exchange_min_count > 1:
            raise rows.placement.policy.make_refusal(CLIPPING_CAUSE, CLIPPING_REMEDIES[0])
    rows.kept["fits"] = fits = [
        LocalFit(debiased, share, link, units) for debiased, share, link in site_fits
    ]
    zero = Sums.zero(units.width, len(plan.intercepts), len(plan.stages.loss.tuning))
    return added(zero, [fit.sums() for fit in fits])


def added(first: Sequence[Floats], others: Sequence[Sequence[Floats]]) -> list[Floats]:
    return [sum(rest, start) for start, *rest in zip(first, *others, strict=True)]
