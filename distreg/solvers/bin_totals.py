"""The compiled pass that adds rows to the totals of their bins."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from distreg.arrays import Floats
from distreg.solvers.compiled import kernel
from distreg.solvers.grids import Slots

CACHE_LINE = 64  # bytes
# The columns of a table of totals: sums of w, wx, wy and wy², and with weights of 1, w², ...
W, WX, WY, WYY, ROWS, WW, WWY, WWYY = range(8)


def empty_totals(bins: int, weighted: bool) -> Floats:
    """Return a table for `add_totals`, placed so that no bin straddles two cache lines."""
    columns = 1 + (WWYY if weighted else WYY)
    room = np.zeros(bins * columns + CACHE_LINE)
    start = -room.ctypes.data % CACHE_LINE // room.itemsize
    return room[start : start + bins * columns].reshape(bins, columns)


def _vector_addition(_: Any, table: Any, start: Any, terms: Any) -> Any:
    """Do `table.flat[start : start + 4] += terms` in one vector instruction."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), 4)
        data = context.make_array(table)(context, builder, arguments[0]).data
        place = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        packed = ir.Constant(vector, None)
        for lane in range(4):
            term = builder.extract_value(arguments[2], lane)
            packed = builder.insert_element(packed, term, ir.IntType(32)(lane))
        builder.store(builder.fadd(builder.load(place, align=8), packed), place, align=8)

    return types.void(table, start, terms), emit


_add_four: Any = intrinsic(_vector_addition)


@kernel
def add_totals(
    bins: Slots,
    x: Floats,
    y: Floats | None,
    weights: Floats | None,
    centres: Floats,
    totals: Floats,
) -> None:
    """Add rows to their bins, about each bin's centres in x and y.

    A centre in y that is NaN becomes the bin's first response. So neither a large mean nor a
    large jump between bins costs any precision.
    """
    for row in range(len(x)):
        run, rise = x[row] - centres[bins[row], 0], 0.0
        if y is not None:
            if np.isnan(centres[bins[row], 1]):
                centres[bins[row], 1] = y[row]
            rise = y[row] - centres[bins[row], 1]
        if weights is None:
            _add_four(totals, 4 * bins[row], (1.0, run, rise, rise * rise))
        else:
            w, wy = weights[row], weights[row] * rise
            _add_four(totals, 8 * bins[row], (w, w * run, wy, wy * rise))
            _add_four(totals, 8 * bins[row] + 4, (1.0, w * w, w * wy, wy * wy))
