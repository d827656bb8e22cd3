"""Standard units: column 0 is the constant, and the others are centred and have unit variance.

Coefficients stay in the units of y, which is only shifted.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from distreg.arrays import Floats, Indices, Mask
from distreg.solvers.row_matrix import RowMatrix, diagonal_with

AMPLE_DF = 100  # Student's interval is then within about 1% of the normal one
SLIGHT_SKEW = 0.005  # the squared skewness of a count of 200 events


@dataclass(frozen=True)
class Moments:
    """The response comes first in each vector, then the slopes' columns."""

    weight: float
    size: float  # the number of equally weighted rows that would be as informative
    rows: float  # that have any weight
    mean: Floats  # zero when the model has no intercept
    scale: Floats  # zero for a constant column
    skewness: Floats
    kurtosis: Floats
    signature: Floats  # a random combination of rows, equal for columns that repeat each other

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.scale).all())


@dataclass(frozen=True)
class Model:
    intercept: bool
    free: Mask  # the unpenalised columns
    is_linear: bool = True  # whether a shift of y is one of the intercept
    has_offset: bool = False
    absorbed: tuple[str, ...] = ()  # the roles of such factors
    absorbed_rank: int = 0  # the degrees of freedom that they spend, which `size` leaves out
    clustered: bool = False  # whether rows depend on others of their cluster
    # The rest is for likelihoods. See `constant_levels` and `events`.
    level_terms: tuple[Indices, ...] = ()  # of each absorbed factor, and of the site effects
    max_event_size: float = math.inf
    interior_fraction: float = 1.0  # of the rows whose residuals show the dispersion


@dataclass(frozen=True)
class Units:
    """What the ranks know of the pooled columns."""

    moments: Moments
    model: Model
    repeats: Indices  # for each column, the earlier one that it copies, or else itself

    def units(self) -> "Units":
        """Return these fields alone, in a form that can be sent."""
        return Units(*(getattr(self, field.name) for field in fields(Units)))

    @property
    def intercept(self) -> bool:
        return self.model.intercept

    @property
    def free(self) -> Mask:
        return self.model.free

    @property
    def absorbed_rank(self) -> int:
        return self.model.absorbed_rank

    @property
    def size(self) -> float:
        return self.moments.size

    @property
    def width(self) -> int:
        return len(self.free)

    @cached_property
    def unit(self) -> Floats:
        """What turns a standard coefficient into one in the data's units; 0 if constant."""
        scale = np.append(float(self.intercept), self.moments.scale[1:])
        return np.divide(1, scale, out=np.zeros(self.width), where=scale > 0)

    @cached_property
    def active(self) -> Mask:
        """The columns that vary, and are not copies of others."""
        return (self.unit > 0) & (self.repeats == np.arange(self.width))

    @cached_property
    def level_mask(self) -> Mask:
        """The terms in `model.level_terms`, with the intercept if there are any."""
        terms = self.model.level_terms
        return self.mask(np.concatenate([[0], *terms])) if terms else np.zeros(self.width, bool)

    @cached_property
    def slopes(self) -> int:
        """The number of active slopes, and at least 1."""
        return max(1, int(self.active[1:].sum()))

    @cached_property
    def chance_correlation(self) -> float:
        """The largest that chance gives between a residual and any column: sqrt(2 log p / N)."""
        return math.sqrt(2 * math.log(self.slopes + 1) / self.size)

    @cached_property
    def origin(self) -> float:
        """Where y is measured from. A mean that one outlier has made would only cost digits."""
        mean = float(self.moments.mean[0])
        return mean if self.model.is_linear and abs(mean) > self.moments.scale[0] else 0.0

    @cached_property
    def copies(self) -> Indices:
        return np.flatnonzero(self.repeats != np.arange(self.width))

    def copies_hide_intercept(self) -> bool:
        """Whether a copy has an offset, as the complement of an indicator does."""
        copies, originals = self.copies, self.repeats[self.copies]
        signs = np.sign(self.moments.signature[copies] * self.moments.signature[originals])
        centres = self.moments.mean * self.unit
        return bool(len(copies)) and not np.allclose(centres[copies], signs * centres[originals])

    def rough_df(self) -> Floats:
        """The rows that a term's variance rests on, if its influence has its own column's tails."""
        return self.size / np.append(3, self.moments.kurtosis[1:])

    def rests_on_few_rows(self) -> Mask:
        """Terms whose estimate may be far from normal: by their own tails, or with y's skew."""
        skew = np.append(1, self.moments.skewness[1:]) * self.moments.skewness[0]
        return self.active & ((self.rough_df() < AMPLE_DF) | (skew**2 > SLIGHT_SKEW * self.size))

    def mask(self, columns: Indices) -> Mask:
        chosen = np.zeros(self.width, dtype=bool)
        chosen[columns] = True
        return chosen

    def penalty(self, lam: float) -> Floats:
        return np.where(self.active, lam * ~self.free, np.inf)

    def to_units(self, coef: Floats) -> Floats:
        mean, out = self.moments.mean, coef * self.unit
        out[..., 0] += self.origin - out[..., 1:] @ mean[1:]
        return out

    def from_units(self, coef: Floats) -> Floats:
        mean, out = self.moments.mean, coef * self.moments.scale
        out[0] = coef[0] - self.origin + mean[1:] @ coef[1:]
        return out * self.active

    def unit_map(self) -> RowMatrix:
        """The matrix form of `to_units`."""
        intercept = -self.moments.mean * self.unit * self.active
        intercept[0] = 1
        return diagonal_with(self.unit, np.array([0]), intercept[None])
