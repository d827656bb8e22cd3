"""Whole jobs on four hosts, with real TCP and files that only their own host can see."""

import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import distreg
from benchmarks.cluster import NAMES, cluster, wait_until
from tests.support import ROOT, launch_environment

FILES = ["local/*.csv", "--node-local"]
FIT = ["fit", *FILES, "--response=y"]
CURVE = ["isotonic", *FILES, "--x=x1", "--y=y"]


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("PATH", launch_environment()["PATH"])


def deal(hosts):
    """Give each host one site's file, and the login node all of them."""
    data = distreg.simulate(300, len(NAMES), 12, errors="normal")  # a federated fit clips nothing
    table = pd.DataFrame(data.X).add_prefix("x").assign(y=data.y)
    for host, (_, rows) in zip(NAMES, table.groupby(data.sites), strict=True):
        for folder in (hosts.disk(host), hosts.local):
            rows.to_csv(folder / f"{host}.csv", index=False)


def alone(hosts, *job):
    command = ["distreg", *job, "--out", "alone", "-q"]
    subprocess.run(command, cwd=hosts.folder, check=True)
    return distreg.load(hosts.folder / "alone")


@pytest.mark.parametrize("delay", [0, 20])
@pytest.mark.parametrize("method", ["global", "scdl", "scdl-all", "sadl"])
def test_a_regression_equals_that_of_one_process(tmp_path, method, delay):
    with cluster(tmp_path, delay) as hosts:
        deal(hosts)
        expected = alone(hosts, *FIT, "--method", method)
        hosts.run("distreg", *FIT, "--method", method, "--out", "spread")
        assert all(hosts.bytes_from(host) > 10_000 for host in NAMES)
    found = distreg.load(tmp_path / "spread")
    assert (found.ranks, expected.ranks) == (4, 1)
    assert (found.federated, expected.federated) == (True, False)
    for name in ("estimate", "std_error"):
        gap = getattr(found, name) - getattr(expected, name)
        assert np.abs(gap / expected.std_error).max() < 1e-6


@pytest.mark.parametrize("delay", [0, 20])
@pytest.mark.parametrize("method", ["binned", "average"])
def test_a_curve_equals_that_of_one_process(tmp_path, method, delay):
    with cluster(tmp_path, delay) as hosts:
        deal(hosts)
        expected = alone(hosts, *CURVE, "--method", method)
        hosts.run("distreg", *CURVE, "--method", method, "--out", "spread", "--no-federated")
        hosts.run("distreg", *CURVE, "--method", method, "--out", "federated")
    found, points = distreg.load(tmp_path / "spread"), np.linspace(-2, 2, 41)
    np.testing.assert_allclose(found.predict(points), expected.predict(points), atol=1e-9)
    np.testing.assert_allclose(found.interval(points), expected.interval(points), atol=1e-6)
    federated = distreg.load(tmp_path / "federated")  # whose bins may be coarser
    low, high = federated.interval(points)
    assert federated.federated
    assert ((low <= expected.predict(points)) & (expected.predict(points) <= high)).all()


def test_hosts_are_federated_unless_every_rank_opts_out(tmp_path):
    with cluster(tmp_path) as hosts:
        deal(hosts)
        path = hosts.disk("host2") / "host2.csv"
        table = pd.read_csv(path)
        table.assign(y=table.y.mask(table.index == 7, -999)).to_csv(path, index=False)
        job = hosts.start("distreg", *FIT)
        assert "federated (its ranks are on several hosts" in job.communicate(timeout=100)[1]
        assert job.returncode == 2
        summary = hosts.run("distreg", *FIT, "--no-federated")
    assert "1 gross error" in summary and "one owner: every rank set federated=False" in summary


def test_the_doctor_sees_four_hosts_and_the_delay(tmp_path):
    with cluster(tmp_path, delay=20) as hosts:
        account = hosts.run("distreg", "doctor")
    assert all(f"{host}: ranks {rank};" in account for rank, host in enumerate(NAMES))
    assert float(account.split("ok, ")[1].split()[0]) >= 40


def test_files_that_differ_between_hosts_need_node_local(tmp_path):
    with cluster(tmp_path) as hosts:
        deal(hosts)
        job = hosts.start("distreg", "fit", "local/*.csv", "--response=y")
        assert "--node-local" in job.communicate(timeout=100)[1]
        assert job.returncode == 2


@pytest.mark.parametrize("host", ["host0", "host2"])
@pytest.mark.parametrize(("loss", "seconds"), [("crash", 5), ("unplug", 45)])
def test_a_lost_host_ends_the_job_and_spares_earlier_results(tmp_path, host, loss, seconds):
    def contents():
        return {path.name: path.read_bytes() for path in (tmp_path / "alone").iterdir()}

    with cluster(tmp_path) as hosts:
        deal(hosts)
        alone(hosts, *FIT)
        before, mark = contents(), tmp_path / "mark"
        stalling = [sys.executable, ROOT / "tests/hosts/stalling.py", host, mark]
        job = hosts.start(*stalling, *FIT, "--out", "alone", "--overwrite")
        wait_until(mark.exists, 100)
        assert all(map(hosts.ranks_on, NAMES))
        time.sleep(1)  # so that nothing is left in flight to show the loss
        getattr(hosts, loss)(host)
        wait_until(lambda: not any(hosts.ranks_on(each) for each in NAMES if each != host), seconds)
        if loss == "unplug":  # mpiexec may wait until its remote shell gives up too
            hosts.crash(host)
        assert job.wait(5) != 0
    assert contents() == before
