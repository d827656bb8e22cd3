"""The frame of every fit: read the rows, agree on what they hold, time the stages, and warn."""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from distreg.checks import one_of, some, whole_number
from distreg.data import Rows, Sites
from distreg.data.agreement import Agreement, Offer
from distreg.data.formula import Expansion, Formula
from distreg.data.formula.factors import parse_factor
from distreg.data.formula.learning import learn
from distreg.data.frequency import expand_frequencies
from distreg.data.groups import Groups, agree_on_groups
from distreg.data.labels import label
from distreg.data.layout import Holding, rows_checksum
from distreg.data.missing import empty_columns
from distreg.data.response import encode_binary_response, refuse_response_labels
from distreg.data.rows import ABSORBED
from distreg.data.screening import rescale_weights, screen
from distreg.disclosure.levels import AgreedLevels, agree_on_levels, count_candidates, omit_labels
from distreg.disclosure.policy import DEFAULT_MIN_COUNT, DisclosurePolicy, RankIdentity
from distreg.errors import InputError, warn
from distreg.intake import Intake
from distreg.network import Network
from distreg.result import Result

Fitted = TypeVar("Fitted", bound=Result)

log = logging.getLogger("distreg")


@dataclass
class Job:
    """What a rank knows once all ranks have agreed. Only `rows` and `groups` differ by rank."""

    net: Network
    rows: Rows
    sites: Sites
    columns: dict[str, list[str]]  # the user's names for each role that was given
    levels: dict[str, list[str]]  # those in use, of each factor, the reference first
    rare_levels: dict[str, int]  # by column, the rows at levels of fewer than `min_count` rows
    suppressed_levels: dict[str, list[str]]  # by column, the placeholders of those levels
    policy: DisclosurePolicy
    settings: dict[str, Any]
    site_column: str | None
    inputs: dict[str, Any]
    clock: float
    formula: Expansion | None = None  # which has made `rows`, `columns` and `levels`
    groups: dict[str, Groups] = field(default_factory=dict)  # this rank's, by role
    response_labels: list[str] = field(default_factory=list)  # those coded as 0 and 1
    seconds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def set_up(
        cls,
        net: Network,
        values: Mapping[str, Any],
        sites: Any,
        *,
        needs: Collection[str],
        settings: Mapping[str, Any],
        model: str = "",
        data: Any = None,
        whole_sites: bool = False,
        categorical: Collection[str] = (),
        reference: Mapping[str, Any] | None = None,
        absorb: Sequence[str | int] | None = None,
        drop_incomplete: bool = False,
        min_count: int | None = None,
        federated: bool | None = None,
        sums_by_level: bool = False,
        has_binary_response: bool = False,
    ) -> "Job":
        """Take a rank's rows, and agree on the job in one exchange. Collective.

        Files add exchanges before it. Others follow only for a formula's knots and centres, for
        clusters and absorbed factors, and where a rank has few rows of some level.

        Args:
            values: For each role, its array or, with `data`, the name of its column. "X" may
                be a `Formula`.
            needs: The roles that must be given.
            settings: The record of the keywords, which must be the same on all ranks.
            model: Names the estimator, where the settings do not.
            whole_sites: Whether files must be dealt out so that no site is divided.
            absorb: Columns of "X" to give as the roles "absorbed 0", "absorbed 1" and so on.
            sums_by_level: Whether the job sums over every level, also a rare one.
            has_binary_response: Whether "y" may hold two labels, with `event_label` in `settings`.
        """
        start = time.perf_counter()
        record = dict(settings) | _own_settings(reference, min_count)
        min_count = record.get("min_count", DEFAULT_MIN_COUNT)
        federated = one_of("federated", federated, (None, True, False))
        intake = Intake(values, sites, data, categorical, absorb).checked(needs)
        rows = intake.read(net, drop_incomplete, whole_sites)
        read = time.perf_counter()
        if not has_binary_response:
            refuse_response_labels(rows)

        formula = intake.formula
        compared = {"model": formula.text if formula else model} | record
        identity = RankIdentity.detect(federated, bool(rows.files and rows.files.is_shared))
        agreed, policy, levels, rows = _agree(
            net, rows, identity, compared, min_count, drop_incomplete
        )
        if agreed.inputs:
            files = len(agreed.inputs["files"])
            log.info("read %s rows from %d file(s)", f"{sum(agreed.sites.sizes):,}", files)
        if policy.federated and sums_by_level and levels.rare_row_counts:
            raise policy.make_refusal(
                f"{some(list(levels.rare_row_counts))} has levels of too few rows",
                "merge those levels, or drop the column",
            )
        job = cls(
            net,
            rows,
            agreed.sites,
            _by_argument(levels.layout.columns),
            levels.layout.levels,
            levels.rare_row_counts,
            {name: list(by_label.values()) for name, by_label in levels.placeholders.items()},
            policy,
            {name: value for name, value in agreed.settings.items() if name != "model"},
            agreed.site_column,
            agreed.inputs,
            read,
            seconds={"read": read - start} if agreed.inputs else {},
        )
        if formula and has_binary_response:
            job._move_labels_to_response(parse_factor(formula.response).column)
        if formula:
            job._expand_formula(formula, min_count)
        if has_binary_response:
            job.rows, job.response_labels = encode_binary_response(
                net, job.rows, record.get("event_label"), policy.exchange_min_count
            )
        if rows.groups:
            job._agree_on_groups(agreed.salt)
        return job

    def _move_labels_to_response(self, name: str | None) -> None:
        """Let a formula read a response of labels as its codes."""
        if name is not None and name in self.levels:
            order, labels = tuple(self.levels.pop(name)), self.rows.levels.get(name, ())
            levels = {other: each for other, each in self.rows.levels.items() if other != name}
            self.rows = replace(
                self.rows, levels=levels, response_labels=labels, response_order=order
            )

    def _expand_formula(self, formula: Formula, min_count: int) -> None:
        federated = self.policy.exchange_min_count > 1
        self.formula = learn(self.net, formula, self.rows, self.levels, min_count, federated)
        self.columns |= self.formula.columns
        self.levels = {name: at for name, at in self.levels.items() if name in self.columns["X"]}
        self.rows = self.formula.apply(self.rows, with_response=True)

    def _agree_on_groups(self, salt: bytes) -> None:
        min_count = self.policy.exchange_min_count
        self.groups, self.rows = agree_on_groups(self.net, self.rows, salt, min_count)
        for role, groups in self.groups.items():
            if groups.exposed_count:
                raise self.policy.make_refusal(
                    f"{groups.exposed_count:,} level(s) of {self.rows.columns[role][0]!r} are on "
                    "several ranks, with too few rows outside one of them",
                    "merge those levels, or give each site its own labels",
                )

    def lap(self, stage: str) -> None:
        """Count the time since the last stage towards this one."""
        now = time.perf_counter()
        self.seconds[stage], self.clock = self.seconds.get(stage, 0) + now - self.clock, now

    def record(self) -> dict[str, Any]:
        """Return the fields that every result has, but for `rounds` and `warnings`."""
        return {
            "settings": self.settings,
            "columns": self.columns | ({"site": [self.site_column]} if self.site_column else {}),
            "sites": self.sites.records(),
            "exchanges": self.net.exchanges,
            "bytes_sent": self.net.bytes_sent,
            "ranks": self.net.size,
            "seconds": dict(self.seconds),
            "inputs": self.inputs,
            "min_count": self.policy.min_count,
            "federated": self.policy.federated,
            "federation_reason": self.policy.reason,
            "formula": self.formula.record() if self.formula else None,
        }

    def finish(self, result: Fitted) -> Fitted:
        """Give a result the job's final counts, and issue its warnings."""
        for note in result.warnings:
            warn(note, result.warning_kind(note))
        return replace(
            result,
            exchanges=self.net.exchanges,
            bytes_sent=self.net.bytes_sent,
            seconds=result.seconds | self.seconds,
        )


