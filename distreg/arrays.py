"""The array types that every layer passes around, and small operations on them."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Codes = NDArray[np.int32]
Mask = NDArray[np.bool_]


def codes_to_indexes(codes: np.ndarray) -> Indices:
    """Convert level codes that are stored as floats, with -1 for NaN."""
    return np.fmax(codes, -1).astype(np.intp)


def is_small(counts: np.ndarray, min_count: int) -> Mask:
    """Return which `counts` are positive but below `min_count`."""
    return (counts > 0) & (counts < min_count)
