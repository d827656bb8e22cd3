"""The factors that a formula's terms multiply: a column, an expression, or a basis of one."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from distreg.arrays import Floats
from distreg.checks import finite_number, whole_number
from distreg.data.formula.expressions import (
    OUTERMOST_FUNCTIONS,
    Constants,
    find_standardized,
    get_column_name,
    get_function_name,
    get_moments_key,
    parse_expression,
    walk_expression,
)
from distreg.errors import InputError

MAX_DF, MAX_DEGREE = 50, 10
# The bases, with the arguments that may follow the column.
BASIS_OPTIONS = {"bs": ("df", "knots", "degree"), "ns": ("df", "knots"), "poly": ("degree",)}


@dataclass(frozen=True)
class Factor:
    text: str
    kind: str  # one of `OUTERMOST_FUNCTIONS`, or "" for a plain column or expression
    argument: ast.expr
    df: int = 0
    knots: tuple[float, ...] = ()  # the inner ones, if the user gave them
    degree: int = 3

    @cached_property
    def column(self) -> str | None:
        """The column that this factor is, if it is not transformed."""
        return get_column_name(self.argument) if self.kind in ("", "C") else None

    @property
    def name(self) -> str:
        return self.column or self.text

    @cached_property
    def variables(self) -> list[str]:
        return list(filter(None, map(get_column_name, walk_expression(self.argument))))

    @property
    def standardized(self) -> list[ast.expr]:
        """The expressions whose pooled mean and standard deviation this factor needs."""
        return [self.argument] * (self.kind == "poly") + find_standardized(self.argument)

    @property
    def inner_knot_count(self) -> int:
        return len(self.knots) or self.df - (self.degree if self.kind == "bs" else 1)

    def get_suffixes(self, constants: Constants) -> list[str]:
        """Return what follows the factor's name in the name of each of its columns."""
        if self.kind not in BASIS_OPTIONS:
            return [""]
        column_count = self.make_basis(constants)(np.zeros(1)).shape[1]
        return [f"[{index + 1}]" for index in range(column_count)]

    def make_basis(self, constants: Constants) -> Callable[[Floats], Floats]:
        """Return the map from the argument's values to a basis that lacks the constant."""
        if self.kind == "poly":
            mean, std = constants[get_moments_key(self.argument)]
            return lambda x: np.vander((x - mean) / std, self.degree + 1, increasing=True)[:, 1:]
        from scipy.interpolate import BSpline, CubicSpline

        # Dividing by a power of two is exact, and keeps the coefficients from overflowing.
        knots = np.array(constants[self.text])
        unit = np.ldexp(0.5, np.frexp(knots[-1] - knots[0])[1])
        knots = knots / unit
        if self.kind == "bs":
            padded = np.pad(knots, self.degree, mode="edge")
            b_spline = BSpline(padded, np.eye(len(knots) + self.degree - 1)[:, 1:], self.degree)
            return lambda x: b_spline(x / unit)
        # Each column is 1 at its own knot and 0 at the others, and linear beyond the ends.
        spline = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")

        def evaluate_natural_spline(x: Floats) -> Floats:
            x = x / unit
            inside = x.clip(knots[0], knots[-1])
            return spline(inside) + (x - inside)[:, None] * spline(inside, 1)

        return evaluate_natural_spline


@lru_cache(1 << 15)
def parse_factor(text: str) -> Factor:
    """Parse and validate one factor of a formula."""
    node = parse_expression(text)
    kind = get_function_name(node)
    if not isinstance(node, ast.Call) or kind not in OUTERMOST_FUNCTIONS:
        factor = Factor(text, "", node)
    else:
        options = _read_options(text, kind, node)
        factor = Factor(text, kind, node.args[0], **_validate_options(text, kind, options))
    if not factor.variables or (kind == "C" and not factor.column):
        raise InputError(f"In the formula, {text} needs the name of a column.")
    if any(map(find_standardized, factor.standardized)):
        raise InputError("In a formula, center() and scale() cannot stand in each other or poly().")
    return factor


def _read_options(text: str, kind: str, call: ast.Call) -> dict[Any, Any]:
    names = BASIS_OPTIONS.get(kind, ())
    given: dict[Any, ast.expr] = dict(zip(names, call.args[1:], strict=False))
    given |= {keyword.arg: keyword.value for keyword in call.keywords}
    is_complete = len(given) == len(call.args) - 1 + len(call.keywords)
    if not is_complete or given.keys() - set(names):
        then = f", then {', '.join(names)}" * bool(names)
        advice = (
            " To choose the reference level, use reference={'column': 'level'} (--reference); "
            "for other contrasts, use contrasts=."
        )
        raise InputError(
            f"In the formula, {text} takes a column{then}, and nothing else."
            + advice * (kind == "C")
        )
    try:
        return {name: ast.literal_eval(value) for name, value in given.items()}
    except (ValueError, TypeError):
        raise InputError(f"In the formula, the options of {text} must be plain numbers.") from None


def _validate_options(text: str, kind: str, options: dict[str, Any]) -> dict[str, Any]:
    if kind not in BASIS_OPTIONS:
        return {}
    given = options.get("degree", 2 if kind == "poly" else 3)
    degree = whole_number(f"The degree of {text}", given, 1, MAX_DEGREE)
    if kind == "poly":
        return {"degree": degree}
    if ("df" in options) == ("knots" in options):
        raise InputError(f"In the formula, {text} needs either df or knots.")
    if "df" in options:
        min_df = degree if kind == "bs" else 1
        df = whole_number(f"The df of {text}", options["df"], min_df, MAX_DF)
        return {"degree": degree, "df": df}
    listed = np.ravel(np.array(options["knots"], dtype=object))
    knots = sorted({finite_number(f"A knot of {text}", knot) for knot in listed})
    whole_number(f"The number of knots of {text}", len(knots), 1, MAX_DF)
    return {"degree": degree, "knots": tuple(knots)}
