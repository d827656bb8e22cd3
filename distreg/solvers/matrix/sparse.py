"""The passes of `Matrix` over sparse rows. Centring is kept apart, so zeros stay zeros."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from distreg.arrays import Codes, Floats, Indices
from distreg.solvers.matrix.dense import Matrix
from distreg.solvers.matrix.tiles import LeanTile
from distreg.solvers.row_matrix import scaled
from distreg.solvers.sparse_rows import SparseRows, row_range, with_values


@dataclass(frozen=True)
class SparseMatrix(Matrix):
    x: SparseRows

    def times(self, coef: Floats) -> Floats:
        own = coef * self.scaling
        out = self._dense.times(np.append(own[0] - own @ self._centres, own[1 + self.x.places]))
        return out + self._cells @ own if own[1:].any() else out

    def correlate(self, values: Floats) -> Floats:
        out = values @ self._cells - values.sum() * self._centres
        out[self._dense_places] = self._dense.correlate(values)
        return out * self.scaling

    def tile(self, factors: Floats, columns: Indices | None = None, kind: type = float) -> Floats:
        return self.lean_tile(factors, columns).toarray().astype(kind, copy=False)

    def lean_tile(self, factors: Floats, columns: Indices | None = None, kind: type = float) -> Any:
        chosen = slice(None) if columns is None else columns
        cells = self._cells if columns is None else self._cells[:, columns]
        scaling = self.scaling[chosen]
        places = np.arange(len(self.scaling))[chosen]
        used = np.flatnonzero(np.isin(self._dense_places, np.append(0, places)))
        spread = (self._dense_places[used, None] == places) * scaling
        spread[0] -= self._centres[chosen] * scaling
        cells = scaled(with_values(cells, cells.data * scaling[cells.indices]), factors)
        return LeanTile(self._dense.tile(factors, used), spread, cells)

    def power_sums(self, weights: Floats, marks: Floats) -> Floats:
        cells, zero = self._cells, -self._centres
        gaps, out = cells.data + zero[cells.indices], np.empty((5, len(zero)))
        # Exactly 0 for a column with no zeros, whose variance would otherwise be rounding error.
        stored = with_values(cells, np.ones(len(gaps)))
        has_zeros = (weights != 0).astype(float) @ stored < np.count_nonzero(weights)
        zero_weights, powers = has_zeros * (weights.sum() - weights @ stored), gaps.copy()
        for power in range(4):
            out[power] = zero_weights * zero ** (power + 1) + weights @ with_values(cells, powers)
            powers *= gaps
        out[4] = marks.sum() * zero + marks @ cells
        out[:, 1 + self.x.places] = self._dense.power_sums(weights, marks)
        return out[:, 1:]

    def add_site_sums(self, site: Codes, scores: Floats, weights: Floats, out: Floats) -> None:
        present = np.flatnonzero(np.bincount(site))
        local, rows = np.searchsorted(present, site).astype(np.int32), np.arange(len(site) + 1)
        cells, centres = self._cells, self._centres
        squares = with_values(cells, cells.data * (cells.data - 2 * centres[cells.indices]))
        terms = (
            (scores, cells, -centres),
            (scores**2, squares, centres**2),
            (weights, squares, centres**2),
        )
        for kind, (factors, added, of_zeros) in enumerate(terms):
            by_site = sparse.csc_array((factors, local, rows), (len(present), len(site))).tocsr()
            out[present, kind] += (by_site @ added).toarray() + np.outer(
                by_site.sum(axis=1), of_zeros
            )
        dense = np.zeros((len(present), 3, len(self._dense_places)))
        self._dense.add_site_sums(local, scores, weights, dense)
        out[np.ix_(present, np.arange(3), self._dense_places)] += dense

    @cached_property
    def _cells(self) -> Any:
        return row_range(self.x.cells, self.start, self.stop)

    @cached_property
    def _dense_places(self) -> Indices:
        return np.append(0, 1 + self.x.places)

    @cached_property
    def _dense(self) -> Matrix:
        """The constant and the dense columns, centred but not scaled."""
        ones = np.ones(len(self._dense_places))
        return Matrix(self.x.dense, self.start, self.stop, self.mean[self.x.places], ones)

    @cached_property
    def _centres(self) -> Floats:
        """The means of the sparse columns, in the places of all."""
        centres = np.append(0.0, self.mean)
        centres[self._dense_places] = 0
        return centres
