"""The paper's simulations: Figures 1 to 3, Table 1, and whether scdl converges."""

import warnings
from functools import partial

import numpy as np

import distreg
from benchmarks.huber.published import TABLE_1
from benchmarks.study import arguments, mean_and_error, print_table, repeat
from distreg.simulation import ERRORS

# The paper's estimators (a) to (h) are each method's `lasso` and `sparse`.
LETTERS = {"global": "ab", "sadl": "cd", "scdl": "ef", "scdl-all": "gh"}
STAGES = ("lasso", "sparse")


def errors_of(coef, truth):
    return [np.linalg.norm(coef - truth), np.abs(coef - truth).max()]


def error_trial(setting, methods, rounds, seed):
    data, figures = distreg.simulate(**setting, seed=seed), {}
    for method in methods:
        limit = rounds if "scdl" in method else None
        fit = distreg.fit(data.X, data.y, data.sites, method, rounds=limit, covariance=False)
        for letter, stage in zip(LETTERS[method], STAGES, strict=True):
            figures[letter] = errors_of(getattr(fit, stage), data.truth)
    support = data.truth != 0
    oracle = distreg.fit(data.X[:, support[1:]], data.y, lam=0)
    return figures | {"oracle": errors_of(oracle.estimate, data.truth[support])}


def error_tables(label, cells, repetitions):
    """Print the l2 errors, then the largest errors; `cells` maps a row's name to its trial."""
    runs = {name: repeat(f"{label} {name}", trial, repetitions) for name, trial in cells.items()}
    estimators = list(next(iter(runs.values())))
    for norm, title in enumerate(["l2 error", "largest error"]):
        header = [f"{label}: {title}", *(f"({name})" for name in estimators), "(b) / oracle"]
        rows = (
            [
                name,
                *(mean_and_error(run[estimator][:, norm]) for estimator in estimators),
                f"{run['b'][:, norm].mean() / run['oracle'][:, norm].mean():.2f}",
            ]
            for name, run in runs.items()
        )
        print_table(header, rows)


def figure1(repetitions):
    setting, methods = {"rows": 100, "sites": 20, "columns": 199}, ("global", "scdl", "scdl-all")
    cells = {f"t={t}": partial(error_trial, setting, methods, t) for t in range(1, 6)}
    error_tables("Figure 1", cells, repetitions)


def figure2(repetitions):
    cells = {
        f"{law}, p={p}": partial(
            error_trial, {"rows": 100, "sites": 5, "columns": p - 1, "errors": law}, LETTERS, 5
        )
        for law in ERRORS
        for p in (200, 300, 400)
    }
    error_tables("Figure 2", cells, repetitions)


def figure3(repetitions):
    cells = {
        f"{law}, M={M}": partial(
            error_trial, {"rows": 100, "sites": M, "columns": 199, "errors": law}, LETTERS, 5
        )
        for law in ("normal", "t3", "pareto")
        for M in (5, 20, 50)
    }
    error_tables("Figure 3", cells, repetitions)


def coverage_trial(p, sites, methods, seed):
    data, figures = distreg.simulate(200, sites, p - 1, seed=seed), {}
    support = data.truth != 0
    for method in methods:
        fit = distreg.fit(data.X, data.y, data.sites, method, covariance=False)
        covered = (fit.ci_low <= data.truth) & (data.truth <= fit.ci_high)
        parts = covered[support], covered[~support], covered, fit.ci_high - fit.ci_low
        figures[method] = [part.mean() for part in parts]
    return figures


def table1(repetitions):
    def rows():
        for (p, sites), published in TABLE_1.items():
            methods = LETTERS if (p, sites) == (200, 5) else published
            trial = partial(coverage_trial, p, sites, methods)
            for method, run in repeat(f"Table 1 {p} {sites}", trial, repetitions).items():
                pairs = zip(run.T, published.get(method, ["-"] * 4), strict=True)
                cells = (cell for ours, theirs in pairs for cell in (mean_and_error(ours), theirs))
                yield [p, sites, method, *cells]

    names = ("on support", "off support", "overall", "length")
    print_table(["p", "M", "method", *(n for name in names for n in (name, "paper"))], rows())


def convergence_trial(unlike, seed):
    data = distreg.simulate(100, 20, 199, unlike=unlike, seed=seed)
    fit = distreg.fit(data.X, data.y, data.sites, "scdl")
    pooled = distreg.fit(data.X, data.y, tau=fit.tau, lam=fit.lam, covariance=False)
    gap = np.abs((fit.lasso - pooled.lasso) / pooled.std_error).max()
    return {"converged": fit.converged, "rounds": fit.rounds, "gap": gap}


def convergence(repetitions):
    def rows():
        for sites, unlike in (("like", False), ("unlike", True)):
            run = repeat(f"convergence {sites}", partial(convergence_trial, unlike), repetitions)
            rounds = f"{np.median(run['rounds']):.0f}", f"{run['rounds'].max():.0f}"
            done = f"{run['converged'].sum():.0f} of {repetitions}"
            yield [sites, done, *rounds, f"{run['gap'].max():.0e}"]

    gap = "largest gap to global's stage 1, in standard errors"
    print_table(["sites", "converged", "median rounds", "most rounds", gap], rows())


if __name__ == "__main__":
    studies = {study.__name__: study for study in (figure1, figure2, figure3, table1, convergence)}
    parser = arguments(__doc__, repetitions=200)
    parser.add_argument("study", choices=studies)
    options = parser.parse_args()
    # The figures stop at five rounds or fewer, as the paper does.
    warnings.filterwarnings("ignore", "The fit has not converged")
    studies[options.study](options.repetitions)
