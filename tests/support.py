"""Helpers shared by the tests."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("DISTREG_DATA", ROOT.parent / "shared" / "data"))
BIN = Path(sys.executable).parent


def data_file(name):
    """Return the path of a real data set, or skip the test where it is absent."""
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not in {DATA}; set DISTREG_DATA to the folder that holds it")
    return DATA / name


def launch_environment():
    """The environment for a child job. Open MPI reads these settings and MPICH ignores them."""
    return os.environ | {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }


def mpiexec(ranks, *command, timeout=200, **options):
    """Run a command on real ranks, under a time limit."""
    launcher = ["timeout", "-k", "5", str(timeout), "mpiexec", "-n", str(ranks)]
    options = {"env": launch_environment(), "cwd": ROOT} | options
    return subprocess.run(
        [*launcher, *map(str, command)], capture_output=True, text=True, **options
    )


def run_reconstructions(program_name, output_directory):
    """Run a program of tests/privacy on three ranks, and return the JSON that it writes."""
    program, output_path = ROOT / "tests/privacy" / program_name, output_directory / "output.json"
    job = mpiexec(3, sys.executable, "-m", "mpi4py", program, output_path)
    assert job.returncode == 0, job.stderr
    return json.loads(output_path.read_text())
