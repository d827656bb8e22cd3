"""The three kinds of noise: in any response, in one of two values, and in a count of events."""

import numpy as np

from distreg.arrays import Floats

NORMAL, BERNOULLI, POISSON = range(3)
NAMES = ("normal", "bernoulli", "poisson")
SUPPORTS = ((-np.inf, np.inf), (0.0, 1.0), (0.0, np.inf))


def unit_variance(family: int, mean: Floats) -> Floats:
    return (np.ones_like(mean), mean * (1 - mean), mean)[family]


def unit_deviance(family: int, mean: Floats, fit: Floats) -> Floats:
    from scipy.special import kl_div

    if family == NORMAL:
        return (mean - fit) ** 2
    return 2 * (kl_div(mean, fit) + (kl_div(1 - mean, 1 - fit) if family == BERNOULLI else 0))


def one_sided_bound(
    family: int, mean: Floats, size: Floats, degrees: Floats | float, chance: float, side: int
) -> Floats:
    """Return the bound above (`side` 1) or below (-1) a mean, which fails with a given chance.

    `size` is the unit variance over the mean's variance: the trials, or the exposure. The bounds
    are Student's on `degrees` of freedom, Clopper and Pearson's, and Garwood's.
    """
    from scipy.special import betaincinv, gammaincinv, stdtrit

    level, above = (1 - chance, 1) if side > 0 else (chance, 0)
    if family == NORMAL:
        with np.errstate(divide="ignore"):
            return mean + stdtrit(degrees, level) / np.sqrt(size)
    events = mean * size + above
    if family == POISSON:
        return np.where(events > 0, gammaincinv(events, level) / size, 0)
    others = (1 - mean) * size + 1 - above
    return np.where(events * others > 0, betaincinv(events, others, level), above)
