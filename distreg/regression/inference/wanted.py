"""Which terms get an interval, a covariance matrix, and degrees of freedom of their own."""

from dataclasses import dataclass, replace

import numpy as np

from distreg.arrays import Indices
from distreg.regression.sample.design import Design
from distreg.regression.sample.gram import refuse_too_wide
from distreg.regression.sample.sample import Sample
from distreg.regression.settings import Settings

MOST_JOINT = 2_000  # terms that get a covariance matrix unasked


@dataclass(frozen=True)
class Wanted:
    """Terms, in rising order."""

    targets: Indices  # get an interval
    joint: Indices  # the targets that get a covariance matrix
    fragile: Indices  # the targets whose variance may rest on few rows

    def in_view_of(self, sample: Sample) -> "Wanted":
        """Add the fragile terms that the rows' own moments show."""
        few = self.targets[sample.rests_on_few_rows()[self.targets]]
        return replace(self, fragile=np.union1d(self.fragile, few))

    def place(self, terms: Indices) -> Indices:
        return np.searchsorted(self.targets, terms)


def select_targets(design: Design, settings: Settings) -> Indices:
    if settings.targets is None:
        return np.arange(not settings.intercept, len(design.slopes) + 1)
    named = design.find(settings.targets + settings.by_site)
    return np.union1d(named, select_tested(design, settings))


def select_tested(design: Design, settings: Settings) -> Indices:
    """Return the terms of the requested tests and contrasts."""
    return design.find(term for group in settings.tests + settings.contrasts for term in group)


def wanted_terms(design: Design, sample: Sample, settings: Settings, keeps_all: bool) -> Wanted:
    """`keeps_all` says whether the method keeps the whole covariance unasked."""
    targets, named = select_targets(design, settings), select_tested(design, settings)
    factors = np.intersect1d(design.factor_terms, targets)

    unasked = keeps_all and len(targets) <= MOST_JOINT
    if settings.simultaneous or (unasked if settings.covariance is None else settings.covariance):
        joint = targets
    elif settings.covariance is None and len(factors) <= MOST_JOINT:
        joint = np.union1d(factors, named)
    else:
        joint = named

    refuse_too_wide(sample, len(joint))

    # However common a level is, it is compared with the first, which may be rare.
    fragile = sample.mask(np.append(factors, design.site_terms))
    fragile[0] = bool(design.levels or design.site_levels)
    return Wanted(targets, joint, targets[fragile[targets]])
