"""The one rule by which a name finds its column."""

import re
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from distreg.checks import some
from distreg.data.labels import fold, tidy
from distreg.errors import InputError

# What pandas and readr call a column of row labels when they save it, or read it back.
ROW_LABELS = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1")
MOST_COMPARED = 10_000  # names to search for a near miss


class Names:
    """Column names, to be looked up as written or else regardless of case."""

    def __init__(self, names: Sequence[str], source: str) -> None:
        self.names, self.source = names, source
        self._by_fold: dict[str, list[int]] = defaultdict(list)
        for column, name in enumerate(names):
            self._by_fold[fold(name)].append(column)

    def one(self, name: str) -> int:
        found = self.equal(name)
        if len(found) > 1:
            raise InputError(
                f"{self.source} has more than one column named {name!r}: columns {found[0] + 1} "
                f"and {found[1] + 1}. Rename one."
            )
        if not found:
            raise self._absent(name)
        return found[0]

    def equal(self, name: str) -> list[int]:
        alike = self._by_fold.get(fold(name), [])
        if len(alike) < 2:
            return alike
        return [column for column in alike if self.names[column] == tidy(name)] or alike

    def matching(self, pattern: str) -> list[int]:
        found = self.equal(pattern)
        if found or not is_pattern(pattern):
            return found
        wildcards = fold(pattern).replace("[", "[[]")
        return [
            index for index, name in enumerate(self.names) if fnmatchcase(fold(name), wildcards)
        ]

    def some(self, pattern: str) -> list[int]:
        if found := self.matching(pattern):
            return found
        raise self._absent(pattern)

    def _absent(self, name: str) -> InputError:
        if len(self.names) > 1 and (
            close := get_close_matches(name, self.names[:MOST_COMPARED], 1)
        ):
            return InputError(f"{self.source} has no column {name!r}. Is it {close[0]!r}?")
        listed = some([name[:40] for name in self.names])
        advice = " If that is several names, give --separator." * (len(self.names) == 1)
        return InputError(
            f"{self.source} has no column {name!r}. Its columns are {listed}.{advice}"
        )


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name
