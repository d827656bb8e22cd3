"""Simulated data with a known truth, shared by the studies and the tests."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

import distreg


def with_outliers(rng, rows):
    """Uniform values, with one in a hundred thrown up to a million away on either side."""
    x = rng.random(rows)
    thrown = rng.random(rows) < 0.01
    x[thrown] = rng.choice([-1, 1], thrown.sum()) * 10 ** rng.uniform(1, 6, thrown.sum())
    return x


DESIGNS = {
    "uniform": lambda rng, rows: rng.random(rows),
    "normal": lambda rng, rows: rng.normal(size=rows),
    "log-normal": lambda rng, rows: rng.lognormal(size=rows),
    "log-normal, sigma 3": lambda rng, rows: rng.lognormal(sigma=3, size=rows),
    "one outlier at 1e12": lambda rng, rows: np.append(rng.random(rows - 1), 1e12),
    "outliers on both sides": with_outliers,
}


def unbinned(x, y):
    """Sort and isotonise the pooled rows, which must have no ties. Return the order and the fit."""
    order = np.argsort(x)
    return order, isotonic_regression(y[order]).x


@dataclass(frozen=True)
class Scenario:
    estimator: str
    draw: Callable  # (rng, rows) to the estimator's arguments
    truth: Callable
    points: tuple[float, ...]  # interior ones
    continuous: bool = True  # else the inverse is not identified

    def fit(self, seed, rows, sites=1, **settings):
        arguments = self.draw(np.random.default_rng(seed), rows)
        labels = np.arange(rows) % sites
        return getattr(distreg, self.estimator)(**arguments, sites=labels, **settings)

    def covered(self, curve):
        """Return whether the intervals hold the truth at each point, and those of the inverse."""
        t = np.array(self.points)
        value = self.truth(t)
        (low, high), (early, late) = curve.interval(t), curve.inverse_interval(value)
        return {"curve": (low <= value) & (value <= high), "inverse": (early <= t) & (t <= late)}


def regression(design, truth, respond, points, weighted=False, continuous=True):
    def draw(rng, rows):
        x = design(rng, rows)
        weights = rng.lognormal(sigma=0.7, size=rows) if weighted else None
        return {"x": x, "y": respond(rng, truth(x)), "weights": weights}

    return Scenario("isotonic", draw, truth, points, continuous)


def noise(deviation):
    return lambda rng, mean: mean + deviation * rng.normal(size=len(mean))


def growing_noise(rng, mean):
    return mean + (0.05 + mean**2) * rng.normal(size=len(mean))


def heavy_noise(rng, mean):
    return mean + 0.2 * rng.standard_t(3, len(mean))


def binary(rng, mean):
    return rng.random(len(mean)) < mean


def levels(count):
    return lambda rng, rows: rng.integers(0, count, rows) / (count - 1)


def inspections(rng, rows):
    time = rng.uniform(0, 3, rows)
    return {"time": time, "status": rng.exponential(size=rows) <= time}


def lifetimes(shape, delayed=False, weighted=False):
    """Weibull times, censored at random; with `delayed`, seen only from a random entry."""

    def draw(rng, rows):
        entry = rng.uniform(0, 0.6, rows) * delayed
        life = (entry**shape + rng.exponential(size=rows)) ** (1 / shape)
        leaves = entry + rng.exponential(3, rows)
        return {
            "time": np.minimum(life, leaves),
            "event": life <= leaves,
            "entry": entry if delayed else None,
            "weights": rng.lognormal(sigma=0.7, size=rows) if weighted else None,
            "increasing": shape > 1,
        }

    points = (0.4, 0.7, 1.0)
    return Scenario("hazard", draw, lambda t: shape * t ** (shape - 1), points)


UNIFORM, QUARTILES = DESIGNS["uniform"], (0.25, 0.5, 0.75)
linear = np.positive

SCENARIOS = {
    "regression": regression(UNIFORM, linear, noise(0.2), QUARTILES),
    "current status": Scenario("current_status", inspections, lambda t: -np.expm1(-t), (0.5, 1, 2)),
    "density": Scenario(
        "grenander",
        lambda rng, rows: {"x": rng.exponential(size=rows)},
        lambda t: np.exp(-t),
        (0.5, 1, 2),
    ),
    "rising hazard": lifetimes(2),
    "rising hazard, delayed entry": lifetimes(2, delayed=True),
    "falling hazard": lifetimes(0.6),
    "weighted hazard": lifetimes(2, weighted=True),
    "low noise": regression(UNIFORM, linear, noise(0.02), QUARTILES),
    "log-normal x": regression(DESIGNS["log-normal"], np.log1p, noise(0.3), (0.4, 1, 3)),
    "outliers in x": regression(with_outliers, np.tanh, noise(0.2), QUARTILES),
    "heteroskedastic": regression(UNIFORM, linear, growing_noise, QUARTILES),
    "t3 errors": regression(UNIFORM, linear, heavy_noise, QUARTILES),
    "counts": regression(UNIFORM, np.exp, lambda rng, mean: rng.poisson(mean), QUARTILES),
    "weighted": regression(UNIFORM, linear, noise(0.2), QUARTILES, weighted=True),
    "binary": regression(UNIFORM, np.square, binary, QUARTILES),
    "weighted binary": regression(UNIFORM, np.square, binary, QUARTILES, weighted=True),
    "5 values of x, heteroskedastic": regression(
        levels(5), linear, growing_noise, QUARTILES, continuous=False
    ),
    "21 values of x, binary": regression(levels(21), linear, binary, QUARTILES, continuous=False),
    "101 values of x": regression(levels(101), linear, noise(0.5), QUARTILES, continuous=False),
}
MODELS = list(SCENARIOS)[:6]
