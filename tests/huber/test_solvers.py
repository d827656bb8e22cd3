import numpy as np
import pytest
from sklearn.linear_model import Lasso

import distreg
from distreg.regression.losses.huber import Huber
from distreg.solvers import local_problem
from distreg.solvers.gram_lasso import lasso
from distreg.solvers.linear import Basis
from distreg.solvers.matrix import Matrix
from tests.huber.reference import cvxpy_solution, objective

pytestmark = pytest.mark.filterwarnings("error::distreg.ConvergenceWarning")


def problem(rows, columns, design, unscaled, seed=0):
    data = distreg.simulate(rows, 1, columns, design=design, signal=1.0, seed=seed)
    rng = np.random.default_rng(seed)
    if unscaled:
        return data.X * 10 ** rng.uniform(-3, 3, columns) + rng.normal(0, 5, columns), data.y + 40
    return data.X, data.y


@pytest.mark.parametrize("tau", [1e-3, 1.0, 1e6])
@pytest.mark.parametrize("unscaled", [False, True])
@pytest.mark.parametrize(("shape", "design"), [((120, 20), "factor"), ((40, 90), "ar")])
def test_huber_lasso_matches_cvxpy(shape, design, unscaled, tau):
    X, y = problem(*shape, design, unscaled)
    penalty = np.append(0, np.full(shape[1], 0.05 * min(tau, 1)))
    ours = distreg.huber_lasso(X, y, tau=tau, lam=penalty[1])
    best = objective(X, y, cvxpy_solution(X, y, tau, penalty), tau, penalty)
    assert objective(X, y, ours, tau, penalty) == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("tau", [1e-3, 1.0, 1e6])
@pytest.mark.parametrize("unscaled", [False, True])
def test_surrogate_matches_cvxpy(tau, unscaled):
    X, y = problem(40, 90, "ar", unscaled, seed=1)
    rng, size = np.random.default_rng(1), min(tau, 1)
    penalty = np.append(0, np.full(90, 0.05 * size))
    extra = {
        "shift": rng.normal(0, 0.05 * size, 91),
        "proximal": rng.uniform(0.01, 0.1, 91) * size,
        "start": rng.normal(0, 1e-3, 91) * (rng.random(91) < 0.1),
    }
    bends = rng.normal(0, 0.1, (2, 91)) * size**0.5
    matrix = Matrix(X, 0, 40, np.zeros(90), np.ones(91))
    surrogate = local_problem.LocalProblem(
        matrix, y, np.full(40, 1 / 40), Huber(tau), penalty, bends=bends, **extra
    )
    gradient = surrogate.gradient(extra["start"], matrix.times(extra["start"]))
    extra["bends"] = bends
    ours = local_problem.solve(surrogate, gradient, relative=1e-7)
    best = objective(X, y, cvxpy_solution(X, y, tau, penalty, **extra), tau, penalty, **extra)
    assert objective(X, y, ours, tau, penalty, **extra) == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_huber_lasso_meets_the_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(2, 150), rng.integers(1, 150)
    X, y = problem(rows, columns, rng.choice(["ar", "factor"]), False, seed)
    X[:, -1] = X[:, 0] if seed % 3 else 1
    tau, weights = 10 ** rng.uniform(-3, 2), rng.integers(1, 4, rows)
    lam = min(tau, 1) * 10 ** rng.uniform(-3, 0)
    coef = distreg.huber_lasso(np.asfortranarray(X) if seed % 2 else X, y, tau, lam, weights)
    scores = weights * np.clip(y - coef[0] - X @ coef[1:], -tau, tau) / weights.sum()
    pull, chosen = scores @ X / lam, coef[1:] != 0
    assert abs(scores.sum()) < 1e-3 * lam
    assert np.abs(pull).max() < 1 + 1e-3
    assert pull[chosen] == pytest.approx(np.sign(coef[1:][chosen]), abs=1e-3)


def test_the_iteration_limit_is_never_silent(monkeypatch):
    monkeypatch.setattr(local_problem, "MOST_SETS", 1)
    with pytest.warns(distreg.ConvergenceWarning):
        distreg.huber_lasso(*problem(100, 300, "ar", False), tau=1.0, lam=0.01)


@pytest.mark.parametrize("penalty", [0.3, 0.01])
def test_gram_lasso_matches_scikit_learn(penalty):
    X, y = problem(60, 100, "factor", False)
    coef = np.zeros(100)
    lasso(X.T @ X / 60, -X.T @ y / 60, coef, np.full(100, penalty), 1e-11)
    theirs = Lasso(penalty, fit_intercept=False, tol=1e-13, max_iter=100_000).fit(X, y)
    assert coef == pytest.approx(theirs.coef_, abs=1e-7)


def test_basis_finds_a_dependency():
    X = np.random.default_rng(0).normal(size=(30, 5))
    X[:, 3] = X[:, 0] - 2 * X[:, 1]
    basis = Basis.of(X.T @ X / 30)
    kept = X[:, basis.kept]
    assert basis.null[0] / basis.null[0, 3] == pytest.approx([-1, 2, 0, 1, 0], abs=1e-9)
    assert basis.inverse() == pytest.approx(np.linalg.inv(kept.T @ kept / 30))
