"""Mean squared error of the default fit over that of the unbinned fit, and its coverage.

With several sites the error omits the four outermost rows at each end, which can be suppressed.
"""

import warnings

import numpy as np

import distreg
from benchmarks.monotone.scenarios import DESIGNS, unbinned
from benchmarks.study import arguments, print_table, repeat

MEANS = {"x": np.positive, "arctan x": np.arctan}
JOBS = {
    "one site": {"min_count": 1},
    "one owner": {},
    "federated": {"federated": True},
}
# Rows, noise and the kind of job.
ONE_SITE = [(rows, noise, "one site") for rows in (1000, 100_000) for noise in (0.2, 0.02)]
SEVERAL = [(*case[:2], job) for job in ("one owner", "federated") for case in ONE_SITE[:3]]


def trial(seed, design, mean, rows, noise, job):
    rng = np.random.default_rng(seed)
    x = np.sort(DESIGNS[design](rng, rows))
    truth = MEANS[mean](x)
    y = truth + noise * rng.normal(size=rows)
    curve = distreg.isotonic(x, y, np.arange(rows) % 2, **JOBS[job])
    inside = slice(curve.min_count - 1, rows + 1 - curve.min_count)
    errors = (np.sum((fit - truth)[inside] ** 2) for fit in (curve.predict(x), unbinned(x, y)[1]))
    low, high = curve.interval(x)
    return {"figures": [*errors, np.mean((low <= truth) & (truth <= high))]}


def cell(repetitions, *case):
    runs = repeat(f"monotone accuracy {case}", lambda seed: trial(seed, *case), repetitions)
    ours, theirs, coverage = runs["figures"].mean(axis=0)
    ratio = ours / theirs
    return f"{ratio:{'.2f' if ratio < 100 else '.0e'}} ({100 * coverage:.0f})"


def main():
    repetitions = arguments(__doc__, 20).parse_args().repetitions
    warnings.simplefilter("ignore", distreg.DistregWarning)
    for cases in (ONE_SITE, SEVERAL):
        names = (f"{rows:,} rows, noise {noise}, {job}" for rows, noise, job in cases)
        print_table(
            ["x", "mean", *names],
            (
                [design, mean, *(cell(repetitions, design, mean, *case) for case in cases)]
                for design in DESIGNS
                for mean in MEANS
            ),
        )


if __name__ == "__main__":
    main()
