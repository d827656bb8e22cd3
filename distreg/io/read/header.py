"""The layout of a text file, from its first lines: header, separator and decimal mark."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

from distreg.data.cells import NUMBER
from distreg.data.labels import fold, tidy
from distreg.data.source import Source
from distreg.errors import InputError
from distreg.io.read.lines import MAX_FIELD_LENGTH

SEPARATORS = ",;\t|"
# Arrow's parser takes some kilobytes for each column of each chunk.
MAX_COLUMNS = 200_000
# One mark with three digits after it, as in 1.234, could also separate thousands.
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
FRACTION = re.compile(r"[+-]?\d*([.,])\d+([eE][+-]?\d+)?")

Record = tuple[int, list[str]]  # the number of a row's last line, and its cells


@dataclass(frozen=True)
class Header:
    names: list[str]
    lines: int  # down to the header's last
    separator: str
    sample: list[Record]  # the first rows below it

    def unnamed_padding(self) -> frozenset[int]:
        """Return the columns with no name that are empty, or come first as R's row labels do."""
        return frozenset(
            column
            for column, name in enumerate(self.names)
            if not name and (column == 0 or not any(text for _, text in self._cells([column])))
        )

    def decimal_mark(self, path: str, columns: Iterable[int]) -> str:
        """Return the decimal mark that the first rows prove; "." unless they leave a doubt."""
        if self.separator == ",":
            return "."
        proven, doubt = set(), None
        for place, text in self._cells(list(columns)):
            if ambiguous := AMBIGUOUS.fullmatch(text):
                doubt = doubt or ((place, text) if ambiguous[1] == "." else None)
            elif fraction := FRACTION.fullmatch(text):
                proven.add(fraction[1])
        # Semicolons are the sign of a locale where 1.234 is a whole number.
        if doubt and not proven and self.separator == ";":
            (line, column), text = doubt
            raise InputError.quoting(
                f"{path}, row {line}, column {self.names[column]!r} holds ",
                repr(text),
                ", where the point may mark decimals or thousands. For decimals, use --decimal "
                "'.'; otherwise save the file without thousands separators.",
            )
        return "," if proven == {","} else "."

    def _cells(self, columns: Sequence[int]) -> Iterator[tuple[tuple[int, int], str]]:
        for line, cells in self.sample:
            if len(cells) == len(self.names):
                yield from (((line, column), cells[column].strip()) for column in columns)


def find_header(path: str, lines: list[str], needed: Collection[str], source: Source) -> Header:
    """Take as the header the first row that has the needed names; rows above it are titles.

    If no row has them all, return the likeliest header, so that the error can list its names.
    """
    separators = source.separator or SEPARATORS.replace(source.decimal or ".", "")
    wanted = set(map(fold, needed))
    candidates = [
        each for separator in separators for each in _candidates(lines, separator, wanted)
    ]
    if not candidates:
        raise InputError(f"{path} is empty: it has no header.")
    (found, *_, column_count), separator, index = max(candidates, key=lambda each: each[0])
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{path} has {column_count:,} columns, and the limit for text is {MAX_COLUMNS:,}. "
            "Save the matrix as .npy, or pass it to distreg.fit."
        )
    rows = list(records(lines, separator))
    line, cells = rows[index]
    header = Header(list(map(tidy, cells)), line, separator, rows[index + 1 :])
    if found == len(wanted):
        _refuse_data_above(path, header, rows[:index], wanted)
    return _widened(header)


def records(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[Record]:
    """Split lines into cells, and leave out rows that are blank."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    callers_limit = csv.field_size_limit(MAX_FIELD_LENGTH)  # a setting of the whole process
    try:
        yield from ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    finally:
        csv.field_size_limit(callers_limit)


def _candidates(
    lines: list[str], separator: str, wanted: set[str]
) -> Iterator[tuple[tuple[int, ...], str, int]]:
    """Yield each row's merit as the header, the separator, and the row's index."""
    # With the wrong separator, a wide row is one cell, and longer than the csv module allows.
    with suppress(csv.Error):
        for index, (line, cells) in enumerate(records(lines, separator)):
            found = len(wanted.intersection(map(fold, cells)))
            if wanted and found == len(wanted):
                yield (found, 0, -line, len(cells)), separator, index
                return
            yield (found, sum(map(bool, cells)), -line, len(cells)), separator, index


def _widened(header: Header) -> Header:
    """Add a column with no name, if every row has one cell more than the header."""
    rows = [cells for _, cells in header.sample]
    if {len(cells) for cells in rows} != {len(header.names) + 1}:
        return header
    if not any(cells[-1].strip() for cells in rows):  # each row ends with a separator
        return replace(header, names=[*header.names, ""])
    # R writes no name above its row labels, which are distinct, and are counts unless named.
    labels = [cells[0].strip() for cells in rows]
    if len(set(labels)) < len(labels) or any(map(FRACTION.fullmatch, labels)):
        return header
    if header.separator == "," and all(map(NUMBER.fullmatch, labels)) and _has_split_number(rows):
        return header
    return replace(header, names=["", *header.names])


def _has_split_number(rows: list[list[str]]) -> bool:
    """Whether the extra cell could come from a decimal comma, as in 12,5."""
    pairs = ([f"{one},{other}" for one, other in pairwise(cells)] for cells in rows)
    return any(all(map(FRACTION.fullmatch, column)) for column in zip(*pairs, strict=True))


def _refuse_data_above(path: str, header: Header, above: list[Record], wanted: set[str]) -> None:
    columns = [column for column, name in enumerate(header.names) if fold(name) in wanted]
    for line, cells in above:
        is_full = len(cells) == len(header.names) and all(map(str.strip, cells))
        if is_full and any(NUMBER.fullmatch(cells[at].strip().replace(",", ".")) for at in columns):
            raise InputError(
                f"{path}, row {line} looks like data, but the header is below it, in row "
                f"{header.lines}. Move the header to the top."
            )
