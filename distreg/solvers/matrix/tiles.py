"""Lean tiles: arrays where the rows are dense, and a `LeanTile` where they are sparse.

Both take `@` on either side, `.T`, `[:, columns]`, `*` by a column, and the functions here.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from distreg.arrays import Floats, Indices
from distreg.solvers.compiled import kernel
from distreg.solvers.products import gram_of
from distreg.solvers.row_matrix import dense, scaled
from distreg.solvers.sparse_rows import row_range, with_values

PIECE_CELLS = 1 << 20
CACHED_ROWS = 256
CANCELLED = 1e-8  # a sum of squares that is this small a share of its parts has few digits left

Tile = Any  # an array or a `LeanTile`


@dataclass(frozen=True)
class LeanTile:
    """The matrix `thin @ spread + cells`. The first column of `thin` has the rows' factors."""

    thin: Floats  # the constant and the dense columns
    spread: Floats  # scales and places them; its first row also centres the sparse columns
    cells: Any  # CSR

    __array_ufunc__ = None  # so that NumPy leaves `array @ tile` to this class

    @property
    def shape(self) -> tuple[int, int]:
        return self.cells.shape

    @property
    def T(self) -> "Transposed":
        return Transposed(self)

    def __matmul__(self, right: Any) -> Floats:
        out = dense(self.cells @ right)
        out += self.thin @ (self.spread @ right)
        return out

    def __rmatmul__(self, left: Floats) -> Floats:
        return (left @ self.thin) @ self.spread + left @ self.cells

    def __mul__(self, column: Floats) -> "LeanTile":
        return LeanTile(self.thin * column, self.spread, scaled(self.cells, column[:, 0]))

    def __getitem__(self, index: tuple[slice, Indices]) -> "LeanTile":
        return LeanTile(self.thin, self.spread[index], self.cells[index])

    def add_gram(self, upper: Floats) -> None:
        """Add `tile.T @ tile` to the upper triangle of a Fortran array."""
        _add_gram(self.cells.indptr, self.cells.indices, self.cells.data, upper.T)
        crossed = self.thin.T @ self.cells + (self.thin.T @ self.thin) @ self.spread / 2
        blas.dsyr2k(1.0, self.spread, crossed, beta=1.0, c=upper, trans=1, overwrite_c=True)

    def toarray(self) -> Floats:
        return self.thin @ self.spread + self.cells.toarray()


@dataclass(frozen=True)
class Transposed:
    tile: LeanTile

    __array_ufunc__ = None

    def __matmul__(self, right: Any) -> Floats:
        left = self.tile
        if not isinstance(right, LeanTile):
            return (right.T @ left).T
        if right is left:
            return gram_of([left], left.shape[1])
        out = (left.cells.T @ right.cells).toarray()
        out += left.spread.T @ (left.thin.T @ right)
        out += (left.cells.T @ right.thin) @ right.spread
        return out

    def __rmatmul__(self, left: Any) -> Floats:
        return (self.tile @ left.T).T


