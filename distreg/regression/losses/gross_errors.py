"""Finding gross errors in the response, such as a code of -999, and setting their rows aside.

No tau can both pass a skewed tail and stop them. They are judged on the residuals of a fit that
they cannot drag. Far rows are signal, and stay, if they are the events of a mostly constant
response or if their incidence follows the predictors.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from distreg.arrays import Floats, Mask
from distreg.regression.losses.huber import Huber
from distreg.regression.losses.tails import CLIPPING_DEVIATIONS, Fit, Tails, residuals_of
from distreg.regression.losses.ties import majority
from distreg.regression.sample.guard import CLIPPING_CAUSE, CLIPPING_REMEDIES
from distreg.regression.sample.own_rows import Batch, OwnRows
from distreg.regression.sample.runs import Run
from distreg.regression.sample.sample import Sample
from distreg.regression.sample.standardise import standardise
from distreg.regression.stages.descent import descend
from distreg.regression.stages.selection import Selection
from distreg.solvers.matrix.tiles import clipped, column_squares

# A p-value and a distance in deviations. The first pair starts a search on residuals that the
# errors may have blurred, and the second sets rows aside; a normal error passes 6 once in 5e8.
SUSPICIOUS, GROSS = (0.02, 4.0), (0.002, 6.0)
MORE = 0.1, 4.0  # once some are proven, and they are not all one code
MOST_ROBUST_FITS, ROBUST_ROUNDS, ROBUST_ACCURACY = 6, 30, 0.3
LEAST_TO_DESCRIBE = 5  # rows; sums over fewer would prove nothing
FOLLOWS_X = 0.01  # the level of that test, over all columns
PLAIN_KURTOSIS = 7  # a tenth of the rows, far out, give 8
FEW_ROWS = 5
SMALL_SAMPLE = 100  # rows, among which one row can have a high leverage with no extreme column
REACH = 2.0  # columns are clipped here for it, so that one outlying x cannot decide


@dataclass(frozen=True)
class Cut:
    """Rows whose residual at `coef` is outside `(low, high)`."""

    coef: Fit
    low: float
    high: float
    rows: int
    harm: float
    is_code: bool = False  # whether they all have one response

    def holds(self, batch: Batch) -> Mask:
        residuals = residuals_of(batch, self.coef)
        return ((residuals <= self.low) | (residuals >= self.high)) & (batch.weights > 0)


def find_gross_errors(first: Selection, tails: Tails, proven: bool) -> Cut | None:
    """Return the outermost gross errors, given an ordinary fit and its residuals' counts."""
    sample, support = first.solver.sample, first.support.columns
    # Where the response has outliers of its own, a fit may spend a rare level or an odd x on each.
    has_outliers = sample.moments.kurtosis[0] > PLAIN_KURTOSIS
    spent = (sample.rough_df() < FEW_ROWS) & ~sample.free & has_outliers
    # The other columns stay in, since a small tau would overlook the effect of a small level.
    trusted = sample.mask(support) & ~spent if len(support) < sample.size / 4 else sample.free
    proof = MORE if proven else GROSS
    cut = None
    if proven or _look_wrong(tails):
        cut = _search(sample, _robust_fits(first, tails, trusted), proof)
    # A fit that has absorbed an error leaves no sign of it, but the response still shows it.
    if not cut and (spent[first.candidates].any() or (has_outliers and sample.size < SMALL_SAMPLE)):
        centre = sample.from_units(np.append(sample.moments.mean[0], np.zeros(sample.width - 1)))
        tails = Tails.of(sample, centre, sample.moments.scale[0])
        if _look_wrong(tails):
            trusted = sample.free if sample.size < SMALL_SAMPLE else trusted
            cut = _search(sample, _robust_fits(first, tails, trusted, centre), proof)
    return cut and _unless_signal(cut, sample, tails.rows)


def _search(
    sample: Sample, fits: Iterator[tuple[Floats, Tails]], proof: tuple[float, float]
) -> Cut | None:
    """Return the first cut that the residuals of `fits` prove."""
    value, share = majority(sample)
    if share > 0.5:  # then this is the robust fit, and only the other rows have residuals
        return _cut(value, Tails.of(sample, value, sample.moments.scale[0]), proof)
    return next(filter(None, (_cut(*fit, proof) for fit in fits)), None)


def _unless_signal(cut: Cut, sample: Sample, all_rows: float) -> Cut | None:
    if sample.crew.policy.exchange_min_count > 1:
        raise sample.crew.policy.make_refusal(CLIPPING_CAUSE, *CLIPPING_REMEDIES)
    if (rows := cut.rows) < LEAST_TO_DESCRIBE:
        return cut
    (_, total, squares), far, every = sample.total("far rows", _describe, cut)
    if squares * rows - total**2 <= 1e-12 * total**2:
        return replace(cut, is_code=True)

    def follows_x(far: Floats, rows: int) -> bool:
        p_value = 2 * sample.slopes * _incidence_bound(far, every / all_rows, rows)
        return p_value * max(cut.harm, 1) < FOLLOWS_X

    if not follows_x(far, rows):
        return cut
    # A slip of units sends a row to the side of its response, which follows x. Both sides do not.
    mirrored = replace(cut, low=-cut.high, high=-cut.low)
    if math.isfinite(cut.high - cut.low):
        return None
    (others, _, _), more, _ = sample.total("far rows", _describe, mirrored)
    if follows_x(far + more, rows + round(others)):
        return None
    reach = min(cut.high, -cut.low)
    return replace(cut, low=-reach, high=reach, rows=cut.rows + round(others))


