"""The settings that the four estimators share, and their checks."""

from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from distreg.checks import confidence_level, finite_number, one_of, whole_number
from distreg.errors import InputError

BIN_LIMIT = 1_000_000
LEVELS = 0.5, 0.999


@dataclass(frozen=True)
class CurveSettings:
    method: str
    increasing: bool | None  # None until the data have chosen
    level: float
    bins: Any
    max_bins: int | None
    interval: str
    drop_incomplete: bool
    interpolate: bool | None = None
    origin: float | None = None

    @property
    def automatic(self) -> bool:
        return isinstance(self.bins, str)

    def checked(self) -> Self:
        """Return the settings as plain values, or refuse them."""
        one_of("method", self.method, ("binned", "average"))
        one_of("interval", self.interval, ("likelihood", "chernoff"))
        if self.method == "average" and self.interval == "chernoff":
            raise InputError("Method 'average' has its own interval; 'chernoff' is for 'binned'.")
        if self.max_bins is not None and not self.automatic:
            raise InputError("max_bins applies only to bins='auto'; give one of the two.")
        return replace(
            self,
            increasing=one_of("increasing", self.increasing, (True, False, None)),
            level=confidence_level(self.level, LEVELS),
            bins=_bins(self.bins),
            max_bins=None if self.max_bins is None else _count("max_bins", self.max_bins),
            drop_incomplete=bool(self.drop_incomplete),
            interpolate=one_of("interpolate", self.interpolate, (True, False, None)),
            origin=None if self.origin is None else finite_number("origin", self.origin),
        )

    def record(self) -> dict[str, Any]:
        given = asdict(replace(self, bins=None)) | {"bins": self.bins}  # edges are not copied
        return {name: value for name, value in given.items() if value is not None}


def _count(name: str, value: Any) -> int:
    return whole_number(name, value, 1, BIN_LIMIT)


def _bins(bins: Any) -> str | int | list[float]:
    if isinstance(bins, str) and bins == "auto":
        return bins
    if isinstance(bins, Real):
        return _count("bins", bins)
    try:
        edges = np.asarray(bins, dtype=np.float64)
    except (TypeError, ValueError):
        edges = np.empty(0)
    if edges.ndim != 1 or len(edges) < 2:
        raise InputError(f"bins must be 'auto', a number of bins or their edges, not {bins!r}.")
    _count("bins", len(edges) - 1)
    if not (np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
        raise InputError("The edges of the bins must be finite and must rise strictly.")
    return edges.tolist()
