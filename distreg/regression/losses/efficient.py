"""`tau="efficient"`: the tau at which the slopes have the least estimated variance.

It presumes that the errors have one law at every x, so that a small tau moves the intercept alone.
"""

import numpy as np

from distreg.arrays import Floats
from distreg.regression.losses.huber import Huber, usual_clipping
from distreg.regression.sample.loss import Point
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.sample import Sample
from distreg.regression.stages.debias import Recentring

BINS = 1000
REACH = 12.0  # of asinh(residual / width): bins are 2.4% wide, far out into the tails
MOST_CLIPPED = 0.5  # beyond this, too few rows are left to estimate the curvature


def efficient_tau(sample: Sample, point: Point, largest: float) -> float:
    """Minimise mean(psi**2) / share_unclipped**2, each tau taken about its own centre."""
    width = point.noise / 100
    (counts,) = sample.total("residual counts", _histogram, point.coef, width)
    values = width * np.sinh(((np.flatnonzero(counts) + 0.5) * 2 / BINS - 1) * REACH)
    counts = counts[counts > 0]

    taus = largest * 2 ** -np.arange(0, 16, 0.25)[:, None]
    low, high = np.full_like(taus, values[0]), np.full_like(taus, values[-1])
    for _ in range(40):
        centre = (low + high) / 2
        below = (values - centre).clip(-taus, taus) @ counts[:, None] > 0
        low, high = np.where(below, centre, low), np.where(below, high, centre)
    gaps = np.abs(values - centre)
    # A soft edge keeps the search from settling on a chance cluster of residuals.
    inside = (0.5 + 2 * (1 - gaps / taus)).clip(0, 1) @ counts
    variance = np.minimum(gaps, taus) ** 2 @ counts / inside.clip(min=1e-9) ** 2
    variance[1:][inside[1:] < 1 - MOST_CLIPPED] = np.inf
    return float(taus[variance.argmin(), 0])


def _histogram(rows: OwnRows, coef: Floats, width: float) -> list[Floats]:
    counts = np.zeros(BINS)
    for batch in rows.batches():
        residuals = batch.y - batch.eta(coef)
        place = (np.arcsinh(residuals / width) / REACH + 1) * BINS / 2
        counts += np.bincount(place.clip(0, BINS - 1).astype(np.intp), batch.weights, BINS)
    return [counts]


def mean_shift(sample: Sample, point: Point, default_tau: float) -> Recentring:
    """Solve by Newton steps for the residuals' Huber mean, by which a small tau misses."""
    loss = Huber(2 * default_tau)  # which guards p estimates at once; one can afford less bias
    shift, unit = 0.0, np.eye(1, sample.width)[0]
    for _ in range(3):
        moved = sample.evaluate(point.coef + shift * unit, loss)
        shift -= moved.gradient[0] / (1 - min(moved.flat_share, usual_clipping(sample)))
        if not moved.flat_share:  # the step was exact
            break
    return Recentring(shift, loss)
