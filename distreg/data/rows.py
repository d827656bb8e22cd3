"""The rows that one rank holds, as blocks that can be read again and again.

Estimators see only this form, so arrays, data frames and files larger than memory run through
the same code.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from distreg.arrays import Codes, Floats, Indices
from distreg.data.storage import contiguous, is_sparse

ABSORBED = "absorbed"  # with a number, the role of each absorbed factor


@dataclass(frozen=True)
class Block:
    """Some rows, by the role that each column plays, such as "X", "y" or "weights".

    Values are float64, contiguous and read-only, with NaN for a missing cell. "X" is a matrix, in
    C or Fortran order or as `data.storage` allows; every other role is a vector.
    """

    values: Mapping[str, Floats]
    site: Codes  # each row's index into `Rows.sites`; see `one_site`
    place: Callable[[int], str]  # where the user finds a row, such as "a.csv, row 7"

    def __post_init__(self) -> None:
        # One array type for the compiled passes, and no way to change the caller's data.
        views = {role: array.view() for role, array in self.values.items() if not is_sparse(array)}
        for view in views.values():
            view.flags.writeable = False
        object.__setattr__(self, "values", {**self.values, **views})

    def __len__(self) -> int:
        return len(self.site)

    def __getitem__(self, role: str) -> Floats:
        return self.values[role]

    def take(self, rows: Indices) -> "Block":
        """Return the given rows, in rising order; an unbroken run is not copied if C-ordered."""
        unbroken = len(rows) and rows[-1] - rows[0] + 1 == len(rows)
        chosen = slice(rows[0], rows[-1] + 1) if unbroken else rows
        values = {role: contiguous(array[chosen]) for role, array in self.values.items()}
        place = self.place
        return Block(values, self.site[chosen], lambda row: place(int(rows[row])))


@dataclass(frozen=True)
class Labels:
    """What a rank has seen of a column of text."""

    origins: Mapping[str, frozenset[str]]  # each label in use, with the files that hold it
    declared: bool = True  # whether the user, or the column's type, says that it holds labels
    orders: frozenset[tuple[str, ...]] = frozenset()  # of the levels, as typed columns state them
    first_place: str = ""


@dataclass(frozen=True)
class Files:
    """The files of a job, and the checksums of the pieces that one rank has looked at."""

    paths: tuple[str, ...]  # as the user gave them
    records: Mapping[int, dict[str, Any]]  # by the file's place in the job's list
    is_shared: bool  # whether every rank can read every file


@dataclass(frozen=True)
class Rows:
    """All rows of one rank. A site may go on at other ranks."""

    blocks: Callable[[], Iterator[Block]]  # each call starts a pass; no block is empty
    sites: tuple[str, ...]
    sizes: tuple[int, ...]  # rows of each site on this rank
    # The user's column names for each role. A rank that has no site may leave them out.
    columns: Mapping[str, tuple[str, ...]]
    # A categorical column of "X" holds indices into its levels on this rank.
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    dropped: Mapping[str, int] = field(default_factory=dict)  # incomplete rows, by site
    # For predictors and the site column. One that holds only TRUE and FALSE has no `levels`.
    labels: Mapping[str, Labels] = field(default_factory=dict)
    # The labels of each role that `is_group`, whose cells hold indices into them.
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    response_labels: tuple[str, ...] = ()  # if "y" holds indices into them
    response_order: tuple[str, ...] = ()  # of those labels, as a categorical states it
    is_sparse: bool = False  # whether every block's "X" is sparse, and held in memory
    site_column: str | None = None
    files: Files | None = None  # where the rows came from, if not from memory

    def __len__(self) -> int:
        return sum(self.sizes)

    def of_site(self, name: str) -> "Rows":
        """Return one site's rows, held in memory."""
        index = self.sites.index(name)
        held = []
        for block in self.blocks():
            rows = np.flatnonzero(block.site == index)
            if len(rows):
                part = block if len(rows) == len(block) else block.take(rows)
                held.append(replace(part, site=one_site(0, len(part))))
        return replace(self, blocks=lambda: iter(held), sites=(name,), sizes=(self.sizes[index],))


def is_group(role: str) -> bool:
    """Whether a role holds labels, and not numbers."""
    return role == "cluster" or role.startswith(ABSORBED)


def absorbed_roles(names: Iterable[Any]) -> dict[str, Any]:
    return {f"{ABSORBED} {index}": name for index, name in enumerate(names)}


def one_site(index: int, rows: int) -> Codes:
    """Return the site codes of rows that all belong to one site, at no cost in memory."""
    return np.broadcast_to(np.int32(index), rows)
