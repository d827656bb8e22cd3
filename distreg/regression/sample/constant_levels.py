"""Levels of an absorbed factor whose response is all 0, or for a logistic fit all 1.

The effect of such a level is infinite, and its rows carry no information on the other terms.
"""

from dataclasses import dataclass

import numpy as np

from distreg.arrays import Floats, Indices, Mask
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.runs import Run
from distreg.regression.sample.sample import Sample


@dataclass(frozen=True)
class ConstantLevels:
    marker: Floats  # coefficients of the raw columns that count each row's constant levels
    level_count: int = 0

    @property
    def terms(self) -> Indices:
        """The terms whose estimate is infinite."""
        return np.flatnonzero(self.marker)

    def select_rows(self, run: Run) -> Mask:
        if not self.level_count:
            return np.zeros(len(run), bool)
        return run.get_raw_matrix().times(self.marker) > 0.5


def find_constant_levels(sample: Sample, max_response: float) -> ConstantLevels:
    """Repeat until none is new: one level's rows may hold all the events of another."""
    levels = ConstantLevels(np.zeros(sample.width))
    while sample.model.level_terms:
        (counts,) = sample.total("events by level", _count_rows, levels, max_response)
        marker, level_count = np.zeros(sample.width), 0
        for terms in sample.model.level_terms:
            reference = counts[:, 0] - counts[:, terms].sum(axis=1)
            by_level = np.column_stack([reference, counts[:, terms]]).round()
            is_constant = (by_level[0] > 0) & (by_level[1:].min(axis=0) == 0)
            marker[0] += is_constant[0]
            marker[terms] = (is_constant[1:] - float(is_constant[0])) * (by_level[0, 1:] > 0)
            level_count += int(is_constant.sum())
        if level_count == levels.level_count:
            break
        levels = ConstantLevels(marker, level_count)
    return levels


def _count_rows(rows: OwnRows, levels: ConstantLevels, max_response: float) -> list[Floats]:
    """Count each level's rows: all, then those outside `levels` with y > 0 and y < max_response."""
    counts = np.zeros((3, rows.units.width))
    for run in rows.iterate_short_runs():
        has_weight = run.weights > 0
        remains = has_weight & ~levels.select_rows(run)
        masks = has_weight, remains & (run.y > 0), remains & (run.y < max_response)
        counts += [run.get_raw_matrix().correlate(mask.astype(float)) for mask in masks]
    return [counts * rows.units.level_mask]
