"""Timing one piece of work against another."""

import time
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from benchmarks.study import print_table


@dataclass(frozen=True)
class Comparison:
    work: str
    against: str
    ours: float  # seconds
    theirs: float
    target: float  # the least speed-up, or with `at_most` the greatest share of their time
    accuracy: str  # measured in the same run
    at_most: bool = False

    def row(self):
        ratio = self.ours / self.theirs if self.at_most else self.theirs / self.ours
        met = ratio <= self.target if self.at_most else ratio >= self.target
        return [
            self.work,
            self.against,
            f"{self.ours:.3g} s",
            f"{self.theirs:.3g} s",
            f"{ratio:.2f}x its time" if self.at_most else f"{ratio:.{1 if ratio > 3 else 2}f}x",
            f"{'at most ' * self.at_most}{self.target:g}x{'' if met else ', **missed**'}",
            self.accuracy,
        ]


def best_time(work, repeats=3):
    """Return the least seconds that `work()` takes on one thread, and its outcome.

    The first run pays for compilation, so give `repeats` of at least 2 to anything compiled.
    """
    times = []
    with threadpool_limits(1):
        for _ in range(repeats):
            start = time.perf_counter()
            outcome = work()
            times.append(time.perf_counter() - start)
    return min(times), outcome


def print_comparisons(comparisons):
    header = ["work", "against", "ours", "theirs", "ratio", "target", "accuracy"]
    print_table(header, (comparison.row() for comparison in comparisons))
