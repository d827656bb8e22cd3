"""CSV and TSV files, plain or compressed.

Arrow parses a chunk of lines as it stands if it can. A chunk with blank rows, line breaks inside
cells or faults goes through the `csv` module first, which knows the line that each row is on.
"""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from distreg.arrays import Floats
from distreg.checks import some
from distreg.data.cells import MISSING_TEXT
from distreg.data.source import Source
from distreg.errors import InputError
from distreg.io.read.header import find_header, records
from distreg.io.read.lines import Lines, count_lines
from distreg.io.read.table import BATCH_BYTES, LEAST_BATCH_ROWS, Batch, Cut, Request, Span, Table
from distreg.io.read.totals import ends_with_outlier, find_total_row

TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|summe|gesamt|mean|average", re.IGNORECASE)
LABELS = pa.dictionary(pa.int32(), pa.string())
BYTES = pa.dictionary(pa.int32(), pa.binary())  # what Arrow makes of cells that are not UTF-8
MOST_THREADS = 8
LARGEST_BLOCK = 1 << 26
MAX_TOTAL_COLUMNS = 8  # that are checked for totals: the last ones, which include the response
SMALL_TABLE_ROWS = 10_000  # a longer table is checked only if it ends with an outlier
MAX_SHEET_ROWS = 1 << 20  # Excel's limit; a longer file has no totals from a spreadsheet


@dataclass(frozen=True)
class ParsedChunk:
    row_numbers: Sequence[int]
    table: pa.Table  # its columns are named by their positions in the file
    text: bytes

    def to_matrix(self, columns: Sequence[int]) -> Floats:
        """Return some columns as floats, with NaN for a null and for a column of text."""
        matrix = np.full((len(self.table), len(columns)), np.nan, order="F")
        for index, name in enumerate(map(str, columns)):
            if self.table[name].type in (pa.float64(), pa.int64()):
                (batch,) = self.table.select([name]).combine_chunks().to_batches()
                matrix[:, index] = batch.to_tensor(null_to_nan=True).to_numpy()[:, 0]
        return matrix


