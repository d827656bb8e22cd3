"""Frequency weights: each row stands for that many identical rows.

The rows are repeated a block at a time, so every stage sees the expanded table, and none holds it.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from distreg.data.missing import raise_first_nonfinite
from distreg.data.rows import Block, Rows
from distreg.data.storage import contiguous
from distreg.errors import InputError

MAX_EXPANDED_ROWS = 500_000_000  # on each rank
BLOCK_ENTRIES, MIN_BLOCK_ROWS = 1 << 22, 1 << 12


def expand_frequencies(rows: Rows) -> Rows:
    """Repeat each row as often as its weight, which must be a positive whole number."""
    if not len(rows):
        return rows
    if "weights" not in rows.columns:
        raise InputError("weight_type='frequency' needs weights.")
    sizes, name = np.zeros(len(rows.sites)), rows.columns["weights"][0]
    for block in rows.blocks():
        if not np.isfinite(weights := block["weights"]).all():
            raise_first_nonfinite(rows)
        if len(fractional := np.flatnonzero(weights % 1)):
            before = f"{block.place(int(fractional[0]))}, column {name!r} holds "
            after = ", but a frequency weight is a whole number."
            raise InputError.quoting(before, f"{weights[fractional[0]]:.15g}", after)
        sizes += np.bincount(block.site, weights, len(sizes))
    if sizes.sum() > MAX_EXPANDED_ROWS:
        raise InputError(
            f"The frequency weights {name!r} add up to {sizes.sum():,.0f} on one rank, and the "
            f"limit is {MAX_EXPANDED_ROWS:,}. Use more ranks."
        )
    step = max(MIN_BLOCK_ROWS, BLOCK_ENTRIES // len(rows.columns["X"]))

    def iterate_blocks() -> Iterator[Block]:
        for block in rows.blocks():
            ends = np.cumsum(block["weights"]).astype(np.intp)
            for start in range(0, ends[-1], step):
                positions = np.arange(start, min(start + step, ends[-1]))
                yield _select_rows(block, np.searchsorted(ends, positions, side="right"))

    return replace(rows, blocks=iterate_blocks, sizes=tuple(map(int, sizes)))


def _select_rows(block: Block, indexes: np.ndarray) -> Block:
    values = {role: contiguous(array[indexes]) for role, array in block.values.items()}
    values["weights"] = np.ones(len(indexes))
    return Block(values, block.site[indexes], lambda row: block.place(int(indexes[row])))
