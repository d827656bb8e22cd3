"""Formulas that have no saved value. calamine reads them as empty cells, or as 0."""

import re
from xml.etree import ElementTree
from zipfile import ZipFile

FORMULA_TAG = re.compile(rb"<(\w+:)?f[ >/]")
CELL_REFERENCE = re.compile(r"([A-Z]+)(\d+)")


def find_uncalculated_formulas(path: str, sheet_name: str, header_row: int) -> dict[int, str]:
    """Return the reference of each column's first such formula below `header_row`, by index.

    openpyxl saves no value. XlsxWriter saves 0, and asks for a full calculation on loading.
    """
    with ZipFile(path) as archive:
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        member = _locate_sheet(archive, workbook, sheet_name)
        if not FORMULA_TAG.search(archive.read(member)):
            return {}
        awaits_calculation = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
        references: dict[int, str] = {}
        with archive.open(member) as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag.endswith("}row"):
                    element.clear()
                elif _is_uncalculated(element, awaits_calculation):
                    match = CELL_REFERENCE.fullmatch(element.get("r", ""))
                    if match and int(match[2]) > header_row:
                        references.setdefault(_parse_column_index(match[1]), match[0])
    return references


def _locate_sheet(archive: ZipFile, workbook: ElementTree.Element, sheet_name: str) -> str:
    """Return the name of the archive's member that holds a sheet."""
    sheet = next(s for s in workbook.iterfind("{*}sheets/*") if s.get("name") == sheet_name)
    relation_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in relations if each.get("Id") == relation_id)
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _is_uncalculated(cell: ElementTree.Element, awaits_calculation: bool) -> bool:
    if not len(cell) or cell.find("{*}f") is None:
        return False
    value = cell.findtext("{*}v")
    if not value:
        return cell.get("t") != "str"  # a formula may give the empty text
    return awaits_calculation and value == "0"


def _parse_column_index(letters: str) -> int:
    digits = (ord(letter) - ord("A") + 1 for letter in reversed(letters))
    return sum(digit * 26**power for power, digit in enumerate(digits)) - 1
