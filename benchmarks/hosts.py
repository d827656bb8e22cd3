"""Each method's time on four hosts, by delay, and the bandwidth below which scdl beats global.

make bench-hosts
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import distreg
from benchmarks.cluster import NAMES, cluster
from benchmarks.ranks import CURVE_METHODS, METHODS, own_sites
from benchmarks.study import print_table
from distreg.network import Network

DELAYS = (0, 20)  # ms, one way
SMALL = {"rows": 300, "columns": 40}
WIDTHS, ROWS_PER_COLUMN = (100, 300, 1000), 10
MEGABITS = (None, 1000, 100, 10)
STEADY = (100, 10)  # the link then sets the time, and one run is enough


def job(methods, rows, columns, repeats):
    """On every rank, time each method. A first, small fit loads the compiled code."""
    found = {}
    with Network() as net:
        X, y, sites = own_sites(net, rows, len(NAMES), columns)
        for method in methods:
            curve = method in CURVE_METHODS
            fit, x = (distreg.isotonic, X[:, 0]) if curve else (distreg.fit, X)
            fit(x if curve else X[:, :10].copy(), y, sites, method)
            times = []
            for _ in range(repeats):
                net.gather("start", None)
                start = time.perf_counter()
                result = fit(x, y, sites, method)
                times.append(time.perf_counter() - start)
            found[method] = min(times), result.exchanges, result.bytes_sent
    if net.is_root:
        print(json.dumps(found))


def measure(delay=0, megabits=None, **task):
    root = Path(__file__).parents[1]
    with tempfile.TemporaryDirectory() as folder, cluster(Path(folder), delay, megabits) as hosts:
        command = ["env", "-C", root, sys.executable, "-m", "mpi4py", "-m", __spec__.name]
        return json.loads(hosts.run(*command, json.dumps(task), seconds=900))


def by_delay():
    methods = [*METHODS, *CURVE_METHODS]
    runs = [measure(delay, methods=methods, repeats=3, **SMALL) for delay in DELAYS]
    for method in methods:
        yield [f"`{method}`", runs[0][method][1], *(f"{run[method][0]:.2f} s" for run in runs)]


def by_bandwidth():
    for columns in WIDTHS:
        task = {"methods": ["global", "scdl"], "rows": ROWS_PER_COLUMN * columns}
        runs = [
            measure(megabits=rate, columns=columns, repeats=1 if rate in STEADY else 3, **task)
            for rate in MEGABITS
        ]
        for method in task["methods"]:
            _, exchanges, sent = runs[0][method]
            times = (f"{run[method][0]:.2f} s" for run in runs)
            yield [f"{columns:,}", f"`{method}`", exchanges, f"{sent / 1e6:.1f}", *times]


if __name__ == "__main__":
    if len(sys.argv) > 1:
        job(**json.loads(sys.argv[1]))
    else:
        print_table(["method", "exchanges", *(f"{delay} ms" for delay in DELAYS)], by_delay())
        rates = (f"{rate:,} Mbit/s" if rate else "no limit" for rate in MEGABITS)
        print_table(["p", "method", "exchanges", "MB sent", *rates], by_bandwidth())
