"""The columns of each term: which levels of a factor get an indicator, and what they are named.

The rule is R's. In an interaction a factor omits its reference level if the product of the other
factors, its margin, is already in the model.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from distreg.data.formula.expressions import Constants
from distreg.data.formula.factors import Factor, parse_factor
from distreg.data.formula.parsing import Formula
from distreg.data.labels import TRUTHS
from distreg.errors import InputError

MAX_COLUMNS = 20_000


@dataclass(frozen=True)
class CodedFactor:
    factor: Factor
    is_categorical: bool
    is_boolean: bool
    levels: tuple[str, ...] | None = None  # those with an indicator; None if it is used as it is

    @property
    def key(self) -> str:
        """Equal for two spellings of one factor, such as C(arm) and arm."""
        return f"C(`{self.factor.column}`)" if self.is_categorical else self.factor.text

    @property
    def has_levels(self) -> bool:
        return self.is_categorical or self.is_boolean


@dataclass(frozen=True)
class Term:
    """A product of factors. A categorical on its own stays one column, of its levels' indexes."""

    name: str
    factors: list[CodedFactor]
    columns: list[str]
    skipped_count: int  # leading columns that the intercept stands for


@dataclass(frozen=True)
class Coding:
    """All that the columns of a formula depend on."""

    formula: Formula
    levels: Mapping[str, Sequence[str]]  # of the variables that hold labels
    constants: Constants
    booleans: Collection[str] = ()  # the columns of TRUE and FALSE, if any needs both levels
    numbers: Collection[str] = ()  # the columns that are numbers outside their C()
    # For each absorbed factor, the factors of margins that are constant within its levels.
    nested: Sequence[Collection[str]] = ()

    def code_terms(self) -> list[Term]:
        products = self.choose_levels()
        names = [":".join(x.factor.name for x in factors) for factors in products]
        # A column with a factor's name is taken for its codes, so those names are reserved.
        coded = {x[0].factor.name for x in products if len(x) == 1 and x[0].is_categorical}
        reserved = sorted(self.levels.keys() - coded)
        counts = Counter(names + reserved)
        # Where two terms would have one name, as `log(x)` and log(x) do, each keeps its spelling.
        terms = [
            self._name_columns(factors, is_verbatim=counts[name] > 1)
            for name, factors in zip(names, products, strict=True)
        ]
        counts = Counter([term.name for term in terms] + reserved)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise InputError(f"Two terms would be named {repeated[0]!r}. Rename the column.")
        return [term for term in terms if term.columns]

    def choose_levels(self) -> list[list[CodedFactor]]:
        """Return the distinct terms, with the levels that each of their factors keeps."""
        classified = (list(map(self._classify, term)) for term in self.formula.terms)
        products = list({tuple(x.key for x in term): term for term in classified}.values())
        # Without an intercept, the regression gives one factor or the sites all their levels.
        has_constant = self.formula.intercept or self.formula.site_effects or bool(self.nested)
        has_constant |= any(len(x) == 1 and x[0].is_categorical for x in products)
        earlier: dict[frozenset[str], set[frozenset[str]]] = defaultdict(set)
        nested = list(map(set, self.nested))

        def is_in_model(margin: list[CodedFactor]) -> bool:
            """An earlier term spans a margin if it has only factors with levels besides."""
            numeric, discrete = _split_keys(margin)
            texts = {x.factor.text for x in margin}
            return (
                (has_constant and not margin)
                or discrete in earlier[numeric]
                or any(map(discrete.issubset, earlier[numeric]))
                or any(map(texts.issubset, nested))
            )

        coded = []
        for factors in products:
            margins = ([other for other in factors if other is not x] for x in factors)
            coded.append(
                [
                    self._with_levels(x, len(factors), is_in_model(margin))
                    for x, margin in zip(factors, margins, strict=True)
                ]
            )
            numeric, discrete = _split_keys(factors)
            earlier[numeric].add(discrete)
        return coded

    def _classify(self, text: str) -> CodedFactor:
        factor = parse_factor(text)
        is_number = factor.kind != "C" and factor.column in self.numbers
        is_categorical = factor.column in self.levels and not is_number
        return CodedFactor(
            factor, is_categorical, not is_categorical and factor.column in self.booleans
        )

    def _with_levels(self, coded: CodedFactor, degree: int, has_margin: bool) -> CodedFactor:
        if coded.is_categorical and degree > 1:
            return replace(coded, levels=tuple(self.levels[coded.factor.name][has_margin:]))
        # Without its reference level, a Boolean is the column of 0 and 1 that it was read as.
        return replace(coded, levels=TRUTHS) if coded.is_boolean and not has_margin else coded

    def _name_columns(self, factors: list[CodedFactor], is_verbatim: bool) -> Term:
        is_verbatim &= not (len(factors) == 1 and factors[0].is_categorical)
        prefixes = [x.factor.text if is_verbatim else x.factor.name for x in factors]
        names = [
            [prefix + suffix for suffix in x.factor.get_suffixes(self.constants)]
            if x.levels is None
            else [f"{prefix}[{level}]" for level in x.levels]
            for x, prefix in zip(factors, prefixes, strict=True)
        ]
        if (column_count := prod(map(len, names))) > MAX_COLUMNS:
            raise InputError(
                f"{':'.join(prefixes)} would have {column_count:,} columns, and the limit is "
                f"{MAX_COLUMNS:,}. Merge some levels."
            )
        has_all_cells = all(self.has_all_levels(x) for x in factors)
        has_constant = self.formula.intercept or bool(self.nested and self.formula.absorbed)
        skipped_count = int(has_all_cells and has_constant)
        columns = list(map(":".join, product(*names)))[skipped_count:]
        return Term(":".join(prefixes), factors, columns, skipped_count)

    def has_all_levels(self, coded: CodedFactor) -> bool:
        all_levels = self.levels[coded.factor.name] if coded.is_categorical else TRUTHS
        return coded.levels is not None and len(coded.levels) == len(all_levels)


def _split_keys(factors: list[CodedFactor]) -> tuple[frozenset[str], frozenset[str]]:
    """Return the keys of the numeric factors, and of those with levels."""
    discrete = frozenset(x.key for x in factors if x.has_levels)
    return frozenset(x.key for x in factors) - discrete, discrete
