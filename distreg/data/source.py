"""What `data=` takes: a frame or the paths of files, and how to read them."""

import codecs
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from distreg.checks import listed, one_of
from distreg.data.formula import Formula
from distreg.data.formula.crossing import get_part_roles
from distreg.data.labels import fold, label, tidy
from distreg.data.rows import absorbed_roles
from distreg.data.selection import Selection
from distreg.errors import InputError

UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


@dataclass(frozen=True)
class Source:
    """A table, with how to read it. Pass it as `data=`.

    Args:
        data: A data frame; or the path of a file or folder, a pattern, or a list of these.
        drop: Columns to leave out of the predictors; * and ? match.
        missing: The texts and numbers that mark a missing cell, in place of NA and the like.
        encoding: Of text files.
        separator: Of text files; by default comma, semicolon, tab or bar, as the header has.
        decimal: "." or ","; by default as the first rows show.
        sheet: The sheet to read, in workbooks that have several.
        memory: The most that a rank's rows may take, in bytes or as "8G"; more is streamed.
        node_local: Whether each host has its own rows at these paths.
    """

    data: Any
    _: KW_ONLY
    drop: Any = ()
    missing: Any = None
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    memory: Any = None
    node_local: bool = False

    @classmethod
    def of(cls, data: Any) -> "Source":
        """Return what was given as `data=`, with each option checked and in one form."""
        source = data if isinstance(data, Source) else cls(data)
        separator = None if source.separator is None else _separator(source.separator)
        if one_of("decimal", source.decimal, (None, ".", ",")) and separator == source.decimal:
            raise InputError("The separator and the decimal mark cannot be the same.")
        marks = tuple(tidy(label(mark)) for mark in listed(source.missing))
        return replace(
            source,
            data=_paths(source.data),
            drop=tuple(map(str, listed(source.drop))),
            missing=None if source.missing is None else marks,
            encoding=_encoding(source.encoding),
            separator=separator,
            memory=None if source.memory is None else _size(source.memory),
        )

    @property
    def is_files(self) -> bool:
        return isinstance(self.data, tuple)

    def selection(
        self, names: Mapping[str, Any], site: Any, categorical: Any, absorb: Sequence[Any]
    ) -> Selection:
        """Return the columns that a job's arguments name."""
        given = {role: name for role, name in names.items() if role != "X" and name is not None}
        given |= absorbed_roles(absorb)
        selection = Selection(
            {role: _name(role, name) for role, name in given.items()},
            dropped=self.drop,
            categorical=list(map(str, listed(categorical))),
            site=None if site is None else _name("sites", site),
        )
        if isinstance(matrix := names.get("X", ()), Formula):
            return _add_formula(selection, matrix)
        if matrix is None:
            return replace(selection, chosen=None)
        chosen = [_name("X", name) for name in listed(matrix)] if "X" in names else ()
        # Among other columns the site column is skipped. Alone it is meant, as by a curve's `by`.
        is_site = site is not None and list(map(fold, chosen)) == [fold(str(site))]
        return replace(selection, chosen=chosen, literal=is_site)


def _add_formula(selection: Selection, formula: Formula) -> Selection:
    aliases, crossed = formula.number_aliases, formula.crossed
    return replace(
        selection,
        vectors={**selection.vectors, **get_part_roles(crossed)},
        chosen=[*aliases, *(name for name in formula.get_variables() if name not in crossed)],
        dropped=(*selection.dropped, *(formula.dot_omits or ())),
        literal=True,
        aliases=aliases,
        factors=formula.categorical,
        adds_remaining=formula.dot_omits is not None,
        is_formula=True,
    )


def _name(role: str, name: Any) -> str:
    if not isinstance(name, str | int):
        raise InputError(f"With data=, {role} takes names of columns, not {type(name).__name__}.")
    return str(name)


def _paths(data: Any) -> Any:
    """Return paths as a tuple, and a frame as it is."""
    if isinstance(data, str | os.PathLike):
        data = [data]
    if not isinstance(data, Iterable) or hasattr(data, "shape") or isinstance(data, Mapping):
        return data
    paths = list(data)
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("data must be a data frame, a path, or a list of at least one path.")
    # A listing of a folder comes in no fixed order, and every rank must have the same.
    texts = map(os.fspath, paths)
    return tuple(texts if isinstance(data, Sequence) else sorted(texts))


def _encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except (LookupError, TypeError):
        raise InputError(f"{name!r} is not a known text encoding.") from None


def _separator(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, str(text))
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise InputError(f"separator must be one ASCII character, 'tab' or 'space', not {text!r}.")
    return character


def _size(given: Any) -> int:
    found = re.fullmatch(r"(\d+\.?\d*) ?([kmgt]?)b?", str(given).lower())
    if not found or (size := int(float(found[1]) * UNITS[found[2]])) < 1:
        raise InputError(f"memory must be a size such as 500M or 8G, not {given!r}.")
    return size
