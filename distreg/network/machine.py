"""The cores and the memory that a rank really has."""

import math
import os
import socket
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import ThreadpoolController

from distreg.errors import LaunchError

if os.name != "posix":
    raise LaunchError("distreg runs on Linux and macOS. On Windows, use WSL.")


class Seat(NamedTuple):
    host: str
    cores: frozenset[int]


def seat() -> Seat:
    """Return this process's host and the cores that it may run on."""
    cores = (
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    )
    return Seat(socket.gethostname(), frozenset(cores))


def share(seats: Sequence[Seat], rank: int) -> tuple[int, int]:
    """Return this rank's thread count, and the number of ranks on its host.

    It gets its fraction of every core that it may run on, at most its fraction of the cgroup's CPU
    quota, and at least one thread.
    """
    here = [other.cores for other in seats if other.host == seats[rank].host]
    users = Counter(core for cores in here for core in cores)
    core_count = min(
        sum(1 / users[core] for core in seats[rank].cores), read_cpu_quota() / len(here)
    )
    return max(1, int(core_count + 1e-9)), len(here)


def threads_allowed() -> int:
    """Return the limit from the cgroup's CPU quota and the outermost level of OMP_NUM_THREADS."""
    first = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    requested = (int(first) if first.isdecimal() else 0) or sys.maxsize
    return max(1, int(min(requested, read_cpu_quota())))


@cache
def read_cpu_quota(root: Path = Path("/")) -> float:
    """Return the number of cores that the cgroup's CPU bandwidth limit allows, or infinity."""
    quotas = [math.inf]
    for directory in _list_cgroup_directories("cpu", root):
        limit = _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(limit) == 2:  # an unlimited quota, "max" or -1, leaves only the period
            quotas.append(limit[0] / limit[1])
    return min(quotas)


def host_memory(root: Path = Path("/")) -> int:
    """Return the host's bytes of memory, or less under a scheduler's or container's cgroup."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for directory in _list_cgroup_directories("memory", root):
        limits += _read_integers(directory, "memory.max", "memory.high", "memory.limit_in_bytes")
    return min(limits)


def _list_cgroup_directories(controller: str, root: Path) -> Iterator[Path]:
    """Yield this process's cgroup and its ancestors, in version 2 and in version 1."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            yield from (mount / level for level in (group, *group.parents))


def _read_integers(directory: Path, *names: str) -> list[int]:
    """Return the nonnegative integers in those of the files `names` that exist."""
    paths = [directory / name for name in names if (directory / name).exists()]
    return [int(word) for path in paths for word in path.read_text().split() if word.isdigit()]


def process_memory() -> int:
    """Return the bytes that `ulimit -v` still allows this process."""
    import resource

    limit, usage = resource.getrlimit(resource.RLIMIT_AS)[0], Path("/proc/self/statm")
    if limit == resource.RLIM_INFINITY:
        return sys.maxsize
    pages = int(usage.read_text().split()[0]) if usage.exists() else 0
    return max(0, limit - pages * resource.getpagesize())


def blas_threads(most: int) -> AbstractContextManager:
    """Hold the BLAS libraries to `most` threads, or to fewer if the user has asked for fewer."""
    pools = _blas_pools()
    return pools.limit(limits=min([most, *(pool["num_threads"] for pool in pools.info())]))


@cache
def _blas_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (its BLAS is not NumPy's, and only loaded ones are found)

    return ThreadpoolController().select(user_api="blas")
