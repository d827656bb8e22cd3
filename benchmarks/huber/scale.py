"""The regression's time and memory on many more columns than rows, and on ten times the rows."""

import argparse
import multiprocessing
import resource
import tracemalloc
from functools import partial

import numpy as np

import distreg
from benchmarks.study import print_table
from benchmarks.timing import best_time
from distreg.regression.settings import METHODS


def wide_row(rows, columns, targets):
    distreg.fit(np.eye(20), np.arange(20))  # loads the compiled code
    data = distreg.simulate(rows, 1, columns, design="ar")
    seconds, fit = best_time(partial(distreg.fit, data.X, data.y, targets=targets), 1)
    made = ~np.isnan(fit.std_error)
    covered = ((fit.ci_low <= data.truth) & (data.truth <= fit.ci_high))[made].mean()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    sizes = (f"{size / 1e9:.2f} GB" for size in (data.X.nbytes, peak))
    return [
        f"{rows:,} x {columns:,}",
        f"{made.sum():,}",
        f"{seconds:.1f} s",
        *sizes,
        f"{covered:.3f}",
    ]


def wide():
    cases = [(2000, 50_000, range(20)), (1000, 10_000, None)]
    with multiprocessing.Pool(1, maxtasksperchild=1) as pool:  # a process has only one peak
        rows = pool.starmap(wide_row, cases, chunksize=1)
    print_table(["N x p", "intervals", "time", "rows", "peak resident", "share that cover"], rows)


def tall():
    def cost(method, count):
        data = distreg.simulate(count // 4, 4, 100)
        fit = partial(distreg.fit, data.X, data.y, data.sites, method)
        seconds = best_time(fit)[0]
        tracemalloc.start()
        fit()
        peak = data.X.nbytes + tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return seconds, peak, peak / data.X.nbytes

    def rows():
        for method in METHODS:
            small, large = cost(method, 400_000), cost(method, 4_000_000)
            growth = (f"{large[part] / small[part]:.1f}x" for part in (0, 1))
            times = f"{small[0]:.2f} s", f"{large[0]:.2f} s"
            yield [f"`{method}`", *times, *growth, f"{large[2]:.2f}x"]

    header = ["method", "400,000 x 100", "4,000,000 x 100", "time", "memory", "peak over the rows"]
    print_table(header, rows())


if __name__ == "__main__":
    studies = {study.__name__: study for study in (wide, tall)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    studies[parser.parse_args().study]()
