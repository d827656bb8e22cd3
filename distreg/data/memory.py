"""Arrays and data frames as `Rows`, with no needless copy."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distreg.arrays import Codes, Floats
from distreg.checks import listed
from distreg.data.cells import (
    Cells,
    Column,
    Place,
    Text,
    Use,
    describe_response,
    groups_of,
    labels_of,
    levels_of,
)
from distreg.data.frames import Frame, as_array, cells_of, has_names, refuse_unlike_indexes
from distreg.data.labels import MISSING, NO_SITE, default_names, label, tidy
from distreg.data.rows import Block, Rows, absorbed_roles, one_site
from distreg.data.selection import Selection
from distreg.data.storage import LARGE_CELLS, SMALL_TYPES, as_csr, contiguous, is_sparse
from distreg.errors import InputError

CONVERTED_CELLS = 1 << 22  # data in another form is converted this much at a time

Unread = tuple[Column, Cells]
NO_ROWS = Rows(lambda: iter(()), (), (), {})


@dataclass(frozen=True)
class Numbers:
    """The values of one role."""

    names: tuple[str, ...]
    read: Callable[[slice], Floats]
    ready: bool  # whether reading all rows at once copies nothing


def as_rows(
    values: Mapping[str, Any],
    sites: Any = None,
    rank: int = 0,
    categorical: Collection[str] = (),
    keeps_unlabelled: bool = False,
    absorb: Sequence[str | int] = (),
) -> Rows:
    """Wrap a rank's arrays, given by role; optional roles that are None are left out.

    The first role may hold `Rows`, which are passed through, or None for a rank with no rows.
    Without `sites`, the rank is one site, named by its number. With `keeps_unlabelled`, rows whose
    site is missing are given to `NO_SITE`, and not refused.
    """
    first = next(iter(values.values()))
    if first is None or isinstance(first, Rows):
        return NO_ROWS if first is None else first
    refuse_unlike_indexes({**values, "sites": sites})
    given: dict[str, Any] = {}
    for role, data in values.items():
        if role == "X" and data is not None:
            given |= _matrix(data, list(map(str, listed(categorical))), absorb)
        elif data is not None:
            given[role] = vector_cells(data, role)
    return assemble(given, site_cells(rank if sites is None else sites), keeps_unlabelled)


def frame_rows(
    frame: Frame,
    selection: Selection,
    missing: Sequence[str] | None = None,
    site: Unread | str = "0",
    keeps_unlabelled: bool = False,
    beside: Mapping[str, Unread] | None = None,
) -> Rows:
    """Take a frame's columns by name. `site` and `beside` give what no column does."""
    for pattern in selection.dropped:
        frame.lookup.some(pattern)
    predictors = selection.predictors(frame)
    if not predictors and selection.chosen != ():
        raise InputError(f"{frame.path} has no column left to use as a predictor.")
    given = _unread(frame, selection, predictors, missing) | dict(beside or {})
    rows = assemble(given, given.pop("sites", site), keeps_unlabelled)
    return replace(rows, site_column=selection.site)


def site_cells(sites: Any, use: Use = Use.SITE) -> Unread | str:
    """Return the label of a single site, or each row's label as cells."""
    if np.isscalar(sites):
        return label(sites)
    column = Column("sites", use, declared=True)
    return column, cells_of(sites, column)


