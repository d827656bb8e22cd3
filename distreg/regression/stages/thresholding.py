"""Stage 3 as in the paper's sections 2.2 and 3.2: hard thresholding of the debiased estimate.

Thresholds are in the data's units, one for each term.
"""

import numpy as np
from scipy import special

from distreg.arrays import Floats, Mask
from distreg.regression.sample.units import Units

FALSE_TERMS = 0.05  # the number that a test of significance lets through by chance, on average


def significant(units: Units, error: Floats, df: Floats) -> Floats:
    return _sparing_free(units, -special.stdtrit(df, FALSE_TERMS / units.slopes / 2) * error)


def of_size(units: Units, size: float) -> Floats:
    """The threshold that is `size` on columns with unit variance."""
    return _sparing_free(units, size * units.unit)


def apply(units: Units, estimate: Floats, judged: Mask, threshold: Floats) -> Floats:
    """Zero the small estimates, and move the intercept so that the mean prediction stays."""
    small = judged & (np.abs(estimate) < threshold)
    coef = np.where(small, 0, estimate)
    coef[0] += units.moments.mean[small] @ estimate[small]
    return coef


def _sparing_free(units: Units, threshold: Floats) -> Floats:
    return np.where(units.free, 0, threshold)