def dense_pieces(tile: Tile) -> Iterator[Floats]:
    """Give a tile's rows as arrays of a moderate size."""
    if not isinstance(tile, LeanTile):
        yield tile
        return
    step = max(1, PIECE_CELLS // max(1, tile.shape[1]))
    for start in range(0, tile.shape[0], step):
        cells = row_range(tile.cells, start, min(start + step, tile.shape[0]))
        yield LeanTile(tile.thin[start : start + step], tile.spread, cells).toarray()


def column_squares(tile: Tile) -> Floats:
    if not isinstance(tile, LeanTile):
        return np.einsum("ij,ij->j", tile, tile)
    thin, spread, cells = tile.thin, tile.spread, tile.cells
    crossed = (thin.T @ thin) @ spread + 2 * (thin.T @ cells)
    own = np.ones(len(thin)) @ with_values(cells, cells.data**2)
    return np.einsum("ij,ij->j", spread, crossed) + own


def squared_gaps(tile: Tile, partners: Indices, sign: int) -> Floats:
    """Sum the squares of each column plus `sign` times its partner, to all digits near 0."""
    if not isinstance(tile, LeanTile):
        return np.sum((tile + sign * tile[:, partners]) ** 2, axis=0)
    spread, cells = (each + sign * each[:, partners] for each in (tile.spread, tile.cells))
    gaps = LeanTile(tile.thin, spread, cells)
    squares = column_squares(gaps)
    is_other = partners != np.arange(len(partners))
    close = np.flatnonzero((squares < CANCELLED * column_squares(tile)) & is_other)
    squares[close] = sum(map(column_squares, dense_pieces(gaps[:, close])))
    return squares


def row_squares(tile: Tile, right: Floats) -> Floats:
    """Return the squared length of each row of `tile @ right`."""
    if not isinstance(tile, LeanTile) or tile.cells.nnz < tile.shape[1] ** 2 / 8:
        product = tile @ right
        return np.einsum("ij,ij->i", product, product)
    thin, cells, spread = tile.thin, tile.cells, tile.spread @ right
    short = thin @ np.linalg.qr(spread.T).R.T
    out = np.einsum("ij,ij->i", short, short)
    out += 2 * np.einsum("ij,ij->i", thin, cells @ (right @ spread.T))
    _add_forms(cells.indptr, cells.indices, cells.data, right @ right.T, out)
    return out


def paired_products(tile: Tile, directions: Any, columns: Indices) -> Floats:
    """Multiply the tile by each of `directions`, and that by its own one of `columns`."""
    if isinstance(tile, LeanTile):
        return np.einsum("ij,ij->j", tile @ directions.T, tile[:, columns].toarray())
    across = np.ascontiguousarray(tile.T)
    return np.einsum("ij,ij->i", directions @ across, across[columns])


def power_sums_along(tile: Tile, directions: Any, weights: Floats) -> Floats:
    """Sum the squares, cubes and weighted fourth powers of the rows' products with `directions`."""
    if not isinstance(tile, LeanTile):
        along = directions @ tile.T
        squares = along * along
        cubes = np.einsum("ij,ij->i", squares, along)
        return np.array([squares.sum(axis=1), cubes, (squares * squares) @ weights])
    right, cells = np.ascontiguousarray(dense(directions).T), tile.cells
    out, spread = np.zeros((3, right.shape[1])), tile.spread @ right
    for start in range(0, len(weights), CACHED_ROWS):
        rows = slice(start, start + CACHED_ROWS)
        starts, along = cells.indptr[start : rows.stop + 1], tile.thin[rows] @ spread
        _add_powers(starts, cells.indices, cells.data, right, along, weights[rows], out)
    return out


def with_column(tile: Tile, column: Floats) -> Tile:
    if not isinstance(tile, LeanTile):
        return np.column_stack([tile, column.astype(tile.dtype)])
    spread, (rows, width) = np.pad(tile.spread, (0, 1)), tile.shape
    spread[-1, -1] = 1
    cells = sparse.csr_array(
        (tile.cells.data, tile.cells.indices, tile.cells.indptr), (rows, width + 1)
    )
    return LeanTile(np.column_stack([tile.thin, column]), spread, cells)


def clipped(tile: Tile, reach: float) -> Tile:
    """Clip the cells of a tile whose rows' factors are 0 or 1. An array is changed in place."""
    if not isinstance(tile, LeanTile):
        return np.clip(tile, -reach, reach, out=tile)
    scales, cells = tile.spread[1:].sum(axis=1), tile.cells
    thin = tile.thin.copy()
    thin[:, 1:] = (thin[:, 1:] * scales).clip(-reach, reach)
    zero, spread = tile.spread[0], np.sign(tile.spread)
    spread[0] = zero.clip(-reach, reach)
    values = (cells.data + zero[cells.indices]).clip(-reach, reach) - spread[0, cells.indices]
    return LeanTile(thin, spread, with_values(cells, np.where(cells.data == 0, 0, values)))


@kernel
def _add_gram(starts: Indices, columns: Indices, values: Floats, out: Floats) -> None:
    for row in range(len(starts) - 1):
        for one in range(starts[row], starts[row + 1]):
            sums, value = out[columns[one]], values[one]
            for other in range(starts[row], starts[row + 1]):
                sums[columns[other]] += value * values[other]


@kernel
def _add_forms(
    starts: Indices, columns: Indices, values: Floats, form: Floats, out: Floats
) -> None:
    for row in range(len(out)):
        for one in range(starts[row], starts[row + 1]):
            entries, total = form[columns[one]], 0.0
            for other in range(starts[row], starts[row + 1]):
                total += entries[columns[other]] * values[other]
            out[row] += total * values[one]


@kernel
def _add_powers(
    starts: Indices,
    columns: Indices,
    values: Floats,
    right: Floats,
    along: Floats,
    weights: Floats,
    out: Floats,
) -> None:
    squares, cubes, fourths = out[0], out[1], out[2]
    for row in range(len(weights)):
        own, weight = along[row], weights[row]
        for one in range(starts[row], starts[row + 1]):
            added, value = right[columns[one]], values[one]
            for k in range(len(own)):
                own[k] += value * added[k]
        for k in range(len(own)):
            square = own[k] * own[k]
            squares[k] += square
            cubes[k] += square * own[k]
            fourths[k] += weight * square * square
