"""Small groups: sets of fewer than `min_count` rows that a combination of terms singles out.

They are found from counts alone. In a federated job each rank can subtract its own counts from a
total, so the rows outside each rank are checked too. Index 0 is the response among columns, and
the intercept among terms.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from distreg.arrays import Floats, Indices, is_small
from distreg.disclosure.counts import find_small_combinations
from distreg.regression.sample.crew import Crew
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.runs import Run
from distreg.solvers.row_matrix import dense
from distreg.solvers.sparse_rows import select_columns

Verdict = TypeVar("Verdict")

HEAD_FACTOR = 6  # times `min_count`: the rows whose median is a rank's candidate for the mode
MAX_CODE = 4  # codes are 0 to 4, which covers indicators, genotypes and products of 1 or 2
MAX_CODED_COLUMNS = 2_000  # beyond this, a job with one owner checks each column alone


@dataclass(frozen=True)
class Modes:
    """Columns in which many rows have one value, each with one or two such values."""

    columns: Indices
    values: Floats
    coded_columns: Indices  # those that may hold only codes


def evaluate_counts(
    crew: Crew, view: int, count: Callable[[OwnRows], Floats], evaluate: Callable[[Floats], Verdict]
) -> list[Verdict]:
    """Evaluate the pooled counts and, in a federated job, the counts outside each rank."""
    (totals,) = crew.net.ask("disclosure counts", crew.task(view, _store_counts, count), rows=1)
    verdicts = [evaluate(totals := np.rint(totals))]
    if crew.policy.federated and crew.net.size > 1:
        task = crew.task(view, _evaluate_outside, evaluate, totals)
        verdicts += crew.net.collect("disclosure checks", task, rows=1)
    return verdicts


def find_modes(crew: Crew, view: int) -> Modes:
    ranks = crew.net.collect("modal values", crew.task(view, _nominate_modes))
    votes = sum((votes for votes, _ in ranks), Counter[tuple[int, float]]())
    # One rank's own mode may outvote that of all the others, so the runner-up is kept too.
    ranked, seen, elected = sorted(votes, key=lambda key: (-votes[key], key)), Counter[int](), []
    for column, value in ranked:
        seen[column] += 1
        elected += [(column, value)] * (seen[column] <= 2)
    columns, values = np.array(sorted(elected)).reshape(-1, 2).T
    uncoded = set().union(*(uncoded for _, uncoded in ranks))
    coded = [column for column in sorted(seen) if column and column not in uncoded]
    return Modes(columns.astype(np.intp), values, np.array(coded, np.intp))


def find_thin_columns(crew: Crew, view: int, modes: Modes) -> Indices:
    """Return the indexes in `modes` from which few rows differ."""
    if not len(modes.columns):
        return modes.columns
    evaluate = partial(is_small, min_count=crew.policy.min_count)
    verdicts = evaluate_counts(crew, view, partial(_count_nonmodal, modes), evaluate)
    return np.flatnonzero(np.any(verdicts, axis=0))


def find_small_cells(crew: Crew, view: int, columns: Indices, has_intercept: bool) -> Any:
    """Return a sparse row of coefficients for each small group among some coded `columns`."""
    if not len(columns) or (len(columns) > MAX_CODED_COLUMNS and not crew.policy.federated):
        return sparse.csr_array((0, 1))
    evaluate = partial(_reduce_codes, has_intercept, crew.policy.min_count)
    cells = np.vstack(evaluate_counts(crew, view, partial(_sum_code_products, columns), evaluate))
    cells, terms = sparse.csr_array(cells), np.append(0, columns)
    shape = cells.shape[0], terms[-1] + 1
    return sparse.csr_array((cells.data, terms[cells.indices], cells.indptr), shape)


def count_overlaps(modes: Modes, rows: OwnRows) -> Floats:
    """Return the Gram matrix of the constant and the terms' indicators of a nonmodal value."""
    columns, first = np.unique(modes.columns, return_index=True)
    columns, values = columns[columns > 0], modes.values[first][columns > 0]
    gram = np.zeros((len(columns) + 1,) * 2)
    for run in iterate_weighted_runs(rows):
        block = dense(select_columns(run.x, run.start, len(run), columns - 1)) != values
        block = np.insert(block, 0, True, axis=1).astype(np.float32)
        gram += block.T @ block
    return gram


