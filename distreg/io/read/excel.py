"""Workbooks. A sheet is read as the CSV file that it would be saved as, under the same rules."""

import csv
import io
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import PurePath

from distreg.checks import some
from distreg.data.labels import label
from distreg.data.source import Source
from distreg.errors import InputError
from distreg.extras import needing
from distreg.io.read.table import Batch, Request, Span
from distreg.io.read.text import TextTable
from distreg.io.read.xlsx import find_uncalculated_formulas

with needing("excel"):
    from python_calamine import (
        CalamineError,
        CalamineSheet,
        CalamineWorkbook,
        CellError,
        SheetVisibleEnum,
    )


class SheetTable(TextTable):
    def __init__(
        self, path: str, needed: Collection[str], source: Source, sheet: CalamineSheet, text: bytes
    ) -> None:
        as_saved = replace(source, encoding="utf-8", separator=",", decimal=source.decimal or ".")
        super().__init__(path, needed, as_saved, text)
        self._sheet_name, self._left = sheet.name, _get_left_margin(sheet)

    def batches(self, span: Span, request: Request) -> Iterator[Batch]:
        for column in request.columns:
            if reference := self._uncalculated.get(column + self._left):
                raise InputError(
                    f"{self.path}, cell {reference}, column {self.names[column]!r} holds a formula "
                    "with no saved value, as in a workbook that a program wrote. Open it in a "
                    "spreadsheet program, recalculate it and save it."
                )
        return super().batches(span, request)

    @cached_property
    def _uncalculated(self) -> Mapping[int, str]:
        if PurePath(self.path).suffix.lower() not in (".xlsx", ".xlsm"):
            return {}
        return find_uncalculated_formulas(self.path, self._sheet_name, self._header.lines)


def open_sheet(path: str, needed: Collection[str], source: Source) -> SheetTable:
    """Open the sheet that was asked for, or else the only visible one with the `needed` columns."""
    has_merged_cells = PurePath(path).suffix.lower() != ".ods"  # calamine does not list those
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            visible = [
                s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible
            ]
            if source.sheet not in (None, *names):
                raise InputError(
                    f"{path} has no sheet {source.sheet!r}. Its sheets are {some(names)}."
                )
            sheets = [
                book.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
                for name in (visible if source.sheet is None else [source.sheet])
            ]
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}.") from None
    tables = [
        SheetTable(path, needed, source, sheet, text)
        for sheet in sheets
        if (text := _convert_to_csv(sheet, has_merged_cells, source.decimal or "."))
    ]
    if len(tables) > 1:
        tables = [table for table in tables if all(map(table.lookup.equal, needed))]
    if len(tables) != 1:
        raise InputError(
            f"{len(tables)} sheets of {path} have the columns {some(list(needed))}. Choose one of "
            f"{some(names)} with --sheet (in Python, Source(sheet=...))."
        )
    return tables[0]


def _get_left_margin(sheet: CalamineSheet) -> int:
    return (sheet.start or (0, 0))[1]


def _format_cell(cell: object, decimal: str) -> str:
    if isinstance(cell, CellError):
        return cell.value
    return label(cell).replace(".", decimal) if isinstance(cell, float) else label(cell)


def _convert_to_csv(sheet: CalamineSheet, has_merged_cells: bool, decimal: str) -> bytes:
    """Return a sheet as CSV in UTF-8, or no bytes if it is blank."""
    rows = [
        [_format_cell(cell, decimal) for cell in row]
        for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
    ]
    is_filled = [any(map(str.strip, row)) for row in rows]
    # A cell that is merged over several rows belongs to each of them.
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if has_merged_cells else ():
        for index in range(top + 1, min(bottom + 1, len(rows))):
            if is_filled[index] and column < len(rows[index]):
                rows[index][column] = rows[top][column]
    # Empty rows above the table keep the rows' numbers, but empty columns would hide row labels.
    left, text = _get_left_margin(sheet), io.StringIO()
    csv.writer(text).writerows(row[left:] for row in rows)
    return text.getvalue().encode() if any(is_filled) else b""
