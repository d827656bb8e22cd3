"""One rank's side of a curve: its rows, and what it keeps from one exchange to the next.

The root leads the job. Each function in this package whose last argument is `LocalRows` is a task
that the root asks every rank to run.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from distreg.arrays import Codes, Floats, Indices, Mask
from distreg.data import Rows
from distreg.data.groups import Groups
from distreg.data.missing import raise_first_nonfinite
from distreg.errors import InputError
from distreg.monotone.bins import Bins
from distreg.solvers.binning import add_counts, extremes, locator
from distreg.solvers.grids import Slots

Chunk = dict[str, Any]  # some rows' values by role, and under "site" their sites on this rank
CHUNK_ROWS = 1 << 17  # stays in the cache between the loops of one pass
LARGEST = 1e150  # squares of larger numbers overflow
OVERFLOW = "The totals overflow. Give the columns in larger units."


@dataclass(frozen=True)
class Demand:
    """What a column's values must meet."""

    role: str
    broken: Callable[[Chunk], Mask]
    wording: str


@dataclass(frozen=True)
class Variable:
    """A role's values: in all rows, or in those where the role `only` is not zero."""

    role: str
    only: str | None = None

    def values(self, chunk: Chunk) -> Floats:
        if self.only is None:
            return chunk[self.role]
        return select({"": chunk[self.role]}, chunk[self.only] != 0)[""]


@dataclass(frozen=True)
class Extent:
    rows: int
    low: float
    high: float


@dataclass(frozen=True)
class Placement:
    """Tells a rank the bin of each row."""

    role: str
    bins: Bins

    def chunks(self, local: "LocalRows") -> Iterator[tuple[Chunk, Slots]]:
        bins = self.bins.locator()
        return ((chunk, bins.locate(chunk[self.role])) for chunk in local.chunks())


class LocalRows:
    def __init__(
        self,
        rows: Rows,
        sites: Codes,
        weighted: bool,
        demands: list[Demand],
        clusters: Groups | None = None,
    ) -> None:
        self.rows, self.weighted, self.demands = rows, weighted, demands
        self.sites = sites  # the place among all sites of each site that is here
        self.group: int | None = None  # if set, only rows with this code in "X" are read
        self.clusters = clusters
        # What one task leaves for later ones: counts, totals by bin, and sums by cluster.
        self.kept: Any = None
        self.totals: Any = None
        self.cells: Any = None
        self.counts: Any = None

    def chunks(self) -> Iterator[Chunk]:
        for block in self.rows.blocks():
            columns: Chunk = {**block.values, "site": block.site}
            for start in range(0, len(block), CHUNK_ROWS):
                chunk = {role: v[start : start + CHUNK_ROWS] for role, v in columns.items()}
                if self.group is not None:
                    codes = chunk.pop("X")[:, 0]
                    if np.isnan(codes).any():
                        self.refuse()
                    chunk = select(chunk, codes == self.group)
                if len(chunk["site"]):
                    yield chunk

    def count(self, role: str, upper: Floats) -> Indices:
        """Count the rows in the cells that end at `upper`."""
        cells, counts = locator(upper), np.zeros(len(upper), np.intp)
        for chunk in self.chunks():
            add_counts(cells.locate(chunk[role]), counts)
        return counts

    def checked(self, columns: list[Variable]) -> Iterator[list[tuple[Floats, Floats]]]:
        """Yield each chunk's columns, with their extremes. Refuse rows that cannot be used."""
        for chunk in self.chunks():
            found = [(values, extremes(values)) for values in (c.values(chunk) for c in columns)]
            usable = all((np.abs(ends) <= LARGEST).all() for values, ends in found if len(values))
            if not usable or any(demand.broken(chunk).any() for demand in self.demands):
                self.refuse()
            yield found

    def refuse(self) -> NoReturn:
        """Name the first cell that is not finite, is too large, or breaks a demand."""
        raise_first_nonfinite(self.rows)
        for block in self.rows.blocks():
            for demand in (*map(_moderate, sorted(block.values)), *self.demands):
                if (broken := demand.broken(dict(block.values))).any():
                    row, column = int(broken.argmax()), self.rows.columns[demand.role][0]
                    raise InputError.quoting(
                        f"{block.place(row)}, column {column!r} holds ",
                        f"{block[demand.role][row]:.15g}",
                        f", but {demand.wording}.",
                    )
        raise InputError(OVERFLOW)


def select(chunk: Chunk, keep: Mask) -> Chunk:
    rows = np.flatnonzero(keep)
    chosen = {role: values[rows] for role, values in chunk.items()}
    for values in chosen.values():
        values.flags.writeable = False  # as blocks are, so that one compilation serves
    return chosen


def _moderate(role: str) -> Demand:
    return Demand(role, lambda chunk: np.abs(chunk[role]) > LARGEST, f"the limit is {LARGEST:g}")
