"""Detecting rows of totals and subtotals, by their arithmetic.

A total equals the sum of all rows before it, and so does the first of several subtotals. Ordinary
data have such coincidences too, as in 1, 1, 1, 3, so a row is reported only if the probability of
its matches is negligible.
"""

import math
from dataclasses import dataclass

import numpy as np

from distreg.arrays import Floats, Indices

# The false alarm rate that is accepted for one table.
SIGNIFICANCE = 1e-5
# Finer digits are no evidence: differences of float32 values have errors of about this size.
RELATIVE_PRECISION = 1e-4
MAX_ROUNDING = 0.01  # of a sum; small integers are counts, whose totals are exact
FOOTER_ROWS = 5  # a total, and rows below it such as a mean, a minimum and a maximum
MAX_CONFIRMATIONS = 4  # later subtotals that may add to the evidence for the first
MAX_CANDIDATES = 100  # matching rows whose probability is computed
SAMPLE_ROWS = 1000  # from which a column's rounding is inferred


@dataclass(frozen=True)
class TotalRow:
    index: int
    columns: Indices  # in which it equals the sum
    is_above: bool  # whether it precedes the rows that it sums


def find_total_row(values: Floats) -> TotalRow | None:
    """Return the first total below its rows, or else the last one above them. NaN counts as 0."""
    values = np.where(np.isfinite(values), values, 0.0)
    resolutions = np.array([_infer_resolution(column[:SAMPLE_ROWS]) for column in values.T])
    with np.errstate(all="ignore"):
        if match := _find_total_below(values, resolutions):
            return TotalRow(*match, is_above=False)
        if match := _find_total_below(values[::-1], resolutions):
            return TotalRow(len(values) - 1 - match[0], match[1], is_above=True)
    return None


def ends_with_outlier(column: Floats) -> bool:
    """Whether one of the last rows of a large table is extreme enough to be a total."""
    if len(column) <= FOOTER_ROWS:  # too few to tell: the total may precede them
        return True
    magnitudes = abs(np.where(np.isfinite(column), column, 0.0))
    return magnitudes[-FOOTER_ROWS:].max() > 2 * magnitudes[:-FOOTER_ROWS].max()


def _infer_resolution(column: Floats) -> float:
    """Return the power of ten, at most 1, to which all values are rounded."""
    tolerance = RELATIVE_PRECISION * np.median(abs(column[column != 0])) if column.any() else 0
    decimals = next(
        (d for d in range(300) if abs(column - column.round(d)).max() <= tolerance), 300
    )
    return 10.0**-decimals


def _find_total_below(values: Floats, resolutions: Floats) -> tuple[int, Indices] | None:
    """Return a row that is a sum, and either ends the table or is followed by further such rows."""
    seen: set[float] = set()
    if (first := _find_least_likely_match(values, resolutions, seen)) is None:
        return None
    index, columns, log_probability = first
    start, log_confirmation = index + 1, 0.0
    for _ in range(MAX_CONFIRMATIONS):
        seen.update(values[start - 1, columns])
        later = _find_least_likely_match(values[start:, columns], resolutions[columns], seen)
        if later is None or later[2] >= 0:
            break
        start, log_confirmation = start + later[0] + 1, log_confirmation + later[2]
    is_last = values[index + 1 :, columns].any(axis=1).sum() < FOOTER_ROWS
    is_confirmed = is_last or log_confirmation < math.log(SIGNIFICANCE) / 2
    is_significant = log_probability + log_confirmation < math.log(SIGNIFICANCE)
    return (index, columns) if is_confirmed and is_significant else None


def _find_least_likely_match(
    values: Floats, resolutions: Floats, seen: set[float]
) -> tuple[int, Indices, float] | None:
    """Return the row that is least likely to equal the sum of those before it by coincidence.

    With it come its matching columns and the log probability. Sums in `seen` are no evidence: a
    repeated design, such as visits 1, 2, 3, would otherwise confirm itself.
    """
    sums = np.cumsum(values, axis=0) - values
    magnitudes = np.cumsum(abs(values), axis=0) - abs(values)
    term_counts = np.cumsum(values != 0, axis=0) - 1
    # Three standard deviations of the sum of uniform rounding errors, for the terms and the total.
    rounding = 3 * resolutions * np.sqrt((term_counts + 1) / 12)
    tolerances = np.clip(rounding, 1e-11 * magnitudes, MAX_ROUNDING * magnitudes)
    errors = abs(values - sums)
    is_match = (errors <= tolerances) & (term_counts >= 2) & (values != 0)
    is_match[1:] &= ~is_match[:-1]  # in a doubling series, every value is such a sum
    best = None
    candidates = np.flatnonzero(is_match.any(axis=1)).tolist()
    for index in candidates[:MAX_CANDIDATES] + candidates[MAX_CANDIDATES:][-FOOTER_ROWS:]:
        columns = np.flatnonzero(is_match[index] & ~np.isin(values[index], list(seen)))
        # Equal columns are one piece of evidence.
        columns = np.sort(columns[np.unique(values[index, columns], return_index=True)[1]])
        at = index, columns
        widths = resolutions[columns] + 2 * errors[at]
        # The density of an ordinary value at the sum: Lomax, for its conservative heavy tail.
        scales = magnitudes[at] / term_counts[at]
        probabilities = widths * scales / (scales + abs(sums[at])) ** 2
        # Bonferroni's correction for the choice of columns and, before the last row, of the row.
        trials = math.comb(values.shape[1], len(columns)) * min(index, len(values) - index)
        log_probability = float(np.log(probabilities).sum()) + math.log(trials)
        if len(columns) and (best is None or log_probability < best[2]):
            best = index, columns, log_probability
    return best
