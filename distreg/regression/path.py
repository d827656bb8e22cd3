"""The lasso at falling penalties."""

from dataclasses import dataclass

from distreg.arrays import Floats


@dataclass(frozen=True)
class LassoPath:
    lam: Floats
    coef: Floats  # a row for each penalty
    criterion: Floats  # the corrected AIC, which is least where the lasso predicts best
