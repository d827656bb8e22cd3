"""Quantiles of the limiting distributions."""

from functools import cache
from statistics import NormalDist

import numpy as np

from distreg.arrays import Floats

# Of Banerjee and Wellner's limit for the likelihood ratio, as tabulated in R's csci.
LIKELIHOOD_QUANTILES = {0.9: 1.60246, 0.95: 2.26916, 0.99: 3.83630}


def normal_quantile(level: float) -> float:
    """Return the two-sided quantile."""
    return NormalDist().inv_cdf((1 + level) / 2)


def student_factor(degrees: Floats, chance: float) -> Floats:
    """Return the square of Student's one-sided quantile over the normal one."""
    from scipy.special import stdtrit

    return (stdtrit(degrees, chance) / NormalDist().inv_cdf(chance)) ** 2


def likelihood_quantile(level: float) -> float:
    """Interpolate the quantile's ratio to that of chi-squared, which hardly varies."""
    levels = list(LIKELIHOOD_QUANTILES)
    ratios = [value / normal_quantile(at) ** 2 for at, value in LIKELIHOOD_QUANTILES.items()]
    return float(np.interp(level, levels, ratios)) * normal_quantile(level) ** 2


@cache
def chernoff_quantile(level: float) -> float:
    """Return the two-sided quantile of Chernoff's distribution.

    Its density is g(z) g(-z) / 2, where the Fourier transform of g is 2^(1/3) / Ai(i 2^(-1/3) s).
    """
    from scipy.special import airy

    s, z = np.linspace(-20, 20, 201), np.linspace(0, 2.5, 2501)
    transform = 1 / airy(1j * s / np.cbrt(2))[0]
    waves = np.exp(1j * np.outer(z, s))
    density = (waves @ transform).real * (waves.conj() @ transform).real
    mass = np.append(0, (density[1:] + density[:-1]).cumsum())
    return float(np.interp(level, mass / mass[-1], z))
