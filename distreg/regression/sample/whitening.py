"""Orthonormal combinations of all the columns, accurate even where they are nearly collinear.

A Gram matrix squares the condition number, and so loses a cubic in a year. A second Gram matrix, of
the roughly whitened columns, gets those digits back: this is the shifted Cholesky QR.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from distreg.arrays import Floats, Indices
from distreg.regression.sample.gram import Gram
from distreg.regression.sample.own_rows import OwnRows, RowWeights
from distreg.regression.sample.sample import Sample
from distreg.solvers.linear import Basis
from distreg.solvers.products import gram_of, packed, unpacked

FINE = 1e-7  # with less variance of its own, a column has under half its digits in a Gram matrix
SHIFT = 1e-13  # for each column; well above a Gram matrix's rounding error
ABSORBED_SHIFT = 1e-5  # so that the error left by taking effects out does not pass for variance


@dataclass(frozen=True)
class Whitening:
    columns: Indices
    matrix: Floats  # a row for each column, and a column for each independent combination
    null: Floats  # a row for each combination that vanishes, with a place for every term
    is_fine: bool  # whether it took a second pass, so that no product of Gram matrices will do

    @property
    def rank(self) -> int:
        return self.matrix.shape[1]

    def inverse_rows(self, terms: Indices) -> Floats:
        """Return rows of the Gram matrix's inverse."""
        whole = self.matrix
        if len(self.columns) < self.null.shape[1]:
            whole = np.zeros((self.null.shape[1], self.rank))
            whole[self.columns] = self.matrix
        return whole @ whole.T if len(terms) == len(whole) else whole[terms] @ whole.T


def whitening(sample: Sample, gram: Gram) -> Whitening:
    if "whitening" not in gram.derived:
        gram.derived["whitening"] = _whiten(sample, gram)
    return gram.derived["whitening"]


def _whiten(sample: Sample, gram: Gram) -> Whitening:
    columns = np.flatnonzero(sample.active)
    block = gram.block(columns)
    basis, null = Basis.of(block), np.empty((0, sample.width))
    if not len(basis.null) and (basis.factor.diagonal() ** 2 > FINE).all():
        return Whitening(columns, basis.whitener()[np.argsort(basis.kept)], null, is_fine=False)
    shift = ABSORBED_SHIFT if sample.model.absorbed else SHIFT * len(block)
    rough = lapack.dtrtri(lapack.dpotrf(block + shift * np.eye(len(block)))[0])[0]
    basis = Basis.of(whitened_gram(sample, columns, rough, gram.weigh))
    null = np.zeros((len(basis.null), sample.width))
    null[:, columns] = basis.null @ rough.T
    return Whitening(columns, rough[:, basis.kept] @ basis.whitener(), null, is_fine=True)


def whitened_gram(
    sample: Sample, columns: Indices, combinations: Floats, weigh: RowWeights | None
) -> Floats:
    return unpacked(
        *sample.total("whitened Gram matrix", _whitened_sums, columns, combinations, weigh)
    )


def _whitened_sums(
    rows: OwnRows, columns: Indices, rough: Floats, weigh: RowWeights | None
) -> list[Floats]:
    return [packed(gram_of((tile @ rough for tile in rows.tiles(columns, weigh)), rough.shape[1]))]
