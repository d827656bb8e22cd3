"""Stage 2's precision rows from a Gram matrix: nodewise regressions, or the inverse itself.

The paper's section 2.2 has the regressions alone.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from distreg.arrays import Floats, Indices, Mask
from distreg.regression.sample.folds import folds
from distreg.regression.sample.gram import Curvature, Gram, WholeGram, informative_rows, pooled_gram
from distreg.regression.sample.loss import Point
from distreg.regression.sample.sample import Sample
from distreg.regression.sample.whitening import whitening
from distreg.regression.settings import Settings
from distreg.regression.stages import nodewise
from distreg.regression.stages.full_fit import allows_full_fit
from distreg.solvers.linear import Basis
from distreg.solvers.row_matrix import RowMatrix, compact, dense

EXACT_RATIO = 10  # rows per column from which the inverse lengthens intervals by 5% at most
# Among this few columns the lasso saves little and errs much, so the inverse is used sooner.
FEW_COLUMNS, FEW_COLUMNS_RATIO = 30, 1.5
# A row that fails the test of sparsity is replaced. If ten times more fail than chance would make,
# the others have only been lucky.
SPARSE_LEVEL, MOST_NOT_SPARSE = 0.01, 0.1
WIDEST_UNASKED = 10_000  # terms, whose matrices take 3 GB
LEAST_BLEND = 1e-6  # keeps a column whose rows are all flat from seeming collinear
# For each column. With fewer, the noise in the Hessian's inverse adds over a quarter to a variance.
CURVED_ROWS = 8


@dataclass(frozen=True)
class Precision:
    gram: Gram  # stands for the Hessian
    targets: Indices
    rows: RowMatrix
    penalties: Floats
    null: Floats  # combinations of columns that vanish
    exact: bool = False  # rows of the inverse itself; the others are not yet scaled
    source: str = "pooled"
    products: Floats | None = None  # each row times its own column of the pooled Gram matrix
    suspect: bool = False  # sparse rows that have failed the test of sparsity


def needs_whole_gram(sample: Sample, targets: Indices) -> bool:
    """A few targets need no p x p matrix, unless it is small, and smaller than the rows."""
    return 2 * len(targets) > sample.width or sample.width <= min(sample.size, WIDEST_UNASKED)


def uses_inverse(sample: Sample, settings: Settings) -> bool:
    return settings.nodewise == "auto" and sample.size >= EXACT_RATIO * sample.slopes


def curvature_at(
    sample: Sample, point: Point, rank: int, may_invert: bool = False
) -> Curvature | None:
    """Weigh rows for the Hessian, unless it is near a multiple of the Gram matrix.

    As the rows that are not flat become too few for `rank` terms, the weights move towards 1.
    """
    loss = point.loss
    if not loss.has_own_curvature(point, sample):
        return None
    curved = max((1 - point.flat_share) * sample.size, 1)
    if may_invert and not loss.is_smooth and curved < CURVED_ROWS * sample.width:
        return None
    blend = min(1.0, (rank / curved) ** 2 * (not loss.is_smooth) + LEAST_BLEND)
    return Curvature(
        point.coef, loss, 0.0, blend, point.curvature, loss.informative_rows(point, sample)
    )


def from_gram(
    sample: Sample, gram: Gram, targets: Indices, settings: Settings, invert: bool = True
) -> Precision:
    """Without `invert` it gives sparse rows, even where it finds that they will not do."""
    null, allowed = np.empty((0, sample.width)), sample.active
    checked = settings.nodewise == "auto" and allows_full_fit(sample, gram)
    if settings.nodewise == 0 or (invert and checked and _is_tall(sample, gram)):
        return inverse(sample, gram, targets)
    if isinstance(gram, WholeGram) and sample.size > sample.active.sum():
        active = np.flatnonzero(sample.active)
        basis = Basis.of(gram.block(active))
        null = np.zeros((len(basis.null), sample.width))
        null[:, active], allowed = basis.null, sample.mask(active[basis.kept])
    found = nodewise.nodewise(sample, gram, targets, allowed, _rule(sample, gram, settings))
    rows = Precision(gram, targets, found.rows, found.penalties, null)
    if not checked or not (unfit := _not_sparse(sample, rows)).any():
        return rows
    if not invert:
        return replace(rows, suspect=unfit.mean() > MOST_NOT_SPARSE)
    if unfit.mean() > MOST_NOT_SPARSE or whitening(sample, gram).is_fine:
        return inverse(sample, gram, targets)
    mixed, exact = dense(rows.rows).copy(), whitening(sample, gram).inverse_rows(targets[unfit])
    mixed[unfit] = exact / exact[np.arange(len(exact)), targets[unfit], None]
    return replace(rows, rows=compact(mixed), penalties=found.penalties * ~unfit)


def _is_tall(sample: Sample, gram: Gram) -> bool:
    ratio = EXACT_RATIO if sample.slopes > FEW_COLUMNS else FEW_COLUMNS_RATIO
    return informative_rows(sample, gram) >= ratio * sample.slopes


def inverse(sample: Sample, gram: Gram, targets: Indices) -> Precision:
    white = whitening(sample, gram)
    rows, penalties = white.inverse_rows(targets), np.zeros(len(targets))
    return Precision(gram, targets, rows, penalties, white.null, exact=True)


def _not_sparse(sample: Sample, found: Precision) -> Mask:
    """An F test of each column's nodewise regression against its regression on all the others."""
    white, targets = whitening(sample, found.gram), found.targets
    least = np.ones(sample.width)
    least[white.columns] = 1 / np.einsum("ij,ij->i", white.matrix, white.matrix).clip(min=1e-300)
    left = found.gram.paired(found.rows, targets)  # a refit's residual variance
    others = white.rank - np.asarray((found.rows != 0).sum(axis=1)).ravel()
    freedom = sample.size - white.rank + 1
    ratio = (left / least[targets] - 1).clip(min=0) * freedom / others.clip(min=1)
    p_values = special.fdtrc(others.clip(min=1), freedom, ratio)
    return (p_values < SPARSE_LEVEL) & sample.active[targets] & (targets > 0)


def _rule(sample: Sample, gram: Gram, settings: Settings) -> nodewise.PenaltyRule:
    if settings.nodewise == "auto":
        return partial(nodewise.calibrated, sample.units())
    if settings.nodewise != "cv":
        return partial(nodewise.fixed, float(settings.nodewise))
    whole = isinstance(gram, WholeGram)
    pairs = folds(sample, settings.seed)
    grams = [(pooled_gram(fit, whole), pooled_gram(held, whole)) for fit, held in pairs]
    return partial(nodewise.cross_validated, grams, sample.active)
