"""The penalised problem on one process's rows, with columns as given."""

from typing import NoReturn

import numpy as np

from distreg.arrays import Floats
from distreg.data import Rows
from distreg.data.missing import refuse_nonfinite
from distreg.data.response import refuse_response_labels
from distreg.errors import InputError
from distreg.network import Network
from distreg.regression.sample.runs import Run, joined, run_of
from distreg.solvers.local_problem import LocalProblem, RowLoss, solve
from distreg.solvers.matrix import matrix_of
from distreg.solvers.sparse_rows import SparseRows

ACCURACY = 1e-7  # of the gradient, as a share of the scores' size
GLIMPSE = 16  # rows that give each column's rough mean and scale


def one_run(rows: Rows) -> Run:
    """Return the rows that have any weight."""
    if not len(rows) or not rows.columns["X"] or rows.levels:
        raise InputError("The lasso needs at least one row and one column, all of numbers.")
    refuse_response_labels(rows)
    stored = SparseRows.of if rows.is_sparse else np.asarray
    run = joined([run_of(block, slice(0, None), stored(block["X"])) for block in rows.blocks()])
    if (negative := run.weights < 0).any():
        raise InputError(f"Row {negative.argmax()} has a negative weight.")
    if not run.weights.any():
        raise InputError("Every weight is zero.")
    if not run.weights.all():
        run = run.take(np.flatnonzero(run.weights))
    return run


def solve_rows(rows: Rows, loss: RowLoss, lam: float) -> Floats:
    run = one_run(rows)
    with np.errstate(all="ignore"):
        (mean, scaling), centre = _rough_units(run), np.median(run.y[:: 1 + len(run) // 1000])
        zeros = np.zeros(len(scaling))
        problem = LocalProblem(
            matrix=matrix_of(run.x, run.start, run.start + len(run), mean, scaling),
            y=run.y - centre,
            weights=run.weights / run.weights.sum(),
            loss=loss,
            penalty=np.append(0, lam * scaling[1:]),
            start=zeros,
            shift=zeros,
            proximal=zeros,
            bends=np.empty((0, len(scaling))),
        )
        gradient = problem.gradient(zeros, np.zeros(len(run)))
    if not np.isfinite(gradient).all() or not np.isfinite(run.y).all() or not scaling.all():
        refuse_unusable(Network(alone=True), rows)
    coef = solve(problem, gradient, relative=ACCURACY) * scaling
    coef[0] += centre - mean @ coef[1:]
    return coef


def refuse_unusable(net: Network, rows: Rows) -> NoReturn:
    """Name the cell that has made a total infinite or NaN. Collective."""
    refuse_nonfinite(net, rows)
    raise InputError("Some values are too large to square; use larger units.")


def _rough_units(run: Run) -> tuple[Floats, Floats]:
    """Centre and scale well enough for the solver, at less cost than a pass over the rows."""
    if isinstance(run.x, SparseRows):  # a few rows say nothing of such columns
        mean, square = run.x.moments()
        return mean, np.append(1, np.where(square > 0, square, 1) ** -0.5)
    x = run.x[run.start : run.start + len(run)]
    origin = x[0].astype(np.float64)
    glimpse = x[:GLIMPSE] - origin
    mean, square = origin + glimpse.mean(axis=0), np.einsum("ij,ij->j", glimpse, glimpse) / GLIMPSE
    if not square.all():
        matrix = matrix_of(run.x, run.start, run.start + len(x), origin, np.empty(0))
        square = matrix.power_sums(np.full(len(x), 1 / len(x)), np.zeros(len(x)))[1]
    return mean, np.append(1, np.where(square == 0, 1, square) ** -0.5)
