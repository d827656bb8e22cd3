"""The Gram matrix of some rows, added up a tile at a time."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from distreg.arrays import Floats

LARGE = 1e9  # multiplications, from which single precision is worth trying
PILOT_ROWS = 4  # per column
STRIP = 128

Tiles = Callable[[type], Iterable[np.ndarray]]  # starts a pass, in the given precision


def gram_of(tiles: Iterable[Any], width: int) -> Floats:
    """Add up `tile.T @ tile`."""
    total = np.zeros((width, width), order="F")
    for tile in tiles:
        if width and not isinstance(tile, np.ndarray):
            tile.add_gram(total)
        elif width:
            source, flipped = _fortran(tile)
            blas.dsyrk(1.0, source, beta=1.0, c=total, trans=not flipped, overwrite_c=True)
    return mirror(total)


def quick_gram_of(tiles: Tiles, width: int, rows: float, condition: float) -> Floats:
    """Do the same at twice the speed, in single precision, if the columns are well conditioned.

    The rounding error is then at most about 1e-7 times `condition`, relative, in every direction.
    It is no larger in a sum over ranks, so each rank can decide for itself.
    """
    if rows * width**2 >= LARGE:
        total = _in_single_precision(tiles(np.float32), width, condition)
        if total is not None:
            return total
    return gram_of(tiles(np.float64), width)


def packed(symmetric: Floats) -> Floats:
    """Return one triangle, which is all that has to be sent."""
    return lapack.dtrttp(symmetric.T)[0] if len(symmetric) else np.empty(0)


def unpacked(triangle: Floats) -> Floats:
    size = math.isqrt(2 * len(triangle))
    return mirror(lapack.dtpttr(size, triangle)[0]) if size else np.empty((0, 0))


def mirror(upper: Floats) -> Floats:
    """Fill in the lower triangle in place, a strip at a time to need no second matrix."""
    for start in range(0, len(upper), STRIP):
        stop = start + STRIP
        corner = upper[start:stop, start:stop]
        np.copyto(corner, corner.T, where=_below_diagonal()[: len(corner), : len(corner)])
        upper[stop:, start:stop] = upper[start:stop, stop:].T
    return upper.T


def _in_single_precision(
    tiles: Iterable[np.ndarray], width: int, condition: float
) -> Floats | None:
    total, rows = np.zeros((width, width), order="F"), 0
    for tile in tiles:
        if not isinstance(tile, np.ndarray):  # sparse rows have nothing to gain
            return None
        source, flipped = _fortran(tile)
        total += blas.ssyrk(1.0, source, trans=not flipped)
        # An early look, so that collinear columns waste little.
        if rows < PILOT_ROWS * width <= rows + len(tile) and _exceeds(total, condition):
            return None
        rows += len(tile)
    return None if _exceeds(total, condition) else mirror(total)


def _exceeds(upper: Floats, condition: float) -> bool:
    """Compare a typical row's length, among the correlations, with their least eigenvalue."""
    scales = (upper.diagonal().clip(min=1e-30) ** -0.5).astype(np.float32)
    correlations = upper.astype(np.float32)
    correlations *= scales
    correlations *= scales[:, None]
    np.fill_diagonal(correlations, 0)
    length = np.sqrt(1 + 2 * np.linalg.norm(correlations) ** 2 / len(upper))
    np.fill_diagonal(correlations, 1 - length / condition)
    return bool(lapack.spotrf(correlations, overwrite_a=True, clean=False)[1])


def _fortran(tile: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the tile or its transpose, whichever BLAS takes without a copy."""
    return (tile, False) if tile.flags.f_contiguous else (tile.T, True)


@cache
def _below_diagonal() -> np.ndarray:
    return np.tri(STRIP, k=-1, dtype=bool)
