"""Resumable Monte Carlo studies, and their tables in Markdown."""

import argparse
import json
import re
from pathlib import Path

import numpy as np

RESULTS = Path(__file__).parent / "results"


def arguments(description, repetitions):
    """Return a parser with the options that every study takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--repetitions", type=int, default=repetitions)
    return parser


def repeat(cell, trial, repetitions):
    """Run `trial(seed)` for seeds 0, 1, ... and return its figures by name, one row a seed.

    A trial returns a dict of numbers or lists. Each is appended to benchmarks/results/ as it
    ends, so a study resumes where it stopped; delete that folder after changing the code.
    """
    RESULTS.mkdir(exist_ok=True)
    path = RESULTS / f"{re.sub(r'[^A-Za-z0-9.=]+', '-', cell)}.jsonl"
    path.touch()
    text = path.read_text()
    whole = text[: text.rfind("\n") + 1]  # a stopped run may have left half a line
    done = [json.loads(line) for line in whole.splitlines()]
    with path.open("a") as log:
        log.truncate(len(whole))
        for seed in range(len(done), repetitions):
            done.append(trial(seed))
            print(json.dumps(done[-1], default=lambda array: array.tolist()), file=log, flush=True)
    return {name: np.array([run[name] for run in done[:repetitions]], float) for name in done[0]}


def mean_and_error(values, digits=3):
    """Format a mean with its Monte Carlo standard error."""
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{np.mean(values):.{digits}f} ({error:.{digits}f})"


def print_table(header, rows):
    """Print a Markdown table, each row as soon as it is ready."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
