"""Independent solutions to compare against."""

import cvxpy as cp
import numpy as np


def objective(X, y, coef, tau, penalty, shift=0.0, proximal=0.0, start=0.0, bends=None):
    residuals, moved = y - coef[0] - X @ coef[1:], coef - start
    clipped = np.clip(residuals, -tau, tau)
    bent = 0 if bends is None else np.sum((bends @ moved) ** 2) / 2
    extra = np.sum(penalty * np.abs(coef) + shift * coef + proximal * moved**2 / 2)
    return np.mean(clipped * (residuals - clipped / 2)) + extra + bent


def cvxpy_solution(
    X, y, tau, penalty, shift=0.0, proximal=0.0, start=0.0, bends=None, weights=None
):
    """Minimise `objective` with Clarabel, on scaled columns so that it converges tightly."""
    weights = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    scale = np.append(1, X.std(axis=0))
    scaled = cp.Variable(len(scale))
    coef = cp.multiply(1 / scale, scaled)
    residuals = y - scaled[0] - (X / scale[1:]) @ scaled[1:]
    loss = cp.square(residuals) if tau > 1e4 else cp.huber(residuals, tau)
    extra = cp.multiply(penalty, cp.abs(coef)) + cp.multiply(shift, coef)
    total = weights @ loss / 2 + cp.sum(extra + cp.multiply(proximal / 2, cp.square(coef - start)))
    if bends is not None:
        total += cp.sum_squares(bends @ (coef - start)) / 2
    tight = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 1e-10)
    cp.Problem(cp.Minimize(total / min(tau, 1))).solve(cp.CLARABEL, **tight)
    return coef.value


def assert_same_fit(fit, other, tolerance=1e-4):
    """Compare two fits in units of the standard error."""
    error = np.nan_to_num(other.std_error, nan=1)
    for name in ("estimate", "std_error", "ci_low", "lasso", "sparse"):
        ours, theirs = getattr(fit, name) / error, getattr(other, name) / error
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, err_msg=name)
