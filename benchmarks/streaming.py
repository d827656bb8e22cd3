"""Rows that are streamed from disk, against the same rows held in memory.

    python -m benchmarks.streaming [--gigabytes 4] [--folder DIR] [CASE ...]

Each fit is a whole `distreg` process. The files are written once, and kept if a folder is given.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import distreg
from benchmarks.study import print_table

# The command, the file's format and its columns. The last column is the response.
CASES = {
    "fit-npy": ("fit", "npy", 100),
    "fit-parquet": ("fit", "parquet", 100),
    "fit-csv": ("fit", "csv", 100),
    "isotonic-npy": ("isotonic", "npy", 2),
    "isotonic-parquet": ("isotonic", "parquet", 2),
}
GROUP_ROWS = 1 << 20  # pyarrow's default for a row group
TEXT_CELL_BYTES = 19.6  # a normal deviate with all its digits, and a comma
STREAMED = "--memory=100M"


def pieces(rows, columns):
    for seed, start in enumerate(range(0, rows, GROUP_ROWS)):
        data = distreg.simulate(min(GROUP_ROWS, rows - start), 1, columns - 1, seed=seed)
        yield np.column_stack([data.X, data.y])


def write(path, rows, columns):
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    partial = path.with_suffix(".partial")
    if path.suffix == ".npy":
        with partial.open("wb") as file:
            header = {"descr": "<f8", "fortran_order": False, "shape": (rows, columns)}
            np.lib.format.write_array_header_1_0(file, header)
            for piece in pieces(rows, columns):
                piece.tofile(file)
    else:
        schema = pa.schema([(f"x{column + 1}", pa.float64()) for column in range(columns)])
        kind = pa.csv.CSVWriter if path.suffix == ".csv" else pa.parquet.ParquetWriter
        with kind(str(partial), schema) as writer:
            for piece in pieces(rows, columns):
                writer.write_table(pa.table(list(piece.T), schema=schema))
    partial.rename(path)


def measure(*arguments):
    """Return a fit, its seconds, and the peak bytes resident, mapped pages included."""
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "distreg", *arguments, "-q", "--out", out]
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"distreg {arguments[0]} failed")
        seconds = time.perf_counter() - start
        return (
            distreg.load(out),
            seconds,
            usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
        )


def compare(case, folder, gigabytes):
    command, suffix, columns = CASES[case]
    rows = int(gigabytes * 1e9 / ((TEXT_CELL_BYTES if suffix == "csv" else 8) * columns))
    path = Path(folder, f"{rows}-by-{columns}.{suffix}")
    if not path.exists():
        # Elsewhere, because a child's peak memory starts from its parent's.
        with multiprocessing.Pool(1) as pool:
            pool.apply(write, (path, rows, columns))
    roles = [f"--response=x{columns}"] if command == "fit" else ["--x=x1", "--y=x2"]
    streamed, streamed_seconds, streamed_peak = measure(command, path, *roles, STREAMED)
    held, held_seconds, held_peak = measure(command, path, *roles, f"--memory={2 * gigabytes}G")
    gaps = [
        getattr(streamed, name) - getattr(held, name) for name in ("estimate", "ci_low", "ci_high")
    ]
    widths = held.ci_high - held.ci_low
    finite = np.isfinite(widths) & (widths > 0)
    return [
        f"`{command}`, {rows:,} x {columns}, {suffix}",
        f"{streamed_peak / 1e9:.2f} GB, {streamed_seconds:.0f} s",
        f"{held_peak / 1e9:.2f} GB ({held_peak / (8 * rows * columns):.2f}x), {held_seconds:.0f} s",
        f"{np.max(np.abs(gaps)[:, finite] / widths[finite]):.0e}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--gigabytes", type=float, default=4.0)
    parser.add_argument("--folder")
    given = parser.parse_args()
    header = [f"{given.gigabytes:g} GB file", "streamed: peak, time", "held: peak, time"]
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        folder = given.folder or scratch
        rows = (compare(case, folder, given.gigabytes) for case in given.cases or CASES)
        print_table([*header, "largest difference, in interval widths"], rows)


if __name__ == "__main__":
    main()
