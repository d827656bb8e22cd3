"""Rows with no exposure and no events, which add nothing to a Poisson likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distreg.arrays import Floats, Mask
from distreg.data.formula import Expansion, Formula
from distreg.data.formula.factors import parse_factor
from distreg.data.rows import Block, Rows
from distreg.data.screening import where


@dataclass(frozen=True)
class LogExposure:
    """The `offset` argument of a Poisson fit, which may be None if a formula has the offset."""

    offset: Any


def drop_unexposed(rows: Rows, formula: Formula | None) -> Rows:
    """Leave out the rows whose offset is -inf and whose response is 0."""
    if not len(rows) or not ("offset" in rows.columns or (formula and formula.offsets)):
        return rows
    evaluate = _make_evaluator(rows, formula)

    def is_kept(block: Block) -> Mask:
        response, *offsets = *evaluate(block), block.values.get("offset", 0.0)
        return (response != 0) | ~np.isneginf(sum(offsets))

    sizes = np.zeros(len(rows.sites), dtype=np.intp)
    for block in rows.blocks():
        sizes += np.bincount(block.site[is_kept(block)], minlength=len(sizes))
    if sizes.sum() == len(rows):
        return rows
    return replace(where(rows, is_kept), sizes=tuple(sizes.tolist()))


def _make_evaluator(rows: Rows, formula: Formula | None) -> Callable[[Block], list[Floats]]:
    """Return a function that gives a block's response, and then the offsets of `formula`."""
    if formula is None:
        return lambda block: [block["y"]]
    factors = list(map(parse_factor, [formula.response, *formula.offsets]))
    numbers = list(formula.number_aliases.values())
    labelled = rows.levels.keys() - set(numbers)
    # Pooled means are not known yet, and labels are refused later.
    if any(x.standardized or labelled.intersection(x.variables) for x in factors):
        return lambda block: [np.ones(len(block))]
    expansion = Expansion(formula, {}, {}, numbers=numbers)
    return expansion.make_evaluator([factor.argument for factor in factors], rows)
