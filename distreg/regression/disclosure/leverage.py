"""Rows of leverage near 1, and the terms whose estimates they determine."""

from collections.abc import Iterator

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.regression.sample.gram import Gram, WholeGram
from distreg.regression.sample.own_rows import OwnRows, RowWeights
from distreg.regression.sample.sample import Sample
from distreg.regression.sample.whitening import whitening
from distreg.solvers.linear import Basis
from distreg.solvers.matrix.tiles import row_squares
from distreg.solvers.row_matrix import dense

# At this leverage, a row's fitted value is within a tenth of a standard deviation of its response.
HIGH_LEVERAGE = 0.99
EXACT_LEVERAGE = 1 - 1e-6
# A random projection estimates the leverages first. The estimate of a leverage of 1 is chi-squared
# over its degrees of freedom, and falls below the cutoff with a probability of 1e-5.
SKETCH_WIDTH, SKETCH_CUTOFF = 32, 0.25


def find_leverage_directions(
    sample: Sample, gram: Gram, columns: Indices, exact_only: bool = False
) -> Floats:
    """Return, for each such row, how its response moves the terms that it determines.

    A row determines a term if it supplies most of the estimate's variance. The directions are in
    the data's units, scaled to a largest entry of 1. A federated job gets only their signs.
    """
    if isinstance(gram, WholeGram) and len(columns) == sample.active.sum():
        whitener = whitening(sample, gram).matrix
    else:
        basis = Basis.of(gram.block(columns))
        columns, whitener = columns[basis.kept], basis.whitener()
    # With under two rows for each column, leverages of 0.99 arise by chance.
    is_crowded = sample.size < 2 * len(columns)
    threshold = EXACT_LEVERAGE if exact_only or is_crowded else HIGH_LEVERAGE
    ranks = sample.collect(
        "high leverage", _find_directions, columns, whitener, gram.weigh, threshold
    )
    directions = np.vstack(ranks)
    return directions[directions.any(axis=1)]


def _find_directions(
    rows: OwnRows, columns: Indices, whitener: Floats, weigh: RowWeights | None, threshold: float
) -> Floats:
    whitened_rows = list(_iterate_whitened_rows(rows, columns, whitener, weigh, threshold))
    if not whitened_rows:
        return np.empty((0, rows.units.width))
    to_terms = dense(rows.units.unit_map()[:, columns]) @ whitener
    directions = np.vstack(whitened_rows) @ to_terms.T
    directions *= directions**2 > np.einsum("ij,ij->i", to_terms, to_terms) / 2
    if rows.placement.policy.federated:
        return np.sign(directions)
    return directions / np.abs(directions).max(axis=1, keepdims=True).clip(min=1e-300)


def _iterate_whitened_rows(
    rows: OwnRows, columns: Indices, whitener: Floats, weigh: RowWeights | None, threshold: float
) -> Iterator[Floats]:
    """Iterate over the rows of high leverage, each scaled to length 1."""
    sketch = np.random.default_rng(0).normal(size=(whitener.shape[1], SKETCH_WIDTH))
    sketch = whitener @ sketch / np.sqrt(SKETCH_WIDTH)
    is_sketched = whitener.shape[1] > 2 * SKETCH_WIDTH
    for batch in rows.batches():
        weights = batch.weights if weigh is None else batch.weights * weigh(batch)
        tile = batch.matrix.lean_tile(np.sqrt(weights), columns)
        # Absorbed effects leave the terms this much of a row, and nothing of one that they fit.
        slack = np.maximum(1 - batch.extras.get("leverage", 0.0), 1 - HIGH_LEVERAGE)
        if is_sketched and np.all(row_squares(tile, sketch) < SKETCH_CUTOFF * slack):
            continue
        for index in np.flatnonzero(row_squares(tile, whitener) > threshold * slack):
            whitened = np.eye(1, len(weights), int(index))[0] @ tile @ whitener
            yield whitened / np.linalg.norm(whitened)
