"""Arithmetic on columns: Python's syntax, restricted to an allow-list."""

import ast
import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from distreg.data.formula.aliases import Aliases
from distreg.errors import InputError

FUNCTIONS: dict[str, np.ufunc] = {
    "I": np.positive,
    "abs": np.abs,
    "cos": np.cos,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "sin": np.sin,
    "sqrt": np.sqrt,
}
OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
STANDARDIZERS = ("center", "scale")  # these need the pooled mean and standard deviation
OUTERMOST_FUNCTIONS = ("C", "bs", "ns", "offset", "poly")
MAX_DEPTH = 150  # Python's parser takes 200 nested calls

Constants = Mapping[str, Sequence[float]]  # knots, means and standard deviations


def parse_expression(text: str) -> ast.expr:
    """Return an expression's tree. The `id` of a column's `Name` is its `spell_name`."""
    aliases = Aliases()
    source = aliases.substitute(text).replace("^", "**")  # as in R
    try:
        with warnings.catch_warnings(action="error", category=SyntaxWarning):
            tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"The formula has {text!r}, which is not an expression.") from None
    nodes: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        for node in nodes:
            if isinstance(node, ast.Name):
                node.id = aliases.spellings.get(node.id, node.id)
        if not (nodes := [child for node in nodes for child in ast.iter_child_nodes(node)]):
            return tree
    raise InputError(f"An expression in the formula nests more than {MAX_DEPTH} operations.")


def get_column_name(node: ast.expr) -> str | None:
    is_column = isinstance(node, ast.Name) and node.id != "." and node.id[0] not in "'\""
    return ast.unparse(node).strip("`") if is_column else None


def get_function_name(node: ast.expr) -> str | None:
    return ast.unparse(node.func).removeprefix("np.") if isinstance(node, ast.Call) else None


def get_moments_key(node: ast.expr) -> str:
    return f"mean and deviation of {ast.unparse(node)}"


def is_number(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) in (int, float)


def walk_expression(node: ast.expr) -> Iterator[ast.expr]:
    """Yield an expression and all its parts, and refuse any that is not allowed."""
    yield node
    if get_column_name(node) is None and not is_number(node):
        for operand in get_operation(node)[1]:
            yield from walk_expression(operand)


def find_standardized(node: ast.expr) -> list[ast.expr]:
    """Return the arguments of `center` and `scale` within an expression."""
    calls = (part for part in walk_expression(node) if isinstance(part, ast.Call))
    return [call.args[0] for call in calls if get_function_name(call) in STANDARDIZERS]


def get_operation(node: ast.expr) -> tuple[np.ufunc | str, list[ast.expr]]:
    """Return a node's function, or its name in `STANDARDIZERS`, and its operands."""
    match node:
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]) if (
            type(operator) in OPERATORS
        ):
            return OPERATORS[type(operator)], [left, right]
        case ast.UnaryOp(sign, operand) if type(sign) in OPERATORS:
            return OPERATORS[type(sign)], [operand]
        case ast.Call(_, arguments, keywords):
            name = str(get_function_name(node))
            return _get_function(name, len(arguments), bool(keywords)), arguments
    raise InputError(
        f"The formula has {ast.unparse(node)!r}, but an expression may hold only columns, numbers, "
        "+ - * / **, comparisons and functions."
    )


def _get_function(name: str, argument_count: int, has_keywords: bool) -> np.ufunc | str:
    if name in OUTERMOST_FUNCTIONS:
        raise InputError(f"In a formula, {name}() cannot stand inside a function or a sum.")
    if name not in FUNCTIONS and name not in STANDARDIZERS:
        known = ", ".join(sorted([*FUNCTIONS, *STANDARDIZERS, *OUTERMOST_FUNCTIONS]))
        raise InputError(f"The formula has the unknown function {name!r}. It may use {known}.")
    expected_count = FUNCTIONS[name].nin if name in FUNCTIONS else 1
    if argument_count != expected_count or has_keywords:
        raise InputError(
            f"In a formula, {name}() takes {expected_count} argument(s) and no keyword."
        )
    return FUNCTIONS.get(name, name)
