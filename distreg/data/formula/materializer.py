"""Products of factors, computed by formulaic's materializer.

formulaic evaluates a factor with `eval`. The source that it gets here is generated from a tree that
has passed the allow-list, and consists of calls to generated names: no character of it comes from a
formula or a saved result.
"""

import ast
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from distreg.arrays import Floats
from distreg.data.formula.expressions import (
    Constants,
    get_column_name,
    get_moments_key,
    get_operation,
    is_number,
)

# These would turn a missing value into a number: NaN ** 0 is 1, and NaN > 0 is false.
HIDES_NAN = (np.power, np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


@dataclass(frozen=True)
class Operand:
    """An expression, and the map from its values to a factor's columns."""

    key: Hashable  # operands with one key are computed once
    expression: ast.expr | int = field(compare=False)  # or the index of a column
    encode: Callable[[Floats], Floats] | None = field(default=None, compare=False)


class Materializer:
    """Computes the row-wise Kronecker products of operands, the last varying fastest."""

    def __init__(
        self,
        products: Sequence[Sequence[Operand]],
        constants: Constants,
        column_indexes: Mapping[str, int],
    ) -> None:
        """`column_indexes` gives each variable's column in the matrices to be evaluated."""
        from formulaic import SimpleFormula
        from formulaic.parser.types import Factor, Term

        self._constants, self._column_indexes = constants, column_indexes
        self._context: dict[str, Any] = {}
        self._used_indexes: set[int] = set()
        factors: dict[tuple[int, Operand], Factor] = {}  # by position too, as a Term ignores order
        self._terms: list[Term | int] = []
        for product in products:
            index = self._find_column(product[0].expression)
            if len(product) == 1 and index is not None and not product[0].encode:
                self._terms.append(index)  # needs no computation
                continue
            for key in enumerate(reversed(product)):  # formulaic varies the first fastest
                if key not in factors:
                    encode = self._bind(partial(_encode_columns, key[1].encode))
                    source = f"{encode}({self._generate_source(key[1].expression)})"
                    factors[key] = Factor(source, eval_method="python")
            self._terms.append(Term(factors[key] for key in enumerate(reversed(product))))
        self._formula = SimpleFormula(
            list(dict.fromkeys(x for x in self._terms if type(x) is Term))
        )

    def evaluate(self, matrix: Floats) -> list[Floats]:
        """Return a matrix for each product, in which an undefined value is NaN or infinite."""
        import pandas as pd
        from formulaic.materializers import PandasMaterializer

        computed: Any = None
        if self._formula:
            columns = {f"x{i}": matrix[:, i].astype(float, copy=False) for i in self._used_indexes}
            rows = pd.DataFrame(index=range(len(matrix)))
            with np.errstate(all="ignore"):
                computed = PandasMaterializer(rows, self._context | columns).get_model_matrix(
                    self._formula, ensure_full_rank=False, na_action="ignore"
                )
            values, slices = computed.to_numpy(), computed.model_spec.term_slices
        return [
            matrix[:, [term]].astype(float, copy=False)
            if isinstance(term, int)
            else values[:, slices[term]]
            for term in self._terms
        ]

    def _bind(self, value: Any) -> str:
        name = f"f{len(self._context)}"
        self._context[name] = value
        return name

    def _find_column(self, node: ast.expr | int) -> int | None:
        if isinstance(node, int):
            return node
        name = get_column_name(node)
        return None if name is None else self._column_indexes[name]

    def _generate_source(self, node: Any) -> str:
        if (index := self._find_column(node)) is not None:
            self._used_indexes.add(index)
            return f"x{index:d}"
        if is_number(node):
            return self._bind(np.float64(ast.unparse(node)))
        operation, operands = get_operation(node)
        function: Callable[..., Floats]
        if isinstance(operation, str):
            mean, std = self._constants[get_moments_key(operands[0])]
            function = partial(_standardize, mean, std if operation == "scale" else 1)
        else:
            function = partial(_propagate_nan, operation) if operation in HIDES_NAN else operation
        return f"{self._bind(function)}({', '.join(map(self._generate_source, operands))})"


def _encode_columns(encode: Callable[[Floats], Floats] | None, values: Floats) -> Floats:
    return np.asfortranarray(encode(values)) if encode else values


def _standardize(mean: float, std: float, values: Floats) -> Floats:
    return (values - mean) / std


def _propagate_nan(operation: np.ufunc, left: Floats, right: Floats) -> Floats:
    return np.where(np.isnan(left) | np.isnan(right), np.nan, operation(left, right))
