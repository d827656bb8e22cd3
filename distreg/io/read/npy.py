"""NumPy's .npy files: a matrix, a vector, or records with named fields.

Rows are read into ordinary memory, because the pages of a mapped file would stay resident.
"""

import os
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy_format

from distreg.data.labels import default_names, tidy
from distreg.errors import InputError
from distreg.io.read.table import Batch, Request, Span, Table, batch_rows

LONGEST_HEADER = 1 << 24  # NumPy's own limit allows only some hundreds of fields


class NpyTable(Table):
    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "rb") as file:
            shape, self._by_column, self._dtype = _read_header(file)
            self._offset = file.tell()
        fields = self._dtype.names
        if len(shape) not in ((1,) if fields else (1, 2)) or self._dtype.hasobject:
            raise InputError(
                f"{path} must hold a matrix, a vector or a vector of records, with no Python "
                f"objects, but its shape is {shape} and its type {self._dtype}."
            )
        self._rows, self._width = shape[0], shape[1] if len(shape) == 2 else 1
        if os.path.getsize(path) < self._offset + self._rows * self._width * self._dtype.itemsize:
            raise InputError(f"{path} is cut short: it should hold {self._rows:,} rows.")
        self.names = list(map(tidy, fields or default_names(self._width)))
        if fields:
            self._see_records_as_matrix(fields)

    def rows(self, span: Span) -> int:
        return (self._rows if span.stop is None else span.stop) - span.start

    def batches(self, span: Span, request: Request) -> Iterator[Batch]:
        step = batch_rows(len(request.columns if self._by_column else self.names))
        stop = span.start + self.rows(span)
        width = len(request.columns) if self._by_column else self._width
        # One buffer: freeing one for each batch would leave holes between the rows that are kept.
        buffer = np.empty((step, width), self._dtype, order="F" if self._by_column else "C")
        with open(self.path, "rb") as file:
            for start in range(span.start, stop, step):
                yield self._batch(file, start, buffer[: stop - start], request.columns)

    def _see_records_as_matrix(self, fields: Sequence[str]) -> None:
        first = self._dtype[0]
        if nested := [name for name in fields if self._dtype[name].kind == "V"]:
            raise InputError(f"{self.path}, column {nested[0]!r} holds more than one value a row.")
        if self._dtype == np.dtype([(name, first) for name in fields]):
            self._dtype, self._width, self._by_column = first, len(fields), False

    def _batch(
        self, file: BinaryIO, start: int, matrix: np.ndarray, columns: Sequence[int]
    ) -> Batch:
        numbers = range(start + 1, start + len(matrix) + 1)
        if fields := self._dtype.names:
            records = self._fill(matrix[:, 0], file, start)
            return Batch(numbers, lambda: (records[fields[column]] for column in columns))
        if self._by_column:
            for position, column in enumerate(columns):
                self._fill(matrix[:, position], file, column * self._rows + start)
        else:
            matrix = _columns(self._fill(matrix, file, start * self._width), columns)
        return Batch(numbers, matrix if matrix.dtype.kind in "fiub" else lambda: matrix.T)

    def _fill(self, array: np.ndarray, file: BinaryIO, cell: int) -> np.ndarray:
        file.seek(self._offset + cell * self._dtype.itemsize)
        if file.readinto(array.view(np.uint8)) < array.nbytes:  # type: ignore[attr-defined]
            raise InputError(f"{self.path} was cut short while it was being read.")
        return array


def _read_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype]:
    major, _ = npy_format.read_magic(file)
    read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    shape, by_column, dtype = read(file, max_header_size=LONGEST_HEADER)
    if major >= 3:  # differs from version 2 only in that the field names are UTF-8
        dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names or ())
    return shape, by_column, dtype


def _columns(matrix: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    if list(columns) == list(range(matrix.shape[1])):
        return matrix
    return matrix.take(columns, axis=1)
