"""formulaic's algebra of terms, which here refuses an operation that would discard its operand."""

import ast
from collections.abc import Sequence
from functools import partial, reduce
from itertools import combinations
from math import comb
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Factor, Operator, OrderedSet, Term

from distreg.data.formula.aliases import Aliases
from distreg.data.formula.expressions import parse_expression
from distreg.errors import InputError

MAX_TERMS = 20_000
PRODUCTS, POWERS = ("*", ":", "/", "in"), ("**", "^")
ARITHMETIC_ADVICE = "For arithmetic, use I(...), as in I(x^2), I(x / 100) or I(a - b)."


def expand_terms(source: str, aliases: Aliases, dot: Sequence[str]) -> list[list[str]]:
    """Return each term as its factors' texts, by rising degree. The intercept is [].

    Args:
        source: A sum of terms, after `aliases.substitute`.
        dot: The aliases of the columns that `.` stands for.
    """
    resolver = CheckedOperators()
    resolver.aliases, resolver.dot = aliases, dot
    try:
        terms: Any = DefaultFormulaParser(resolver).get_terms(source).root
    except InputError:
        raise
    # formulaic passes on the errors of Python's parser, and raises others on mismatched brackets.
    except (FormulaicError, SyntaxError, ValueError, AttributeError, RecursionError) as error:
        cause = aliases.restore(str(error).splitlines()[0].rstrip("."))
        raise InputError(
            f"Cannot read the formula: {cause}. Write it as 'y ~ a + b', and put `backticks` "
            "around a name that has spaces or signs."
        ) from None
    factors = {factor for term in terms if term.degree for factor in term.factors}
    texts = {factor: _format_factor(factor, aliases) for factor in factors}
    ordered = sorted(terms, key=lambda term: term.degree)
    return [[texts[factor] for factor in term.factors] if term.degree else [] for term in ordered]


def _format_factor(factor: Factor, aliases: Aliases) -> str:
    node = parse_expression(aliases.restore(factor.expr))
    text = ast.unparse(node)
    is_bare_name = isinstance(node, ast.Name) and text[0] not in "`'\""
    return f"`{text}`" if is_bare_name else text


class CheckedOperators(DefaultOperatorResolver):
    aliases: Aliases
    dot: Sequence[str]

    @property
    def operators(self) -> list[Operator]:
        return [
            Operator(
                operator.symbol,
                arity=operator.arity,
                precedence=operator.precedence,
                associativity=operator.associativity,
                fixity=operator.fixity,
                to_terms=partial(self._apply, operator),
            )
            for operator in super().operators
            if operator.symbol in ("+", "-", *PRODUCTS, *POWERS)
        ]

    def _apply(self, operator: Operator, *given: OrderedSet[Term]) -> OrderedSet[Term]:
        symbol, operands = operator.symbol, list(map(self._expand_dot, given))
        left, right = operands[0] if operator.arity == 2 else OrderedSet(), operands[-1]
        if symbol != "+" and not (right and (left or symbol == "-")):
            raise InputError(f"In the formula, an operand of {symbol} has no terms left.")
        if symbol in POWERS:
            return self._raise_to_power(left, right)
        for term in (*left, *right) if symbol in PRODUCTS else right:
            if not term.degree and (symbol in PRODUCTS or term != "1"):
                raise InputError(
                    f"The formula has the number {term} beside {symbol}. {ARITHMETIC_ADVICE}"
                )
        if symbol == "-" and (absent := [term for term in right if term not in left]):
            # As in `a * b * c - a * b * d`, it is enough that some of the terms are present.
            name = self._format(absent[0]) if absent[0].degree else "the intercept"
            if len(absent) == len(right):
                raise InputError(
                    f"The formula removes {name}, which is not among the terms before the minus "
                    f"sign. {ARITHMETIC_ADVICE}"
                )
        if symbol in PRODUCTS:
            _validate_term_count(len(left) * len(right))
            if len(left) == 1 and left == right:
                raise self._make_square_error(left)
        return operator.to_terms(*operands)

    def _expand_dot(self, terms: OrderedSet[Term]) -> OrderedSet[Term]:
        if len(terms) == 1 and self._format(next(iter(terms))) == ".":
            return OrderedSet(Term([Factor(alias)]) for alias in self.dot)
        return terms

    def _raise_to_power(self, base: OrderedSet[Term], power: OrderedSet[Term]) -> OrderedSet[Term]:
        text = " + ".join(map(str, power))
        if not text.isdecimal() or not int(text) or not all(term.degree for term in base):
            raise InputError(
                "Outside a function, ^ takes a sum of terms and a positive integer. "
                + ARITHMETIC_ADVICE
            )
        if len(base) == 1 and int(text) > 1:
            raise self._make_square_error(base)
        degrees = range(1, min(int(text), len(base)) + 1)
        _validate_term_count(sum(comb(len(base), degree) for degree in degrees))
        products = (terms for degree in degrees for terms in combinations(base, degree))
        return OrderedSet(reduce(Term.__mul__, terms) for terms in products)

    def _make_square_error(self, terms: OrderedSet[Term]) -> InputError:
        name = self._format(next(iter(terms)))
        return InputError(
            f"The formula crosses {name} with itself, which gives {name} again. "
            + ARITHMETIC_ADVICE
        )

    def _format(self, term: Term) -> str:
        return self.aliases.restore(":".join(factor.expr for factor in term.factors))


def _validate_term_count(term_count: int) -> None:
    if term_count > MAX_TERMS:
        raise InputError(
            f"The formula has a product of over {MAX_TERMS:,} terms. Limit the degree of its "
            "interactions, as in (a + b + c)^2."
        )
