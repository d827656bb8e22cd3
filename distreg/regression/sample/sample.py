"""The rows of all sites, as the root sees them: through sums."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from distreg.arrays import Floats
from distreg.regression.sample.crew import Crew
from distreg.regression.sample.guard import CLIPPING_CAUSE, CLIPPING_REMEDIES
from distreg.regression.sample.loss import Loss, Point
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.units import Units

POINT_SUMS = 8


@dataclass(frozen=True)
class Sample(Units):
    crew: Crew
    view: int

    def total(
        self, name: str, of: Callable[..., Sequence[ArrayLike]], *arguments: Any
    ) -> list[Floats]:
        """One exchange: add up, over the ranks, the arrays of `of(own_rows, *arguments)`."""
        return self.crew.net.ask(name, self.crew.task(self.view, of, *arguments))

    def collect(
        self, name: str, of: Callable[..., Any], *arguments: Any, combine: Any = None
    ) -> Any:
        """One exchange, for what is not a sum: the ranks' values, or those combined in pairs."""
        return self.crew.net.collect(name, self.crew.task(self.view, of, *arguments), combine)

    def share_out(self, name: str, count: int, work: Callable[[slice], Any]) -> list[Any]:
        """Give each rank a run of `count` tasks that need no rows; return the outcomes in order."""
        return self.collect(name, _own_share, self.crew.net.size, count, work)

    def subset(
        self, make: Callable[..., OwnRows], *arguments: Any, weight: float, size: float
    ) -> "Sample":
        """Return some of the rows, in the same units."""
        view = self.crew.new_view(self.view, make, *arguments)
        moments = replace(self.moments, weight=weight, size=size)
        return replace(self, view=view, moments=moments).announced()

    def announced(self) -> "Sample":
        """Let the ranks know the units."""
        self.crew.instruct(self.view, OwnRows.set_units, self.units())
        return self

    def at_mean(self, loss: Loss) -> Point:
        """The point with no slopes, where a fit starts."""
        coef = np.zeros(self.width)
        if self.intercept:
            coef[0] = loss.link(self.moments.mean[0] - self.origin)
        if self.intercept and self.model.has_offset:
            coef[0] -= self.total("mean offset", _offset_sum)[0]
        return self.evaluate(coef, loss)

    def evaluate(self, coef: Floats, loss: Loss, since: Point | None = None) -> Point:
        """One round: every site's gradient and loss at `coef`, summed."""
        earlier = (coef - since.coef, since.loss) if since else ()
        if since and not self.crew.guard.allows_step(self, coef, loss, since):
            # The loss has risen, which is all that the solver needs to know of this step.
            return replace(since, coef=coef, loss=loss, value=np.inf, rise=np.inf)
        gradient, sums = self.total("gradient", sum_unclipped_gradient, coef, loss, *earlier)
        point = Point(coef, loss, gradient, *sums.tolist())
        self.crew.guard.check_information(self, point)
        return point


def sum_unclipped_gradient(rows: OwnRows, coef: Floats, loss: Loss, *earlier: Any) -> list[Floats]:
    """In a federated job a rank sends no clipped score: X'y less the gradient would be its row."""
    gradient, sums = gradient_sums(rows, coef, loss, *earlier)
    if (
        rows.placement.policy.exchange_min_count > 1
        and Point(coef, loss, gradient, *sums).flat_share
    ):
        raise rows.placement.policy.make_refusal(CLIPPING_CAUSE, *CLIPPING_REMEDIES)
    return [gradient, sums]


def gradient_sums(
    rows: OwnRows, coef: Floats, loss: Loss, step: Floats | None = None, before: Loss | None = None
) -> list[Floats]:
    gradient, sums = np.zeros(len(coef)), np.zeros(POINT_SUMS)
    for batch in rows.batches():
        eta = batch.eta(coef)
        move = np.zeros(len(eta)) if step is None else batch.matrix.times(step)
        scores, totals = loss.sums(batch.y, eta, batch.weights, move, before or loss)
        gradient -= batch.matrix.correlate(scores)
        sums[:-1] += totals
        sums[-1] += rows.units.size * (scores @ scores)
    return [gradient, sums]


def _offset_sum(rows: OwnRows) -> list[float]:
    return [sum(float(batch.weights @ batch.extras["offset"]) for batch in rows.batches())]


def _own_share(rows: OwnRows, ranks: int, count: int, work: Callable[[slice], Any]) -> Any:
    rank = rows.placement.rank
    return work(slice(count * rank // ranks, count * (rank + 1) // ranks))
