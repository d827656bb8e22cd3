"""From the text of a formula to its response, terms, offsets and absorbed factors."""

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from distreg.data.formula.aliases import ALIAS, Aliases, spell_name
from distreg.data.formula.expressions import parse_expression
from distreg.data.formula.factors import Factor, parse_factor
from distreg.data.labels import fold
from distreg.errors import InputError

INNERMOST_BRACKETS = re.compile(r"[({][^(){}]*[)}]")
CALL = re.compile(r"[\w.]+\([^()]*\)|\{[^{}]*\}")
UNREAD_COLUMNS = ("(unread 1)", "(unread 2)")  # part of `.` until the table's header is known


@dataclass(frozen=True)
class Formula:
    """Factors are kept as their text, so that a formula can be saved. See `parse_factor`."""

    text: str
    response: str
    terms: list[list[str]]  # each a product of factors
    offsets: list[str]
    intercept: bool
    absorbed: list[str]  # the factors after |, but for the site column; those in `crossed` last
    site_effects: bool  # whether the site column stands after |
    crossed: dict[str, list[str]] = field(default_factory=dict)  # the columns of one such as a:b
    dot_omits: list[str] | None = None  # until `expand_dot`, the columns removed from a `.`

    @classmethod
    def parse(cls, text: Any, site: Any = None, absorb: Sequence[Any] = ()) -> "Formula | None":
        """Return the formula that was given as X, or None if X is something else."""
        if not isinstance(text, str) or "~" not in text:
            return None
        return _parse_formula(text, site, absorb, None)

    def expand_dot(self, columns: Sequence[str]) -> "Formula":
        """Replace `.` by those of `columns` that have no other role in the formula."""
        factors = map(parse_factor, [self.response, *self.offsets])
        used = {name for factor in factors for name in factor.variables}
        used |= {*self.absorbed, *self.number_aliases}
        dot = [*(name for name in columns if name not in used), *(self.dot_omits or ())]
        if unquotable := [name for name in dot if "`" in name]:
            raise InputError(f"The name {unquotable[0]!r} has a backtick. Rename or drop it.")
        terms = _parse_formula(self.text, None, (), dot).terms
        expanded = replace(self, terms=terms, dot_omits=None)
        has_absorbed_terms = any([f"C(`{name}`)"] in self.terms for name in self.absorbed)
        return expanded.with_absorbed_terms() if has_absorbed_terms else expanded

    def with_absorbed_terms(self) -> "Formula":
        """Return the formula for a fit in which the absorbed factors are terms."""
        redundant = [[f"`{name}`"] for name in self.absorbed]
        terms = [term for term in self.terms if term not in redundant]
        return replace(self, terms=terms + [[f"C(`{name}`)"] for name in self.absorbed])

    def get_factors(self, with_response: bool = True) -> list[Factor]:
        texts = [*(text for term in self.terms for text in term), *self.offsets]
        return list(map(parse_factor, dict.fromkeys(texts + [self.response] * with_response)))

    def get_variables(self, with_response: bool = True) -> list[str]:
        """Return the columns that the formula reads, and last the crossed factors among terms."""
        names = (name for factor in self.get_factors(with_response) for name in factor.variables)
        return sorted(dict.fromkeys(names), key=self.crossed.__contains__)

    @property
    def categorical(self) -> list[str]:
        return [factor.name for factor in self.get_factors() if factor.kind == "C"]

    @property
    def number_aliases(self) -> dict[str, str]:
        """By alias, the columns that stand both in C() and outside it, and so are read twice."""
        factors = [factor for factor in self.get_factors() if factor.kind != "C"]
        outside = {name for factor in factors for name in factor.variables}
        return {get_number_alias(name): name for name in self.categorical if name in outside}


def get_number_alias(name: str) -> str:
    return f"{name} (as a number)"


