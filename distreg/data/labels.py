"""Labels of sites and of levels: one spelling and one order on every rank."""

import re
import unicodedata
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import count

import numpy as np

from distreg.arrays import Codes

MISSING = -1
DENSE_RANGE = 1 << 16
NO_SITE = "(no site)"
TRUTHS = ("False", "True")  # each at the index that is its value
WHOLE_NUMBER = re.compile(r"(-?\d+)\.0")  # how a column of codes is written once it has a gap
WITH_TIME = re.compile(r"(\d{4}-\d\d-\d\d|\d+ days)[T ](\d\d:\d\d:\d\d)(?:\.0+)?")


@lru_cache(8)
def default_names(width: int) -> tuple[str, ...]:
    return tuple(f"x{column + 1}" for column in range(width))


def label(value: object) -> str:
    """Spell a label so that 1, 1.0 and "1" are the same site or level."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, timedelta):  # as pandas writes it in text
        clock = datetime.min + timedelta(0, value.seconds, value.microseconds)
        return f"{value.days} days {clock.time()}"
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def tidy(text: str) -> str:
    """Remove what cannot be seen: outer spaces, and the two ways of storing an accent."""
    return unicodedata.normalize("NFC", text.strip())


def fold(name: str) -> str:
    """Return the form in which names that differ only in letter case are equal."""
    return tidy(name).casefold()


def standard(text: str) -> str:
    """Return the one spelling of a label that programs write in several ways."""
    if text.capitalize() in TRUTHS:
        return text.capitalize()
    if moment := WITH_TIME.fullmatch(text):
        return f"{moment[1]} {moment[2]}".removesuffix(" 00:00:00")
    return whole[1] if (whole := WHOLE_NUMBER.fullmatch(text)) else text


def look(text: str) -> str:
    """Return the form in which labels are equal if one is likely a slip for the other."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().rstrip(".\0").split())


def unpadded(text: str) -> str:
    """Return a code as it is written once a program has taken it for a number."""
    return text.lstrip("0") or "0" if text.isdigit() else text


def natural_order(labels: Iterable[str]) -> tuple[str, ...]:
    """Sort labels so that "site-2" comes before "site-10"."""

    def key(text: str) -> tuple[list[int | str], str]:
        pieces = re.split(r"([0-9]+)", text)
        return [int(piece) if odd % 2 else piece for odd, piece in enumerate(pieces)], text

    return tuple(sorted(labels, key=key))


def encode(values: np.ndarray) -> tuple[Codes, tuple[str, ...]]:
    """Return each value's index into the distinct labels, or `MISSING`, and those labels."""
    if not len(values):
        return np.empty(0, np.int32), ()
    if values.dtype.kind in "iu" and values.min() >= 0 and values.max() < DENSE_RANGE:
        codes = values.astype(np.intp, copy=False)
        distinct = np.flatnonzero(np.bincount(codes))
        lookup = np.zeros(distinct[-1] + 1, np.int32)
        lookup[distinct] = np.arange(len(distinct))
        return lookup[codes], tuple(map(str, distinct.tolist()))
    if values.dtype.kind in "iu":
        distinct, codes = np.unique(values, return_inverse=True)
        return codes.astype(np.int32), tuple(map(str, distinct.tolist()))
    if values.dtype.kind == "O":
        objects = values.tolist()
        seen = dict(zip(dict.fromkeys(objects), count(), strict=False))
        codes = np.fromiter(map(seen.__getitem__, objects), np.intp, len(objects))
        distinct = np.fromiter(seen, object)
    else:
        distinct = np.unique(values)
        codes = np.searchsorted(distinct, values)
    names: dict[str, int] = {}
    merged = [
        MISSING if _is_missing(value) else names.setdefault(label(value), len(names))
        for value in distinct
    ]
    return np.array(merged, np.int32)[codes], tuple(names)


def _is_missing(value: object) -> bool:
    # The last two are pandas' missing values, which cannot be compared.
    return value is None or str(value) in ("nan", "", "<NA>", "NaT")
