"""A rank's encoded rows, in runs that refer to the caller's arrays wherever they can."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from distreg.arrays import Codes, Floats, Indices
from distreg.data import Block, Rows
from distreg.errors import InputError
from distreg.regression.families import Family
from distreg.regression.sample.design import Design, Stored
from distreg.solvers.matrix import Matrix, matrix_of
from distreg.solvers.sparse_rows import SparseRows

MAIN_ROLES = ("X", "y", "weights")
BATCH_CELLS = 1 << 20  # a batch stays in the cache between two passes over it
LONGEST_BATCH = 1 << 15
KEPT_CELLS = 1 << 23  # up to this size, rows are encoded once


@dataclass(frozen=True)
class Run:
    """The rows of `x` from `start` on, as many as `y` has."""

    x: Stored
    start: int
    y: Floats
    weights: Floats
    site: Codes  # into the rank's own sites
    extras: Mapping[str, np.ndarray]  # the other roles that were given, such as "offset"

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Indices) -> "Run":
        """Return the given rows, in rising order; an unbroken run is not copied."""
        if rows[-1] - rows[0] + 1 == len(rows):
            return self._slice(rows[0], rows[-1] + 1)
        if isinstance(self.x, SparseRows):
            return self._with(self.x.take(self.start + rows), 0, rows)
        x = np.ascontiguousarray(self.x[self.start + rows])
        x.flags.writeable = False
        return self._with(x, 0, rows)

    def get_raw_matrix(self) -> Matrix:
        """Return the constant and the columns, neither centred nor scaled."""
        column_count, stop = self.x.shape[1], self.start + len(self)
        return matrix_of(
            self.x, self.start, stop, np.zeros(column_count), np.ones(column_count + 1)
        )

    def cut(self, step: int | None = None) -> Iterator["Run"]:
        if step is None and isinstance(self.x, SparseRows):
            step = LONGEST_BATCH  # each batch costs time for each column
        step = step or min(max(BATCH_CELLS // max(1, self.x.shape[1]), 256), LONGEST_BATCH)
        return (self._slice(start, start + step) for start in range(0, len(self), step))

    def _slice(self, start: int, stop: int) -> "Run":
        return self._with(self.x, self.start + start, slice(start, stop))

    def _with(self, x: Stored, start: int, rows: slice | Indices) -> "Run":
        extras = {role: values[rows] for role, values in self.extras.items()}
        return Run(x, start, self.y[rows], self.weights[rows], self.site[rows], extras)


Runs = Callable[[], Iterator[Run]]  # each call starts a pass


def run_of(block: Block, rows: slice, x: Stored) -> Run:
    weights = block.values.get("weights", np.broadcast_to(1.0, len(block)))[rows]
    extras = {role: values[rows] for role, values in block.values.items() if role not in MAIN_ROLES}
    return Run(x, 0, block["y"][rows], weights, block.site[rows], extras)


def encoded(design: Design, rows: Rows, family: Family) -> Runs:
    def run(block: Block, span: slice, x: Stored) -> Run:
        found = run_of(block, span, x)
        if family.mean is not None:
            _refuse_outside(family, block, span, rows.columns["y"][0])
        elif "offset" in found.extras:  # so that all that looks at y sees what is to be fitted
            others = {role: each for role, each in found.extras.items() if role != "offset"}
            return replace(found, y=found.y - found.extras["offset"], extras=others)
        return found

    def runs() -> Iterator[Run]:
        return (run(*each) for each in design.encode(rows))

    is_kept = rows.is_sparse or len(rows) * design.cells_per_row <= KEPT_CELLS
    return held(list(runs())) if is_kept else runs


def _refuse_outside(family: Family, block: Block, span: slice, response: str) -> None:
    y, (least, most) = block["y"][span], family.range
    if y.min() < least or y.max() > most:
        row = int(((y < least) | (y > most)).argmax())
        raise InputError.quoting(
            f"{block.place(span.start + row)}, column {response!r} holds ",
            f"{y[row]:g}",
            f", but a {family.title} fit needs {family.demand}.",
        )


def held(runs: list[Run]) -> Runs:
    return lambda: iter(runs)


def at_site(runs: Runs, site: int, stride: int = 1) -> list[Run]:
    """Return every `stride`-th row of one site that has any weight."""
    found, seen = [], 0
    for run in runs():
        rows = np.flatnonzero((run.site == site) & (run.weights > 0))
        chosen = rows[-seen % stride :: stride]
        seen += len(rows)
        if len(chosen):
            found.append(run.take(chosen))
    return found


def joined(runs: list[Run]) -> Run:
    if len(runs) == 1:
        return runs[0]
    spans = [slice(run.start, run.start + len(run)) for run in runs]
    x: Stored
    if all(isinstance(run.x, SparseRows) for run in runs):
        x = SparseRows.joined([run.x.take(span) for run, span in zip(runs, spans, strict=True)])
    else:
        x = np.concatenate([run.x[span] for run, span in zip(runs, spans, strict=True)])
        x.flags.writeable = False
    vectors = zip(*((run.y, run.weights, run.site) for run in runs), strict=True)
    y, weights, site = map(np.concatenate, vectors)
    extras = {role: np.concatenate([run.extras[role] for run in runs]) for role in runs[0].extras}
    return Run(x, 0, y, weights, site, extras)