def _parse_formula(text: str, site: Any, absorb: Sequence[Any], dot: list[str] | None) -> Formula:
    from distreg.data.formula.algebra import expand_terms  # formulaic is slow to import

    aliases = Aliases()
    left, right, after_bar = _split_formula(aliases.substitute(text), text)
    response = _parse_response(aliases.restore(left))
    products = expand_terms(after_bar.replace("^", ":"), aliases, ())
    absorbed = [[str(name)] for name in absorb] + [_get_columns(term) for term in products if term]
    has_site = [site is not None and list(map(fold, x)) == [fold(str(site))] for x in absorbed]
    absorbed = [names for names, is_site in zip(absorbed, has_site, strict=True) if not is_site]

    is_dot_pending = dot is None and "." in aliases.spellings.values()
    if dot is None:
        taken = {*response.variables, *(names[0] for names in absorbed if len(names) == 1)}
        dot = [name for name in _find_bare_names(right, aliases) if name not in taken]
    members = dict.fromkeys([*dot, *UNREAD_COLUMNS * is_dot_pending])
    terms = expand_terms(right, aliases, [aliases.get_alias(spell_name(name)) for name in members])
    main_effects = {parse_factor(term[0]).column for term in terms if len(term) == 1}
    unread = {f"`{name}`" for name in UNREAD_COLUMNS}
    has_intercept = [] in terms
    terms = [[text for text in term if text not in unread] for term in terms]

    offsets = [x for term in terms for x in term if parse_factor(x).kind == "offset"]
    if any(len(term) > 1 and not set(term).isdisjoint(offsets) for term in terms):
        raise InputError("In a formula, an offset cannot be part of an interaction.")
    if any(response.text in term for term in terms):
        raise InputError(f"The response {response.name} stands on both sides of the formula.")
    if not (any(terms) or absorbed or any(has_site) or is_dot_pending):
        raise InputError(f"The formula {text!r} has no predictor.")
    return Formula(
        text,
        response.text,
        [term for term in terms if term and term[0] not in offsets],
        offsets,
        has_intercept,
        list(dict.fromkeys(":".join(names) for names in sorted(absorbed, key=len))),
        any(has_site),
        {":".join(names): names for names in sorted(absorbed, key=len) if len(names) > 1},
        [name for name in dot if name not in main_effects] if is_dot_pending else None,
    )


def _split_formula(source: str, text: str) -> tuple[str, str, str]:
    """Return the response, the terms and the absorbed factors of a `source` with aliases."""
    if "|" in source and source.count("|") > _remove_nested(source, INNERMOST_BRACKETS).count("|"):
        raise InputError(
            "Random effects such as (1 | g) are not supported. For a fixed effect of each level, "
            "write 'y ~ x | g' or use absorb=; for dependent rows, use cluster=."
        )
    parts = re.fullmatch(r"([^~|]*[^~|\s])\s*~\s*([^~|\s][^~|]*)(?:\|\s*([^~|\s][^~|]*))?", source)
    if not parts:
        raise InputError(
            f"A formula is one response, ~, its terms and at most one | with columns after it, "
            f"unlike {text!r}."
        )
    return parts[1], parts[2], parts[3] or ""


def _remove_nested(source: str, pattern: re.Pattern[str]) -> str:
    while pattern.search(source):
        source = pattern.sub(" ", source)
    return source


def _find_bare_names(source: str, aliases: Aliases) -> Iterable[str]:
    """Return the columns that stand outside any function."""
    spellings = map(aliases.restore, dict.fromkeys(ALIAS.findall(_remove_nested(source, CALL))))
    return (spelling.strip("`") for spelling in spellings if spelling != ".")


def _parse_response(text: str) -> Factor:
    """The left side is arithmetic, as in R."""
    text = text.strip()
    node = parse_expression(text[1:-1] if text[0] + text[-1] == "{}" else text)
    response = parse_factor(ast.unparse(node))
    if response.kind:
        raise InputError(f"A formula has one response, which cannot be {response.text}.")
    return parse_factor(f"`{response.column}`") if response.column else response


def _get_columns(term: list[str]) -> list[str]:
    names = [parse_factor(text).column for text in term]
    if not all(names):
        raise InputError(f"After | a formula takes columns, unlike {':'.join(term)}.")
    return list(dict.fromkeys(map(str, names)))
