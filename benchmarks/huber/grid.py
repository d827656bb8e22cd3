"""Coverage of the default 95% intervals, over designs, sites, errors, signals and shapes."""

import itertools
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import distreg
from benchmarks.study import arguments, print_table, repeat
from distreg.simulation import draw_errors

METHODS = ("global", "scdl", "scdl-all", "sadl")
SHARES = np.array([0.4, 0.25, 0.2, 0.15])
NONZERO = 8
# Name: law, and whether the scale grows with the square of a column that has an effect.
ERRORS = {"symmetric": ("t3", False), "skewed": ("lognormal", False), "hetero": ("t3", True)}
# Each slope in standard errors of an uncorrelated column; selection starts near 3.
# A dense signal has every slope nonzero, of normal sizes.
SIGNALS = {"weak": 3, "strong": 50, "dense": 3}
SHAPES = [
    *[
        (name, *shape)
        for name in ("independent", "ar", "factor")
        for shape in [(500, 100), (200, 100), (150, 200)]
    ],
    ("crime", 1993, 100),
    ("crime", 500, 100),
    ("crime", 200, 100),
    ("crime", 80, 100),
    ("eyedata", 120, 24),
    ("eyedata", 120, 60),
    ("eyedata", 120, 200),
]


@cache
def real_predictors(folder, name):
    table = pd.read_csv(folder / f"{name}.csv")
    return table.drop(columns=["division", "ViolentCrimesPerPop", "y"], errors="ignore").to_numpy()


def draw(folder, design, rows, columns, unlike, errors, signal, seed):
    rng = np.random.default_rng(
        [seed, rows, columns, *f"{design}{unlike}{errors}{signal}".encode()]
    )
    sizes = np.diff(np.round(rows * np.append(0, SHARES.cumsum()))).astype(int)
    if design in ("crime", "eyedata"):
        X = rng.permutation(real_predictors(folder, design))[:rows]
        X = X[:, np.sort(rng.choice(X.shape[1], columns, replace=False))]
        if unlike:  # sites hold different ranges of the first principal component
            X = X[np.argsort(np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0][:, 0])]
    else:
        options = {"design": design, "unlike": unlike, "seed": int(rng.integers(2**32))}
        X = distreg.simulate(sizes, columns=columns, **options).X
    # Half of the effects sit side by side with one sign, which is hardest for the lasso.
    first = rng.integers(columns - NONZERO // 2)
    run = np.arange(first, first + NONZERO // 2)
    scattered = rng.choice(np.setdiff1d(np.arange(columns), run), NONZERO // 2, replace=False)
    law, heteroskedastic = ERRORS[errors]
    noise = draw_errors(rng, law, X[:, first] if heteroskedastic else None, rows)
    slopes = np.zeros(columns)
    slopes[run], slopes[scattered] = 1, rng.choice([-1, 1], NONZERO // 2)
    if signal == "dense":
        slopes = rng.normal(size=columns)
    slopes *= SIGNALS[signal] * np.sqrt(3 / rows) / X.std(axis=0)
    return X, 1 + X @ slopes + noise, np.repeat(np.arange(len(sizes)), sizes), slopes


def trial(cell, seed):
    X, y, sites, slopes = draw(*cell, seed)
    # Some columns of the crime data are too thin to hide among 80 rows.
    figures, min_count = {}, 1 if len(y) < 100 else None
    for method in METHODS:
        fit = distreg.fit(X, y, sites, method, covariance=False, min_count=min_count)
        # A term with no interval counts as missed.
        covered = ((fit.ci_low[1:] <= slopes) & (slopes <= fit.ci_high[1:])).astype(float)
        pooled = fit.precision == "pooled"
        zero = covered[slopes == 0] if (slopes == 0).any() else np.array(np.nan)
        figures[method] = [covered[slopes != 0].mean(), zero.mean(), pooled]
    return figures


def rows(options):
    for (design, *shape), *rest in itertools.product(SHAPES, (False, True), ERRORS, SIGNALS):
        name = f"grid {design} {shape} {rest}"
        if options.only not in name or (rest[-1] == "dense" and shape[0] < shape[1]):
            continue
        cell = (options.data, design, *shape, *rest)
        runs = repeat(name, lambda seed, cell=cell: trial(cell, seed), options.repetitions)
        means = [f"{value:.3f}" for method in METHODS for value in runs[method].mean(axis=0)[:2]]
        error = runs["global"][:, 0].std() / np.sqrt(options.repetitions)
        sites = "unlike" if rest[0] else "like"
        moved = [f"{runs[method][:, 2].mean():.0%}" for method in METHODS[1:]]
        yield [design, "{} x {}".format(*shape), sites, *rest[1:], *means, f"{error:.3f}", *moved]


def ranges(cells):
    """Give each figure's least and greatest value over the cells of one design and shape."""
    for shape, group in itertools.groupby(cells, key=lambda cell: cell[:2]):
        columns = list(zip(*(cell[5:] for cell in group), strict=True))
        coverage = ([value for value in values if value != "nan"] for values in columns[:-4])
        shares = (np.mean([float(cell.rstrip("%")) for cell in cells]) for cells in columns[-3:])
        spans = (f"{min(values)}-{max(values)}" for values in coverage)
        yield [*shape, *spans, ", ".join(f"{share:.0f}%" for share in shares)]


if __name__ == "__main__":
    parser = arguments(__doc__, repetitions=200)
    parser.add_argument("data", type=Path, help="the folder with crime.csv and eyedata.csv")
    parser.add_argument("--only", default="", help="run the cells whose name holds this text")
    warnings.simplefilter("ignore", distreg.DistregWarning)
    parts = [f"{method} {slopes}" for method in METHODS for slopes in ("nonzero", "zero")]
    pooled = [f"{method} pooled" for method in METHODS[1:]]
    header = ["design", "N x p", "sites", "errors", "signal", *parts, "MC error", *pooled]
    cells, again = itertools.tee(rows(parser.parse_args()))
    print_table(header, cells)
    print_table([*header[:2], *parts, "pooled"], ranges(again))
