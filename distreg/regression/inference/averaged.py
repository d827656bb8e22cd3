"""The sandwich by clusters of an average of the sites' own fits.

Each site corrects its part of a cluster for the leverage that it has in that site's fit. The parts
of a cluster that crosses sites are then added, before they are squared.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.regression.inference.clustered import Aim
from distreg.regression.inference.leverage import Pieces
from distreg.regression.inference.wanted import Wanted
from distreg.regression.sample.clusters import ROLE
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.stages.debias import Debiased
from distreg.solvers.row_matrix import RowMatrix


class SitePieces(NamedTuple):
    """In the data's units."""

    clusters: Indices  # the codes of those that the site has
    pieces: Pieces
    influence: Floats

    @classmethod
    def of(cls, debiased: Debiased, combinations: RowMatrix, wanted: Wanted) -> "SitePieces":
        rows, aim = own_rows(debiased), Aim.of(debiased, combinations, wanted)
        clusters = clusters_in(rows)
        places, sums = np.full(clusters[-1] + 1, -1), np.zeros((len(clusters), aim.tally.width))
        places[clusters] = np.arange(len(clusters))
        influence = aim.tally.add(rows, places, sums)
        units = aim.units(aim.tally.means(sums).reduce())
        scores, *variances = aim.tally.pieces(sums)
        pieces = Pieces(scores * units, *(each * units**2 / rows.units.size for each in variances))
        return cls(clusters, pieces, influence)


@dataclass(frozen=True)
class AcrossSites:
    """A tally of the `SitePieces` that a rank has left in `kept["pieces"]`."""

    units: Floats  # about a row's influence on each target
    wanted: Wanted

    @property
    def width(self) -> int:
        return len(Pieces._fields) * len(self.units)

    def add(self, rows: OwnRows, places: Indices, sums: Floats) -> Floats:
        units = np.append(self.units, np.tile(self.units**2 / rows.units.size, 3))
        total = np.zeros((3, len(self.wanted.fragile)))
        for clusters, pieces, influence in rows.kept["pieces"]:
            chosen = places[clusters] >= 0
            sums[places[clusters[chosen]]] += np.hstack([each[chosen] for each in pieces]) / units
            total += influence * chosen[0]  # once, in the pass that has the site's first cluster
        return total

    def reduce(self, sums: Floats) -> list[Floats]:
        pieces = Pieces(*np.split(sums, len(Pieces._fields), axis=1))
        return pieces.reduce(self.wanted.place(self.wanted.joint))


def own_rows(debiased: Debiased) -> OwnRows:
    return debiased.sample.crew.own_rows(debiased.sample.view)


def clusters_in(rows: OwnRows) -> Indices:
    codes = [run.extras[ROLE][run.weights > 0] for run in rows.runs()]
    return np.unique(np.concatenate(codes)).astype(np.intp)
