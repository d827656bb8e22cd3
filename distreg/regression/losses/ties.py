"""A response that has one value in nearly every row, such as rare events or claims.

The tuning-free rule has no root for it. Tau would fall to zero, and the fit would be that one
value, with intervals of no width.
"""

import numpy as np

from distreg.arrays import Floats
from distreg.regression.losses.huber import usual_clipping
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.sample import Sample

ROUNDING = 1e-9  # keeps a share that equals its limit from passing by rounding error
BITS_OF_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)


def is_mostly_tied(sample: Sample) -> bool:
    """Whether the rows with another value are too few to tell outliers from the signal."""
    few = 2 * usual_clipping(sample)
    if sample.moments.kurtosis[0] < 1 / few - 3:  # the least that such ties give
        return False
    return 1 - majority(sample)[1] < few - ROUNDING


def majority(sample: Sample) -> tuple[float, float]:
    """Return the response that most rows have, if there is one, and its share of the weight.

    Such a value wins a vote on each of its bits, so it is found from sums alone.
    """
    (votes,) = sample.total("votes on the commonest response", _votes)
    value = float(np.packbits(votes > 0.5).view(np.float64)[0])
    return value, float(sample.total("ties", _share_of, value)[0])


def _votes(rows: OwnRows) -> list[Floats]:
    votes = np.zeros((8, 8))
    for batch in rows.batches():
        for place, byte in enumerate((batch.response + 0.0).view(np.uint8).reshape(-1, 8).T):
            votes[place] += np.bincount(byte, batch.weights, 256) @ BITS_OF_BYTES
    return [votes.ravel()]


def _share_of(rows: OwnRows, value: float) -> list[float]:
    return [sum(float(batch.weights @ (batch.response == value)) for batch in rows.batches())]