def _own_settings(reference: Mapping[str, Any] | None, min_count: int | None) -> dict[str, Any]:
    record: dict[str, Any] = {}
    if reference is not None and not isinstance(reference, Mapping):
        raise InputError(
            f"reference maps factors to levels, such as {{'arm': 'placebo'}}, unlike {reference!r}."
        )
    if reference:
        record["reference"] = {str(name): label(level) for name, level in reference.items()}
    if min_count is not None:
        record["min_count"] = whole_number("min_count", min_count, 1)
    return record


def _by_argument(columns: Mapping[str, list[str]]) -> dict[str, list[str]]:
    absorbed = [names[0] for role, names in columns.items() if role.startswith(ABSORBED)]
    others = {role: names for role, names in columns.items() if not role.startswith(ABSORBED)}
    return others | ({"absorb": absorbed} if absorbed else {})


def _agree(
    net: Network,
    rows: Rows,
    identity: RankIdentity,
    settings: dict[str, Any],
    min_count: int,
    drop_incomplete: bool,
) -> tuple[Agreement, DisclosurePolicy, AgreedLevels, Rows]:
    checksum = rows_checksum(rows, net.rank) if net.size > 1 and not rows.files else None
    empty, weighted = empty_columns(rows), len(rows) > 0 and "weights" in rows.columns
    rows, weight_power = screen(rows, drop_incomplete)
    if settings.get("weight_type") == "frequency":
        rows, weight_power = expand_frequencies(rows), None
    is_one_site = net.size == len(rows.sites) == 1 and not identity.federated
    candidates = count_candidates(rows, 1 if is_one_site else min_count)
    offer = Offer(
        net.introduction(),
        identity,
        settings,
        Holding.of(omit_labels(rows, candidates), empty, checksum),
        Sites.held(rows),
        weight_power,
        weighted,
        len(candidates),
        rows.files,
        rows.site_column,
    )
    agreed = net.reveal("set-up", offer, Agreement.reach)
    site_count = sum(size > 0 for size in agreed.sites.sizes)
    policy = DisclosurePolicy.agree(agreed.identities, min_count, site_count)
    net.meet(agreed.introductions, masked=policy.federated)
    net.fewest_rows = agreed.sites.outside_largest_rank() or sum(agreed.sites.sizes)
    if agreed.candidate_count:
        levels, rows = agree_on_levels(net, policy, rows, agreed, offer.holding)
    else:
        levels, rows = AgreedLevels(agreed.layout, {}, {}), agreed.layout.adopt(rows)
    return agreed, policy, levels, rescale_weights(rows, agreed.weight_power)
