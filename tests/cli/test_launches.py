"""Whole jobs on real ranks: what they print, and how they end."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import distreg
from tests.support import data_file, launch_environment, mpiexec

pytestmark = pytest.mark.slow

FAULTY = Path(__file__).with_name("faulty.py")
LIMIT = 10  # seconds from a fault to the end of the job


@pytest.fixture
def job(tmp_path):
    """The arguments of a job that would replace an earlier result, which must stay as it is."""

    def contents():
        return {path.name: path.read_bytes() for path in out.iterdir()}

    for site in range(3):
        (tmp_path / f"s{site}.csv").write_text(
            "x,y\n" + "".join(f"{n},{n % 4}\n" for n in range(30))
        )
    distreg.isotonic([1, 2, 3], [1, 3, 2]).save(out := tmp_path / "out")
    before = contents()
    yield ["isotonic", tmp_path / "s*.csv", "--x=x", "--y=y", "--out", out, "--overwrite", "-q"]
    assert contents() == before


def test_a_bad_file_on_one_rank(job, tmp_path):
    (tmp_path / "s2.csv").write_text("x,y\n1,2\n3,four\n")
    ended = mpiexec(3, "distreg", *job, timeout=60)
    assert (ended.returncode, ended.stdout) == (2, "")
    assert ended.stderr.count("Error") == 1 and "Traceback" not in ended.stderr
    assert "s2.csv, row 3 (site 's2'), column 'y' holds" in ended.stderr


def test_a_mistyped_option_is_reported_once(job):
    ended = mpiexec(3, "distreg", *job, "--levle=0.9", timeout=60)
    assert (ended.returncode, ended.stderr.count("Error")) == (2, 1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("exception", "ZeroDivisionError: put in"),
        ("exception in step", "rank 1 failed with ZeroDivisionError"),
        ("full disk", "Cannot write to"),
        ("kill", None),
        ("SIGTERM while saving", None),
    ],
)
def test_a_fault_ends_the_job(job, tmp_path, fault, message):
    ended = mpiexec(3, sys.executable, FAULTY, fault, tmp_path / "mark", *job, timeout=60)
    assert time.time() - (tmp_path / "mark").stat().st_mtime < LIMIT
    assert ended.returncode not in (0, 2)
    assert "Traceback" not in ended.stderr
    assert message is None or ended.stderr.count(message) == 1


def test_sigterm_to_the_launcher(job, tmp_path):
    command = ["mpiexec", "-n", "3", sys.executable, FAULTY, "wait", tmp_path / "mark", *job]
    with subprocess.Popen(command, env=launch_environment()) as launcher:
        while not (tmp_path / "mark").exists():
            assert launcher.poll() is None
            time.sleep(0.05)
        launcher.terminate()
        assert launcher.wait(LIMIT) != 0


def test_nine_ranks_print_once_and_fit_as_one_does(tmp_path):
    import pandas as pd

    crime, response = data_file("crime.csv"), "ViolentCrimesPerPop"
    options = ["--site-column=division", "--response", response, "--method=scdl", "--out", tmp_path]
    ended = mpiexec(9, "distreg", "fit", crime, *options)
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.count("Saved in") == ended.stderr.count("read 1,993 rows") == 1
    frame = pd.read_csv(crime)
    y, sites = frame.pop(response), frame.pop("division")
    alone, saved = distreg.fit(frame, y, sites, "scdl"), distreg.load(tmp_path)
    assert np.abs((saved.estimate - alone.estimate) / alone.std_error).max() < 1e-4
