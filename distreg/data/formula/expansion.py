"""The columns that a formula makes of the rows, in a fit and in its predictions."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from distreg.arrays import Floats, codes_to_indexes
from distreg.data.formula.coding import CodedFactor, Coding, Term
from distreg.data.formula.expressions import get_moments_key
from distreg.data.formula.factors import BASIS_OPTIONS, parse_factor
from distreg.data.formula.materializer import Materializer, Operand
from distreg.data.formula.parsing import Formula, get_number_alias
from distreg.data.rows import Block, Rows
from distreg.errors import InputError

BATCH_ENTRIES = 1 << 22
CACHED_ENTRIES = 1 << 25  # up to this size, the columns are computed once


@dataclass(frozen=True)
class Expansion(Coding):
    """A formula with all that was learned from the rows."""

    @classmethod
    def restore(cls, record: dict[str, Any]) -> "Expansion":
        def select_fields(kind: type) -> dict[str, Any]:
            return {x.name: record[x.name] for x in fields(kind) if x.name in record}

        formula, constants = Formula(**select_fields(Formula)), dict(record["constants"])
        for node in (node for factor in formula.get_factors() for node in factor.standardized):
            if (key := get_moments_key(node)) not in constants:  # format 2 has no backticks in it
                constants[key] = constants[key.replace("`", "")]
        return replace(cls(formula, **select_fields(cls)), constants=constants)

    def record(self) -> dict[str, Any]:
        record = asdict(self)
        return record.pop("formula") | record | {"groups": self.groups}

    @property
    def number_aliases(self) -> dict[str, str]:
        return {get_number_alias(name): name for name in self.numbers}

    @property
    def variables(self) -> list[str]:
        """The columns that new rows need, as they are named in "X"."""
        return [*self.number_aliases, *self.formula.get_variables(with_response=False)]

    @property
    def groups(self) -> dict[str, list[str]]:
        """The columns of each term of the formula."""
        return {term.name: term.columns for term in self._terms}

    @property
    def columns(self) -> dict[str, list[str]]:
        offset = {"offset": [" + ".join(self.formula.offsets)]} if self.formula.offsets else {}
        matrix = [name for term in self._terms for name in term.columns]
        return {"X": matrix, "y": [parse_factor(self.formula.response).name]} | offset

    def apply(self, rows: Rows, with_response: bool = False) -> Rows:
        """Replace the variables in "X" by the formula's columns. New rows need no response."""
        columns = {role: tuple(names) for role, names in self.columns.items()}
        vectors = [*self.formula.offsets, *[self.formula.response] * with_response]
        if not with_response:
            del columns["y"]
        products = [[self._make_operand(x, rows) for x in term.factors] for term in self._terms]
        products += [[Operand(text, parse_factor(text).argument)] for text in vectors]
        materializer = Materializer(products, self.constants, self._index_columns(rows))
        column_count, term_count = len(columns["X"]), len(self._terms)

        def expand(block: Block) -> Block:
            parts = materializer.evaluate(block["X"])
            matrix = np.empty((len(block), column_count), order="F")
            kept = [x[:, term.skipped_count :] for x, term in zip(parts, self._terms, strict=False)]
            np.concatenate([matrix[:, :0], *kept], axis=1, out=matrix)
            values = {"X": matrix}
            if self.formula.offsets:
                offsets = parts[term_count : term_count + len(self.formula.offsets)]
                values["offset"] = np.sum(offsets, axis=0)[:, 0]
            if with_response:
                values["y"] = parts[-1][:, 0].copy()
                if not all(np.isfinite(array).all() for array in values.values()):
                    self._raise_undefined(rows, block)
            return replace(block, values={**block.values, **values})

        def iterate_blocks() -> Iterator[Block]:
            step = max(1, BATCH_ENTRIES // max(1, column_count))
            for block in rows.blocks():
                for start in range(0, len(block), step):
                    yield expand(block.take(np.arange(start, min(start + step, len(block)))))

        is_cached = with_response and len(rows) * column_count <= CACHED_ENTRIES
        return replace(
            rows,
            blocks=list(iterate_blocks()).__iter__ if is_cached else iterate_blocks,
            columns={**rows.columns, **columns},
            levels={name: labels for name, labels in rows.levels.items() if name in columns["X"]},
        )

    def make_evaluator(
        self, nodes: Sequence[ast.expr | int], rows: Rows
    ) -> Callable[[Block], list[Floats]]:
        """Return a function that gives the values of some expressions in a block of `rows`."""
        products = [[Operand(index, node)] for index, node in enumerate(nodes)]
        materializer = Materializer(products, self.constants, self._index_columns(rows))
        return lambda block: [values[:, 0] for values in materializer.evaluate(block["X"])]

    def get_argument(self, coded: CodedFactor, rows: Rows) -> ast.expr | int:
        """Return the expression for a factor's values, or the index of a categorical's codes."""
        factor = coded.factor
        return rows.columns["X"].index(factor.name) if coded.is_categorical else factor.argument

    @cached_property
    def _terms(self) -> list[Term]:
        return self.code_terms()

    def _index_columns(self, rows: Rows) -> dict[str, int]:
        indexes = {name: index for index, name in enumerate(rows.columns["X"])}
        return indexes | {name: indexes[alias] for alias, name in self.number_aliases.items()}

    def _make_operand(self, coded: CodedFactor, rows: Rows) -> Operand:
        factor, encode = coded.factor, None
        if factor.kind in BASIS_OPTIONS:
            encode = factor.make_basis(self.constants)
        elif coded.levels is not None and coded.is_boolean:
            encode = _encode_boolean
        elif coded.levels is not None:
            labels = rows.levels.get(factor.name, ())  # a rank with no rows has none
            encode = _make_indicator_encoder(labels, coded.levels)
        return Operand((coded.key, coded.levels), self.get_argument(coded, rows), encode)

    def _raise_undefined(self, rows: Rows, block: Block) -> None:
        """Name a row whose values are finite, but for which an expression is not."""
        factors = [x for x in self.formula.get_factors() if not x.column]
        evaluate = self.make_evaluator([factor.argument for factor in factors], rows)
        # A value that is itself missing or infinite is refused later, with its own remedy.
        is_complete = np.isfinite(block["X"]).all(axis=1)
        for factor, values in zip(factors, evaluate(block), strict=True):
            if (is_undefined := is_complete & ~np.isfinite(values)).any():
                advice = " A Poisson fit ignores an exposure of 0 only in a row with no events."
                raise InputError(
                    f"{block.place(int(is_undefined.argmax()))} gives no finite value of "
                    f"{factor.text}. Correct the row or leave it out."
                    + advice
                    * (factor.kind == "offset")
                )


def _encode_boolean(values: Floats) -> Floats:
    return np.array([1 - values, values]).T


def _make_indicator_encoder(
    labels: Sequence[str], levels: Sequence[str]
) -> Callable[[Floats], Floats]:
    """Return the map from codes into a rank's `labels` to an indicator of each of `levels`."""
    indexes = {level: index for index, level in enumerate(levels)}
    lookup = np.array([*(indexes.get(label, -1) for label in labels), -1])

    def encode(codes: Floats) -> Floats:
        row_indexes = lookup[codes_to_indexes(codes)]
        indicators = (np.arange(len(levels))[:, None] == row_indexes).astype(float).T
        indicators[np.isnan(codes)] = np.nan
        return indicators

    return encode
