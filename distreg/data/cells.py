"""What a cell means: a number, a label or nothing. Every format and frame shares these rules."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from distreg.arrays import Codes, Floats, Indices
from distreg.data.advice import DROP_ADVICE, MISSING_ADVICE, categorical_advice, shown, twin_advice
from distreg.data.labels import MISSING, TRUTHS, encode, look, standard, tidy
from distreg.data.rows import Labels, is_group
from distreg.errors import InputError

Place = Callable[[int], str]

MISSING_TEXT = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
SPREADSHEET_ERRORS = {
    "#DIV/0!",
    "#NAME?",
    "#NULL!",
    "#NUM!",
    "#REF!",
    "#VALUE!",
    "#SPILL!",
    "#CALC!",
}
MOST_LABELS = 10_000  # far more than a fit accepts; reading stops here, not at the last row
MOST_SITES = 100_000
MOST_GROUPS = 1_000_000
NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.ASCII | re.IGNORECASE)
# Such as 1,234.5, (12), 12-, $5, 5% and 01/02/2024, but not the ranges 18-25 and 65+.
FORMATTED_NUMBER = re.compile(
    r"[-+\u2212(\s$€£¥]*[.,]?\d[\d\s.,'\u2019/:]*(e[+-]?\d+)?[-)%\s$€£¥]*", re.IGNORECASE
)
DATE_OR_DURATION = re.compile(r"\d{4}-\d\d-\d\d([T ]\d.*)?|-?\d+ days?(,? \+?\d+:\d\d.*)?")
SWAPPED_MARKS = str.maketrans(",.", ".,")


class Use(Enum):
    NUMBER = auto()  # numbers, or TRUE and FALSE
    RESPONSE = auto()  # the same, or else two labels
    PREDICTOR = auto()  # wholly numbers, or wholly text and so categorical
    CATEGORY = auto()  # labels, whatever they look like
    SITE = auto()
    NEW_LABEL = auto()  # labels to be looked up in a fit, of which there may be any number
    GROUP = auto()  # labels of clusters or of an absorbed factor, which stay on their rank

    @classmethod
    def of(cls, role: str) -> "Use":
        return cls.GROUP if is_group(role) else cls.RESPONSE if role == "y" else cls.NUMBER


@dataclass(frozen=True)
class Text:
    """Cells of text, each distinct one held once."""

    codes: Codes  # indices into `texts`, or `MISSING`
    texts: Sequence[str]
    # The decimal mark of a text file. Other sources are typed, and have nulls of their own.
    decimal: str | None = None
    ordered: bool = False  # whether `texts` are a categorical's levels, in its own order

    def __getitem__(self, rows: Indices) -> "Text":
        return replace(self, codes=self.codes[rows])

    def place_of(self, code: int, place: Place) -> str:
        return place(int((self.codes == code).argmax()))


Cells = np.ndarray | Text


class Column:
    """Turns one column's cells into floats, piece by piece, and remembers what it has seen.

    A missing cell becomes NaN, and a label its index into `levels`. `missing` gives the user's
    own marks of a missing cell. What other ranks have seen is compared in `data.layout`.
    """

    def __init__(
        self, name: str, use: Use, missing: Sequence[str] | None = None, declared: bool = False
    ) -> None:
        self.name, self.use, self.missing = name, use, missing
        self.declared = declared or use in (Use.CATEGORY, Use.NEW_LABEL)
        self.levels: dict[str, int] = {}
        self.first_number: str | None = None  # its place
        self.origin = ""  # the file that is being read
        self._missing_numbers = [float(mark) for mark in missing or () if NUMBER.fullmatch(mark)]
        self._first_text: tuple[str, str] | None = None
        self._origins: dict[str, set[str]] = {}
        self._looks: dict[str, str] = {}
        self.orders: set[tuple[str, ...]] = set()

    @property
    def holds_labels(self) -> bool:
        return self.use not in (Use.NUMBER, Use.RESPONSE, Use.PREDICTOR)

    def labels(self) -> Labels | None:
        if self.use in (Use.GROUP, Use.RESPONSE) or not (self.holds_labels or self._origins):
            return None
        origins = {text: frozenset(files) for text, files in self._origins.items()}
        first = self._first_text[0] if self._first_text else ""
        return Labels(origins, self.declared, frozenset(self.orders), first)

    def read(self, cells: Cells, place: Place) -> np.ndarray:
        """Return the cells as an array of real numbers, which is not copied if it is one."""
        if isinstance(cells, np.ndarray) and not self.holds_labels:
            cells = _unboxed(cells) if cells.dtype.kind == "O" else cells
            if cells.dtype.kind in "fiub":
                return self._read_numbers(cells, place)
            if cells.dtype.kind not in "OUST":
                raise InputError(
                    f"Column {self.name!r} holds {cells.dtype} values, not real numbers (first at "
                    f"{place(0)})."
                )
        codes, values = self._meanings(cells, place)
        return values[codes]

    def codes(self, cells: Cells, place: Place) -> Codes:
        """Read labels as indices into `levels`, or `MISSING`."""
        codes, values = self._meanings(cells, place)
        if np.array_equal(values[:-1], np.arange(len(values) - 1)):
            return codes
        return np.nan_to_num(values, nan=MISSING).astype(np.int32)[codes]

    def _read_numbers(self, numbers: np.ndarray, place: Place) -> np.ndarray:
        for mark in self._missing_numbers:
            if (marked := numbers == mark).any():
                numbers = np.where(marked, np.nan, numbers.astype(np.float64))
        if self.first_number is None and len(numbers):
            row = 0 if numbers[0] == numbers[0] else int(np.isnan(numbers).argmin())
            if numbers[row] == numbers[row]:
                self._note_number(partial(place, row))
        return numbers

    def _meanings(self, cells: Cells, place: Place) -> tuple[Codes, Floats]:
        """Return each cell's code, and the value of each code, with a last NaN for `MISSING`."""
        if isinstance(cells, Text):
            in_use = np.zeros(len(cells.texts) + 1, dtype=bool)
            in_use[cells.codes] = True
        elif self.use is Use.GROUP and cells.dtype.kind in "iu" and not self.missing:
            codes, texts = encode(cells)  # whole numbers have one spelling, and may be very many
            found = [self.levels.setdefault(text, len(self.levels)) for text in texts]
            self._refuse_too_many_groups()
            return codes, np.array([*found, np.nan])
        else:
            cells = self._encoded(cells)
            in_use = np.ones(len(cells.texts) + 1, dtype=bool)
        values = np.full(len(in_use), np.nan)
        # Among the labels of a typed source, NA is Namibia.
        usual = () if self.holds_labels and cells.decimal is None else MISSING_TEXT
        marks = usual if self.missing is None else self.missing
        for code in np.flatnonzero(in_use[:-1]).tolist():
            text = tidy(cells.texts[code])
            if not text or text in marks or (spelled := standard(text)) in marks:
                continue
            if text in SPREADSHEET_ERRORS:
                raise InputError(
                    f"{cells.place_of(code, place)}, column {self.name!r} holds the spreadsheet "
                    f"error {text}. Correct its formula. {MISSING_ADVICE}"
                )
            if self.use is Use.GROUP:
                values[code] = self.levels.setdefault(spelled, len(self.levels))
            else:
                where = partial(cells.place_of, code, place)
                values[code] = self._value(text, cells.decimal or ".", where)
        self._refuse_too_many_groups()
        if (
            cells.ordered
            and self.use in (Use.CATEGORY, Use.RESPONSE)
            and len(cells.texts) <= MOST_LABELS
        ):
            self.orders.add(tuple(dict.fromkeys(standard(tidy(text)) for text in cells.texts)))
        return cells.codes, values

    def _encoded(self, cells: np.ndarray) -> Text:
        try:
            return Text(*encode(cells))
        except TypeError:  # such as lists, which have no hash
            raise InputError(
                f"Column {self.name!r} holds objects that are not numbers or text. Convert them, "
                f"or {DROP_ADVICE}"
            ) from None

    def _value(self, text: str, decimal: str, where: Callable[[], str]) -> float:
        if self.holds_labels:
            return self._level(standard(text), where)
        spelled = text if decimal == "." else text.translate(SWAPPED_MARKS)
        if NUMBER.fullmatch(spelled):
            if float(spelled) in self._missing_numbers:
                return np.nan
            self._note_number(where)
            return float(spelled)
        if (truth := standard(text)) in TRUTHS and not self.levels:
            if self.use is Use.PREDICTOR:
                self._origins.setdefault(truth, set())
            elif self.use is Use.RESPONSE:
                self._note_number(where)
            return TRUTHS.index(truth)
        formatted = FORMATTED_NUMBER.fullmatch(text) or DATE_OR_DURATION.fullmatch(text)
        if self.use is Use.NUMBER or formatted:
            raise self._not_a_number(where(), text, spelled, bool(formatted))
        if self._origins and not self.levels:  # TRUE and FALSE turn out to be two labels of more
            self.levels = {truth: index for index, truth in enumerate(TRUTHS)}
        return self._level(standard(text), where)

    def _level(self, text: str, where: Callable[[], str]) -> int:
        if text not in self._origins:
            self._first_text = self._first_text or (where(), text)
            self._refuse_mixture()
            self._refuse_too_many(text, where)
            if not self.declared and (twin := self._looks.setdefault(look(text), text)) != text:
                raise InputError.quoting(
                    f"{where()}, column {self.name!r} holds ",
                    f"{shown(text)}, and an earlier row {shown(twin)}",
                    f", which looks like another of its labels. {twin_advice(self.name)}",
                )
        self._origins.setdefault(text, set()).add(self.origin)
        return self.levels.setdefault(text, len(self.levels))

    def _note_number(self, where: Callable[[], str]) -> None:
        if self.first_number is None:
            self.first_number = where()
            self._refuse_mixture()

    def _refuse_mixture(self) -> None:
        if self.first_number and self._first_text:
            place, text = self._first_text
            if self.use is Use.RESPONSE:
                raise self._not_a_number(place, text, text, False)
            raise InputError.quoting(
                f"{place}, column {self.name!r} holds ",
                shown(text),
                f", which is not a number, but the column holds numbers too (first at "
                f"{self.first_number}). {MISSING_ADVICE} {categorical_advice(self.name)}",
            )

    def _refuse_too_many(self, text: str, where: Callable[[], str]) -> None:
        if self.use is Use.SITE and len(self.levels) >= MOST_SITES:
            raise InputError(
                f"{where()}, column {self.name!r} has passed {MOST_SITES:,} distinct labels, the "
                "limit for sites. If it identifies rows, take the sites from another column."
            )
        if self.use is Use.RESPONSE and len(self.levels) == 2:
            raise InputError.quoting(
                f"{where()}, column {self.name!r} holds ",
                f"{shown(text)}, and other rows {' and '.join(map(shown, self.levels))}",
                ". A response holds numbers or, for a logistic fit, two labels. " + MISSING_ADVICE,
            )
        if self.use in (Use.PREDICTOR, Use.CATEGORY) and len(self.levels) >= MOST_LABELS:
            raise InputError(
                f"{where()}, column {self.name!r} has passed {MOST_LABELS:,} distinct labels, too "
                f"many for a factor. If it identifies rows, {DROP_ADVICE}"
            )

    def _refuse_too_many_groups(self) -> None:
        if self.use is Use.GROUP and len(self.levels) > MOST_GROUPS:
            raise InputError(
                f"Column {self.name!r} has over {MOST_GROUPS:,} labels on one rank, which is the "
                "limit for clusters and absorbed factors. Use more ranks, or a coarser column."
            )

    def _not_a_number(self, place: str, text: str, spelled: str, formatted: bool) -> InputError:
        plainly = "Write numbers plainly, with no thousands separator, unit, date or time format."
        advice = [plainly if formatted else MISSING_ADVICE]
        if NUMBER.fullmatch(spelled.translate(SWAPPED_MARKS)):
            mark, name = (",", "comma") if spelled == text else (".", "point")
            advice.append(f"If a file has decimal {name}s, use --decimal '{mark}'.")
        if self.use is Use.PREDICTOR:
            advice += [categorical_advice(self.name), f"Or {DROP_ADVICE}"]
        before = f"{place}, column {self.name!r} holds "
        after = ", which is not a number. " + " ".join(advice)
        return InputError.quoting(before, shown(text), after)


