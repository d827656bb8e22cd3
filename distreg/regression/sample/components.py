"""Disconnected sets of absorbed levels, across which the sum of two effects is arbitrary.

Each level gets a whole-number key. A row's keys add up to zero if every pair of its levels is
connected by the fitted rows.
"""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from distreg.arrays import Floats, Indices
from distreg.regression.sample.effects import System
from distreg.regression.sample.gram import Gram
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.sample import Sample
from distreg.solvers.linear import Basis
from distreg.solvers.row_matrix import dense

COMMON_MULTIPLE = 60  # of the entries that such a vector has with up to six factors
KEY_BITS = 40  # sums of keys stay exact in a float, and collide with a probability of 2 ** -40


def compute_component_keys(sample: Sample) -> dict[str, dict[str, float]] | None:
    """Return each reported level's key, by role, or None if all levels are connected."""
    if len(sample.model.absorbed) < 2:
        return None
    ranks = sample.collect("level components", _find_local_components)
    rng, keys = np.random.default_rng(0), [[] for _ in ranks]  # type: ignore[var-annotated]
    is_disconnected = False
    for pair in zip(*ranks, strict=True):
        # One node for each rank's component, and then one for each level that ranks share.
        starts = np.cumsum([0, *(count for count, _, _ in pair)])
        local = np.concatenate(
            [start + ids for start, (_, ids, _) in zip(starts, pair, strict=False)]
        )
        slots = starts[-1] + np.concatenate([slots for _, _, slots in pair])
        size = slots.max(initial=starts[-1] - 1) + 1
        graph = sparse.coo_array((np.ones(len(local)), (local, slots)), (size, size))
        components = connected_components(graph, directed=False)[1][: starts[-1]]
        is_disconnected |= len(np.unique(components)) > 1
        values = rng.integers(1 << KEY_BITS, size=size)[components]
        for rank_keys, part in zip(keys, np.split(values, starts[1:-1]), strict=True):
            rank_keys.append(part)
    if not is_disconnected:
        return None
    by_rank = sample.collect("level components", _label_keys, keys)
    return {role: {k: v for rank in by_rank for k, v in rank[role].items()} for role in by_rank[0]}


def find_unidentified_direction(sample: Sample, gram: Gram) -> Floats | None:
    """Where the levels are terms, return a combination of them that is zero in every fitted row."""
    if len(sample.model.level_terms) < 2:
        return None
    columns = np.flatnonzero(sample.level_mask & sample.active)
    if not len(null := Basis.of(gram.block(columns)).null):
        return None
    # The columns are indicators, so a null vector with one entry of 1 has whole-number entries.
    vectors = null @ dense(sample.unit_map()[:, columns]).T
    vectors = np.rint(vectors / np.abs(vectors).max(axis=1, keepdims=True) * COMMON_MULTIPLE)
    return np.random.default_rng(0).integers(1, 1 << 20, len(vectors)) @ vectors


def _find_local_components(rows: OwnRows) -> list[tuple[int, Indices, Indices]]:
    """For each pair of factors: the component count, and shared levels' components and slots."""
    system: System = rows.kept["effects"].system
    levels, pairs = system.levels, []
    factor = np.repeat(np.arange(len(levels.factors)), np.diff(levels.starts))
    slots = np.full(len(factor), -1)
    slots[levels.shared] = levels.slots
    rows.kept["components"] = stored = []
    for first, second in combinations(range(len(levels.factors)), 2):
        is_used = ((factor == first) | (factor == second)) & (system.cross.diagonal() > 0)
        members = np.flatnonzero(is_used)
        count, ids = connected_components(system.cross[members][:, members] > 0, directed=False)
        stored.append((members, ids, np.where(factor[members] == first, 1, -1)))
        pairs.append((count, ids[slots[members] >= 0], slots[members][slots[members] >= 0]))
    return pairs


def _label_keys(rows: OwnRows, keys: list[list[Indices]]) -> dict[str, dict[str, float]]:
    system: System = rows.kept["effects"].system
    totals = np.zeros(system.levels.starts[-1])
    pairs = zip(rows.kept.pop("components"), keys[rows.placement.rank], strict=True)
    for (members, ids, signs), values in pairs:
        totals[members] += signs * values[ids]
    is_reported = (system.cross.diagonal() > 0) & (
        system.totals[:, 1] >= rows.placement.policy.min_count
    )
    return {
        role: {
            text: totals[start + code]
            for code, text in enumerate(groups.labels)
            if is_reported[start + code]
        }
        for (role, groups), start in zip(
            system.levels.factors.items(), system.levels.starts, strict=False
        )
    }
