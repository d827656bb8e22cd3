"""scikit-learn estimators for both jobs. They need the `sklearn` extra.

`fit` is collective, like the functions behind it; `predict` and `score` use this rank's rows alone.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

import distreg
from distreg.arrays import Floats
from distreg.checks import one_of
from distreg.data import Rows
from distreg.data.labels import default_names
from distreg.data.memory import as_rows
from distreg.errors import InputError
from distreg.extras import needing
from distreg.network import Network

with needing("sklearn"):
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils import Tags
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["DebiasedHuberRegressor", "MonotoneRegressor"]


class DebiasedHuberRegressor(RegressorMixin, BaseEstimator):
    """`distreg.fit` on numeric columns; see there for the parameters other than `stage`.

    Args:
        stage: The coefficients that `coef_` holds and `predict` uses: "predictive", "lasso",
            "estimate" (debiased) or "sparse".

    Attributes:
        coef_: The slopes, in the order of the columns given on this rank.
        intercept_: The intercept, or 0 without one.
        n_iter_: The rounds of stage 1.
        result_: The whole `HuberFit`, with intervals and p-values.
    """

    def __init__(
        self,
        *,
        method: str = "global",
        stage: str = "predictive",
        tau: str | float = "auto",
        lam: str | float = "auto",
        nodewise: str | float = "auto",
        threshold: str | float = "auto",
        variance: str = "auto",
        unpenalized: Iterable[str | int] = (),
        fit_intercept: bool = True,
        precision: str = "auto",
        centre: str | int | None = None,
        rounds: int | None = None,
        level: float = 0.95,
        min_count: int | None = None,
        federated: bool | None = None,
        seed: int = 0,
    ) -> None:
        self.method = method
        self.stage = stage
        self.tau = tau
        self.lam = lam
        self.nodewise = nodewise
        self.threshold = threshold
        self.variance = variance
        self.unpenalized = unpenalized
        self.fit_intercept = fit_intercept
        self.precision = precision
        self.centre = centre
        self.rounds = rounds
        self.level = level
        self.min_count = min_count
        self.federated = federated
        self.seed = seed

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, sites: Any = None, comm: Any = None
    ) -> Self:
        """Fit to the rows of all ranks of `comm`; `sites` labels this rank's rows."""
        settings = self.get_params()
        stage, intercept = settings.pop("stage"), settings.pop("fit_intercept")
        with Network(comm) as net:
            one_of("stage", stage, ("predictive", "lasso", "estimate", "sparse"))
            X, y = _training_data(self, X, y, net)
            names = tuple(getattr(self, "feature_names_in_", default_names(X.shape[1])))
            rows = as_rows({"X": X, "y": y, "weights": sample_weight}, sites, net.rank)
        fit = distreg.fit(_named(rows, X=names), comm=comm, intercept=intercept, **settings)
        staged = getattr(fit, stage)
        # A term that is not identified has no debiased estimate, and a suppressed one has none.
        coef = dict(zip(fit.terms, np.where(np.isnan(staged), fit.sparse, staged), strict=True))
        self.coef_ = np.array([coef[name] for name in names])
        self.intercept_ = float(coef[fit.terms[0]]) if intercept else 0.0
        self.n_iter_ = fit.rounds
        self.result_ = fit
        return self

    def predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, accept_sparse="csr")
        if not self.result_.withheld:
            return X @ self.coef_ + self.intercept_
        names = list(getattr(self, "feature_names_in_", default_names(X.shape[1])))
        order = [names.index(name) for name in self.result_.columns["X"]]
        return self.result_.predict(X[:, order], stage=self.stage)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class MonotoneRegressor(RegressorMixin, BaseEstimator):
    """`distreg.isotonic` on one column of X; see there for the parameters other than `feature`.

    Args:
        feature: The position of that column. None requires X to have just one.

    Attributes:
        result_: The whole `Curve`, with its intervals and its inverse.
    """

    def __init__(
        self,
        *,
        feature: int | None = None,
        increasing: bool = True,
        method: str = "binned",
        bins: Any = "auto",
        max_bins: int | None = None,
        interpolate: bool | None = None,
        interval: str = "likelihood",
        min_count: int | None = None,
        federated: bool | None = None,
        level: float = 0.95,
    ) -> None:
        self.feature = feature
        self.increasing = increasing
        self.method = method
        self.bins = bins
        self.max_bins = max_bins
        self.interpolate = interpolate
        self.interval = interval
        self.min_count = min_count
        self.federated = federated
        self.level = level

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, sites: Any = None, comm: Any = None
    ) -> Self:
        """Fit to the rows of all ranks of `comm`; `sites` labels this rank's rows."""
        settings = self.get_params()
        del settings["feature"]
        with Network(comm) as net:
            X, y = _training_data(self, self._as_matrix(X), y, net)
            self.feature_ = self._position(X.shape[1])
            name = getattr(self, "feature_names_in_", ["x"] * X.shape[1])[self.feature_]
            net.agree({"the column": name})
            values = {"x": X[:, self.feature_], "y": y, "weights": sample_weight}
            rows = as_rows(values, sites, net.rank)
        self.result_ = distreg.isotonic(_named(rows, x=(name,)), comm=comm, **settings)
        return self

    def predict(self, X: Any) -> Floats:
        """Return the curve at each row; beyond the data it keeps its end values."""
        x = self._column(X)
        return self.result_.predict(x)

    def predict_interval(self, X: Any) -> tuple[Floats, Floats]:
        """Return (low, high) for the curve at each row."""
        x = self._column(X)
        return self.result_.interval(x)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # it uses one column, however many there are
        return tags

    def _as_matrix(self, X: Any) -> Any:
        """Take a vector as one column, as scikit-learn's IsotonicRegression does."""
        return np.asarray(X)[:, None] if self.feature is None and np.ndim(X) == 1 else X

    def _position(self, width: int) -> int:
        if self.feature is None and width > 1:
            raise InputError(f"X has {width} columns; choose one with `feature`.")
        position = 0 if self.feature is None else self.feature
        if not isinstance(position, int | np.integer) or not -width <= position < width:
            raise InputError(f"feature must be the position of a column of X, not {position!r}.")
        return position

    def _column(self, X: Any) -> Floats:
        check_is_fitted(self)
        return validate_data(self, self._as_matrix(X), reset=False)[:, self.feature_]


def _training_data(estimator: BaseEstimator, X: Any, y: Any, net: Network) -> tuple[Any, Any]:
    """Apply scikit-learn's checks. Beside other ranks, one may hold no rows."""
    try:
        sparse = "csr" if estimator.__sklearn_tags__().input_tags.sparse else False
        least = int(net.size == 1)
        return validate_data(
            estimator, X, y, y_numeric=True, ensure_min_samples=least, accept_sparse=sparse
        )
    except ValueError as error:
        raise InputError(str(error)) from None


def _named(rows: Rows, **columns: tuple[str, ...]) -> Rows:
    return replace(rows, columns={**rows.columns, **columns})
