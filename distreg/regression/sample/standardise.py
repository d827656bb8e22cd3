"""Making a sample: the columns' pooled moments from one pass, and the columns that are copies."""

from dataclasses import replace

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.regression.sample.absorb import absorbed
from distreg.regression.sample.crew import Crew
from distreg.regression.sample.own_rows import OwnRows, Placement
from distreg.regression.sample.runs import Run, held
from distreg.regression.sample.sample import Sample
from distreg.regression.sample.units import Model, Moments
from distreg.solvers.matrix import matrix_of
from distreg.solvers.matrix.tiles import squared_gaps

ROUNDING = 1e-14  # a column that varies less than this share of its mean is constant
SAME_SIGNATURE = 1e-7
SAME = 1e-20  # a mean square difference that only rounding gives


def standardise(crew: Crew, view: int, model: Model) -> Sample:
    moments = _pooled_moments(crew, view, len(model.free), model.intercept)
    if model.absorbed and moments.finite:
        view = absorbed(crew, view, model, moments)
        moments = _pooled_moments(crew, view, len(model.free), model.intercept)
        moments = replace(
            moments, size=moments.size * max(1 - model.absorbed_rank / moments.rows, 1e-9)
        )
    sample = Sample(moments, model, np.arange(len(model.free)), crew, view).announced()
    if not moments.finite or (repeats := _find_repeats(sample)) is sample.repeats:
        return sample
    return replace(sample, repeats=repeats).announced()


def private_sample(runs: list[Run], model: Model, placement: Placement | None = None) -> Sample:
    """Return one site's rows, in their own units and on no network."""
    return standardise(
        Crew.alone(OwnRows(held(runs), placement or Placement())),
        0,
        replace(model, absorbed=(), absorbed_rank=0),
    )


def _pooled_moments(crew: Crew, view: int, width: int, centred: bool) -> Moments:
    with np.errstate(all="ignore"):  # missing cells are reported by name afterwards
        crew.guard.check_magnitudes(view, None)
        (weight, squares, rows), first = crew.net.ask("means", crew.task(view, _first_sums, width))
        mean = first / weight if centred else np.zeros(width)
        crew.guard.check_magnitudes(view, mean)
        second, third, fourth, marked = crew.net.ask("moments", crew.task(view, _sums_about, mean))
        scale = np.sqrt(np.maximum(second, 0) / weight)
        scale[scale <= ROUNDING * np.abs(mean)] = 0
        skewness = np.nan_to_num(third / weight / scale**3, posinf=0, neginf=0)
        kurtosis = np.nan_to_num(fourth / weight / scale**4, nan=1, posinf=1).clip(min=1)
        return Moments(
            weight, weight**2 / squares, rows, mean, scale, skewness, kurtosis, marked / scale
        )


@np.errstate(all="ignore")
def _first_sums(rows: OwnRows, width: int) -> list[Floats]:
    """Sum powers about the rank's first row, so that a large mean costs no digits."""
    origin, sums, totals = np.zeros(width), np.zeros((5, width)), np.zeros(4)
    rng = np.random.default_rng(rows.placement.rank)
    for run in rows.iterate_short_runs():
        weights = np.array(run.weights)
        if not totals[0]:
            first = weights.argmax()
            origin = np.append(run.y[first], run.x[run.start + first])
        if not np.isfinite(run.extras.get("offset", 0)).all():
            sums[:] = np.nan
        marks = (rng.random(len(run)) - 0.5) * (weights > 0)
        y = run.y[:, None]
        y.flags.writeable = False
        for x, start, span in ((y, 0, slice(0, 1)), (run.x, run.start, slice(1, None))):
            matrix = matrix_of(x, start, start + len(run), origin[span], np.empty(0))
            sums[:, span] += matrix.power_sums(weights, marks)
        totals += weights.sum(), weights @ weights, np.count_nonzero(weights), marks.sum()
    rows.kept["powers"] = origin, sums, totals
    return [totals[:3], sums[0] + totals[0] * origin]


@np.errstate(all="ignore")
def _sums_about(rows: OwnRows, mean: Floats) -> list[Floats]:
    """Move the sums from the rank's first row to the pooled mean."""
    origin, sums, (weight, _, _, marks) = rows.kept.pop("powers")
    gap = origin - mean if weight else np.zeros_like(mean)
    second = sums[1] + gap * (2 * sums[0] + gap * weight)
    third = sums[2] + gap * (3 * sums[1] + gap * (3 * sums[0] + gap * weight))
    fourth = sums[3] + gap * (4 * sums[2] + gap * (6 * sums[1] + gap * (4 * sums[0])))
    return [second, third, fourth + gap**4 * weight, sums[4] + gap * marks]


def _find_repeats(sample: Sample) -> Indices:
    """Find columns that are copies, up to sign and units, with no p x p matrix."""
    columns = 1 + np.flatnonzero(sample.active[1:])
    signature = np.abs(sample.moments.signature[columns]) / np.sqrt(sample.size)
    order = np.argsort(signature)
    groups = np.append(0, np.cumsum(np.diff(signature[order]) > SAME_SIGNATURE))[: len(order)]
    shared = np.bincount(groups)[groups] > 1
    suspects, groups = columns[order][shared], groups[shared]
    if not len(suspects):
        return sample.repeats
    # An unpenalised copy is the one to keep, and after that the first.
    suspects = suspects[np.lexsort((suspects, ~sample.free[suspects], groups))]
    leaders = np.searchsorted(groups, groups)
    (squares,) = sample.total("copies", _differences, suspects, leaders)
    offsets = 1 + np.abs(sample.moments.mean * sample.unit)[suspects] / 1e4
    offsets = np.maximum(offsets, offsets[leaders])  # a large mean makes that rounding larger
    same, repeats = squares.min(axis=0) < SAME * offsets**2, sample.repeats.copy()
    repeats[suspects[same]] = suspects[leaders[same]]
    return repeats


def _differences(rows: OwnRows, columns: Indices, partners: Indices) -> list[Floats]:
    """Sum the squares of each column less its partner, and of the two added."""
    squares = np.zeros((2, len(columns)))
    for tile in rows.lean_tiles(columns, None):
        squares += [squared_gaps(tile, partners, sign) for sign in (-1, 1)]
    return [squares]
