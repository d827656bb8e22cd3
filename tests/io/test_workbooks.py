"""Workbooks are read as Excel shows them, or refused with the cause."""

from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pytest

import distreg
from distreg import InputError
from tests.io.files import read, records
from tests.io.tables import table

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning:distreg")

FRAME = table(rows=12).assign(ward=list("AAAABBBBCCCC"))  # columns A to D: a, b, y, ward
EXPECTED = FRAME.assign(site="a").to_dict("records")


@pytest.fixture
def book():
    book = openpyxl.Workbook()
    for row in (list(FRAME), *FRAME.itertuples(index=False)):
        book.active.append(list(row))
    return book


def read_book(book, **options):
    book.save("a.xlsx")
    return records(read("a.xlsx", **options))


def replace_in_archive(path, replacements):
    with ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    with ZipFile(path, "w") as archive:
        for name, text in members.items():
            for old, new in replacements.items():
                text = text.replace(old, new)
            archive.writestr(name, text)


def test_a_sheet_with_a_title_and_a_margin():
    with pd.ExcelWriter("a.xlsx") as book:
        FRAME.to_excel(book, startrow=3, startcol=2)
        book.sheets["Sheet1"]["C1"] = "Trial of 2024"
        book.sheets["Sheet1"].merge_cells("C1:G2")
        book.book.create_sheet("empty")
        book.book.create_sheet("Read me", 0)["A1"] = "Doses are in mg."
    assert records(read("a.xlsx")) == EXPECTED


def test_a_cell_merged_over_rows_belongs_to_each(book):
    for cells in ("D2:D5", "D6:D9", "D10:D15"):
        book.active.merge_cells(cells)
    assert read_book(book) == EXPECTED


def test_a_label_written_once_for_each_group_is_not_advised_away():
    FRAME.assign(ward=FRAME.ward.mask(FRAME.ward.duplicated())).to_csv("a.csv", index=False)
    with pytest.raises(InputError, match=r"most of the rows.*merged cells, repeat it in each row"):
        distreg.fit(y="y", data="a.csv")


def test_a_hidden_sheet_is_read_only_by_name(book):
    old_copy = book.copy_worksheet(book.active)
    old_copy.title, old_copy.sheet_state, old_copy["C2"] = "old", "hidden", 99
    assert read_book(book) == EXPECTED
    assert read_book(book, source={"sheet": "old"})[0]["y"] == 99
    book.active["C1"] = "y (corrected)"
    with pytest.raises(InputError, match="has no column 'y'"):
        read_book(book)
    with pytest.raises(InputError, match=r"has no sheet 'new'\. Its sheets are 'Sheet', 'old'"):
        read_book(book, source={"sheet": "new"})


@pytest.mark.parametrize("value", [" ", "#REF!", "=A2"])
def test_other_sheets_without_a_table_are_ignored(book, value):
    book.create_sheet("notes")["A1"] = value
    assert read_book(book) == EXPECTED


@pytest.mark.parametrize(("cell", "column"), [("A3", "a"), ("D3", "ward")])
def test_an_error_value_is_named(book, cell, column):
    book.active[cell] = "#DIV/0!"
    with pytest.raises(InputError, match=rf"row 3 .*'{column}' holds .* error #DIV/0!.*--missing"):
        read_book(book)
    assert read_book(book, source={"missing": "#DIV/0!"})[1][column] is None
    book.active[cell] = "#N/A"
    assert read_book(book)[1][column] is None


@pytest.mark.parametrize("saved_value", ["<v />", "<v>0</v>"], ids=["openpyxl", "XlsxWriter"])
def test_a_formula_with_no_saved_value_is_refused_if_its_column_is_used(book, saved_value):
    book.active["B4"] = "=A4*2"
    book.save("a.xlsx")
    replace_in_archive("a.xlsx", {"<v></v>": saved_value, "<v />": saved_value})
    with pytest.raises(InputError, match="cell B4, column 'b' holds a formula with no saved value"):
        read("a.xlsx")
    assert len(read("a.xlsx", dropped=["b"])) == 12


def test_a_calculated_formula_gives_its_saved_value(book):
    book.active["B4"], book.calculation.fullCalcOnLoad = "=A4-A4", False
    book.save("a.xlsx")
    replace_in_archive("a.xlsx", {"<v></v>": "<v>0</v>", "<v />": "<v>0</v>"})
    assert records(read("a.xlsx"))[2]["b"] == 0


@pytest.mark.parametrize("paths", [["."], ["*.xlsx"], ["a.xlsx", "~$a.xlsx"]])
def test_the_lock_file_of_an_open_workbook_is_skipped(book, paths):
    book.save("a.xlsx")
    Path("~$a.xlsx").write_bytes(b"\x04user" + b" " * 160)
    assert records(read(*paths)) == EXPECTED


def test_text_cells_with_decimal_commas_need_the_option(book):
    for (cell,) in book.active["A2:A7"]:
        cell.value = str(cell.value).replace(".", ",")
    with pytest.raises(InputError, match="--decimal ','"):
        read_book(book)
    assert read_book(book, source={"decimal": ","}) == EXPECTED