def iterate_weighted_runs(rows: OwnRows) -> Iterator[Run]:
    """Iterate over the rows of positive weight, in batches."""
    for run in rows.iterate_short_runs():
        if run.weights.all():
            yield run
        elif run.weights.any():
            yield run.take(np.flatnonzero(run.weights))


def _store_counts(rows: OwnRows, count: Callable[[OwnRows], Floats]) -> list[Floats]:
    rows.kept["disclosure counts"] = counts = count(rows)
    return [counts.copy()]


def _evaluate_outside(rows: OwnRows, evaluate: Callable[[Floats], Any], totals: Floats) -> Any:
    return evaluate(totals - rows.kept.pop("disclosure counts"))


def _nominate_modes(rows: OwnRows) -> tuple[Counter[tuple[int, float]], set[int]]:
    """Return the medians that many of the first rows share, and the columns that are not codes."""
    policy, parts, row_count = rows.placement.policy, [], 0
    for run in iterate_weighted_runs(rows):
        length = min(len(run), HEAD_FACTOR * policy.min_count - row_count)
        parts.append(np.column_stack([run.y[:length], run.x[run.start : run.start + length]]))
        if (row_count := row_count + length) == HEAD_FACTOR * policy.min_count:
            break
    if not parts:
        return Counter(), set()
    head = np.sort(np.vstack(parts), axis=0)
    medians = head[row_count // 2]
    ties = (head == medians).sum(axis=0)
    # A rank of few rows cannot show that a column is not thin, so it nominates if it may.
    is_short = ties > row_count - policy.min_count
    nominated = np.flatnonzero((ties >= policy.min_count) | (is_short & (not policy.federated)))
    votes = Counter({(int(j), float(medians[j]) + 0.0): int(ties[j]) for j in nominated})
    return votes, set(nominated[~_are_codes(head[:, nominated])].tolist())


def _are_codes(block: Any) -> np.ndarray:
    if not sparse.issparse(block):
        return ((block >= 0) & (block <= MAX_CODE) & (block == np.rint(block))).all(axis=0)
    return np.bincount(block.indices, ~_are_codes(block.data[None]), block.shape[1]) == 0


def _count_nonmodal(modes: Modes, rows: OwnRows) -> Floats:
    """Count up to `min_count`, which most columns reach in their first batch."""
    min_count, counts = rows.placement.policy.min_count, np.zeros(len(modes.columns))
    is_response = modes.columns == 0
    for run in iterate_weighted_runs(rows):
        counts[is_response] += (run.y[:, None] != modes.values[is_response]).sum(axis=0)
        pending = np.flatnonzero((counts < min_count) & ~is_response)
        block = select_columns(run.x, run.start, len(run), modes.columns[pending] - 1)
        values = modes.values[pending]
        if sparse.issparse(block):
            differs = (block.data != values[block.indices]) * 1.0 - (values != 0)[block.indices]
            counts[pending] += len(run) * (values != 0)
            counts[pending] += np.bincount(block.indices, differs, len(pending))
        else:
            counts[pending] += (block != values).sum(axis=0)
        if counts.min() >= min_count:
            break
    return counts.clip(max=min_count)


def _sum_code_products(columns: Indices, rows: OwnRows) -> Floats:
    """Return the Gram matrix with the constant, above a row that flags columns of other values."""
    policy, gram = rows.placement.policy, np.zeros((len(columns) + 1,) * 2)
    is_coded = np.ones(len(gram), bool)
    for run in iterate_weighted_runs(rows):
        block = select_columns(run.x, run.start, len(run), columns - 1)
        is_coded[1:] &= _are_codes(block)
        block = block.astype(np.float32)  # exact for one batch of codes
        gram[1:, 1:] += dense(block.T @ block)
        gram[1:, 0] = gram[0, 1:] = gram[0, 1:] + block.sum(axis=0)
        gram[0, 0] += len(run)
        gram[~is_coded] = gram[:, ~is_coded] = 0
        if policy.federated:
            continue
        # No eigenvalue is below `min_count`, so further rows cannot make a small group.
        if not lapack.dpotrf(gram - policy.min_count * np.diag(2.0 * is_coded - 1))[1]:
            break
    return np.vstack([gram, ~is_coded])


def _reduce_codes(has_intercept: bool, min_count: int, counts: Floats) -> Floats:
    is_used = (counts[-1] == 0) & np.append(has_intercept, np.ones(len(counts) - 2, bool))
    return find_small_combinations(counts[:-1] * np.outer(is_used, is_used), min_count)
