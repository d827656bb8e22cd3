"""Hypothesis strategies for tables, and for all keywords of each estimator together."""

import inspect
import os
from dataclasses import dataclass, field

import hypothesis
import numpy as np
import pandas as pd
from hypothesis import strategies as st

import distreg
from distreg.monotone import api as curve_api
from distreg.monotone.engine import METHODS as CURVE_METHODS
from distreg.regression import settings
from distreg.regression.families import FAMILIES

CASE_COUNT = int(os.environ.get("DISTREG_SWEEP_CASES", 100))
TIMEOUT_SECONDS = 200 + CASE_COUNT
NUMERIC_COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(size=n),
    "year": lambda rng, n: 1990.0 + rng.integers(30, size=n),
    "indicator": lambda rng, n: 1.0 * (rng.random(n) < 0.3),
    "rare": lambda rng, n: 1.0 * (rng.random(n) < 0.03),
    "inflated": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.4),
    "constant": lambda rng, n: np.full(n, 2.5),
}
ERRORS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy": lambda rng, n: rng.standard_t(2.5, n),
    "skewed": lambda rng, n: rng.lognormal(size=n) - 1.6,
    "gross": lambda rng, n: rng.normal(size=n) - 999 * (rng.random(n) < 0.02),
}
# For each family, its kinds of response, from a linear predictor and errors.
RESPONSES = {
    "linear": {
        "real": lambda rng, eta, errors: eta + errors,
        "rounded": lambda rng, eta, errors: np.round(eta + errors),
    },
    "logistic": {
        "binary": lambda rng, eta, errors: 1.0 * (rng.logistic(size=len(eta)) < eta),
        "rare": lambda rng, eta, errors: 1.0 * (rng.logistic(size=len(eta)) < eta - 3),
        "labels": lambda rng, eta, errors: np.where(rng.logistic(size=len(eta)) < eta, "yes", "no"),
        "proportion": lambda rng, eta, errors: rng.binomial(40, 1 / (1 + np.exp(-eta))) / 40,
    },
    "poisson": {
        "count": lambda rng, eta, errors: 1.0 * rng.poisson(np.exp(eta.clip(max=5))),
        "rate": lambda rng, eta, errors: rng.poisson(50 * np.exp(eta.clip(max=5))) / 1e5,
    },
}


