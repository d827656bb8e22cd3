"""The default fit on real tables, beside least squares with HC3 and scikit-learn's LassoCV.

Each table is audited as it is, and with gross errors in 2% of its responses.
"""

import warnings
from itertools import islice

import numpy as np
from scipy import stats
from sklearn.linear_model import LassoCV
from sklearn.model_selection import RepeatedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import distreg
from benchmarks.huber.tables import LEAST_ROWS, seeded, tables
from benchmarks.study import arguments, print_table, repeat
from benchmarks.tables import names

GROSS_SHARE, GROSS_SIZE = 0.02, 100  # standard deviations of the response
PLANTED = 5
FOLDS, HELD_OUT = 5, 200  # a small table is split again, until it has given this many predictions
# A table fails on the wrong side of any of these.
LIMITS = {"coverage": -0.86, "holm": 0.2, "prediction": 1.15, "sparse": 0.1}


def lasso_cv(X, y):
    return make_pipeline(StandardScaler(), LassoCV(alphas=40, max_iter=500)).fit(X, y)


def spoiled(y, rng, gross):
    wrong = rng.permutation(len(y))[: round(gross * max(1, GROSS_SHARE * len(y)))]
    out = y.copy()
    out[wrong] = y.mean() - GROSS_SIZE * y.std()
    return out


class LeastSquares:
    """Intervals by HC3, for the slopes that the columns identify."""

    def __init__(self, X):
        self.scale = X.std(axis=0)
        design = np.column_stack([np.ones(len(X)), (X - X.mean(axis=0)) / self.scale])
        self.design, self.solver = design, np.linalg.pinv(design, rcond=1e-10)
        self.slack = 1 - np.einsum("ij,ji->i", design, self.solver)
        self.identified = np.einsum("ij,ji->i", self.solver, design)[1:] > 1 - 1e-6
        self.df = self.slack.sum()

    def residuals(self, y):
        return y - self.design @ (self.solver @ y)

    def intervals(self, y):
        scores = self.residuals(y) / self.slack.clip(1e-8)
        half = stats.t.ppf(0.975, self.df) * np.sqrt(self.solver**2 @ scores**2)
        return (self.solver @ y)[1:] / self.scale, half[1:] / self.scale


def own_model(X, y, squares):
    """Return the table's own slopes and residuals, by the lasso where rows are few."""
    if squares.df > len(y) / 3:
        errors = squares.residuals(y) / np.sqrt(squares.slack.clip(0.05))
        slopes = (squares.solver @ y)[1:]
    else:
        model = lasso_cv(X, y)
        slopes, errors = model[-1].coef_, y - model.predict(X)
    # Where the response is a sum of the columns, its own spread stands in for the residuals.
    errors = errors if errors.std() > 1e-6 * y.std() else y
    return slopes / squares.scale, errors - errors.mean()


def intervals(table, gross, repetitions):
    """Plant the table's own slopes, or a few random ones, under its own residuals.

    Random signs keep the residuals' unequal variances, and shuffling keeps their skew.
    """
    X, rng = table.dummies, seeded(table.name)
    squares = LeastSquares(X)
    own, errors = own_model(X, table.y, squares)
    rows, count = X.shape
    hits, theirs, widths, rounds, false = [], [], [], [], []
    for run in range(repetitions):
        slopes, chosen = np.zeros(count), rng.permutation(count)[:PLANTED]
        sizes = rng.choice([-1, 1], len(chosen)) * 3 * 10 ** rng.random(len(chosen))
        slopes[chosen] = sizes * errors.std() / np.sqrt(rows) / squares.scale[chosen]
        slopes = own if run % 2 else slopes
        noise = rng.permutation(errors) if run % 4 < 2 else rng.choice([-1, 1], rows) * errors
        y = (X - X.mean(axis=0)) @ slopes + noise
        fit = distreg.fit(table.frame, spoiled(y, rng, gross), covariance=False)
        judged = (slopes != 0) & ~np.isnan(fit.std_error[1:])
        half = (fit.ci_high - fit.estimate)[1:]
        hits += list((np.abs(fit.estimate[1:] - slopes) <= half)[judged])
        rounds.append(fit.rounds)
        if squares.df > 2 and (judged := judged & squares.identified).any():
            estimate, their_half = squares.intervals(y)
            theirs += list((np.abs(estimate - slopes) <= their_half)[judged])
            widths += list((half / their_half)[judged])
        shuffled = spoiled(rng.permutation(table.y), rng, gross)
        fit = distreg.fit(table.frame, shuffled, covariance=False)
        false.append(bool((fit.adjusted_p_values("holm") < 0.05).any()))
    return {
        "coverage": np.mean(hits) if hits else np.nan,
        "HC3": np.mean(theirs) if theirs else np.nan,
        "width": np.median(widths) if widths else np.nan,
        "holm": np.mean(false),
        "rounds": float(max(rounds)),
    }


