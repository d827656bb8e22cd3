"""Clusters and absorbed factors: labels that are too many, or too sensitive, to agree on by name.

Each rank keeps its own labels. The root compares salted hashes, to find those that several ranks
hold.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from distreg.arrays import Indices, Mask, codes_to_indexes, is_small
from distreg.data.missing import raise_first_nonfinite
from distreg.data.rows import Block, Rows
from distreg.data.screening import changed
from distreg.network import Network


@dataclass(frozen=True)
class Groups:
    """The labels of one role on one rank. In a block, a row has its label's index as a float."""

    labels: tuple[str, ...]  # those that this rank's rows hold
    slots: Indices  # each one's index among the labels that several ranks hold, or -1
    first: Mask  # whether no lower rank holds it
    shared: int  # the labels that several ranks hold
    count: int  # the distinct labels of all ranks
    exposed_count: int = 0  # the shared labels with fewer than `min_count` rows outside one rank


@dataclass(frozen=True)
class LabelCounts:
    """A rank's hashed labels, with their rows up to `min_count`."""

    hashes: np.ndarray
    row_counts: Indices


@dataclass(frozen=True)
class SharedLabels:
    hashes: np.ndarray  # sorted
    first_ranks: Indices
    distinct_count: int  # of all labels, shared or not
    exposed_count: int


def agree_on_groups(
    net: Network, rows: Rows, salt: bytes, min_count: int
) -> tuple[dict[str, Groups], Rows]:
    """Return each role's groups, and the rows with codes into their labels. Collective."""
    row_counts = {role: _count_rows(rows, role) for role in rows.groups}
    rows = _drop_unused_labels(rows, {role: np.flatnonzero(n) for role, n in row_counts.items()})
    local = {
        role: LabelCounts(
            _hash_labels(rows.groups[role], salt, net.size), n[n > 0].clip(1, min_count)
        )
        for role, n in row_counts.items()
    }

    def compare(ranks: Sequence[Mapping[str, LabelCounts]]) -> dict[str, SharedLabels]:
        return {role: _find_shared([rank[role] for rank in ranks], min_count) for role in local}

    shared = (
        net.reveal("shared labels", local, compare, rows=1) if net.size > 1 else compare([local])
    )
    return {
        role: _make_groups(labels, local[role].hashes, shared[role], net.rank)
        for role, labels in rows.groups.items()
    }, rows


def _count_rows(rows: Rows, role: str) -> Indices:
    counts = np.zeros(len(rows.groups[role]), np.intp)
    for block in rows.blocks():
        if (codes := codes_to_indexes(block[role])).min() < 0:
            raise_first_nonfinite(rows)
        counts += np.bincount(codes, minlength=len(counts))
    return counts


def _hash_labels(labels: Sequence[str], salt: bytes, rank_count: int) -> np.ndarray:
    if rank_count == 1:
        return np.arange(len(labels), dtype=np.uint64)
    digest = partial(hashlib.blake2b, digest_size=8, salt=salt)
    digests = [digest(text.encode(errors="surrogatepass")).digest() for text in labels]
    return np.frombuffer(b"".join(digests), "<u8")


def _find_shared(ranks: Sequence[LabelCounts], min_count: int) -> SharedLabels:
    holders = np.repeat(np.arange(len(ranks)), [len(rank.hashes) for rank in ranks])
    hashes = np.concatenate([rank.hashes for rank in ranks])
    row_counts = np.concatenate([rank.row_counts for rank in ranks])
    distinct, first, label = np.unique(hashes, return_index=True, return_inverse=True)
    outside = np.bincount(label, row_counts)[label] - row_counts
    exposed_count = len(np.unique(label[is_small(outside, min_count)]))
    is_shared = np.bincount(label) > 1
    return SharedLabels(
        distinct[is_shared], holders[first][is_shared], len(distinct), exposed_count
    )


def _drop_unused_labels(rows: Rows, used_codes: Mapping[str, Indices]) -> Rows:
    lookups, groups = {}, dict(rows.groups)
    for role, codes in used_codes.items():
        if len(codes) < len(groups[role]):
            lookups[role] = np.full(len(groups[role]) + 1, np.nan)
            lookups[role][codes] = np.arange(len(codes))
            groups[role] = tuple(groups[role][code] for code in codes.tolist())

    def recode(block: Block) -> Block:
        codes = {role: lookup[codes_to_indexes(block[role])] for role, lookup in lookups.items()}
        return replace(block, values={**block.values, **codes})

    return replace(changed(rows, recode), groups=groups) if lookups else rows


def _make_groups(
    labels: tuple[str, ...], hashes: np.ndarray, shared: SharedLabels, rank: int
) -> Groups:
    slots = np.where(np.isin(hashes, shared.hashes), np.searchsorted(shared.hashes, hashes), -1)
    first = np.append(shared.first_ranks, rank)[slots] == rank
    return Groups(
        labels, slots, first, len(shared.hashes), shared.distinct_count, shared.exposed_count
    )
