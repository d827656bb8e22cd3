"""Statistics on data that is split over sites and cannot be pooled."""

from importlib import import_module
from typing import Any

from distreg.errors import ConvergenceWarning, DistregWarning, InputError, LaunchError, RankError
from distreg.version import __version__

# Imported on first use, so that each job loads only its own libraries.
_HOMES = {
    "fit": "distreg.regression.api",
    "huber_lasso": "distreg.regression.api",
    "lasso_path": "distreg.regression.api",
    "HuberFit": "distreg.regression.result",
    "simulate": "distreg.simulation",
    "isotonic": "distreg.monotone.api",
    "current_status": "distreg.monotone.api",
    "grenander": "distreg.monotone.api",
    "hazard": "distreg.monotone.api",
    "Curve": "distreg.monotone.result",
    "Curves": "distreg.monotone.grouped",
    "Source": "distreg.data.source",
    "record": "distreg.network.audit",
    "load": "distreg.loading",
}

__all__ = [
    "ConvergenceWarning",
    "DistregWarning",
    "InputError",
    "LaunchError",
    "RankError",
    "__version__",
]
__all__.extend(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'distreg' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
