"""The noise in the bins, as a dispersion: a mean's variance times its weight, over its family's."""

import numpy as np
from scipy.special import chdtri, stdtrit

from distreg.arrays import Floats, Indices
from distreg.monotone.families import NORMAL
from distreg.monotone.limits import normal_quantile
from distreg.monotone.ratios import MEAN_ROUNDING, Blocks, Ratios

ENOUGH_FREEDOM = 30  # residual degrees of freedom for a local variance, by the usual rule of thumb
ENOUGH_AT_ONE_VALUE = 15
WIDEST_WINDOW = 64  # blocks on each side
WEIGHT_SECTIONS = 32  # each may rest on its one heaviest row, so these are the degrees of freedom
PROOF = 0.95  # the confidence at which the sandwich overrules the formula for equal variances


def dispersion(ratios: Ratios, blocks: Blocks, level: float) -> Floats:
    """Return it by block, widened as Student's quantile at `level` is over the normal one.

    It is local, as one pooled value undercovers where the noise is greatest.
    """
    if ratios.family == NORMAL:
        return _variance(ratios, blocks, level)
    if ratios.unweighted:
        return np.ones(len(blocks))
    below, above = (blocks.sum_near(sums, 1) for sums in ratios.squares_about(blocks.fit))
    sandwich = np.divide(above, below, out=np.full(len(blocks), np.nan), where=below > 0)
    return _guarded(sandwich, 1.0, ratios, blocks, 1)


def _variance(ratios: Ratios, blocks: Blocks, level: float) -> Floats:
    wrr, wwrr = ratios.squares_about(blocks.fit)
    freedom = ratios.rows.copy()
    freedom[blocks.starts[:-1]] -= 1
    radius, degrees = _window(blocks, freedom, wwrr)
    # A constant response does not show the scale on which a further row might differ.
    varies = len(blocks) > 1 or (wrr > ratios.w * (MEAN_ROUNDING * blocks.fit) ** 2).any()
    known, degrees = (degrees > 0) & varies, np.maximum(degrees, 1)
    found = blocks.sum_near(wwrr, radius) / degrees
    if not ratios.unweighted:
        found *= blocks.sum_near(ratios.rows, radius) / blocks.sum_near(ratios.w, radius)
        # Each bin counts by its rows, since the fit runs through a row that outweighs the rest.
        squares = wrr / ratios.w * ratios.rows
        equal = (
            blocks.sum_near(squares, radius) / degrees * _heavy_rows_share(ratios, wwrr, squares)
        )
        found = _guarded(found, equal, ratios, blocks, radius)
    student = (stdtrit(degrees, (1 + level) / 2) / normal_quantile(level)) ** 2
    return np.where(known, found * student, np.inf)


def _window(blocks: Blocks, freedom: Floats, squares: Floats) -> tuple[Indices, Floats]:
    """Return how many blocks on each side a block's variance takes, and its degrees of freedom."""
    alone = (np.diff(blocks.starts) == 1) & (blocks.sum_near(freedom) >= ENOUGH_AT_ONE_VALUE)
    radius = np.where(alone & (blocks.sum_near(squares) > 0), 0, 1)
    while True:
        short = (radius > 0) & (radius < min(WIDEST_WINDOW, len(blocks)))
        degrees = blocks.sum_near(freedom, radius)
        short &= (degrees < ENOUGH_FREEDOM) | (blocks.sum_near(squares, radius) == 0)
        if not short.any():
            return radius, degrees
        radius[short] *= 2


def _heavy_rows_share(ratios: Ratios, wwrr: Floats, squares: Floats) -> float:
    """Return the variance of heavy rows over that of all, which precision weights put below 1."""
    firsts = ratios.sections(WEIGHT_SECTIONS)
    rows, ww, wwrr = np.add.reduceat([ratios.rows, ratios.ww, wwrr], firsts, axis=1)
    heavy = rows[ww > 0] @ (wwrr[ww > 0] / ww[ww > 0])
    return float(heavy / squares.sum()) if heavy < squares.sum() else 1.0


def _guarded(
    sandwich: Floats,
    variance: Floats | float,
    ratios: Ratios,
    blocks: Blocks,
    radius: int | Indices,
) -> Floats:
    """Raise the sandwich to what equal variances give, unless the rows prove it smaller.

    Under uneven weights it rests on the few heaviest residuals, which are often small. For
    log-normal weights its degrees of freedom are the rows times the fourth power of Kish's share.
    """
    rows, w, ww = (blocks.sum_near(sums, radius) for sums in (ratios.rows, ratios.w, ratios.ww))
    with np.errstate(divide="ignore", invalid="ignore"):  # a rate's bins may hold no rows
        own = blocks.sum_near(ratios.ww) / blocks.sum_near(ratios.w)
        # A bin that outweighs its block drags the fit with a variance that is all its own.
        heavy = ratios.ww / ratios.w * blocks.shares(ratios.ww) ** 2
        own = np.fmax(own, blocks.sum_near(np.nan_to_num(heavy)))
        typical = np.where(w > 0, np.fmax(own, ww / w), ratios.ww.sum() / ratios.w.sum())
        degrees = np.fmax(rows * (w * w / (ww * rows)) ** 4, 1)
    proven = np.where(degrees > 1, sandwich * degrees / chdtri(degrees, PROOF), np.inf)
    return np.fmax(sandwich, np.fmin(variance * typical, proven))