def are_explained(cut: Cut, sample: Sample, coef: Floats) -> bool:
    """Whether the other rows' fit predicts the far ones after all, as with outlying x."""
    if isinstance(cut.coef, float):
        return False
    # Squares alone: the gradient at the other rows' fit would be the far rows' own.
    before, after = sample.total("far rows", _mean_squares, [cut.coef, coef])[0]
    return after < before / 4


def without(sample: Sample, cut: Cut) -> Sample:
    """Return the other rows, in units of their own."""
    view = sample.crew.new_view(sample.view, _rows_outside, cut)
    return standardise(sample.crew, view, sample.model)


def _look_wrong(tails: Tails) -> bool:
    return tails.reaches(SUSPICIOUS[1]) and any(
        tails.far_rows(side, *SUSPICIOUS) for side in tails.counts
    )


def _robust_fits(
    first: Selection, tails: Tails, trusted: Mask, restart: Floats | None = None
) -> Iterator[tuple[Floats, Tails]]:
    """Give Huber fits with ever smaller taus, while the bulk of the residuals keeps shrinking.

    From coefficients `restart`, lambda follows tau and not the residuals. Where most rows are
    fitted closely, it would otherwise fall until one row could earn a term of its own.
    """
    solver, point = first.solver, first.lasso.point
    coef = point.coef if restart is None else restart
    sample, surrogate = (
        replace(solver.sample, model=replace(solver.sample.model, free=trusted)),
        solver.surrogate(),
    )
    for _ in range(MOST_ROBUST_FITS):
        loss = Huber(max(CLIPPING_DEVIATIONS * tails.deviation, point.rounding))
        start = sample.evaluate(coef, loss)
        lam = None if restart is None else sample.chance_correlation * tails.deviation
        point = descend(
            sample, surrogate, start, loss, lam, rounds=ROBUST_ROUNDS, accuracy=ROBUST_ACCURACY
        ).point
        coef, before, tails = point.coef, tails, Tails.of(sample, point.coef, tails.deviation)
        yield coef, tails
        if tails.deviation > 0.75 * before.deviation:
            return


def _cut(coef: Fit, tails: Tails, proof: tuple[float, float]) -> Cut | None:
    sides = [tails.far_rows(counts, *proof) for counts in tails.counts]
    harm = max((side.harm for side in sides if side), default=0)
    # The other side waits for a better fit: errors can push their neighbours out that way.
    sides = [side if side and side.harm == harm else None for side in sides]
    low, high = (side.beyond if side else math.inf for side in sides)
    rows = sum(side.rows for side in sides if side)
    return Cut(coef, -low, high, rows, harm) if rows else None


def _incidence_bound(far: Floats, moments: Floats, rows: int) -> float:
    """Bennett's bound on the chance that random rows stray so far in their likeliest column."""
    mean, square = moments
    variance, reach = rows * (square - mean**2).clip(min=1e-12), REACH + np.abs(mean)
    excess = reach * np.abs(far - rows * mean) / variance
    return math.exp(-np.max(variance / reach**2 * ((1 + excess) * np.log1p(excess) - excess)))


def _describe(rows: OwnRows, cut: Cut) -> list[Floats]:
    """Count the far rows, and sum their responses and clipped columns, and all rows' columns."""
    response, far, every = np.zeros(3), np.zeros(rows.units.width), np.zeros((2, rows.units.width))
    for batch in rows.batches():
        held = cut.holds(batch)
        tile = clipped(batch.matrix.lean_tile(np.sign(batch.weights)), REACH)
        response += [np.sum(batch.response[held] ** power) for power in range(3)]
        far += held @ tile
        every += np.ones(len(held)) @ tile, column_squares(tile)
    return [response, far, every]


def _mean_squares(rows: OwnRows, coefs: list[Floats]) -> list[Floats]:
    squares = np.zeros(len(coefs))
    for batch in rows.batches():
        squares += [batch.weights @ residuals_of(batch, coef) ** 2 for coef in coefs]
    return [squares]


def _rows_outside(rows: OwnRows, cut: Cut) -> OwnRows:
    far = [np.flatnonzero(cut.holds(rows.batch(run))) for run in rows.runs()]

    def runs() -> Iterator[Run]:
        for run, places in zip((rows.as_given or rows.runs)(), far, strict=True):
            weights, y = np.array(run.weights), run.y.copy()
            weights[places] = y[places] = 0
            yield replace(run, weights=weights, y=y)

    return rows.with_runs(runs)