class TextTable(Table):
    def __init__(
        self, path: str, needed: Collection[str], source: Source, contents: bytes | None = None
    ) -> None:
        self.path, self._source = path, source
        self._lines = Lines(path, source.encoding, contents)
        head = [line.removeprefix("\ufeff") for line in self._lines.head]
        self._header = find_header(path, head, needed, source)
        self.names, self.ignored = self._header.names, self._header.unnamed_padding()
        body = [line for line in head[self._header.lines :] if line.strip()] or head
        self._validated_columns: list[int] | None = None  # checked for totals in an earlier pass
        self._line_bytes = max(1, self._lines.length(body) // len(body))

    def rows(self, span: Span) -> int:
        size = (self._lines.size if span.stop is None else span.stop) - span.start
        sampled = len(self._header.sample)
        return sampled if self._lines.is_short else max(sampled, size // self._line_bytes)

    def cut(self, index: int, count: int) -> Cut | None:
        return self._lines.cut(index, count)

    def batches(self, span: Span, request: Request) -> Iterator[Batch]:
        spelled = request.labels | request.verbatim
        numeric = [column for column in request.columns if column not in spelled]
        decimal = self._source.decimal or self._header.decimal_mark(self.path, numeric)
        last, chunk_count = None, 0
        for last in self._parse_chunks(span, request, decimal):
            chunk_count, numbers = chunk_count + 1, last.row_numbers
            for batch in filter(len, last.table.to_batches()):
                yield Batch(numbers[: len(batch)], batch, decimal)
                numbers = numbers[len(batch) :]
        if last and span.stop in (None, self._lines.size) and numeric != self._validated_columns:
            self._reject_summary_label(last)
            self._reject_totals(last, numeric, decimal, span.start == 0 and chunk_count == 1)
            self._validated_columns = numeric

    def _parse_chunks(self, span: Span, request: Request, decimal: str) -> Iterator[ParsedChunk]:
        block = max(BATCH_BYTES, min(LARGEST_BLOCK, LEAST_BATCH_ROWS * self._line_bytes))
        threads = min(pa.cpu_count(), MOST_THREADS)
        parse = partial(self._parse_decimal, request, decimal)
        line = span.lines_before or self._header.lines
        for chunk in self._lines.chunks(span, self._header.lines, block * threads):
            numbers: Sequence[int]
            if (table := self._parse_as_it_stands(chunk, parse, threads)) is not None:
                numbers, line = range(line + 1, line + len(table) + 1), line + len(table)
            else:
                numbers, rewritten = self._rewrite(chunk, line)
                line, chunk = line + count_lines(chunk), rewritten
                if not numbers:
                    continue
                table = parse(chunk, 1)
            yield ParsedChunk(numbers, table, chunk)

    def _parse_as_it_stands(
        self, chunk: bytes, parse: Callable[[bytes, int], pa.Table], threads: int
    ) -> pa.Table | None:
        """Parse a chunk whose every line is a row, or else return None."""
        separator, has_quotes = self._header.separator.encode(), b'"' in chunk
        if has_quotes and (separator + b' "' in chunk or chunk.count(b'"') % 2):
            return None
        with suppress(pa.ArrowInvalid):
            table = parse(chunk, threads)
            if has_quotes and len(table) != count_lines(chunk):
                return None
            if BYTES not in table.schema.types and not _has_blank_row(table, chunk, separator):
                return table
        return None

    def _rewrite(self, chunk: bytes, lines_before: int) -> tuple[list[int], bytes]:
        """Return a chunk's rows with their line numbers, in a form that Arrow reads alike."""
        separator, width = self._header.separator, len(self.names)
        numbers, text = [], io.StringIO()
        writer = csv.writer(text, delimiter=separator, lineterminator="\n")
        lines = io.StringIO(self._lines.decoded(chunk), newline=None)
        try:
            for line, cells in records(lines, separator, strict=True):
                numbers.append(lines_before + line)
                if len(cells) != width:
                    self._refuse_width(numbers[-1], cells)
                writer.writerow((cells + [""] * width)[:width])
        except csv.Error as error:
            line = numbers[-1] + 1 if numbers else lines_before + 1
            raise InputError(
                f"{self.path}, row {line} has a quote that is not closed rightly ({error}). Close "
                "it, and write a quote inside a cell twice."
            ) from None
        return numbers, text.getvalue().encode()

    def _refuse_width(self, line: int, cells: list[str]) -> None:
        """Refuse a row of another width than the header, unless only padding is left off."""
        width = len(self.names)
        if len(cells) < width and not any(self.names[len(cells) :]):
            return
        advice = (
            f"column {self.names[len(cells)]!r} is absent. Complete the row, or remove it"
            if len(cells) < width
            else "a cell that holds the separator needs quotes, and decimal commas need "
            "semicolons. If rows begin with a label, begin the header with a separator"
        )
        raise InputError(
            f"{self.path}, row {line} has {len(cells)} cell(s), but the header in row "
            f"{self._header.lines} has {width}: {advice}."
        )

    def _parse_decimal(
        self, request: Request, decimal: str, chunk: bytes, threads: int
    ) -> pa.Table:
        """Parse a chunk, but keep labels such as 0x1A, which Arrow infers to be integers."""
        table = self._parse(self._conversion(request, decimal), chunk, threads)
        # A search for one byte is far quicker than one for two.
        if not any(prefix[1:] in chunk and prefix in chunk for prefix in (b"0x", b"0X")):
            return table
        integers = [field.name for field in table.schema if pa.types.is_integer(field.type)]
        if not integers:
            return table
        conversion = self._conversion(request, decimal)
        declared = conversion.column_types
        with suppress(pa.ArrowInvalid):  # the parser of floats takes no hexadecimal
            conversion.column_types = declared | dict.fromkeys(integers, pa.float64())
            return self._parse(conversion, chunk, threads)
        conversion.column_types = declared | dict.fromkeys(integers, LABELS)
        return self._parse(conversion, chunk, threads)

    def _conversion(self, request: Request, decimal: str) -> arrow_csv.ConvertOptions:
        missing = self._source.missing
        types = dict.fromkeys(request.labels, LABELS) | dict.fromkeys(request.verbatim, pa.string())
        return arrow_csv.ConvertOptions(
            include_columns=list(map(str, request.columns)),
            column_types={str(column): kind for column, kind in types.items()},
            null_values=["", *(MISSING_TEXT if missing is None else missing)],
            true_values=[],
            false_values=[],
            decimal_point=decimal,
            auto_dict_encode=True,
            auto_dict_max_cardinality=(1 << 31) - 1,
        )

    def _parse(self, conversion: arrow_csv.ConvertOptions, chunk: bytes, threads: int) -> pa.Table:
        # Arrow must own the bytes: if one of its threads frees a Python object while the
        # interpreter is exiting, the process aborts.
        data = pa.allocate_buffer(len(chunk))
        memoryview(data).cast("B")[:] = chunk
        reading = arrow_csv.ReadOptions(
            use_threads=threads > 1,
            block_size=max(len(data) // threads + 1, 1 << 20),
            column_names=list(map(str, range(len(self.names)))),
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=self._header.separator,
            newlines_in_values=b'"' in chunk,
            ignore_empty_lines=False,  # so that the rows count the lines
        )
        return arrow_csv.read_csv(data, reading, parsing, conversion)

    def _reject_totals(
        self, last: ParsedChunk, numeric: list[int], decimal: str, is_whole_file: bool
    ) -> None:
        """Raise if a row is the sum of others. A file that was read in parts is read again."""
        candidates = (c for c in reversed(numeric) if last.table[str(c)].type != LABELS)
        columns = sorted(set(islice(candidates, MAX_TOTAL_COLUMNS)))
        is_small = self.rows(Span()) <= SMALL_TABLE_ROWS
        if not columns or not (is_small or any(map(ends_with_outlier, last.to_matrix(columns).T))):
            return
        chunks = [last] if is_whole_file else self._parse_chunks(Span(), Request(columns), decimal)
        row_numbers: list[int] = []
        matrices = []
        for chunk in chunks:
            row_numbers += chunk.row_numbers
            matrices.append(chunk.to_matrix(columns))
            if len(row_numbers) > MAX_SHEET_ROWS:
                return
        if total := find_total_row(np.concatenate(matrices)):
            names = some([self.names[columns[index]] for index in total.columns])
            raise InputError(
                f"{self.path}, row {row_numbers[total.index]} looks like a total: in {names}, it "
                f"is the sum of the rows {'below' if total.is_above else 'above'} it. Remove every "
                "row of totals or subtotals. If it is an observation, save the table as Parquet, "
                "which is not checked for totals."
            )

    def _reject_summary_label(self, last: ParsedChunk) -> None:
        """Raise if the last row is labelled as a summary, which need not be a sum."""
        line, start = last.row_numbers[-1], last.text.rfind(b"\n", 0, -1) + 1
        last_lines = last.text[start:].decode(errors="replace").splitlines()[-1:]
        cells = next(records(last_lines, self._header.separator), (0, []))[1]
        sample = [others for number, others in self._header.sample if number != line]
        for column, cell in enumerate(cells[: len(self.names)]):
            if (
                TOTAL.fullmatch(cell.strip())
                and cell.encode() not in last.text[:start]  # a level, such as a rating "Average"
                and not any(cell in others[column : column + 1] for others in sample)
            ):
                raise InputError.quoting(
                    f"{self.path}, row {line}, column {self.names[column]!r} holds ",
                    repr(cell),
                    ", so the last row looks like a summary of the others. Remove it, or if it is "
                    "data, move it up.",
                )


def _has_blank_row(table: pa.Table, chunk: bytes, separator: bytes) -> bool:
    """Look for a row of bare separators, but only if every column has an empty cell."""
    if not all(map(_has_gap, table.itercolumns())):
        return False
    lines = b"\n" + chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n").removesuffix(b"\n") + b"\n"
    return bool(re.search(b'\n[ \t"%b]*\n' % re.escape(separator), lines))


def _has_gap(column: pa.ChunkedArray) -> bool:
    if not pa.types.is_dictionary(column.type):
        return column.null_count > 0 or pa.types.is_string(column.type)
    texts = (text for each in column.chunks for text in each.dictionary.to_pylist())
    return not all(map(str.strip, texts))
