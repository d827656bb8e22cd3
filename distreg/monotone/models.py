"""The four models. Each turns its rows into one ratio for each bin, to be isotonised."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from distreg.data import Sites
from distreg.disclosure.policy import DisclosurePolicy
from distreg.errors import InputError
from distreg.monotone.bins import Bins
from distreg.monotone.counted import CountedAxis
from distreg.monotone.local import Demand, Extent, Placement, Variable
from distreg.monotone.measured import MeasuredAxis
from distreg.monotone.merging import merge_unsafe_bins
from distreg.monotone.polyline import just_below
from distreg.monotone.rates import NARROWEST, densities, hazards
from distreg.monotone.ratios import Ratios
from distreg.monotone.responses import mean_responses
from distreg.monotone.settings import CurveSettings
from distreg.network import Network

# Ordinary merging leaves a bin with a few times `min_count` rows. One with more may span a bend.
COARSE_MULTIPLE = 4

Axis = MeasuredAxis | CountedAxis


@dataclass(frozen=True)
class Model(ABC):
    """A model over the pooled rows, at the root. `survey` and `ratios` ask the ranks for sums."""

    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]]  # roles; the first is the curve's argument
    bins_per_cube_root: ClassVar[int] = 60  # for a step function
    ends_at_zero: ClassVar[bool] = False

    net: Network
    sites: Sites
    settings: CurveSettings
    policy: DisclosurePolicy
    most_bins: int
    axis: Axis
    entry: Axis | None = None

    @classmethod
    def survey(
        cls,
        net: Network,
        sites: Sites,
        rows: int,
        settings: CurveSettings,
        policy: DisclosurePolicy,
        delayed: bool,
    ) -> Self:
        """Check the rows, and find how they are spread."""
        most = settings.max_bins or round(cls.bins_per_cube_root * rows ** (1 / 3))
        columns = [Variable(cls.needs[0]), Variable("entry")][: 1 + delayed]
        # Extremes may be exchanged unless the job is federated. They may set the ends of a range
        # only with automatic bins, whose edges `suppression` rounds afterwards.
        measured_count = int(settings.automatic and not policy.federated)
        measured_count = len(columns) if policy.min_count == 1 else measured_count
        axes: list[Axis] = []
        if measured := columns[:measured_count]:
            axes += MeasuredAxis.survey(net, measured)
        if counted := columns[measured_count:]:
            axes += CountedAxis.survey(net, counted, most, policy.min_count)
        return cls(net, sites, settings, policy, most, *axes)

    @classmethod
    def demands(cls, settings: CurveSettings, delayed: bool) -> list[Demand]:
        if not isinstance(settings.bins, list):
            return []
        role, first, last = cls.needs[0], settings.bins[0], settings.bins[-1]
        wording = f"the edges of the bins run from {first:.15g} to {last:.15g}"
        return [Demand(role, lambda c: (c[role] < first) | (c[role] > last), wording)]

    def ratios(self) -> Ratios:
        """Return the totals by bin. A federated job first merges bins that have too few rows."""
        bins, exact = self._choose_bins()
        self.net.fewest_rows = min_count = self.policy.exchange_min_count
        if min_count == 1:
            return self._sum_bins(Placement(self.needs[0], bins), exact)
        firsts = merge_unsafe_bins(self.net, self.needs[0], bins, bool(self.entry), self.policy)
        merged = bins.merged(firsts)
        placement = Placement(self.needs[0], merged)
        ratios = self._sum_bins(placement, exact and len(merged) == len(bins))
        is_merged = np.isin(ratios.high, merged.high[np.diff(firsts, append=len(bins)) > 1])
        is_wide = (is_merged | self.settings.automatic) & (ratios.tied_rows < ratios.rows)
        unresolved = np.zeros(len(ratios) + 1, bool)
        unresolved[:2] = is_wide[0]
        unresolved[-2:] |= is_wide[-1]
        coarse = is_merged & (ratios.rows > COARSE_MULTIPLE * min_count)
        return replace(ratios, coarse=coarse, unresolved=unresolved)

    @abstractmethod
    def _sum_bins(self, placement: Placement, exact: bool) -> Ratios: ...

    def _choose_bins(self) -> tuple[Bins, bool]:
        """Return the bins, and whether each distinct value has its own."""
        bins = self._bins()
        return bins, self.settings.automatic and bins.exact

    def directed(self, increasing: bool) -> Self:
        return replace(self, settings=replace(self.settings, increasing=increasing))

    @property
    def bins_follow_events(self) -> bool:
        return False

    @property
    def extent(self) -> Extent:
        return self.axis.extent

    @property
    def span(self) -> tuple[float, float]:
        """The range over which the curve is estimated."""
        return self.extent.low, self.extent.high

    def _bins(self) -> Bins:
        """Return the user's bins, or bins that follow the rows."""
        given = self.settings.bins
        if self.settings.automatic:
            return self.axis.bins(self.most_bins)
        return Bins.between(
            np.linspace(*self.span, given + 1) if isinstance(given, int) else np.array(given)
        )


