"""The default isotonic fit against scikit-learn, and against argsort and SciPy, on one thread."""

import argparse

import numpy as np
from sklearn.isotonic import IsotonicRegression

import distreg
from benchmarks.monotone.scenarios import DESIGNS, unbinned
from benchmarks.timing import Comparison, best_time, print_comparisons

ROWS = 10_000_000
HEADLINE = ("uniform", "log-normal")


def compare(design, rows):
    rng = np.random.default_rng(0)
    x = DESIGNS[design](rng, rows)
    truth = np.arctan(x)
    y = truth + 0.2 * rng.normal(size=rows)
    ours, curve = best_time(lambda: distreg.isotonic(x, y), repeats=7)
    learn, _ = best_time(lambda: IsotonicRegression().fit(x, y), repeats=1)
    scipy, (order, fit) = best_time(lambda: unbinned(x, y), repeats=2)
    errors = [np.mean((found - truth[order]) ** 2) for found in (curve.predict(x[order]), fit)]
    work = f"Default isotonic fit, {rows:,} rows, {design} x"
    accuracy = f"mean squared error {errors[0] / errors[1]:.3f}x the unbinned fit's"
    yield Comparison(work, "scikit-learn's IsotonicRegression", ours, learn, 100, accuracy)
    yield Comparison(work, "argsort and SciPy", ours, scipy, 10, accuracy)


def comparisons(designs=HEADLINE, rows=ROWS):
    for design in designs:
        yield from compare(design, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--design", choices=DESIGNS, action="append")
    parser.add_argument("--rows", type=int, default=ROWS)
    options = parser.parse_args()
    print_comparisons(comparisons(options.design or DESIGNS, options.rows))
