"""The cores and memory that a rank takes to be its own."""

import math
import subprocess
import sys

import pytest

from distreg.network import Introduction, Network, machine
from distreg.network.machine import Seat, host_memory, read_cpu_quota, share
from distreg.network.tree import branches

V1 = "sys/fs/cgroup/memory/{}memory.limit_in_bytes"
V2 = "sys/fs/cgroup/{}memory.max"


@pytest.fixture(autouse=True)
def no_cpu_quota(monkeypatch):
    monkeypatch.setattr(machine, "read_cpu_quota", lambda: math.inf)


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")


@pytest.mark.parametrize(
    ("membership", "file", "unlimited"),
    [
        ("5:cpu,cpuacct:/other\n4:memory:/job/step\n0::/", V1, 2**63 - 4096),
        ("0::/job/step", V2, "max"),
        ("0::/job/step", "sys/fs/cgroup/{}memory.high", "max"),
    ],
)
def test_a_cgroups_limit_is_found_at_any_level(tmp_path, membership, file, unlimited):
    files = {"proc/self/cgroup": membership, file.format("other/"): 1}
    files |= {file.format("job/"): 123_000_000, file.format("job/step/"): unlimited}
    write_files(tmp_path, files)
    assert host_memory(tmp_path) == 123_000_000


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 2.5),
        ("0::/job", {"job/cpu.max": "max 100000"}, math.inf),
        ("2:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": 150, "cpu/cpu.cfs_period_us": 50}, 3),
        ("2:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 50}, math.inf),
    ],
)
def test_a_cgroups_cpu_quota_is_found(tmp_path, membership, limits, expected):
    write_files(tmp_path, {"proc/self/cgroup": membership})
    write_files(tmp_path / "sys/fs/cgroup", limits)
    assert read_cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(("quota", "alone", "of_two"), [(0.5, 1, 1), (6.0, 6, 3), (99.0, 8, 4)])
def test_ranks_share_the_cpu_quota(monkeypatch, quota, alone, of_two):
    monkeypatch.setattr(machine, "read_cpu_quota", lambda: quota)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    seats = [Seat("a", frozenset(range(8)))]
    assert (share(seats, 0)[0], share(seats * 2, 0)[0]) == (alone, of_two)
    assert Network(alone=True).threads <= alone


def test_a_rank_can_allocate_what_ulimit_leaves_it():
    code = (
        "import numpy as np; from distreg.network import Network; memory = Network().memory;"
        "np.empty(memory - 2**24, np.uint8); print(memory)"
    )
    command = ["bash", "-c", 'ulimit -v 2000000; "$@"', "bash", sys.executable, "-c", code]
    assert 1e9 < int(subprocess.check_output(command)) < 2.048e9


def test_ranks_share_the_cores_of_their_own_host():
    four, two = frozenset(range(4)), frozenset(range(2))
    seats = [Seat("a", four), Seat("b", four), Seat("a", two)]
    assert [share(seats, rank) for rank in range(3)] == [(3, 2), (4, 1), (1, 2)]


@pytest.mark.parametrize(("setting", "threads"), [("", 8), ("1", 1), ("2,4", 2), ("64", 8)])
def test_threads_obey_omp_num_threads(monkeypatch, setting, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    net = Network(alone=True)
    net.meet([Introduction(Seat("a", frozenset(range(8))), b"")])
    assert net.threads == threads


@pytest.mark.parametrize("size", [2, 3, 4, 5, 16, 17, 100, 1024])
def test_the_tree_holds_the_ranks_in_order_with_few_branches(size):
    def below(rank):
        children = branches(rank, size)[1]
        assert len(children) <= 1.5 * (size.bit_length() + 1)
        assert all(branches(child, size)[0] == rank for child in children)
        return [rank, *(each for child in children for each in below(child))]

    assert below(0) == list(range(size))
