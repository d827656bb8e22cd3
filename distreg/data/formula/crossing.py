"""Absorbed factors such as `a:b`, whose levels are the combinations that occur in the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from distreg.data.rows import ABSORBED, Block, Labels, Rows
from distreg.data.screening import changed

Crossed = Mapping[str, Sequence[str]]  # by the name of each such factor, its columns


def get_part_roles(crossed: Crossed) -> dict[str, str]:
    """Return the roles under which to read the columns of `crossed`, as labels."""
    return {f"{ABSORBED} part {column}": column for parts in crossed.values() for column in parts}


def cross_factors(rows: Rows, crossed: Crossed, as_terms: bool) -> Rows:
    """Replace the parts by the factors: as the last columns of "X", or the last absorbed roles."""
    if not crossed:
        return rows
    parts = {column: role for role, column in get_part_roles(crossed).items()}
    columns = {role: names for role, names in rows.columns.items() if role not in parts.values()}
    first_index = sum(role.startswith(ABSORBED) for role in columns)
    roles = {name: f"{ABSORBED} {index}" for index, name in enumerate(crossed, first_index)}
    for name, (first, *others) in crossed.items():
        rows = _copy_role(rows, parts[first], roles[name])
        for column in others:
            rows = _cross_roles(rows, roles[name], parts[column])
    moved = list(roles.values()) * as_terms
    removed = {*parts.values(), *moved}

    def rearrange(block: Block) -> Block:
        values = {role: array for role, array in block.values.items() if role not in removed}
        if moved:
            given = [block["X"]] if "X" in values else []
            values["X"] = np.column_stack([*given, *(block[role] for role in moved)])
        return replace(block, values=values)

    groups = {role: labels for role, labels in rows.groups.items() if role not in removed}
    result = replace(changed(rows, rearrange), groups=groups)
    if not as_terms:
        return replace(result, columns=columns | {role: (name,) for name, role in roles.items()})
    levels = {name: rows.groups[role] for name, role in roles.items()}
    labels = {name: Labels(dict.fromkeys(levels[name], frozenset())) for name in levels}
    return replace(
        result,
        columns=columns | {"X": (*columns.get("X", ()), *crossed)},
        levels={**rows.levels, **levels},
        labels={**rows.labels, **labels},
    )


def _copy_role(rows: Rows, source: str, target: str) -> Rows:
    copied = changed(rows, lambda b: replace(b, values={**b.values, target: b[source]}))
    return replace(copied, groups={**rows.groups, target: tuple(map(_escape, rows.groups[source]))})


def _cross_roles(rows: Rows, target: str, other: str) -> Rows:
    """Give the role `target` a label for each pair of its own and `other`'s. Takes a pass."""
    left, right = rows.groups[target], rows.groups[other]

    def compute_keys(block: Block) -> np.ndarray:
        return block[target] * len(right) + block[other]  # NaN if either is missing

    keys = np.unique(np.concatenate([[], *(np.unique(compute_keys(b)) for b in rows.blocks())]))
    keys = keys[~np.isnan(keys)]

    def recode(block: Block) -> Block:
        row_keys = compute_keys(block)
        codes = np.where(np.isnan(row_keys), np.nan, keys.searchsorted(row_keys))
        return replace(block, values={**block.values, target: codes})

    pairs = (divmod(int(key), len(right)) for key in keys)
    labels = tuple(f"{left[first]}:{_escape(right[second])}" for first, second in pairs)
    return replace(changed(rows, recode), groups={**rows.groups, target: labels})


def _escape(label: str) -> str:
    """Keep the pairs ("1:2", "3") and ("1", "2:3") apart."""
    return label.replace("\\", "\\\\").replace(":", "\\:")
