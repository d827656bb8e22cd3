"""Method `global`, the paper's benchmark: the answer of the pooled rows, from their Gram matrix.

The other methods change parts of it.
"""

from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from distreg.arrays import Indices
from distreg.data import Sites
from distreg.errors import InputError
from distreg.regression.inference.estimates import Estimates, in_data_units
from distreg.regression.inference.wanted import Wanted
from distreg.regression.methods.local_sites import LocalSites
from distreg.regression.sample.crew import Crew
from distreg.regression.sample.design import Design
from distreg.regression.sample.gram import Gram, PartialGram, WholeGram, pooled_gram
from distreg.regression.sample.loss import Loss, Point
from distreg.regression.sample.own_rows import RowWeights
from distreg.regression.sample.sample import Sample
from distreg.regression.sample.units import Model
from distreg.regression.settings import Settings
from distreg.regression.stages import precision
from distreg.regression.stages.debias import Debiased
from distreg.regression.stages.descent import Surrogate, descend
from distreg.regression.stages.precision import Precision
from distreg.regression.stages.quadratic import QuadraticSurrogate
from distreg.regression.stages.selection import Solver
from distreg.regression.stages.support import Support


class Stages(Protocol):
    @property
    def loss(self) -> Loss: ...

    def __call__(self, solver: Solver, share: float) -> Debiased:
        """Run stages 1 and 2 on a solver's sample, which has the given share of the rows."""


class Method:
    name: ClassVar[str] = "global"
    needs_whole_sites: ClassVar[bool] = False
    keeps_covariance: ClassVar[bool] = True  # of all terms, unasked
    refused_precision: ClassVar[str | None] = "site"
    collinear_where: ClassVar[str] = ""  # for the warning on such terms

    def __init__(self, settings: Settings) -> None:
        if settings.precision == self.refused_precision:
            raise InputError(f"Method {self.name!r} cannot use precision={settings.precision!r}.")
        self.settings = settings
        self.centre: str | None = None
        self.sites: LocalSites = {}  # those that fit their own rows

    def prepare(self, sites: Sites, design: Design) -> None:
        """Refuse sites that do not suit the method, and choose those that work alone."""

    def select_view(self, crew: Crew, model: Model, stages: Stages, targets: Indices) -> int:
        """Return the view of the rows whose sums a federated job may exchange."""
        return 0

    def estimate(
        self, sample: Sample, stages: Stages, targets: Indices, wanted: Wanted | None
    ) -> Estimates:
        # The intercept is a combination of all slopes, unless every column's mean is zero.
        targets = np.arange(sample.width) if targets[0] == 0 else targets
        sample.crew.guard.check_products(sample.width)
        return in_data_units(stages(self.solver(sample, targets), 1.0), wanted)

    def for_folds(self, found: Estimates) -> Self:
        """Return the method for training rows: it keeps the tuning that all the rows gave."""
        held: dict[str, Any] = found.start.loss.tuning | {"lam": found.lam}
        again = copy(self)
        again.settings = replace(self.settings, **held)
        return again

    def solver(self, sample: Sample, targets: Indices) -> Solver:
        return PooledSolver(sample, self.settings, targets, self.settings.rounds)


class PooledSolver:
    def __init__(
        self, sample: Sample, settings: Settings, targets: Indices, rounds: int | None
    ) -> None:
        self.sample, self.settings, self.targets, self.rounds = sample, settings, targets, rounds
        self.gram: Gram = PartialGram(sample)

    def on(self, sample: Sample) -> Solver:
        return PooledSolver(sample, self.settings, self.targets, self.rounds)

    def start(self, loss: Loss) -> Point:
        if not loss.is_smooth:
            self.gram = self._whole_if_needed(self.gram)
        return self.sample.at_mean(loss)

    def move_to(self, point: Point) -> None:
        if point.loss.is_smooth:
            self.gram = self._for_choosing(
                PartialGram(self.sample, precision.curvature_at(self.sample, point, 0))
            )

    def surrogate(self) -> Surrogate:
        return QuadraticSurrogate(self.sample, self.gram)

    def precision(self, support: Support) -> Precision:
        return self._from_gram(self._hessian(support))

    def site_loss(self, loss: Loss) -> tuple[Loss, float]:
        """The pooled rows stand for the site, so that no split changes the answer."""
        return rough_fit(self.sample, loss, self.gram).loss.held(), 1.0

    def _for_choosing(self, gram: Gram) -> Gram:
        return self._whole_if_needed(gram)

    def _hessian(self, support: Support) -> Gram:
        may_invert = self.settings.nodewise == "auto" and self.sample.width < self.sample.size
        weigh: RowWeights | None = precision.curvature_at(
            self.sample, support.point, support.rank, may_invert
        )
        return PartialGram(self.sample, weigh) if weigh else self.gram

    def _from_gram(self, gram: Gram) -> Precision:
        gram = self._whole_if_needed(gram)
        if gram.weigh is None or self.gram.weigh is not None:
            self.gram = gram
        return precision.from_gram(self.sample, gram, self.targets, self.settings)

    def _whole_if_needed(self, gram: Gram) -> Gram:
        sample = self.sample
        if isinstance(gram, WholeGram) or not precision.needs_whole_gram(sample, self.targets):
            return gram
        return pooled_gram(sample, True, gram.weigh, precision.uses_inverse(sample, self.settings))


def rough_fit(sample: Sample, loss: Loss, gram: Gram) -> Point:
    surrogate, loss = QuadraticSurrogate(sample, gram), loss.for_site(sample)
    return descend(
        sample, surrogate, sample.at_mean(loss), loss, None, rounds=50, accuracy=0.1
    ).point
