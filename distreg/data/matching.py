"""New rows, matched to the columns and the levels of a fit."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from distreg.arrays import Codes, codes_to_indexes
from distreg.checks import some
from distreg.data.cells import Use
from distreg.data.formula import Expansion
from distreg.data.formula.crossing import Crossed, cross_factors, get_part_roles
from distreg.data.frames import Frame, has_names, is_pandas, refuse_unlike_indexes
from distreg.data.labels import default_names
from distreg.data.lookup import Lookup
from distreg.data.memory import as_matrix, assemble, frame_rows, site_cells, vector_cells
from distreg.data.rows import Block, Rows, absorbed_roles
from distreg.data.selection import Selection
from distreg.data.storage import is_sparse, with_missing
from distreg.errors import InputError, warn


class Matched(Rows):
    """Rows that have a fit's own columns and codes."""


@dataclass
class Matcher:
    """Gives rows the fit's own columns and codes. A row with an unseen level becomes NaN."""

    columns: Sequence[str]
    levels: Mapping[str, Sequence[str]]
    site_levels: Sequence[str] = ()  # if the fit has site effects
    expansion: Expansion | None = None  # if the fit has a formula, whose variables are matched
    absorbed: Mapping[str, Sequence[str]] = field(default_factory=dict)  # each one's labels
    offset: str | None = None  # the name of its column, unless a formula makes it
    unseen: Counter[str] = field(default_factory=Counter)  # rows so far, by column
    unseen_rows: int = 0

    @classmethod
    def of(
        cls,
        columns: Sequence[str],
        levels: Mapping[str, Sequence[str]],
        site_levels: Sequence[str],
        formula: dict[str, Any] | None,
        absorbed: Mapping[str, Sequence[str]] | None = None,
        offset: str | None = None,
    ) -> "Matcher":
        """Make the matcher for a result that has these fields."""
        expansion = None if formula is None else Expansion.restore(formula)
        if expansion:
            columns, levels = expansion.variables, expansion.levels
            offset = None if expansion.formula.offsets else offset
        return cls(columns, levels, site_levels, expansion, absorbed or {}, offset)

    def selection(self, site: str | None = None, reads_offset: bool = True) -> Selection:
        crossed = self._crossed
        vectors = absorbed_roles(name for name in self.absorbed if name not in crossed)
        vectors |= get_part_roles(crossed)
        vectors |= {"offset": self.offset} if self.offset and reads_offset else {}
        return Selection(
            vectors,
            tuple(name for name in self.columns if name not in crossed),
            categorical=[name for name in self.levels if name not in crossed],
            site=site,
            as_fitted=True,
            literal=True,
            aliases=self._aliases,
        )

    def match(self, X: Any, sites: Any = None, offset: Any = None) -> Rows:
        """Take an array, a frame, or `Rows` that were read by `selection`. Pass over them once.

        The blocks have "X" and, as the fit has them, "offset" and the absorbed factors' roles.
        """
        if isinstance(X, Matched):
            return X
        rows = X if isinstance(X, Rows) else self._rows(X, sites, offset)
        rows = cross_factors(rows, self._crossed, as_terms=not self.absorbed)
        codes = {name: self._lookups["X", name].codes(rows.levels[name]) for name in self.levels}
        groups = {role: self._lookups[role, ""].codes(each) for role, each in rows.groups.items()}
        places = self._lookups["site", ""].codes(rows.sites) if self.site_levels else None

        def blocks() -> Iterator[Block]:
            return (self._recoded(block, codes, groups, places) for block in rows.blocks())

        matched = Matched(
            blocks if codes or groups or self.site_levels else rows.blocks,
            tuple(self.site_levels) or rows.sites,
            (len(rows),),
            {**rows.columns, "X": tuple(self.columns)},
            {name: tuple(levels) for name, levels in self.levels.items()},
        )
        return self.expansion.apply(matched) if self.expansion else matched

    def note(self) -> str | None:
        if not self.unseen_rows:
            return None
        counts = ", ".join(f"{count:,} in {name!r}" for name, count in (+self.unseen).items())
        return (
            f"{self.unseen_rows:,} row(s) have a level that the fit has not seen ({counts}), and "
            "so their prediction is NaN."
        )

    def warn_of_unseen(self) -> None:
        if note := self.note():
            warn(note)

    @property
    def _crossed(self) -> Crossed:
        return self.expansion.formula.crossed if self.expansion else {}

    @property
    def _aliases(self) -> dict[str, str]:
        return self.expansion.number_aliases if self.expansion else {}

    @cached_property
    def _lookups(self) -> dict[tuple[str, str], Lookup]:
        lookups = {("X", name): Lookup(levels) for name, levels in self.levels.items()}
        roles = absorbed_roles(self.absorbed.values()) | {"site": self.site_levels}
        return lookups | {(role, ""): Lookup(labels) for role, labels in roles.items()}

    @cached_property
    def _expected(self) -> tuple[Sequence[str], bool]:
        """Return the columns of an array in order, and whether the fit was given an array."""
        given = (name for name in (*self.columns, *self.absorbed) if name not in self._aliases)
        names = list(dict.fromkeys(x for name in given for x in self._crossed.get(name, [name])))
        is_unnamed = set(names) == set(default_names(len(names))) and self.expansion is None
        is_unnamed &= bool(self.absorbed) or tuple(names) == default_names(len(names))
        return (default_names(len(names)) if is_unnamed else names), is_unnamed

    def _rows(self, X: Any, sites: Any, offset: Any) -> Rows:
        if self.site_levels and sites is None:
            raise InputError("This fit has an intercept per site, so predict needs `sites`.")
        if offset is not None and not self.offset:
            raise InputError("This fit takes no offset= in predict: it had none, or a formula's.")
        X, (names, is_unnamed) = self._with_names(X), self._expected
        refuse_unlike_indexes({"X": X, "sites": sites, "offset": offset})
        site = site_cells(sites, Use.NEW_LABEL) if self.site_levels else "0"
        beside = {} if offset is None else {"offset": vector_cells(offset, "offset")}
        frame = Frame(X, "X") if has_names(X) else None
        if self.offset and not beside and not (frame and frame.lookup.equal(self.offset)):
            raise InputError(
                f"This fit has an offset: give offset=, or the column {self.offset!r}."
            )
        # Where one side has no names, positions are all there is to go by.
        if frame is None:
            matrix = as_matrix(X)
            matrix = matrix.T if np.ndim(X) == 1 and len(names) > 1 else matrix
            self._refuse_width(matrix.shape[1])
            if not self.levels and not self.absorbed and matrix.dtype.kind in "fiub":
                return assemble({"X": matrix, **beside}, site, True, keeps_types=False)
            if is_sparse(matrix):
                raise InputError("This fit has factors, which a sparse X cannot hold.")
            frame = Frame(dict(zip(names, matrix.T, strict=True)), "X")
        elif is_unnamed and not any(map(frame.lookup.equal, names)):
            series = [each for at, each in enumerate(frame.series) if at not in frame.ignored]
            self._refuse_width(len(series))
            frame = Frame(dict(zip(names, series, strict=True)), "X")
        return frame_rows(frame, self.selection(None, not beside), None, site, True, beside)

    def _with_names(self, X: Any) -> Any:
        """Return one row or one column that has names as a table."""
        if isinstance(X, Mapping):
            return {name: [cell] if np.isscalar(cell) else cell for name, cell in X.items()}
        names, is_unnamed = self._expected
        if has_names(X) or is_unnamed:
            return X
        if is_pandas(X) and len(names) > 1 and X.index.inferred_type == "string":
            return X.to_frame().T
        name = getattr(X, "name", None)
        return {name: X} if isinstance(name, str) and name and len(names) == 1 else X

    def _refuse_width(self, count: int) -> None:
        if count != len(names := self._expected[0]):
            raise InputError(f"X has {count} columns, but the fit has {len(names)}: {some(names)}.")

    def _recoded(
        self,
        block: Block,
        levels: Mapping[str, Codes],
        groups: Mapping[str, Codes],
        sites: Codes | None,
    ) -> Block:
        """A row whose label or site is unseen or missing gets code 0, and NaN in "X"."""
        values, site = dict(block.values), block.site
        x = block["X"] if self.columns else np.empty((len(block), 0))
        x = x if is_sparse(x) else x.copy("K")
        unseen, is_void = np.zeros((2, len(block)), dtype=bool)

        def look_up(name: str, cells: np.ndarray, codes: Codes) -> Codes:
            is_missing = np.isnan(cells)
            found = np.append(codes, 0)[codes_to_indexes(cells)]
            unseen[found < 0] = is_void[is_missing | (found < 0)] = True
            self.unseen[name] += int(np.count_nonzero(found < 0))
            return found.clip(min=0)

        for name, codes in levels.items():
            position = self.columns.index(name)
            x[:, position] = look_up(name, x[:, position], codes)
        for (role, codes), name in zip(groups.items(), self.absorbed, strict=True):
            values[role] = look_up(name, block[role], codes).astype(np.float64)
        if sites is not None:
            site = look_up("site", site, sites).astype(np.int32)
        x = with_missing(x, is_void)
        if self.expansion and not self.expansion.groups:  # no term would pass the NaN on
            values["offset"] = np.where(is_void, np.nan, values.get("offset", 0.0))
        self.unseen_rows += int(np.count_nonzero(unseen))
        return replace(block, values=values | {"X": x}, site=site)
