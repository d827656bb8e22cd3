"""What the way in and the way out cost, beside Arrow's own reading.

    python -m benchmarks.files [--rows 400000] [--folder DIR] [--baseline CLONE] [--cpu]

Each time is a whole process, and the best of three. `--baseline` names a clone of another version,
whose predictions are timed too. `--cpu` gives processor time, for a machine that is not idle.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.streaming import write
from benchmarks.study import print_table

COLUMNS = 100
SCORES, SCORED_COLUMNS = 2_500_000, 10
DISTREG = ("-m", "distreg")
# Arrow's reading, the imports and the fit. Making the matrix from Arrow's columns is not counted.
BY_HAND = """
import sys, time
import numpy as np, pyarrow.csv, pyarrow.parquet
from distreg import fit
path, clock = sys.argv[1], getattr(time, sys.argv[2])
is_text = path.endswith("csv")
table = pyarrow.csv.read_csv(path) if is_text else pyarrow.parquet.ParquetFile(path).read()
start = clock()
matrix = np.asarray(table.combine_chunks().to_batches()[0].to_tensor(row_major=False))
print(clock() - start)
fit(matrix[:, :-1], matrix[:, -1])
"""


def seconds(cpu, *arguments, clone=None):
    """Time a Python process, less any seconds that it prints."""
    times = []
    for _ in range(3):
        start, used = time.perf_counter(), sum(os.times()[2:4])
        environment = os.environ | ({"PYTHONPATH": clone} if clone else {})
        command = [sys.executable, *map(str, arguments)]
        printed = subprocess.check_output(command, cwd=clone, env=environment)
        taken = sum(os.times()[2:4]) - used if cpu else time.perf_counter() - start
        times.append(taken - float(printed or 0))
    return min(times)


def table_file(folder, rows, columns, suffix):
    path = Path(folder, f"{rows}-by-{columns}.{suffix}").resolve()
    if not path.exists():
        write(path, rows, columns)
    return path


def fits(folder, rows, cpu):
    for suffix in ("csv", "parquet"):
        path = table_file(folder, rows, COLUMNS, suffix)
        ours = seconds(cpu, *DISTREG, "fit", path, f"--response=x{COLUMNS}", "-q")
        theirs = seconds(cpu, "-c", BY_HAND, path, "process_time" if cpu else "perf_counter")
        work = f"`fit`, {rows:,} x {COLUMNS}, {suffix}"
        yield [work, f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.2f}"]


def predictions(folder, cpu, clone=None):
    new, fitted = (table_file(folder, rows, SCORED_COLUMNS, "parquet") for rows in (SCORES, 1000))
    with tempfile.TemporaryDirectory() as out:
        fit = ["fit", fitted, f"--response=x{SCORED_COLUMNS}", "-q", f"--out={out}", "--overwrite"]
        seconds(cpu, *DISTREG, *fit, clone=clone)
        for suffix in ("csv",) if clone else ("csv", "parquet"):
            predict = ["predict", out, new, f"--out={out}/scores.{suffix}", "--overwrite"]
            taken = seconds(cpu, *DISTREG, *predict, clone=clone)
            yield [f"to {suffix}{', baseline' * bool(clone)}", f"{taken:.2f} s"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--folder")
    parser.add_argument("--baseline")
    parser.add_argument("--cpu", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        folder = given.folder or scratch
        header = ["held in memory", "distreg", "Arrow's reading, the imports and the fit", "ratio"]
        print_table(header, fits(folder, given.rows, given.cpu))
        rows = list(predictions(folder, given.cpu))
        rows += predictions(folder, given.cpu, given.baseline) if given.baseline else []
        print_table([f"`predict`, {SCORES:,} x {SCORED_COLUMNS - 1} from Parquet", "time"], rows)


if __name__ == "__main__":
    main()
