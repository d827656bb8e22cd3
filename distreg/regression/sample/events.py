"""The event size: how much one event adds to a logistic or Poisson response.

It is 1 for counts and binary outcomes, and 1 / exposure or 1 / trials for rates and proportions.
It is estimated, so that rules stated in events do not depend on the unit of the response.
"""

import math
from dataclasses import replace

import numpy as np

from distreg.arrays import Floats
from distreg.errors import InputError
from distreg.regression.sample.loss import Point
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.sample import Sample
from distreg.regression.sample.units import Units

MIN_DISTANCE = 1e-100  # keeps a reciprocal finite
TIE_TOLERANCE = 1e-9  # relative, between the harmonic and arithmetic means of equal values


def bound_event_size(sample: Sample, max_response: float) -> Sample:
    """Return `sample` with the model's `max_event_size` and `interior_fraction` set.

    The response alone gives two upper bounds. The harmonic mean of its positive values is near the
    least of them. By Jensen's inequality, larger events would leave more zeros than there are.
    A proportion has both bounds at 1 as well as at 0.
    """
    sample.crew.guard.check_reciprocals(sample, max_response)
    mass, reciprocal, total, boundary = sample.total("event size", _sum_distances, max_response)[0]
    if not mass.all():  # which the scale of y does not show in a model with no intercept
        raise InputError("The response is constant, so there is nothing to fit.")
    with np.errstate(divide="ignore", invalid="ignore"):
        harmonic_mean = mass / reciprocal
        log_no_event = np.log1p(-total) if max_response == 1 else -total
        from_zeros = log_no_event / np.log(boundary)
    # Two values leave residuals that are a function of the fit, and so show no dispersion.
    is_binary = harmonic_mean[0] * mass[0] > (1 - TIE_TOLERANCE) * total[0]
    model = replace(
        sample.model,
        max_event_size=float(min(harmonic_mean.min(), math.inf if is_binary else from_zeros.max())),
        interior_fraction=0.0 if is_binary else 1 - float(boundary.sum()),
    )
    return replace(sample, model=model).announced()


def estimate_event_size(point: Point, units: Units, term_count: int) -> float:
    """Return the model's bound, or the residual dispersion at `point` if that is smaller.

    The dispersion counts only if the rows off the boundary outnumber the `term_count` fitted terms.
    """
    interior_rows = units.model.interior_fraction * units.size
    dispersion = math.inf
    if interior_rows > term_count:
        dispersion = point.dispersion * interior_rows / (interior_rows - term_count)
    return min(units.model.max_event_size, dispersion)


def count_events(point: Point, units: Units, term_count: int) -> float:
    """Return the Fisher information on the intercept: for rare events, about their number."""
    event_size = estimate_event_size(point, units, term_count)
    return units.size * point.curvature / event_size if event_size else math.inf


def _sum_distances(rows: OwnRows, max_response: float) -> list[Floats]:
    """Sum over the distances d of y from each finite end of its range: d > 0, 1 / d, d, d == 0."""
    ends = np.array([0.0] if math.isinf(max_response) else [0.0, max_response])
    sums = np.zeros((4, len(ends)))
    for batch in rows.batches():
        distance = np.abs(batch.y - ends[:, None])
        is_positive = distance > 0
        terms = is_positive, is_positive / distance.clip(min=MIN_DISTANCE), distance, ~is_positive
        sums += [term @ batch.weights for term in terms]
    return [sums]
