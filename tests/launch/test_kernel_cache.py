"""Compiled kernels, when the cache is empty, raced for, stale, full or damaged."""

import sys

import numba
import numpy as np
import pytest

from distreg.solvers.compiled import _kind
from tests.support import launch_environment, mpiexec

pytestmark = pytest.mark.slow

PROGRAM = """
import logging, os, resource, sys
import numpy as np
from distreg.network import Network
from distreg.solvers.compiled import kernel

@kernel
def corner(matrix):
    return matrix[0, 1] + {release}

logging.basicConfig(level=logging.INFO)
with Network() as net:
    net.greet()
    if "full" in sys.argv:  # the index fits, and the code does not
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    orders = sys.argv[1]
    matrix = np.array([[1.0, 2.0], [3.0, 4.0]], order=orders[net.rank % len(orders)])
    assert corner(matrix) == 2 + {release}
"""


@pytest.fixture
def compilers(tmp_path):
    """Return a function that runs a checked kernel, and counts the ranks that compiled it."""

    def run(*arguments, ranks=1, release=0):
        program, text = tmp_path / "program.py", PROGRAM.format(release=release)
        if not program.exists() or program.read_text() != text:
            program.write_text(text)
        environment = launch_environment() | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        job = mpiexec(ranks, sys.executable, program, *arguments, env=environment)
        assert job.returncode == 0, job.stderr
        return job.stderr.count("compiling for this machine")

    return run


def test_ranks_that_race_for_an_empty_cache_fill_it_rightly(compilers):
    assert compilers("CF", ranks=3) >= 2
    assert compilers("FC", ranks=2) == 0


def test_a_failed_write_after_an_upgrade_costs_only_time(compilers, tmp_path):
    assert compilers("C") == 1
    assert compilers("F", "full", release=1) == 1
    assert len(list(tmp_path.rglob("*.nbi"))) > len(list(tmp_path.rglob("*.nbc")))
    assert compilers("F", release=1) == 1


def test_a_damaged_cache_mends_itself(compilers, tmp_path):
    compilers("C")
    for file in tmp_path.rglob("*.nb[ci]"):
        file.write_bytes(file.read_bytes()[:100])
    assert [compilers("C") for _ in range(3)][::2] == [1, 0]


def test_arguments_of_one_kind_have_one_numba_type():
    square = np.zeros((4, 4))
    frozen, unaligned = square.copy(), np.zeros(33, np.uint8)[1:].view(float)
    frozen.flags.writeable = False
    values = [square, square.T, square[::2], square[0], square[:, 0], square[:1], square.T[:, :1]]
    values += [frozen, unaligned, square.astype("f4"), 1, 1.0, True, np.int32(1), None, (1, 2)]
    values += [(1, 2.0), np.float32(1), np.array(1.0)]
    types = {}
    for value in values:
        assert types.setdefault(_kind(value), numba.typeof(value)) == numba.typeof(value)
