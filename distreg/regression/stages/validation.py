"""The tuning of the paper's section 4, by held-out error: lambda and the threshold."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from distreg.arrays import Floats
from distreg.regression.sample.folds import folds
from distreg.regression.sample.gram import Gram, PartialGram, WholeGram, informative_rows
from distreg.regression.sample.loss import Loss, Point
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.sample import Sample
from distreg.regression.stages.descent import Descent, descend
from distreg.regression.stages.quadratic import QuadraticSurrogate
from distreg.solvers.gram_lasso import lasso
from distreg.solvers.iteration_limits import IterativeSolver, report_limit
from distreg.solvers.products import packed, unpacked

ROUGH = 0.01  # of a standard error
TALL = 50  # rows for each column
LAMBDA_FACTORS = 2 ** np.arange(1, -7, -1 / 3)  # of the default
THRESHOLD_FACTORS = 2 ** np.arange(3, -3, -1 / 4)  # of the default lambda


class TrainingFit:
    """Rough lassos on some of the rows, at the loss of their starting point."""

    def __init__(self, training: Sample) -> None:
        self.sample = training
        self.surrogate = QuadraticSurrogate(training, PartialGram(training))

    def solve(self, start: Point, lam: float) -> Point:
        descent = descend(self.sample, self.surrogate, start, start.loss, lam, accuracy=ROUGH)
        if not descent.converged:
            report_limit(IterativeSolver.LASSO)
        return descent.point


def cross_validated_lambda(sample: Sample, gram: Gram, default: Descent, seed: int) -> float:
    """Lower lambda until the loss on held-out rows has risen three times."""
    point, pairs = replace(default.point, loss=default.point.loss.held()), folds(sample, seed)
    # On many rows the fits lie so near the default one that the loss is as good as quadratic.
    is_tall = isinstance(gram, WholeGram) and informative_rows(sample, gram) >= TALL * sample.width
    is_quadratic = is_tall and (
        point.loss.is_smooth or not point.loss.has_own_curvature(point, sample)
    )
    held_out_loss = (
        _from_sums(sample, point, len(pairs)) if is_quadratic else _from_rows(pairs, point)
    )
    errors: list[float] = []
    for lam in default.lam * LAMBDA_FACTORS:
        errors.append(held_out_loss(lam))
        if len(errors) - np.argmin(errors) > 3:
            break
    return float(default.lam * LAMBDA_FACTORS[np.argmin(errors)])


def _from_rows(pairs: list[tuple[Sample, Sample]], start: Point) -> Callable[[float], float]:
    fits = [TrainingFit(training) for training, _ in pairs]
    points = [training.evaluate(start.coef, start.loss) for training, _ in pairs]

    def held_out_loss(lam: float) -> float:
        points[:] = [fit.solve(point, lam) for fit, point in zip(fits, points, strict=True)]
        held_out = zip(pairs, points, strict=True)
        return sum(held.evaluate(point.coef, start.loss).value for (_, held), point in held_out)

    return held_out_loss


def _from_sums(sample: Sample, start: Point, count: int) -> Callable[[float], float]:
    """Each fold's gradient and Hessian, from one pass, stand for its rows."""
    shares, gradients, *triangles = sample.total("folds", _fold_sums, start.coef, start.loss, count)
    hessians = np.array([unpacked(triangle) for triangle in triangles])
    training = (hessians.sum(axis=0) - hessians) / (1 - shares)[:, None, None]
    slopes = (gradients.sum(axis=0) - gradients) / (1 - shares)[:, None]
    coefs, tolerance = np.tile(start.coef, (count, 1)), start.tolerance(sample, ROUGH)

    def held_out_loss(lam: float) -> float:
        for problem in zip(training, slopes, coefs, strict=True):
            lasso(*problem, sample.penalty(lam), tolerance, start.gradient_unit)
        steps = coefs - start.coef
        bends = np.einsum("kij,kj->ki", hessians, steps)
        return float(np.sum(steps * (gradients + bends / 2) / shares[:, None]))

    return held_out_loss


def _fold_sums(rows: OwnRows, coef: Floats, loss: Loss, count: int) -> list[Floats]:
    width = len(coef)
    shares, gradients = np.zeros(count), np.zeros((count, width))
    hessians = np.zeros((count, width, width))
    for run, labels in zip(rows.runs(), rows.kept["folds"], strict=True):
        start = 0
        for batch in map(rows.batch, run.cut()):
            folds, eta = labels[start : (start := start + len(batch.y))], batch.eta(coef)
            scores = batch.weights * loss.score(batch.y, eta)
            tile = batch.matrix.tile(np.sqrt(batch.weights * loss.curvature(batch.y, eta, 0.0)))
            for fold in range(count):
                part = tile[folds == fold]
                hessians[fold] += part.T @ part
                gradients[fold] -= batch.matrix.correlate(scores * (folds == fold))
            shares += np.bincount(folds, batch.weights, count)
    return [shares, gradients, *map(packed, hessians)]


def cross_validated_threshold(
    sample: Sample,
    point: Point,
    thresholded: Callable[[Sample, Sequence[float]], list[Floats]],
    seed: int,
) -> float:
    """Choose the threshold at which fits to the training rows predict best."""
    noise_level = point.noise * sample.chance_correlation / point.gradient_unit
    candidates = (noise_level * THRESHOLD_FACTORS).tolist()
    errors = np.zeros(len(candidates))
    for training, held in folds(sample, seed):
        fits = thresholded(training, candidates)
        errors += [held.evaluate(held.from_units(coef), point.loss).value for coef in fits]
    # Several thresholds often keep the same terms; the middle one is the safest.
    tied = np.flatnonzero(errors <= errors.min() + 1e-9 * point.dispersion)
    return candidates[tied[len(tied) // 2]]
