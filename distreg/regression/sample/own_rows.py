"""One rank's rows in standard units, as a pass over them sees them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from distreg.arrays import Codes, Floats, Indices
from distreg.data.groups import Groups
from distreg.disclosure.policy import UNRESTRICTED, DisclosurePolicy
from distreg.regression.sample.runs import Run, Runs
from distreg.regression.sample.units import Units
from distreg.solvers.matrix import Matrix, matrix_of
from distreg.solvers.matrix.tiles import Tile, dense_pieces


@dataclass(frozen=True)
class Batch:
    """As many rows as stay in the cache."""

    matrix: Matrix
    y: Floats
    weights: Floats  # sum to 1 over all sites
    site: Codes
    extras: Mapping[str, np.ndarray]

    @property
    def response(self) -> Floats:
        """y, with no absorbed effects taken out."""
        return self.extras.get("response", self.y)

    def eta(self, coef: Floats) -> Floats:
        """The linear predictor."""
        eta = self.matrix.times(coef)
        if "offset" in self.extras:
            eta += self.extras["offset"]
        return eta


RowWeights = Callable[[Batch], Floats]


@dataclass(frozen=True)
class Placement:
    """Where a rank's rows stand among all. Its own sites are numbered by their codes."""

    rank: int = 0
    sites: Codes = field(default_factory=lambda: np.zeros(1, np.int32))  # each one's place in all
    first_rows: Mapping[int, int] = field(default_factory=dict)  # in the order of all sites' rows
    groups: Mapping[str, Groups] = field(default_factory=dict)  # clusters and absorbed factors
    policy: DisclosurePolicy = UNRESTRICTED


@dataclass
class OwnRows:
    runs: Runs
    placement: Placement
    units: Units = field(init=False)  # known once the moments are
    kept: dict[str, Any] = field(default_factory=dict)  # what one exchange leaves for a later one
    as_given: Runs | None = None  # the same runs, if `runs` has effects taken out

    def with_runs(self, runs: Runs) -> "OwnRows":
        effects = {name: self.kept[name] for name in ("effects",) if name in self.kept}
        return OwnRows(runs, self.placement, effects)

    def set_units(self, units: Units) -> None:
        self.units = units
        vars(self).pop("_only_batch", None)

    def batch(self, run: Run) -> Batch:
        units, stop = self.units, run.start + len(run)
        matrix = matrix_of(
            run.x, run.start, stop, units.moments.mean[1:], units.unit * units.active
        )
        weights = run.weights / units.moments.weight
        return Batch(matrix, run.y - units.origin, weights, run.site, run.extras)

    def iterate_short_runs(self) -> Iterator[Run]:
        """Iterate over the runs, cut to the length of a batch."""
        return (short for run in self.runs() for short in run.cut())

    def batches(self) -> Iterator[Batch]:
        return self._cut() if self._only_batch is None else iter(self._only_batch)

    def tiles(self, columns: Indices | None, weigh: RowWeights | None) -> Iterator[Floats]:
        """Pass over the rows, each scaled by the root of its weight."""
        for tile in self.lean_tiles(columns, weigh):
            yield from dense_pieces(tile)

    def lean_tiles(
        self, columns: Indices | None, weigh: RowWeights | None, kind: type = float
    ) -> Iterator[Tile]:
        """Do the same in the form that suits the storage: see `solvers.matrix.tiles`."""
        for batch in self.batches():
            weights = batch.weights if weigh is None else batch.weights * weigh(batch)
            yield batch.matrix.lean_tile(np.sqrt(weights), columns, kind)

    def _cut(self) -> Iterator[Batch]:
        return map(self.batch, self.iterate_short_runs())

    @cached_property
    def _only_batch(self) -> list[Batch] | None:
        """On few rows, making the batch anew would be much of each pass."""
        first = list(islice(self._cut(), 2))
        return first if len(first) < 2 else None
