"""Checks of the keywords that both jobs take. Each returns a plain value, which can be saved."""

import math
from collections.abc import Sequence, Set
from numbers import Integral, Real
from typing import Any

import numpy as np

from distreg.errors import InputError


def one_of(name: str, value: Any, choices: Sequence[Any]) -> Any:
    if np.ndim(value) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return choices[choices.index(value)]


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise InputError(f"{name} is {int(value):,}, but the limit is {most:,}.")
    return int(value)


def finite_number(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return float(value)


def confidence_level(level: Any, within: tuple[float, float] | None = None) -> float:
    """Check a level. `within` gives the least and the greatest, for intervals that have limits."""
    least, most = within or (0, 1)
    real = float(level) if isinstance(level, Real) else math.nan
    if not (0 < real < 1 and least <= real <= most):
        raise InputError(f"level must lie between {least} and {most}, such as 0.95, not {level!r}.")
    return real


def listed(terms: Any) -> list[Any]:
    """Turn one term, several, or a mask over the columns into a list."""
    if terms is None:
        return []
    if isinstance(terms, Set):
        terms = sorted(terms, key=str)  # a set's own order differs from process to process
    items: list[Any] = [terms] if isinstance(terms, str | Real) else list(terms)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        return np.flatnonzero(items).tolist()
    return [item.item() if isinstance(item, np.generic) else item for item in items]


def some(names: Sequence[str], most: int = 8) -> str:
    """List names for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
