"""Simulated sites, for `distreg simulate`, the tests and the benchmarks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from distreg.arrays import Floats, Indices
from distreg.errors import InputError

# The five laws of Ma, Gao, Wang and Lian, each centred on its mean.
ERRORS: dict[str, Callable[[Generator, int], Floats]] = {
    "normal": lambda rng, n: rng.standard_normal(n),
    "t3": lambda rng, n: rng.standard_t(3, n),
    "pareto": lambda rng, n: 2 * (1 + rng.pareto(4, n)) - 8 / 3,
    "chi2": lambda rng, n: rng.chisquare(3, n) - 3,
    "lognormal": lambda rng, n: rng.lognormal(size=n) - np.exp(0.5),
}
DESIGNS = ("independent", "ar", "factor")
AR_CORRELATION = 0.8
FACTORS = 5


@dataclass(frozen=True)
class Simulation:
    X: Floats
    y: Floats
    sites: Indices
    truth: Floats  # intercept first


def simulate(
    rows: int | Sequence[int] = 200,
    sites: int = 4,
    columns: int = 50,
    errors: str = "t3",
    design: str = "independent",
    nonzero: int = 5,
    signal: float = 5.0,
    unlike: bool = False,
    heteroskedastic: bool = False,
    seed: int = 0,
) -> Simulation:
    """Draw a sparse linear model over sites.

    `rows` is each site's size, or a list of sizes that also sets the number of sites. The
    intercept and the first `nonzero` slopes equal `signal`. Columns are standard normal, and
    independent, AR(0.8) or driven by five factors; `unlike` sites differ in their columns' means,
    scales and correlations.
    """
    sizes = [rows] * sites if isinstance(rows, int | np.integer) else list(rows)
    if not sizes or min(sizes) < 0 or columns < 1 or nonzero < 0 or seed < 0:
        raise InputError("A simulation needs a site and a column, and no count can be negative.")
    if design not in DESIGNS:
        raise InputError(f"design must be one of {', '.join(DESIGNS)}, not {design!r}.")
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.standard_normal((len(labels), columns))
    if design == "ar":
        _chain(X, AR_CORRELATION)
    if design == "factor":
        loadings = rng.standard_normal((FACTORS, columns))
        X += rng.standard_normal((len(X), FACTORS)) @ loadings
        X /= np.sqrt(1 + (loadings**2).sum(axis=0))
    if unlike:
        for site in np.split(X, np.cumsum(sizes)[:-1]):
            _chain(site, rng.uniform(-0.5, 0.8))
            site *= np.exp(rng.uniform(-0.5, 0.5, columns))
            site += rng.normal(0, 0.5, columns)
    truth = np.zeros(columns + 1)
    truth[: nonzero + 1] = signal
    noise = draw_errors(rng, errors, X[:, 0] if heteroskedastic else None, len(X))
    return Simulation(X, truth[0] + X @ truth[1:] + noise, labels, truth)


def draw_errors(rng: Generator, law: str, driver: Floats | None, rows: int) -> Floats:
    """Draw errors with mean zero; their scale grows with the square of a `driver` column."""
    if law not in ERRORS:
        raise InputError(f"errors must be one of {', '.join(ERRORS)}, not {law!r}.")
    noise = ERRORS[law](rng, rows)
    if driver is None:
        return noise
    scale = 1 + ((driver - driver.mean()) / (driver.std() or 1)) ** 2
    return noise * scale / np.sqrt(np.mean(scale**2))


def _chain(X: Floats, correlation: float) -> None:
    """Make each column depend on the one before, in place."""
    for rows in np.array_split(X, 1 + len(X) // 2048):  # a part that stays in the cache
        for column in range(1, X.shape[1]):
            rows[:, column] *= np.sqrt(1 - correlation**2)
            rows[:, column] += correlation * rows[:, column - 1]
