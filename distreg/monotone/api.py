"""The four monotone estimators.

Every call is collective: each rank passes its own rows and receives the whole `Curve`. The first
argument may be `Rows`, or None on a rank that has no rows.
"""

from typing import Any

from distreg.monotone.engine import Inputs, estimate
from distreg.monotone.models import CurrentStatus, Density, Hazard, Regression
from distreg.monotone.settings import CurveSettings


def isotonic(
    x: Any = None,
    y: Any = None,
    sites: Any = None,
    method: str = "binned",
    increasing: bool | None = None,
    level: float = 0.95,
    comm: Any = None,
    *,
    weights: Any = None,
    by: Any = None,
    cluster: Any = None,
    bins: Any = "auto",
    max_bins: int | None = None,
    interval: str = "likelihood",
    interpolate: bool | None = None,
    drop_incomplete: bool = False,
    min_count: int | None = None,
    federated: bool | None = None,
    data: Any = None,
) -> Any:
    """Estimate the mean of `y` as a monotone function of `x`.

    Args:
        sites: A label for each row. Without it, the rank is one site.
        method: "binned" isotonises totals by bin, summed over the sites. "average" averages the
            sites' own fits, and presumes that the sites are alike.
        increasing: The direction. By default the curve rises, unless the data clearly fall.
        level: The confidence level of the intervals.
        comm: An MPI communicator; the world by default.
        weights: Sampling or precision weights. Only their ratios matter.
        by: A label for each row. The result is then a `Curves`, with a `Curve` for each label.
        cluster: A label for each row, where rows with one label are not independent. The
            intervals, the band and the test allow for that; the estimate is the same.
        bins: "auto" follows the pooled distribution of `x`. A number gives that many bins of
            equal width, and a sequence gives their edges.
        max_bins: The most bins that "auto" makes; by default 30 times the cube root of the rows.
        interval: "likelihood" or "chernoff", for method "binned".
        interpolate: Join the bins by straight lines, or give a step function. By default, "auto"
            bins are joined and others are steps.
        drop_incomplete: Leave out rows that have a missing cell, in place of refusing them.
        min_count: The fewest rows behind a step of the result and, in a federated job, behind a
            sum outside each rank. It is 5 by default, and 1 turns the rule off. One site with
            one owner has no rule.
        federated: Whether the ranks have different owners, so that their sums are masked and
            checked. By default the launch decides. True on any rank turns it on; it takes False
            on every rank to turn it off.
        data: A data frame, paths or patterns of files, or a `distreg.Source`. The columns and
            `sites` are then given by name.
    """
    settings = CurveSettings(
        method, increasing, level, bins, max_bins, interval, drop_incomplete, interpolate
    )
    values = {"x": x, "y": y, "weights": weights, "cluster": cluster}
    return estimate(
        Regression, Inputs(values, sites, by, data, min_count, federated, comm), settings
    )


def current_status(
    time: Any = None,
    status: Any = None,
    sites: Any = None,
    method: str = "binned",
    level: float = 0.95,
    comm: Any = None,
    *,
    weights: Any = None,
    by: Any = None,
    cluster: Any = None,
    bins: Any = "auto",
    max_bins: int | None = None,
    interval: str = "likelihood",
    interpolate: bool | None = None,
    drop_incomplete: bool = False,
    min_count: int | None = None,
    federated: bool | None = None,
    data: Any = None,
) -> Any:
    """Estimate the distribution function of an event's time from one inspection of each subject.

    `status` is 1 if the event had happened by `time`, and 0 if not. See `isotonic` for the rest.
    """
    settings = CurveSettings(
        method, True, level, bins, max_bins, interval, drop_incomplete, interpolate
    )
    values = {"time": time, "status": status, "weights": weights, "cluster": cluster}
    return estimate(
        CurrentStatus, Inputs(values, sites, by, data, min_count, federated, comm), settings
    )


def grenander(
    x: Any = None,
    sites: Any = None,
    method: str = "binned",
    level: float = 0.95,
    comm: Any = None,
    *,
    origin: float = 0.0,
    weights: Any = None,
    by: Any = None,
    cluster: Any = None,
    bins: Any = "auto",
    max_bins: int | None = None,
    interval: str = "likelihood",
    drop_incomplete: bool = False,
    min_count: int | None = None,
    federated: bool | None = None,
    data: Any = None,
) -> Any:
    """Estimate a density that decreases from `origin` onwards.

    See `isotonic` for the rest, but `max_bins` is twice as large by default.
    """
    settings = CurveSettings(
        method, False, level, bins, max_bins, interval, drop_incomplete, origin=origin
    )
    values = {"x": x, "weights": weights, "cluster": cluster}
    return estimate(Density, Inputs(values, sites, by, data, min_count, federated, comm), settings)


def hazard(
    time: Any = None,
    event: Any = None,
    entry: Any = None,
    increasing: bool | None = None,
    sites: Any = None,
    method: str = "binned",
    level: float = 0.95,
    comm: Any = None,
    *,
    weights: Any = None,
    by: Any = None,
    cluster: Any = None,
    bins: Any = "auto",
    max_bins: int | None = None,
    interval: str = "likelihood",
    drop_incomplete: bool = False,
    min_count: int | None = None,
    federated: bool | None = None,
    data: Any = None,
) -> Any:
    """Estimate a monotone hazard under right censoring and delayed entry.

    A subject is at risk from `entry` (by default 0) to `time`, where `event` is 1 for an event and
    0 for censoring. See `isotonic` for the rest, but `max_bins` is twice as large by default.
    """
    settings = CurveSettings(method, increasing, level, bins, max_bins, interval, drop_incomplete)
    values = {"time": time, "event": event, "entry": entry, "weights": weights, "cluster": cluster}
    return estimate(Hazard, Inputs(values, sites, by, data, min_count, federated, comm), settings)
