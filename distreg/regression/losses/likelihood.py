"""What the smooth losses share: they have nothing to tune."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from distreg.arrays import Floats
from distreg.regression.sample.events import count_events
from distreg.regression.sample.loss import Point
from distreg.regression.sample.units import Units
from distreg.regression.stages.selection import Selection, Solver, select

# In events. A binary response has 1 under the logistic model, and 1 - mean under Poisson's.
MIN_DISPERSION = 0.25


@dataclass(frozen=True)
class Likelihood(ABC):
    is_smooth: ClassVar[bool] = True

    @abstractmethod
    def row_terms(self, y: Floats, eta: Floats, move: Floats, out: Floats) -> None:
        """Fill in four rows: the score, the curvature, the loss, and its rise since `move`."""

    def sums(
        self, y: Floats, eta: Floats, weights: Floats, move: Floats, before: Self
    ) -> tuple[Floats, Floats]:
        terms = np.empty((4, len(y)))
        self.row_terms(y, eta, move, terms)
        scores, (curvature, value, rise) = weights * terms[0], terms[1:] @ weights
        square, cube = scores @ terms[0], scores @ terms[0] ** 2
        return scores, np.array([value, rise, square, 0, 0, cube, curvature])

    @property
    def tuning(self) -> dict[str, float]:
        return {}

    def held(self, **tuning: float) -> Self:
        return self

    def retune(self, point: Point, units: Units) -> tuple[Self, Point]:
        """Keep lambda above 0 where a binary response is separated, and so has no residuals."""
        if units.model.interior_fraction:
            return self, point
        min_square = MIN_DISPERSION * units.model.max_event_size * point.curvature
        if point.scale**2 >= min_square:
            return self, point
        return self, replace(point, curved_square=min_square, sandwich_square=min_square)

    def for_share(self, share: float) -> Self:
        return self

    def for_site(self, units: Units) -> Self:
        return self

    def informative_rows(self, point: Point, units: Units) -> float:
        return min(units.size, count_events(point, units, int(np.count_nonzero(point.coef))))

    def has_own_curvature(self, point: Point, units: Units) -> bool:
        return True


@dataclass(frozen=True)
class NoTuning:
    loss: Any

    def select(self, solver: Solver) -> Selection:
        return select(solver, self.loss)

    def recentre(self, selection: Selection) -> None:
        return None
