"""Feather files, which are Arrow's own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

import pyarrow as pa

from distreg.io.read.table import Batch, Request, Span, TypedTable, batch_rows, overlap


class FeatherTable(TypedTable):
    def __init__(self, path: str) -> None:
        self.path = path
        with self._open([]) as file:
            self.describe(file.schema)
        with self._open([0]) as file:
            batches = map(file.get_batch, range(file.num_record_batches))
            self.edges = [0, *accumulate(map(len, batches))]

    def batches(self, span: Span, request: Request) -> Iterator[Batch]:
        stored = sorted(set(request.columns))
        order = list(map({column: at for at, column in enumerate(stored)}.get, request.columns))
        wanted, step = self.range_of(span), batch_rows(len(stored))
        with self._open(stored) as file:
            for group in self.groups_in(wanted):
                batch, rows = (
                    file.get_batch(group).select(order),
                    overlap(self.group(group), wanted),
                )
                for run in (rows[start : start + step] for start in range(0, len(rows), step)):
                    part = batch.slice(run.start - self.edges[group], len(run))
                    yield Batch(range(run.start + 1, run.stop + 1), part)

    @contextmanager
    def _open(self, columns: Sequence[int]) -> Iterator[pa.ipc.RecordBatchFileReader]:
        options = pa.ipc.IpcReadOptions(included_fields=list(columns))
        with pa.OSFile(self.path) as file:
            yield pa.ipc.open_file(file, options=options)
