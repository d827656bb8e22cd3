"""Sparse matrices, as `scipy.sparse.save_npz` writes them. The file is held in memory."""

from collections.abc import Iterator
from zipfile import BadZipFile

from scipy import sparse

from distreg.data.labels import default_names
from distreg.data.storage import as_csr
from distreg.errors import InputError
from distreg.io.read.table import BATCH_BYTES, Batch, Request, Span, Table

BATCHES_JOINED = 4  # a sparse batch costs time for each column, so it had better be long


class NpzTable(Table):
    def __init__(self, path: str) -> None:
        self.path = path
        try:
            matrix = sparse.load_npz(path)
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
        except (BadZipFile, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot read {path} as a sparse matrix: {error}. Write it with "
                "scipy.sparse.save_npz, with the response as one of its columns."
            ) from None
        self._matrix = as_csr(matrix)
        self.names = list(default_names(matrix.shape[1]))

    def rows(self, span: Span) -> int:
        return (self._matrix.shape[0] if span.stop is None else span.stop) - span.start

    def batches(self, span: Span, request: Request) -> Iterator[Batch]:
        stop, matrix = span.start + self.rows(span), self._matrix
        step = max(1, BATCHES_JOINED * BATCH_BYTES * matrix.shape[0] // (8 * matrix.nnz + 1))
        for start in range(span.start, stop, step):
            end = min(start + step, stop)
            yield Batch(range(start + 1, end + 1), matrix[start:end][:, request.columns])
