"""Iteration limits that inner solvers reach, recorded so that a fit can report them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum

import numpy as np

from distreg.arrays import Floats
from distreg.errors import ConvergenceWarning, warn


class IterativeSolver(Enum):
    LASSO = "a lasso problem"
    ABSORBED_EFFECTS = "the fit of the absorbed effects"

    def describe_limit(self) -> str:
        return f"{self.value} stopped at its iteration limit"


_counts: ContextVar[Counter[IterativeSolver] | None] = ContextVar("limit_counts", default=None)


@contextmanager
def record_limits() -> Iterator[None]:
    """Make `report_limit` count in this thread, and not warn."""
    token = _counts.set(Counter())
    try:
        yield
    finally:
        _counts.reset(token)


def report_limit(solver: IterativeSolver) -> None:
    if (counts := _counts.get()) is None:
        warn(f"{solver.describe_limit().capitalize()}.", ConvergenceWarning)
    else:
        counts[solver] += 1


def get_limit_counts() -> Floats:
    """Return the counts since `record_limits` began, in the order of `IterativeSolver`."""
    counts = _counts.get() or Counter()
    return np.array([counts[solver] for solver in IterativeSolver], float)
