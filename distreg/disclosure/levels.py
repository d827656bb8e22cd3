"""Rare levels: those of fewer than `min_count` rows. Their rows stay, under placeholder labels.

A rank first names only the levels that it has `min_count` rows of. The others are its candidates.
In a federated job the ranks add up a count-min sketch of them under masks, and name only those
that are common over all ranks.
"""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from distreg.arrays import is_small
from distreg.checks import some
from distreg.data.advice import DROP_ADVICE
from distreg.data.agreement import Agreement
from distreg.data.labels import look
from distreg.data.layout import Holding, Layout
from distreg.data.levels import with_references
from distreg.data.rows import Labels, Rows
from distreg.data.screening import level_counts
from distreg.disclosure.policy import DisclosurePolicy
from distreg.errors import InputError
from distreg.network import Network

# A rare level is taken for a common one only if it collides in every row of the sketch, which has
# a probability below 64 ** -3.
SKETCH_DEPTH, BUCKETS_PER_LEVEL, MAX_BUCKETS = 3, 64, 1 << 16
MAX_LOAD_FACTOR = 0.25  # above this, collisions are too frequent
PLACEHOLDER = "(suppressed {})"

LevelCounts = Counter[tuple[str, str]]  # rows, by column and label


@dataclass(frozen=True)
class AgreedLevels:
    layout: Layout
    rare_row_counts: dict[str, int]  # by column
    placeholders: dict[str, dict[str, str]]  # by column and rare label


def count_candidates(rows: Rows, min_count: int) -> LevelCounts:
    """Return the levels that fewer than `min_count` of this rank's rows hold."""
    candidates = LevelCounts()
    for name, counts in level_counts(rows).items() if rows.levels and min_count > 1 else ():
        for code in np.flatnonzero(is_small(counts, min_count)):
            candidates[name, rows.levels[name][code]] = int(counts[code])
    return candidates


def omit_labels(rows: Rows, omitted: LevelCounts) -> Rows:
    """Return rows whose description, in a `Holding`, does not name the `omitted` levels."""

    def omit(name: str, labels: Labels) -> Labels:
        origins = {text: at for text, at in labels.origins.items() if (name, text) not in omitted}
        orders = (tuple(t for t in order if (name, t) not in omitted) for order in labels.orders)
        return replace(labels, origins=origins, orders=frozenset(orders))

    return replace(rows, labels={name: omit(name, labels) for name, labels in rows.labels.items()})


def agree_on_levels(
    net: Network,
    policy: DisclosurePolicy,
    rows: Rows,
    agreement: Agreement,
    holding: Holding | None,
) -> tuple[AgreedLevels, Rows]:
    """Complete the levels of an `agreement` with all ranks' candidates. Collective."""
    min_count = policy.min_count
    common, reference = agreement.layout, agreement.settings.get("reference", {})
    rows = common.adopt(rows)
    candidates, described = count_candidates(rows, min_count), rows
    if policy.federated:
        candidates = _select_rare(net, rows, candidates, agreement, min_count)
        described = omit_labels(rows, candidates)
    sent = LevelCounts()
    for (name, text), row_count in candidates.items():
        sent[name, PLACEHOLDER.format(1) if policy.federated else text] += row_count

    def merge(ranks: Sequence[tuple[Holding | None, LevelCounts]]) -> AgreedLevels:
        layout = Layout.merge([holding for holding, _ in ranks], {})
        named = {(name, text) for name, levels in common.levels.items() for text in levels}
        totals = sum((counts for _, counts in ranks), LevelCounts())
        is_rare = {key: policy.federated or count < min_count for key, count in totals.items()}
        rare = LevelCounts({k: n for k, n in totals.items() if is_rare[k] and k not in named})
        return _place_rare_levels(layout, rare, reference, policy)

    agreed = net.reveal("levels", (holding and Holding.of(described, holding.empty), sent), merge)
    renamed = {(name, t): new for name, by in agreed.placeholders.items() for t, new in by.items()}
    if policy.federated:
        renamed = dict.fromkeys(candidates, PLACEHOLDER.format(1))
    rows = agreed.layout.adopt(rows)
    levels = {
        name: tuple(renamed.get((name, text), text) for text in labels)
        for name, labels in rows.levels.items()
    }
    return agreed, replace(rows, levels=levels)


def _place_rare_levels(
    layout: Layout, rare: LevelCounts, reference: Mapping[str, str], policy: DisclosurePolicy
) -> AgreedLevels:
    """Make each factor's first common level its default reference, and rename the rare ones."""
    levels, row_counts, placeholders = {}, Counter[str](), {}
    for name, labels in layout.levels.items():
        labels = [*labels, *[PLACEHOLDER.format(1)] * ((name, PLACEHOLDER.format(1)) in rare)]
        first = next((text for text in labels if (name, text) not in rare), labels[0])
        levels[name] = [first, *(text for text in labels if text != first)]
    levels = with_references(levels, layout.columns.get("X", ()), reference)
    for name, labels in levels.items():
        rare_labels = [text for text in labels if (name, text) in rare]
        others = [text for text in labels if (name, text) not in rare]
        if others and (name, labels[0]) in rare:
            raise InputError(
                f"The reference level of {name!r} needs at least min_count={policy.min_count} "
                f"rows. Choose one of {some(others)}."
            )
        if rare_labels:
            row_counts[name] = sum(rare[name, text] for text in rare_labels)
            placeholders[name] = {t: PLACEHOLDER.format(i) for i, t in enumerate(rare_labels, 1)}
            levels[name] = [placeholders[name].get(text, text) for text in labels]
    return AgreedLevels(replace(layout, levels=levels), dict(row_counts), placeholders)


def _select_rare(
    net: Network,
    rows: Rows,
    candidates: LevelCounts,
    agreement: Agreement,
    min_count: int,
) -> LevelCounts:
    """Return the `candidates` that are rare over all ranks. Collective."""
    # A misspelling of a common label is named too, so that it is refused as a misspelling.
    normalizers = {name: str if labels.declared else look for name, labels in rows.labels.items()}
    named = {
        (name, normalize(text))
        for name, normalize in normalizers.items()
        for text in agreement.layout.levels.get(name, ())
    }
    sketch = np.zeros(
        (SKETCH_DEPTH, min(MAX_BUCKETS, BUCKETS_PER_LEVEL * agreement.candidate_count))
    )
    buckets = {
        (name, text): (np.arange(SKETCH_DEPTH), _hash_level(name, text) % sketch.shape[1])
        for name, text in candidates
        if (name, normalizers.get(name, str)(text)) not in named
    }
    for level, indexes in buckets.items():
        sketch[indexes] += candidates[level]
    totals = np.rint(net.sum("counts of scarce levels", sketch, rows=1))
    if np.mean(totals > 0) > MAX_LOAD_FACTOR:
        raise InputError(
            f"The factors have over {round(MAX_LOAD_FACTOR * MAX_BUCKETS):,} levels that few rows "
            f"hold. If a column of text identifies rows, {DROP_ADVICE}"
        )
    rare = (level for level, indexes in buckets.items() if totals[indexes].min() < min_count)
    return LevelCounts({level: candidates[level] for level in rare})


def _hash_level(name: str, text: str) -> np.ndarray:
    key = ascii((name, text)).encode()
    return np.frombuffer(hashlib.blake2b(key, digest_size=4 * SKETCH_DEPTH).digest(), "<u4")
