"""Each site's residuals, and a test of whether its relationship differs from the others'.

A site compares its own Newton step along each column with that of the rest, which it gets from the
totals. Its own sums by column stay with it, unless it has rows on several ranks.
"""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from scipy import special

from distreg.arrays import Floats, Indices, Mask
from distreg.data import Sites
from distreg.regression.sample.loss import Loss, Point
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.sample import Sample
from distreg.solvers.iteration_limits import IterativeSolver, get_limit_counts
from distreg.solvers.matrix import add_site_totals

LEAST_ROWS = 20  # a smaller site is not tested
ALPHA = 0.05


@dataclass(frozen=True)
class Steps:
    """For some sites, by column: the score, its variance and the curvature."""

    sites: Indices
    sums: Floats  # 3 x sites x columns
    df: Floats

    @classmethod
    def of(cls, sites: Indices, totals: Floats, by_column: Floats, square: float) -> "Steps":
        """Take the largest of three variances: the sandwich, and two that hold under skew.

        A site's own are taken after its step, or a misfit would hide itself.
        """
        weight, weight_squares, squares = totals.T[:3, :, None]
        score, sandwich, curvature = by_column.transpose(1, 0, 2)
        with np.errstate(all="ignore"):
            usual = weight_squares / weight * curvature
            left = 1 - score**2 / (curvature * squares)
            own = left * np.maximum(sandwich, squares / weight * usual)
            variance = np.nan_to_num(np.fmax(own, square * usual))
            df = np.nan_to_num(weight**2 / weight_squares - 1)[:, 0]
        return cls(sites, np.array([score, variance, curvature]), df)

    def total(self, left: Mask) -> Floats:
        return self.sums[:, left[self.sites]].sum(axis=1)

    def compare(self, total: Floats, judged: Mask) -> Floats:
        """Return for every site its least p-value, that z and its column; 0 if it is not here."""
        out, mine = np.zeros((3, len(judged))), judged[self.sites]
        own = self.sums[:, mine]
        rest = total[:, None] - own
        rest *= rest[2] > 1e-12 * total[2]  # else no other site has that column
        with np.errstate(all="ignore"):
            gap = own[0] * rest[2] - rest[0] * own[2]
            z = np.abs(gap) / np.sqrt(own[1] * rest[2] ** 2 + rest[1] * own[2] ** 2)
        z = np.nan_to_num(z, posinf=0)
        p_values = 2 * special.stdtr(self.df[mine].clip(min=1), -z.max(axis=1))
        out[:, self.sites[mine]] = p_values, z.max(axis=1), z.argmax(axis=1)
        return out


def describe_sites(
    sample: Sample, sites: Sites, point: Point, tested: Mask, terms: list[str]
) -> tuple[list[dict[str, Any]], int, list[IterativeSolver]]:
    """Return the sites' records, the excluded row count, and the solvers that reached a limit."""
    policy, is_split = sample.crew.policy, np.array([len(ranks) > 1 for ranks in sites.holders])
    shown = np.array(sites.sizes) >= policy.min_count
    if policy.exchange_min_count > 1:  # a split site's sums may have few rows outside the root
        shown &= ~is_split
    is_rounded = bool((~shown & (np.array(sites.sizes) > 0)).any())
    large = shown & (np.array(sites.sizes) >= LEAST_ROWS)
    tested = tested & (large.sum() > 1)
    split = np.flatnonzero(is_split & shown)
    fit = point.coef, point.loss, point.scale**2
    totals, by_column, total, kept, limit_counts = sample.total(
        "site totals", _site_sums, *fit, tested, split, shown, is_rounded
    )
    p_values, worst = np.full(len(large), np.nan), np.zeros(len(large), int)
    if tested.any():
        at_root = Steps.of(split, totals[split], by_column, point.scale**2)
        p_values, worst = _step_down(sample, at_root, total, large, policy.exchange_min_count > 1)
    names = np.array(terms, dtype=object)[tested]
    with np.errstate(all="ignore"):
        squares, shares = totals[:, 2] / totals[:, 0], totals[:, 3] / totals[:, 0]
    scales = np.sqrt(_round_squares(squares) if is_rounded else squares)
    records = [
        record
        | {
            "gross_errors": sites.sizes[site] - round(totals[site, 4]) if shown[site] else 0,
            "residual_scale": float(scales[site]),
            "clipped_share": float(shares[site]),
            "p_value": float(p_values[site]),
            "differs": bool(p_values[site] < ALPHA),
            "term": names[worst[site]] if p_values[site] < ALPHA else None,
        }
        for site, record in enumerate(sites.records())
    ]
    stopped_solvers = list(compress(IterativeSolver, limit_counts))
    return records, sum(sites.sizes) - round(float(kept)), stopped_solvers


