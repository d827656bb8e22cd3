"""Ranks whose BLAS rounds differently, as in a partition of old and new nodes."""

import sys

import pytest

from tests.support import mpiexec

pytestmark = pytest.mark.slow

PROGRAM = """
import numpy as np
from mpi4py import MPI
import distreg

world = MPI.COMM_WORLD
for seed in range(20):
    # Each third column is the total of two others, so rounding decides which one a lasso takes.
    rng = np.random.default_rng(seed)
    X = np.round(100 * (rng.normal(size=(300, 100)) + 1.5 * rng.normal(size=(300, 1))))
    X[:, 2:30:3] = X[:, 0:30:3] + X[:, 1:30:3]
    slopes = np.zeros(100)
    slopes[0:30:3], slopes[1:30:3] = rng.integers(-3, 4, (2, 10)) / 256
    y = (X * slopes).sum(axis=1) + rng.standard_t(3, 300)
    fit = distreg.fit(X[world.rank :: 2], y[world.rank :: 2])
    first, second = world.allgather([fit.lasso, fit.estimate, fit.std_error])
    assert fit.converged and np.array_equal(first, second, equal_nan=True)
"""


def test_ranks_on_unlike_processors_give_one_answer():
    python = [sys.executable, "-W", "ignore", "-m", "mpi4py", "-c", PROGRAM]
    older = ["env", "OPENBLAS_CORETYPE=Sandybridge"]
    job = mpiexec(1, *python, ":", "-n", 1, *older, *python, timeout=100)
    assert job.returncode == 0, job.stderr
