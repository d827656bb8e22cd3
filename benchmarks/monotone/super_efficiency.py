"""The slides' four tables of ratios of mean squared errors, and the same for the binned fit.

Each repetition draws 90 sites and averages them once. Smaller averages are taken over disjoint
groups of those sites' curves.
"""

from dataclasses import replace

import numpy as np

import distreg
from benchmarks.monotone.published import RATIOS, SITES
from benchmarks.monotone.scenarios import unbinned
from benchmarks.study import arguments, print_table, repeat

POINT, NOISE = 0.5, 0.2
COUNTS = SITES["inverse"]
SIZES = tuple(RATIOS["inverse", "fixed"])


def mean(x, rows, model):
    """The identity; the alternative adds a bump that narrows as the sites grow, and is 0 at 0.5."""
    u = np.abs(np.cbrt(rows) * (x - POINT))
    bump = (1 - (u - 1) ** 2) ** 2 / 2 * (u <= 2)
    return x + (model == "alternative") * bump / np.cbrt(rows)


def errors(curve):
    """Return the errors of the direct and of the inverse estimate."""
    inverse = curve.inverse(POINT)
    if np.isnan(inverse):  # as in the average, a curve that misses the level counts at its end
        inverse = curve.knots[0, 0 if curve.knots[1, 0] > POINT else -1]
    return np.array([curve.predict(POINT), inverse]) - POINT


def global_errors(x, y):
    """The slides' convention: the fit at the last x up to the point, the first x to reach it."""
    order, fit = unbinned(x, y)
    x = x[order]
    return np.array([fit[np.searchsorted(x, POINT) - 1], x[np.searchsorted(fit, POINT)]]) - POINT


def trial(seed, rows, model):
    rng = np.random.default_rng([seed, rows])
    x = rng.random(rows * COUNTS[-1])
    y = mean(x, rows, model) + NOISE * rng.normal(size=len(x))
    sites = np.arange(len(x)) // rows
    average = distreg.isotonic(x, y, sites, "average", interpolate=False, min_count=1)
    one = {"starts": np.zeros(1, int), "shares": np.ones(1)}
    by_site = np.array([errors(replace(average, knots=knots, **one)) for knots in average.curves()])
    squares = {"global": [], "average": [], "binned": []}
    for count in COUNTS:
        groups = by_site[: len(by_site) // count * count].reshape(-1, count, 2)
        pooled = x[: count * rows], y[: count * rows]
        squares["average"].append((groups.mean(axis=1) ** 2).mean(axis=0))
        squares["global"].append(global_errors(*pooled) ** 2)
        squares["binned"].append(errors(distreg.isotonic(*pooled)) ** 2)
    return squares


def ratios(rows, model, repetitions):
    """Return, for each method, ratios by number of sites and by problem."""
    name = f"monotone super-efficiency {model} {rows}"
    runs = repeat(name, lambda seed: trial(seed, rows, model), repetitions)
    return {m: runs["global"].mean(axis=0) / runs[m].mean(axis=0) for m in ("average", "binned")}


def report(problem, model, found):
    where = [COUNTS.index(count) for count in SITES[problem]], list(SITES).index(problem)
    published = RATIOS[problem, model]
    theirs = np.array(list(published.values()))
    ours, binned = (
        np.array([found[n][m][where] for n in published]) for m in ("average", "binned")
    )
    close = np.abs(ours / theirs - 1) <= 0.15
    print(
        f"{problem.capitalize()} estimate, {model} model: {close.sum()} of {close.size} cells "
        f"within 15%; binned {binned.min():.2f} to {binned.max():.2f}.\n"
    )
    print_table(
        ["n", *(f"m = {count}" for count in SITES[problem])],
        (
            [n, *(f"{a:.2f} ({b:.2f})" for a, b in zip(ours[i], theirs[i], strict=True))]
            for i, n in enumerate(published)
        ),
    )


def main():
    repetitions = arguments(__doc__, 1000).parse_args().repetitions
    for model in ("fixed", "alternative"):
        found = {rows: ratios(rows, model, repetitions) for rows in SIZES}
        for problem in SITES:
            report(problem, model, found)


if __name__ == "__main__":
    main()
