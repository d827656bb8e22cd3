"""Absorbed factors: least squares on their levels, with no dummies.

The effects solve D'WD a = D'Wz, for each column z, by conjugate gradients. A rank keeps the levels
that it alone holds, so only the sums of levels that cross ranks are exchanged. One factor takes one
step.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from distreg.arrays import Floats, Indices, Mask
from distreg.data import Rows, Sites
from distreg.data.groups import Groups
from distreg.regression.sample.crew import Crew
from distreg.regression.sample.design import SITE
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.runs import Run, Runs
from distreg.solvers.iteration_limits import IterativeSolver, report_limit

MOST_STEPS = 10_000
ACCURACY = 1e-20  # of each column's sum of squares


@dataclass
class Levels:
    """A rank's levels of all absorbed factors, numbered in one sequence."""

    factors: dict[str, Groups]
    starts: Indices = field(init=False)
    shared: Indices = field(init=False)  # the levels that other ranks hold too
    slots: Indices = field(init=False)  # their places among all such levels
    first: Mask = field(init=False)

    def __post_init__(self) -> None:
        groups = self.factors.values()
        self.starts = np.cumsum([0, *(len(each.labels) for each in groups)])
        before = np.cumsum([0, *(each.shared for each in groups)])
        slots = [
            np.where(g.slots < 0, -1, g.slots + at) for g, at in zip(groups, before, strict=False)
        ]
        self.shared = np.flatnonzero(np.concatenate(slots) >= 0)
        self.slots, self.first = (
            np.concatenate(slots)[self.shared],
            np.concatenate([g.first for g in groups]),
        )

    def indicators(self, run: Run) -> Any:
        """Return D for some rows, as a sparse matrix."""
        codes = np.empty((len(run), len(self.factors)), np.int32)
        for place, role in enumerate(self.factors):
            codes[:, place] = self._codes(run, role) + self.starts[place]
        ends = np.arange(0, codes.size + 1, codes.shape[1], dtype=np.int32)
        cells = np.ones(codes.size), codes.ravel(), ends
        return sparse.csr_array(cells, shape=(len(run), self.starts[-1]))

    def tables(self, run: Run) -> tuple[Floats, Any]:
        """Return each level's weight and rows, and the upper triangle of D'WD."""
        codes = [self._codes(run, role).astype(np.intp) for role in self.factors]
        sizes, weights = np.diff(self.starts), np.ascontiguousarray(run.weights)
        counted = weights, (weights > 0) * 1.0
        totals = [
            [np.bincount(at, each, size) for each in counted]
            for at, size in zip(codes, sizes, strict=True)
        ]
        cells = [(np.empty(0), np.empty(0, np.intp), np.empty(0, np.intp))]
        for one, other in combinations(range(len(codes)), 2):
            values, row, column = weights, codes[one], codes[other]
            if sizes[one] * sizes[other] <= 8 * len(run):  # quicker than sorting
                table = np.bincount(row * sizes[other] + column, weights)
                row, column = np.divmod(filled := np.flatnonzero(table), sizes[other])
                values = table[filled].astype(float)
            cells.append((values, row + self.starts[one], column + self.starts[other]))
        values, row, column = map(np.concatenate, zip(*cells, strict=True))
        return np.hstack(totals).T.astype(float), sparse.csr_array(
            (values, (row, column)), shape=(self.starts[-1],) * 2
        )

    def _codes(self, run: Run, role: str) -> np.ndarray:
        return run.site if role == SITE else run.extras[role]

    def to_share(self, values: Floats) -> Floats:
        out = np.zeros((sum(each.shared for each in self.factors.values()), values.shape[1]))
        out[self.slots] = values[self.shared]
        return out

    def with_totals(self, values: Floats, totals: Floats) -> Floats:
        values[self.shared] = totals[self.slots]
        return values


