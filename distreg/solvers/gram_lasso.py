"""The lasso on a Gram matrix: working sets, coordinate descent and active-set Newton steps.

Coordinate descent finds the support quickly but crawls on correlated columns; a Newton step on
that support then lands on the exact solution.
"""

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.solvers.compiled import inlined, kernel
from distreg.solvers.iteration_limits import IterativeSolver, report_limit

FLAT = 1e-14  # a column with less curvature than this never moves
RIDGE = 1e-12  # keeps the Newton system solvable when the support is collinear
MOST_STEPS = 500


def lasso(
    gram: Floats,
    gradient: Floats,
    coef: Floats,
    penalty: Floats,
    tolerance: float,
    unit: float = 1.0,
) -> None:
    """Minimise a quadratic plus `sum(penalty * abs(coef))`, to a KKT residual of `tolerance`.

    The quadratic has curvature `gram` and, at the starting point `coef`, slope `gradient`. Both
    are updated in place, ready for a warm start. An infinite penalty holds a zero. Matrices in
    place of the vectors pose one problem per row. `unit` is the typical size of `gram`'s diagonal.
    """
    if unit != 1:
        gradient /= unit
        lasso(gram / unit, gradient, coef, penalty / unit, tolerance / unit)
        gradient *= unit
        return
    if coef.ndim == 1:
        gradient, coef, penalty = gradient[None], coef[None], penalty[None]
    if not _lassos(np.ascontiguousarray(gram), gradient, coef, penalty, tolerance):
        report_limit(IterativeSolver.LASSO)


def kkt_residuals(gradient: Floats, coef: Floats, penalty: Floats) -> Floats:
    """Return how far each coordinate is from optimal: the length of a unit proximal step."""
    return np.abs(np.clip(coef, gradient - penalty, gradient + penalty))


def penalty_change(penalty: Floats, before: Floats, after: Floats) -> float:
    """Return the rise in the penalty term, without the cancellation of two large sums."""
    moved = before != after
    return float(penalty[moved] @ (np.abs(after[moved]) - np.abs(before[moved])))


def working_set(
    residuals: Floats, coef: Floats, penalty: Floats, tolerance: float, room: int
) -> Indices:
    """Return the support, the unpenalised columns, and the worst violators of the KKT conditions.

    It takes `room` violators, and one more for each column of the support.
    """
    held = (coef != 0) | (penalty == 0)
    violators = np.flatnonzero((residuals > tolerance) & ~held)
    order = np.argsort(-residuals[violators], kind="stable")
    held[violators[order[: room + np.count_nonzero(coef)]]] = True
    return np.flatnonzero(held)


@kernel
def _lassos(
    gram: Floats, gradients: Floats, coefs: Floats, penalties: Floats, tolerance: float
) -> bool:
    solved = True
    for row in range(len(coefs)):
        solved &= _lasso(gram, gradients[row], coefs[row], penalties[row], tolerance)
    return solved


@inlined
def _lasso(gram: Floats, gradient: Floats, coef: Floats, penalty: Floats, tolerance: float) -> bool:
    size = len(coef)
    work = np.empty(size, np.intp)
    violation = np.empty(size)
    for _ in range(MOST_STEPS):
        worst = 0.0
        for j in range(size):
            violation[j] = _violation(gradient[j], coef[j], penalty[j])
            if violation[j] > tolerance and gram[j, j] <= FLAT:
                violation[j] = 0.0
                if abs(gradient[j]) < penalty[j]:  # only the penalty depends on it
                    coef[j] = 0.0
            worst = max(worst, violation[j])
        if worst <= tolerance:
            return True
        chosen = work[: _choose(violation, coef, worst, tolerance, work)]
        point = coef[chosen]
        part = _submatrix(gram, chosen)
        _solve_working_set(part, gradient[chosen], point, penalty[chosen], tolerance / 2)
        _move(gram, gradient, coef, chosen, point)
    return False


@kernel
def _violation(slope: float, value: float, penalty: float) -> float:
    return abs(min(max(value, slope - penalty), slope + penalty))


@kernel
def _choose(violation: Floats, coef: Floats, worst: float, tolerance: float, work: Indices) -> int:
    """Fill `work` with the support and about as many of the worst violators; return its length."""
    support = 0
    for j in range(len(coef)):
        support += coef[j] != 0
    bar = tolerance
    for _ in range(20):
        entering = 0
        for j in range(len(coef)):
            entering += (violation[j] > bar) & (coef[j] == 0)
        if entering <= 20 + support:
            break
        bar += (worst - bar) / 4
    count = 0
    for j in range(len(coef)):
        if coef[j] != 0 or violation[j] > bar:
            work[count] = j
            count += 1
    return count


@kernel
def _submatrix(gram: Floats, chosen: Indices) -> Floats:
    part = np.empty((len(chosen), len(chosen)))
    for a in range(len(chosen)):
        for b in range(a + 1):
            part[a, b] = part[b, a] = gram[np.uint64(chosen[a]), np.uint64(chosen[b])]
    return part


