"""Rounds, traffic and work from 2 to 32 real ranks, with a projection to 1,024."""

import json
import subprocess
import sys
import time
from collections import Counter
from functools import partial

import numpy as np

import distreg
from benchmarks.study import print_table
from benchmarks.timing import Comparison
from distreg.network import Network
from distreg.network.link import Link
from distreg.network.machine import blas_threads
from distreg.regression.settings import METHODS

COUNTS, PROJECTED = (2, 4, 8, 16, 32), 1024
CURVE_METHODS = ("binned", "average")
REPEATS = 3


def launch(ranks, **shape):
    command = [sys.executable, "-m", "mpi4py", "-m", __spec__.name, json.dumps(shape)]
    return json.loads(subprocess.check_output(["mpiexec", "-n", str(ranks), *command]))


def own_sites(net, rows, sites, columns):
    """Simulate this rank's sites; each is the same on any number of ranks."""
    mine = range(net.rank, sites, net.size)
    X, y = np.empty((rows * len(mine), columns)), np.empty(rows * len(mine))
    for place, site in enumerate(mine):
        data = distreg.simulate(rows, 1, columns, seed=site)
        X[place * rows : (place + 1) * rows], y[place * rows : (place + 1) * rows] = data.X, data.y
    return X, y, np.repeat(mine, rows)


def watch_waits():
    """Count the processor time that this rank spends polling for messages."""
    spent, wait = Counter(), Link._wait

    def timed(*arguments):
        start = time.process_time()
        outcome = wait(*arguments)
        spent["waiting"] += time.process_time() - start
        return outcome

    Link._wait = timed
    return spent


def measure(net, fit, spent):
    runs = []
    for _ in range(REPEATS):
        net.gather("start", None)
        spent.clear()
        wall, processor = time.perf_counter(), time.process_time()
        with blas_threads(1):
            result = fit()
        own = time.process_time() - processor - spent["waiting"]
        runs.append((time.perf_counter() - wall, own))
    walls, own = np.transpose(net.gather("times", np.min(runs, axis=0)))
    work = np.median(own[1:] if net.size > 1 else own)
    curve = isinstance(result, distreg.Curve)
    return {
        "seconds": walls.max(),
        "work": work,
        "at_root": max(own[0] - work, 0),
        "estimates": None if curve else [result.estimate.tolist(), result.std_error.tolist()],
        **{name: getattr(result, name) for name in ("rounds", "exchanges", "bytes_sent")},
    }


def job(methods, federated=False, **shape):
    spent = watch_waits()
    with Network() as net:
        X, y, sites = own_sites(net, **shape)
        fits = {
            name: partial(distreg.fit, X, y, sites, name, federated=federated) for name in METHODS
        }
        fits |= {name: partial(distreg.isotonic, X[:, 0], y, sites, name) for name in CURVE_METHODS}
        found = {method: measure(net, fits[method], spent) for method in methods}
    if net.is_root:
        print(json.dumps(found))


def compare(work, against, ours, theirs, target, at_most=False):
    (estimate, error), (other, _) = ours["estimates"], theirs["estimates"]
    gap = f"differ by {np.max(np.abs(np.subtract(estimate, other)) / error):.0e} standard errors"
    return Comparison(work, against, ours["seconds"], theirs["seconds"], target, gap, at_most)


def comparisons():
    shape = {"rows": 100_000, "sites": 4, "columns": 500, "methods": METHODS}
    one, two = launch(1, **shape), launch(2, **shape)
    for method in METHODS:
        work = f"2 ranks, 400,000 x 500, `{method}`"
        yield compare(work, "1 rank, same 4 sites", two[method], one[method], 1.8)
    shape |= {"rows": 10_000, "columns": 200}
    owned, federated = launch(2, **shape), launch(2, federated=True, **shape)
    for method in METHODS:
        work = f"2 ranks, 40,000 x 200, `{method}`, federated"
        yield compare(work, "one owner", federated[method], owned[method], 1.1, at_most=True)
    shape = {"rows": 10_000, "sites": 18, "columns": 500, "methods": ["global"]}
    two, nine = (launch(ranks, **shape)["global"] for ranks in (2, 9))
    yield compare("9 ranks, 180,000 x 500", "2 ranks", nine, two, 2, at_most=True)


def growth(methods, rows, columns):
    runs = [launch(n, sites=n, rows=rows, columns=columns, methods=methods) for n in COUNTS]
    for method in methods:
        table = np.array([_per_rank(run[method], n) for run, n in zip(runs, COUNTS, strict=True)])
        labels = [*COUNTS, f"{PROJECTED:,}, projected"]
        table = [*table, project(table, method)]
        for label, (*counts, work, root) in zip(labels, table, strict=True):
            yield [f"`{method}`", label, *(f"{n:,.0f}" for n in (*counts, work)), f"{root:.1f}"]


def project(table, method):
    """Keep rounds and work as at the most ranks; carry the bytes and the root's steps on."""
    rounds, exchanges, sent, work, at_root = table[-1]
    if method == "binned":  # both follow the bins, which grow as the cube root of all rows
        more = np.cbrt(PROJECTED / COUNTS[-1])
        return rounds, exchanges, sent * more, work, at_root * more
    line = np.polyval(np.polyfit(COUNTS, table[:, -1], 1), PROJECTED)
    return rounds, exchanges, sent, work, max(line, at_root)


def _per_rank(run, ranks):
    times = 1000 * run["work"], 1000 * run["at_root"]
    return [run["rounds"], run["exchanges"], run["bytes_sent"] / ranks / 1000, *times]


if __name__ == "__main__":
    if len(sys.argv) > 1:
        job(**json.loads(sys.argv[1]))
    else:
        rows = (*growth(METHODS, 20_000, 200), *growth(CURVE_METHODS, 5_000_000, 1))
        times = ["work per rank, ms", "more at the root, ms"]
        print_table(["method", "ranks", "rounds", "exchanges", "kB per rank", *times], rows)
