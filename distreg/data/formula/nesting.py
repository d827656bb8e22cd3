"""Which factors are constant within the levels of an absorbed factor, and so absorbed with it."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from distreg.arrays import Floats, Mask, codes_to_indexes
from distreg.data.formula.parsing import Formula
from distreg.data.rows import ABSORBED, Block, Rows
from distreg.network import Network

MODULUS = 2**31 - 1  # a prime, small enough that the ranks' checksums add up exactly as floats


@dataclass(frozen=True)
class Grouping:
    labels: Sequence[str]
    get_codes: Callable[[Block], np.ndarray]  # indexes into `labels`, or NaN


def list_groupings(formula: Formula, rows: Rows) -> list[Grouping]:
    """Return the absorbed factors, whether they are roles or terms, and the sites' effects."""

    def from_role(role: str) -> Grouping:
        return Grouping(rows.groups[role], lambda block: block[role])

    def from_column(name: str) -> Grouping:
        index = rows.columns["X"].index(name)
        return Grouping(rows.levels.get(name, ()), lambda block: block["X"][:, index])

    roles = sorted(role for role in rows.groups if role.startswith(ABSORBED))
    groupings = list(map(from_role, roles) if roles else map(from_column, formula.absorbed))
    return groupings + [Grouping(rows.sites, lambda block: block.site)] * formula.site_effects


def find_nested(
    net: Network,
    rows: Rows,
    groupings: Sequence[Grouping],
    evaluate: Callable[[Block], list[Floats]],
    variable_count: int,
) -> Mask:
    """Return, by grouping and variable, whether each level has one value. Collective."""
    tables = [np.full((variable_count, len(x.labels) + 1), np.nan) for x in groupings]
    is_nested = np.ones((len(groupings), variable_count), dtype=bool)
    for block in rows.blocks():
        variables = evaluate(block)
        for grouping, table, flags in zip(groupings, tables, is_nested, strict=True):
            codes = codes_to_indexes(grouping.get_codes(block))
            for index in np.flatnonzero(flags):
                values, earlier = variables[index], table[index, codes]
                table[index, codes] = values
                is_unchanged = np.isnan(earlier) | (earlier == values)
                flags[index] = (is_unchanged & (table[index, codes] == values)).all()
        if not is_nested.any():
            break
    is_nested = net.sum("variation within levels", ~is_nested) < 0.5
    if net.size > 1 and is_nested.any():
        is_nested &= _compare_ranks(net, groupings, tables, is_nested)
    return is_nested


def _compare_ranks(
    net: Network, groupings: Sequence[Grouping], tables: Sequence[Floats], is_candidate: Mask
) -> Mask:
    """Test that the ranks which share a level have the same value there, without sending it.

    Each adds a hash of the level and its value, and the first of k holders subtracts it k - 1 times
    instead. The total over all levels is 0 if they agree, and else with probability 1 / `MODULUS`.
    """
    codes = {
        (index, _hash_text(grouping.labels[code])): code
        for index, grouping in enumerate(groupings)
        if is_candidate[index].any()
        for code in np.flatnonzero(
            ~np.isnan(tables[index][is_candidate[index], :-1]).all(axis=0)
        ).tolist()
    }

    def find_shared(ranks: list[list[tuple[int, int]]]) -> dict[tuple[int, int], tuple[int, int]]:
        holder_counts = Counter(level for levels in ranks for level in levels)
        first = {level: rank for rank in reversed(range(len(ranks))) for level in ranks[rank]}
        return {level: (first[level], count) for level, count in holder_counts.items() if count > 1}

    shared = net.reveal("absorbed labels", sorted(codes), find_shared, rows=1)
    checksums = np.zeros(is_candidate.shape, dtype=np.int64)
    for level in codes.keys() & shared.keys():
        index, (first_rank, holder_count) = level[0], shared[level]
        multiplier = 1 - holder_count if first_rank == net.rank else 1
        for variable in np.flatnonzero(is_candidate[index]):
            value = float(tables[index][variable, codes[level]]) + 0.0  # -0.0 becomes 0.0
            checksums[index, variable] += multiplier * (_hash_text(f"{level} {value}") % MODULUS)
    return np.rint(net.sum("variation within levels", checksums % MODULUS)) % MODULUS == 0


def _hash_text(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest)
