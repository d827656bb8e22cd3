"""The local script under a real mpiexec, and the PBS script under a stand-in for qsub."""

import json
import os

import pytest

from tests.launch.support import AWKWARD, ECHO, LAUNCH, ONE_RANK_DIES, run, with_program

QSUB = """
import json, os, pathlib, subprocess, sys
job = sys.stdin.read()
here = pathlib.Path.cwd()
(here / "submitted.json").write_text(json.dumps({"options": sys.argv[1:], "job": job}))
(here / "nodes").write_text("localhost\\n" * 2)
os.environ |= {"PBS_O_WORKDIR": str(here), "PBS_NODEFILE": str(here / "nodes")}
sys.exit(subprocess.run(["bash", "-c", job], cwd="/").returncode)
"""


def test_local_script_keeps_arguments_and_shares_the_cores(tmp_path):
    code = ECHO + "os.write(2, os.environb[b'VECLIB_MAXIMUM_THREADS'] + b' ')"
    environment = with_program("distreg", code, tmp_path) | {"OPENBLAS_NUM_THREADS": "64"}
    job = run(LAUNCH / "local.sh", 3, *AWKWARD, folder=tmp_path, environment=environment)
    threads = str(max(1, os.cpu_count() // 3))
    assert job.stderr.split() == [threads] * 3
    assert json.loads(job.stdout) == [{"arguments": AWKWARD, "threads": [threads] * 3}] * 3


def test_local_script_ends_when_a_rank_is_killed(tmp_path):
    environment = with_program("distreg", ONE_RANK_DIES, tmp_path)
    job = run(LAUNCH / "local.sh", 2, "fit", folder=tmp_path, environment=environment)
    assert job.returncode in (9, 128 + 9), job.stderr


def test_pbs_script_submits_a_job_that_keeps_arguments(tmp_path):
    environment = with_program("distreg", ECHO, tmp_path, with_program("qsub", QSUB, tmp_path))
    command = [LAUNCH / "pbs.sh", 2, "-N", "my job", "--", *AWKWARD]
    job = run(*command, folder=tmp_path, environment=environment | {"DISTREG_THREADS": "3"})
    assert json.loads(job.stdout) == [{"arguments": AWKWARD, "threads": ["3"] * 3}] * 2
    submitted = json.loads((tmp_path / "submitted.json").read_text())
    assert submitted["options"] == ["-N", "my job"]
    assert "\n#PBS -l select=2:ncpus=3:mpiprocs=1:ompthreads=3\n" in submitted["job"]


PALS = """
import sys
if sys.argv[1:] in (["--help"], ["--version"]):
    sys.exit(print("mpiexec version 1.2.12\\n  --cpu-bind  CPU binding for application"))
sys.exit("unrecognized option" if "--bind-to" in sys.argv else print(*sys.argv[1:]))
"""


@pytest.mark.parametrize("command", [["local.sh", 2], ["pbs.sh", 2, "--"]])
def test_scripts_use_the_binding_option_of_cray_pals(tmp_path, command):
    environment = with_program("mpiexec", PALS, tmp_path, with_program("qsub", QSUB, tmp_path))
    job = run(LAUNCH / command[0], *command[1:], "doctor", folder=tmp_path, environment=environment)
    assert job.returncode == 0, job.stderr
    assert " --cpu-bind none " in job.stdout


@pytest.mark.parametrize(
    "command", ["local.sh", "local.sh fit x", "local.sh 0 fit", "pbs.sh 2 fit", "slurm.sh"]
)
def test_wrong_use_prints_the_usage(tmp_path, command):
    script, *arguments = command.split()
    job = run(LAUNCH / script, *arguments, folder=tmp_path)
    assert (job.returncode, job.stderr[:6]) == (2, "usage:")
