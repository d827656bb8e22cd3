"""Runs the tests in tests/mpi on real ranks."""

import re
import sys

import pytest

from tests.support import ROOT, mpiexec

FILES = sorted(path.name for path in (ROOT / "tests" / "mpi").glob("test_*.py"))


@pytest.mark.parametrize(
    ("ranks", "name"), [(2, ""), *(pytest.param(9, name, marks=pytest.mark.slow) for name in FILES)]
)
def test_collective_suite(ranks, name):
    # Without both `-m mpi4py` and `-x`, one failing rank would leave the others waiting.
    pytest_on_ranks = [sys.executable, "-m", "mpi4py", "-m", "pytest", "-x", "-q", "--with-mpi"]
    job = mpiexec(ranks, *pytest_on_ranks, "-p", "no:cacheprovider", f"tests/mpi/{name}")
    assert job.returncode == 0, job.stdout + job.stderr
    assert len(re.findall(r"\d+ passed", job.stdout)) == ranks