@dataclass(frozen=True)
class Case:
    """All that determines one job. Its options name columns of its table."""

    estimator: str
    seed: int
    row_count: int
    column_kinds: tuple[str, ...]
    error_kind: str
    response_kind: str
    site_count: int
    options: dict = field(default_factory=dict)

    @property
    def numeric_columns(self):
        return [f"x{index}" for index in range(len(self.column_kinds))]

    def make_table(self):
        rng, n = np.random.default_rng(self.seed), self.row_count
        columns = (NUMERIC_COLUMNS[kind](rng, n) for kind in self.column_kinds)
        table = pd.DataFrame(dict(zip(self.numeric_columns, columns, strict=True)))
        standardized = ((table - table.mean()) / table.std().clip(lower=1e-9)).to_numpy()
        table["arm"] = rng.choice(["a", "b", "c", "d"], n, p=[0.45, 0.3, 0.23, 0.02])
        table["dose"], table["ward"] = rng.integers(1, 4, n), rng.integers(6, size=n)
        table["shift"], table["family"] = rng.integers(3, size=n), rng.integers(n // 4, size=n)
        table["site"], table["w"] = rng.integers(self.site_count, size=n), rng.integers(4, size=n)
        table["t"], table["known"] = rng.normal(scale=0.3, size=(2, n))
        eta = standardized[:, :2].clip(-4, 4).sum(axis=1) / 2 + (table.arm == "b") / 2
        eta, errors = (eta + table.ward / 10).to_numpy(), ERRORS[self.error_kind](rng, n)
        family = self.options.get("family", "linear")
        table["y"] = RESPONSES[family][self.response_kind](rng, eta, errors)
        table["time"] = np.abs(table.x0 - table.x0.min()) + 0.1
        table["event"] = 1.0 * (rng.random(n) < table.time / table.time.max() / 2 + 0.25)
        table["entry"] = table.time * rng.random(n) * (rng.random(n) < 0.3)
        if self.options.get("drop_incomplete"):
            table.loc[rng.random(n) < 0.05, ["x0", "time"]] = np.nan
        return table


def configure_sweep(fraction):
    """The cases are the same in every run, and a failing one is printed as it was drawn."""
    return hypothesis.settings(
        max_examples=round(fraction * CASE_COUNT),
        derandomize=True,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )


def _choose(*values):
    return st.sampled_from(values)


def _choose_rule(name, *numbers):
    return _choose(*settings.RULES[name][1:], *numbers)


SHARED_KEYWORDS = {
    "level": _choose(0.8, 0.99),
    "weights": st.just("w"),
    "cluster": _choose("family", "ward", "site"),
    "drop_incomplete": st.just(True),
    "min_count": _choose(1, 3, 8),
    "federated": st.booleans(),
}
REGRESSION_KEYWORDS = SHARED_KEYWORDS | {
    "method": _choose(*settings.METHODS),
    "family": _choose(*FAMILIES),
    "offset": st.just("known"),
    "tau": _choose_rule("tau", 1.5, np.inf),
    "lam": _choose_rule("lam", 0.0, 0.05),
    "nodewise": _choose_rule("nodewise", 0.0, 0.1),
    "threshold": _choose_rule("threshold", 0.1),
    "variance": _choose(*settings.VARIANCES),
    "weight_type": _choose(*settings.WEIGHT_TYPES),
    "event_label": _choose("no", 0),
    "unpenalized": _choose(["x0"], ["arm"]),
    "categorical": st.just(["dose"]),
    "reference": st.just({"arm": "b"}),
    "absorb": _choose(["ward"], ["ward", "shift"], ["family"]),
    "intercept": st.just(False),
    "site_effects": st.just(True),
    "targets": _choose(["x0"], ["arm", "x0"]),
    "precision": _choose("auto", "site", "pooled"),
    "centre": st.just(0),
    "rounds": _choose(1, 5),
    "covariance": st.booleans(),
    "adjust": st.lists(_choose(*settings.ADJUSTMENTS), unique=True, min_size=1),
    "simultaneous": st.just(True),
    "tests": st.just([["arm"]]),
    "contrasts": st.just([{"x0": 1, "arm[c]": -1}]),
    "by_site": _choose(["x0"], ["arm"]),
    "seed": st.integers(1, 9),
    "X": _choose(
        "y ~ x0 * arm + dose", "y ~ x0 + bs(t, df=4) + arm + dose", "y ~ x0 + arm:dose + arm"
    ),
}
CURVE_KEYWORDS = SHARED_KEYWORDS | {
    "method": _choose(*CURVE_METHODS),
    "increasing": st.booleans(),
    "by": _choose("arm", "site"),
    "bins": _choose(1, 7, 200),
    "max_bins": _choose(3, 50),
    "interval": _choose("likelihood", "chernoff"),
    "interpolate": st.booleans(),
    "origin": st.just(0.05),
    "entry": st.just("entry"),
}
# The columns that each estimator always gets.
ROLES = {
    "fit": {"y": "y"},
    "isotonic": {"x": "x0", "y": "y"},
    "current_status": {"time": "time", "status": "event"},
    "grenander": {"x": "time"},
    "hazard": {"time": "time", "event": "event"},
}
CURVE_ESTIMATORS = [
    name
    for name, function in inspect.getmembers(curve_api, inspect.isfunction)
    if function.__module__ == curve_api.__name__ and not name.startswith("_")
]


def get_keyword_strategies(estimator):
    """Raises KeyError for an estimator or a keyword that has no strategy."""
    strategies = REGRESSION_KEYWORDS if estimator == "fit" else CURVE_KEYWORDS
    given = {*ROLES[estimator], "sites", "data", "comm"}
    parameters = inspect.signature(getattr(distreg, estimator)).parameters
    return {name: strategies[name] for name in parameters if name not in given}


@st.composite
def draw_cases(draw, estimators, row_counts=(12, 40, 120, 300), keywords=None):
    estimator = draw(_choose(*estimators))
    strategies = get_keyword_strategies(estimator)
    names = draw(
        st.sets(_choose(*(keywords or strategies)), min_size=draw(_choose(2, 4, 0, 6)), max_size=8)
    )
    options = {name: draw(strategies[name]) for name in sorted(names)}
    for name in ("family", "method") if estimator == "fit" else ():
        options[name] = draw(strategies[name]) if name in (keywords or strategies) else "global"
    family = options.get("family", "linear")
    # Combinations that are always refused would use up cases.
    if family != "linear":
        options.pop("tau", None)
    if family != "logistic":
        options.pop("event_label", None)
    if "weight_type" in options:
        options["weights"] = "w"
    column_kinds = st.lists(_choose(*NUMERIC_COLUMNS), min_size=0, max_size=5)
    return Case(
        estimator,
        draw(st.integers(0, 2**32)),
        draw(_choose(*row_counts)),
        (draw(_choose("normal", "skewed", "year", "inflated")), *draw(column_kinds)),
        draw(_choose(*ERRORS)),
        draw(_choose(*RESPONSES[family])),
        draw(_choose(1, 2, 4)),
        options,
    )
