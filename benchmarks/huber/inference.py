"""The efficient tau, error rates over many terms, and the test for a site that differs."""

from functools import partial

import numpy as np

import distreg
from benchmarks.study import arguments, mean_and_error, print_table, repeat
from distreg.simulation import ERRORS

SETTINGS = {
    "independent, t3": {"design": "independent", "errors": "t3"},
    "AR(0.8), log-normal": {"design": "ar", "errors": "lognormal"},
    "factor, unlike sites, heteroskedastic": {
        "design": "factor",
        "unlike": True,
        "heteroskedastic": True,
    },
    "AR(0.8), unlike sites, log-normal": {"design": "ar", "errors": "lognormal", "unlike": True},
}


def efficient_trial(law, seed):
    data = distreg.simulate(200, 5, 199, law, seed=seed)
    fit = partial(distreg.fit, data.X, data.y, covariance=False)
    default, efficient = fit(), fit(tau="efficient")
    covered = (efficient.ci_low <= data.truth) & (data.truth <= efficient.ci_high)
    return {
        "length": [np.mean((one.ci_high - one.ci_low)[1:]) for one in (default, efficient)],
        "coverage": [covered[1:6].mean(), covered[6:].mean(), covered[0]],
    }


def efficient(repetitions):
    def rows():
        for law in ERRORS:
            run = repeat(f"efficient {law}", partial(efficient_trial, law), repetitions)
            default, ours = run["length"].mean(axis=0)
            lengths = f"{default:.3f}", f"{ours:.3f}", f"{1 - ours / default:.1%}"
            yield [law, *lengths, *map(mean_and_error, run["coverage"].T)]

    coverage = ["nonzero slopes", "zero slopes", "intercept"]
    print_table(["errors", "default length", "efficient length", "shorter by", *coverage], rows())


def multiple_trial(setting, seed):
    data = distreg.simulate(200, 5, 100, nonzero=10, signal=0.5, seed=seed, **setting)
    fit = distreg.fit(data.X, data.y, data.sites)
    low, high = fit.simultaneous_intervals()
    figures = {"simultaneous": ((data.truth < low) | (high < data.truth)).any()}
    for method in ("holm", "bh", "by"):
        found = fit.adjusted_p_values(method) < 0.05
        false = np.sum(found & (data.truth == 0))
        figures[method] = false > 0 if method == "holm" else false / max(found.sum(), 1)
    return figures | {"wald": fit.wald_test(range(10, 20)).p_value < 0.05}


def site_trial(setting, seed):
    data = distreg.simulate([400, 250, 150, 100, 100], columns=50, signal=2, seed=seed, **setting)
    flipped = data.y - 2 * data.truth[3] * data.X[:, 2] * (data.sites == 3)
    null, named = (
        [site["name"] for site in distreg.fit(data.X, y, data.sites).sites if site["differs"]]
        for y in (data.y, flipped)
    )
    return {"level": bool(null), "found": "3" in named, "alone": named == ["3"]}


def by_setting(label, trial, header, repetitions):
    runs = (
        repeat(f"{label} {name}", partial(trial, SETTINGS[name]), repetitions) for name in SETTINGS
    )
    pairs = zip(SETTINGS, runs, strict=True)
    print_table(
        ["setting", *header], ([name, *map(mean_and_error, run.values())] for name, run in pairs)
    )


def multiple(repetitions):
    header = ["simultaneous FWER", "Holm FWER", "BH FDR", "BY FDR", "Wald test of 10 zeros"]
    by_setting("multiple", multiple_trial, header, repetitions)


def sites(repetitions):
    header = ["any site named, none differs", "flipped site named", "it alone named"]
    by_setting("sites", site_trial, header, repetitions)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (efficient, multiple, sites)}
    parser = arguments(__doc__, repetitions=1000)
    parser.add_argument("study", choices=studies)
    options = parser.parse_args()
    studies[options.study](options.repetitions)
