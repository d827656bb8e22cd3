"""The unpenalised fit of a smooth loss, by Newton's steps. The paper has Huber's loss alone.

Where events are few or a term separates them, the maximum likelihood is biased or infinite. Then
each row gains half an event times its leverage, which is Firth's correction.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.regression.sample.constant_levels import ConstantLevels, find_constant_levels
from distreg.regression.sample.events import count_events, estimate_event_size
from distreg.regression.sample.gram import Curvature
from distreg.regression.sample.loss import Point
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.runs import Run
from distreg.regression.sample.sample import Sample
from distreg.regression.sample.whitening import whitened_gram
from distreg.solvers.matrix.tiles import row_squares

MAX_STEPS, MAX_HALVINGS = 200, 60
ACCURACY = 1e-3  # of a standard error
SLOW = 0.25  # a step that leaves more of the gradient calls for a new Hessian
# Newton's step moves separated rows by 1 for ever, and all others by nothing in the end.
SEPARATING_MOVE = 0.3
# The bias is of the order of the terms over the events. From this many events for each term it is
# under a twentieth of a standard error, for slopes of up to ten of those.
AMPLE_EVENTS = 50
# Each pass takes the leverages from the last fit, until one takes no step. Near separation, where
# they depend on the fit most, that is some tens of passes.
MAX_FIRTH_PASSES = 200
# A constant level gets this fraction of Firth's correction. That keeps its effect finite, and 2,000
# such levels add the information of one event.
CONSTANT_LEVEL_FRACTION = 1e-3


@dataclass(frozen=True)
class Correction:
    """How a fit departs from the maximum likelihood."""

    uses_firth: bool = False
    separated: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    constant_levels: Indices = field(default_factory=lambda: np.empty(0, np.intp))  # their terms


@dataclass(frozen=True)
class NewtonFit:
    point: Point
    basis: Floats  # combinations of the columns in which the Hessian is near the identity
    converged: bool
    correction: Correction = field(default_factory=Correction)


def newton_refit(
    sample: Sample, point: Point, columns: Indices, whitener: Floats, as_given: bool
) -> NewtonFit:
    """`as_given` asks for the maximum likelihood wherever it is finite."""
    loss, levels = point.loss, find_constant_levels(sample, point.loss.max_response)
    point = sample.evaluate(point.coef, loss) if point.is_corrected else point
    fit = _maximise(sample, point, columns, whitener / math.sqrt(point.curvature))
    separated = _find_separating_terms(sample, fit, columns, levels)
    term_count = len(columns) - levels.level_count
    # Poisson's likelihood factors, so that the levels' effects cannot bias the slopes.
    exempts_levels = math.isinf(loss.max_response) and not len(separated)
    is_corrected = ~(sample.level_mask[columns] & exempts_levels)
    needed_events = AMPLE_EVENTS * min(term_count, is_corrected.sum())
    has_few_events = count_events(fit.point, sample, term_count) < needed_events
    uses_firth = bool(len(separated) or (has_few_events and not as_given))
    if not uses_firth and not levels.level_count:
        return fit

    event_size = estimate_event_size(fit.point, sample, term_count)
    is_infinite = len(separated) or levels.level_count
    start = sample.at_mean(loss).coef if is_infinite else fit.point.coef
    for _ in range(MAX_FIRTH_PASSES):
        basis = math.sqrt(event_size) * _refresh_basis(sample, fit.point, columns, fit.basis)
        augmented = sample.subset(
            _add_pseudo_events,
            fit.point,
            columns,
            basis,
            np.flatnonzero(is_corrected & uses_firth),
            levels,
            weight=sample.moments.weight,
            size=sample.size,
        )
        first = augmented.evaluate(start, loss)
        fit = _maximise(augmented, first, columns, whitener / math.sqrt(first.curvature))
        start = fit.point.coef
        sample.crew.delete_view(augmented.view)
        if fit.point is first:
            break
    else:
        fit = replace(fit, converged=False)
    # With the corrected gradient, the debiasing step does not undo the correction.
    point = replace(sample.evaluate(start, loss), gradient=fit.point.gradient, is_corrected=True)
    return replace(fit, point=point, correction=Correction(uses_firth, separated, levels.terms))


def _maximise(sample: Sample, point: Point, columns: Indices, basis: Floats) -> NewtonFit:
    previous_norm = 0.0
    dispersion = max(point.dispersion, estimate_event_size(point, sample, len(columns)))
    tolerance = max(
        ACCURACY * math.sqrt(dispersion / sample.size), point.rounding / math.sqrt(point.curvature)
    )
    for _ in range(MAX_STEPS):
        slope = point.gradient[columns] @ basis
        if np.linalg.norm(slope) > SLOW * previous_norm:
            basis = _refresh_basis(sample, point, columns, basis)
            slope = point.gradient[columns] @ basis
        if (previous_norm := float(np.linalg.norm(slope))) <= tolerance:
            return NewtonFit(point, basis, True)
        step = _pad_with_zeros(sample, columns, basis @ slope)
        for halving in range(MAX_HALVINGS):
            trial = sample.evaluate(point.coef - step / 2**halving, point.loss, since=point)
            if trial.rise <= 0:
                break
        else:
            break
        point = trial
    return NewtonFit(point, basis, False)


def _refresh_basis(sample: Sample, point: Point, columns: Indices, basis: Floats) -> Floats:
    hessian = whitened_gram(sample, columns, basis, Curvature(point.coef, point.loss))
    values, vectors = np.linalg.eigh(hessian)
    return basis @ (vectors / np.sqrt(values.clip(min=1e-10 * values.max(initial=1e-200))))


def _find_separating_terms(
    sample: Sample, fit: NewtonFit, columns: Indices, levels: ConstantLevels
) -> Indices:
    """Return the terms along which the likelihood still rises, on rows outside `levels`."""
    step = fit.basis @ (fit.point.gradient[columns] @ fit.basis)
    if np.abs(step).sum() * math.sqrt(sample.size) < SEPARATING_MOVE / 10:
        return columns[:0]
    padded = _pad_with_zeros(sample, columns, step)
    (row_count,) = sample.total("separated rows", _count_moved_rows, padded, levels)
    sizes = np.abs(step) * (columns > 0) * (levels.marker[columns] == 0)
    return columns[(sizes >= 0.1 * sizes.max()) & (row_count > 0)]


def _pad_with_zeros(sample: Sample, columns: Indices, values: Floats) -> Floats:
    padded = np.zeros(sample.width)
    padded[columns] = values
    return padded


def _count_moved_rows(rows: OwnRows, step: Floats, levels: ConstantLevels) -> list[float]:
    row_count = 0
    for run in rows.iterate_short_runs():
        is_moved = np.abs(rows.batch(run).matrix.times(step)) > SEPARATING_MOVE / 3
        row_count += int(np.count_nonzero(is_moved & (run.weights > 0) & ~levels.select_rows(run)))
    return [row_count]


def _add_pseudo_events(
    rows: OwnRows,
    point: Point,
    columns: Indices,
    basis: Floats,
    corrected_indexes: Indices,
    levels: ConstantLevels,
) -> OwnRows:
    """Use the leverage on `columns[corrected_indexes]`, with the other columns partialled out."""
    partialled, changes = basis, []
    if len(corrected_indexes) < len(columns):
        partialled = basis @ np.linalg.qr(basis[corrected_indexes].T).Q
    for run in rows.iterate_short_runs():
        batch = rows.batch(run)
        curvature = point.loss.curvature(batch.y, batch.eta(point.coef), 0.0)
        tile = batch.matrix.lean_tile(np.sqrt(curvature / rows.units.size), columns)
        leverage = row_squares(tile, partialled)
        if (is_constant := levels.select_rows(run)).any():
            leverage[is_constant] = CONSTANT_LEVEL_FRACTION * row_squares(tile, basis)[is_constant]
        # The sparse form of row_squares can round below zero.
        changes.append(point.loss.with_leverage(run.y, leverage.clip(min=0)))

    def runs() -> Iterator[Run]:
        for run, (y, factors) in zip(rows.iterate_short_runs(), changes, strict=True):
            yield replace(run, y=y, weights=run.weights * factors)

    return rows.with_runs(runs)
