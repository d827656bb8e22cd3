"""The surrogate of the paper's section 3.1: a centre's loss, shifted to the pooled gradient.

The minimisers of several centres are averaged. The paper's surrogate is unbounded when a centre
has few rows or is unlike the other sites, so this one has a proximal term.
"""

import math
from dataclasses import dataclass

import numpy as np

from distreg.arrays import Floats
from distreg.regression.methods.local_sites import LocalSites, held_here
from distreg.regression.sample.gram import PartialGram
from distreg.regression.sample.loss import Point
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.runs import Run, at_site, joined
from distreg.regression.sample.sample import Sample
from distreg.regression.stages.quadratic import QuadraticSurrogate
from distreg.solvers.local_problem import LocalProblem, solve

# A centre lends only its curvature, which this many rows give well; more would leave the other
# ranks waiting.
ENOUGH_ROWS = 10_000
ENOUGH_ROWS_PER_COLUMN = 20
MOST_BENDS = 30
# A centre that has not led to the optimum in this many rounds is too unlike the rest, as with one
# huge x. The pooled Gram matrix of the working set then takes over.
PATIENCE = 100


@dataclass(frozen=True)
class Centre:
    sample: Sample  # in its own units, on no network
    run: Run
    weight: float  # its site's share of all rows


def find_centres(rows: OwnRows, sites: LocalSites) -> None:
    units, found = rows.units, []
    enough = max(ENOUGH_ROWS, ENOUGH_ROWS_PER_COLUMN * units.width)
    for code, site in held_here(rows, sites):
        stride = math.ceil(site.rows / enough / 2)
        runs = at_site(rows.runs, code, stride)
        runs = [joined(runs)] if runs else []
        sample = site.sample(rows, units.model, runs, units.intercept)
        found.append(Centre(sample, runs[0], stride * sample.moments.weight / units.moments.weight))
    rows.kept["centres"] = found


def centres(rows: OwnRows) -> list[Centre]:
    return rows.kept["centres"]


class CentreSurrogate:
    def __init__(self, sample: Sample, centre_rows: float) -> None:
        self.sample, self.rounds = sample, 0
        self.pooled = QuadraticSurrogate(sample, PartialGram(sample))
        self.first_damping = min(1.0, 4 * math.log(sample.width) / centre_rows)
        sample.crew.instruct(sample.view, _forget_bends)

    def with_final_noise(self, point: Point) -> Point:
        return point

    def learn(self, point: Point, trial: Point, promised: float) -> bool:
        """After a step that overshot, add the missing curvature along the gradient's change.

        A centre is often flat in a few directions only. To damp every direction for their sake
        would take many times the rounds.
        """
        step, change = trial.coef - point.coef, trial.gradient - point.gradient
        bend, by_loss = step @ change, 2 * (trial.rise - point.gradient @ step)
        quadratic = abs(bend - by_loss) < 0.2 * bend
        if self.rounds > PATIENCE or not quadratic or bend < 1.2 * promised:
            return False
        missing = change * math.sqrt(bend - max(promised, 0)) / bend
        self.sample.crew.instruct(self.sample.view, _add_bend, missing)
        return True

    def minimise(self, point: Point, penalty: Floats, damping: float, enough: float) -> Floats:
        self.rounds += 1
        if self.rounds > PATIENCE:
            return self.pooled.minimise(point, penalty, damping, enough)
        rough = point.compute_kkt_residuals(penalty).max() / 100
        problem = point, penalty, damping, max(enough, rough)
        total, weight = self.sample.total("centres' steps", _minimisers, *problem)
        return total / weight


def _forget_bends(rows: OwnRows) -> None:
    rows.kept["bends"] = np.empty((0, rows.units.width))


def _add_bend(rows: OwnRows, bend: Floats) -> None:
    rows.kept["bends"] = np.vstack([bend, rows.kept["bends"][: MOST_BENDS - 1]])


def _minimisers(
    rows: OwnRows, point: Point, penalty: Floats, damping: float, enough: float
) -> list[Floats | float]:
    total = np.zeros(len(penalty))
    for centre in centres(rows):
        problem = _problem(rows, centre, point, penalty, damping)
        total += centre.weight * solve(
            problem, point.gradient, absolute=enough, unit=point.gradient_unit
        )
    return [total, sum(centre.weight for centre in centres(rows))]


def _problem(
    rows: OwnRows, centre: Centre, point: Point, penalty: Floats, damping: float
) -> LocalProblem:
    batch, own = rows.batch(centre.run), centre.sample
    weights, loss = (
        batch.weights / batch.weights.sum(),
        point.loss.for_share(own.size / rows.units.size),
    )
    if rows.placement.policy.federated:  # the minimiser would show rows that the centre clips
        loss = point.loss
    scores = weights * loss.score(batch.y, batch.eta(point.coef))
    shift = point.gradient + batch.matrix.correlate(scores)
    # A column that hardly varies at the centre gets its curvature from the proximal term.
    variance = np.append(1, (own.moments.scale * rows.units.unit)[1:] ** 2)
    proximal = (damping + np.maximum(1 - 4 * variance, 0)) * point.gradient_unit
    bends, offset = rows.kept["bends"], batch.extras.get("offset", 0.0)
    return LocalProblem(
        batch.matrix, batch.y, weights, loss, penalty, point.coef, shift, proximal, bends, offset
    )