class Regression(Model):
    name = "isotonic"
    needs = ("x", "y")
    bins_per_cube_root = 30  # joining the bins by lines makes up for the rest

    def _sum_bins(self, placement: Placement, exact: bool) -> Ratios:
        automatic, interpolate = self.settings.automatic, self.settings.interpolate
        joined = automatic if interpolate is None else interpolate
        sums_x = self.policy.exchange_min_count == 1
        ratios = mean_responses(self.net, placement, self.needs[1], sums_x, self.policy.min_count)
        x = ratios.x
        if isinstance(self.axis, CountedAxis) and not sums_x:
            x = self.axis.estimate_points(ratios.low, ratios.high)
        # Automatic bins hug their rows, and a step function keeps its value up to the next row.
        inner = just_below(ratios.low[1:]) if automatic else ratios.high[:-1]
        return replace(
            ratios,
            x=np.clip(x, *self.span),
            edges=np.concatenate([self.span[:1], inner, self.span[1:]]),
            joined=joined,
            exact=exact,
        )


class CurrentStatus(Regression):
    name = "current_status"
    needs = ("time", "status")

    @classmethod
    def demands(cls, settings: CurveSettings, delayed: bool) -> list[Demand]:
        return [_indicator("status"), *super().demands(settings, delayed)]


class Density(Model):
    name = "grenander"
    needs = ("x",)
    ends_at_zero = True

    @classmethod
    def demands(cls, settings: CurveSettings, delayed: bool) -> list[Demand]:
        origin = settings.origin or 0.0
        wording = f"the density starts at {origin:.15g}; set origin to where it does start"
        return [
            Demand("x", lambda c: c["x"] < origin, wording),
            *super().demands(settings, delayed),
        ]

    @property
    def span(self) -> tuple[float, float]:
        return self.settings.origin or 0.0, self.extent.high

    def _choose_bins(self) -> tuple[Bins, bool]:
        origin, end = self.span
        if end - origin <= NARROWEST:
            raise InputError(f"Every x is at the origin, {origin:.15g}, so there is no density.")
        return super()._choose_bins()

    def _sum_bins(self, placement: Placement, exact: bool) -> Ratios:
        return densities(self.net, placement, self.span[0], exact)


class Hazard(Model):
    name = "hazard"
    needs = ("time", "event")

    @classmethod
    def demands(cls, settings: CurveSettings, delayed: bool) -> list[Demand]:
        if delayed:
            order = Demand("time", lambda c: c["time"] < c["entry"], "it cannot come before entry")
        else:
            order = Demand(
                "time", lambda c: c["time"] < 0, "with no entry column, time starts at 0"
            )
        return [_indicator("event"), order, *super().demands(settings, delayed)]

    @property
    def bins_follow_events(self) -> bool:
        """A falling fit steps only at events. A federated job does not count them by cell."""
        is_falling = self.settings.automatic and self.settings.increasing is False
        return is_falling and self.policy.exchange_min_count == 1

    @property
    def span(self) -> tuple[float, float]:
        start = min(self.entry.extent.low, self.extent.low) if self.entry else 0.0
        return start, self.extent.high

    def _choose_bins(self) -> tuple[Bins, bool]:
        bins, (start, end) = (
            self._event_bins() if self.bins_follow_events else self._bins(),
            self.span,
        )
        cuts = np.unique(bins.high[(start < bins.high) & (bins.high < end)])
        edges = np.concatenate([[start], cuts, [end]])
        return Bins.between(edges), self.settings.automatic and bins.exact

    def _sum_bins(self, placement: Placement, exact: bool) -> Ratios:
        return hazards(self.net, placement, exact)

    def _event_bins(self) -> Bins:
        [events] = MeasuredAxis.survey(self.net, [Variable("time", only="event")])
        return events.bins(self.most_bins) if events.extent.rows else Bins(np.empty(0), np.empty(0))


def _indicator(role: str) -> Demand:
    return Demand(role, lambda c: (c[role] != 0) & (c[role] != 1), "it must be 0 or 1")
