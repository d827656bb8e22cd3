"""Intervals and tests from estimates, their covariance and their degrees of freedom."""

from dataclasses import dataclass

import numpy as np
import scipy  # loads `special` on first use, so that a prediction does not wait for it

from distreg.arrays import Floats, Indices

DRAWS = 10_000
DRAWS_AT_ONCE = 1_000


@dataclass(frozen=True)
class WaldTest:
    terms: list[str]
    statistic: float
    df: int
    p_value: float
    denominator_df: float = np.nan  # of the F distribution


@dataclass(frozen=True)
class Contrast:
    weights: dict[str, float]
    estimate: float
    std_error: float
    ci_low: float
    ci_high: float
    p_value: float
    df: float = np.nan  # of the t distribution


def interval(estimate: Floats, error: Floats, df: Floats, tail: float) -> tuple[Floats, Floats]:
    """Student's interval that leaves `tail` outside, on both sides together."""
    half = -scipy.special.stdtrit(df, tail / 2) * error
    return estimate - half, estimate + half


def p_values(estimate: Floats, error: Floats, df: Floats) -> Floats:
    with np.errstate(all="ignore"):
        ratio = np.where(estimate == 0, 0 * error, np.abs(estimate) / error)
    return 2 * scipy.special.stdtr(df, -ratio)


def adjusted(p_value: Floats, method: str) -> Floats:
    """Adjust by Holm, Benjamini-Hochberg or Benjamini-Yekutieli; NaNs are not counted."""
    order = np.argsort(p_value)[: np.count_nonzero(~np.isnan(p_value))]
    count, ranks = len(order), np.arange(1, len(order) + 1)
    if method == "holm":
        values = np.maximum.accumulate((count + 1 - ranks) * p_value[order])
    else:
        dependence = np.sum(1 / ranks) if method == "by" else 1
        values = np.minimum.accumulate((dependence * count / ranks * p_value[order])[::-1])[::-1]
    out = np.full(len(p_value), np.nan)
    out[order] = np.minimum(values, 1)
    return out


def simultaneous_tail(covariance: Floats, level: float, seed: int, clusters: int = 0) -> float:
    """Return the tail to leave outside each interval, for all to hold together at `level`.

    With normal multipliers, the bootstrap's sum of scores over all sites is exactly normal with
    the sandwich covariance. Drawing from that needs no more messages, and no split changes it.
    """
    if 0 < clusters <= len(covariance):  # so few would show correlations that are not there
        return 1 - level ** (1 / len(covariance))  # Sidak's
    values, vectors = np.linalg.eigh(_correlation(covariance)[0])
    root = (vectors * np.sqrt(values.clip(min=0))) @ vectors.T
    rng, shape = np.random.default_rng(seed), (DRAWS_AT_ONCE, len(root))
    batches = range(DRAWS // DRAWS_AT_ONCE)
    largest = [np.abs(rng.standard_normal(shape) @ root).max(axis=1) for _ in batches]
    return min(float(2 * scipy.special.ndtr(-np.quantile(largest, level))), 1 - level)


def wald(
    estimate: Floats,
    covariance: Floats,
    df: Floats,
    factors: list[tuple[Indices, Floats]],
    clusters: int = 0,
) -> tuple[float, int, float, float]:
    """Test that all estimates are zero, by Hotelling's law for an estimated covariance.

    `factors` has the places of two or more levels of one factor, with their rows and then those of
    the reference. The p-value is NaN if the clusters are too few for so many estimates.
    """
    correlation, errors = _correlation(covariance)
    values, vectors = np.linalg.eigh(correlation)
    spanned = values > 1e-10
    statistic = float(np.sum((estimate / errors @ vectors[:, spanned]) ** 2 / values[spanned]))
    count = int(spanned.sum())
    if 0 < clusters <= len(estimate):
        return statistic, len(estimate), np.nan, np.nan
    # A large cluster weighs on every cell of the covariance alike, as in Wishart's own law.
    wishart = pooled_df(df, np.ones(len(df))) if clusters else _wishart_df(df, factors)
    left = max(wishart - count + 1, 1)
    ratio = statistic * left / (count * (left + count - 1)) if count else np.nan
    return statistic, count, float(scipy.special.fdtrc(count, left, ratio)), float(left)


def _wishart_df(df: Floats, factors: list[tuple[Indices, Floats]]) -> float:
    """Match the total variance of the covariance's cells, as Tipton and Pustejovsky do.

    Each cell off the diagonal has a third of a diagonal one's, but for levels of one factor: their
    rows are apart, so only each level's own variance is in doubt.
    """
    count, others, total = len(df), np.ones(len(df), bool), 0.0
    for places, rows in factors:
        others[places] = False
        total += 2 * np.sum((1 - rows / rows.sum()) ** 2 / (rows - 1).clip(min=1))
    total += 2 * (count + 2) / 3 * np.sum(1 / df[others])
    return count * (count + 1) / total


def pooled_df(df: Floats, weights: Floats) -> float:
    return float(weights.sum() / np.sum(weights / df))


def _correlation(covariance: Floats) -> tuple[Floats, Floats]:
    errors = np.sqrt(covariance.diagonal()).clip(min=1e-150)
    return covariance / errors / errors[:, None], errors
