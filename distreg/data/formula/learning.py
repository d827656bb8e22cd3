"""All that a formula's columns depend on, agreed over the ranks. No row's value is sent."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from distreg.arrays import Floats, codes_to_indexes
from distreg.data.formula.expansion import Expansion
from distreg.data.formula.expressions import get_moments_key
from distreg.data.formula.histogram import Passes, refine_histograms
from distreg.data.formula.knots import MIN_KNOT_ROWS, OUTER_FRACTION, KnotRule
from distreg.data.formula.moments import compute_moments
from distreg.data.formula.nesting import find_nested, list_groupings
from distreg.data.formula.parsing import Formula
from distreg.data.labels import TRUTHS, fold, natural_order
from distreg.data.rows import Block, Rows
from distreg.errors import InputError
from distreg.network import Network


def learn(
    net: Network,
    formula: Formula,
    rows: Rows,
    levels: dict[str, list[str]],
    least: int,
    federated: bool = False,
) -> Expansion:
    """Return the expansion of `formula`, which is the same on every rank. Collective.

    Args:
        levels: The agreed levels of the variables that hold labels.
        least: The `min_count` setting.
        federated: Whether to refuse a mean that would show one rank a few rows of the others.
    """
    numbers = [name for alias, name in formula.number_aliases.items() if alias not in levels]
    if formula.dot_omits is not None:
        formula = formula.expand_dot(_agree_on_columns(net, rows))
    used = {name: levels[name] for name in formula.get_variables() if name in levels}
    expansion = Expansion(formula, used, {}, numbers=numbers)
    _validate_types(expansion)
    expansion = replace(expansion, constants=_learn_moments(net, expansion, rows, least, federated))
    knots = _learn_knots(net, expansion, rows, max(least, MIN_KNOT_ROWS))
    expansion = replace(expansion, constants={**expansion.constants, **knots})
    expansion = replace(expansion, booleans=_agree_on_booleans(net, expansion, rows))
    return replace(expansion, nested=_learn_nesting(net, expansion, rows))


def _agree_on_columns(net: Network, rows: Rows) -> list[str]:
    """Return the variables that have no other role, in the order that the first site has them."""

    def choose_first(ranks: list[tuple[tuple[str, ...], tuple[str, ...]]]) -> tuple[str, ...]:
        first = natural_order(site for sites, _ in ranks for site in sites)[0]
        return next(names for sites, names in ranks if first in sites)

    sites = tuple(site for site, size in zip(rows.sites, rows.sizes, strict=True) if size)
    names = net.reveal("column order", (natural_order(sites)[:1], rows.columns["X"]), choose_first)
    others = [given[0] for role, given in rows.columns.items() if role != "X"]
    taken = set(map(fold, [*others, rows.site_column or ""]))
    return [name for name in names if fold(name) not in taken]


def _validate_types(expansion: Expansion) -> None:
    labelled = expansion.levels.keys() - set(expansion.numbers)
    for factor in expansion.formula.get_factors():
        needs_numbers = not factor.column or factor.text == expansion.formula.response
        if needs_numbers and (names := [name for name in factor.variables if name in labelled]):
            raise InputError(
                f"In the formula, {factor.name} needs numbers, but {names[0]!r} holds labels."
            )


def _make_passes(expansion: Expansion, nodes: Sequence[ast.expr], rows: Rows) -> Passes:
    evaluate = expansion.make_evaluator(nodes, rows)

    def iterate_values() -> Iterator[list[Floats]]:
        for block in rows.blocks():
            yield [values[np.isfinite(values)] for values in evaluate(block)]

    return iterate_values


def _learn_moments(
    net: Network, expansion: Expansion, rows: Rows, min_count: int, federated: bool
) -> dict[str, list[float]]:
    factors = expansion.formula.get_factors()
    nodes = {get_moments_key(node): node for factor in factors for node in factor.standardized}
    if not nodes:
        return {}
    passes = _make_passes(expansion, list(nodes.values()), rows)
    names = list(map(ast.unparse, nodes.values()))
    return dict(zip(nodes, compute_moments(net, passes, names, min_count, federated), strict=True))


def _learn_knots(
    net: Network, expansion: Expansion, rows: Rows, min_count: int
) -> dict[str, list[float]]:
    factors = expansion.formula.get_factors()
    rules = [KnotRule(factor, min_count) for factor in factors if factor.kind in OUTER_FRACTION]
    if not rules:
        return {}
    passes = _make_passes(expansion, [rule.factor.argument for rule in rules], rows)
    histograms = refine_histograms(net, passes, [rule.select_bins for rule in rules], min_count)
    return {x.factor.text: x.place_knots(h) for x, h in zip(rules, histograms, strict=True)}


def _agree_on_booleans(net: Network, expansion: Expansion, rows: Rows) -> list[str]:
    """Return the columns of TRUE and FALSE, among those whose coding would depend on it."""
    names = [x.column for x in expansion.formula.get_factors(with_response=False) if x.column]
    products = replace(expansion, booleans=set(names)).choose_levels() if names else []
    is_affected = any(x.is_boolean and x.levels for factors in products for x in factors)
    if not is_affected:
        return []
    seen = [rows.labels[x].origins.keys() if x in rows.labels else set() for x in names]
    is_local = [bool(labels) and labels <= set(TRUTHS) for labels in seen]
    totals = net.sum("Boolean columns", is_local)
    return [name for name, total in zip(names, totals, strict=True) if total > 0.5]


def _learn_nesting(net: Network, expansion: Expansion, rows: Rows) -> list[list[str]]:
    """Return, for each absorbed factor, the factors of margins that are constant in its levels."""
    groupings = list_groupings(expansion.formula, rows)
    candidates = {
        other.factor.text: other
        for factors in (expansion.choose_levels() if groupings else ())
        for coded in filter(expansion.has_all_levels, factors)
        for other in factors
        if other is not coded
    }
    if not candidates:
        return [[] for _ in groupings]
    arguments = [expansion.get_argument(coded, rows) for coded in candidates.values()]
    evaluate = expansion.make_evaluator(arguments, rows)
    lookups = {}  # from a rank's own codes to the agreed ones
    for index, coded in enumerate(candidates.values()):
        if coded.is_categorical:
            agreed = {level: i for i, level in enumerate(expansion.levels[coded.factor.name])}
            labels = rows.levels.get(coded.factor.name, ())
            lookups[index] = np.array([*(agreed.get(label, np.nan) for label in labels), np.nan])

    def evaluate_agreed(block: Block) -> list[Floats]:
        values = evaluate(block)
        for index, lookup in lookups.items():
            values[index] = lookup[codes_to_indexes(values[index])]
        return values

    is_nested = find_nested(net, rows, groupings, evaluate_agreed, len(candidates))
    return [[x for x, flag in zip(candidates, flags, strict=True) if flag] for flags in is_nested]
