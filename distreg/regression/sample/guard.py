"""The points at which a fit is checked before it exchanges sums.

Nothing is checked here. A federated job has the subclass in `regression.disclosure.federated`.
"""

from typing import TYPE_CHECKING

from distreg.arrays import Floats
from distreg.regression.sample.loss import Loss, Point

if TYPE_CHECKING:
    from distreg.regression.sample.sample import Sample

CLIPPING_CAUSE = "the loss would clip or exclude some residuals, and sums would show their rows"
CLIPPING_REMEDIES = (
    "pass tau=inf (--tau inf), for least squares",
    "use method='sadl' with precision='site', if at least two sites are outside rank 0",
)


class Guard:
    def check_counts(self, view: int) -> None:
        """Called before any sum over a new subset of the rows."""

    def check_magnitudes(self, view: int, mean: Floats | None) -> None:
        """Called before the columns' sums, and with their `mean` before their higher moments."""

    def check_products(self, column_count: int) -> None:
        """Called before the products of `column_count` columns are summed."""

    def allows_step(self, sample: "Sample", coef: Floats, loss: Loss, since: Point) -> bool:
        """Return whether the gradient may be summed after a step from `since` to `coef`."""
        return True

    def check_information(self, sample: "Sample", point: Point) -> None:
        """Called before a step from `point`."""

    def check_scores(self, sample: "Sample", point: Point) -> None:
        """Called before the sandwich is summed at `point`."""

    def check_reciprocals(self, sample: "Sample", max_response: float) -> None:
        """Called before the reciprocals of y, and of `max_response` - y, are summed."""
