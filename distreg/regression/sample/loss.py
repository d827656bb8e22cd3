"""What the stages ask of a loss, and its pooled value at some coefficients."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from distreg.arrays import Floats
from distreg.regression.sample.units import Units
from distreg.solvers.gram_lasso import kkt_residuals
from distreg.solvers.local_problem import RowLoss

SETTLED = 1e-5  # a tuning value is left alone once its rule would move it by less than this share


class Loss(RowLoss, Protocol):
    """A loss of the response `y` and the linear predictor `eta`, with its tuning values."""

    @property
    def is_smooth(self) -> bool:
        """Whether it is a likelihood, whose curvature is the variance of the response."""

    @property
    def max_response(self) -> float:
        """The upper end of the response's range."""

    def link(self, mean: float) -> float:
        """Return the eta at which the response has this mean."""

    def compute_deviance(self, y: Floats, eta: Floats) -> Floats:
        """Return twice each row's loss, less the least that any `eta` gives it."""

    def informative_rows(self, point: "Point", units: Units) -> float:
        """The rows that bear on the Hessian: for rare events, about their number."""

    def with_leverage(self, y: Floats, leverage: Floats) -> tuple[Floats, Floats]:
        """Return responses and factors on the weights that take the first-order bias away."""

    def sums(
        self, y: Floats, eta: Floats, weights: Floats, move: Floats, before: Self
    ) -> tuple[Floats, Floats]:
        """Return the weighted scores, and the sums that follow the gradient in a `Point`.

        `move` is the last change in eta, and `before` the loss under which it was made.
        """

    @property
    def tuning(self) -> dict[str, float]:
        """The tuning values, by their public names."""

    def held(self, **tuning: float) -> Self:
        """Return the loss held at its present tuning values, or at those given."""

    def retune(self, point: "Point", units: Units) -> tuple[Self, "Point"]:
        """Follow the residuals. Also return the point with the noise that the new loss will see."""

    def for_share(self, share: float) -> Self:
        """Return the loss that suits the given share of the rows."""

    def for_site(self, units: Units) -> Self:
        """Return the loss with which one site would begin a fit of its own."""

    def has_own_curvature(self, point: "Point", units: Units) -> bool:
        """Whether the Hessian is far from any multiple of the Gram matrix."""


@dataclass(frozen=True)
class Point:
    """The pooled loss at some coefficients. A row is flat where the loss has no curvature."""

    coef: Floats
    loss: Loss
    gradient: Floats
    value: float
    rise: float  # in value since the previous point, under that point's loss
    curved_square: float  # the two parts of the scores' mean square
    flat_square: float
    flat_share: float
    cube: float  # the scores' mean cube
    mean_curvature: float
    sandwich_square: float  # the sample size times the variance of the intercept's gradient
    is_corrected: bool = False  # whether the gradient is that of rows with their bias taken away

    @property
    def scale(self) -> float:
        """The root mean square of the scores.

        Weights that are trials or exposures make the heavy rows precise, which only
        `sandwich_square` shows.
        """
        square = self.curved_square + self.flat_square
        return math.sqrt(min(square, self.sandwich_square) if self.loss.is_smooth else square)

    @property
    def gradient_unit(self) -> float:
        """The gradient's unit over the coefficients'. A likelihood's follows the unit of y."""
        return self.curvature if self.loss.is_smooth else 1.0

    @cached_property
    def rounding(self) -> float:
        """The least noise that the rounding of the fitted values lets one see."""
        return 1e-11 * self.gradient_unit * float(np.abs(self.coef).sum()) + 1e-140

    @property
    def noise(self) -> float:
        return max(self.scale, self.rounding)

    @property
    def dispersion(self) -> float:
        """The scores' variance over that which a likelihood gives them."""
        return self.noise**2 / self.curvature

    @property
    def skewness(self) -> float:
        deviation = max(math.sqrt(self.curved_square + self.flat_square), self.rounding)
        return self.cube / deviation**3 if deviation > 1e-100 else 0.0

    @property
    def curvature(self) -> float:
        """The Hessian over the Gram matrix, whose rows' weights have mean 1."""
        return max(self.mean_curvature, 1e-100 if self.loss.is_smooth else 1e-12)

    def compute_kkt_residuals(self, penalty: Floats) -> Floats:
        return kkt_residuals(self.gradient, self.gradient_unit * self.coef, penalty)

    def tolerance(self, units: Units, share: float) -> float:
        """A KKT residual that is the given share of a standard error, or else rounding error."""
        std_error = self.scale / math.sqrt(units.size)
        if not units.model.interior_fraction:
            # The scores of a separated binary response vanish with the gradient, at no minimum.
            std_error = max(std_error, units.model.max_event_size / units.size)
        return max(share * std_error, self.rounding / 1000)

    def settle(self, current: float, target: float) -> float:
        """Keep a tuning value that its rule would hardly move, or move only by rounding error."""
        slack = SETTLED + 1e-3 * self.rounding / self.noise
        return current if abs(target - current) <= slack * target else target
