"""The result of `distreg.fit`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.checks import confidence_level, listed, one_of, some
from distreg.data.matching import Matcher
from distreg.errors import ConvergenceWarning, DistregWarning, InputError, warn
from distreg.regression.families import FAMILIES, Family
from distreg.regression.inference import tests as inference
from distreg.regression.inference.tests import Contrast, WaldTest
from distreg.regression.path import LassoPath
from distreg.regression.prediction import LinearPredictor, predict_rows
from distreg.regression.sample.design import SITE, Design
from distreg.regression.settings import ADJUSTMENTS, Term, contrast_weights
from distreg.regression.summary import summarise
from distreg.result import Result

NOT_CONVERGED = "The fit has not converged"
NOTABLE_FLOOR = 1.1
STAGES = ("predictive", "lasso", "estimate", "sparse")
COLUMNS = ("estimate", "std_error", "ci_low", "ci_high", "p_value", "sparse", "lasso")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class HuberFit(Result):
    """Vectors follow `terms`, in the data's own units.

    `estimate` and its inference are NaN for a term that is not identified or not a target. Every
    value of a term in `withheld` is NaN.
    """

    kind: ClassVar[str] = "huber"
    table_name: ClassVar[str] = "coefficients.csv"

    method: str
    level: float
    terms: list[str]
    lasso: Floats  # stage 1
    estimate: Floats  # stage 2
    sparse: Floats  # stage 3
    std_error: Floats
    df: Floats  # of Student's t, for each term
    ci_low: Floats
    ci_high: Floats
    p_value: Floats
    tau: float = math.inf  # of the linear family
    lam: float  # on columns with unit variance
    nodewise: Floats  # each term's penalty, on the same scale
    threshold: Floats  # the least size at which each term stays in `sparse`; NaN for a refit
    precision: str  # "pooled" or "site": where stage 2's rows came from
    centre: str | None
    converged: bool
    history: list[dict[str, float]]  # objective, kkt, tau and lam at the start and after each round
    levels: dict[str, list[str]]
    site_levels: list[str]
    joint: Indices  # the terms that `covariance` is for
    covariance: Floats | None
    simultaneous_tail: float | None
    tests: list[dict[str, Any]]
    contrasts: list[dict[str, Any]]
    rare_levels: dict[str, int] = field(default_factory=dict)  # by factor, the rows at rare levels
    thin_columns: list[str] = field(default_factory=list)  # few rows differ from the rest
    withheld: list[str] = field(default_factory=list)  # all terms that few rows determine
    # If any are: a row of coefficients for each stage, which predicts every row that is orthogonal
    # to `suppressed_direction`, and has no information on the rows that are not.
    prediction_coef: Floats | None = None
    suppressed_direction: Floats | None = None
    absorbed: dict[str, list[str]] = field(default_factory=dict)  # see `effects`
    absorbed_sites: list[str] | None = None
    absorbed_effects: Floats | None = None  # a row for each of those levels, and a column by stage
    term_rows: Floats | None = None  # for a level, the rows that hold it; NaN for other terms
    absorbed_keys: Floats | None = None  # if those levels are disconnected: see `components`
    unidentified_direction: Floats | None = None  # the same, for levels that are terms
    response_labels: list[str] = field(default_factory=list)  # if it has two: the event is last
    uses_firth: bool | None = None  # Firth's correction; None in format versions 1 and 2
    floor_factor: Floats | None = None  # by how much a floor raised each standard error
    gross_errors: int = 0  # rows set aside
    clusters: int = 0  # 0 if the rows are independent
    by_site: list[dict[str, Any]] = field(default_factory=list)  # the sites' own estimates
    predictive: Floats | None = None  # the lasso at the penalty that predicts best
    path_lam: Floats | None = None  # see `path`
    path_criterion: Floats | None = None
    path_terms: Indices | None = None
    path_coef: Floats | None = None

    @property
    def family(self) -> Family:
        return FAMILIES[self.settings.get("family", "linear")]

    @cached_property
    def path(self) -> LassoPath | None:
        """The lasso at falling penalties; None if terms are suppressed, and in format version 1."""
        if self.path_lam is None or self.path_criterion is None:
            return None
        coef = np.zeros((len(self.path_lam), len(self.terms)))
        coef[:, self.path_terms] = self.path_coef
        return LassoPath(self.path_lam, coef, self.path_criterion)

    @staticmethod
    def warning_kind(note: str) -> type[Warning]:
        return ConvergenceWarning if note.startswith(NOT_CONVERGED) else DistregWarning

    def table(self) -> dict[str, Any]:
        table = {"term": self.terms} | {name: getattr(self, name) for name in COLUMNS}
        if ratio := self.family.ratio:
            with np.errstate(over="ignore"):
                ratios = np.exp([self.estimate, self.ci_low, self.ci_high])
            table |= zip((ratio, f"{ratio}_low", f"{ratio}_high"), ratios, strict=True)
        for method in self.settings["adjust"]:
            table[f"p_{method}"] = self.adjusted_p_values(method)
        if self.simultaneous_tail is not None:
            table["simultaneous_low"], table["simultaneous_high"] = self.simultaneous_intervals()
        if self.predictive is not None:
            table["predictive"] = self.predictive
        return table

    def summary(self, most: int = 60) -> str:
        """Describe the fit. Of more than `most` terms, the most significant are listed."""
        return summarise(self, most)

    def predict(
        self, X: Any, sites: Any = None, stage: str = "predictive", offset: Any = None
    ) -> Floats:
        """Predict the mean response; each rank may pass its own rows.

        "predictive" is the default because it alone is made for prediction: "lasso" shrinks too
        much, "estimate" is noisy when p is near N, and "sparse" drops small effects.
        A fit with site effects needs `sites`, and one with an offset needs `offset`. A row with a
        missing cell or an unseen level gives NaN, and the latter are counted in a warning. So are
        rows that depend on a suppressed term, or that join disconnected absorbed levels.
        """
        coef = self.get_prediction_coef(stage)
        matcher = self.matcher()
        rows = matcher.match(X, sites, np.full(len(X), offset) if np.isscalar(offset) else offset)
        predictor = LinearPredictor(self._design, coef, self._split_levels(self._effects(stage)))
        checks = {}
        if (direction := self.suppressed_direction) is not None:
            cause = f"depend on the suppressed terms {some(self.withheld)}"
            checks[cause] = LinearPredictor(self._design, direction)
        cause = "join absorbed levels that no chain of fitted rows connects"
        if (direction := self.unidentified_direction) is not None:
            checks[cause] = LinearPredictor(self._design, direction)
        elif self.absorbed_keys is not None:
            keys = self._split_levels(self.absorbed_keys)
            checks[cause] = LinearPredictor(self._design, np.zeros(len(coef)), keys)
        eta, failure_counts = predict_rows(predictor, checks, rows)
        matcher.warn_of_unseen()
        for cause, row_count in failure_counts.items():
            warn(f"{row_count:,} row(s) {cause}, so their prediction is NaN.")
        with np.errstate(invalid="ignore"):  # a row with no prediction
            return self.family.mean(eta) if self.family.mean else eta

    def describe_adjustments(self) -> list[str]:
        """Return a sentence on each choice that the fit made, and that its table does not show."""
        sentences = []
        if self.response_labels:
            other, event = self.response_labels
            sentences.append(f"The event is {self.columns['y'][0]} = {event}, against {other}.")
        if self.uses_firth:
            sentences.append("The estimates have Firth's correction, for few events or separation.")
        if self.floor_factor is not None:
            raised = [self.terms[i] for i in np.flatnonzero(self.floor_factor > NOTABLE_FLOOR)]
            sentences += [
                f"A floor raised the standard errors of {some(raised, 20)} by over "
                f"{NOTABLE_FLOOR - 1:.0%}, as they rest on few rows."
            ] * bool(raised)
        return sentences

    def get_prediction_coef(self, stage: str) -> Floats:
        """Return the coefficients that `predict` uses for a stage."""
        index = STAGES.index(one_of("stage", stage, STAGES))
        if self.prediction_coef is None:
            coef = getattr(self, stage)
            coef = self.lasso if coef is None else coef  # format version 1 has no predictive stage
            fallback = self.sparse
        else:
            coef, fallback = self.prediction_coef[index], np.zeros(len(self.terms))
        if self._design.intercept and np.isnan(coef[0]):
            raise InputError("This fit has no debiased intercept; predict from another stage.")
        return np.where(np.isnan(coef), fallback, coef)

    def effects(self, stage: str = "estimate") -> dict[str, dict[str, float]]:
        """Return each absorbed factor's effects, by level. Absorbed sites come under "site",
        or under "(sites)" if an absorbed column has that name.

        Levels that fewer than `min_count` rows hold are withheld.
        """
        values = iter(self._effects(stage).tolist())
        factors = self.absorbed | (
            {}
            if self.absorbed_sites is None
            else {"(sites)" if SITE in self.absorbed else SITE: self.absorbed_sites}
        )
        return {name: {level: next(values) for level in levels} for name, levels in factors.items()}

    def matcher(self) -> Matcher:
        """Return what gives new rows this fit's columns and levels."""
        sites, offset = (
            self.absorbed_sites or self.site_levels,
            self.columns.get("offset", [None])[0],
        )
        return Matcher.of(
            self.columns["X"], self.levels, sites, self.formula, self.absorbed, offset
        )

    def adjusted_p_values(self, method: str = "holm") -> Floats:
        """Adjust over the slopes, by "holm", "bh" or "by". The intercept's is NaN."""
        one_of("method", method, ADJUSTMENTS)
        return inference.adjusted(np.where(self._slopes, self.p_value, np.nan), method)

    def simultaneous_intervals(self, level: float | None = None) -> tuple[Floats, Floats]:
        """Return intervals that hold for all slopes at once. The intercept's is NaN."""
        tail = self.simultaneous_tail if level is None else None
        estimate = np.where(self._slopes, self.estimate, np.nan)
        return inference.interval(estimate, self.std_error, self.df, tail or self.bootstrap(level))

    def bootstrap(self, level: float | None = None) -> float:
        """Return the tail that each of the simultaneous intervals leaves outside."""
        level = self.level if level is None else confidence_level(level)
        covariance = self._covariance(np.flatnonzero(self._slopes))
        return inference.simultaneous_tail(covariance, level, self.settings["seed"], self.clusters)

    def wald_test(self, terms: Term | Iterable[Term]) -> WaldTest:
        """Test that the terms are all zero. A factor's name stands for its reported levels."""
        places = self._places(listed(terms))
        if not self._is_withheld[places].all():
            places = places[~self._is_withheld[places]]
        found = inference.wald(
            self.estimate[places],
            self._covariance(places),
            self.df[places],
            self._factors_in(places),
            self.clusters,
        )
        return WaldTest([self.terms[place] for place in places], *found)

    def contrast(self, weights: Mapping[str, float]) -> Contrast:
        """Estimate a weighted sum of terms, such as `{"x1": 1, "x2": -1}`."""
        weights, vector = contrast_weights(weights), np.zeros(len(self.terms))
        for term, weight in weights.items():
            vector[self._places([term])] += weight
        places = np.flatnonzero(vector)
        vector, covariance = vector[places], self._covariance(places)
        estimate, error = vector @ self.estimate[places], np.sqrt(vector @ covariance @ vector)
        df: Any = inference.pooled_df(self.df[places], vector**2 * covariance.diagonal())
        low, high = inference.interval(estimate, error, df, 1 - self.level)
        p_value = inference.p_values(estimate, error, df)
        return Contrast(weights, *map(float, (estimate, error, low, high, p_value, df)))

    @cached_property
    def _design(self) -> Design:
        intercept, products = self.settings["intercept"], (self.formula or {}).get("groups", {})
        return Design(self.columns["X"], self.levels, self.site_levels, intercept, products)

    @cached_property
    def _slopes(self) -> np.ndarray:
        """The slopes that have an interval; site effects are intercepts."""
        slopes = np.setdiff1d(np.arange(1, len(self._design.slopes) + 1), self._design.site_terms)
        family = np.zeros(len(self.terms), dtype=bool)
        family[slopes - (not self._design.intercept)] = True
        return family & ~np.isnan(self.std_error)

    @cached_property
    def _is_withheld(self) -> np.ndarray:
        return np.isin(self.terms, self.withheld)

    def _factors_in(self, places: Indices) -> list[tuple[Indices, Floats]]:
        """Return where each factor's levels are among `places`, with their rows and the first's."""
        if self.term_rows is None:
            return []
        every, found = sum(site["rows"] for site in self.sites) - self.gross_errors, []
        for span in (span for span in self._design.spans if len(span) > 1):
            terms = np.array(span) - (not self._design.intercept)
            among = np.flatnonzero(np.isin(places, terms))
            rows = np.append(
                self.term_rows[places[among]], every - np.nansum(self.term_rows[terms])
            )
            if len(among) > 1:
                found.append((among, rows[rows > 1e-6]))
        return found

    def _split_levels(self, values: Floats) -> list[Floats]:
        sizes = [*map(len, self.absorbed.values()), len(self.absorbed_sites or ())]
        return np.split(values, np.cumsum(sizes)[:-1])

    def _effects(self, stage: str) -> Floats:
        place = STAGES.index(one_of("stage", stage, STAGES))
        return np.empty(0) if self.absorbed_effects is None else self.absorbed_effects[:, place]

    def _places(self, terms: list[Term]) -> Indices:
        return self._design.find(terms) - (not self._design.intercept)

    def _covariance(self, places: Indices) -> Floats:
        if not len(places):
            raise InputError("There is no term to test.")
        if unknown := [self.terms[place] for place in places if np.isnan(self.std_error[place])]:
            raise InputError(
                f"No interval was made for {some(unknown)}: not identified, not a target, "
                "suppressed, or decided by one cluster."
            )
        if self.covariance is None or not np.isin(places, self.joint).all():
            raise InputError(
                "This needs the covariance of the estimates, which the fit did not keep. Fit again "
                "with covariance=True, or with these terms in tests= or contrasts=."
            )
        chosen = np.searchsorted(self.joint, places)
        return self.covariance[np.ix_(chosen, chosen)]
