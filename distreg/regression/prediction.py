"""Applying coefficients to new rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from distreg.arrays import Floats
from distreg.data import Block, Rows
from distreg.data.rows import absorbed_roles
from distreg.regression.sample.design import Design, Stored

DIRECTION_TOLERANCE = 1e-9  # a row with a larger component in a direction is not orthogonal to it


@dataclass(frozen=True)
class LinearPredictor:
    design: Design
    coef: Floats
    effects: Sequence[Floats] = ()  # of each absorbed factor, and last of any absorbed sites

    def evaluate(self, block: Block, span: slice, x: Stored) -> Floats:
        eta = self.coef[0] + x @ self.coef[1:] if self.design.intercept else x @ self.coef
        for role, values in absorbed_roles(self.effects[:-1]).items():
            eta += values[block[role][span].astype(np.intp)] if len(values) else np.nan
        if self.effects and len(self.effects[-1]):
            eta += self.effects[-1][block.site[span]]
        return eta


def predict_rows(
    predictor: LinearPredictor, checks: Mapping[str, LinearPredictor], rows: Rows
) -> tuple[Floats, Counter[str]]:
    """Return the linear predictor, with NaN where one of `checks` is not zero, and those counts."""
    parts, failure_counts = [np.empty(0)], Counter[str]()
    for block, span, x in predictor.design.encode(rows):
        eta = predictor.evaluate(block, span, x)
        if "offset" in block.values:
            eta += block["offset"][span]
        for cause, check in checks.items():
            fails = np.abs(check.evaluate(block, span, x)) > DIRECTION_TOLERANCE
            eta[fails] = np.nan
            failure_counts[cause] += int(fails.sum())
        parts.append(eta)
    return np.concatenate(parts), +failure_counts
