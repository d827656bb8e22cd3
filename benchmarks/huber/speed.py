"""The regression against its peers and against the machine's limit, on one thread."""

import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np

import distreg
from benchmarks.timing import Comparison, best_time, print_comparisons

GLMNET = """
suppressMessages(library(glmnet))
X <- as.matrix(read.csv(commandArgs(TRUE)[1], header = FALSE))
set.seed(1)
seconds <- system.time(left <- sapply(seq_len(ncol(X)), function(j) {
  fit <- cv.glmnet(X[, -j], X[, j])
  mean((X[, j] - predict(fit, X[, -j], s = "lambda.min"))^2)
}))
cat(seconds[["elapsed"]], mean(left))
"""


def coverage(low, high, truth):
    return f"{np.mean((low <= truth) & (truth <= high)):.3f}"


def against_hidimstat(design):
    from hidimstat import DesparsifiedLasso

    data = distreg.simulate(5000, 1, 500, design=design)
    ours, fit = best_time(lambda: distreg.fit(data.X, data.y), 7)

    def peer():
        model = DesparsifiedLasso(random_state=0)
        model.fit_importance(data.X.copy(), data.y.copy())
        return model.confidence_bound_min_, model.confidence_bound_max_

    theirs, bounds = best_time(peer, 1)
    covers = coverage(fit.ci_low, fit.ci_high, data.truth), coverage(*bounds, data.truth[1:])
    work = f"Default fit, 5,000 x 500, {design}"
    return Comparison(work, "hidimstat", ours, theirs, 200, "cover {} and {}".format(*covers))


def against_gram(design, order):
    data = distreg.simulate(50_000, 4, 500, design=design)
    X = np.asarray(data.X, order=order)
    ours, fit = best_time(lambda: distreg.fit(X, data.y, data.sites))
    theirs, _ = best_time(lambda: X.T @ X)
    work = f"Default fit, 200,000 x 500, {design}, {order} order"
    accuracy = f"covers {coverage(fit.ci_low, fit.ci_high, data.truth)}"
    return Comparison(work, "one X'X", ours, theirs, 2.5, accuracy, at_most=True)


def against_statsmodels():
    from statsmodels.base.distributed_estimation import DistributedModel

    data = distreg.simulate(200, 5, 100)
    ours, fit = best_time(lambda: distreg.fit(data.X, data.y, data.sites, "sadl"), 7)
    X = np.column_stack([np.ones(1000), data.X])
    parts = [(data.y[data.sites == site], X[data.sites == site]) for site in range(5)]

    def peer(alpha):
        return DistributedModel(5).fit(iter(parts), fit_kwds={"alpha": alpha}).params

    # statsmodels is quicker at a larger penalty, and gets the largest that is as accurate as ours.
    our_error = np.linalg.norm(fit.estimate - data.truth)
    for alpha in fit.lam * 0.9 ** np.arange(12):
        if (their_error := np.linalg.norm(peer(alpha) - data.truth)) <= our_error:
            break
    theirs, _ = best_time(lambda: peer(alpha))
    accuracy = f"l2 errors {our_error:.2f} and {their_error:.2f}"
    return Comparison("`sadl`, 5 sites, 1,000 x 100", "statsmodels", ours, theirs, 100, accuracy)


def against_glmnet():
    from sklearn.linear_model import Lasso

    data = distreg.simulate(200, 1, 400)
    X = data.X / data.X.std(axis=0)
    rules = {"lam": "cv", "nodewise": "cv", "threshold": "cv"}
    ours, fit = best_time(lambda: distreg.fit(X, data.y, method="sadl", **rules), 2)
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "X.csv"), X, delimiter=",")
        Path(folder, "cv.R").write_text(GLMNET)
        command = ["env", "OPENBLAS_NUM_THREADS=1", "Rscript", "cv.R", "X.csv"]
        theirs, their_left = map(float, subprocess.check_output(command, cwd=folder).split())
    left = []
    for j, penalty in enumerate(fit.nodewise[1:]):
        others = np.delete(X, j, axis=1)
        left.append(1 - Lasso(penalty).fit(others, X[:, j]).score(others, X[:, j]))
    accuracy = f"variance left in a column {np.mean(left):.2f} and {their_left:.2f}"
    work = "`sadl`, all cross-validated, 200 x 400"
    return Comparison(work, "cv.glmnet per column", ours, theirs, 20, accuracy)


def against_skglm(rows, columns, design):
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    data = distreg.simulate(rows, 1, columns, design=design, nonzero=10, signal=1.0)
    X, y, tau, lam = np.asfortranarray(data.X), data.y, 3.0, 1.3 * np.sqrt(np.log(columns) / rows)

    def objective(coef):
        residuals = y - coef[0] - X @ coef[1:]
        clipped = residuals.clip(-tau, tau)
        return np.mean(clipped * (residuals - clipped / 2)) + lam * np.abs(coef[1:]).sum()

    def peer(tolerance):
        solver = solvers.AndersonCD(tol=tolerance, fit_intercept=True)
        model = GeneralizedLinearEstimator(datafits.Huber(tau), penalties.L1(lam), solver).fit(X, y)
        return np.append(model.intercept_, model.coef_)

    ours, coef = best_time(lambda: distreg.huber_lasso(X, y, tau, lam), 9)
    # skglm gets the loosest tolerance at which its objective comes within 1e-6 of ours.
    for tolerance in 10.0 ** -np.arange(2, 9):
        if (gap := objective(peer(tolerance)) / objective(coef) - 1) < 1e-6:
            break
    theirs, _ = best_time(lambda: peer(tolerance), 9)
    work = f"`huber_lasso`, {rows:,} x {columns:,}, {design}"
    return Comparison(work, "skglm", ours, theirs, 4, f"its objective is {gap:+.0e} off ours")


def comparisons():
    warnings.filterwarnings("ignore", module="hidimstat|sklearn|skglm|statsmodels")
    yield from map(against_hidimstat, ("independent", "ar"))
    yield against_gram("independent", "C")
    yield against_gram("ar", "F")
    yield against_statsmodels()
    if shutil.which("Rscript"):
        yield against_glmnet()
    else:
        print("| cv.glmnet | not run: install R and its glmnet package |")
    for shape in ((1000, 5000), (20_000, 500)):
        yield from (against_skglm(*shape, design) for design in ("independent", "ar"))


if __name__ == "__main__":
    print_comparisons(comparisons())