def levels_of(columns: Iterable[Column]) -> dict[str, tuple[str, ...]]:
    """Return the labels of each categorical column, in the order of their indices."""
    return {each.name: tuple(each.levels) for each in columns if each.holds_labels or each.levels}


def groups_of(roles: Mapping[str, Column]) -> dict[str, tuple[str, ...]]:
    return {role: tuple(each.levels) for role, each in roles.items() if each.use is Use.GROUP}


def describe_response(roles: Mapping[str, Column]) -> dict[str, Any]:
    """Return the fields of `Rows` for a response of labels."""
    if "y" not in roles:
        return {}
    order = min(roles["y"].orders, default=())
    return {"response_labels": tuple(roles["y"].levels), "response_order": order}


def labels_of(columns: Iterable[Column]) -> dict[str, Labels]:
    return {each.name: labels for each in columns if (labels := each.labels())}


def _unboxed(cells: np.ndarray) -> np.ndarray:
    """Return Python objects as floats, if each is a real number, a truth value or missing."""
    kinds = set(map(type, cells))
    real = {kind for kind in kinds if issubclass(kind, Real | np.bool_)}
    if any(kind.__name__ not in ("NoneType", "NAType") for kind in kinds - real):
        return cells
    return np.fromiter((cell if type(cell) in real else np.nan for cell in cells), np.float64)
