"""launch/slurm.sh under a real Slurm with at least two cores. Run by `make test-slurm`."""

import json
import re
import subprocess
from datetime import datetime

import numpy as np
import pytest

import distreg
from tests.launch.support import AWKWARD, ECHO, LAUNCH, ONE_RANK_DIES, run, with_program

pytestmark = pytest.mark.slurm


def sbatch(options, arguments, folder, environment):
    """Run the script to its end; return its status, its log and the seconds that it ran."""
    command = ["sbatch", "--wait", "--parsable", *options, LAUNCH / "slurm.sh", *arguments]
    job = run(*command, folder=folder, environment=environment)
    number = job.stdout.strip()
    assert number.isdigit(), job.stderr
    record = run("scontrol", "show", "job", number, folder=folder, environment=environment).stdout
    start, end = map(datetime.fromisoformat, re.findall(r"(?:Start|End)Time=(\S+)", record))
    return job.returncode, (folder / f"distreg-{number}.log").read_text(), (end - start).seconds


@pytest.fixture
def site_files(tmp_path):
    made = run("distreg", "simulate", "--sites", 4, "--out", "my sites", folder=tmp_path)
    assert made.returncode == 0, made.stderr
    return sorted((tmp_path / "my sites").glob("site-*.csv"))


@pytest.mark.parametrize(("ranks", "threads"), [(2, 1), (1, 2)])
def test_ranks_get_their_own_cores_and_threads(slurm, tmp_path, ranks, threads):
    options = [f"--ntasks={ranks}", f"--cpus-per-task={threads}"]
    status, log, _ = sbatch(options, ["doctor"], tmp_path, slurm | {"OPENBLAS_NUM_THREADS": "1"})
    assert status == 0, log
    assert f"ranks        {ranks}\n" in log
    assert f"; threads {threads}\n" in log
    assert "warning" not in log


def test_arguments_arrive_intact(slurm, tmp_path):
    environment = with_program("distreg", ECHO, tmp_path, slurm)
    _, log, _ = sbatch(["--ntasks=2"], AWKWARD, tmp_path, environment)
    assert json.loads(log) == [{"arguments": AWKWARD, "threads": ["1"] * 3}] * 2


def test_fit_equals_that_of_one_process(slurm, tmp_path, site_files):
    fit = ["fit", *site_files, "--response", "y", "--out"]
    status, log, _ = sbatch(["--ntasks=4", "--overcommit"], [*fit, "my fit"], tmp_path, slurm)
    assert status == 0, log
    run("distreg", *fit, "alone", folder=tmp_path).check_returncode()
    spread, alone = distreg.load(tmp_path / "my fit"), distreg.load(tmp_path / "alone")
    assert (spread.ranks, alone.ranks) == (4, 1)
    np.testing.assert_allclose(spread.estimate, alone.estimate, atol=1e-6)


def test_ranks_with_their_own_files_have_one_owner(slurm, tmp_path, site_files):
    for rank, path in enumerate(site_files[:2]):
        path.rename(tmp_path / f"rank-{rank}.csv")
    fit = ["fit", "rank-{rank}.csv", "--response", "y", "--out", "out", "--record", "record"]
    status, log, _ = sbatch(["--ntasks=2"], fit, tmp_path, slurm)
    assert status == 0 and "The job had one owner: its ranks have one user" in log, log
    assert "True" not in (tmp_path / "record" / "exchanges-1.csv").read_text()  # nothing is masked


def test_bad_file_gives_status_2_and_one_message(slurm, tmp_path, site_files):
    header, first, *rest = site_files[-1].read_text().splitlines()
    site_files[-1].write_text("\n".join([header, "oops" + first[first.index(",") :], *rest]))
    fit = ["fit", *site_files, "--response", "y", "--out", "results"]
    status, log, _ = sbatch(["--ntasks=2"], fit, tmp_path, slurm)
    assert (status, log.count("oops")) == (2, 1), log
    assert not (tmp_path / "results").exists()


def test_killed_rank_ends_the_job(slurm, tmp_path):
    environment = with_program("distreg", ONE_RANK_DIES, tmp_path, slurm)
    status, log, seconds = sbatch(["--ntasks=2"], ["fit"], tmp_path, environment)
    assert status > 128, log
    assert "task 1: Killed" in log
    assert seconds <= 10


def test_plugin_that_does_not_match_is_refused(slurm, tmp_path):
    environment = slurm | {"SLURM_MPI_TYPE": "none"}
    status, log, _ = sbatch(["--ntasks=2"], ["doctor"], tmp_path, environment)
    assert status != 0
    assert "does not match the MPI library" in log


@pytest.mark.parametrize(
    ("typed", "ranks"),
    [("distreg", 1), ("srun --overlap -n2 distreg", 2), ("mpiexec -launcher fork -n 2 distreg", 2)],
)
def test_commands_typed_in_an_interactive_step(slurm, tmp_path, site_files, typed, ranks):
    keys = f"{typed} fit 'my sites/site-*.csv' --response y --out out -q; exit\n"
    shell = "srun --mpi=pmi2 -n2 --pty bash --norc"
    subprocess.run(
        ["timeout", "60", "script", "--quiet", "--command", shell, "log"],  # gives it a terminal
        input=keys.encode(),
        cwd=tmp_path,
        env=slurm | {"SLURM_MPI_TYPE": "pmi2"},
    )
    assert (tmp_path / "out").exists(), (tmp_path / "log").read_text()
    assert distreg.load(tmp_path / "out").ranks == ranks