def _step_down(
    sample: Sample, at_root: Steps, total: Floats, large: Mask, is_federated: bool = False
) -> tuple[Floats, np.ndarray]:
    """Judge each large site by Bonferroni's bound over sites and columns.

    A site that differs drags the pooled fit away from all the others, so it is set aside before
    the next is judged.
    """
    p_values, worst = np.full(len(large), np.nan), np.zeros(len(large), int)
    comparisons = total.shape[1] * (large.sum() if large.sum() > 2 else 1)
    left = np.ones(len(large), bool)
    while True:
        judged, total = left & large, total + at_root.total(left)
        (found,) = sample.total("site tests", _compare, total, judged)
        least, z, column = found + at_root.compare(total, judged)
        p_values[judged], worst[judged] = np.minimum(1, comparisons * least[judged]), column[judged]
        named = np.flatnonzero(judged & (p_values < ALPHA))
        if not len(named) or judged.sum() <= 2:
            return p_values, worst
        if is_federated:  # a total without a site would show its sums
            return np.where(np.arange(len(z)) == z.argmax(), p_values, np.nan), worst
        # Beyond 20 sites, several go at once, to keep the exchanges few.
        left[named[np.argsort(-z[named])[: 1 + judged.sum() // 20]]] = False
        (total,) = sample.total("site totals", _total_of, left)


def _site_sums(
    rows: OwnRows,
    coef: Floats,
    loss: Loss,
    square: float,
    tested: Mask,
    split: Indices,
    shown: Mask,
    is_rounded: bool,
) -> list[Floats]:
    """Return every site's totals, the split sites' sums by column, and the others' total step."""
    mine = rows.placement.sites.astype(np.intp)
    totals, sums = np.zeros((len(mine), 7)), np.zeros((len(mine), 3, len(tested) * tested.any()))
    for batch in rows.batches():
        site, eta = np.array(batch.site), batch.eta(coef)
        scores, curvature = loss.score(batch.y, eta), loss.curvature(batch.y, eta, 0.0)
        add_site_totals(site, scores, curvature, batch.weights, totals)
        if tested.any():
            batch.matrix.add_site_sums(site, batch.weights * scores, batch.weights, sums)
    if tested.any():
        sums[:, :, 0] = totals[:, :3]
        sums = sums[:, :, tested]
    whole = ~np.isin(mine, split)
    steps = rows.kept["steps"] = Steps.of(mine[whole], totals[whole, 2:], sums[whole], square)
    by_site, by_split_site = np.zeros((len(shown), 5)), np.zeros((len(split), *sums.shape[1:]))
    by_site[mine], by_split_site[np.searchsorted(split, mine[~whole])] = totals[:, 2:], sums[~whole]
    if is_rounded:  # or the pooled mean square less those shown would be that of the sites withheld
        own = by_site[mine[whole]]
        by_site[mine[whole], 2] = own[:, 0] * _round_squares(own[:, 2] / own[:, 0].clip(1e-300))
    return [
        by_site * shown[:, None],
        by_split_site,
        steps.sums.sum(axis=1),
        totals[:, 6].sum(),
        get_limit_counts(),
    ]


def _round_squares(squares: Floats) -> Floats:
    return np.array([float(f"{square:.2g}") for square in squares])


def _compare(rows: OwnRows, total: Floats, judged: Mask) -> list[Floats]:
    return [rows.kept["steps"].compare(total, judged)]


def _total_of(rows: OwnRows, left: Mask) -> list[Floats]:
    return [rows.kept["steps"].total(left)]
