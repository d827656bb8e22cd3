import os
import re
import socket

from click.testing import CliRunner

from distreg import LaunchError
from distreg.cli.doctor import Rank, _account, doctor
from distreg.network import Network
from tests.support import launch_environment, mpiexec


def test_reports_library_ranks_hosts_and_threads():
    job = mpiexec(3, "distreg", "doctor")
    assert job.returncode == 0, job.stderr
    assert re.search(r"^MPI +(MPICH|Open MPI) \d", job.stdout, re.MULTILINE)
    assert re.findall(r"^ranks +(\d+)", job.stdout, re.MULTILINE) == ["3"]
    assert f"{socket.gethostname()}: ranks 0-2; cores " in job.stdout
    assert "collective   ok" in job.stdout
    assert ("more ranks than cores" in job.stdout) == (os.cpu_count() < 3)


def test_refuses_ranks_that_found_no_library(tmp_path):
    missing = {"MPI4PY_LIBMPI": str(tmp_path)}
    job = mpiexec(2, "distreg", "doctor", env=launch_environment() | missing)
    assert job.returncode == 1
    assert "no MPI library was found" in job.stderr


def test_a_wrong_sum_fails(monkeypatch):
    monkeypatch.setattr(Network, "sum", lambda self, name, values: values + 1)
    assert isinstance(CliRunner().invoke(doctor).exception, LaunchError)


def test_names_ranks_that_differ():
    usual = Rank("a", frozenset({0, 1, 2, 5}), 2, "distreg 2", "/cache")
    odd = Rank("b", frozenset({4}), 1, "distreg 1", None)
    account = _account([usual, odd, usual], 1e-3)
    assert "a: ranks 0,2; cores 0-2,5; threads 2" in account
    assert "Ranks 1 run other software: distreg 1." in account
    assert "NUMBA_CACHE_DIR" in account
