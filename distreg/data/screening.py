"""Leaving rows out: those of weight 0 always, and incomplete ones on request."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from distreg.arrays import Mask
from distreg.data.labels import NO_SITE
from distreg.data.missing import incomplete
from distreg.data.rows import Block, Rows
from distreg.errors import InputError

# A rank tells the size of its weights only to this many powers of two, which hides any one of them.
MAGNITUDE_STEP = 64


def screen(rows: Rows, drop_incomplete: bool) -> tuple[Rows, int | None]:
    """Return the rows that count, and the rough power of two of their largest weight."""
    if not drop_incomplete and "weights" not in rows.columns:
        return rows, None
    unlabelled = rows.sites.index(NO_SITE) if NO_SITE in rows.sites else -1

    def weighty(block: Block) -> Mask:
        return block["weights"] != 0 if "weights" in block.values else np.ones(len(block), bool)

    def usable(block: Block) -> Mask:
        if not drop_incomplete:
            return weighty(block)
        return weighty(block) & ~incomplete(block) & (block.site != unlabelled)

    weightless, unusable = np.zeros((2, len(rows.sites)), dtype=np.intp)
    largest = 0.0
    for block in rows.blocks():
        if not (kept := usable(block)).all():
            weightless += np.bincount(block.site[~weighty(block)], minlength=len(rows.sites))
            unusable += np.bincount(block.site[~kept], minlength=len(rows.sites))
        if "weights" in block.values:
            largest = max(largest, _largest_weight(rows, block, kept))
    power = MAGNITUDE_STEP * round(math.log2(largest) / MAGNITUDE_STEP) if largest else None
    if unusable.any():
        dropped = dict(zip(rows.sites, (unusable - weightless).tolist(), strict=True))
        sizes = tuple((rows.sizes - unusable).tolist())
        rows = _without_weightless_sites(replace(where(rows, usable), sizes=sizes, dropped=dropped))
    return rows, power


def where(rows: Rows, keep: Callable[[Block], Mask]) -> Rows:
    """Return some of the rows, and the labels that they hold. Their sizes are the caller's task."""
    kept = changed(rows, lambda block: block.take(np.flatnonzero(keep(block))))
    if not rows.levels:
        return kept
    labels = dict(rows.labels)
    for name, counts in level_counts(kept).items():
        if name in labels:
            in_use = {rows.levels[name][code] for code in np.flatnonzero(counts)}
            origins = {text: at for text, at in labels[name].origins.items() if text in in_use}
            labels[name] = replace(labels[name], origins=origins)
    return replace(kept, labels=labels)


def level_counts(rows: Rows) -> dict[str, np.ndarray]:
    """Count the rows at each level of each factor."""
    counts = {name: np.zeros(len(levels), np.intp) for name, levels in rows.levels.items()}
    positions = [rows.columns["X"].index(name) for name in counts]
    for block in rows.blocks():
        for position, total in zip(positions, counts.values(), strict=True):
            codes = block["X"][:, position]
            total += np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(total))
    return counts


def rescale_weights(rows: Rows, power: int) -> Rows:
    """Divide the weights by a power of two, which changes no ratio."""

    def rescaled(block: Block) -> Block:
        weights = np.ldexp(block["weights"], -power)
        return replace(block, values={**block.values, "weights": weights})

    return changed(rows, rescaled) if power else rows


def changed(rows: Rows, change: Callable[[Block], Block]) -> Rows:
    """Change every block. Rows that are one block are changed once; others on each pass."""
    source, size = rows.blocks, len(rows)
    whole: list[Block] = []

    def blocks() -> Iterator[Block]:
        if whole:
            yield from (block for block in whole if len(block))
            return
        for block in source():
            new = change(block)
            if len(block) == size:
                whole.append(new)
            if len(new):
                yield new

    return replace(rows, blocks=blocks)


def _largest_weight(rows: Rows, block: Block, kept: Mask) -> float:
    weights = block["weights"]
    if (negative := (weights < 0) & kept).any():
        row = int(negative.argmax())
        before = f"{block.place(row)}, column {rows.columns['weights'][0]!r} holds "
        raise InputError.quoting(before, f"{weights[row]:.15g}", ", which is a negative weight.")
    return float(weights.max(where=kept & np.isfinite(weights), initial=0))


def _without_weightless_sites(rows: Rows) -> Rows:
    stays = np.array(rows.sizes) + [rows.dropped[name] for name in rows.sites] > 0
    if stays.all():
        return rows
    codes, kept = np.cumsum(stays, dtype=np.int32) - 1, np.flatnonzero(stays).tolist()
    return replace(
        changed(rows, lambda block: replace(block, site=codes[block.site])),
        sites=tuple(rows.sites[site] for site in kept),
        sizes=tuple(rows.sizes[site] for site in kept),
    )
