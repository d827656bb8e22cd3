"""Time, working memory and traffic of each estimator, at one and at ten million rows."""

import tracemalloc

import numpy as np

import distreg
from benchmarks.monotone.scenarios import MODELS, SCENARIOS
from benchmarks.study import print_table
from benchmarks.timing import best_time

SIZES = (1_000_000, 10_000_000)
SITES = 10


def measure(name, method, rows):
    """Return seconds, megabytes allocated beside the data, and kilobytes sent."""
    given = SCENARIOS[name].draw(np.random.default_rng(0), rows)
    given = {role: v.astype(float) if np.ndim(v) else v for role, v in given.items()}
    if method == "average":
        given |= {"method": method, "sites": np.arange(rows) * SITES // rows}
    fit = getattr(distreg, SCENARIOS[name].estimator)
    seconds, curve = best_time(lambda: fit(**given))
    tracemalloc.start()
    fit(**given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6, curve.bytes_sent / 1e3


def row(name, method):
    small, large = (measure(name, method, rows) for rows in SIZES)
    return [name, method, *(f"{b:.3g} ({b / a:.1f}x)" for a, b in zip(small, large, strict=True))]


if __name__ == "__main__":
    print(f"At {SIZES[1]:,} rows, and as a multiple of the figure at {SIZES[0]:,}.\n")
    print_table(
        ["data", "method", "seconds", "working MB", "kB sent"],
        (row(name, method) for method in ("binned", "average") for name in MODELS),
    )
