"""How many levels of the absorbed factors lie wholly within one cluster."""

import numpy as np

from distreg.arrays import Floats
from distreg.regression.sample.clusters import ROLE
from distreg.regression.sample.design import SITE
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.sample import Sample


def nested_levels(sample: Sample) -> int:
    own, *shared = sample.total("nested levels", _nesting, sample.model.absorbed)
    alike = ((ranks > 0) & (ranks * squares == total**2) for ranks, total, squares in shared)
    return int(own[0]) + sum(map(np.count_nonzero, alike))


def _nesting(rows: OwnRows, roles: tuple[str, ...]) -> list[Floats]:
    """Count the rank's own nested levels, and let the shared ones' clusters be compared.

    For those, each rank gives 1, a number for the cluster and its square. The sums show no spread
    only if all ranks have the same cluster.
    """
    slots, own, shared = rows.placement.groups[ROLE].slots, np.zeros(1), []
    numbers = np.where(slots >= 0, slots, -1 - rows.placement.rank)
    for role in roles:
        levels = rows.placement.groups[role]
        least, greatest = np.full(len(levels.slots), np.inf), np.full(len(levels.slots), -1.0)
        for run in rows.runs():
            used = slice(None) if run.weights.all() else run.weights > 0
            codes = (run.site if role == SITE else run.extras[role])[used].astype(np.intp)
            np.minimum.at(least, codes, run.extras[ROLE][used])
            np.maximum.at(greatest, codes, run.extras[ROLE][used])
        own += np.count_nonzero((least == greatest) & (levels.slots < 0))
        sent = (greatest >= 0) & (levels.slots >= 0)
        number, sums = numbers[greatest[sent].astype(np.intp)], np.zeros((3, levels.shared))
        squares = number**2 + (least < greatest)[sent]
        sums[:, levels.slots[sent]] = np.ones(len(number)), number, squares
        shared.append(sums)
    return [own, *shared]
