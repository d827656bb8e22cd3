"""`distreg doctor`: does this launch form one working MPI job?"""

import platform
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version

import click
import numpy as np
from threadpoolctl import threadpool_info

from distreg.errors import LaunchError
from distreg.network import Network
from distreg.network.machine import blas_threads, seat
from distreg.network.world import library
from distreg.version import __version__

TRIAL_NUMBERS = 1000
TRIALS = 20
NO_LIBRARY = "none found, so one process only; load your cluster's or install the `mpich` extra"


@dataclass(frozen=True)
class Rank:
    """What one rank finds around it."""

    host: str
    cores: frozenset[int]
    threads: int
    software: str
    cache: str | None


@click.command()
def doctor() -> None:
    """Check MPI, hosts and threads, and try a collective.

    Start it as you would start a fit, such as `mpiexec -n 4 distreg doctor`.
    """
    with Network() as net:
        net.greet()
        ranks = net.gather("surroundings", _look_around(net))
        seconds = _time_a_sum(net)
        if net.is_root:
            click.echo(_account(ranks, seconds))


def _look_around(net: Network) -> Rank:
    from distreg.solvers.compiled import cache_folder

    with blas_threads(net.threads):
        pools = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    software = [f"distreg {__version__}", f"Python {platform.python_version()}"]
    software += [f"{name} {version(name)}" for name in ("numpy", "scipy", "numba", "mpi4py")]
    return Rank(*seat(), max(pools, default=net.threads), ", ".join(software), cache_folder())


def _time_a_sum(net: Network) -> float:
    numbers = np.arange(TRIAL_NUMBERS)
    seconds = []
    for _ in range(TRIALS):
        start = time.perf_counter()
        total = net.sum("test sum", numbers * (net.rank + 1))
        seconds.append(time.perf_counter() - start)
        if not np.array_equal(total, numbers * sum(range(net.size + 1))):
            raise LaunchError("A trial sum over the ranks came out wrong: MPI is not working.")
    return float(np.median(seconds))


def _account(ranks: list[Rank], seconds: float) -> str:
    hosts: dict[str, dict[int, Rank]] = defaultdict(dict)
    for number, rank in enumerate(ranks):
        hosts[rank.host][number] = rank
    lines = [
        ("software", ranks[0].software),
        ("interpreter", sys.executable),
        ("MPI", library() or NO_LIBRARY),
        ("ranks", str(len(ranks))),
        ("hosts", str(len(hosts))),
    ]
    notes = []
    for host, here in hosts.items():
        cores = set().union(*(rank.cores for rank in here.values()))
        threads = _spans(rank.threads for rank in here.values())
        lines.append(
            ("", f"{host}: ranks {_spans(here)}; cores {_spans(cores)}; threads {threads}")
        )
        if len(here) > len(cores):
            notes.append(f"{host} has more ranks than cores; fewer ranks may be faster.")
    lines.append(("numba cache", ranks[0].cache or "none"))
    lines.append(("collective", f"ok, {seconds * 1e3:.2g} ms to sum {TRIAL_NUMBERS:,} numbers"))

    for software in sorted({rank.software for rank in ranks} - {ranks[0].software}):
        odd = _spans(number for number, rank in enumerate(ranks) if rank.software == software)
        notes.append(f"Ranks {odd} run other software: {software}.")
    if any(rank.cache is None for rank in ranks):
        notes.append("Every run compiles afresh; set NUMBA_CACHE_DIR to a writable folder.")
    lines += [("warning", note) for note in notes]
    return "\n".join(f"{label:<13}{text}" for label, text in lines)


def _spans(numbers: Iterable[int]) -> str:
    """Write 0, 1, 2 and 5 as "0-2,5"."""
    ordered = np.unique(list(numbers))
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
