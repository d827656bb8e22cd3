"""Writing tables, piece by piece, in the format that a file's name says."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

import numpy as np

from distreg.errors import InputError
from distreg.io.codecs import is_compressed, open_bytes, uncompressed

Table = Mapping[str, Any]  # columns, as sequences or as arrays of NumPy or Arrow

FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r'])")  # but a negative number is none
# Spreadsheets in many locales split at semicolons.
NEEDS_QUOTES = re.compile(r'[,;\t"\r\n]')
# The spellings that R, pandas and Python all read.
NONFINITE = {"nan": "NaN", "inf": "Inf", "-inf": "-Inf"}
ROWS_AT_ONCE = 1 << 12
PARQUET, FEATHER = (".parquet", ".pq"), (".feather", ".arrow", ".ipc")
UNWRITTEN = (".xlsx", ".xls", ".ods", ".dta", ".sav", ".sas7bdat", ".json", ".zip", ".orc", ".npz")


def write_tables(path: Path, tables: Iterable[Table]) -> None:
    """Write tables that have the same columns one below the other. Other suffixes give CSV."""
    suffix = uncompressed(path).suffix.lower()
    if suffix in UNWRITTEN or (is_compressed(path) and suffix in (*PARQUET, *FEATHER, ".npy")):
        raise InputError(
            f"Cannot write the format of {path.name}. Name it .csv, .tsv, .csv.gz, .parquet, "
            ".feather or .npy."
        )
    if suffix in PARQUET + FEATHER:
        _write_arrow(path, map(_as_batch, tables))
    elif suffix == ".npy":
        write_npy(path, np.concatenate(list(map(_as_records, tables))))
    else:
        with io.TextIOWrapper(open_bytes(path, "wb"), "utf-8", newline="") as file:
            print_csv(file, tables, "\t" if suffix == ".tsv" else ",")


def write_npy(path: Path, array: np.ndarray) -> None:
    with path.open("wb") as file:
        # Given a real file, NumPy writes past Python, and a full disk is not reported as such.
        np.lib.format.write_array(SimpleNamespace(write=file.write), array, allow_pickle=False)


def print_csv(file: TextIO, tables: Iterable[Table], separator: str = ",") -> None:
    """Write text that a spreadsheet shows as it is written."""
    for index, table in enumerate(tables):
        if index == 0:
            file.write(separator.join(map(_text, table)) + "\n")
        for start in range(0, len(next(iter(table.values()))), ROWS_AT_ONCE):
            columns = [_cells(column[start : start + ROWS_AT_ONCE]) for column in table.values()]
            file.writelines(separator.join(row) + "\n" for row in zip(*columns, strict=True))


def _write_arrow(path: Path, batches: Iterator[Any]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    first = next(batches)
    if path.suffix.lower() in PARQUET:
        texts = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
        # Arrow would take a relative path with a colon for a URI.
        writer = pq.ParquetWriter(os.path.abspath(path), first.schema, use_dictionary=texts)
    else:
        writer = pa.ipc.new_file(str(path), first.schema)
    with writer:
        for batch in chain([first], batches):
            try:
                alike = batch if batch.schema == first.schema else batch.cast(first.schema)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                raise InputError(
                    f"A column has different types in different files, and {path.name} can hold "
                    "only one. Write .csv."
                ) from None
            writer.write_batch(alike)


def _as_batch(table: Table) -> Any:
    import pyarrow as pa

    def as_array(column: Any) -> Any:
        if not (isinstance(column, np.ndarray) and column.dtype == np.float64):
            return column if isinstance(column, pa.Array) else pa.array(column)
        # `pa.array` imports pandas where that is installed, which takes longer than the writing.
        data = pa.py_buffer(np.ascontiguousarray(column))
        return pa.Array.from_buffers(pa.float64(), len(column), [None, data])

    return pa.RecordBatch.from_arrays(list(map(as_array, table.values())), list(table))


def _as_records(table: Table) -> np.ndarray:
    columns = (np.asarray(column) for column in table.values())
    plain = [each.astype(str) if each.dtype.hasobject else each for each in columns]
    fields = [(name, each.dtype) for name, each in zip(table, plain, strict=True)]
    return np.rec.fromarrays(plain, dtype=fields).view(np.ndarray)


def _cells(column: Any) -> list[str]:
    if hasattr(column, "to_pylist"):  # passed on from an input file
        return [_passed_on(value) for value in column.to_pylist()]
    values = np.asarray(column)
    if values.dtype.kind in "OU":
        return [_text(str(value)) for value in values]
    return [NONFINITE.get(cell, cell) for cell in map(repr, values.tolist())]


def _passed_on(value: Any) -> str:
    if isinstance(value, float):
        return NONFINITE.get(repr(value), repr(value))
    return "" if value is None else _text(str(value))


def _text(text: str) -> str:
    if FORMULA.match(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(text) else text