@kernel
def _move(gram: Floats, gradient: Floats, coef: Floats, chosen: Indices, values: Floats) -> None:
    """Set some coefficients. The gradient takes four rows at once, which memory serves faster."""
    rows, steps, count = np.zeros(len(chosen) + 3, np.intp), np.zeros(len(chosen) + 3), 0
    for place, j in enumerate(chosen):
        if values[place] != coef[j]:
            rows[count], steps[count], coef[j] = j, values[place] - coef[j], values[place]
            count += 1
    for i in range(0, count, 4):
        a, b, c, d = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        sa, sb, sc, sd = steps[i], steps[i + 1], steps[i + 2], steps[i + 3]
        for k in range(len(gradient)):
            gradient[k] += sa * gram[a, k] + sb * gram[b, k] + sc * gram[c, k] + sd * gram[d, k]


@inlined
def _solve_working_set(
    gram: Floats, gradient: Floats, coef: Floats, penalty: Floats, tolerance: float
) -> None:
    for _ in range(20):
        for _ in range(4 + len(coef) // 64):  # about the cost of one Newton step
            worst = 0.0
            for j in range(len(coef)):
                curvature = gram[j, j]
                if curvature > FLAT:
                    worst = max(worst, _violation(gradient[j], coef[j], penalty[j]))
                    pull = curvature * coef[j] - gradient[j]
                    value = (pull - min(max(pull, -penalty[j]), penalty[j])) / curvature
                    step, coef[j] = value - coef[j], value
                    if step != 0:
                        for k in range(len(coef)):
                            gradient[k] += step * gram[j, k]
            if worst <= tolerance:
                return
        _newton(gram, gradient, coef, penalty)


@inlined
def _newton(gram: Floats, gradient: Floats, coef: Floats, penalty: Floats) -> None:
    """Go to the minimum over the support, dropping each coefficient that reaches zero."""
    active = np.array([j for j in range(len(coef)) if coef[j] != 0 and gram[j, j] > FLAT])
    factor, point = _submatrix(gram, active), coef[active]
    _cholesky(factor)
    pull = -gradient[active] - np.sign(point) * penalty[active]
    for _ in range(len(active)):
        step = pull.copy()
        _cholesky_solve(factor, step)
        length, blocking = 1.0, -1
        for a, j in enumerate(active):
            if penalty[j] > 0 and point[a] * step[a] < 0 and -point[a] / step[a] < length:
                length, blocking = -point[a] / step[a], a
        for a in range(len(active)):
            point[a] += length * step[a]
            pull[a] *= 1 - length
        if blocking < 0:
            break
        point[blocking] = pull[blocking] = 0.0
        _drop_from_factor(factor, blocking)
    _move(gram, gradient, coef, active, point)


@kernel
def _cholesky(matrix: Floats) -> None:
    """Overwrite the upper triangle with R, where R'R is the matrix plus a slight ridge."""
    size = len(matrix)
    for a in range(size):
        floor = RIDGE * matrix[a, a]
        rest = range(np.uint64(a), np.uint64(size))  # unsigned, so that the loops vectorise
        for i in range(0, a - 3, 4):
            s, t, u, v = matrix[i, a], matrix[i + 1, a], matrix[i + 2, a], matrix[i + 3, a]
            for b in rest:
                pair = s * matrix[i, b] + t * matrix[i + 1, b]
                matrix[a, b] -= pair + u * matrix[i + 2, b] + v * matrix[i + 3, b]
        for i in range(a - a % 4, a):
            s = matrix[i, a]
            for b in rest:
                matrix[a, b] -= s * matrix[i, b]
        pivot = np.sqrt(max(matrix[a, a], 0.0) + floor)
        for b in rest:
            matrix[a, b] *= 1 / pivot
        matrix[a, a] = pivot


@kernel
def _cholesky_solve(factor: Floats, vector: Floats) -> None:
    size = len(vector)
    for a in range(size):
        vector[a] /= factor[a, a]
        row, rest, weight = factor[a, a + 1 :], vector[a + 1 :], vector[a]
        for b in range(len(row)):
            rest[b] -= weight * row[b]
    for a in range(size - 1, -1, -1):
        row, rest, total = factor[a, a + 1 :], vector[a + 1 :], vector[a]
        for b in range(len(row)):
            total -= row[b] * rest[b]
        vector[a] = total / factor[a, a]


@kernel
def _drop_from_factor(factor: Floats, dropped: int) -> None:
    """Turn a row and column into the identity's, by Givens rotations of the rows below."""
    size = len(factor)
    for a in range(dropped + 1, size):
        radius = np.hypot(factor[a, a], factor[dropped, a])
        cos, sin = factor[a, a] / radius, factor[dropped, a] / radius
        for b in range(a, size):
            kept, spare = factor[a, b], factor[dropped, b]
            factor[a, b], factor[dropped, b] = cos * kept + sin * spare, cos * spare - sin * kept
        factor[dropped, a] = 0.0
    for a in range(dropped):
        factor[a, dropped] = 0.0
    factor[dropped, dropped] = 1.0
