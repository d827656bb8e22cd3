"""Which processes start MPI, and which launches are refused."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

import distreg
from distreg import LaunchError
from distreg.network import world
from distreg.network.launcher import PROCESS_VARIABLE, launch
from tests.support import launch_environment, mpiexec

pytestmark = pytest.mark.slow

SLURM_STEP = {"SLURM_STEP_NUM_TASKS": "2", "PMI_SIZE": "2", "PMI_RANK": "0", "PMI_FD": "99"}
HYDRA = {"MPI_LOCALNRANKS": "1", "PMI_RANK": "0", "PMI_FD": "9"}
PORT = {"MPI_LOCALNRANKS": "1", "PMI_ID": "0", "PMI_PORT": "set"}
MODULE_VARIABLES = ["MPI_HOME", "MPI_ROOT", "MPT_VERSION", "MV2_ENABLE_AFFINITY", "PMIX_MCA_gds"]

SUBPROCESSES = """
import subprocess, sys
from mpi4py import MPI
if MPI.COMM_WORLD.rank == 1:
    for line in ("report result", "isotonic a.csv --x x --y y"):
        print("status", subprocess.call(f"{sys.executable} -m distreg {line}; exit $?", shell=True))
MPI.COMM_WORLD.Barrier()
"""
COMMANDS = """
import sys
from distreg.cli import distreg
from distreg.cli.failure import guarded
for command in ("--version", "--help", "isotonic a.csv --x x --y y --out o", "report o",
                "predict o --at 1"):
    assert guarded(lambda: distreg.main(command.split(), standalone_mode=False)) == 0, command
assert "mpi4py.MPI" not in sys.modules
"""
# As slurmstepd does, this makes a shell with job control the leader of a session.
SHELL = 'export SLURM_TASK_PID=$$; set -m; "$@" & wait $!'
WORKERS = """
import sys
from joblib import Parallel, delayed
from distreg.network import Network

def work():
    with Network() as net:
        return float(net.sum("test", 1)), "mpi4py.MPI" in sys.modules

from mpi4py import MPI
print(Parallel(2)(delayed(work)() for _ in range(2)))
"""


@pytest.fixture
def environment(monkeypatch):
    def set_to(variables):
        for name in list(os.environ):
            if PROCESS_VARIABLE.fullmatch(name) or name.startswith(
                ("MPI_", "PMI", "SLURM", "OMPI")
            ):
                monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_to


@pytest.mark.parametrize(
    ("variables", "processes"),
    [
        ({}, None),
        ({"SLURM_NTASKS": "8"}, None),
        ({"SLURM_STEP_NUM_TASKS": "1"}, None),
        ({"SLURM_STEP_NUM_TASKS": "3"}, 3),
        (HYDRA | {"PMI_SIZE": "1", "SLURM_STEP_NUM_TASKS": "2"}, None),
        (HYDRA | {"PMI_SIZE": "4", "SLURM_PTY_PORT": "1"}, 4),
        ({"OMPI_COMM_WORLD_SIZE": "1", "PMIX_RANK": "0"}, None),
        (SLURM_STEP | {"OMPI_COMM_WORLD_SIZE": "4", "SLURM_PTY_PORT": "1"}, 4),
        (SLURM_STEP | {"SLURM_PTY_PORT": "1", "SLURM_TASK_PID": str(os.getpgrp())}, 2),
        (PORT, 1),
        (PORT | {"PMI_ID": "2"}, 3),
        ({"PALS_RANKID": "0"}, 1),
        ({"PMIX_RANK": "0"}, 1),
        *(({name: "0"}, 1) for name in ("MV2_COMM_WORLD_RANK", "ALPS_APP_PE", "MP_CHILD")),
        ({"MPI_LAUNCH": "1"}, 1),
        (dict.fromkeys(MODULE_VARIABLES, "1"), None),
    ],
)
def test_the_least_number_of_processes_in_a_launch(environment, variables, processes):
    environment(variables)
    assert (launch() and launch().processes) == processes


def test_commands_typed_in_a_slurm_shell_start_no_mpi(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n" + "".join(f"{n},{n + n % 3}\n" for n in range(40)))
    job = subprocess.run(
        ["bash", "-c", SHELL, "bash", sys.executable, "-c", COMMANDS],
        env=launch_environment() | SLURM_STEP | {"SLURM_PTY_PORT": "1"},
        cwd=tmp_path,
        start_new_session=True,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert job.returncode == 0, job.stderr
    assert distreg.load(tmp_path / "o").ranks == 1


def test_joblib_workers_of_one_rank_run_alone():
    job = mpiexec(1, sys.executable, "-c", WORKERS, timeout=60)
    assert job.stdout.strip() == "[(1.0, False), (1.0, False)]", job.stderr


def test_joblib_workers_of_several_ranks_are_refused():
    job = mpiexec(2, sys.executable, "-c", WORKERS, timeout=60)
    assert job.returncode != 0 and "worker process of one of 2 ranks" in job.stderr


@pytest.mark.parametrize(
    ("variables", "library"),
    [
        (PORT, "Open MPI 5.0.1"),
        (PORT | {"MPI_LOCALNRANKS": "2"}, "MPICH 5.0.2"),
        (PORT | {"PMI_ID": "1"}, "MPICH 5.0.2"),
    ],
)
def test_a_port_launch_that_formed_no_world_is_refused(
    environment, monkeypatch, variables, library
):
    assert world.mpi().COMM_WORLD.size == 1  # started before the launcher's signs are put in
    environment(variables)
    monkeypatch.setattr(world, "library", lambda: library)
    with pytest.raises(LaunchError, match=rf"does not match the MPI library \({library}\)"):
        world.world()


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_mistyped_library_is_refused(tmp_path, ranks):
    mistyped = {"MPI4PY_LIBMPI": str(tmp_path / "libmpi.s0")}
    job = mpiexec(
        ranks, "distreg", "simulate", "--out", tmp_path, env=launch_environment() | mistyped
    )
    assert job.returncode == 1
    assert "MPI4PY_LIBMPI is" in job.stderr and "libmpi.s0" in job.stderr
    assert "Traceback" not in job.stderr


def test_a_subprocess_of_a_rank_writes_a_report_but_does_not_fit(tmp_path):
    distreg.isotonic(range(50), range(50)).save(tmp_path / "result")
    job = mpiexec(2, sys.executable, "-c", SUBPROCESSES, cwd=tmp_path, timeout=100)
    assert re.findall(r"status (\d+)", job.stdout) == ["0", "1"], job.stderr
    assert (tmp_path / "result" / "report.html").exists()
    assert "subprocess or worker process of one of 2 ranks" in job.stderr


def test_uninitialized_mpi_is_not_called(environment, monkeypatch):
    monkeypatch.setattr(world, "mpi", lambda: SimpleNamespace(Is_initialized=lambda: False))
    environment({"MPI_LAUNCH": "1"})
    assert world.world() is None
    environment(SLURM_STEP)
    with pytest.raises(LaunchError, match="one of 2 ranks, but MPI is not initialized"):
        world.world()
