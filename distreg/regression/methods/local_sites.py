"""The sites that work on their own rows: the centre of `scdl`, or every site."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from distreg.data import Sites
from distreg.errors import InputError
from distreg.regression.sample.own_rows import OwnRows, Placement
from distreg.regression.sample.runs import Run
from distreg.regression.sample.sample import Sample
from distreg.regression.sample.standardise import private_sample
from distreg.regression.sample.units import Model

LEAST_ROWS = 10


@dataclass(frozen=True)
class LocalSite:
    name: str
    rows: int

    def sample(self, rows: OwnRows, model: Model, runs: list[Run], intercept: bool) -> Sample:
        if sum(map(len, runs)) < LEAST_ROWS / 2:
            raise InputError(
                f"Site {self.name!r} has too few rows with any weight for this method."
            )
        model = replace(model, intercept=intercept)
        return private_sample(runs, model, Placement(groups=rows.placement.groups))


LocalSites = dict[int, LocalSite]  # by their places among all sites


def local_sites(sites: Sites, method: str, places: list[int] | None = None) -> LocalSites:
    """Return the given sites, or all that have rows. Each must be large enough, and on one rank."""
    places = places or [place for place, size in enumerate(sites.sizes) if size]
    for place in places:
        sites.home(place, method, LEAST_ROWS)
    return {place: LocalSite(sites.names[place], sites.sizes[place]) for place in places}


def held_here(rows: OwnRows, sites: LocalSites) -> Iterator[tuple[int, LocalSite]]:
    """Give this rank's share of the sites, each with its code."""
    places = enumerate(rows.placement.sites.tolist())
    return ((code, sites[place]) for code, place in places if place in sites)
