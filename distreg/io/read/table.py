"""What a file of any format offers: named columns, read in batches, whole or in parts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from distreg.data import arrow
from distreg.data.labels import tidy
from distreg.data.selection import Headed
from distreg.data.storage import as_csr, is_sparse

BATCH_BYTES = 1 << 23
LEAST_BATCH_ROWS = 128


@dataclass(frozen=True)
class Span:
    """Consecutive rows of a file; by default all. Text is measured in bytes, the rest in rows."""

    start: int = 0
    stop: int | None = None
    lines_before: int = 0


@dataclass(frozen=True)
class Cut:
    """One of several spans of a file, as the rank that measured it sees it."""

    start: int
    stop: int
    lines: int = 0
    quotes: int = 0


@dataclass(frozen=True)
class Request:
    columns: Sequence[int]  # positions in `Table.names`
    labels: frozenset[int] = field(default_factory=frozenset)  # to be kept as they are spelled
    room: float | None = None  # the bytes to stay within, if the rows will not be kept
    verbatim: frozenset[int] = field(default_factory=frozenset)  # to be passed on, and not read


@dataclass(frozen=True)
class Batch:
    """Some rows, whose memory may be used again for the next batch."""

    row_numbers: Sequence[int]  # as the user counts them: from 1, and in text with the header
    # The requested columns in order: an Arrow batch, a dense or sparse matrix, or one by one.
    cells: pa.RecordBatch | np.ndarray | Callable[[], Iterable[Any]]
    decimal: str | None = None  # the mark, in a text file

    def columns(self, skipped: range = range(0)) -> Iterator[Any]:
        """Give the columns in turn, as arrays of Arrow or NumPy, or as `Text`."""
        if callable(self.cells):
            return iter(self.cells())
        wanted = (*range(skipped.start), *range(skipped.stop, self.cells.shape[1]))
        if isinstance(self.cells, np.ndarray):
            return (self.cells[:, index] for index in wanted)
        if is_sparse(self.cells):
            return (self.cells[:, [index]].toarray()[:, 0] for index in wanted)
        return map(self.cells.column, wanted)

    def numbers(self, span: range) -> np.ndarray | None:
        """Copy some columns into a float64 matrix at one stroke, if they are all numbers."""
        if callable(self.cells):
            return None
        if isinstance(self.cells, np.ndarray):
            return np.array(self.cells[:, span.start : span.stop], dtype=np.float64, order="K")
        if is_sparse(self.cells):
            return as_csr(self.cells[:, span.start : span.stop])
        chosen = self.cells.select(span)
        if not set(chosen.schema.types) <= {pa.float64(), pa.int64(), pa.int32()}:
            return None
        matrix = chosen.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        return matrix.astype(np.float64, copy=False)


class Table(Headed, ABC):
    """A file whose header has been read. No file is kept open."""

    @abstractmethod
    def rows(self, span: Span) -> int:
        """Return the number of rows, or an estimate if counting would mean reading them."""

    @abstractmethod
    def batches(self, span: Span, request: Request) -> Iterator[Batch]:
        """Read rows. No batch is empty."""

    def cut(self, index: int, count: int) -> Cut | None:
        """Measure one of `count` even parts, or return None if the file can only be read whole."""
        rows = self.rows(Span())
        return Cut(rows * index // count, rows * (index + 1) // count)


class TypedTable(Table):
    """A file that has an Arrow schema, and groups of rows."""

    edges: list[int]  # the first row of each group, and then the number of rows

    def describe(self, schema: pa.Schema) -> None:
        self.names = list(map(tidy, schema.names))
        self.ignored, self.unordered = arrow.index_fields(schema), arrow.unordered_fields(schema)
        self._categorical = arrow.categorical_names(schema)

    def categorical_names(self) -> set[str]:
        return self._categorical

    def rows(self, span: Span) -> int:
        return len(self.range_of(span))

    def range_of(self, span: Span) -> range:
        return range(span.start, self.edges[-1] if span.stop is None else span.stop)

    def group(self, group: int) -> range:
        return range(self.edges[group], self.edges[group + 1])

    def groups_in(self, rows: range) -> list[int]:
        return [group for group in range(len(self.edges) - 1) if overlap(self.group(group), rows)]


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def join_cuts(cuts: Sequence[Cut | None]) -> list[Span | None]:
    """Turn a file's cuts into spans, with None for a rank that is left with nothing to read."""
    measured = [cut for cut in cuts if cut]
    if len(measured) < len(cuts):
        return [Span(), *[None] * (len(cuts) - 1)]
    spans: list[Span | None] = []
    start = lines_before = lines = quotes = 0
    for cut in measured:
        lines, quotes = lines + cut.lines, quotes + cut.quotes
        # After an odd number of quotes, the cut may lie inside a cell, so the next span goes on.
        if cut.stop == start or (quotes % 2 and cut is not measured[-1]):
            spans.append(None)
        else:
            spans.append(Span(start, cut.stop, lines_before))
            start, lines_before = cut.stop, lines
    return spans


def batch_rows(columns: int) -> int:
    return max(LEAST_BATCH_ROWS, BATCH_BYTES // (8 * max(1, columns)))
