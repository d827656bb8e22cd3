"""Folds for cross-validation, the same on any number of ranks.

The rows are dealt in the order of their sites or, if there are clusters, a whole cluster at a time.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from distreg.arrays import Floats, Mask
from distreg.errors import InputError
from distreg.regression.sample.clusters import ROLE
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.runs import Run
from distreg.regression.sample.sample import Sample
from distreg.solvers.sparse_rows import bits_times

FOLDS = 5
PILES = 1024  # so many that a few clusters seldom share one


def folds(sample: Sample, seed: int) -> list[tuple[Sample, Sample]]:
    """Return each fold's training rows and held-out rows, in the sample's own units."""
    if sample.size < 2 * FOLDS:
        raise InputError(f"Cross-validation needs at least {2 * FOLDS} rows.")
    if sample.model.clustered:
        return _by_clusters(sample, seed)
    # Folds within a fold need another deal, or one of them would be the rows held out.
    (sums,) = sample.total("folds", _deal_rows, seed + sample.view, False)
    if not sums.all():
        raise InputError("Cross-validation has too few rows left to fill its folds.")
    return _pairs(sample, sums)


def holdout(sample: Sample, seed: int) -> tuple[Sample, Sample]:
    """Hold out a fifth of the rows by their contents, so that no split into sites changes it."""
    if sample.model.clustered:
        return folds(sample, seed)[0]
    (sums,) = sample.total("folds", _deal_rows, seed, True)
    if sums[0].min() < sums[0].mean() / 2:  # too few rows, or too many alike
        return folds(sample, seed)[0]
    return _pairs(sample, sums)[0]


def _by_clusters(sample: Sample, seed: int) -> list[tuple[Sample, Sample]]:
    """Hash the clusters into piles, and give each pile, the largest first, to the lightest fold.

    Few or small clusters make fewer folds.
    """
    (piles,) = sample.total("rows by pile", _pile_clusters, seed)
    for count in range(FOLDS, 1, -1):
        fold_of, loads = np.zeros(PILES, np.int8), np.zeros(count)
        for pile in np.argsort(-piles, kind="stable")[: np.count_nonzero(piles)]:
            fold_of[pile] = loads.argmin()
            loads[fold_of[pile]] += piles[pile]
        if loads.min() >= 2:
            return _pairs(sample, sample.total("folds", _deal_piles, fold_of)[0], count)
    raise InputError("Cross-validation keeps clusters whole, and these are too few or too small.")


def _pairs(sample: Sample, sums: Floats, count: int = FOLDS) -> list[tuple[Sample, Sample]]:
    def subset(chosen: Mask) -> Sample:
        weight, squares = sums[:, chosen].sum(axis=1)
        return sample.subset(_in_folds, chosen, weight=weight, size=weight**2 / squares)

    pairs = [(subset(~held), subset(held)) for held in np.eye(count, FOLDS, dtype=bool)]
    for _, held_out in pairs:
        sample.crew.guard.check_counts(held_out.view)
    return pairs


def _pile_clusters(rows: OwnRows, seed: int) -> list[Floats]:
    """Give each cluster a pile by its name; return the piles' rows."""
    labels = rows.placement.groups[ROLE].labels
    texts = (f"{seed} {label}".encode(errors="surrogatepass") for label in labels)
    hashes = b"".join(hashlib.blake2b(text, digest_size=2).digest() for text in texts)
    rows.kept["piles"] = piles = np.frombuffer(hashes, "<u2") % PILES
    counts = np.zeros(PILES)
    for run in rows.runs():
        counts += np.bincount(piles[run.extras[ROLE].astype(np.intp)], run.weights > 0, PILES)
    return [counts]


def _deal_piles(rows: OwnRows, fold_of: np.ndarray) -> list[Floats]:
    by_cluster = fold_of[rows.kept.pop("piles")]
    return _label(rows, lambda run: by_cluster[run.extras[ROLE].astype(np.intp)])


def _deal_rows(rows: OwnRows, seed: int, by_contents: bool) -> list[Floats]:
    seen = dict(rows.placement.first_rows)
    return _label(rows, lambda run: _hash(run, seed) if by_contents else _deal(run, seen, seed))


def _label(rows: OwnRows, folds_of: Callable[[Run], np.ndarray]) -> list[Floats]:
    """Give each row a fold; return the folds' sums of weights and of squared weights."""
    sums = np.zeros((2, FOLDS))
    rows.kept["folds"] = labels = []
    for run in rows.runs():
        labels.append(folds_of(run))
        sums += [np.bincount(labels[-1], run.weights**power, FOLDS) for power in (1, 2)]
    return [sums]


def _in_folds(rows: OwnRows, chosen: Mask) -> OwnRows:
    labels = rows.kept["folds"]

    def runs() -> Iterator[Run]:
        for run, fold in zip(rows.runs(), labels, strict=True):
            yield replace(run, weights=run.weights * chosen[fold])

    return rows.with_runs(runs)


def _hash(run: Run, seed: int) -> np.ndarray:
    """Mix each row's bits by whole-number arithmetic, which is the same on every processor."""
    span, width = slice(run.start, run.start + len(run)), run.x.shape[1]
    odd = np.random.default_rng(seed).integers(1 << 63, size=width + 2, dtype=np.uint64) | 1
    mixed = bits_times(run.x, span, odd[2:]) + run.y.view(np.uint64) * odd[1]
    return (((mixed ^ mixed >> 32) * odd[0] >> 32) % FOLDS).astype(np.int8)


def _deal(run: Run, seen: dict[int, int], seed: int) -> np.ndarray:
    """Send each five successive rows to the five folds, starting at a random one."""
    labels = np.zeros(len(run), np.int8)
    for site in np.unique(run.site).tolist():
        rows = np.flatnonzero(run.site == site)
        first = seen.get(site, 0)
        seen[site] = first + len(rows)
        five, turn = np.divmod(first + np.arange(len(rows)), FOLDS)
        # PCG64 can jump to any draw, wherever the rank's share of the site begins.
        stream = np.random.Generator(np.random.PCG64(seed).advance(first // FOLDS))
        starts = (FOLDS * stream.random(len(rows) // FOLDS + 2)).astype(np.intp)
        labels[rows] = (turn + starts[five - first // FOLDS]) % FOLDS
    return labels
