"""Each target's standard error, degrees of freedom, interval and p-value."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from distreg.arrays import Floats
from distreg.regression.inference import tests
from distreg.regression.inference.estimates import Estimates, scatter
from distreg.regression.inference.wanted import Wanted
from distreg.regression.sample.events import estimate_event_size

# A term's rows can miss all of a skewed response's large values. With no event where m are
# expected, the exact p-value is exp(-m), which a z of sqrt(2 m) gives. A variance that allows for
# this many unseen events keeps z below that up to m = 16, or a p-value of 1e-7.
UNSEEN_EVENTS = 8.0
# A few rows of a discrete response can all be equal. So a variance is never below this quantile of
# what normal errors would give, unless its rows are enough to prove it.
LEAST_QUANTILE = 0.05


@dataclass(frozen=True)
class Intervals:
    """NaN for a term that is not a target, or not identified.

    A term whose clusters cannot show its variance has its estimate alone.
    """

    estimate: Floats
    std_error: Floats
    df: Floats
    ci_low: Floats
    ci_high: Floats
    p_value: Floats
    floor_factor: Floats  # std_error over the plain sandwich's; inf if that is 0

    @classmethod
    def of(cls, found: Estimates, wanted: Wanted, level: float, floored: bool) -> "Intervals":
        sample, spread, fragile = found.sample, found.spread, found.fragile
        assert spread is not None
        variance = scatter(spread.variance.clip(min=0), wanted.targets, sample.width)
        freedom, df = max(sample.size - found.fitted_terms, 1), sample.rough_df()
        squares, cubes, fourths = spread.influence
        # Bell and McCaffrey's: the rows on which a variance in effect rests, less those fitted.
        df[fragile] = np.divide(squares**2, fourths, out=df[fragile], where=fourths > 0)
        df = by_rows = np.minimum(df, freedom).clip(min=1)
        if spread.df is not None:
            df = scatter(spread.df.clip(min=1), wanted.targets, sample.width)
        sandwich = variance.copy()
        if floored and len(fragile):
            point = found.start
            skew = (cubes / squares.clip(min=1e-200) ** 1.5 * point.skewness) ** 2
            equal = squares * point.scale**2 * sample.size / freedom
            variance[fragile] = _floored(variance[fragile], equal, skew, by_rows[fragile])
            if point.loss.is_smooth:  # nor is it less than the model's own, with no overdispersion
                event_size = estimate_event_size(point, sample, round(found.fitted_terms))
                ratio = event_size / point.dispersion  # large if separation leaves no residuals
                model = equal * (ratio if len(found.separated) else min(ratio, 1))
                variance[fragile] = np.maximum(variance[fragile], model)
            if fragile[0] == 0 and skew[0]:  # a mean of events is as good as their number
                df[0] = min(df[0], max(1 / skew[0], 1))
        estimate = np.where(found.known & ~np.isnan(variance), found.debiased, np.nan)
        error = np.where(np.isnan(estimate + df), np.nan, np.sqrt(variance))
        low, high = tests.interval(estimate, error, df, 1 - level)
        # Under separation the rows set no bound on the far side.
        unbounded = np.union1d(found.separated, found.constant_levels)
        low[unbounded[estimate[unbounded] < 0]] = -np.inf
        high[unbounded[estimate[unbounded] > 0]] = np.inf
        with np.errstate(divide="ignore", invalid="ignore"):
            floor_factor = np.where(variance == sandwich, 1 + 0 * error, error / np.sqrt(sandwich))
        p_value = tests.p_values(estimate, error, df)
        return cls(estimate, error, df, low, high, p_value, floor_factor)


def _floored(sandwich: Floats, equal: Floats, skew: Floats, df: Floats) -> Floats:
    """Raise sandwich variances towards those of equal errors, as far as they may have collapsed.

    `skew` is each estimate's squared skewness, which is one over its expected events.
    """
    for_events = np.minimum(equal, sandwich + UNSEEN_EVENTS * skew * equal)
    least = special.chdtri(df, 1 - LEAST_QUANTILE) / df
    for_ties = np.minimum(least * equal, sandwich + UNSEEN_EVENTS / df**2 * equal)
    return np.maximum(sandwich, np.maximum(for_events, for_ties))
