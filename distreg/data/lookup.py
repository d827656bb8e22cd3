"""Finding the labels of new rows among a fit's levels."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cached_property

import numpy as np

from distreg.arrays import Codes
from distreg.data.labels import TRUTHS, label, look, standard, tidy, unpadded

# How NumPy spells a duration, and so how the levels of results in format 1 do.
NUMPY_DURATION = re.compile(r"(\d+) (milli|micro|nano|)seconds")
PER_SECOND = {"": 1, "milli": 1e3, "micro": 1e6, "nano": 1e9}


class Lookup:
    """A label that no level equals may still be the one level that it differs from only in letter
    case or spacing, in leading zeros, or as TRUE does from 1.
    """

    def __init__(self, levels: Sequence[str]) -> None:
        self._exact = {level: code for code, level in enumerate(levels)}

    def codes(self, labels: Sequence[str]) -> Codes:
        """Return each label's index among the levels, or -1."""
        exact = self._exact
        found = [exact[text] if text in exact else self._near(text) for text in labels]
        return np.array(found, dtype=np.int32)

    def _near(self, text: str) -> int:
        return self._loose.get(_loosely(text), -1)

    @cached_property
    def _loose(self) -> dict[str, int]:
        loose: dict[str, int] = {}
        for code, key in enumerate(map(_loosely, self._exact)):
            loose[key] = -1 if key in loose else code
        return loose


def _loosely(text: str) -> str:
    text = standard(tidy(text))
    if duration := NUMPY_DURATION.fullmatch(text):
        with suppress(OverflowError):
            return standard(label(timedelta(seconds=int(duration[1]) / PER_SECOND[duration[2]])))
    return str(TRUTHS.index(text)) if text in TRUTHS else unpadded(look(text))