def assemble(
    given: Mapping[str, np.ndarray | list[Unread] | Unread],
    site: Unread | str,
    keeps_unlabelled: bool,
    keeps_types: bool = True,
) -> Rows:
    """Read each role: a matrix of numbers, a list of columns, or one column."""
    count = _common_length({**given} | ({} if isinstance(site, str) else {"sites": site}))
    codes, names = _site_codes(site, count, keeps_unlabelled)
    sizes = (count,) if len(names) == 1 else tuple(map(int, np.bincount(codes)))

    def place(row: int) -> str:
        return f"site {names[codes[row]]!r}, row {row}" if count else "the first row"

    roles = {role: _numbers(data, place, keeps_types) for role, data in given.items()}

    def block(rows: slice) -> Block:
        read = {role: data.read(rows) for role, data in roles.items()}
        return Block(read, codes[rows], lambda row: place(rows.start + row))

    width = sum(len(data.names) for data in roles.values())
    # Beside a matrix that is ready, the vectors are small enough to convert at once.
    ready = roles["X"].ready if "X" in roles else all(data.ready for data in roles.values())
    step = max(1, count if ready else CONVERTED_CELLS // max(1, width))
    spans = [slice(start, start + step) for start in range(0, count, step)]
    kept = [block(span) for span in spans] if len(spans) == 1 else None

    def blocks() -> Iterator[Block]:
        return iter(kept) if kept else map(block, spans)

    matrix = given.get("X")
    predictors = [column for column, _ in matrix] if isinstance(matrix, list) else []
    columns = {role: data.names for role, data in roles.items()}
    vectors = {role: data[0] for role, data in given.items() if isinstance(data, tuple)}
    levels, labels = levels_of(predictors), labels_of(predictors)
    return Rows(
        blocks,
        names,
        sizes,
        columns,
        levels,
        labels=labels,
        groups=groups_of(vectors),
        **describe_response(vectors),
        is_sparse=is_sparse(matrix),
    )


def as_matrix(data: Any) -> Any:
    if is_sparse(data):
        return as_csr(data)
    array = as_array(data, "X")
    if array.ndim not in (1, 2):
        raise InputError(f"X must be a matrix, but its shape is {array.shape}.")
    return array[:, None] if array.ndim == 1 else array


def _matrix(data: Any, categorical: list[str], absorb: Sequence[str | int]) -> dict[str, Any]:
    """Return the role "X", and those of the absorbed factors that are taken out of it."""
    if not has_names(data):
        data = as_matrix(data)
        # A matrix of numbers may be very wide, and has nothing to look at column by column.
        if not categorical and not absorb and data.dtype.kind in "fiub":
            return {"X": data}
        if is_sparse(data):
            raise InputError("A sparse X holds numbers only. For factors, pass a data frame.")
    frame = Frame(data, "X")
    if unknown := [name for name in categorical if not frame.lookup.matching(name)]:
        raise InputError(f"categorical names {unknown[0]!r}, which is not a column of X.")
    is_position = [
        isinstance(at, int) and -len(frame.names) <= at < len(frame.names) for at in absorb
    ]
    names = [
        frame.names[int(at)] if known else str(at)
        for at, known in zip(absorb, is_position, strict=True)
    ]
    selection = Selection(absorbed_roles(names), None, (), categorical)
    if not (predictors := selection.predictors(frame)):
        raise InputError("X has no columns" + " but the absorbed ones" * bool(absorb) + ".")
    return _unread(frame, selection, predictors, None)


def _unread(
    frame: Frame, selection: Selection, predictors: list[str], missing: Sequence[str] | None
) -> dict[str, Any]:
    """Return the selected cells by role, and any site column as "sites"."""
    positions = selection.locate(frame, predictors, frame.path)
    columns = selection.readers(predictors, frame.categorical_names(), missing).columns
    unread = [(each, frame.cells(at, each)) for at, each in zip(positions, columns, strict=True)]
    vectors = zip([*selection.vectors, "sites"], unread[len(predictors) :], strict=False)
    return ({"X": unread[: len(predictors)]} if predictors else {}) | dict(vectors)


def vector_cells(data: Any, role: str) -> Unread:
    if isinstance(data, str):
        raise InputError(f"{role} is the name {data!r}, but data= gives no table to find it in.")
    name = getattr(data, "name", None)
    column = Column(tidy(name) if isinstance(name, str) and name else role, Use.of(role))
    return column, cells_of(data, column)


def _numbers(data: np.ndarray | list[Unread] | Unread, place: Place, keeps_type: bool) -> Numbers:
    if isinstance(data, list):
        arrays = [column.read(cells, place) for column, cells in data]

        def stack(rows: slice) -> Floats:
            return np.array([array[rows] for array in arrays], dtype=np.float64).T

        return Numbers(tuple(column.name for column, _ in data), stack, False)
    names: tuple[str, ...]
    if isinstance(data, tuple):
        array, names = data[0].read(data[1], place), (data[0].name,)
    else:
        array, names = data, default_names(data.shape[1])
    if is_sparse(array):
        return Numbers(names, lambda rows: array, True)
    array = array.view(np.uint8) if array.dtype == bool else array
    keeps_type &= array.ndim == 2 and array.dtype in SMALL_TYPES and array.size > LARGE_CELLS
    kind = array.dtype if keeps_type else np.float64
    ready = array.dtype == kind and (array.flags.c_contiguous or array.flags.f_contiguous)
    return Numbers(names, lambda rows: contiguous(array[rows].astype(kind, copy=False)), ready)


def _common_length(given: Mapping[str, Any]) -> int:
    lengths = []
    for role, data in given.items():
        columns = data if isinstance(data, list) else [data]
        for cells in (each[1] if isinstance(each, tuple) else each for each in columns):
            lengths.append((role, (cells.codes if isinstance(cells, Text) else cells).shape[0]))
    (first, count), *others = lengths
    for role, length in others:
        if length != count:
            raise InputError(f"{first} has {count} rows but {role} has {length}.")
    return count


def _site_codes(
    site: Unread | str, count: int, keeps_unlabelled: bool
) -> tuple[Codes, tuple[str, ...]]:
    if isinstance(site, str):
        return one_site(0, count), (site,) if count else ()
    column, cells = site
    codes, names = column.codes(cells, "row {}".format), tuple(column.levels)
    if not count or codes.min() != MISSING:
        return codes, names
    if not keeps_unlabelled:
        raise InputError(
            f"{column.name} has no label in row {codes.argmin()}. To drop such rows, use "
            "drop_incomplete=True."
        )
    return np.where(codes == MISSING, np.int32(len(names)), codes), (*names, NO_SITE)
