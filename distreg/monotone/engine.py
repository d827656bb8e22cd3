"""What the four estimators share: agreeing the job, running a method, and making the result."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distreg.data.cluster_sums import ROLE, refuse_one_cluster
from distreg.data.groups import Groups
from distreg.data.labels import tidy
from distreg.errors import InputError
from distreg.job import Job
from distreg.monotone.average import fit_average
from distreg.monotone.binned import fit_binned
from distreg.monotone.grouped import Curves, as_part
from distreg.monotone.local import LocalRows
from distreg.monotone.models import Model
from distreg.monotone.result import Curve
from distreg.monotone.settings import CurveSettings
from distreg.network import Network

log = logging.getLogger("distreg")

METHODS = {"binned": fit_binned, "average": fit_average}
REJECTED = 0.001  # the p-value below which a warning says that no monotone curve fits
MOST_GROUPS = 100  # each takes its own passes over the rows

Fields = dict[str, Any]  # those of a `Curve` that a method works out


@dataclass(frozen=True)
class Inputs:
    """The arguments that say which rows there are, and who may see them."""

    values: dict[str, Any]  # by role
    sites: Any
    by: Any
    data: Any
    min_count: int | None
    federated: bool | None
    comm: Any


def estimate(kind: type[Model], inputs: Inputs, settings: CurveSettings) -> Any:
    with Network(inputs.comm) as net:
        settings = settings.checked()
        job = _set_up(net, kind, inputs, settings)
        job.lap("checks")
        rows = sum(job.sites.sizes)
        log.info("Binning %s rows at %d site(s)", f"{rows:,}", len(job.sites.names))
        delayed, weighted = "entry" in job.columns, "weights" in job.columns
        demands = kind.demands(settings, delayed)
        local = LocalRows(
            job.rows, job.sites.positions(job.rows), weighted, demands, _clusters(job, settings)
        )

        def fit(rows: int) -> Fields:
            model = kind.survey(net, job.sites, rows, settings, job.policy, delayed)
            return METHODS[settings.method](model)

        is_grouped = "X" in job.columns
        work = partial(_fit_groups, job, settings, fit) if is_grouped else partial(fit, rows)
        found = net.lead("the curve", work, local)
        job.lap("fit")
    record: Fields = job.record() | {
        "model": kind.name,
        "method": settings.method,
        "level": settings.level,
    }
    if not is_grouped:
        return job.finish(Curve(**record, **found, rounds=1, warnings=_warnings(found, settings)))
    parts = {
        g: as_part(part) | {"warnings": _warnings(part, settings)} for g, part in found.items()
    }
    notes = [f"Group {g!r}: {note}" for g, part in parts.items() for note in part["warnings"]]
    record["columns"] = dict(record["columns"])
    record["columns"]["by"] = record["columns"].pop("X")
    rare_rows = sum(job.rare_levels.values())
    return job.finish(Curves(**record, parts=parts, rare_rows=rare_rows, rounds=1, warnings=notes))


def _set_up(net: Network, kind: type[Model], inputs: Inputs, settings: CurveSettings) -> Job:
    """The groups go in as the one factor of "X", whose levels the ranks agree on."""
    values, by = inputs.values, inputs.by
    if by is not None:
        if np.ndim(by) != (0 if inputs.data is not None else 1):
            raise InputError(
                "by takes a label for each row or, with data=, the name of one column."
            )
        name = getattr(by, "name", None)
        column = {tidy(name) if isinstance(name, str) and name else "by": by}
        values = values | {"X": column if inputs.data is None else by}
    return Job.set_up(
        net,
        values,
        inputs.sites,
        needs=kind.needs,
        settings=settings.record(),
        model=kind.name,
        data=inputs.data,
        whole_sites=settings.method == "average",
        categorical=[] if by is None else ["*" if inputs.data is None else by],
        drop_incomplete=settings.drop_incomplete,
        min_count=inputs.min_count,
        federated=inputs.federated,
    )


def _clusters(job: Job, settings: CurveSettings) -> Groups | None:
    """Return this rank's clusters, or refuse a job that cannot allow for them."""
    if (clusters := job.groups.get(ROLE)) is None:
        return None
    if settings.method != "binned" or settings.interval != "likelihood":
        raise InputError("cluster needs the method 'binned' and the interval 'likelihood'.")
    refuse_one_cluster(clusters.count)
    column = job.columns[ROLE][0]
    if clusters.shared and job.policy.exchange_min_count > 1:
        raise job.policy.make_refusal(
            f"{clusters.shared:,} cluster(s) of {column!r} have rows on several ranks, and a "
            "cluster's sum in one step of the curve could be a single row of another rank",
            "make the labels unique if each site numbers its own clusters",
            "leave cluster unset",
        )
    return clusters


def _fit_groups(
    job: Job, settings: CurveSettings, fit: Callable[[int], Fields]
) -> dict[str, Fields]:
    [(column, levels)] = job.levels.items()
    suppressed = set(job.suppressed_levels.get(column, ()))
    if not (groups := [level for level in levels if level not in suppressed]):
        raise InputError(
            f"Every group of {column!r} has fewer than min_count={job.policy.min_count} rows, so "
            "there is no curve to show. Merge the groups, or leave by unset."
        )
    if settings.method != "binned":
        raise InputError("by needs the default method, 'binned'.")
    if len(groups) > MOST_GROUPS:
        raise InputError(f"{column!r} has {len(groups):,} groups, but the limit is {MOST_GROUPS}.")
    found = {}
    for group in groups:
        [rows] = job.net.ask("rows of a group", partial(_take_group, group), rows=1)
        try:
            found[group] = fit(int(rows))
        except InputError as error:
            start = f"Group {group!r} cannot be fitted. "
            raise InputError(start + str(error), start + error.public) from None
    return found


def _take_group(group: str, local: LocalRows) -> list[int]:
    labels = [label for levels in local.rows.levels.values() for label in levels]
    local.group = labels.index(group) if group in labels else -1
    return [sum(len(chunk["site"]) for chunk in local.chunks())]


def _warnings(found: Fields, settings: CurveSettings) -> list[str]:
    notes, direction = [], "rise" if found["increasing"] else "fall"
    curves = np.split(found["knots"][1], found["starts"][1:])
    if found["bins"] > 2 and all(np.ptp(values) == 0 for values in curves):
        check = " Check its direction." * (settings.increasing is not None)
        notes.append(f"The fitted curve is flat: the data do not {direction}.{check}")
    if (p_value := found.get("monotone_p_value", 1)) < REJECTED:
        notes.append(
            f"The data do not {direction} throughout (p = {p_value:.2g}). The estimate is the "
            "nearest monotone curve, and its intervals may miss the true one."
        )
    if not found["bins"]:
        notes.append("The curve is suppressed, since it has fewer than min_count rows.")
    return notes
