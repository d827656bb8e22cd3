"""Parquet files."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate, groupby

import pyarrow as pa
import pyarrow.parquet as pq

from distreg.io.read.table import BATCH_BYTES, Batch, Request, Span, TypedTable, batch_rows, overlap

FEW_COLUMNS = 16
PAGE_BYTES = 1 << 20  # the usual limit of a page and of a dictionary
PAGES_OPEN = 4  # for each column: a dictionary as stored, unpacked and decoded, and a page
LEAST_ROOM = 1 << 29
WINDOW_BYTES = 200 << 20


class ParquetTable(TypedTable):
    def __init__(self, path: str) -> None:
        self.path = path
        # Arrow would take a path such as export-10:00.parquet for a URI.
        with pa.OSFile(path) as stream, pq.ParquetFile(stream) as file:
            self._metadata, self._fields = file.metadata, file.schema_arrow.names
            self.describe(file.schema_arrow)
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self.edges = [0, *accumulate(group.num_rows for group in groups)]

    def batches(self, span: Span, request: Request) -> Iterator[Batch]:
        fields, wanted = [self._fields[column] for column in request.columns], self.range_of(span)
        groups = self.groups_in(wanted)
        options = {"metadata": self._metadata, "pre_buffer": False, "buffer_size": 1 << 16}
        with pa.OSFile(self.path) as stream, pq.ParquetFile(stream, **options) as file:
            for by_columns, run in groupby(groups, partial(self._by_columns, request)):
                if by_columns:
                    for group in run:
                        yield from self._read_columns(file, group, fields, wanted, request.room)
                else:
                    yield from self._read_rows(file, list(run), fields, wanted)

    def _by_columns(self, request: Request, group: int) -> bool:
        """Whether to read a row group a few columns at a time.

        Reading by rows keeps some megabytes open for every column. Reading by columns needs room
        for the whole group, or else decodes it again for each window of rows.
        """
        columns, column_bytes = len(request.columns), 8 * len(self.group(group))
        if columns <= FEW_COLUMNS or columns * column_bytes <= BATCH_BYTES:
            return False
        if request.room is None or columns * column_bytes <= WINDOW_BYTES:
            return True
        return columns * PAGES_OPEN * min(PAGE_BYTES, column_bytes) > max(LEAST_ROOM, request.room)

    def _read_columns(
        self, file: pq.ParquetFile, group: int, fields: list[str], wanted: range, room: float | None
    ) -> Iterator[Batch]:
        def cells(window: range) -> Iterator[pa.Array]:
            length = window.stop - self.edges[group]
            step = max(1, BATCH_BYTES // (8 * length))
            for start in range(0, len(fields), step):
                some = fields[start : start + step]
                batch = next(file.iter_batches(length, [group], _once(some), pa.cpu_count() > 1))
                yield from batch.slice(length - len(window)).select(some).columns

        rows = overlap(self.group(group), wanted)
        size = len(rows) if room is None else max(1, WINDOW_BYTES // (8 * len(fields)))
        for window in (rows[start : start + size] for start in range(0, len(rows), size)):
            yield Batch(range(window.start + 1, window.stop + 1), partial(cells, window))

    def _read_rows(
        self, file: pq.ParquetFile, groups: list[int], fields: list[str], wanted: range
    ) -> Iterator[Batch]:
        start, size = self.edges[groups[0]], batch_rows(len(fields))
        for batch in file.iter_batches(size, groups, _once(fields), use_threads=pa.cpu_count() > 1):
            if rows := overlap(range(start, start + len(batch)), wanted):
                kept = batch.slice(rows.start - start, len(rows))
                yield Batch(range(rows.start + 1, rows.stop + 1), kept.select(fields))
            start += len(batch)
            if start >= wanted.stop:
                return


def _once(fields: list[str]) -> list[str]:
    return list(dict.fromkeys(fields))
