"""The default curves on real tables: a known truth, planted on a real x under real residuals."""

import warnings
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy.stats import rankdata
from sklearn.isotonic import IsotonicRegression

import distreg
from benchmarks.monotone.splits import audit_splits
from benchmarks.study import arguments, print_table
from benchmarks.tables import load, names

MOST_ROWS = 5000
WORST = 4
# A table fails beyond these. The error is the mean squared one, over the unbinned fit's.
LEAST = {"coverage": 0.86, "at the ends": 0.8}
MOST = {"error": 1.15, "rejected": 0.1, "wrong direction": 0.1}


@dataclass(frozen=True)
class Columns:
    x: np.ndarray
    rank: np.ndarray  # of x, from 0 to 1
    residuals: np.ndarray  # of another column about its local mean, with variance 1
    weights: np.ndarray  # the magnitudes of a third, or of the second again


def columns_of(table, rng):
    numbers = table.select_dtypes("number").astype(float).replace([np.inf, -np.inf], np.nan)
    usable = (numbers.nunique() >= 5) & (numbers.notna().mean() > 0.8)
    picked = rng.permutation(numbers.columns[usable])[:3]
    chosen = numbers[picked].dropna().to_numpy()
    if len(picked) < 2 or len(chosen) < 60:
        return None
    x, y, third = rng.permutation(chosen)[:MOST_ROWS, [0, 1, -1]].T
    rank = (rankdata(x) - 0.5) / len(x)
    _, fifth = np.unique((5 * rank).astype(int), return_inverse=True)
    residuals = y - (np.bincount(fifth, y) / np.bincount(fifth))[fifth]
    if not residuals.std():
        return None
    weights = np.abs(third) + 0.01 * np.abs(third).mean()
    return Columns(x, rank, residuals / residuals.std(), weights)


def resampled(real, rng):
    truth = 2 * real.rank
    return truth, {"y": truth + rng.choice(real.residuals, len(truth))}


def in_place(real, rng):
    """Each row keeps the size of its own residual. The truth is level, and then falls."""
    truth = -4 * np.maximum(real.rank - 0.5, 0)
    return truth, {"y": truth + real.residuals * rng.choice([-1, 1], len(truth))}


def binary(real, rng):
    truth = 0.02 + 0.5 * real.rank**2
    return truth, {"y": rng.random(len(truth)) < truth}


def weighted(real, rng):
    truth, given = resampled(real, rng)
    return truth, given | {"weights": real.weights}


PLANTS = {
    "resampled residuals": resampled,
    "residuals in place": in_place,
    "binary": binary,
    "real weights": weighted,
}


def trial(real, plant, sites, rng):
    truth, given = plant(real, rng)
    x, rising = real.x, truth[real.x.argmax()] > truth[real.x.argmin()]
    curve = distreg.isotonic(x, sites=rng.integers(0, sites, len(x)), **given)
    low, high = curve.interval(x)
    held = (low <= truth) & (truth <= high)
    unbinned = IsotonicRegression(increasing=bool(rising))
    fits = curve.predict(x), unbinned.fit(x, given["y"], given.get("weights")).predict(x)
    ours, theirs = (np.mean((fit - truth) ** 2) for fit in fits)
    ends = held[[x.argmin(), x.argmax()]].mean()
    rejected = any("throughout" in note for note in curve.warnings)
    return held.mean(), ends, ours, theirs, rejected, curve.increasing != rising


def figures(real, plant, sites, repetitions):
    runs = [trial(real, plant, sites, np.random.default_rng(seed)) for seed in range(repetitions)]
    coverage, ends, ours, theirs, *rest = np.mean(runs, axis=0)
    return dict(zip(LEAST | MOST, [coverage, ends, ours / theirs, *rest], strict=True))


def shortfall(found):
    """Return how far the worst figure is past its limit."""
    short = [limit - found[name] for name, limit in LEAST.items()]
    return max(*short, *(found[name] - limit for name, limit in MOST.items()))


def main():
    parser = arguments(__doc__, 40)
    parser.add_argument("--tables", type=int, default=150)
    parser.add_argument("--sites", type=int, default=1)
    parser.add_argument("--plant", choices=PLANTS, action="append")
    parser.add_argument("--splits", action="store_true", help="compare 4 sites with one instead")
    options = parser.parse_args()
    warnings.simplefilter("ignore", distreg.DistregWarning)
    if options.splits:
        audit_splits(options.tables)
        return
    drawn = ((n, columns_of(load(n), np.random.default_rng(0))) for n in names(60, 100_000))
    tables = dict(islice(((name, real) for name, real in drawn if real), options.tables))
    means, worst = [], []
    for plant in options.plant or PLANTS:
        found = {
            name: figures(real, PLANTS[plant], options.sites, options.repetitions)
            for name, real in tables.items()
        }
        mean = np.mean([list(table.values()) for table in found.values()], axis=0)
        failing = sum(shortfall(table) > 0 for table in found.values())
        means.append([plant, *(f"{value:.3f}" for value in mean), f"{failing} of {len(found)}"])
        for name in sorted(found, key=lambda name: -shortfall(found[name]))[:WORST]:
            cells = (f"{value:.2f}" for value in found[name].values())
            worst.append([plant, name, len(tables[name].x), *cells])
    print_table(["plant", *LEAST, *MOST, "tables that fail"], means)
    print_table(["plant", "worst tables", "rows", *LEAST, *MOST], worst)


if __name__ == "__main__":
    main()
