"""The sweep on real ranks: rank 0 draws each case, and compares it with a one-rank job."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from mpi4py import MPI

import distreg
from tests.sweep import properties
from tests.sweep.strategies import CURVE_ESTIMATORS, TIMEOUT_SECONDS, configure_sweep, draw_cases

WORLD = MPI.COMM_WORLD


def run_on_ranks(case):
    """Give each rank whole sites or, where the method allows, a consecutive part of the rows."""
    table = case.make_table()
    is_pooled = case.options.get("method", "global") in ("global", "binned")
    if is_pooled and "by_site" not in case.options and case.seed % 2:
        ranks = np.arange(len(table)) * WORLD.size // len(table)
    else:
        ranks = table.site % WORLD.size
    return table, properties.run_case(case, table[ranks == WORLD.rank])


@configure_sweep(0.1)
@given(draw_cases(["fit", "fit", *CURVE_ESTIMATORS]))
def check_ranks(case):
    table, actual = run_on_ranks(WORLD.bcast(case))
    expected = properties.run_case(case, table, comm=MPI.COMM_SELF)
    # More ranks give a federated job more to check, and a curve coarser bins.
    if case.options.get("federated") and (actual is None or case.estimator != "fit"):
        return
    if expected is None:
        assert actual is None
    else:
        properties.assert_same_result(case, table, actual, expected, properties.SPLIT_TOLERANCE)


@pytest.mark.mpi(min_size=2)
@pytest.mark.timeout(TIMEOUT_SECONDS)
def test_results_are_invariant_to_the_ranks():
    if WORLD.rank == 0:
        try:
            check_ranks()
        finally:
            WORLD.bcast(None)
    while WORLD.rank and (case := WORLD.bcast(None)):
        with contextlib.suppress(distreg.RankError):  # rank 0 reports it, with the case
            run_on_ranks(case)
