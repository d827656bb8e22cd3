"""Coverage of logistic and Poisson fits, on real correlated columns."""

import itertools
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy import optimize, special

import distreg
from benchmarks.huber.grid import real_predictors
from benchmarks.study import arguments, print_table, repeat

SHAPES = [
    ("crime", 500, 100),
    ("crime", 200, 40),
    ("eyedata", 120, 24),
    ("crime", 80, 100),
    ("eyedata", 120, 200),
]
RESPONSES = [("logistic", 0.5), ("logistic", 0.05), ("poisson", 3.0), ("poisson", 0.05)]
NONZERO, SIZE = 4, 0.5  # slopes, on columns with unit variance


def respond(rng, family, eta, mean):
    """Draw a response with the given mean; counts have twice Poisson's variance."""
    inverse = special.expit if family == "logistic" else np.exp
    means = inverse(eta + optimize.brentq(lambda at: inverse(eta + at).mean() - mean, -60, 60))
    if family == "logistic":
        return (rng.random(len(eta)) < means) * 1.0
    return rng.poisson(rng.gamma(means.clip(1e-12))) * 1.0


def trial(folder, design, rows, columns, family, mean, methods, seed):
    rng = np.random.default_rng([seed, rows, columns])
    X = rng.permutation(real_predictors(folder, design))[:rows]
    X = X[:, rng.choice(X.shape[1], columns, replace=False)]
    X, slopes = (X - X.mean(axis=0)) / X.std(axis=0), np.zeros(columns)
    slopes[:NONZERO] = SIZE * rng.choice([-1, 1], NONZERO)
    while (y := respond(rng, family, X @ slopes, mean)).astype(bool).sum() < 2:
        pass
    figures = {}
    for method in methods:
        fit = distreg.fit(X, y, np.arange(rows) % 4, method, family=family, min_count=1)
        covered = (fit.ci_low[1:] <= slopes) & (slopes <= fit.ci_high[1:])
        figures[method] = [covered[:NONZERO].mean(), covered[NONZERO:].mean(), fit.converged]
    return figures


def rows(options):
    for shape, response in itertools.product(SHAPES, RESPONSES):
        cell = partial(trial, options.data, *shape, *response, options.methods)
        runs = repeat(f"families {shape} {response} {options.methods}", cell, options.repetitions)
        means = (f"{value:.3f}" for run in runs.values() for value in run.mean(axis=0)[:2])
        stopped = sum(int(np.sum(run[:, 2] == 0)) for run in runs.values())
        yield [shape[0], "{} x {}".format(*shape[1:]), *response, *means, stopped]


if __name__ == "__main__":
    parser = arguments(__doc__, repetitions=100)
    parser.add_argument("data", type=Path, help="the folder with crime.csv and eyedata.csv")
    parser.add_argument("--methods", nargs="+", default=["global"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", distreg.DistregWarning)
    parts = [f"{method} {slopes}" for method in options.methods for slopes in ("nonzero", "zero")]
    print_table(["columns", "N x p", "family", "mean", *parts, "not converged"], rows(options))
