"""The columns and levels of a job: what each rank says of its rows, and what all then agree on."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from distreg.data.advice import DROP_ADVICE, MISSING_ADVICE, categorical_advice
from distreg.data.labels import TRUTHS, fold, natural_order
from distreg.data.levels import merge_labels, with_references
from distreg.data.names import Names
from distreg.data.rows import Labels, Rows, is_group
from distreg.data.storage import dense_part
from distreg.errors import InputError

# Fewer rows could be equal by chance, and could be guessed from their checksum.
LEAST_ROWS_COMPARED = 10
MOST_ROWS_COMPARED = 1024
MOST_COLUMNS_COMPARED = 64
LEAST_IDENTIFIERS = 20  # this many rows, each with a label of its own, are no factor


@dataclass(frozen=True)
class Holding:
    """What one rank tells of its rows. No number in it comes from one row."""

    site: str  # its first
    rows: int
    columns: Mapping[str, tuple[str, ...]]
    factors: frozenset[str]
    labels: Mapping[str, Labels]
    empty: frozenset[str]  # the columns whose every cell is missing
    checksum: int | None

    @classmethod
    def of(
        cls,
        rows: Rows,
        empty: frozenset[str],
        checksum: int | None = None,
    ) -> "Holding | None":
        """Describe a rank that has rows, or had until they were left out."""
        if not len(rows) and not any(rows.dropped.values()):
            return None
        occupied = [name for name, size in zip(rows.sites, rows.sizes, strict=True) if size]
        site = natural_order(occupied or rows.sites)[0]
        return cls(
            site, len(rows), rows.columns, frozenset(rows.levels), rows.labels, empty, checksum
        )


@dataclass(frozen=True)
class Layout:
    columns: dict[str, list[str]]  # by role
    levels: dict[str, list[str]]  # of each factor, the reference first

    @classmethod
    def merge(cls, ranks: Sequence[Holding | None], reference: Mapping[str, str]) -> "Layout":
        held = {rank: holding for rank, holding in enumerate(ranks) if holding}
        _refuse_lacking_roles(held)
        # The first site gives the order and the spelling, so that the ranks have no say.
        sites = natural_order({holding.site for holding in held.values()})
        first = next(holding for holding in held.values() if holding.site == sites[0])
        columns = {role: _vector_name(role, held) for role in first.columns if role != "X"}
        if "X" in first.columns:
            columns = {"X": list(first.columns["X"])} | columns
            held = {rank: _spelt_like(first, holding) for rank, holding in held.items()}
        _refuse_copies(held)
        factors = {name for holding in held.values() for name in holding.factors}
        levels = {name: _levels(name, held) for name in columns.get("X", ()) if name in factors}
        for name in first.labels.keys() - set(columns.get("X", ())):  # the site column
            merge_labels(name, _labels(name, held))
        return cls(columns, with_references(levels, columns.get("X", ()), reference))

    @staticmethod
    def refuse_empty(ranks: Sequence[Holding | None]) -> None:
        held = [holding for holding in ranks if holding]
        if held and (empty := frozenset.intersection(*(holding.empty for holding in held))):
            name = min(empty)
            advice = f" Fill it, or {DROP_ADVICE}" * (name in held[0].columns.get("X", ()))
            raise InputError(f"Column {name!r} is empty or NA in every row.{advice}")

    def adopt(self, rows: Rows) -> Rows:
        """Return a rank's rows with the agreed names, and with every factor as one."""
        columns = {role: tuple(names) for role, names in self.columns.items()}
        levels, labels = {}, {}
        if "X" in columns and len(rows):
            spelling = _spelling(rows.columns["X"], self.columns["X"], "X")
            columns["X"] = tuple(spelling[name] for name in rows.columns["X"])
            own = {spelling[name]: each for name, each in rows.levels.items()}
            labels = {spelling.get(name, name): each for name, each in rows.labels.items()}
            # A factor that has no levels here holds only TRUE, FALSE and missing cells.
            levels = {name: own.get(name, TRUTHS) for name in self.levels}
        groups = {role: rows.groups.get(role, ()) for role in columns if is_group(role)}
        return replace(rows, columns=columns, levels=levels, labels=labels, groups=groups)


