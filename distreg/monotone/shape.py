"""Whether the bins allow a monotone curve, and in which direction.

The bins are merged into 2, 4, ... 64 sections, since a broad departure shows in few sections and a
narrow one in many. At each resolution the deviance of the isotonic fit is referred to chi-squared,
with a degree of freedom for each pair of sections that the fit pools (Wollan and Dykstra's
conditional test). The least p-value is multiplied by the number of resolutions.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import chdtrc

from distreg.arrays import Floats, Indices
from distreg.monotone.dependence import Dependence
from distreg.monotone.families import NORMAL, POISSON, unit_deviance
from distreg.monotone.ratios import Blocks, Ratios
from distreg.monotone.variance import dispersion

RESOLUTIONS = (2, 4, 8, 16, 32, 64)
BROAD = 3  # so many resolutions choose the direction; finer ones add more noise than signal
SECTION_ROWS = 20  # the fewest, on average, for a section's mean to be near normal
FAR_TAIL = 0.999  # the level at which a variance is widened for its own error
CLEARLY = 3.84  # a difference in deviance: chi-squared's 95% point


@dataclass(frozen=True)
class Misfit:
    """Deviances and degrees of freedom, by direction (falling, rising) and resolution.

    Those of independent samples may be added.
    """

    deviance: Floats
    degrees: Floats

    @classmethod
    def of(cls, ratios: Ratios, dependence: Dependence | None = None) -> Self:
        rows = ratios.rows.sum()
        if dependence is not None and ratios.family == POISSON:  # events in a clump count as one
            rows /= 1 + ratios.rows @ dependence.local / ratios.w.sum()
        finest = min(len(ratios), max(2, int(rows // SECTION_ROWS)))
        counts = [min(count, finest) for count in RESOLUTIONS]
        found = {
            count: _misfit(ratios, ratios.sections(count), dependence) for count in set(counts)
        }
        return cls(*np.stack([found[count] for count in counts], axis=-1))

    @property
    def falls(self) -> bool:
        """Whether a falling curve fits clearly better than a rising one."""
        falling, rising = self.deviance[:, :BROAD].mean(axis=1)
        return bool(rising - falling > CLEARLY)

    def p_value(self, increasing: bool) -> float:
        deviance, degrees = self.deviance[int(increasing)], self.degrees[int(increasing)]
        least = chdtrc(degrees[degrees > 0], deviance[degrees > 0]).min(initial=1)
        return float(min(1, len(RESOLUTIONS) * least))


def _misfit(ratios: Ratios, firsts: Indices, dependence: Dependence | None) -> Floats:
    """Return the deviance and degrees of freedom of a falling and a rising fit to sections."""
    weight = np.add.reduceat(ratios.weight, firsts)
    mean = np.add.reduceat(ratios.weight * ratios.mean, firsts) / weight
    starts = np.append(firsts, len(ratios))
    noise = dispersion(ratios, Blocks(np.repeat(mean, np.diff(starts)), starts), FAR_TAIL)
    if ratios.family == NORMAL:  # a section that missed the noise's long tail seems too precise
        noise = np.maximum(noise, np.average(noise, weights=weight))
    if dependence is not None:
        by_bin = np.array([dependence.local, dependence.shared, dependence.student(FAR_TAIL)])
        local, shared, student = np.add.reduceat(ratios.weight * by_bin, firsts, axis=1) / weight
        # However the sections' shared errors are correlated, no contrast has more variance.
        noise = (noise + local + len(firsts) * shared * weight) * student
    found = np.zeros((2, 2))
    if np.isfinite(noise).all() and noise.any():
        size = weight / noise
        for direction in (0, 1):
            fit = isotonic_regression(mean, weights=size, increasing=bool(direction)).x
            deviance = size @ unit_deviance(ratios.family, mean, fit)
            found[:, direction] = deviance, np.count_nonzero(np.diff(fit) == 0)
    return found
