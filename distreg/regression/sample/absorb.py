"""A sample with its absorbed effects taken out of the response and of every column.

By Frisch, Waugh and Lovell's theorem the slopes are then those of the fit with dummies. The effects
have mean zero, so the intercept stays the level of all rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from distreg.arrays import Floats, Mask
from distreg.regression.sample.crew import Crew
from distreg.regression.sample.effects import Levels, System, regress
from distreg.regression.sample.loss import Loss, Point
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.runs import KEPT_CELLS, Run
from distreg.regression.sample.sample import Sample
from distreg.regression.sample.units import Model, Moments

EXPLAINED = 1e-12  # a column with less of its variance left is constant within the levels
SETTLED = 0.01  # of a standard error


@dataclass
class Effects:
    """A rank's effects on y and on each column, and its rows without them."""

    system: System
    values: Floats
    mean: Floats
    varies: Mask
    overlap: float  # the constant's part in the leverages, which would be counted again
    _held: list[Run] | None = None

    def runs(self) -> Iterator[Run]:
        if self._held is not None:
            yield from self._held
            return
        found, cells = [], 0
        for run in _shortened(self.system.runs()):
            found.append(self._without_effects(run))
            yield found[-1]
            if (cells := cells + run.x.shape[1] * len(run)) > KEPT_CELLS:
                found.clear()
        self._held = found if cells <= KEPT_CELLS else None

    def shift_response(self, change: Floats) -> None:
        self.values[:, 0] += change
        self._held = None

    def _without_effects(self, run: Run) -> Run:
        indicators = self.system.levels.indicators(run)
        effects = indicators @ self.values
        x = np.subtract(run.x[run.start : run.start + len(run)], effects[:, 1:], order="F")
        x[:, ~self.varies[1:]] = self.mean[1:][~self.varies[1:]]
        x.flags.writeable = False
        # Exact for one factor, and for several nearly so.
        shares = indicators @ self.system.inverse[:, 0] - self.overlap
        leverage = run.weights * shares
        extras = {**run.extras, "response": run.y, "leverage": leverage}
        y = run.y - effects[:, 0] if self.varies[0] else np.full(len(run), self.mean[0])
        return Run(x, 0, y, run.weights, run.site, extras)


def absorbed(crew: Crew, view: int, model: Model, moments: Moments) -> int:
    """Return a view of the rows with the effects taken out, given their moments as they are."""
    crew.instruct(view, _begin, model.absorbed)
    squares = moments.weight * moments.scale**2
    explained = regress(crew, view, partial(_centred, moments.mean), squares)
    overlap = (len(model.absorbed) - (not model.intercept)) / moments.weight
    varies = squares - explained > EXPLAINED * squares
    return crew.new_view(view, _without_effects, moments.mean, varies, overlap)


def follow_scores(sample: Sample, point: Point) -> bool:
    """Move the effects towards those of the loss, which clips; return whether they have moved.

    A least-squares step on the scores never overshoots, as the loss's curvature is at most 1.
    """
    squares = np.array([sample.moments.weight * point.noise**2])
    (change,) = regress(sample.crew, sample.view, partial(_scores, point.coef, point.loss), squares)
    if moved := bool(change > SETTLED**2 * squares[0] / sample.size):
        sample.crew.instruct(sample.view, _shift_response)
    return moved


def effects_by_label(sample: Sample, coefs: Floats) -> dict[str, dict[str, Floats]]:
    """Return each level's effect under each row of `coefs`, but for levels that few rows hold."""
    ranks = sample.collect("absorbed effects", _own_effects, coefs)
    return {
        role: dict(sorted(item for rank in ranks for item in rank[role].items()))
        for role in sample.model.absorbed
    }


def count_withheld_rows(sample: Sample) -> Floats:
    """Return, for each absorbed factor, the rows at the levels that `effects_by_label` omits."""
    return sample.total("withheld rows", _count_withheld_rows)[0]


def _shortened(runs: Iterator[Run]) -> Iterator[Run]:
    return (short for run in runs for short in run.cut(KEPT_CELLS // max(1, run.x.shape[1]) + 1))


def _begin(rows: OwnRows, roles: tuple[str, ...]) -> None:
    levels = Levels({role: rows.placement.groups[role] for role in roles})
    rows.kept["system"] = System(levels, rows.runs)


def _centred(mean: Floats, rows: OwnRows) -> Iterator[tuple[Run, Floats]]:
    for run in _shortened(rows.runs()):
        values = np.empty((len(run), len(mean)))
        values[:, 0], values[:, 1:] = run.y, run.x[run.start : run.start + len(run)]
        yield run, np.subtract(values, mean, out=values)


def _scores(coef: Floats, loss: Loss, rows: OwnRows) -> Iterator[tuple[Run, Floats]]:
    for run in rows.runs():
        batch = rows.batch(run)
        yield run, loss.score(batch.y, batch.eta(coef))[:, None]


def _without_effects(rows: OwnRows, mean: Floats, varies: Mask, overlap: float) -> OwnRows:
    system = rows.kept["system"]
    effects = Effects(system, system.solution, mean, varies, overlap)
    found = rows.with_runs(effects.runs)
    found.kept |= {"system": system, "effects": effects}
    found.as_given = lambda: _shortened(system.runs())
    return found


def _shift_response(rows: OwnRows) -> None:
    rows.kept["effects"].shift_response(rows.kept["system"].solution[:, 0])
    rows.set_units(rows.units)


def _own_effects(rows: OwnRows, coefs: Floats) -> dict[str, dict[str, Floats]]:
    effects: Effects = rows.kept["effects"]
    levels, found = effects.system.levels, {}
    values = effects.values[:, :1] - effects.values[:, 1:] @ coefs[:, 1:].T
    shown = levels.first & (effects.system.totals[:, 1] >= rows.placement.policy.min_count)
    for (role, groups), start in zip(levels.factors.items(), levels.starts, strict=False):
        codes = np.flatnonzero(shown[start : start + len(groups.labels)])
        found[role] = dict(
            zip((groups.labels[code] for code in codes), values[start + codes], strict=True)
        )
    return found


def _count_withheld_rows(rows: OwnRows) -> list[Floats]:
    system: System = rows.kept["effects"].system
    counts = system.totals[:, 1] * system.levels.first
    counts[counts >= rows.placement.policy.min_count] = 0
    return [np.array([part.sum() for part in np.split(counts, system.levels.starts[1:-1])])]
