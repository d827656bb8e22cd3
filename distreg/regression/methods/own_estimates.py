"""Each site's own estimates of chosen terms: the same model, fitted to its rows alone.

Only the estimates and their intervals leave the site, and none that rests on a few rows.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.data import Sites
from distreg.data.groups import Groups
from distreg.errors import InputError
from distreg.regression.inference.intervals import Intervals
from distreg.regression.inference.wanted import Wanted
from distreg.regression.methods.local_sites import LEAST_ROWS
from distreg.regression.methods.pooled import Method, Stages
from distreg.regression.sample.clusters import ROLE
from distreg.regression.sample.crew import Crew
from distreg.regression.sample.design import SITE, Design
from distreg.regression.sample.own_rows import OwnRows, Placement
from distreg.regression.sample.runs import Run, at_site, held
from distreg.regression.sample.sample import Sample
from distreg.regression.sample.standardise import standardise
from distreg.regression.sample.units import Model
from distreg.regression.settings import Settings

COLUMNS = ("estimate", "std_error", "ci_low", "ci_high")


@dataclass(frozen=True)
class OwnEstimates:
    terms: Indices
    names: list[str]
    intercept: bool
    settings: Settings
    stages: Stages
    min_count: int

    @classmethod
    def of(
        cls, design: Design, sites: Sites, settings: Settings, stages: Stages, min_count: int
    ) -> "OwnEstimates":
        """Refuse what cannot be done, before the pooled fit takes any time."""
        terms = design.find(settings.by_site)
        if np.isin(terms, design.intercepts).any():
            raise InputError("by_site takes slopes, and not the intercept or a site's effect.")
        for name, ranks in zip(sites.names, map(list, sites.holders), strict=True):
            if len(terms) and len(ranks) > 1:
                raise InputError(
                    f"Site {name!r} has rows on ranks {ranks[0]} and {ranks[1]}, but by_site needs "
                    "them on one rank. Give each rank its own site labels."
                )
        names = [design.slopes[term - 1] for term in terms]
        settings = replace(settings, precision="auto", rounds=None)
        return cls(terms, names, len(design.intercepts) > 0, settings, stages, min_count)

    def records(self, sample: Sample, sites: Sites) -> list[dict[str, Any]]:
        """One for each term and each site with rows; its numbers are NaN if they are withheld."""
        if not len(self.terms):
            return []
        (found,) = sample.total("sites' own estimates", self._of_sites, len(sites.names))
        return [
            {"term": term, "site": site} | dict(zip(COLUMNS, numbers, strict=True))
            for place, term in enumerate(self.names)
            for site, size, numbers in zip(
                sites.names, sites.sizes, found[:, place].tolist(), strict=True
            )
            if size
        ]

    def _of_sites(self, rows: OwnRows, count: int) -> list[Floats]:
        found = np.zeros((count, len(self.terms), len(COLUMNS)))
        for code, place in enumerate(rows.placement.sites):
            if any((run.site == code).any() for run in rows.runs()):
                found[place] = np.nan
                # Such as too few clusters for cross-validation, or a singular matrix.
                with suppress(ValueError, ArithmeticError):
                    found[place] = self._of_site(rows, at_site(rows.as_given or rows.runs, code))
        return [found]

    def _of_site(self, rows: OwnRows, runs: list[Run]) -> Floats | float:
        if sum(map(len, runs)) < max(LEAST_ROWS, self.min_count):
            return np.nan
        own = _alone(rows, runs)
        model = _own_model(rows.units.model, own.placement.groups, self.intercept)
        sample = standardise(Crew.alone(own), 0, model)
        # A response that is nearly constant would be given away, and there is nothing to fit.
        if _rows_off_the_commonest(runs) < self.min_count:
            return np.nan
        if sample.size < LEAST_ROWS / 2 or not sample.active[self.terms].any():
            return np.nan
        wanted = Wanted(self.terms, self.terms[:0], fragile=self.terms)
        found = Method(self.settings).estimate(sample, self.stages, self.terms, wanted)
        assert found.spread is not None
        intervals = Intervals.of(
            found, wanted, self.settings.level, self.settings.variance == "auto"
        )
        squares, _, fourths = found.spread.influence
        shown = squares**2 >= (self.min_count - 1e-6) * fourths
        shown &= found.converged and found.sample.size - found.fitted_terms >= self.min_count
        numbers = np.array([getattr(intervals, name)[self.terms] for name in COLUMNS]).T
        return np.where(shown[:, None], numbers, np.nan)


def _rows_off_the_commonest(runs: list[Run]) -> int:
    counts = np.unique(np.concatenate([run.y for run in runs]), return_counts=True)[1]
    return int(counts.sum() - counts.max())


def _alone(rows: OwnRows, runs: list[Run]) -> OwnRows:
    """Give a site its own clusters and absorbed levels. Where it has just one, it has none."""
    groups = {}
    for role in rows.placement.groups.keys() - {SITE}:
        codes = np.unique(np.concatenate([run.extras[role] for run in runs]))
        if (count := len(codes)) > 1:
            labels = tuple(rows.placement.groups[role].labels[int(code)] for code in codes)
            groups[role] = Groups(labels, np.full(count, -1), np.ones(count, bool), 0, count)
            own = (np.searchsorted(codes, run.extras[role]).astype(float) for run in runs)
            runs = [
                replace(run, extras={**run.extras, role: each})
                for run, each in zip(runs, own, strict=True)
            ]
    return OwnRows(held(runs), Placement(groups=groups))


def _own_model(pooled: Model, groups: Mapping[str, Groups], intercept: bool) -> Model:
    absorbed = tuple(role for role in pooled.absorbed if role in groups)
    return replace(
        pooled,
        intercept=intercept or bool(pooled.absorbed),
        absorbed=absorbed,
        absorbed_rank=sum(groups[role].count - 1 for role in absorbed),
        clustered=ROLE in groups,
    )
