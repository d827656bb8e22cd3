"""Batches of a file as blocks of rows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from distreg.arrays import Codes, Floats, Indices
from distreg.data.arrow import to_cells
from distreg.data.cells import Cells, Column, Place, Text
from distreg.data.frames import without_order
from distreg.data.labels import MISSING, NO_SITE
from distreg.data.rows import Block, one_site
from distreg.data.selection import Readers
from distreg.data.storage import contiguous, is_sparse
from distreg.errors import InputError
from distreg.io.read.dealing import Part
from distreg.io.read.formats import blaming
from distreg.io.read.table import Batch, Request, Table


@dataclass
class Decoder:
    """Gives the same codes to the same sites and levels in all of a rank's files."""

    readers: Readers
    keeps_unlabelled: bool  # whether a row with no site is given to `NO_SITE`, or refused
    sites: dict[str, int] = field(default_factory=dict)

    def blocks(
        self, table: Table, part: Part, positions: Sequence[int], room: float | None
    ) -> Iterator[Block]:
        """Read a part. `positions` gives the place in the file of each reader's column."""
        if self.readers.site is None:
            self.sites.setdefault(part.file.site, len(self.sites))
        with blaming(table.path):
            request = self.request(positions, room)
            for batch in table.batches(part.span, request):
                if block := self.block(batch, request, table, part):
                    yield block

    def request(self, positions: Sequence[int], room: float | None) -> Request:
        pairs = zip(positions, self.readers.columns, strict=True)
        labels = frozenset(position for position, column in pairs if column.holds_labels)
        # The site comes first: it decides which rows are kept, and errors name it.
        return Request(
            [positions[-1], *positions[:-1]] if self.readers.site else positions, labels, room
        )

    def count_sites(self, table: Table, part: Part, position: int) -> Counter[str]:
        """Count a part's rows by site, reading no other column."""
        reader = Decoder(Readers([], {}, self.readers.site), self.keeps_unlabelled)
        counts: Counter[str] = Counter()
        for block in reader.blocks(table, part, [position], room=0):
            counts.update(reader.sizes(block))
        return +counts

    def sizes(self, block: Block) -> dict[str, int]:
        names = list(self.sites)
        if self.readers.site is None:
            return {names[block.site[0]]: len(block)}
        return dict(zip(names, np.bincount(block.site).tolist(), strict=False))

    def block(self, batch: Batch, request: Request, table: Table, part: Part) -> Block | None:
        site, predictors = self.readers.site, self.readers.predictors
        numbers, path, known = batch.row_numbers, part.file.path, self.sites
        first = int(site is not None)
        span = range(first, first + len(predictors))
        has_labels = any(column.holds_labels for column in predictors)
        matrix = None if has_labels or not predictors else batch.numbers(span)
        skipped = range(0) if matrix is None else span
        positions = (at for index, at in enumerate(request.columns) if index not in skipped)
        stored = zip(positions, batch.columns(skipped), strict=False)
        kept: Indices | None = None

        def next_cells(column: Column) -> Cells:
            position, cells = next(stored)
            column.origin = path
            if not isinstance(cells, np.ndarray | Text):
                cells = to_cells(cells, column, batch.decimal)
            cells = without_order(cells) if position in table.unordered else cells
            return cells if kept is None else cells[kept]

        if site is None:
            sites = one_site(known.setdefault(part.file.site, len(known)), len(numbers))
        else:
            sites, kept = self._read_sites(site, next_cells(site), part, numbers)
        if not len(sites):
            return None

        def place(row: int) -> str:
            number = numbers[row if kept is None else int(kept[row])]
            return f"{path}, row {number} (site {_name(known, sites[row])!r})"

        values = {}
        if matrix is not None:
            values["X"] = self._checked(matrix if kept is None else matrix[kept], place)
        elif predictors:
            values["X"] = np.empty((len(sites), len(predictors)), order="F")
            for index, column in enumerate(predictors):
                values["X"][:, index] = column.read(next_cells(column), place)
        for role, column in self.readers.vectors.items():
            values[role] = np.array(column.read(next_cells(column), place), dtype=np.float64)
        return Block(values, sites, place)

    def _checked(self, numbers: Any, place: Place) -> Floats:
        if is_sparse(numbers):
            first = self.readers.predictors[0]  # all have the same marks of a missing cell
            numbers.data = first.read(numbers.data, lambda cell: place(0))
            return numbers
        for index, column in enumerate(self.readers.predictors):
            if column.missing:
                numbers[:, index] = column.read(numbers[:, index], place)
            elif column.first_number is None:
                column.read(numbers[:, index], place)
        return contiguous(numbers)

    def _read_sites(
        self, column: Column, cells: Cells, part: Part, numbers: Sequence[int]
    ) -> tuple[Codes, Indices | None]:
        """Return the site codes of the rows that this rank keeps, and those rows if not all."""
        path = part.file.path
        levels = column.codes(cells, lambda row: f"{path}, row {numbers[row]}")
        if (unlabelled := levels == MISSING).any() and not self.keeps_unlabelled:
            raise InputError(
                f"{path}, row {numbers[int(unlabelled.argmax())]}, column {column.name!r} is empty "
                "or NA, so the row has no site. To drop such rows, use --drop-incomplete; if NA is "
                "a site's name, use --missing ''."
            )
        names = [*column.levels, NO_SITE]
        indices = np.where(unlabelled, len(names) - 1, levels)
        codes = np.full(len(names), -1, np.int32)
        for index in np.flatnonzero(np.bincount(indices)).tolist():
            if part.only_sites is None or names[index] in part.only_sites:
                codes[index] = self.sites.setdefault(names[index], len(self.sites))
        sites = codes[indices]
        if part.only_sites is None:
            return sites, None
        kept = np.flatnonzero(sites >= 0)
        return sites[kept], kept


def _name(sites: Mapping[str, int], code: int) -> str:
    return next(name for name, index in sites.items() if index == code)
