"""The losses. Each alone knows its tuning values and how they are chosen."""

from importlib import import_module
from typing import Protocol

from distreg.regression.families import FAMILIES
from distreg.regression.losses.huber_tuning import HuberTuning
from distreg.regression.losses.likelihood import NoTuning
from distreg.regression.sample.loss import Loss
from distreg.regression.settings import Settings
from distreg.regression.stages.debias import Recentring
from distreg.regression.stages.selection import Selection, Solver


class Tuning(Protocol):
    """How a loss is fitted to the rows at hand."""

    @property
    def loss(self) -> Loss:
        """The loss before any tuning."""

    def select(self, solver: Solver) -> Selection:
        """Run stage 1, as often as it takes to tune the loss."""

    def recentre(self, selection: Selection) -> Recentring | None:
        """Correct the intercept, if the loss has biased it."""


def tuning_of(settings: Settings, share: float = 1.0) -> Tuning:
    """`share` is the fit's weight in an average of several."""
    if FAMILIES[settings.family].mean is None:
        return HuberTuning(settings.tau, share)
    return NoTuning(import_module(f"{__name__}.{settings.family}").LOSS)
