"""A fitted monotone curve."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from distreg.arrays import Floats, Indices
from distreg.errors import InputError
from distreg.monotone.families import NAMES, SUPPORTS
from distreg.monotone.polyline import evaluate, first_reach, integral, just_above
from distreg.monotone.totals import Totals
from distreg.result import Result

TITLES = {
    "isotonic": "regression",
    "current_status": "distribution function",
    "grenander": "density",
    "hazard": "hazard",
}
SUMMARY_ROWS = 9
AGREEMENT = 1e-14  # rounding, in a mean of equal values


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Curve(Result):
    """A monotone function of one variable, with pointwise intervals for it and for its inverse.

    Every method takes a number or an array, returns the same shape, and does not communicate.
    """

    kind: ClassVar[str] = "curve"
    table_name: ClassVar[str] = "curve.csv"
    renamed: ClassVar[dict[str, str]] = {"band": "bounds"}

    model: str  # the function that made it: a key of TITLES
    method: str  # "binned" or "average"
    increasing: bool
    level: float
    interval_type: str  # "likelihood", "chernoff" or "student"
    bins: int  # occupied bins; under "average", the most at any site
    exact: bool  # whether each distinct value had its own bin
    x_range: list[float]  # where two-sided intervals are given
    x: Floats  # the points of `table`
    knots: Floats  # rows x and value of a piecewise linear curve; under "average", each site's
    starts: Indices  # the column of `knots` at which each curve begins
    shares: Floats  # each curve's weight in the estimate
    bounds: Floats | None  # rows x, low and high of the piecewise linear bounds; "binned" only
    # A curve that was saved by the first release has none of the rest.
    monotone_p_value: float | None = None  # of the test that a curve in this direction fits
    rows: int | None = None  # of the curve's group, or of all sites
    withheld: int = 0  # of those, the rows in steps of fewer than `min_count`, which are suppressed
    noise: str | None = None  # "normal", "bernoulli" or "poisson"
    two_values: list[float] | None = None  # the responses that shares of 0 and 1 stand for
    totals: Floats | None = None  # the rows of a `Totals`; "binned" only
    clusters: int | None = None  # how many the intervals allow for
    # For a "binned" hazard with `min_count` above 1, in four rows: times, lower bounds on the
    # cumulative hazard from each of them on, times again, and upper bounds up to each of those.
    hazard_bounds: Floats | None = None

    @property
    def estimate(self) -> Floats:
        """The curve at `x`."""
        return self.predict(self.x)

    @property
    def ci_low(self) -> Floats:
        return self.interval(self.x)[0]

    @property
    def ci_high(self) -> Floats:
        return self.interval(self.x)[1]

    def curves(self) -> list[Floats]:
        """Return the knots of each site's curve under "average", or of the one pooled curve."""
        return np.split(self.knots, self.starts[1:], axis=1)

    def predict(self, t: ArrayLike) -> Any:
        """Return the curve at `t`. Beyond the data it keeps its end values; a density is 0."""
        at = _numbers(t, "t")
        value = self._mean(at)
        if self.model == "grenander":
            value[at < self.knots[0, 0]] = 0
        return _shaped(value, t)

    def interval(self, t: ArrayLike) -> tuple[Any, Any]:
        """Return (low, high) for the curve at `t`. Outside `x_range`, one side is infinite."""
        at = _numbers(t, "t")
        inside = np.clip(at, self.x_range[0], self.x_range[1])
        centre = self._mean(inside)
        if self.bounds is None:
            margin = self._margin(centre, (evaluate(x, v, inside) for x, v in self.curves()))
            low, high = centre - margin, centre + margin
            if self.model != "isotonic":
                ceiling = 1 if self.model == "current_status" else np.inf
                low, high = np.maximum(low, 0), np.minimum(high, ceiling)
        else:
            low = np.minimum(evaluate(self.bounds[0], self.bounds[1], inside), centre)
            high = np.maximum(evaluate(self.bounds[0], self.bounds[2], inside), centre)
        low[self._sign * at < self._sign * inside] = -np.inf
        high[self._sign * at > self._sign * inside] = np.inf
        return _shaped(low, t), _shaped(high, t)

    def band(self, t: ArrayLike) -> tuple[Any, Any]:
        """Return (low, high) that hold the whole curve at once, at the curve's `level`."""
        at, family = _numbers(t, "t"), NAMES.index(self.noise or NAMES[0])
        shares = self._totals("band").band(family, self.increasing, self.level, at)
        least, greatest = self.two_values or (0, 1)
        low, high = least + (greatest - least) * np.clip(shares, *SUPPORTS[family])
        centre = self.predict(at)
        return _shaped(np.minimum(low, centre), t), _shaped(np.maximum(high, centre), t)

    def survival(self, t: ArrayLike) -> Any:
        """Return the chance of no event from the start of a hazard's range until `t`."""
        return _shaped(np.exp(-self._weighted_sum(self._cumulative_hazards(t))), t)

    def survival_interval(self, t: ArrayLike) -> tuple[Any, Any]:
        """Return pointwise (low, high) for `survival`. Beyond the data, `low` is 0."""
        at, by_curve = _numbers(t, "t"), self._cumulative_hazards(t)
        centre = self._weighted_sum(by_curve)
        if self.method == "average":
            inside = self._cumulative_hazards(np.minimum(at, self.x_range[1]))
            middle = self._weighted_sum(inside)
            margin = self._margin(middle, inside)
            low, high = np.maximum(middle - margin, 0), middle + margin
        elif self.hazard_bounds is not None:
            low_times, lower, high_times, upper = self.hazard_bounds
            low = np.append(0, lower)[np.searchsorted(low_times, at, side="right")]
            high = np.append(upper, np.inf)[np.searchsorted(high_times, at)]
        else:
            low, high = self._totals("survival_interval").cumulative_hazard(
                self.increasing, self.level, at
            )
        high[at > self.x_range[1]] = np.inf
        if self.hazard_bounds is None:
            high[at <= self.knots[0, self.starts].min()] = 0
        low, high = np.minimum(low, centre), np.maximum(high, centre)
        return _shaped(np.exp(-high), t), _shaped(np.exp(-low), t)

    def inverse(self, a: ArrayLike) -> Any:
        """Return the first point at which the curve reaches level `a`, or NaN if it never does."""
        levels = _numbers(a, "a")
        return _shaped(np.where(self._reached(levels), self._mean_inverse(levels), np.nan), a)

    def inverse_interval(self, a: ArrayLike) -> tuple[Any, Any]:
        """Return (low, high) for the point at which the true curve reaches level `a`.

        A side is infinite where that point may lie beyond the data.
        """
        levels = _numbers(a, "a")
        centre, rising = self._mean_inverse(levels), self._sign * levels
        if self.bounds is None:
            margin = self._margin(centre, (self._inverse(c, levels) for c in self.curves()))
            low, high = centre - margin, centre + margin
            first, last = self._sign * self._end_values()
            low[rising <= first.max()], high[rising > last.min()] = -np.inf, np.inf
        else:
            x, *bounds = self.bounds
            under, over = bounds if self.increasing else (-bounds[1], -bounds[0])
            # Walk outwards from the estimate, to the first point whose bounds exclude the level.
            low = np.minimum(-first_reach(-x[::-1], -over[::-1], just_above(-rising)), centre)
            high = np.maximum(first_reach(x, under, just_above(rising)), centre)
        return _shaped(low, a), _shaped(high, a)

    def table(self) -> dict[str, Any]:
        low, high = self.interval(self.x)
        return {"x": self.x, "estimate": self.estimate, "ci_low": low, "ci_high": high}

    def summary(self) -> str:
        direction = "Increasing" if self.increasing else "Decreasing"
        rows = self.rows or sum(site["rows"] for site in self.sites)
        lines = [
            f"{direction} {TITLES[self.model]}, method {self.method}: {rows:,} rows at "
            f"{len(self.sites)} site{'s' * (len(self.sites) != 1)}",
            f"{self.bins:,} bins{', one for each distinct value' * self.exact}; "
            f"{100 * self.level:g}% {self.interval_type} intervals; {self.bytes_sent:,} bytes sent",
            *filter(None, [self.describe_job()]),
            *self.remarks(),
            "",
        ]
        table = self.table()
        lines.append("".join(f"{name:>14}" for name in table))
        for row in np.unique(np.linspace(0, len(self.x) - 1, SUMMARY_ROWS).round().astype(int)):
            lines.append("".join(f"{column[row]:>14.6g}" for column in table.values()))
        return "\n".join([*lines, *(f"Warning: {warning}" for warning in self.warnings)])

    def remarks(self) -> list[str]:
        """Return a sentence on each check and choice that the job made."""
        lines = []
        direction = "rising" if self.increasing else "falling"
        if "increasing" not in self.settings:
            lines.append(f"No direction was given, so the data chose a {direction} curve.")
        if self.monotone_p_value is not None:
            lines.append(f"Test that a {direction} curve fits: p = {self.monotone_p_value:.2g}.")
        if self.clusters:
            lines.append(f"The intervals and the test allow for {self.clusters:,} clusters.")
        if self.min_count > 1:
            lines.append(f"Each bin holds at least {self.min_count} rows.")
        if self.withheld:
            lines.append(
                f"Steps of fewer rows are suppressed: they hold {self.withheld:,} of the rows."
            )
        return lines

    def _totals(self, name: str) -> Totals:
        if not self.bins:
            raise InputError(f"The curve has no {name}: it has fewer than min_count rows.")
        if self.totals is None:
            raise InputError(f"{name} needs pooled totals. Fit again, by the method 'binned'.")
        return Totals(*self.totals)

    def _cumulative_hazards(self, t: ArrayLike) -> list[Floats]:
        if self.model != "hazard":
            raise InputError(f"Only a hazard has a survival; this is a {TITLES[self.model]}.")
        return [integral(x, values, _numbers(t, "t")) for x, values in self.curves()]

    @property
    def _sign(self) -> int:
        return 1 if self.increasing else -1

    def _mean(self, at: Floats) -> Floats:
        return self._weighted_sum(evaluate(x, values, at) for x, values in self.curves())

    def _inverse(self, curve: Floats, levels: Floats) -> Floats:
        x, values = curve
        return np.clip(first_reach(x, self._sign * values, self._sign * levels), x[0], x[-1])

    def _mean_inverse(self, levels: Floats) -> Floats:
        return self._weighted_sum(self._inverse(curve, levels) for curve in self.curves())

    def _end_values(self) -> Floats:
        return np.array([curve[1, [0, -1]] for curve in self.curves()]).T

    def _reached(self, levels: Floats) -> Any:
        least, greatest = np.sort(self._weighted_sum(self._end_values().T))
        return (least <= levels) & (levels <= greatest)

    def _weighted_sum(self, by_curve: Any) -> Any:
        return sum(share * values for share, values in zip(self.shares, by_curve, strict=True))

    def _margin(self, centre: Floats, by_site: Any) -> Floats:
        """Return half of Student's interval for a mean weighted by inverse variances."""
        from scipy.special import stdtrit

        freedom = len(self.shares) - 1
        variance = self._weighted_sum((values - centre) ** 2 for values in by_site) / freedom
        margin = stdtrit(freedom, (1 + self.level) / 2) * np.sqrt(variance)
        # Sites that agree, as when none has an event, show nothing of the noise.
        return (
            np.where(margin <= AGREEMENT * np.abs(centre), np.inf, margin) if self.noise else margin
        )


def _numbers(given: ArrayLike, name: str) -> Floats:
    try:
        return np.asarray(given, dtype=np.float64).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers: {error}.") from None


def _shaped(values: Floats, like: ArrayLike) -> Any:
    return values.reshape(np.shape(like))[()]