def held_out(table, predict):
    X, y = table.dummies, table.y
    repeats = -(-HELD_OUT // len(y))
    folds = RepeatedKFold(n_splits=FOLDS, n_repeats=repeats, random_state=0).split(X)
    return sum(np.sum((predict(X[kept], y[kept], X[new]) - y[new]) ** 2) for kept, new in folds)


def models(table, gross, peer_error):
    """LassoCV always gets the clean response, and all errors are measured on it."""
    rng, y = seeded(table.name), table.y
    error = held_out(table, lambda X, y, new: distreg.fit(X, spoiled(y, rng, gross)).predict(new))
    fit = distreg.fit(table.frame, spoiled(y, rng, gross))
    lasso, sparse = (fit.predict(table.frame, stage=stage) - y for stage in ("lasso", "sparse"))
    return {
        "prediction": error / peer_error,
        "sparse": np.mean(sparse**2 - lasso**2) / y.var(),
        "aside": fit.gross_errors / len(y),
    }


def audit(table, repetitions):
    def peer(_):
        return {"error": held_out(table, lambda X, y, new: lasso_cv(X, y).predict(new))}

    error = repeat(f"LassoCV {table.name}", peer, 1)["error"][0]

    def trial(gross):
        return intervals(table, gross, repetitions) | models(table, gross, error)

    return repeat(f"audit {repetitions} {table.name}", trial, 2)


def faults(figures):
    return [name for name, limit in LIMITS.items() if np.sign(limit) * figures[name] > limit]


def report(results, gross):
    cases = {name: {key: run[gross] for key, run in runs.items()} for name, runs in results.items()}
    keys = list(next(iter(cases.values())))
    columns = np.array([list(figures.values()) for figures in cases.values()])
    failed = {name: figures for name, figures in cases.items() if faults(figures)}
    print(f"{len(cases)} tables{', with gross errors' * gross}; {len(failed)} fail\n")
    summaries = {"mean": np.nanmean, "median": np.nanmedian, "least": np.nanmin, "most": np.nanmax}
    rows = [[name, *of(columns, axis=0).round(3), ""] for name, of in summaries.items()]
    for name, figures in failed.items():
        rows.append([name, *np.round(list(figures.values()), 3), ", ".join(faults(figures))])
    print_table(["", *keys, "fails in"], rows)


if __name__ == "__main__":
    parser = arguments(__doc__, repetitions=40)
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--skip", type=int, default=0, help="start at a later table")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    shuffled = sorted(names(LEAST_ROWS, 200_000), key=lambda name: seeded(name).random())
    every = (table for name in shuffled for table in tables(name))
    found = {
        f"{table.name} ({len(table.y)} x {len(table.terms)})": audit(table, options.repetitions)
        for table in islice(every, options.skip, options.skip + options.tables)
    }
    report(found, 0)
    report(found, 1)