@dataclass
class System:
    """One rank's part of the normal equations, and of the iteration on them."""

    levels: Levels
    runs: Runs  # as given, with nothing taken out
    cross: Any = None  # D'WD over this rank's rows
    totals: Floats = field(init=False)  # each level's weight and rows, over all ranks
    residual: Floats = field(init=False)
    solution: Floats = field(init=False)
    direction: Floats = field(init=False)
    product: Floats = field(init=False)

    @property
    def inverse(self) -> Floats:
        weight = self.totals[:, :1]
        return np.divide(1, weight, out=np.zeros(weight.shape), where=weight > 0)

    def size(self) -> Floats:
        return (self.inverse[:, 0] * self.levels.first) @ self.residual**2


Columns = Callable[[OwnRows], Iterator[tuple[Run, Floats]]]  # gives rows, each with its values


def site_groups(sites: Sites, rows: Rows, rank: int) -> Groups:
    """Return the sites as an absorbed factor."""
    split = np.array([len(ranks) > 1 for ranks in sites.holders])
    places = sites.positions(rows)
    first = np.array([min(sites.holders[place], default=-1) == rank for place in places], bool)
    slots = np.where(split, split.cumsum() - 1, -1)[places]
    return Groups(rows.sites, slots, first, int(split.sum()), int(np.count_nonzero(sites.sizes)))


def regress(crew: Crew, view: int, columns: Columns, squares: Floats) -> Floats:
    """Leave the effects of some columns in each rank's `System.solution`.

    `squares` are the columns' weighted sums of squares. Returns the part that the effects explain.
    """

    task = partial(crew.task, view)
    sums, totals = crew.net.ask("level sums", task(_level_sums, columns, len(squares)))
    size, product, bend = crew.net.ask("level steps", task(_first_step, sums, totals))
    explained = np.zeros(len(squares))
    for _ in range(MOST_STEPS):
        length = np.divide(size, bend, out=np.zeros(len(size)), where=size > ACCURACY * squares)
        explained += length * size
        before, (size,) = size, crew.net.ask("level steps", task(_step, length, product))
        if (size <= ACCURACY * squares).all():
            return explained
        product, bend = crew.net.ask(
            "level steps", task(_turn, size / np.where(before > 0, before, 1))
        )
    report_limit(IterativeSolver.ABSORBED_EFFECTS)
    return explained


def _level_sums(rows: OwnRows, columns: Columns, count: int) -> list[Floats]:
    system: System = rows.kept["system"]
    levels, is_new = system.levels, system.cross is None
    size = levels.starts[-1]
    system.residual, own = np.zeros((size, count)), np.zeros((size, 2))
    cross = sparse.csr_array((size, size))
    for run, values in columns(rows):
        system.residual += levels.indicators(run).T @ (values * run.weights[:, None])
        if is_new:
            totals, pairs = levels.tables(run)
            own, cross = own + totals, cross + pairs
    if is_new:
        system.cross, system.totals = cross + cross.T + sparse.diags_array(own[:, 0]), own
    return [levels.to_share(system.residual), levels.to_share(own if is_new else own[:, :0])]


def _first_step(rows: OwnRows, sums: Floats, totals: Floats) -> list[Floats]:
    system: System = rows.kept["system"]
    system.levels.with_totals(system.residual, sums)
    if totals.shape[1]:
        system.levels.with_totals(system.totals, totals)
    system.solution, system.direction = np.zeros((2, *system.residual.shape))
    return [system.size(), *_turn(rows, np.zeros(sums.shape[1]))]


def _turn(rows: OwnRows, kept: Floats) -> list[Floats]:
    system: System = rows.kept["system"]
    system.direction = system.inverse * system.residual + kept * system.direction
    system.product = system.cross @ system.direction
    bend = np.einsum("ij,ij->j", system.direction, system.product)
    return [system.levels.to_share(system.product), bend]


def _step(rows: OwnRows, length: Floats, products: Floats) -> list[Floats]:
    system: System = rows.kept["system"]
    system.solution += length * system.direction
    system.residual -= length * system.levels.with_totals(system.product, products)
    return [system.size()]
