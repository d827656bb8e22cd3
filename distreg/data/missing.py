"""Missing and infinite cells: finding them, and refusing them by name."""

import numpy as np

from distreg.arrays import Indices, Mask
from distreg.data.advice import DROP_ADVICE
from distreg.data.rows import Block, Rows
from distreg.data.storage import cells_where, dense_part
from distreg.errors import InputError
from distreg.network import Network

DROP_ROWS_ADVICE = "To drop those rows, use --drop-incomplete (in Python, drop_incomplete=True)."
FILL_ADVICE = (
    "That is most of the rows, and --drop-incomplete (in Python, drop_incomplete=True) would lose "
    "them. If a value is written once for a group of rows, as in merged cells, repeat it in each "
    f"row. If a column is mostly empty, {DROP_ADVICE}"
)
LABEL_ADVICE = "If NA is a label, use --missing '' (in Python, declare the column categorical)."


def refuse_nonfinite(net: Network, rows: Rows) -> None:
    """Raise an error that names the first infinite or missing cell, if any rank has one.

    This takes a pass over the rows, so estimators call it only when their totals are not finite.
    """
    first, counts = _missing_cells(rows)
    totals = net.sum("missing cells", counts)
    if first:
        raise _refusal(first, "In all", *map(round, totals))
    # Ranks with whole rows hear of the error here, before they go on.
    net.sum("missing cells reported", 0)


def raise_first_nonfinite(rows: Rows) -> None:
    """Do as `refuse_nonfinite`, on this rank's rows alone."""
    first, counts = _missing_cells(rows)
    if first:
        raise _refusal(first, "On this rank", *counts)


def incomplete(block: Block) -> Mask:
    found = np.zeros(len(block), dtype=bool)
    for values in block.values.values():
        found[cells_where(np.isnan, values)[0]] = True
    return found


def empty_columns(rows: Rows) -> frozenset[str]:
    """Return the columns whose every cell is missing. As a rule, the first row settles it."""
    suspects: dict[str, np.ndarray] = {}
    for block in rows.blocks():
        for role, values in block.values.items():
            columns = suspects.setdefault(role, cells_where(np.isnan, values[:1])[1])
            if len(columns):
                is_empty = np.isnan(dense_part(values, slice(None), columns)).all(axis=0)
                suspects[role] = columns[is_empty]
        if not any(map(len, suspects.values())):
            break
    return frozenset(rows.columns[role][at] for role, found in suspects.items() for at in found)


def _missing_cells(rows: Rows) -> tuple[str | None, list[int]]:
    """Return the first missing cell, and the counts of such cells, their rows and all rows."""
    cells = lacking = 0
    first = None
    for block in rows.blocks():
        lacking += int(incomplete(block).sum())
        for role, values in block.values.items():
            names = rows.columns[role]
            if len((infinite := cells_where(np.isinf, values))[0]):
                raise InputError(
                    f"{_first_cell(block, names, infinite)} is infinite. Correct it, or take it "
                    "for a missing cell with --missing inf."
                )
            if len((missing := cells_where(np.isnan, values))[0]):
                cells += len(missing[0])
                first = first or _first_cell(block, names, missing)
    return first, [cells, lacking, len(rows)]


def _refusal(first: str, scope: str, cells: int, rows: int, row_count: int) -> InputError:
    advice = FILL_ADVICE if 2 * rows > row_count else DROP_ROWS_ADVICE
    return InputError(
        f"{first} is empty or NA. {scope}, {cells} missing cell(s) leave {rows} row(s) "
        f"incomplete. {advice} {LABEL_ADVICE}"
    )


def _first_cell(block: Block, names: tuple[str, ...], found: tuple[Indices, Indices]) -> str:
    return f"{block.place(int(found[0][0]))}, column {names[found[1][0]]!r}"
