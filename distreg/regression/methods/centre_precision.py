"""The centres' precision rows, as in the paper's section 3.2, and our check that they suit all."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from distreg.arrays import Floats, Indices
from distreg.regression.methods.centre_surrogate import Centre, centres
from distreg.regression.sample.gram import Curvature, Gram, pooled_gram
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.sample import Sample
from distreg.regression.sample.units import Units
from distreg.regression.settings import Settings
from distreg.regression.stages.precision import Precision, from_gram, needs_whole_gram
from distreg.solvers.row_matrix import NARROW, RowMatrix, dense

PROBES = 16
# The squared bias may pass what chance gives by a quarter, which is the noise of the probes and of
# the rows' scaling, and by a quarter of a standard error squared, which costs 0.7% of coverage.
CHANCE_MARGIN, HARMLESS_BIAS = 1.25, 0.06


def from_centres(
    sample: Sample, gram: Gram, targets: Indices, support: Indices, settings: Settings
) -> Precision | None:
    """Average the centres' rows. Return None if they do not suit the pooled rows."""
    rows, penalties, suspect, weight = sample.collect(
        "centres' precision rows", _own_rows, targets, settings, gram.weigh, combine=_total
    )
    checked = settings.precision == "auto"
    if suspect and checked:
        return None
    rows = (dense(rows) if sample.width <= NARROW else rows) / weight
    products = gram.paired(rows, targets)
    if checked and not _pass_probes(sample, gram, rows, products, targets, support):
        return None
    null = np.empty((0, sample.width))
    return Precision(gram, targets, rows, penalties / weight, null, False, "site", products)


def _own_rows(
    rows: OwnRows, targets: Indices, settings: Settings, weigh: Curvature | None
) -> tuple:
    return _total(
        [_centre_rows(each, rows.units, targets, settings, weigh) for each in centres(rows)]
    )


def _centre_rows(
    centre: Centre, pooled: Units, targets: Indices, settings: Settings, weigh: Curvature | None
) -> tuple:
    own, weight = centre.sample, centre.weight
    if weigh and weigh.loss.is_smooth:
        coef, share = own.from_units(pooled.to_units(weigh.coef)), own.size / pooled.size
        weigh = replace(weigh, coef=coef, rows=weigh.rows * share)
    else:
        weigh = None
    gram = pooled_gram(own, needs_whole_gram(own, targets), weigh)
    found = from_gram(own, gram, targets, settings, invert=False)  # the inverse would be p x p
    ratio = np.divide(
        own.unit, pooled.unit, out=np.ones(own.width), where=own.active & pooled.active
    )
    rows = sparse.diags_array(weight / ratio[targets]) @ found.rows @ sparse.diags_array(ratio)
    return sparse.csr_array(rows), weight * found.penalties, len(found.null) + found.suspect, weight


def _total(values: Sequence[tuple]) -> tuple:
    """Add tuples place by place; a rank with no centre gives an empty one."""
    return tuple(sum(column[1:], column[0]) for column in zip(*filter(None, values), strict=True))


def _pass_probes(
    sample: Sample,
    gram: Gram,
    rows: RowMatrix,
    products: Floats,
    targets: Indices,
    support: Indices,
) -> bool:
    """Check that the rows leave no more correlation with other columns than chance would.

    If a column outside the support hides an effect of one standard error, it biases a target by
    B standard errors. Random signs over those columns measure each target's sum of B squared.
    """
    judged = sample.active[targets] & (targets > 0)
    if not judged.any():
        return True
    if products[judged].min() <= 1e-6:
        return False
    errors = np.ones(sample.width)
    errors[targets[judged]] = products[judged] ** -0.5
    sizes = errors * sample.active
    sizes[support] = 0
    probes = sizes[:, None] * np.random.default_rng(0).choice([-1.0, 1.0], (sample.width, PROBES))
    leaks = rows @ gram.times(probes) - products[:, None] * probes[targets]
    bias = (errors[targets] ** 2 * np.mean(leaks**2, axis=1))[judged]
    chance = min(float(sizes @ sizes), 2.0 * sample.width) / sample.size
    typical = CHANCE_MARGIN * chance + HARMLESS_BIAS
    return bool(bias.mean() <= typical and bias.max() <= typical * math.log(30 * len(bias)) / 2)
