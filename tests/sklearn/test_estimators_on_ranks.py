import sys

import pytest

from tests.support import mpiexec

pytestmark = pytest.mark.slow

PROGRAM = """
import numpy as np, pandas as pd, pytest
from mpi4py import MPI
import distreg
from distreg.sklearn import DebiasedHuberRegressor, MonotoneRegressor

rank = MPI.COMM_WORLD.rank
data = distreg.simulate(sites=2, columns=4, nonzero=2)
X = pd.DataFrame(data.X, columns=list("abcd"))
X = X.iloc[:, ::-1] if rank == 1 else X
mine = data.sites == rank  # rank 2 has no rows
for model in DebiasedHuberRegressor(), MonotoneRegressor(feature=X.columns.get_loc("a")):
    spread = model.fit(X[mine], data.y[mine]).predict(X)
    alone = model.fit(X, data.y, sites=data.sites, comm=MPI.COMM_SELF).predict(X)
    np.testing.assert_allclose(spread, alone, atol=1e-6)
    with pytest.raises(distreg.InputError, match="NaN"):
        model.fit(X * (np.nan if rank == 1 else 1), data.y)
"""


def test_ranks_fit_together_and_fail_together():
    job = mpiexec(3, sys.executable, "-m", "mpi4py", "-c", PROGRAM)
    assert job.returncode == 0, job.stderr
