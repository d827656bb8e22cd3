"""The sandwich covariance of linear combinations of the debiased coefficients."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from distreg.arrays import Floats, Indices
from distreg.regression.inference.clustered import clustered
from distreg.regression.inference.scores import Scores, Spread, scores_along
from distreg.regression.inference.wanted import Wanted
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.whitening import FINE
from distreg.regression.stages.debias import Debiased
from distreg.solvers.products import gram_of, mirror, packed, quick_gram_of, unpacked
from distreg.solvers.row_matrix import RowMatrix

QUICK_CONDITION = 3000  # single precision then moves a standard error by up to 1e-5 of itself
SHARED_FROM = 1000  # terms; the root multiplies smaller matrices before it could hand them out


def sandwich(debiased: Debiased, combinations: RowMatrix, wanted: Wanted) -> Spread:
    """Sum the outer products of the rows' scores in one pass, for a combination per target."""
    if debiased.sample.model.clustered:
        return clustered(debiased, combinations, wanted)
    sample, joint = debiased.sample, wanted.place(wanted.joint)
    scores, rows = scores_along(debiased, combinations, wanted)
    count, width = rows.shape
    by_middle = not sparse.issparse(rows) and 3 * count > width and sample.size > 3 * width
    by_middle &= np.abs(scores.whitener).max(initial=0) ** 2 < 1 / FINE  # or it would cost digits

    if by_middle and len(joint) == count:
        middle, influence = sample.total("sandwich", _middle_sums, scores)
        product = partial(_triple_product, rows, unpacked(middle))
        if count < SHARED_FROM:
            shares = [product(slice(None))]
        else:
            shares = sample.share_out("covariance", count, product)
        covariance = mirror(np.vstack(shares).T)
        return Spread(covariance.diagonal().copy(), covariance, influence)
    sums = _sums_by_middle if by_middle else _sums_by_scores
    variance, covariance, influence = sample.total("sandwich", sums, scores, rows, joint)
    return Spread(variance, unpacked(covariance), influence)


def _middle(rows: OwnRows, scores: Scores) -> tuple[Floats, Floats]:
    """Return the sandwich's middle, and the influence sums."""
    influence = np.zeros((3, scores.fragile.shape[0]))
    width, tiles = (
        rows.units.width + bool(scores.recentring),
        partial(scores.tiles, rows, influence),
    )
    return quick_gram_of(tiles, width, rows.units.size, QUICK_CONDITION) * scores.unit**2, influence


def _middle_sums(rows: OwnRows, scores: Scores) -> list[Floats]:
    middle, influence = _middle(rows, scores)
    return [packed(middle), influence]


def _sums_by_middle(
    rows: OwnRows, scores: Scores, directions: Floats, joint: Indices
) -> list[Floats]:
    """Multiply before the sum, so that no p x p matrix leaves the rank."""
    middle, influence = _middle(rows, scores)
    half = directions @ middle
    covariance = packed(half[joint] @ directions[joint].T)
    return [np.einsum("ij,ij->i", half, directions), covariance, influence]


def _sums_by_scores(
    rows: OwnRows, scores: Scores, directions: RowMatrix, joint: Indices
) -> list[Floats]:
    variance, influence = np.zeros(directions.shape[0]), np.zeros((3, scores.fragile.shape[0]))

    def joint_scores() -> Iterator[Floats]:
        for tile in scores.tiles(rows, influence, float):
            along = directions @ tile.T
            variance[:] += np.einsum("ij,ij->i", along, along)
            yield along[joint].T

    covariance = packed(gram_of(joint_scores(), len(joint)))
    return [variance * scores.unit**2, covariance * scores.unit**2, influence]


def _triple_product(rows: Floats, middle: Floats, share: slice) -> Floats:
    return rows[share] @ middle @ rows.T
