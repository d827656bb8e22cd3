"""The keywords of `fit`, checked once."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

from distreg.checks import confidence_level, listed, one_of, whole_number
from distreg.data.labels import label
from distreg.errors import InputError
from distreg.regression.families import FAMILIES

METHODS = ("global", "scdl", "scdl-all", "sadl")
ADJUSTMENTS = ("holm", "bh", "by")
WEIGHT_TYPES = ("relative", "frequency")
VARIANCES = ("auto", "sandwich")
RULES = {
    "tau": ("auto", "adaptive", "efficient", "validated"),
    "lam": ("auto", "cv"),
    "nodewise": ("auto", "cv"),
    "threshold": ("auto", "significant", "cv"),
}

Term = str | int  # a term's or factor's name, or the position of a column of X


@dataclass(frozen=True)
class Settings:
    method: str
    family: str
    level: float
    tau: str | float
    lam: str | float
    nodewise: str | float
    threshold: str | float
    variance: str
    weight_type: str
    event_label: str | None
    unpenalized: list[Term]
    categorical: list[str]
    intercept: bool
    site_effects: bool
    targets: list[Term] | None
    precision: str
    centre: str | None
    rounds: int | None
    covariance: bool | None
    adjust: list[str]
    simultaneous: bool
    tests: list[list[Term]]
    contrasts: list[dict[str, float]]
    by_site: list[Term]
    drop_incomplete: bool
    seed: int

    @classmethod
    def parse(cls, **given: Any) -> "Settings":
        """Check the user's keywords, and spell them as plain values that can be saved."""
        plain: dict[str, Any] = given | {name: _rule_or_number(name, given[name]) for name in RULES}
        for name in ("intercept", "site_effects", "simultaneous", "drop_incomplete"):
            plain[name] = bool(given[name])
        for name in ("unpenalized", "categorical", "adjust", "by_site"):
            plain[name] = listed(given[name])
        optional = {"targets": listed, "centre": label, "event_label": label, "covariance": bool}
        for name, convert in optional.items():
            plain[name] = None if given[name] is None else convert(given[name])
        contrasts = given["contrasts"]
        contrasts = [contrasts] if isinstance(contrasts, Mapping) else contrasts
        plain["contrasts"] = [contrast_weights(weights) for weights in contrasts]
        plain["tests"] = [listed(group) for group in listed(given["tests"])]
        plain["level"] = confidence_level(given["level"])
        plain["seed"] = whole_number("seed", given["seed"], least=0)
        if given["rounds"] is not None:
            plain["rounds"] = whole_number("rounds", given["rounds"], least=1)
        return cls(**plain)

    def __post_init__(self) -> None:
        one_of("method", self.method, METHODS)
        if FAMILIES[one_of("family", self.family, tuple(FAMILIES))].mean and self.tau != "auto":
            raise InputError(f"tau belongs to the linear family, and not to {self.family!r}.")
        one_of("precision", self.precision, ("auto", "site", "pooled"))
        one_of("variance", self.variance, VARIANCES)
        one_of("weight_type", self.weight_type, WEIGHT_TYPES)
        if self.event_label is not None and not FAMILIES[self.family].is_binary:
            raise InputError(f"event_label belongs to the logistic family, not to {self.family!r}.")
        for adjustment in self.adjust:
            one_of("adjust", adjustment, ADJUSTMENTS)
        if self.tau == "efficient" and not self.intercept:
            raise InputError("tau='efficient' needs an intercept, to take up the errors' skew.")
        if self.targets == []:
            raise InputError("targets is empty; name some terms, or leave it unset for all.")
        if self.covariance is False and self.asks_jointly:
            raise InputError("Tests, contrasts and simultaneous intervals need the covariance.")

    @property
    def asks_jointly(self) -> bool:
        return bool(self.simultaneous or self.tests or self.contrasts)

    def record(self) -> dict[str, Any]:
        return asdict(self)


def number(name: str, value: Any, rules: tuple[str, ...] = ()) -> float:
    """Check a tuning value: tau is positive and may be infinite, the others may be zero."""
    real = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (real > 0 if name == "tau" else 0 <= real < math.inf):
        kind = "a positive number or inf" if name == "tau" else "a finite number, at least 0"
        choices = "".join(f"{rule!r} or " for rule in rules)
        raise InputError(f"{name} must be {choices}{kind}, not {value!r}.")
    return real


def contrast_weights(weights: Any) -> dict[str, float]:
    if not isinstance(weights, Mapping) or not all(
        isinstance(weight, Real) and math.isfinite(weight) for weight in weights.values()
    ):
        raise InputError(f"A contrast maps terms to finite weights, unlike {weights!r}.")
    return {str(term): float(weight) for term, weight in weights.items()}


def _rule_or_number(name: str, value: Any) -> str | float:
    if value is None:
        return "auto"
    return (
        value
        if isinstance(value, str) and value in RULES[name]
        else number(name, value, RULES[name])
    )