def rows_checksum(rows: Rows, rank: int) -> int | None:
    """Return 32 bits that are equal on ranks that were given the same rows and site labels."""
    block = next(rows.blocks(), None)
    if block is None or len(block) < LEAST_ROWS_COMPARED:
        return None
    sites = () if rows.sites == (str(rank),) else rows.sites
    checksum = zlib.crc32(repr((len(rows), sites)).encode())
    step = 1 + len(block) // MOST_ROWS_COMPARED
    for values in block.values.values():
        sample = dense_part(values, slice(None, None, step), slice(MOST_COLUMNS_COMPARED))
        checksum = zlib.crc32(np.ascontiguousarray(sample).data, checksum)
    return checksum


def _refuse_lacking_roles(held: Mapping[int, Holding]) -> None:
    roles = {role for holding in held.values() for role in holding.columns}
    for rank, holding in held.items():
        if absent := sorted(roles - set(holding.columns)):
            raise InputError(
                f"No {absent[0]} was given on rank {rank}. Some ranks give {absent[0]}; all must."
            )


def _vector_name(role: str, held: Mapping[int, Holding]) -> list[str]:
    """Return the name of a role's column. An array has none of its own, and goes with any."""
    names = {rank: each.columns[role][0] for rank, each in held.items()}
    (first_rank, first), *others = [each for each in names.items() if each[1] != role] or [
        (0, role)
    ]
    for rank, name in others:
        if fold(name) != fold(first):
            raise InputError(
                f"{role} is the column {first!r} on rank {first_rank} but {name!r} on rank {rank}. "
                "If they hold the same quantity, give them one name."
            )
    return [first]


def _spelling(own: Sequence[str], agreed: Sequence[str], source: str) -> dict[str, str]:
    """Return the agreed name of each of a rank's columns that has one."""
    if tuple(own) == tuple(agreed):
        return dict(zip(own, own, strict=True))
    names = Names(own, source)
    return {own[names.one(name)]: name for name in agreed}


def _spelt_like(first: Holding, other: Holding) -> Holding:
    if other.columns["X"] == first.columns["X"]:
        return other
    spelling = _spelling(other.columns["X"], first.columns["X"], f"Site {other.site!r}")
    sizes = {len(spelling), len(first.columns["X"]), len(other.columns["X"])}
    if len(sizes) > 1:
        lacking, having = (
            (first, other) if len(other.columns["X"]) == max(sizes) else (other, first)
        )
        absent = min(set(having.columns["X"]) - set(spelling))
        raise InputError(
            f"Site {lacking.site!r} has no column {absent!r}, which site {having.site!r} has."
        )
    return replace(
        other,
        factors=frozenset(spelling[name] for name in other.factors),
        labels={spelling.get(name, name): labels for name, labels in other.labels.items()},
        empty=frozenset(spelling.get(name, name) for name in other.empty),
    )


def _refuse_copies(held: Mapping[int, Holding]) -> None:
    seen: dict[int, int] = {}
    for rank, holding in held.items():
        if holding.checksum is not None and seen.setdefault(holding.checksum, rank) != rank:
            raise InputError(
                f"Ranks {seen[holding.checksum]} and {rank} were given the same rows, which would "
                "count twice. Give each rank its own share, or None. To fit on each rank alone, "
                "pass comm=MPI.COMM_SELF; if two sites truly have equal rows, name them in sites."
            )


def _labels(name: str, held: Mapping[int, Holding]) -> dict[int, Labels]:
    return {rank: each.labels[name] for rank, each in held.items() if name in each.labels}


def _levels(name: str, held: Mapping[int, Holding]) -> list[str]:
    labels = _labels(name, held)
    for rank, holding in held.items():
        if holding.rows and rank not in labels and name not in holding.empty:
            text = next(each for each in held.values() if name in each.factors)
            raise InputError(
                f"{text.labels[name].first_place or f'Site {text.site!r}'}, column {name!r} holds "
                f"text, but the rank of site {holding.site!r} has numbers in it. {MISSING_ADVICE} "
                + categorical_advice(name)
            )
    levels = merge_labels(name, labels)
    is_declared = any(each.declared for each in labels.values())
    if not is_declared and LEAST_IDENTIFIERS <= len(levels) == sum(h.rows for h in held.values()):
        raise InputError(
            f"{name!r} has {len(levels):,} levels, one for each row. If it identifies rows, "
            + DROP_ADVICE
        )
    return levels
