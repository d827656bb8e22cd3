"""Finding the user's columns in a frame or a file, and saying how each is to be read."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from distreg.data.cells import Cells, Column, Place, Text, Use
from distreg.data.labels import TRUTHS, encode
from distreg.data.names import ROW_LABELS, Names, is_pattern
from distreg.data.rows import ABSORBED, is_group
from distreg.errors import InputError


class Headed:
    """A frame or a file, as far as its header tells."""

    path: str  # or what else to call it in a message
    names: list[str]  # "" for a column that has no name
    ignored: frozenset[int] = frozenset()  # an index and empty padding; used only if named
    unordered: frozenset[int] = frozenset()  # categoricals whose own order means nothing

    @cached_property
    def lookup(self) -> Names:
        return Names(self.names, self.path)

    def categorical_names(self) -> set[str]:
        """Return the columns that are categorical by their type."""
        return set()


@dataclass(frozen=True)
class Selection:
    """The columns to read. Entries of `chosen`, `dropped` and `categorical` may hold * and ?."""

    vectors: Mapping[str, str] = field(default_factory=dict)  # the column for each role but "X"
    chosen: Sequence[str] | None = ()  # the columns of "X"; None for all that are left
    dropped: Sequence[str] = ()
    categorical: Sequence[str] = ()
    site: str | None = None
    # New rows for a fit: `categorical` names its factors exactly, and all else is numbers.
    as_fitted: bool = False
    # `chosen` keeps its spelling and may repeat another role, as a formula's variables do.
    literal: bool = False
    # The fields below are for a formula, and so go with `literal`.
    aliases: Mapping[str, str] = field(default_factory=dict)  # in `chosen`, to read a column twice
    factors: Sequence[str] = ()  # categorical under their own name, but not under an alias
    adds_remaining: bool = False  # whether "X" also has all columns that are left, as for `.`
    is_formula: bool = False

    @property
    def single(self) -> list[str]:
        return [*self.vectors.values(), *([] if self.site is None else [self.site])]

    @property
    def needed(self) -> list[str]:
        """Names that every header has."""
        names = (name for name in self.chosen or () if name not in self.aliases)
        return self.single + [name for name in names if not is_pattern(name)]

    def predictors(self, table: Headed) -> list[str]:
        """Return the columns of "X", as one table spells and orders them."""
        if not self.literal:
            return [table.names[column] for column in self._predictors(table)]
        chosen = list(self.chosen or ())
        spellings = {table.lookup.one(name): name for name in chosen if name not in self.aliases}
        remaining = (spellings.get(i, table.names[i]) for i in self._find_remaining(table))
        return list(dict.fromkeys([*remaining, *chosen]))

    def locate(self, table: Headed, predictors: Sequence[str], first_path: str) -> list[int]:
        """Return the positions of `predictors`, then of the other roles, then of the site."""
        single = [table.lookup.one(name) for name in self.single]
        if self.chosen is None and (absent := [n for n in predictors if not table.lookup.equal(n)]):
            raise _lacking(table.path, absent[0], first_path)
        positions = [table.lookup.one(self.aliases.get(name, name)) for name in predictors] + single
        if self.literal:
            if extra := set(self._find_remaining(table)).difference(positions):
                raise _lacking(first_path, table.names[min(extra)], table.path)
            return positions
        # Clusters and absorbed factors may be the sites, each other, or a predictor.
        roles = [*["X"] * len(predictors), *self.vectors, "sites"]
        exclusive = [at for role, at in zip(roles, positions, strict=False) if not is_group(role)]
        if len(set(exclusive)) < len(exclusive):
            twice = table.names[Counter(exclusive).most_common(1)[0][0]]
            raise InputError(f"{table.path}, column {twice!r} is given for two purposes.")
        if extra := set(self._predictors(table)).difference(positions):
            raise _lacking(first_path, table.names[min(extra)], table.path)
        return positions

    def readers(
        self, predictors: Sequence[str], typed: Collection[str], missing: Sequence[str] | None
    ) -> "Readers":
        """Say how to read each column. `typed` names those that are categorical by their type."""
        site = [] if self.site is None else [self.site]
        declared: set[int] = set()
        if self.categorical or typed or self.factors:
            groups = [name for role, name in self.vectors.items() if is_group(role)]
            names = Names([*predictors, *site, *groups], "The model")
            declared = {index for name in self.categorical for index in names.some(name)}
            if not self.as_fitted:
                declared.update(index for name in typed for index in names.equal(name))
                for alias, name in self.aliases.items():
                    declared.update(names.equal(alias) * (predictors.index(name) in declared))
            declared.update(index for name in self.factors for index in names.equal(name))
        plain, factor = Use.PREDICTOR, Use.CATEGORY
        if self.as_fitted:
            plain, factor = Use.NUMBER, Use.NEW_LABEL
        site_use = Use.NEW_LABEL if self.as_fitted else Use.SITE
        absorbed = (name for role, name in self.vectors.items() if role.startswith(ABSORBED))
        reread = {*self.aliases, *absorbed}

        def get_reader(name: str) -> type[Column]:
            formula_reader = RereadColumn if name in reread else FormulaColumn
            return formula_reader if self.is_formula else Column

        return Readers(
            [
                get_reader(name)(name, factor if index in declared else plain, missing)
                for index, name in enumerate(predictors)
            ],
            {role: Column(name, Use.of(role), missing) for role, name in self.vectors.items()},
            Column(site[0], site_use, missing, len(predictors) in declared) if site else None,
        )

    def _find_remaining(self, table: Headed) -> list[int]:
        return replace(self, chosen=None)._predictors(table) if self.adds_remaining else []

    def _predictors(self, table: Headed) -> list[int]:
        names = table.lookup
        others = [name for role, name in self.vectors.items() if role != "cluster"]
        left_out = {names.one(name) for name in (*others, self.site) if name is not None}
        left_out.update(column for pattern in self.dropped for column in names.matching(pattern))
        chosen: Sequence[int] = range(len(table.names))
        if self.chosen is not None:
            chosen = [column for pattern in self.chosen for column in names.some(pattern)]
        named = {column for name in self.chosen or () for column in names.equal(name)}
        row_labels = {column for column in chosen if ROW_LABELS.fullmatch(table.names[column])}
        row_labels |= {0} if table.names[:1] == [""] else set()  # as R and pandas write them
        clusters = {names.one(self.vectors["cluster"])} if "cluster" in self.vectors else set()
        left_out |= (row_labels | table.ignored | clusters) - named
        columns = [column for column in dict.fromkeys(chosen) if column not in left_out]
        if unnamed := [column for column in columns if not table.names[column]]:
            raise InputError(
                f"{table.path}, column {unnamed[0] + 1} has values but no name. Name it, or choose "
                "the others with --columns."
            )
        return columns


class FormulaColumn(Column):
    """Reads Boolean values as it does the texts TRUE and FALSE, which leave `Labels` behind."""

    def read(self, cells: Cells, place: Place) -> np.ndarray:
        types = _get_types(cells)
        if isinstance(cells, np.ndarray) and types & {bool, np.bool_} and not types & {int, str}:
            is_plain = cells.dtype.kind == "b"  # else some objects mark missing values
            cells = Text(cells.astype(np.int32), TRUTHS) if is_plain else Text(*encode(cells))
        return super().read(cells, place)


class RereadColumn(FormulaColumn):
    """A column that is also read as a factor. If its type is text, it holds the same labels."""

    def read(self, cells: Cells, place: Place) -> np.ndarray:
        if _get_types(cells) & {str, np.str_}:
            self.use, self.declared = Use.CATEGORY, True
        return super().read(cells, place)


def _get_types(cells: Cells) -> set[type]:
    if isinstance(cells, Text):
        return {str} if cells.decimal is None else set()  # a text file has no types
    return set(map(type, cells)) if cells.dtype.kind == "O" else {cells.dtype.type}


@dataclass(frozen=True)
class Readers:
    predictors: Sequence[Column]
    vectors: Mapping[str, Column]
    site: Column | None

    @property
    def columns(self) -> list[Column]:
        """All of them, in the order of `Selection.locate`."""
        return [*self.predictors, *self.vectors.values(), *([self.site] if self.site else [])]

    @property
    def names(self) -> dict[str, tuple[str, ...]]:
        """The columns' names for each role."""
        matrix = {"X": tuple(each.name for each in self.predictors)} if self.predictors else {}
        return matrix | {role: (column.name,) for role, column in self.vectors.items()}


def _lacking(path: str, name: str, other_path: str) -> InputError:
    return InputError(
        f"{path} has no column {name!r}, but {other_path} has. Name it alike in both, or leave it "
        "out with --drop."
    )
