"""Methods `scdl` and `scdl-all`, of the paper's section 3: centres lend their own curvature.

Beyond the paper, the surrogate is safeguarded, and the precision rows are checked on all rows.
"""

import logging
from typing import ClassVar

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.checks import some
from distreg.data import Sites
from distreg.errors import InputError
from distreg.regression.methods.centre_precision import PROBES, from_centres
from distreg.regression.methods.centre_surrogate import CentreSurrogate, centres, find_centres
from distreg.regression.methods.local_sites import LocalSites, local_sites
from distreg.regression.methods.pooled import Method, PooledSolver, rough_fit
from distreg.regression.sample.design import Design
from distreg.regression.sample.gram import Gram, PartialGram
from distreg.regression.sample.loss import Loss, Point
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.sample import Sample
from distreg.regression.settings import Settings
from distreg.regression.stages.descent import Surrogate
from distreg.regression.stages.precision import Precision
from distreg.regression.stages.selection import Solver
from distreg.regression.stages.support import Support

log = logging.getLogger("distreg")


class EveryCentre(Method):
    name = "scdl-all"
    needs_whole_sites = True
    keeps_covariance = False
    refused_precision: ClassVar[str | None] = None

    def prepare(self, sites: Sites, design: Design) -> None:
        self.sites = local_sites(sites, self.name)

    def solver(self, sample: Sample, targets: Indices) -> Solver:
        return CentreSolver(sample, self.settings, targets, self.sites)


class OneCentre(EveryCentre):
    name = "scdl"

    def prepare(self, sites: Sites, design: Design) -> None:
        self.centre = self.settings.centre or sites.names[sites.sizes.index(max(sites.sizes))]
        if self.centre not in sites.names:
            raise InputError(
                f"There is no site {self.centre!r}; the sites are {some(sites.names)}."
            )
        self.sites = local_sites(sites, self.name, [sites.names.index(self.centre)])


class CentreSolver(PooledSolver):
    def __init__(
        self, sample: Sample, settings: Settings, targets: Indices, sites: LocalSites
    ) -> None:
        super().__init__(sample, settings, targets, settings.rounds)
        self.sites = sites
        # The check of a few columns' rows would send more than their Gram matrix.
        few = settings.precision == "auto" and sample.width <= PROBES
        self._is_pooled = settings.precision == "pooled" or few
        sample.crew.instruct(sample.view, find_centres, sites)

    def on(self, sample: Sample) -> Solver:
        return CentreSolver(sample, self.settings, self.targets, self.sites)

    def start(self, loss: Loss) -> Point:
        """Start from the average of the centres' own fits."""
        if not loss.is_smooth:
            self.gram = self._for_choosing(self.gram)
        coef, _, (weight, _, self.centre_rows) = self.sample.total("centres' fits", _own_fits, loss)
        point = self.sample.evaluate(coef / weight, loss)
        # At another site's outlying x, a centre's fit can be far worse than none.
        if loss.is_smooth:  # a centre with no events would start where the loss is flat
            return min(self.sample.at_mean(loss), point, key=lambda start: start.value)
        is_wild = point.scale > 2 * self.sample.moments.scale[0]
        return self.sample.at_mean(loss) if is_wild else point

    def surrogate(self) -> Surrogate:
        return CentreSurrogate(self.sample, self.centre_rows)

    def precision(self, support: Support) -> Precision:
        gram = self._hessian(support)
        if not self._is_pooled:
            rows = from_centres(self.sample, gram, self.targets, support.columns, self.settings)
            if rows is not None:
                return rows
            log.info("the centre is unlike the other sites; using the pooled Gram matrix")
        return self._from_gram(gram)

    def _for_choosing(self, gram: Gram) -> Gram:
        return self._whole_if_needed(gram) if self._is_pooled else gram

    def site_loss(self, loss: Loss) -> tuple[Loss, float]:
        _, tuning, (weight, size, _) = self.sample.total("centres' fits", _own_fits, loss)
        values = dict(zip(loss.tuning, (tuning / weight).tolist(), strict=True))
        return loss.held(**values), size / weight / self.sample.size


def _own_fits(rows: OwnRows, loss: Loss) -> list[Floats]:
    """Sum the centres' coefficients, tuning values and sizes by their weights, and their rows."""
    coef, tuning, sizes = np.zeros(rows.units.width), np.zeros(len(loss.tuning)), np.zeros(3)
    for centre in centres(rows):
        own = centre.sample
        point = rough_fit(own, loss, PartialGram(own))
        coef += centre.weight * rows.units.from_units(own.to_units(point.coef))
        tuning += centre.weight * np.array(list(point.loss.tuning.values()))
        sizes += centre.weight, centre.weight * own.size, own.size
    return [coef, tuning, sizes]
