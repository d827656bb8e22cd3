"""The default tau on both sides: gross errors, and skewed errors whose scale follows x."""

import itertools
import warnings
from functools import partial

import numpy as np
import statsmodels.api as sm

import distreg
from benchmarks.study import arguments, print_table, repeat

METHODS = ("global", "scdl", "scdl-all", "sadl")
SHARES = (0.0002, 0.002, 0.02, 0.1)
GROSS = {
    "coded -999": lambda y, rng: np.full(len(y), -999.0),
    "times 1,000": lambda y, rng: 1000 * y,
    "plus 50": lambda y, rng: y + 50,
    "plus noise of deviation 100": lambda y, rng: y + 100 * rng.normal(size=len(y)),
}


def gross_trial(errors, kind, share, seed):
    """Return the slopes' squared errors with gross errors, and from the clean rows alone."""
    data, rng = (
        distreg.simulate(1250, 4, 10, errors, signal=1.0, seed=seed),
        np.random.default_rng(seed),
    )
    wrong, y = rng.permutation(5000) < share * 5000, data.y.copy()
    y[wrong] = GROSS[kind](y[wrong], rng)
    fits = {method: distreg.fit(data.X, y, data.sites, method) for method in METHODS}
    fits["clean"] = distreg.fit(data.X[~wrong], y[~wrong])
    slopes = {name: fit.estimate[1:] for name, fit in fits.items()}
    slopes["RLM"] = sm.RLM(y, sm.add_constant(data.X)).fit().params[1:]
    return {name: np.sum((found - data.truth[1:]) ** 2) for name, found in slopes.items()}


def gross(repetitions):
    names = (*METHODS, "RLM")

    def rows():
        for errors, kind in itertools.product(("normal", "t3", "lognormal"), GROSS):
            runs = [
                repeat(
                    f"gross {errors} {kind} {share}",
                    partial(gross_trial, errors, kind, share),
                    repetitions,
                )
                for share in SHARES
            ]
            worst = (
                max(np.sqrt(run[name].sum() / run["clean"].sum()) for run in runs) for name in names
            )
            yield [errors, kind, *(f"{ratio:.2f}" for ratio in worst)]

    print_table(["errors", "gross errors", *names], rows())


def skew_trial(sigma, seed):
    """A treatment doubles a log-normal cost, and so raises its mean by 1."""
    rng = np.random.default_rng(seed)
    X, sites = (
        np.column_stack([rng.integers(0, 2, 1000), rng.normal(size=(1000, 8))]),
        np.arange(1000) % 4,
    )
    y = (1 + X[:, 0]) * rng.lognormal(-(sigma**2) / 2, sigma, 1000)
    fits = {method: distreg.fit(X, y, sites, method) for method in METHODS}
    bounds = {name: (fit.ci_low[1], fit.ci_high[1]) for name, fit in fits.items()}
    bounds["least squares"] = sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC3").conf_int()[1]
    return {name: float(low <= 1 <= high) for name, (low, high) in bounds.items()}


def skew(repetitions):
    runs = {s: repeat(f"skew {s}", partial(skew_trial, s), repetitions) for s in (0.5, 1, 1.5, 2)}
    rows = (
        [sigma, *(f"{hits.mean():.3f}" for hits in run.values())] for sigma, run in runs.items()
    )
    print_table(["sigma", *runs[1]], rows)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (gross, skew)}
    parser = arguments(__doc__, repetitions=None)
    parser.add_argument("study", choices=studies)
    options = parser.parse_args()
    warnings.simplefilter("ignore", distreg.DistregWarning)
    studies[options.study](options.repetitions or {"gross": 20, "skew": 500}[options.study])
