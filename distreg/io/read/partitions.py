"""Folders as Spark, Hive, DuckDB and pandas write them: parts, under folders named key=value."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

import numpy as np

from distreg.data.cells import Text
from distreg.data.labels import natural_order, tidy
from distreg.errors import InputError
from distreg.io.read.table import Batch, Cut, Request, Span, Table

Keys = tuple[tuple[str, str], ...]  # each partition column of a file, with its value

HIVE_NULL, DUCKDB_NULL = "__HIVE_DEFAULT_PARTITION__", "NULL"
# As Spark, Arrow and Athena name the files of one table.
GENERATED_NAME = re.compile(r"part-\d{5}\D.*|[0-9a-f]{32}-\d.*|\d{8}_\d{6}_\d{5}_.*")
# As Dask, DuckDB, Hive and polars do. People number sites so too, but they do not start at 0.
NUMBERED_NAME = re.compile(r"(?:part[-._]?|data_?|(?=\d{6}))(\d+)(?:\D.*)?")
TRANSACTION_LOGS = {
    "Delta": "_delta_log",
    "Hudi": ".hoodie",
    "Iceberg": "metadata/[v0-9]*.metadata.json",
}


def reject_transactional_tables(paths: Iterable[str]) -> None:
    """Raise if a path is, or lies in, a table whose transaction log decides which files count."""
    resolved = {Path(path).resolve() for path in paths}
    directories = {*filter(Path.is_dir, resolved), *(d for path in resolved for d in path.parents)}
    for directory, (kind, log) in product(sorted(directories), TRANSACTION_LOGS.items()):
        if glob.glob(log, root_dir=directory):
            raise InputError(
                f"{directory} is a table in {kind} format (it has {log}), whose files may hold "
                "rows that were deleted or superseded. Export it elsewhere as plain Parquet."
            )


def files_in(folder: str) -> list[str]:
    """List a folder's data: all but hidden and empty files, and marks such as _SUCCESS."""
    names = glob.glob("**", root_dir=folder, recursive=True)
    shown = (name for name in names if not any(map(_is_mark, PurePath(name).parts)))
    paths = (os.path.join(folder, name) for name in natural_order(shown))
    found = [path for path in paths if not os.path.isdir(path) and os.path.getsize(path)]
    if not found:
        raise InputError(f"The folder {folder} has no file to read.")
    return found


def keys_of(path: str, folder: str) -> Keys:
    pairs = (part.partition("=") for part in PurePath(path).relative_to(folder).parts[:-1])
    return tuple((tidy(unquote(key)), unquote(value)) for key, equals, value in pairs if equals)


def select_parts(paths: Sequence[str]) -> set[str]:
    """Return the files whose names show that a program cut them from one table."""
    matches = {path: NUMBERED_NAME.fullmatch(os.path.basename(path)) for path in paths}
    indexes = {path: int(match[1]) for path, match in matches.items() if match}
    tables = {os.path.dirname(path) for path, index in indexes.items() if index == 0}
    parts = {path for path in indexes if os.path.dirname(path) in tables}
    return parts | {path for path in paths if GENERATED_NAME.fullmatch(os.path.basename(path))}


def is_lock_file(path: str) -> bool:
    """Whether this is the file that Excel keeps beside a workbook while it is open."""
    return os.path.basename(path).startswith("~$")


class PartitionedTable(Table):
    """A file, with the columns that the names of its folders give."""

    def __init__(self, stored: Table, keys: Keys, has_default_missing: bool) -> None:
        self._stored, self.path = stored, stored.path
        added = {key: value for key, value in keys if not stored.lookup.equal(key)}
        nulls = (HIVE_NULL, DUCKDB_NULL) if has_default_missing else (HIVE_NULL,)
        self._values = ["" if value in nulls else value for value in added.values()]
        self.names = [*stored.names, *added]
        self.ignored, self.unordered = stored.ignored, stored.unordered

    def categorical_names(self) -> set[str]:
        return self._stored.categorical_names()

    def rows(self, span: Span) -> int:
        return self._stored.rows(span)

    def cut(self, index: int, count: int) -> Cut | None:
        return self._stored.cut(index, count)

    def batches(self, span: Span, request: Request) -> Iterator[Batch]:
        stored = [column for column in request.columns if column < len(self._stored.names)]
        if len(stored) == len(request.columns):
            yield from self._stored.batches(span, request)
            return
        # Some column must be read, to count the rows.
        for batch in self._stored.batches(span, replace(request, columns=stored or [0])):
            yield replace(batch, cells=partial(self._columns, batch, request))

    def _columns(self, batch: Batch, request: Request) -> Iterator[Any]:
        stored, width = batch.columns(), len(self._stored.names)
        codes = np.zeros(len(batch.row_numbers), np.int32)
        for column in request.columns:
            yield next(stored) if column < width else Text(codes, [self._values[column - width]])


def _is_mark(name: str) -> bool:
    return (name.startswith("_") and "=" not in name) or is_lock_file(name)
