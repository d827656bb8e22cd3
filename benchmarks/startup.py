"""A whole `distreg fit` on crime.csv: warm, against importing its libraries, and then cold.

python -m benchmarks.startup DATA_FOLDER
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import distreg
from benchmarks.timing import Comparison, print_comparisons

# The parts that a regression on a CSV file cannot do without.
LIBRARIES = (
    "click, numba, numpy, pyarrow.csv, scipy.linalg, scipy.sparse, scipy.special, threadpoolctl"
)
REPEATS = 9


def seconds(command, **variables):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=environment | variables)
    return time.perf_counter() - start


def fit_command(data_folder):
    fit = [sys.executable, "-m", "distreg", "fit", Path(data_folder, "crime.csv")]
    return [*fit, "--site-column=division", "--response=ViolentCrimesPerPop"]


def first_run(data_folder):
    with tempfile.TemporaryDirectory() as empty:
        return seconds(fit_command(data_folder), NUMBA_CACHE_DIR=empty)


def comparisons(data_folder):
    with tempfile.TemporaryDirectory() as out:
        fit = [*fit_command(data_folder), "--out", out, "--overwrite"]
        imports = [sys.executable, "-c", f"import {LIBRARIES}"]
        # In turns, so that both meet the same load. The first fit fills numba's cache.
        times = [(seconds(fit), seconds(imports)) for _ in range(REPEATS)]
        result = distreg.load(out)
    yield Comparison(
        "`distreg fit` on crime.csv, warm, whole process",
        "importing its required libraries",
        *map(min, zip(*times, strict=True)),
        target=1.5,
        accuracy=f"KKT residual {result.history[-1]['kkt']:.0e}",
        at_most=True,
    )


if __name__ == "__main__":
    print_comparisons(comparisons(sys.argv[1]))
    print(f"A first run, which compiles: {min(first_run(sys.argv[1]) for _ in range(3)):.2f} s")
